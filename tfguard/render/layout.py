"""Lays text out by display width: a Chinese character takes two columns, and needs no space."""

import re
import unicodedata
from typing import List

# A Chinese character or a word, each with the punctuation that may not begin a line.
_PIECE = re.compile(
    r"\s*[（“]?(?:[\u4e00-\u9fff]|[^\s\u4e00-\u9fff（“，。；：、）”]+|\S)[，。；：、）”]*"
)
_WORD_START = re.compile(r"(?<=[ /])\w")


def width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def pad(text: str, columns: int) -> str:
    return text + " " * (columns - width(text))


def shorten(text: str, columns: int, focus: int = 0) -> str:
    """Cuts the end and, as far as it takes to keep what stands just before `focus`, the start."""
    if width(text) <= columns:
        return text
    starts = [0, *(word.start() for word in _WORD_START.finditer(text, 0, focus))]
    start = next((start for start in starts if width(_cut(text, start, focus)) <= columns), 0)
    end = len(text)
    while end > start and width(_cut(text, start, end)) > columns:
        end -= 1
    return _cut(text, start, end)


def _cut(text: str, start: int, end: int) -> str:
    return ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")


def wrap(text: str, columns: int, first: str = "", later: str = "") -> List[str]:
    """`first` and `later` are the indents of the first line and of the others."""
    lines = [first]
    for place, piece in enumerate(_PIECE.findall(text)):
        if place and width(lines[-1] + piece) > columns:
            lines.append(later + piece.lstrip())
        else:
            lines[-1] += piece
    return lines


def join_sentences(sentences: List[str]) -> str:
    return " ".join(sentences).replace("。 ", "。")
