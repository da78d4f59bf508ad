"""The file that makes IPython load tfguard.

pip puts it into the environment, where IPython finds it. After `pip install --user` it lies where
IPython does not look, and a copy in the user's profile does the job.
"""

import contextlib
import os
import shutil
import sys

from tfguard.base.faults import UserError
from tfguard.base.locale import _
from tfguard.base.untrusted import clean

_NAME = "50-tfguard.py"
_IN_PREFIX = os.path.join("etc", "ipython", "startup", _NAME)
_ORIGINAL = os.path.join(os.path.dirname(os.path.dirname(__file__)), "data", _IN_PREFIX)


def is_found() -> bool:
    # Debian's own pip installs under /usr/local, which IPython reads as well.
    places = [os.path.join(prefix, _IN_PREFIX) for prefix in (sys.prefix, "/usr/local", "/")]
    return any(map(os.path.isfile, [*places, in_profile()]))


def copy_to_profile() -> None:
    try:
        os.makedirs(os.path.dirname(in_profile()), exist_ok=True)
        shutil.copyfile(_ORIGINAL, in_profile())
    except OSError as error:
        message = _("Cannot write {path}: {reason}. Use `%load_ext tfguard` instead.")
        raise UserError(message.format(path=clean(in_profile()), reason=error.strerror)) from error


def remove_from_profile() -> None:
    with contextlib.suppress(OSError):  # if it stays, it still obeys the setting
        os.remove(in_profile())


def in_profile() -> str:
    return os.path.join(_ipython_folder(), "profile_default", "startup", _NAME)


def _ipython_folder() -> str:
    """As `IPython.paths` finds it, without the import that would slow each command."""
    usual = os.path.expanduser(os.path.join("~", ".ipython"))
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    xdg = os.path.join(config, "ipython")
    found = xdg if os.path.isdir(xdg) and not os.path.isdir(usual) else usual
    return os.path.expanduser(os.environ.get("IPYTHONDIR") or found)
