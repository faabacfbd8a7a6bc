"""The code that is compiled as one native function, in a form in which Python can take over at any statement."""

from __future__ import annotations

import ast
import enum
import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any

from nbtensor.capture import functions
from nbtensor.capture.loops import comprehensions, names
from nbtensor.capture.loops.names import PRIVATE
from nbtensor.capture.syntax import Literal, changed, placed, replaced
from nbtensor.errors import PASSES_ON, STANDS_IN
from nbtensor.loops import hushing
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

    @cached_property
    def hidden(self) -> list[str]:
        loops = (node for node in names.in_scope(self.body) if isinstance(node, ast.For))
        return [name for loop in loops for name in (items_name(loop), count_name(loop))]

    @cached_property
    def is_generator(self) -> bool:
        return any(isinstance(node, ast.Yield) for node in names.in_scope(self.body))

    @cached_property
    def cells(self) -> list[str]:
        """Its variables that change while an inner function may see them, unless that is a lambda passed to a call."""
        nodes = list(names.in_scope(self.body)) if self.loop is None else []
        passed = {
            each
            for node in nodes
            if isinstance(node, ast.Call)
            for each in (*node.args, *(k.value for k in node.keywords))
        }
        inner = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda) and node not in passed]
        assigned = {
            name for node in inner for each in ast.walk(node) if isinstance(each, ast.Nonlocal) for name in each.names
        }
        seen = names.mentioned(map(without_defaults, inner))
        return [name for name in self.own if name in assigned or (name in seen and not self.is_assigned_once(name))]

    def is_assigned_once(self, name: str) -> bool:
        loops = [node for node in names.in_scope(self.body) if isinstance(node, ast.For | ast.While)]
        stores = (
            each
            for each in names.in_scope(self.body)
            if isinstance(each, ast.Name | ast.FunctionDef) and name in names.assigned([each])
        )
        is_given = self.args is not None and name in names.parameters(self.args)
        return name not in names.assigned(loops) and sum(1 for _ in stores) + is_given <= 1


@dataclass(eq=False)
class Point:
    """Where Python takes over: in a statement of which some expressions have their values already."""

    definition: Definition
    owner: int  # the index of the function whose outer variables it sees
    statement: ast.stmt
    place: tuple[str, int]  # the source and the line that the user is told of
    done: tuple[ast.AST, ...] = ()
    awaited: ast.AST | None = None  # its value is that of the call under way
    is_result_unused: bool = False
    reason: str = ""  # why Python must do the statement, if it always must
    is_return: bool = False  # of the loop itself, whose outcome is the one value
    variables: tuple[str, ...] = ()
    may_overflow: bool = False
    has_assumed: bool = False  # a call into Python could have done what it exits for
    bet_of: ast.AST | None = None  # the loop whose bet is lost by leaving here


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
    if code.co_flags & functions.SUSPENDS & ~inspect.CO_GENERATOR:
        raise UnsupportedError(f"{code.co_name}(), which is a coroutine")
    if isinstance(found := functions.source_found(code), str):
        raise UnsupportedError(f"{code.co_name}(): {found}")
    return _of_function(found.node, found.source, found.owner if _is_method(code) else None)


def _is_method(code: CodeType) -> bool:
    return not code.co_qualname.removesuffix(code.co_name).endswith("<locals>.")


@lru_cache(maxsize=1024)
def opening_of(model: Definition) -> Definition | None:
    """The assertions that it starts with, as a function of their own."""
    found = list(takewhile(lambda node: isinstance(node, ast.Assert), model.body))
    return Definition(model.name, model.source, [*found, model.body[-1]], model.own, model.args) if found else None


def without_defaults(node: ast.Lambda | ast.FunctionDef) -> ast.Lambda | ast.FunctionDef:
    return changed(node, args=changed(node.args, defaults=[]))


@lru_cache(maxsize=1024)
def _of_function(node: ast.FunctionDef | ast.Lambda, source: str, owner: str | None = None) -> Definition:
    name = getattr(node, "name", "<lambda>")
    statements = [placed(ast.Return(node.body), node.body)] if isinstance(node, ast.Lambda) else node.body
    statements = _outside_its_class(statements, owner, names.parameters(node.args)) if owner else statements
    _refuse_what_needs_the_frame(replaced(statements, _without_what_is_understood))
    body, outer = [*_Preparer().block(statements), placed(ast.Return(None), statements[-1])], names.declared(statements)
    own = {name: None for name in (*names.parameters(node.args), *names.assigned(body)) if name not in outer}
    return Definition(name, source, body, own, node.args)


