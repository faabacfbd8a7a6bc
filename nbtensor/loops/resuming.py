"""The Python code that goes on from where native code stopped.

It is the rest of the function from that statement on, or the rest of one pass if the function is the loop itself. It is
rewritten like any other, so that loops which it reaches can be compiled in their turn.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from nbtensor.capture import detached
from nbtensor.capture.loops.names import PRIVATE, in_scope
from nbtensor.capture.loops.written import Once
from nbtensor.capture.syntax import Literal, changed, placed, replaced
from nbtensor.loops import iterators
from nbtensor.loops.definitions import Definition, Outcome, count_name, items_name
from nbtensor.loops.homes import NOTHING
from nbtensor.loops.translation.unit import Point

__tracebackhide__ = True

_ERROR, _ITEM = f"{PRIVATE}error", f"{PRIVATE}item"


def resume(
    point: Point, owner: FunctionType, waiting: Sequence[Any], variables: Mapping[str, Any], error: BaseException | None
) -> Any:
    """`waiting` has the values of the point's finished expressions, and then that of the awaited one."""
    given = {name: value for name, value in variables.items() if value is not NOTHING}
    for loop in _loops_around(point):
        if items_name(loop) in given:
            given[items_name(loop)] = iterators.advanced(given[items_name(loop)], given[count_name(loop)])
    given |= {_ERROR: error} if error else {f"{PRIVATE}value {number}": value for number, value in enumerate(waiting)}
    code = _code(point, tuple(given), owner.__code__.co_freevars)
    return detached.beside(owner, code)(*given.values())


def whole_pass(definition: Definition, owner: FunctionType, item: Any) -> Any:
    return detached.beside(owner, _code_of_pass(definition, owner.__code__.co_freevars))(item)


@lru_cache(maxsize=1024)
def _loops_around(point: Point) -> list[ast.For]:
    loops = (node for node in in_scope(point.definition.body) if isinstance(node, ast.For))
    return [loop for loop in loops if point.statement in in_scope(loop.body)]


@lru_cache(maxsize=1024)
def _code(point: Point, parameters: tuple[str, ...], cells: tuple[str, ...]) -> CodeType:
    statement = point.statement
    if _ERROR in parameters:
        first: list[ast.stmt] = [placed(ast.Raise(_variable(_ERROR, statement)), point.awaited or statement)]
    elif point.awaited is statement and point.is_result_unused:
        first = []
    else:
        nodes = (*point.done, *([point.awaited] if point.awaited and not point.is_result_unused else []))
        first = _finishing(statement, {node: _variable(f"{PRIVATE}value {n}", node) for n, node in enumerate(nodes)})
    return _compiled(point.definition, _rest(point.definition.body, statement, first), parameters, cells)


@lru_cache(maxsize=256)
def _code_of_pass(definition: Definition, cells: tuple[str, ...]) -> CodeType:
    loop = definition.loop
    binding = (
        [placed(ast.Assign([loop.target], _variable(_ITEM, loop)), loop.target)] if isinstance(loop, ast.For) else []
    )
    return _compiled(definition, [*binding, *definition.body], (_ITEM,), cells)


def _compiled(
    definition: Definition, body: list[ast.stmt], parameters: Sequence[str], cells: Sequence[str]
) -> CodeType:
    if loop := definition.loop:
        next_pass, broke = (
            placed(ast.Return(placed(Literal(each), loop)), loop) for each in (Outcome.NEXT, Outcome.BROKE)
        )
        body = [_once(body, [next_pass], loop), broke]
    return detached.rewritten(
        definition.name, definition.source, parameters, body, definition.own, cells, definition.role
    )


def _rest(body: Sequence[ast.stmt], statement: ast.stmt, first: list[ast.stmt]) -> list[ast.stmt]:
    """All that follows the statement in a block that holds it, with other code in the statement's place."""
    at, node = next((at, node) for at, node in enumerate(body) if statement in in_scope([node]))
    if node is statement:
        return [*first, *body[at + 1 :]]
    assert isinstance(node, ast.If | ast.For | ast.While | ast.Try)
    is_in_body = statement in in_scope(node.body)
    inner = _rest(node.body if is_in_body else node.orelse, statement, first)
    if is_in_body and isinstance(node, ast.Try):
        inner = [changed(node, body=inner or [placed(ast.Pass(), node)])]
    elif is_in_body and not isinstance(node, ast.If):
        remaining = changed(node, iter=_variable(items_name(node), node.iter)) if isinstance(node, ast.For) else node
        inner = [_once(inner, [remaining], node)]
    return [*inner, *body[at + 1 :]]


def _finishing(statement: ast.stmt, values: Mapping[ast.AST, ast.Name]) -> list[ast.stmt]:
    """The statement, with the values that are known in place of their expressions."""
    if isinstance(statement, ast.While) and values:
        return [
            placed(
                ast.If(
                    replaced(statement.test, values.get),
                    [_once(statement.body, [statement], statement)],
                    statement.orelse,
                ),
                statement,
            )
        ]
    if not isinstance(statement, ast.AugAssign) or statement.target not in values:
        return [replaced(statement, values.get)]
    old = values[statement.target]
    target = replaced(statement.target, lambda node: None if node is statement.target else values.get(node))
    if statement in values:
        return [placed(ast.Assign([target], values[statement]), statement)]
    update = changed(statement, target=changed(old, ctx=ast.Store()), value=replaced(statement.value, values.get))
    return [update, placed(ast.Assign([target], old), statement)]


def _once(body: list[ast.stmt], orelse: list[ast.stmt], at: ast.stmt) -> ast.stmt:
    nothing, one = (
        placed(ast.Tuple([], ast.Store()), at),
        placed(ast.Tuple([placed(ast.Tuple([], ast.Load()), at)], ast.Load()), at),
    )
    return placed(Once(nothing, one, body or [placed(ast.Pass(), at)], orelse), at)


def _variable(name: str, at: ast.AST) -> ast.Name:
    return placed(ast.Name(name, ast.Load()), at)
