"""A cell that can be run again and again, each time with another value for one name."""

import ast
import re
import symtable
from typing import Any

from tfguard.base.faults import UserError
from tfguard.base.locale import _


class RetryCell:
    def __init__(self, shell: Any, source: str, name: str) -> None:
        self.name, self._shell = name, shell
        # The line `batch = 512` would undo each attempt, so it gives way.
        setting = rf"(?m)^{name}[ \t]*=[ \t]*\d+(?=[ \t]*(#|;|$))"
        self._source = re.sub(setting, "pass", shell.transform_cell(source))
        try:
            table = symtable.symtable(self._source, "<cell>", "exec")
        except SyntaxError:  # running it shows the error as Python does
            return
        if name in table.get_identifiers() and table.lookup(name).is_assigned():
            refusal = _("The cell sets {name} itself, so nothing was run. Remove that line.")
            raise UserError(refusal.format(name=name))
        # A magic such as %time keeps its code in a string.
        if not (_reads(table, name) or re.search(rf"_magic\(.*\b{name}\b(?!\s*=)", self._source)):
            refusal = _("The cell never reads {name}, so nothing was run. Use it for the number.")
            raise UserError(refusal.format(name=name))

    def run(self, value: int) -> object:
        """Returns the value of its last line, as a cell does."""
        shell, names = self._shell, self._shell.user_ns
        names[self.name] = value
        file = shell.compile.cache(self._source)
        tree = shell.transform_ast(shell.compile.ast_parse(self._source, file))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(shell.compile(tree, file, "exec"), shell.user_global_ns, names)
        if last is None:
            return None
        code = shell.compile(ast.Expression(last.value), file, "eval")
        return eval(code, shell.user_global_ns, names)


def _reads(table: symtable.SymbolTable, name: str) -> bool:
    if name in table.get_identifiers():
        symbol = table.lookup(name)
        if symbol.is_referenced() and (table.get_type() == "module" or symbol.is_global()):
            return True
    return any(_reads(child, name) for child in table.get_children())
