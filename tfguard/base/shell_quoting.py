"""Commands for the user to paste into a terminal."""

import re
import shlex
import sys
from typing import Iterable

from tfguard.base.untrusted import clean

_PLAIN = re.compile(r"[\w.:/\\=+-]+")


def join(words: Iterable[str], windows: bool = sys.platform == "win32") -> str:
    return " ".join(quote(word, windows) for word in words)


def quote(word: str, windows: bool) -> str:
    """For sh, or for the command prompt of Windows, where no path can hold a double quote."""
    word = clean(word, 1000)
    if windows:
        return word if _PLAIN.fullmatch(word) else '"{}"'.format(word.replace('"', ""))
    return shlex.quote(word)
