"""Makes text from logs, files and other processes safe to show."""

import re
import unicodedata

# Colours and cursor movement, then titles and hyperlinks.
_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)")


def clean(text: str, limit: int = 200) -> str:
    """One line of at most `limit` characters, without control, escape or bidi characters."""
    text = _ESCAPE.sub("", text)
    if len(text) > limit:
        text = text[: limit - 3] + "..."
    return "".join(map(_harmless, text))


def _harmless(character: str) -> str:
    if character.isspace():
        return " "
    return "" if unicodedata.category(character) in ("Cc", "Cf", "Cs") else character
