"""From a loop and its variables to a script that is ready to run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.harmless import NUMBERS
from nbtensor.capture.loops.names import assigned
from nbtensor.capture.loops.written import Offer
from nbtensor.capture.pending import Pending
from nbtensor.capture.recorder import LONGEST
from nbtensor.ir import Ops
from nbtensor.ir.ops import POINTWISE
from nbtensor.runs.repeats import storage
from nbtensor.runs.repeats.closing import Closing
from nbtensor.runs.repeats.launches import Launches
from nbtensor.runs.repeats.launching import Launching
from nbtensor.runs.repeats.operations import Operations
from nbtensor.runs.repeats.outside import Outer
from nbtensor.runs.repeats.script import (
    Call,
    Late,
    Lessons,
    Register,
    Script,
    UntraceableError,
    require,
    runner_of,
)
from nbtensor.runs.repeats.walker import Names, Walker

MOST_BYTES = 96 << 20  # of storage. Beside larger arrays recording costs nothing, and it works in place.
MOST_GRAPHS = 8  # distinct ones in a pass
SMALLEST_MAP = 1 << 18  # elements; from here on, a pass with no neighbours or sums is faster fused with the next
_OF_A_MAP = POINTWISE | {Ops.BUFFER, Ops.CONST, Ops.DEFINE_VAR, Ops.RESHAPE, Ops.EXPAND}

Runner = Callable[[list[Any]], None]


class Traced(NamedTuple):
    script: Script
    enter: Runner
    attempt: Runner
    commit: Runner
    retire: Runner
    leave: Runner
    move: Callable[[list[Any]], Sequence[Any]]
    generators: Sequence[Register]
    work: int  # of a pass, in NumPy
    effort: int


def traced(offer: Offer, lessons: Lessons, pending: Pending, launching: Launching) -> Traced:
    known, loop = -1, offer.loop
    line = None if loop.place.source is pending.source else pending.line
    while known < len(lessons.varying):
        operations = Operations(lessons, pending.recorder.may_use_routines)
        outside = operations.outside
        names = Names(outside, outside.outer(Outer(offer.scope, operations.script.scope, ())), {})
        lessons.varying.update(outside.variable(*names.home(name)).path for name in assigned([loop.node]))
        known, item = len(lessons.varying), _late(operations, offer.item, operations.script.item)
        Walker(operations, names, loop.place, line).one_pass(loop.node, item)
        (closing := Closing(operations)).learn()
    script, arrays = operations.script, operations.arrays
    if not arrays.is_large():
        raise UntraceableError
    closing.close()
    steady = {each.storage for each in outside.inputs.values()}.difference(script.moves)
    launches = Launches(script, arrays.stages, steady, launching.in_pass, launching.on_leaving)
    for each in outside.inputs.values():
        if each.storage in launches.read:
            if each.owner in operations.targets:
                raise UntraceableError
            script.entry.append(Call(storage.admit, (script.residence, each.origin), each.storage))
    if not _repays(launches, operations) or arrays.work < len(launches.graphs) * launching.residence.launch_cost:
        raise UntraceableError
    calls = [call for segment in script.segments for call in segment]
    runners = map(runner_of, (script.entry, calls, script.effects, script.retiring, script.leaving))
    move = operator.itemgetter(*(script.moves.get(each, each) for each in range(len(script.registers))))
    enter, attempt, commit, retire, leave = runners
    generators = [*operations.generators]
    return Traced(script, enter, attempt, commit, retire, leave, move, generators, arrays.work, arrays.total_effort)


def _repays(launches: Launches, operations: Operations) -> bool:
    graphs, arrays = {each.graph for each in launches.graphs}, operations.arrays
    if not 0 < len(graphs) <= MOST_GRAPHS or launches.bytes > MOST_BYTES or arrays.total_effort > LONGEST:
        return False
    if sum(np.prod(form.shape) for form in launches.forms.values()) > 2 * arrays.work:
        return False  # it would copy large arrays to change small parts
    is_map = all(node.op in _OF_A_MAP for graph in graphs for node in graph.toposort() if node.dtype.kind != "V")
    return not (is_map and arrays.largest >= SMALLEST_MAP and not operations.generators and not operations.entered)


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
