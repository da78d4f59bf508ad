"""Calls into NVML, the driver's monitoring library.

Not through nvidia-ml-py. Old packages of the same name shadow it, it raises for a card's name that
is not UTF-8, and it calls only the newest form of each function, which old drivers lack.
"""

import contextlib
import ctypes
import functools
import os
import sys
from ctypes import byref, c_uint, c_uint64, c_void_p
from typing import Any, Dict, Optional, Tuple

from tfguard.base.untrusted import clean

NO_PERMISSION, DRIVER_NOT_LOADED, TIMEOUT, NOT_FOUND, VERSION_MISMATCH = 4, 9, 10, 12, 18
_INSUFFICIENT_SIZE, _NO_SUCH_FUNCTION = 7, 13
_WITHHELD = 2**64 - 1
# How many 64-bit words a process takes: the pid, the size, and perhaps two ids. The newest form
# comes last, since early releases of driver 535 give it longer rows.
_PROCESS_WORDS = (("_v2", 3), ("", 2), ("_v3", 3))


def call(name: str, *arguments: Any) -> int:
    """NVML's status, which is 0 for success. An argument that is None is an earlier failure."""
    library = _library()
    function = library and getattr(library, "nvml" + name, None)
    if not function or any(argument is None for argument in arguments):
        return _NO_SUCH_FUNCTION if library else NOT_FOUND
    return int(function(*arguments))


def number(name: str, *arguments: Any, kind: Any = c_uint) -> Optional[int]:
    value = kind()
    return None if call(name, *arguments, byref(value)) else int(value.value)


def pair(name: str, device: Optional[c_void_p]) -> Optional[Tuple[int, int]]:
    first, second = c_uint(), c_uint()
    return None if call(name, device, byref(first), byref(second)) else (first.value, second.value)


def handle(name: str, *arguments: Any) -> Optional[c_void_p]:
    value = c_void_p()
    return None if call(name, *arguments, byref(value)) else value


def text(name: str, *arguments: Any) -> Optional[str]:
    buffer = ctypes.create_string_buffer(96)
    if call(name, *arguments, buffer, len(buffer)):
        return None
    with contextlib.suppress(UnicodeDecodeError):  # which is garbage, from some drivers under WSL
        return clean(buffer.value.decode(), len(buffer))
    return None


def fields(name: str, device: Optional[c_void_p], kind: Any, *start: int) -> Optional[Any]:
    """A structure, as an array of its fields. `start` are those that have to be filled in."""
    structure = (kind * 32)(*start)
    return None if call(name, device, structure) else structure


def sizes_by_pid(kind: str, device: Optional[c_void_p]) -> Optional[Dict[int, Optional[int]]]:
    """`kind` is "Compute" or "Graphics". None if the driver does not tell."""
    for suffix, words in _PROCESS_WORDS:
        for room in (128, 4096):
            count, rows = c_uint(room), (c_uint64 * words * room)()
            status = call(f"DeviceGet{kind}RunningProcesses{suffix}", device, byref(count), rows)
            if status != _INSUFFICIENT_SIZE:
                break
        if status != _NO_SUCH_FUNCTION:
            break
    if status:
        return None
    # Some drivers say 0 bytes where they mean unknown.
    return {
        row[0] & 0xFFFFFFFF: None if row[1] in (0, _WITHHELD) else row[1]
        for row in rows[: count.value]
    }


def _library() -> Optional[ctypes.CDLL]:
    paths = ["libnvidia-ml.so.1"]
    if sys.platform == "win32":
        programs = os.environ.get("PROGRAMFILES", r"C:\Program Files")
        system = os.path.join(os.environ.get("WINDIR", r"C:\Windows"), "System32")
        folders = (system, os.path.join(programs, "NVIDIA Corporation", "NVSMI"))
        paths = [os.path.join(folder, "nvml.dll") for folder in folders]
    for path in paths:
        with contextlib.suppress(OSError):
            return _load(path)
    return None


# A failure raises and so is not kept: the driver may yet be installed.
_load = functools.lru_cache(maxsize=1)(ctypes.CDLL)