def _outside_its_class(body: Sequence[ast.stmt], owner: str, parameters: Sequence[str]) -> Any:
    """With private attributes by their full names, and `super()` with its arguments."""
    has_scopes = any(isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef) for node in names.in_scope(body))

    def spelt_out(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Attribute(holder, name) if name.startswith("__") and not name.endswith("__") and owner.strip("_"):
                return changed(node, value=replaced(holder, spelt_out), attr=f"_{owner.lstrip('_')}{name}")
            case ast.Call(ast.Name("super"), [], []) if parameters:
                return changed(
                    node, args=[placed(ast.Name(each, ast.Load()), node) for each in ("__class__", parameters[0])]
                )
            case ast.GeneratorExp() | ast.ListComp() | ast.SetComp() | ast.DictComp() if "super" in names.mentioned(
                [node]
            ):
                return node
        return None

    return body if has_scopes else replaced(body, spelt_out)


def _without_what_is_understood(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Expr(ast.Yield(value) | ast.YieldFrom(value)):
            return ast.Expr(replaced(value, _without_what_is_understood))
        case ast.Call(ast.Name("super"), [_, _], []):
            return ast.Constant(None)
    return None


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
            case ast.Expr(ast.YieldFrom(items)):
                item = placed(ast.Name(f"{PRIVATE}yielded", ast.Store()), node)
                giving = placed(ast.Expr(placed(ast.Yield(changed(item, ctx=ast.Load())), node)), node)
                return self.statement(placed(ast.For(item, items, [giving], []), node))
            case ast.Match(subject, cases) if all(_test_of(each.pattern, subject) for each in cases):
                return self.block(_as_tests(node))
            case ast.Delete([_, _, *_] as targets) if any(map(_is_item, targets)):
                return [changed(node, targets=[each]) for each in targets]
            case ast.Assign([ast.Subscript() | ast.Attribute()]):
                return [node]
            case ast.Assign(targets) if any(map(_is_item, targets)):
                return self.in_turn(node)
            case ast.For(body=body, orelse=orelse) | ast.While(body=body, orelse=orelse):
                return [
                    changed(node, body=[*self.block(body), placed(ast.Continue(), node)], orelse=self.block(orelse))
                ]
            case ast.Try(handlers=handlers):
                blocks = {name: self.block(getattr(node, name)) for name in ("body", "orelse", "finalbody")}
                return [changed(node, handlers=[changed(h, body=self.block(h.body)) for h in handlers], **blocks)]
            case ast.With([ast.withitem(ast.Call(ast.Attribute(_, "errstate"), []) as call, None)]):
                return self.block(hushing.spelt_out(node, call))
            case ast.If(body=body, orelse=orelse):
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


def _as_tests(node: ast.Match) -> list[ast.stmt]:
    subject, chain = placed(ast.Name(f"{PRIVATE}subject", ast.Load()), node), list[ast.stmt]()
    for case in reversed(node.cases):
        test = _test_of(case.pattern, subject)
        assert test is not None
        test = placed(ast.BoolOp(ast.And(), [test, case.guard]), test) if case.guard else test
        chain = [placed(ast.If(test, case.body, chain), case.pattern)]
    return [placed(ast.Assign([changed(subject, ctx=ast.Store())], node.subject), node), *chain]


def _test_of(pattern: ast.pattern, subject: ast.expr) -> ast.expr | None:
    """For a pattern that binds no name and takes nothing apart."""
    match pattern:
        case ast.MatchValue(value):
            return placed(ast.Compare(subject, [ast.Eq()], [value]), pattern)
        case ast.MatchSingleton(value):
            return placed(ast.Compare(subject, [ast.Is()], [placed(ast.Constant(value), pattern)]), pattern)
        case ast.MatchAs(None, None):
            return placed(ast.Constant(True), pattern)
        case ast.MatchOr(options):
            tests = [test for each in options if (test := _test_of(each, subject))]
            return placed(ast.BoolOp(ast.Or(), tests), pattern) if len(tests) == len(options) else None
    return None


def _is_item(target: ast.expr) -> bool:
    return any(isinstance(node, ast.Attribute | ast.Subscript) for node in ast.walk(target))


@lru_cache(maxsize=1024)
def each_of(items: ast.expr) -> ast.GeneratorExp:
    item, target = (ast.copy_location(ast.Name(".item", context), items) for context in (ast.Load(), ast.Store()))
    return ast.copy_location(ast.GeneratorExp(item, [ast.comprehension(target, items, [], 0)]), items)
