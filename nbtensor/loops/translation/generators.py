"""A loop over a generator. Its code is written into the loop's own function, with the loop's body at each `yield`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import cast

from nbtensor.ir import UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code, cpython, resuming
from nbtensor.loops.code import TRUE
from nbtensor.loops.definitions import Point, count_name, items_name
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.translation import calls, loops
from nbtensor.loops.translation.exits import Loop
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.translation.variables import merged, unpacked
from nbtensor.loops.values import heap
from nbtensor.loops.values.base import Value, box
from nbtensor.loops.values.known import UNSET, Known, known
from nbtensor.loops.values.numbers import number
from nbtensor.loops.values.tuples import Row, Unstarted, holds_lambda

_DEEPEST = 4  # generators within one another


@dataclass(frozen=True)
class Suspended(Row):
    """A generator that has yielded. Its maker is the point after the `yield`, and its items are its variables."""

    owner: Known

    @property
    def family(self) -> Hashable:
        return Suspended, self.maker

    def boxed(self) -> UOp:
        values = cpython.new_tuple(*map(box, self.items))
        heap.work_off_queue()  # its iterators look at their containers
        known = (cpython.increfed(cpython.held(each)) for each in (self.maker, self.owner.thing))
        return cpython.call_consuming(resuming.generator, *known, values)


def for_loop(frame: Frame, node: ast.For, generator: Unstarted, block: loops.Block) -> None:
    if len(frame.hosts) >= _DEEPEST:
        raise UnsupportedError("generators that are nested deeply")
    owner, variables = generator.model.thing, frame.variables
    definition, arguments = calls.arguments_of(frame.unit, owner, *generator.arguments)
    arguments = {name: value.lasting() for name, value in arguments.items()}
    frame.refuse_to_repeat()
    frame.temporaries.release()
    inner = frame.guest(definition, owner)
    inner.key = frame.key, node, definition
    facts, way = loops.facts_of(frame, node, items_name(node), count_name(node)), frame.way_with([], awaited=node.iter)
    variables.open_loop(facts)
    at_head, loop, host = variables.state, Loop(tree.Block([]), tree.Block([])), cast(calls.Calls, caller())
    model = frame.unit.model

    def give_item(value: Value) -> None:
        if holds_lambda(value):
            raise UnsupportedError("a lambda that is kept for later")
        pairs = unpacked(node.target, value)
        inner.checks.settle()
        point = frame.unit.remembered((inner.key, inner.statement), lambda: _after(inner))
        rest = Suspended(tuple(map(inner.variables.peek, point.variables)), point, known(owner))
        loop.continues, loop.walks = [], [walk for each in inner.loops for walk in each.walks]
        frame.loops.append(loop)
        with (
            calls.writing_in(frame, host, model),
            code.block() as loop.one_pass,
            frame.arm(),
        ):
            variables.state = dict(at_head)
            frame.statement = node
            frame.bind([(items_name(node), rest), (count_name(node), number(0)), *pairs])
            inner.temporaries.release()
            block(frame, node.body)
        frame.loops.pop()
        variables.state = merged(loop.continues)
        variables.close_loop(facts)

    with code.block() as loop.after:
        with code.block() as finished:
            inner.give, inner.give_item = _jumping_to(finished), give_item
            with frame.unit.within_model(generator.key), host.writing(inner):
                inner.start(arguments)
                block(inner, definition.body)
            frame.leave_if(TRUE, way)
        if inner.has_effects:
            frame.has_effects = True
            frame.unit.note_effect()
        with frame.arm():
            variables.state = dict(at_head)
            block(frame, node.orelse)
            loop.breaks.append(variables.state)
    variables.state = merged(loop.breaks)
    variables.assign([(items_name(node), UNSET)])


def _after(inner: Frame) -> Point:
    point = inner.way_with([], awaited=inner.statement, is_result_unused=True).point
    return replace(point, variables=tuple(inner.variables.registers))


def _jumping_to(finished: tree.Block) -> Callable[[Value], None]:
    return lambda _: code.jump(finished)
