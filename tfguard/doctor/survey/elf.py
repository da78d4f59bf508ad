"""Reads the library search path that is built into a 64-bit Linux binary."""

import os
import struct
from typing import BinaryIO, Dict, List, NamedTuple

_LOAD, _DYNAMIC = 1, 2
_STRING_TABLE, _RPATH, _RUNPATH = 5, 15, 29


class SearchPath(NamedTuple):
    """The loader tries `rpath` before LD_LIBRARY_PATH, and `runpath` after it."""

    rpath: List[str]
    runpath: List[str]


def search_path(binary: str) -> SearchPath:
    try:
        with open(binary, "rb") as file:
            found = _read(file)
    except (OSError, struct.error, LookupError, ValueError, OverflowError):
        found = {}
    origin = os.path.dirname(binary)
    rpath, runpath = (
        found[tag].replace("${ORIGIN}", origin).replace("$ORIGIN", origin).split(":")
        if tag in found
        else []
        for tag in (_RPATH, _RUNPATH)
    )
    return SearchPath(rpath, runpath)


def _read(file: BinaryIO) -> Dict[int, str]:
    magic, table, entry_size, count = struct.unpack("<6s26xQ14xHH", file.read(58))
    if magic != b"\x7fELF\x02\x01":
        return {}
    file.seek(table)
    # Of each segment: its kind, its place in the file, its address, and its size.
    segments = [struct.unpack_from("<I4xQQ8xQ", file.read(entry_size)) for _ in range(count)]
    _kind, start, _address, size = [s for s in segments if s[0] == _DYNAMIC][0]  # noqa: RUF015
    file.seek(start)
    tags = dict(struct.iter_unpack("<qQ", file.read(min(size, 1 << 16))))
    address = tags[_STRING_TABLE]
    shifts = [s[1] - s[2] for s in segments if s[0] == _LOAD and 0 <= address - s[2] < s[3]]
    texts = {}
    for tag in {_RPATH, _RUNPATH} & set(tags):
        file.seek(address + shifts[0] + tags[tag])
        texts[tag] = os.fsdecode(file.read(1 << 16).partition(b"\0")[0])
    return texts
