"""The code that is compiled as one native function, in a form in which Python can take over at any statement."""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

from nbtensor.capture import functions
from nbtensor.capture.loops import comprehensions, names
from nbtensor.capture.loops.names import PRIVATE
from nbtensor.capture.syntax import Literal, changed, placed
from nbtensor.errors import PASSES_ON, STANDS_IN
from nbtensor.loops.scope import UnsupportedError

ITEMS = f"{PRIVATE}items"


class Outcome(enum.Enum):
    """How one pass of the loop itself ends, unless by a `return`."""

    NEXT = enum.auto()
    BROKE = enum.auto()
    ENDED = enum.auto()


@dataclass(eq=False)
class Definition:
    name: str
    source: str
    body: list[ast.stmt]
    own: dict[str, None]  # its local variables
    args: ast.arguments | None = None
    loop: ast.For | ast.While | None = None  # if it is the root: then the body is one pass
    role: str = ""  # says what a traceback should make of the frame in which Python finishes it

    def is_assigned_once(self, name: str) -> bool:
        loops = [node for node in names.in_scope(self.body) if isinstance(node, ast.For | ast.While)]
        stores = (
            each
            for each in names.in_scope(self.body)
            if isinstance(each, ast.Name | ast.FunctionDef) and name in names.assigned([each])
        )
        is_given = self.args is not None and name in names.parameters(self.args)
        return name not in names.assigned(loops) and sum(1 for _ in stores) + is_given <= 1


def items_name(loop: ast.AST) -> str:
    return f"{ITEMS} {_position(loop)}"


def count_name(loop: ast.AST) -> str:
    return f"{PRIVATE}count {_position(loop)}"


def _position(node: ast.AST) -> str:
    return f"{getattr(node, 'lineno', 0)}:{getattr(node, 'col_offset', 0)}"


def of_loop(loop: ast.For | ast.While, source: str, function: str | None, is_call: bool = False) -> Definition:
    _refuse_what_needs_the_frame([loop])
    body = _Preparer().block(loop.body)
    if isinstance(loop, ast.While):
        ending = placed(ast.Return(placed(Literal(Outcome.ENDED), loop)), loop)
        body = [placed(ast.If(loop.test, body, [ending]), loop)]
    body.append(placed(ast.Continue(), loop))
    own = {name: None for name in names.assigned(body) if name.startswith(PRIVATE)}
    return Definition(function or "<module>", source, body, own, loop=loop, role=PASSES_ON if is_call else STANDS_IN)


def of_function(code: CodeType) -> Definition:
    if isinstance(found := functions.definition_of(code), str):
        raise UnsupportedError(f"{code.co_name}(): {found}")
    return _of_function(found.node, found.source)


@lru_cache(maxsize=1024)
def _of_function(node: ast.FunctionDef | ast.Lambda, source: str) -> Definition:
    name = getattr(node, "name", "<lambda>")
    statements = [placed(ast.Return(node.body), node.body)] if isinstance(node, ast.Lambda) else node.body
    _refuse_what_needs_the_frame(statements)
    body, outer = [*_Preparer().block(statements), placed(ast.Return(None), statements[-1])], names.declared(statements)
    own = {name: None for name in (*names.parameters(node.args), *names.assigned(body)) if name not in outer}
    return Definition(name, source, body, own, node.args)


def of_closure(node: ast.Lambda | ast.FunctionDef, source: str, captured: tuple[str, ...]) -> Definition:
    return _capturing(_of_function(node, source), captured)


def of_comprehension(node: names.Comprehension, consumer: str, source: str, captured: tuple[str, ...]) -> Definition:
    return _capturing(_of_comprehension(node, consumer, source), captured)


@lru_cache(maxsize=1024)
def _of_comprehension(node: names.Comprehension, consumer: str, source: str) -> Definition:
    body = _Preparer().block(comprehensions.spelt_out(node, consumer))
    parameters = [comprehensions.ITEMS, comprehensions.EXTRA]
    args = ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])
    return Definition(
        comprehensions.name_of(node), source, body, dict.fromkeys(parameters) | names.assigned(body), args
    )


@lru_cache(maxsize=1024)
def _capturing(inner: Definition, captured: tuple[str, ...]) -> Definition:
    """It is given the values of those variables of the function around it."""
    return Definition(inner.name, inner.source, inner.body, inner.own | dict.fromkeys(captured), inner.args)


def _refuse_what_needs_the_frame(nodes: Iterable[ast.AST]) -> None:
    if construct := names.needs_frame(nodes):
        raise UnsupportedError(construct)


class _Preparer:
    """Gives each store a statement of its own, and each loop a last statement that stands for its head."""

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [each for node in body for each in self.statement(node)]

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return [placed(ast.Pass(), node)]
            case ast.AnnAssign(target, _, ast.expr() as value):
                return [placed(ast.Assign([target], value), node)]
            case ast.Assign([ast.Subscript() | ast.Attribute()]):
                return [node]
            case ast.Assign(targets) if any(map(_is_item, targets)):
                return self.in_turn(node)
            case ast.For(body=body, orelse=orelse) | ast.While(body=body, orelse=orelse):
                return [
                    changed(node, body=[*self.block(body), placed(ast.Continue(), node)], orelse=self.block(orelse))
                ]
            case ast.If(body=body, orelse=orelse) | ast.Try(body=body, orelse=orelse):
                return [changed(node, body=self.block(body), orelse=self.block(orelse))]
        return [node]

    def in_turn(self, node: ast.Assign) -> list[ast.stmt]:
        """`a[i], b = v` becomes `first, second = v`, `a[i] = first` and `b = second`."""
        stores: list[ast.stmt] = []
        temporaries: list[ast.expr] = []

        def stand_in(target: ast.expr) -> ast.expr:
            if isinstance(target, ast.Tuple | ast.List):
                return changed(target, elts=list(map(stand_in, target.elts)))
            if isinstance(target, ast.Starred):
                return changed(target, value=stand_in(target.value))
            name = placed(ast.Name(f"{PRIVATE}{len(stores)}", ast.Store()), target)
            stores.append(placed(ast.Assign([target], changed(name, ctx=ast.Load())), node))
            temporaries.append(changed(name, ctx=ast.Del()))
            return name

        unpacking = changed(node, targets=list(map(stand_in, node.targets)))
        return [unpacking, *stores, placed(ast.Delete(temporaries), node)]


def _is_item(target: ast.expr) -> bool:
    return any(isinstance(node, ast.Attribute | ast.Subscript) for node in ast.walk(target))


@lru_cache(maxsize=1024)
def each_of(items: ast.expr, function: ast.expr | None = None) -> ast.GeneratorExp:
    item, target = (ast.copy_location(ast.Name(".item", context), items) for context in (ast.Load(), ast.Store()))
    term = ast.copy_location(ast.Call(function, [item], []), items) if function else item
    return ast.copy_location(ast.GeneratorExp(term, [ast.comprehension(target, items, [], 0)]), items)
