"""`for` and `while`. The passes of an innermost loop come in strips, so that it holds no call to look at interrupts."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from nbtensor.capture.loops import names
from nbtensor.ir import UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code
from nbtensor.loops.code import FALSE, Slot, Word, word
from nbtensor.loops.cpython import IS_DUE
from nbtensor.loops.definitions import Outcome, count_name, items_name
from nbtensor.loops.operations import iteration
from nbtensor.loops.operations.arrays import faults
from nbtensor.loops.translation import strips
from nbtensor.loops.translation.exits import Loop
from nbtensor.loops.translation.expressions import decided
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.translation.strips import STRIP, Strip
from nbtensor.loops.translation.variables import State, caught_up, merged, unpacked
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.known import NONE, UNSET, known
from nbtensor.loops.values.numbers import Number, number
from nbtensor.loops.values.options import ask

Block = Callable[[Frame, Sequence[ast.stmt]], None]  # writes statements

PASSES = Word("passes")  # of the outermost loop, that have begun
MOST_PASSES = Word("most passes")  # after which it exits, unless the loop is known to be short
FIRST_OWN = Word("first own")  # a task does the passes before that one only for their random numbers
_FEW = 16  # passes, which are not worth counting


def skip(frame: Frame, is_break: bool) -> None:
    if is_break and frame.definition.loop and len(frame.loops) == 1:
        frame.give(known(Outcome.BROKE))
        return
    loop = frame.loops[-1]
    if is_break:
        loop.end_walks()
    if frame.strip:
        frame.strip.has_skipped = True
    (loop.breaks if is_break else loop.continues).append(frame.variables.state)
    code.jump(loop.after if is_break else loop.one_pass)


def skip_unless_own(frame: Frame) -> None:
    frame.loops[-1].continues.append(dict(frame.variables.state))
    code.jump(frame.loops[-1].one_pass, PASSES.get() <= FIRST_OWN.get())


def note_last_pass(frame: Frame, body: Sequence[ast.stmt]) -> None:
    """Statements that are sure to leave a loop may change what it goes through, as in `del d[key]; break`."""
    if not body or not isinstance(body[-1], ast.Break | ast.Return):
        return
    if not any(isinstance(each, ast.Break | ast.Continue) for each in names.in_scope(body[:-1])):
        left = frame.loops[-1:] if isinstance(body[-1], ast.Break) else frame.loops
        for loop in reversed(left) if all(each.can_end_early for each in left) else ():
            loop.end_walks()


def for_loop(frame: Frame, node: ast.For, iterable: Value, block: Block) -> None:
    items = iteration.items_of(iterable)
    frame.variables.assign([(items_name(node), items.iterable), (count_name(node), number(0))])
    frame.temporaries.release()

    def begin_pass(index: UOp) -> None:
        frame.bind([*unpacked(node.target, items.at(index)), (count_name(node), number(index + 1))])

    write_loop(frame, block, node, node.body, items, begin_pass, facts_of(frame, node, count_name(node)), node.orelse)
    frame.variables.assign([(items_name(node), UNSET)])


def while_loop(frame: Frame, node: ast.While, block: Block) -> None:
    def has_more(index: UOp) -> UOp:
        frame.begin(node)
        return decided(frame, node.test)

    write_loop(
        frame,
        block,
        node,
        node.body,
        iteration.Items(NONE, lambda _: NONE, more=has_more),
        lambda _: None,
        facts_of(frame, node),
        node.orelse,
    )


def facts_of(frame: Frame, node: ast.stmt, *more: str) -> dict[str, Fact]:
    inner = (
        name
        for each in names.in_scope([node])
        if isinstance(each, ast.For) and each is not node
        for name in (items_name(each), count_name(each))
    )
    changing = (name for name in (*names.assigned([node]), *more, *inner) if name in frame.variables.registers)
    return {name: frame.unit.remembered((frame.key, node, name), Fact) for name in changing}


def write_loop(
    frame: Frame,
    block: Block,
    node: ast.For | ast.While,
    body: Sequence[ast.stmt],
    items: iteration.Items,
    begin_pass: Callable[[UOp], None],
    facts: dict[str, Fact],
    orelse: Sequence[ast.stmt] = (),
) -> None:
    variables, ended, count = frame.variables, list[State](), items.count
    for name in names.mentioned(body):
        if name in variables.registers and name not in facts:
            variables.peek(name)  # so that it has one name throughout
    variables.open_loop(facts)
    at_head = dict(variables.state)
    is_outer = any(isinstance(each, ast.For | ast.While | ast.Yield) for each in names.in_scope(body))
    is_root = node is frame.definition.loop
    index = Slot(PASSES.get() if is_root else word(0), (0, 1 << 62 if count is None else int(count.highest)))
    with code.block() as after:
        loop = Loop(after, tree.Block([]), walks=[(table, table.get("is_walked")) for table in items.walked])
        loop.can_end_early = not is_root and not any(
            isinstance(each, ast.Try | ast.Yield) for each in names.in_scope(body)
        )
        loop.assigned, loop.opening = set(facts), code.room()
        for table in items.walked:
            table.set(is_walked=1)
        with code.block() as finished, code.block(repeats=True), frame.arm():
            frame.begin(body[-1])
            first = index.get()
            if count is not None:
                code.jump(finished, first >= count)
                ended.append(dict(variables.state))
            if is_root:
                frame.leave_if(IS_DUE.get().ne(0) | (PASSES.get() >= MOST_PASSES.get()))
            stop = _next_strip(frame, first, 1 if is_outer else count)
            stop = stop.minimum(MOST_PASSES.get()) if is_root else stop
            strip = None if is_outer else _bets_on(frame, node, items, first, stop, facts)
            with code.block(repeats=not is_outer) as passes, frame.arm():
                at = index.get() if count is None else code.bounded(index.get(), 0, int(count.highest) - 1)
                if strip:
                    strip.begin_pass(at, frame.depth + 1)
                if items.more:
                    code.jump(finished, code.not_(more := items.more(at)))
                    ended += [] if more.lowest else [dict(variables.state)]
                frame.loops.append(loop)
                spendings = frame.spendings
                with code.block() as loop.one_pass, frame.arm():
                    begin_pass(at)
                    block(frame, body)
                frame.loops.pop()
                variables.state = merged(loop.continues)
                frame.unit.completes_passes |= is_root
                variables.close_loop(facts)
                index.set(at + 1)
                may_be_long = frame.spendings > spendings or frame.unit.has_array_work
                is_due = IS_DUE.get().ne(0) if is_root and may_be_long else FALSE
                code.jump(passes, code.TRUE if is_outer else code.any_of(at + 1 >= stop, is_due))
            if strip:
                _settle_bets(frame, strip, facts)
                if is_root:
                    PASSES.set(index.get())
        frame.had_effect_in_arm = False
        loop.end_walks()
        with frame.arm():
            variables.state = merged([caught_up(each, at_head, facts) for each in ended])
            block(frame, orelse)
            loop.breaks.append(variables.state)
    variables.state = merged([caught_up(each, at_head, facts) for each in loop.breaks])


def _next_strip(frame: Frame, first: UOp, count: UOp | int | None) -> UOp:
    """Where it stops."""
    if isinstance(count, UOp) and count.highest <= _FEW:
        return count
    if isinstance(count, UOp):
        frame.burn((length := (count - first).minimum(STRIP)) + _FEW)
        return first + length
    frame.burn(count or code.choose(first.eq(0), 4 * _FEW, STRIP))
    return first + (count or STRIP)


def _bets_on(
    frame: Frame, node: ast.stmt, items: iteration.Items, first: UOp, stop: UOp, facts: dict[str, Fact]
) -> Strip | None:
    if not isinstance(node, ast.For) or items.count is None or items.more:
        return None
    if node in frame.unit.lessons.lost_bets or not strips.runs_to_its_end(node.body):
        return None
    bet = frame.way_with([], bet_of=node)
    holds_arrays = any(isinstance(leaf, Array) for fact in facts.values() for leaf in fact.kind.leaves())
    is_repeatable = not (holds_arrays or node in frame.unit.unrepeatable)
    frame.strip = strip = Strip(node, first, stop, lambda condition: frame.leave_by(bet, condition), is_repeatable)
    if is_repeatable:
        frame.checks.postponed, frame.variables.keeps_record = strip.faults, False
    return strip


def _settle_bets(frame: Frame, strip: Strip, facts: dict[str, Fact]) -> None:
    variables = frame.variables
    if strip.is_repeatable:
        strip.finish()
        variables.open_loop(facts)
        totals = (ask(variables.peek(name), _is_not_finite) for name in strip.totals if name in variables.registers)
        with code.when(code.any_of(strip.faults.get().ne(0), *totals), is_rare=True):
            strip.lose_if(faults.has_any())  # or its data held NaN or infinity already
        variables.record(facts)
    frame.strip, frame.checks.postponed, variables.keeps_record = None, None, True


def _is_not_finite(value: Value) -> UOp:
    return ~code.is_finite(value.value) if isinstance(value, Number) and value.dtype.is_float else FALSE
