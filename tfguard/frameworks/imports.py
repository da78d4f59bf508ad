"""Notices the import of a framework, and costs every other import one comparison."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Optional

# The package, and a module of it that a user's own tensorflow.py would not have.
_PACKAGE, _PROOF = "tensorflow", "tensorflow.python"


def _is_imported() -> bool:
    return _PACKAGE in sys.modules and _PROOF in sys.modules


class ImportWatch:
    """Calls `before` as an import begins, and `after` when one has succeeded.

    `after` is told whether it comes late, to a framework that was there already.
    """

    def __init__(self, before: Callable[[], None], after: Callable[[bool], None]) -> None:
        self._before, self._after = before, after
        self._searching = False

    def start(self) -> None:
        if _is_imported():
            self._before()
            self._after(True)
        elif self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if name != _PACKAGE or self._searching or target is not None:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        # Many libraries only look whether it is installed, so the loader does the waking.
        if spec and hasattr(spec.loader, "exec_module") and not isinstance(spec.loader, type):
            self._wrap(spec.loader)
        return spec

    def _wrap(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            watching = module.__name__ == _PACKAGE and self in sys.meta_path
            if watching:
                loader.exec_module = execute
                self._before()
            execute(module)
            if watching and _is_imported():
                self.stop()
                self._after(False)

        loader.exec_module = exec_module
