"""Whole native functions: one of the user's, the loop itself, and the entry that unboxes the inputs."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from nbtensor import system
from nbtensor.capture.loops import names
from nbtensor.ir import UOp
from nbtensor.loops import code, cpython, threads
from nbtensor.loops.code import FALSE, NULL, TRUE, WORD, Slot, Word, word
from nbtensor.loops.cpython import GARBAGE_LIMIT, IS_DUE
from nbtensor.loops.definitions import Definition, Outcome
from nbtensor.loops.operations import iteration
from nbtensor.loops.operations.arrays import faults
from nbtensor.loops.restated.marks import is_model
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.translation import loops
from nbtensor.loops.translation.calls import Calls, Traits
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.translation.handover import FRAMES, POINT, SAVED, boxed_together, hand_over
from nbtensor.loops.translation.statements import block
from nbtensor.loops.translation.unit import Outer, Unit, read_input, write_input
from nbtensor.loops.translation.variables import unpacked
from nbtensor.loops.values import allocation, heap, pool
from nbtensor.loops.values.arrays import ARRAY_ROOM
from nbtensor.loops.values.base import Layout, Register, Value, erased, unbox
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.known import NONE, Known, known
from nbtensor.loops.values.tuples import lambdas_in

FETCH = Word("fetch")  # a function from the number of an input to its object
DEPTH_LEFT, STACK_END = Word("depth left"), Word("stack end")
LOOP, ENTRY, RUN_TASKS, TELL = "loop", "enter", "run_tasks", "tell"
BEGINNING, ENDING = -1, -2  # what it fetches just before and after the loop, to be timed


def _write_function(
    caller: Frame, definition: Definition, owner: Any, kinds: Mapping[str, Value], symbol: str, traits: Traits
) -> None:
    parameters = [code.fresh(dtype) for kind in kinds.values() for dtype in Layout(kind).dtypes]

    def give(value: Value) -> None:
        if any(each.is_brief for each in lambdas_in(value)):
            raise UnsupportedError("a lambda that is kept for later")
        traits.result.widen(value)
        allocation.retain(value)
        result.set(value)
        frame.temporaries.release()
        for name in frame.variables.registers:
            allocation.release(frame.variables.dropping(name))
        if traits.is_recursive:
            DEPTH_LEFT.set(DEPTH_LEFT.get() + 1)
        has_returned.set(TRUE)
        code.jump(done)

    with code.function(symbol, parameters, "hot") as results:
        frame = Frame(caller.unit, definition, owner)
        frame.called_from = caller.place if is_model(owner) else None
        frame.has_effects = traits.has_effects  # callers rely on it, even if this round reaches none
        frame.key, frame.give, given = id(traits), give, iter(parameters)
        result, has_returned = Register(), Slot(FALSE)
        with code.block() as done, Calls(frame, _write_function).writing(frame):
            frame.start({name: kind.unpacked(given) for name, kind in kinds.items()})
            if traits.is_recursive:
                frame.begin(definition.body[0])
                DEPTH_LEFT.set(left := DEPTH_LEFT.get() - 1)
                frame.leave_if((left < 0) | (code.on_stack(8) < STACK_END.get()))
                frame.burn(4)
            block(frame, definition.body)
        if frame.has_effects and not traits.has_effects:
            traits.has_effects = True
            code.module().is_stale |= traits.is_recursive
        if frame.is_glue:
            traits.is_glue, code.module().writer.use = True, "glue"
        results += [has_returned.get(), *result.get(traits.result.kind).packed()]


def _write_root(unit: Unit, definition: Definition, outers: Mapping[str, Outer], iterator: Any) -> Frame:
    """It always ends by an exit, which hands all its variables to Python."""
    node, own = definition.loop, [*definition.own, *definition.hidden]
    assert node is not None

    def give(value: Value) -> None:
        unit.completes_passes |= value not in (known(Outcome.NEXT), known(Outcome.ENDED))
        frame.leave_if(TRUE, frame.way_with([(frame.statement, value)], is_return=True))

    def begin_pass(index: UOp) -> None:
        pairs = unpacked(node.target, items.at(index)) if isinstance(node, ast.For) else []
        if any(isinstance(each, ast.comprehension) for each in names.in_scope(definition.body)):
            frame.leave_if(IS_DUE.get().ne(0))
        frame.bind(pairs)
        if frame.variables.keeps_record:
            loops.PASSES.set(index + 1)

    frame = Frame(unit, definition, unit.owner, outers)
    frame.give, frame.has_effects = give, True
    with Calls(frame, _write_function).writing(frame):
        facts = loops.facts_of(frame, node) | {name: unit.remembered((node, name), Fact) for name in own}
        expected = names.read_first(definition.body) - names.assigned([getattr(node, "target", ast.Pass())]).keys()
        for name, outer in outers.items():
            if outer.is_input or name in expected:  # finding that out on the way would cost a round
                unit.need(outer, unit.owner, name)
                frame.variables.assign([(name, read_input(outer, outer.fact))])
                facts[name] = outer.fact
        frame.variables.shadow.start()
        frame.begin(definition.body[-1])
        items = iteration.Items(NONE, lambda _: NONE, more=lambda _: TRUE)
        if isinstance(node, ast.For):
            with frame.exiting_if_unsupported():
                items = iteration.items_of(unit.fetched(_item, iterator, (), unit.scanner.of_pieces))
        loops.write_loop(frame, block, node, definition.body, items, begin_pass, facts)
        give(known(Outcome.NEXT))
    if frame.is_glue:
        code.module().writer.use = "glue"
    return frame


def _item(holder: list[Any]) -> Any:
    return holder[0]


def write_module(unit: Unit, definition: Definition, iterator: list[Any]) -> list[Outer]:
    """Gives the variables that are shared with calls, whose values come first in the list of frames."""
    assert definition.loop is not None
    unit.begin_round()
    cpython.index_of(iterator)
    with code.function(LOOP, [], "apart"):
        target = [definition.loop.target] if isinstance(definition.loop, ast.For) else []
        assigned = (name for name in names.assigned([*target, *definition.body]) if name not in definition.own)
        outers = {name: unit.outer(unit.owner, name) for name in assigned}
        for outer in outers.values():
            outer.is_assigned = True
        outers = {name: outer for name, outer in outers.items() if not outer.is_shared}
        unit.root = _write_root(unit, definition, outers, iterator)
    shared = [outer for outer in unit.inputs if isinstance(outer, Outer) and outer.is_shared]
    for _, fact in unit.inputs.values():
        if isinstance(fact.kind, Known):
            cpython.index_of(fact.kind.thing)
    if not code.module().is_stale:
        _write_entry(unit, shared)
    return shared


def _write_entry(unit: Unit, shared: list[Outer]) -> None:
    with code.function(ENTRY, [], "entry"), code.block() as done:
        room = ARRAY_ROOM.get()
        for number, (key, (_, fact)) in enumerate([*unit.inputs.items(), (None, (None, Fact(NONE)))]):
            if key and isinstance(fact.kind, Known):
                continue
            code.jump(done, (pointer := _fetch(word(number))).eq(0))
            fits, value = unbox(fact.kind, pointer)
            code.jump(done, ~(fits & heap.work_off_queue() if heap.holds_containers(value) else fits))
            write_input(key, fact, value)
        faults.clear()
        IS_DUE.set(0)  # which loading may have set
        ARRAY_ROOM.set(room + (room - ARRAY_ROOM.get()) * 4)
        STACK_END.set(code.on_stack(8) - system.SPARE_STACK_BYTES)
        GARBAGE_LIMIT.set(cpython.GARBAGE.get() * 4 + GARBAGE_LIMIT.get())
        _fetch(word(BEGINNING))
        code.call_own([], LOOP)
        _fetch(word(ENDING))
        values = boxed_together(*(erased(read_input(outer, outer.fact)) for outer in shared))
        cpython.api("PyList_Append", FRAMES.get(), values, result=code.INT)
        cpython.decref(values)
        if (
            heap.is_used()
            or any(heap.holds_containers(fact.kind) for _, fact in unit.inputs.values())
            or unit.step_lines
        ):
            heap.update_all()
        if code.module().names_of(*allocation.MAKERS):
            with code.when(IS_DUE.get().ne(0)):  # so the loop goes on
                pool.gather_spares()


def write_tasks(root: Frame) -> None:
    """For passes that are spread over threads: a function that runs them, and one that boxes the variables of one."""
    with code.function(RUN_TASKS, [contexts := code.fresh(WORD), parts := code.fresh(WORD)], "entry"):
        threads.run(_task.address(NULL, NULL, NULL), contexts, code.word(parts > 1) << 40, parts)
        faults.clear()
    with code.function(TELL, [task := code.fresh(WORD)], "entry"):
        hand_over(root, *(code.load(WORD, task, code.module().offsets[each], each) for each in (SAVED, POINT)))


@routine("cold")
def _task(contexts: UOp, part: UOp, parts: UOp) -> None:
    code.module().writer.context = code.load(WORD, contexts, part * 8, "contexts")
    STACK_END.set(code.on_stack(8) - system.SPARE_STACK_BYTES)
    faults.clear()
    code.call_own([], LOOP)


@routine("cold")
def _fetch(number: UOp) -> UOp:
    """The Python side keeps the object alive."""
    cpython.decref(pointer := cpython.call_consuming(FETCH.get(), cpython.new_int(number)))
    return pointer
