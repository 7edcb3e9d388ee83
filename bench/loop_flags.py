"""Gives each loop of the project a variable, through which loops.py can end it.

The variable is a local 0 until then. So the new code names nothing outside its own function, and
numba, torch.compile and cloudpickle take it as they took the old. Each line keeps its number.
"""

from __future__ import annotations

import ast
import builtins
import itertools
from typing import Any, NamedTuple


class Loop(NamedTuple):
    flag: str
    """This names the variable. If set, the loop calls it after each turn, and ends on true."""
    node: Any
    calls: dict[str, tuple[str, str, int]]
    """This holds each inner call's name, file and line, by a variable that is set on the way."""


LOOPS: dict[str, Loop] = {}
_numbers = itertools.count()
_SIMPLE = (ast.Expr, ast.Assign, ast.AugAssign, ast.Continue, ast.Break, ast.Return)


def _at(place: ast.AST, source: str) -> Any:
    nodes = ast.parse(source)
    for node in ast.walk(nodes):
        ast.copy_location(node, place)
    return nodes.body


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}".lstrip(".")
    return getattr(node, "id", "")


class AddFlags(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self.file = file
        self.within: list[Loop] = []
        self.may_add = True

    def visit(self, node: Any) -> Any:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            scope = AddFlags(self.file)
            # A class, or a function that reads `locals()`, would show the variables.
            names = (getattr(inner, "id", "") for inner in ast.walk(node))
            scope.may_add = not isinstance(node, ast.ClassDef) and "locals" not in names
            return scope.generic_visit(node)
        if isinstance(node, (ast.For, ast.AsyncFor, ast.While)) and self.may_add:
            return self._loop(node)
        if isinstance(node, ast.expr):  # it holds no loop, and may be nested very deeply
            return node
        if self.within and isinstance(node, _SIMPLE):
            return [*self._before(node), node]
        return self.generic_visit(node)

    def _before(self, node: Any) -> Any:
        flag = self.within[-1].flag
        if isinstance(node, ast.Continue):
            return self._turn_ends(node)
        if isinstance(node, (ast.Break, ast.Return)):
            return _at(node, f"if {flag}: {flag}()")
        names = (_dotted(call.func) for call in ast.walk(node) if isinstance(call, ast.Call))
        if not (name := next((n for n in names if n and not hasattr(builtins, n)), None)):
            return []
        variable = f"__reached_{next(_numbers)}__"
        for loop in self.within:
            loop.calls[variable] = (name, self.file, node.lineno)
        return _at(node, f"{variable} = 0")

    def _turn_ends(self, place: ast.AST) -> Any:
        flag, node, _ = self.within[-1]
        to_else = f"{flag}else__ = 1; " if node.orelse else ""
        return _at(place, f"if {flag} and {flag}(): {to_else}break")

    def _loop(self, node: Any) -> Any:
        flag = f"__loop_{next(_numbers)}__"
        LOOPS[flag] = Loop(flag, node, {})
        self.within.append(LOOPS[flag])
        node.body = self._block(node.body) + self._turn_ends(node)
        self.within.pop()
        if not node.orelse:
            return [*_at(node, f"{flag} = 0"), node]
        # An ended loop has run out, so its `else` follows.
        first, done, last = _at(
            node, f"{flag} = {flag}else__ = 0\n{flag}else__ = 1\nif {flag}else__: pass"
        )
        last.body, node.orelse = self._block(node.orelse), [done]
        return [first, node, last]

    def _block(self, statements: list[ast.stmt]) -> Any:
        return self.visit(ast.Module(statements, [])).body
