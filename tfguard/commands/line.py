"""The line of a `%tfguard` magic: reading it, completing it, and `help`."""

import difflib
import re
import unicodedata
from typing import Dict, List, Optional, Tuple

from tfguard.base.faults import UserError
from tfguard.base.locale import N_, _
from tfguard.base.untrusted import clean
from tfguard.commands import table
from tfguard.commands.command import Command, Reply, Request
from tfguard.guard.core import Guard
from tfguard.render import layout


def parse(guard: Guard, line: str, cell: Optional[str]) -> Tuple[Command, Request]:
    words = re.sub(r"(^|\s)#.*", "", unicodedata.normalize("NFKC", line)).split()
    name = words.pop(0).lower() if words and not words[0].startswith("--") else ""
    command = _find("status" if words and not name else name)
    flags = {word: "" for word in words if word.startswith("--")}
    values = tuple(word for word in words if word not in flags)
    if "--help" in flags:
        return HELP, Request(guard)
    reads_a_file = command.takes_cell and command.in_terminal
    if reads_a_file and cell is None:
        raise UserError(
            _("Type %%tfguard diagnose with the log below it, or !tfguard diagnose FILE.")
        )
    takes_value = command.value and not reads_a_file
    fits = set(flags) <= {option.name for option in command.options} and (takes_value or not values)
    if not fits or (cell is not None) != command.takes_cell:
        meant = _commands()["diagnose"] if cell and not command.takes_cell else command
        raise UserError(_("That is not how it is used. Type: {usage}").format(usage=_usage(meant)))
    return command, Request(guard, values, flags, cell)


def complete(guard: Guard, line: str) -> List[str]:
    *before, typed = line.split(" ")
    words = [word for word in before if word][1:]
    candidates = [] if words else list(filter(None, _commands()))
    if words and words[0] in _commands():
        command = _commands()[words[0]]
        flags = [option.name for option in command.options if option.name not in words]
        candidates = [*command.suggest(guard, words[1:]), *flags]
    return [word for word in candidates if word.startswith(typed)]


def _commands() -> Dict[str, Command]:
    return {name: command for name, command in table.commands().items() if command.in_ipython}


def _find(name: str) -> Command:
    if name in _commands():
        return _commands()[name]
    close = difflib.get_close_matches(name, list(filter(None, _commands())), 1)
    close = close or (["memory " + clean(name, 20)] if name[0].isdigit() else ["help"])
    message = _('"{text}" is not a tfguard command. Type `%tfguard {command}`.')
    raise UserError(message.format(text=clean(name, 40), command=close[0]))


def _usage(command: Command) -> str:
    magic = "%%tfguard" if command.takes_cell else "%tfguard"
    value = "" if command.takes_cell and command.in_terminal else command.value
    flags = [f"[{option.name}]" for option in command.options]
    return " ".join(filter(None, [magic, command.name, value, *flags]))


def _help(request: Request) -> Reply:
    rows = [(_usage(command), _(command.help)) for command in _commands().values()]
    column = max(len(usage) for usage, _text in rows) + 2
    return Reply("\n".join(layout.pad(usage, column) + text for usage, text in rows))


HELP = Command("help", _help, N_("this list"), 99)
