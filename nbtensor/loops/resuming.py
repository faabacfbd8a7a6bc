"""The Python code that goes on from where native code stopped.

It is the rest of the function from that statement on, or the rest of one pass if the function is the loop itself. It is
rewritten like any other, so that loops which it reaches can be compiled in their turn.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from nbtensor.capture import detached
from nbtensor.capture.loops.names import PRIVATE, in_scope
from nbtensor.capture.loops.written import Once
from nbtensor.capture.syntax import Literal, changed, placed, replaced
from nbtensor.loops import iterators
from nbtensor.loops.definitions import Definition, Outcome, Point, count_name, items_name
from nbtensor.loops.homes import NOTHING

__tracebackhide__ = True

_ERROR, _ITEM = f"{PRIVATE}error", f"{PRIVATE}item"


def position_iterators(point: Point, variables: dict[str, Any]) -> None:
    """Comes before Python goes on with any function, since an inner one may change what an outer one goes through."""
    for loop in _loops_around(point):
        if (items := variables.get(items_name(loop), NOTHING)) is not NOTHING:
            variables[items_name(loop)] = iterators.advanced(items, variables[count_name(loop)])


def resume(
    point: Point, owner: FunctionType, waiting: Sequence[Any], variables: Mapping[str, Any], error: BaseException | None
) -> Any:
    """`waiting` has the values of the point's finished expressions, and then that of the awaited one."""
    given = {name: value for name, value in variables.items() if value is not NOTHING}
    given |= {_ERROR: error} if error else {f"{PRIVATE}value {number}": value for number, value in enumerate(waiting)}
    cells = {name: given.pop(name) for name in variables if type(variables[name]) is CellType}
    code = _code(point, tuple(given), (*owner.__code__.co_freevars, *cells), tuple(cells))
    own = [name for name in cells if name in point.definition.cells]
    return with_own_variables(own, detached.beside(owner, code, cells), *given.values())


def generator(point: Point, owner: FunctionType, values: Sequence[Any]) -> Any:
    """One that goes on from there."""
    position_iterators(point, variables := dict(zip(point.variables, values, strict=True)))
    return resume(point, owner, (), variables, None)


def with_own_variables(own: Container[str], work: Callable[..., Any], *args: Any) -> Any:
    """For code that sees these variables as outer ones, though they are its function's own."""
    try:
        return work(*args)
    except NameError as error:
        if str(error.name) not in own or "free variable" not in str(error):
            raise
        message = f"cannot access local variable {error.name!r} where it is not associated with a value"
        raise UnboundLocalError(message).with_traceback(error.__traceback__) from error.__context__


def whole_pass(definition: Definition, owner: FunctionType, item: Any) -> Any:
    return detached.beside(owner, _code_of_pass(definition, owner.__code__.co_freevars))(item)


@lru_cache(maxsize=1024)
def _loops_around(point: Point) -> list[ast.For]:
    loops = (node for node in in_scope(point.definition.body) if isinstance(node, ast.For))
    return [loop for loop in loops if point.statement in in_scope(loop.body)]


@lru_cache(maxsize=1024)
def _code(point: Point, parameters: tuple[str, ...], cells: tuple[str, ...], shared: tuple[str, ...]) -> CodeType:
    statement = point.statement
    if _ERROR in parameters:
        first: list[ast.stmt] = [placed(ast.Raise(_variable(_ERROR, statement)), point.awaited or statement)]
    elif point.awaited is statement and point.is_result_unused:
        first = []
    else:
        nodes = (*point.done, *([point.awaited] if point.awaited and not point.is_result_unused else []))
        first = _finishing(statement, {node: _variable(f"{PRIVATE}value {n}", node) for n, node in enumerate(nodes)})
    definition = replace(point.definition, own={name: None for name in point.definition.own if name not in shared})
    # A generator may outlive the hooks, and a model's loops are none of the user's.
    has_hooks = not definition.is_generator and point.place[0] == definition.source
    return _compiled(
        definition, _rest(definition.body, statement, first), parameters, tuple(dict.fromkeys(cells)), has_hooks
    )


@lru_cache(maxsize=256)
def _code_of_pass(definition: Definition, cells: tuple[str, ...]) -> CodeType:
    loop = definition.loop
    binding = (
        [placed(ast.Assign([loop.target], _variable(_ITEM, loop)), loop.target)] if isinstance(loop, ast.For) else []
    )
    return _compiled(definition, [*binding, *definition.body], (_ITEM,), cells)


def _compiled(
    definition: Definition,
    body: list[ast.stmt],
    parameters: Sequence[str],
    cells: Sequence[str],
    has_hooks: bool = True,
) -> CodeType:
    if loop := definition.loop:
        next_pass, broke = (
            placed(ast.Return(placed(Literal(each), loop)), loop) for each in (Outcome.NEXT, Outcome.BROKE)
        )
        body = [_once(body, [next_pass], loop), broke]
    return detached.rewritten(
        definition.name,
        definition.source,
        parameters,
        body,
        definition.own,
        cells,
        definition.role,
        has_hooks=has_hooks,
        is_generator=definition.is_generator,
    )


def _rest(body: Sequence[ast.stmt], statement: ast.stmt, first: list[ast.stmt]) -> list[ast.stmt]:
    """All that follows the statement in a block that holds it, with other code in the statement's place."""
    at, node = next((at, node) for at, node in enumerate(body) if statement in in_scope([node]))
    if node is statement:
        return [*first, *body[at + 1 :]]
    assert isinstance(node, ast.If | ast.For | ast.While | ast.Try)
    final = getattr(node, "finalbody", [])
    blocks = (node.body, node.orelse, final, *(each.body for each in getattr(node, "handlers", ())))
    holder = next(each for each in blocks if statement in in_scope(each))
    inner, is_in_body = _rest(holder, statement, first), holder is node.body
    if is_in_body and isinstance(node, ast.Try):
        inner = [changed(node, body=inner or [placed(ast.Pass(), node)])]
    elif final and holder is not final:
        inner = [changed(node, body=inner or [placed(ast.Pass(), node)], handlers=[], orelse=[])]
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
