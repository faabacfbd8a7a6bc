"""Statements and loops."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nbtensor.capture.expressions import IN_PLACE
from nbtensor.capture.loops import names
from nbtensor.ir import UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code
from nbtensor.loops.code import Slot, word
from nbtensor.loops.definitions import count_name, items_name
from nbtensor.loops.operations import attributes, do, iteration
from nbtensor.loops.scope import UnreachedError, UnsupportedError, require
from nbtensor.loops.translation.expressions import Expressions
from nbtensor.loops.translation.variables import State, merged, nameable
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Fact, Value
from nbtensor.loops.values.known import NONE, UNSET
from nbtensor.loops.values.numbers import number

STRIP = 2048  # passes between two looks at the fuel
_FEW = 16  # passes, which are not worth counting


@dataclass
class Loop:
    after: tree.Block
    one_pass: tree.Block
    breaks: list[State] = field(default_factory=list)
    continues: list[State] = field(default_factory=list)


class Statements(Expressions):
    key: Hashable = None  # which version of the function this is

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.loops: list[Loop] = []

    def give(self, value: Value) -> None:
        """Returns from the function."""
        raise NotImplementedError

    def block(self, body: Sequence[ast.stmt]) -> None:
        spendings = self.spendings
        for node in body:
            lines: code.Statements = []
            code.emit(tree.Inserted(lines, self.unit.line_of(self.definition, node)))
            with code.into(lines), self.exiting_if_unsupported():
                self.begin(node)
                if spendings != (spendings := self.spendings):
                    self.burn(0)
                self.compile(node)
                self.release_temporaries()

    def begin(self, node: ast.stmt) -> None:
        self.statement = self.node = node
        self.operands, self.operands_before, self.owned = [], 0, []
        self.is_ending, self.width = False, 2 * (node in self.unit.lessons.wide)
        self.mark()

    def compile(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.evaluate(value)
                self.checks.settle()
            case ast.Assign([ast.Subscript(holder, key)], value):
                stored = self.lazily(value)
                self.end_with(operator.setitem, self.evaluate(holder), self.lazily(key), stored)
            case ast.Assign([ast.Attribute(holder, name)], value):
                stored = self.evaluate(value)
                attributes.put(self.evaluate(holder), name, stored)
            case ast.Assign(targets, value):
                is_unpacked = len(targets) == 1 and isinstance(targets[0], ast.Tuple | ast.List)
                stored = self.read_whole(value) if is_unpacked else self.evaluate(value)
                self.bind([pair for target in targets for pair in unpacked(target, stored)])
            case ast.AugAssign():
                self.augmented(node)
            case ast.Delete([ast.Subscript(holder, key)]):
                self.end_with(operator.delitem, self.evaluate(holder), self.evaluate(key))
            case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
                for name in (deleted := names.assigned(targets)):
                    self.variables.read(name)
                self.bind([(name, UNSET) for name in deleted])
            case ast.If(test, body, orelse):
                condition = self.decided(test)
                self.branch(condition, lambda: self.block(body), lambda: self.block(orelse))
            case ast.Assert(test):
                if not (condition := self.test(test)).highest:
                    raise UnsupportedError("an assertion that fails")
                require(condition)
                self.checks.settle()
            case ast.For():
                self.for_loop(node)
            case ast.While():
                self.while_loop(node)
            case ast.Try(body, _, orelse, []):
                self.block([*body, *orelse])
            case ast.Return(value):
                result = nameable(self.evaluate(value)) if value else NONE
                self.checks.settle()
                self.give(result)
                raise UnreachedError
            case ast.FunctionDef(name) if (
                self.definition.loop is None and not node.decorator_list and self.definition.is_assigned_once(name)
            ):
                self.bind([(name, self.closure(node, is_brief=False))])
            case ast.Break() | ast.Continue():
                self.skip(self.loops[-1], isinstance(node, ast.Break))
                raise UnreachedError
            case _:
                raise UnsupportedError(_CONSTRUCTS.get(type(node), "this statement"))

    def decided(self, test: ast.expr) -> UOp:
        condition = self.test(test)
        self.checks.settle()
        self.release_temporaries()
        return condition

    def bind(self, pairs: Sequence[tuple[str, Value]]) -> None:
        self.checks.settle()
        self.has_effects |= any(name not in self.definition.own for name, _ in pairs)
        self.variables.assign(pairs)
        kinds = self.unit.kinds.setdefault(self.unit.line_of(self.definition, self.statement), {})
        kinds |= {name: str(value) for name, value in pairs if name.isidentifier() and value != UNSET}

    def augmented(self, node: ast.AugAssign) -> None:
        target = node.target
        parts = [] if isinstance(target, ast.Name) else [self.evaluate(target.value)]
        parts += [self.evaluate(target.slice)] if isinstance(target, ast.Subscript) else []
        with self.at(target):
            if isinstance(target, ast.Name):
                old = self.variables.read(target.id)
            else:
                old = (
                    do(operator.getitem, *parts)
                    if isinstance(target, ast.Subscript)
                    else attributes.get(parts[0], target.attr)
                )
        self.finished(target, old)
        waiting = len(self.operands)
        new = do(IN_PLACE[type(node.op)], old, self.lazily(node.value)).computed()
        del self.operands[waiting:]
        self.finished(node, new)
        if isinstance(target, ast.Name):
            self.bind([(target.id, new)])
        elif isinstance(target, ast.Attribute):
            attributes.put(parts[0], target.attr, new)
        elif not (
            isinstance(old, Array) and isinstance(parts[0], Array) and old.owner is parts[0].owner and new is old
        ):  # a view
            self.end_with(operator.setitem, *parts, new)

    def end_with(self, function: Callable[..., Any], *operands: Value) -> None:
        self.is_ending = True
        do(function, *operands)

    # Loops

    def skip(self, loop: Loop, is_break: bool) -> None:
        (loop.breaks if is_break else loop.continues).append(self.variables.state)
        code.jump(loop.after if is_break else loop.one_pass)

    def for_loop(self, node: ast.For) -> None:
        iterable = self.only_read(node.iter)
        self.checks.settle()
        items = iteration.items_of(iterable)
        self.variables.assign([(items_name(node), items.iterable), (count_name(node), number(0))])
        self.release_temporaries()

        def begin_pass(index: UOp) -> None:
            self.bind([*unpacked(node.target, items.at(index)), (count_name(node), number(index + 1))])

        self.loop(node, node.body, items, begin_pass, self.facts_of(node, count_name(node)), node.orelse)
        self.variables.assign([(items_name(node), UNSET)])

    def while_loop(self, node: ast.While) -> None:
        def has_more(index: UOp) -> UOp:
            self.begin(node)
            return self.decided(node.test)

        self.loop(
            node,
            node.body,
            iteration.Items(NONE, lambda _: NONE, more=has_more),
            lambda _: None,
            self.facts_of(node),
            node.orelse,
        )

    def facts_of(self, node: ast.stmt, *more: str) -> dict[str, Fact]:
        inner = (
            name
            for each in names.in_scope([node])
            if isinstance(each, ast.For) and each is not node
            for name in (items_name(each), count_name(each))
        )
        changing = (name for name in (*names.assigned([node]), *more, *inner) if name in self.variables.registers)
        return {name: self.unit.remembered((self.key, node, name), Fact) for name in changing}

    def loop(
        self,
        node: ast.stmt,
        body: Sequence[ast.stmt],
        items: iteration.Items,
        begin_pass: Callable[[UOp], None],
        facts: Mapping[str, Fact],
        orelse: Sequence[ast.stmt] = (),
    ) -> None:
        """The passes come in strips, so that the innermost loop holds no call to look at interrupts."""
        variables, ended = self.variables, list[State]()
        variables.open_loop(dict(facts))
        is_outer = any(isinstance(each, ast.For | ast.While) for each in names.in_scope(body))
        is_short = items.count is not None and items.count.highest <= _FEW
        index = Slot(word(0), (0, int(items.count.highest) if items.count is not None else 1 << 62))
        with code.block() as after:
            loop = Loop(after, tree.Block([]))
            with code.block() as finished, code.block(repeats=True):
                self.begin(body[-1])
                if items.count is not None:
                    code.jump(finished, index.get() >= items.count)
                    ended.append(dict(variables.state))
                if is_outer:
                    self.next_strip(word(0), word(1))
                stop = items.count if is_short or is_outer else self.next_strip(index.get(), items.count)
                with code.block(repeats=not is_outer) as strip, self.arm():
                    at = index.get()
                    if items.count is not None:
                        at = code.bounded(at, 0, int(items.count.highest) - 1)
                    if items.more:
                        code.jump(finished, code.not_(more := items.more(at)))
                        ended += [] if more.lowest else [dict(variables.state)]
                    self.run_pass(loop, body, lambda: begin_pass(at))
                    variables.state = merged(loop.continues)
                    self.unit.completes_passes |= node is self.definition.loop
                    variables.close_loop(dict(facts))
                    index.set(at + 1)
                    code.jump(strip, code.TRUE if is_outer or stop is None else at + 1 >= stop)
            self.had_effect_in_arm = False
            with self.arm():
                variables.state = merged(ended)
                self.block(orelse)
                loop.breaks.append(variables.state)
        variables.state = merged(loop.breaks)

    def next_strip(self, index: UOp, count: UOp | None) -> UOp:
        if count is None:
            self.burn(code.choose(index.eq(0), 4 * _FEW, STRIP))
            return index + STRIP
        length = (count - index).minimum(STRIP)
        self.burn(length + (_FEW if code.fixed(length) is None else 0))
        return index + length

    def run_pass(self, loop: Loop, body: Sequence[ast.stmt], begin_pass: Callable[[], None]) -> None:
        self.loops.append(loop)
        with code.block() as loop.one_pass, self.arm():
            begin_pass()
            self.block(body)
        self.loops.pop()


def unpacked(target: ast.expr, value: Value) -> list[tuple[str, Value]]:
    if isinstance(target, ast.Name):
        return [(target.id, nameable(value))]
    if not isinstance(target, ast.Tuple | ast.List) or any(isinstance(each, ast.Starred) for each in target.elts):
        raise UnsupportedError("this target of an assignment")
    items = iteration.every_item(value, len(target.elts))
    return [pair for inner, item in zip(target.elts, items, strict=True) for pair in unpacked(inner, item)]


_CONSTRUCTS: dict[type, str] = {
    ast.With: "`with`",
    ast.Try: "`finally`",
    ast.Raise: "`raise`",
    ast.Match: "`match`",
    ast.FunctionDef: "`def`",
    ast.ClassDef: "`class`",
    ast.Import: "`import`",
    ast.ImportFrom: "`import`",
    ast.Delete: "`del`",
}
