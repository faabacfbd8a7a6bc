"""From a loop and its variables to a script that is ready to run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.harmless import NUMBERS
from nbtensor.capture.loops.names import assigned
from nbtensor.capture.loops.written import Offer
from nbtensor.capture.pending import Pending
from nbtensor.capture.recorder import LONGEST
from nbtensor.capture.tally import OPERATION_COST, Tally
from nbtensor.ir import Ops
from nbtensor.ir.ops import POINTWISE, VIEWS
from nbtensor.runs.repeats import storage
from nbtensor.runs.repeats.closing import Closing
from nbtensor.runs.repeats.launches import Launches
from nbtensor.runs.repeats.operations import Operations
from nbtensor.runs.repeats.outside import Outer
from nbtensor.runs.repeats.script import (
    FAILURES,
    Call,
    Late,
    Lessons,
    Register,
    Script,
    UntraceableError,
    read_by,
    require,
    runner_of,
)
from nbtensor.runs.repeats.walker import Names, Walker
from nbtensor.schedule.components import MOST_COMPONENTS
from nbtensor.schedule.costs import is_contraction

MOST_BYTES = 96 << 20  # of storage. Beside larger arrays recording costs nothing, and it works in place.
MOST_GRAPHS = 8  # distinct ones in a pass
SMALLEST_MAP = 1 << 18  # elements; from here on, a pass with no neighbours or sums is faster fused with the next
_OF_A_MAP = POINTWISE | {Ops.BUFFER, Ops.CONST, Ops.DEFINE_VAR, Ops.RESHAPE, Ops.EXPAND}
CHAINED_SHARE = 0.2  # of the cost of a launch, if nobody waits for it
MOST_REMEMBERED = 64

Runner = Callable[[list[Any]], None]


class Traced(NamedTuple):
    script: Script
    allocate: Runner
    enter: Runner
    attempt: Runner
    commit: Runner
    retire: Runner
    leave: Runner
    move: Callable[[list[Any]], Sequence[Any]]
    generators: Sequence[Register]
    tally: Tally  # of a pass
    effort: int
    bytes: int
    may_chain: bool  # Python reads nothing that its launches store, and nothing outside changes until it leaves
    ignores_item: bool  # a pass only checks its type
    has_branches: bool
    spares_stores: bool  # one launch stores at most half of what the statements would, and Python has little to do
    is_large_map: bool
    has_components: bool
    is_plain_stencil: bool  # one exact launch, with nothing for Python to do


class _Outcome(NamedTuple):
    """What tracing gives whenever those checks of the loop's variables hold."""

    script: Script
    check: Runner
    lessons: Lessons
    traced: Traced | None

    def holds(self, offer: Offer) -> bool:
        try:
            self.check(self.script.given(self.script.registers, offer.scope, offer.vectors))
        except FAILURES:
            return False
        return True


_remembered: dict[Hashable, _Outcome] = {}


def traced(offer: Offer, size: int, lessons: Lessons, pending: Pending, launch_cost: int) -> Traced | None:
    """An earlier run's script serves only where a new trace would be the same, so no bit depends on there being one."""
    line = None if offer.loop.place.source is pending.source else pending.line
    settings = line, pending.recorder.may_use_routines, launch_cost
    key = offer.loop.node, size, _kind_of(offer.item), frozenset(lessons.varying), *lessons.turns.items(), settings
    if (outcome := _remembered.pop(key, None)) and outcome.holds(offer):
        lessons.varying |= outcome.lessons.varying
        lessons.turns |= outcome.lessons.turns
    else:
        outcome, has_guessed = _outcome(offer, lessons, *settings)
        if has_guessed:
            return outcome.traced
    _remembered[key] = outcome
    for oldest in [*_remembered][:-MOST_REMEMBERED]:
        _remembered.pop(oldest, None)
    return outcome.traced


def _outcome(
    offer: Offer, lessons: Lessons, line: int | None, may_use_routines: bool, launch_cost: int
) -> tuple[_Outcome, bool]:
    known, loop, has_guessed, found = -1, offer.loop, False, None
    with suppress(UntraceableError):
        while known < len(lessons.varying):
            operations = Operations(lessons, may_use_routines)
            outside = operations.outside
            names = Names(outside, outside.outer(Outer(offer.scope, operations.script.scope, ())), {})
            lessons.varying.update(outside.variable(*names.home(name)).path for name in assigned([loop.node]))
            known, item = len(lessons.varying), _late(operations, offer.item, operations.script.item)
            Walker(operations, names, loop.place, line).one_pass(loop.node, item)
            (closing := Closing(operations)).learn()
            has_guessed |= operations.has_guessed
        found = _finished(operations, closing, launch_cost)
    script, learnt = operations.script, Lessons(lessons.varying.copy(), lessons.turns.copy())
    return _Outcome(script, runner_of(script.entry), learnt, found), has_guessed or operations.has_guessed


