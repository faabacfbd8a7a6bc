"""A compiled loop's passes as Python does them. A statement that was not compiled raises instead of running."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from operator import attrgetter
from types import CodeType, FunctionType
from typing import Any, TypeVar

from nbtensor.capture import detached, functions
from nbtensor.capture.loops.names import PRIVATE
from nbtensor.capture.loops.written import Written
from nbtensor.capture.syntax import Literal, changed, compiled_again, nested_code, placed, replaced
from nbtensor.loops.versions import Version

Node = TypeVar("Node", bound=ast.AST)

_ITEMS = f"{PRIVATE}replayed"
_likeness = attrgetter("co_name", "co_firstlineno", "co_names", "co_varnames", "co_freevars")


class Plain:
    def __init__(self, loop: Written, version: Version) -> None:
        self.loop = loop
        self.barred = {(each.definition.source, _span(each.statement)) for each in version.points if each.reason}

    def function_code(self, code: CodeType) -> CodeType:
        if not self.barred or isinstance(found := functions.source_found(code), str):
            return code
        statement = self.with_bars(found.statement, found.source)
        whole = compiled_again(ast.Module([statement], []), code.co_filename, code.co_flags)
        return next(each for each in nested_code(whole) if _likeness(each) == _likeness(code))

    def runner(self, scope: FunctionType) -> Callable[[Iterable[Any]], Any]:
        """It takes the loop's items, or an empty tuple for each pass of a `while` loop."""
        place, node = self.loop.place, self.loop.node
        items = placed(ast.Name(_ITEMS, ast.Load()), node)
        body = [self.with_bars(each, place.source) for each in replaced(node.body, _without_our_returns)]
        if isinstance(node, ast.While):
            one_pass = placed(ast.If(node.test, body, [placed(ast.Break(), node)]), node)
            node = placed(ast.For(placed(ast.Tuple([], ast.Store()), node), items, [one_pass], []), node)
        else:
            node = changed(node, iter=items, body=body, orelse=[])
        if place.function is None:  # where names are slower to look up
            code, names = compiled_again(ast.Module([node], []), scope.__code__.co_filename, 0), scope.__globals__
            return lambda given: names.update({_ITEMS: given}) or eval(code, names)
        cells = scope.__code__.co_freevars
        code = detached.rewritten(place.function, place.source, [_ITEMS], [node], (), cells, has_hooks=False)
        return detached.beside(scope, code)

    def with_bars(self, tree: Node, source: str) -> Node:
        def barred(node: ast.AST) -> ast.AST | None:
            if (source, _span(node)) not in self.barred:
                return None
            failing = ast.BinOp(ast.Constant(1), ast.FloorDiv(), ast.Constant(0))
            if isinstance(node, ast.stmt):
                return ast.fix_missing_locations(placed(ast.If(failing, [node], []), node))
            assert isinstance(node, ast.expr)
            return ast.fix_missing_locations(placed(ast.BoolOp(ast.And(), [failing, node]), node))

        found: Node = replaced(tree, barred)
        return found


def _span(node: ast.AST) -> object:
    return tuple(getattr(node, name, None) for name in ("lineno", "col_offset", "end_lineno", "end_col_offset"))


def _without_our_returns(node: ast.AST) -> ast.AST | None:
    """`headers.py` ends a loop with one."""
    return placed(ast.Pass(), node) if isinstance(node, ast.Return) and isinstance(node.value, Literal) else None
