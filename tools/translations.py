"""Brings the Chinese catalogue in line with the source, and compiles it."""

import io
from pathlib import Path

from babel.messages import Catalog, extract, mofile, pofile

PACKAGE = Path(__file__).parents[1] / "tfguard"
SOURCE = PACKAGE / "base" / "locale" / "zh_CN" / "LC_MESSAGES" / "tfguard.po"
COMPILED = SOURCE.with_suffix(".mo")


def messages_in_source():
    found = extract.extract_from_dir(PACKAGE, keywords={"_": None, "N_": None})
    return list(dict.fromkeys(message for _file, _line, message, *_rest in found))


def catalogue():
    with SOURCE.open("rb") as file:
        return pofile.read_po(file)


def compiled():
    """Without the header's dates and tool versions, so that it is the same on every machine."""
    bare = Catalog(fuzzy=False)
    for message in catalogue():
        if message.id and message.string:
            bare.add(message.id, message.string)
    output = io.BytesIO()
    mofile.write_mo(output, _WithPlainHeader(bare))
    return output.getvalue()


class _WithPlainHeader(list):
    def __init__(self, messages):
        super().__init__(messages)
        self[0].string = "Content-Type: text/plain; charset=utf-8\n"
        self.charset, self.num_plurals = "utf-8", 1


def main():
    current, template = catalogue(), Catalog()
    for message in messages_in_source():
        template.add(message)
    current.update(template, no_fuzzy_matching=True, update_creation_date=False)
    for message in current:
        message.flags.clear()
        if message.id and not message.string:
            print("Not translated:", message.id)
    with SOURCE.open("wb") as file:
        pofile.write_po(file, current, width=100, ignore_obsolete=True)
    COMPILED.write_bytes(compiled())


if __name__ == "__main__":
    main()
