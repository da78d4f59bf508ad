"""Python runs this at start-up, in a script of `tfguard run` and in every process that it starts.

So the script itself is run by Python in the ordinary way, and spawned workers are guarded too.
"""

import importlib
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_guard() -> None:
    if sys.prefix != os.environ.get("TFGUARD_RUN_PREFIX"):  # another environment
        return
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(_HERE))))
    try:
        importlib.import_module("tfguard.script.worker").start()
    finally:
        sys.path.pop()


def _run_the_hidden_sitecustomize() -> None:
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _HERE]
    _start_guard()
    _run_the_hidden_sitecustomize()