def _finished(operations: Operations, closing: Closing, launch_cost: int) -> Traced:
    script, arrays, inputs = operations.script, operations.arrays, operations.outside.inputs.values()
    if not arrays.is_large():
        raise UntraceableError
    closing.close()
    launches = Launches(script, arrays.stages, {each.storage for each in inputs}.difference(script.moves))
    for each in inputs:
        if each.storage in launches.read:
            if each.owner in operations.targets:
                raise UntraceableError
            script.admitting.append(Call(storage.admit, (script.residence, each.origin), each.storage))
    calls, generators = [call for segment in script.segments for call in segment], [*operations.generators]
    may_chain = not (script.effects or script.retiring or generators or script.residence in read_by(calls))
    cost = len(launches.graphs) * launch_cost * (CHAINED_SHARE if may_chain else 1)
    if not _repays(launches, operations) or arrays.work < cost:
        raise UntraceableError
    steps = script.allocating, script.entry + script.admitting, calls, script.effects, script.retiring, script.leaving
    allocate, enter, attempt, commit, retire, leave = map(runner_of, steps)
    move = operator.itemgetter(*(script.moves.get(each, each) for each in range(len(script.registers))))
    cost = (arrays.operations + 1) * OPERATION_COST
    tally = Tally(arrays.work, arrays.maths, arrays.detours, cost, len(launches.graphs), 0)
    users = sum(script.item in call.arguments for call in calls)
    ignores_item = users <= 1 and script.item not in script.moves.values()
    return Traced(
        script,
        allocate,
        enter,
        attempt,
        commit,
        retire,
        leave,
        move,
        generators,
        tally,
        arrays.total_effort,
        launches.bytes,
        may_chain,
        ignores_item,
        operations.branches > 0,
        _spares_stores(launches, operations),
        _is_large_map(launches, operations),
        _has_components(launches, operations),
        may_chain and ignores_item and _is_plain_stencil(launches, operations),
    )


def _kind_of(item: Any) -> object:
    if type(item) is tuple:
        return tuple(map(_kind_of, item))
    return (item.shape, item.strides, item.dtype) if type(item) is np.ndarray else type(item)


def _repays(launches: Launches, operations: Operations) -> bool:
    graphs, arrays = {each.graph for each in launches.graphs}, operations.arrays
    if not 0 < len(graphs) <= MOST_GRAPHS or launches.bytes > MOST_BYTES or arrays.total_effort > LONGEST:
        return False
    return launches.stored <= 2 * arrays.work  # or it would copy large arrays to change small parts


def _spares_stores(launches: Launches, operations: Operations) -> bool:
    is_steady = len(launches.graphs) == 1 and not (operations.generators or operations.may_turn)
    return is_steady and 2 * launches.stored <= operations.arrays.assigned


def _is_large_map(launches: Launches, operations: Operations) -> bool:
    nodes = (node for each in launches.graphs for node in each.graph.toposort() if node.dtype.kind != "V")
    is_map = all(node.op in _OF_A_MAP for node in nodes) and not operations.generators and not operations.entered
    return is_map and operations.arrays.largest >= SMALLEST_MAP


def _has_components(launches: Launches, operations: Operations) -> bool:
    """Whether it steps a grid of short vectors. Kernels take those side by side, and native code one at a time."""
    shapes = [form.shape for form in launches.forms.values() if len(form.shape) > 2]
    is_such = any(1 < shape[-1] <= MOST_COMPONENTS < shape[-2] for shape in shapes) and not operations.entered
    return is_such and not any(is_contraction(node) for each in launches.graphs for node in each.graph.toposort())


def _is_plain_stencil(launches: Launches, operations: Operations) -> bool:
    nodes = (node for each in launches.graphs for node in each.graph.toposort() if node.dtype.kind != "V")
    is_exact = all(node.op in _OF_A_MAP | VIEWS | {Ops.ASSIGN} for node in nodes) and not operations.arrays.maths
    return is_exact and len(launches.graphs) == 1 and not operations.branches


def _late(operations: Operations, item: Any, register: Register) -> Any:
    value = Late(item, register)
    if type(item) is tuple:
        length = len(item)
        operations.emit(lambda found: require(type(found) is tuple and len(found) == length), value)
        parts = [operations.emit(operator.getitem, value, index)[0] for index in range(length)]
        return tuple(_late(operations, *each) for each in zip(item, parts, strict=True))
    if type(item) is np.ndarray:
        operations.emit(lambda found: require(type(found) is np.ndarray), value)
        operations.borrowed.append(register)
        return value
    if type(item) not in NUMBERS:
        raise UntraceableError
    return operations.number_from(value)
