"""`for` and `while`. The passes of an innermost loop come in strips, so that it holds no call to look at interrupts."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from nbtensor.capture import sources
from nbtensor.capture.loops import names
from nbtensor.ir import UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code
from nbtensor.loops.code import FALSE, Slot, word
from nbtensor.loops.definitions import count_name, items_name
from nbtensor.loops.operations import iteration
from nbtensor.loops.operations.arrays import faults
from nbtensor.loops.operations.arrays.stores import are_apart
from nbtensor.loops.translation import strips
from nbtensor.loops.translation.statements import Statements, unpacked
from nbtensor.loops.translation.strips import Strip
from nbtensor.loops.translation.variables import State, merged
from nbtensor.loops.values import heap
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Fact, Mixed, Value, ask
from nbtensor.loops.values.known import NONE, UNSET, Known, is_users
from nbtensor.loops.values.numbers import Number, number

STRIP = 2048  # passes between two looks at the fuel
_FEW = 16  # passes, which are not worth counting


@dataclass
class Loop:
    after: tree.Block
    one_pass: tree.Block
    breaks: list[State] = field(default_factory=list)
    continues: list[State] = field(default_factory=list)


class Loops(Statements):
    key: Hashable = None  # which version of the function this is

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.loops: list[Loop] = []

    def skip(self, is_break: bool) -> None:
        loop = self.loops[-1]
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
        node: ast.For | ast.While,
        body: Sequence[ast.stmt],
        items: iteration.Items,
        begin_pass: Callable[[UOp], None],
        facts: dict[str, Fact],
        orelse: Sequence[ast.stmt] = (),
    ) -> None:
        variables, ended, count = self.variables, list[State](), items.count
        for name in names.mentioned(body):
            if name in variables.registers and name not in facts:
                variables.peek(name)  # so that it has one name throughout
        variables.open_loop(facts)
        is_outer = any(isinstance(each, ast.For | ast.While) for each in names.in_scope(body))
        index = Slot(word(0), (0, 1 << 62 if count is None else int(count.highest)))
        with code.block() as after:
            loop = Loop(after, tree.Block([]))
            with code.block() as finished, code.block(repeats=True), self.arm():
                self.begin(body[-1])
                first = index.get()
                if count is not None:
                    code.jump(finished, first >= count)
                    ended.append(dict(variables.state))
                stop = self.next_strip(first, 1 if is_outer else count)
                strip = None if is_outer else self.bets_on(node, body, items, first, stop, facts)
                with code.block(repeats=not is_outer) as passes, self.arm():
                    at = index.get() if count is None else code.bounded(index.get(), 0, int(count.highest) - 1)
                    if strip:
                        strip.counter, strip.depth = at, self.depth + 1
                    if items.more:
                        code.jump(finished, code.not_(more := items.more(at)))
                        ended += [] if more.lowest else [dict(variables.state)]
                    self.run_pass(loop, body, lambda: begin_pass(at))
                    variables.state = merged(loop.continues)
                    self.unit.completes_passes |= node is self.definition.loop
                    variables.close_loop(facts)
                    index.set(at + 1)
                    code.jump(passes, code.TRUE if is_outer else at + 1 >= stop)
                if strip:
                    self.settle_bets(strip, facts, stop)
            self.had_effect_in_arm = False
            with self.arm():
                variables.state = merged(ended)
                self.block(orelse)
                loop.breaks.append(variables.state)
        variables.state = merged(loop.breaks)

    def next_strip(self, first: UOp, count: UOp | int | None) -> UOp:
        """Where it stops."""
        if isinstance(count, UOp) and count.highest <= _FEW:
            return count
        if isinstance(count, UOp):
            self.burn((length := (count - first).minimum(STRIP)) + _FEW)
            return first + length
        self.burn(count or code.choose(first.eq(0), 4 * _FEW, STRIP))
        return first + (count or STRIP)

    def run_pass(self, loop: Loop, body: Sequence[ast.stmt], begin_pass: Callable[[], None]) -> None:
        self.loops.append(loop)
        with code.block() as loop.one_pass, self.arm():
            begin_pass()
            self.block(body)
        self.loops.pop()

    def bets_on(
        self,
        node: ast.stmt,
        body: Sequence[ast.stmt],
        items: iteration.Items,
        first: UOp,
        stop: UOp,
        facts: dict[str, Fact],
    ) -> Strip | None:
        if (
            not isinstance(node, ast.For)
            or items.count is None
            or items.more
            or node in self.unit.lessons.lost_bets
            or not strips.runs_every_pass(body)
        ):
            return None
        bet = self.bet = self.way_with([], bet_of=node)
        strip = Strip(node, first, stop, lambda condition: self.leave_if(condition, bet), next(code.module().serials))
        code.emit(tree.Inserted(strip.opening))
        stored = None if node in self.unit.unrepeatable else strips.only_stored_to(body)
        holds_arrays = any(isinstance(leaf, Array) for fact in facts.values() for leaf in fact.kind.leaves())
        if (
            stored is not None
            and not holds_arrays
            and (is_apart := self.are_apart(stored, body, items, facts)) is not None
        ):
            strip.lose_if(code.not_(is_apart))
            strip.is_repeatable, strip.has_stores = True, bool(stored)
            self.checks.postponed, self.variables.keeps_record = strip.has_fault, False
        self.strip = strip
        return strip

    def are_apart(
        self, stored: set[str], body: Sequence[ast.stmt], items: iteration.Items, facts: dict[str, Fact]
    ) -> UOp | None:
        """Whether the strip reads nothing that it writes, or None if there is no telling."""
        if not stored:
            return code.TRUE
        seen = {name: self.variables.as_it_is(name) for name in names.mentioned(body) if name not in facts}
        written = [seen.pop(name, NONE) for name in sorted(stored)]
        read = [leaf for value in (items.iterable, *seen.values()) for leaf in value.leaves()]
        has_options = any(
            isinstance(each, Mixed) and any(isinstance(leaf, Array) for leaf in each.leaves()) for each in seen.values()
        )
        is_hidden = has_options or any(isinstance(leaf, heap.Container) or _may_hold_arrays(leaf) for leaf in read)
        targets = [each for each in written if isinstance(each, Array)]
        if is_hidden or len(targets) < len(written):
            return None
        pairs = ((target, leaf) for target in targets for leaf in read if isinstance(leaf, Array))
        return code.all_of(faults.RAISES.get().eq(0), *(are_apart(*pair) for pair in pairs))

    def settle_bets(self, strip: Strip, facts: dict[str, Fact], stop: UOp) -> None:
        variables = self.variables
        if strip.is_repeatable:
            variables.open_loop(facts)
            totals = (ask(variables.peek(name), _is_not_finite) for name in strip.totals if name in variables.registers)
            with code.when(code.any_of(strip.has_fault.get(), *totals), is_rare=True):
                strip.lose_if(faults.has_any())  # or its data held NaN or infinity already
            variables.record(facts)
        self.strip, self.checks.postponed, variables.keeps_record = None, None, True


def _is_not_finite(value: Value) -> UOp:
    return ~code.is_finite(value.value) if isinstance(value, Number) and value.dtype.is_float else FALSE


def _may_hold_arrays(value: Value) -> bool:
    thing = value.thing if isinstance(value, Known) else None
    return is_users(thing) or (type(thing) is ModuleType and sources.is_users_module(thing))
