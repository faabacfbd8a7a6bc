"""Hand parallel loops to the device.

In: a scheduled kernel. Out: one or two phases, in which a SPECIAL stands for the loops of tasks or of work-items.
"""

from __future__ import annotations

from nbtensor.codegen.nest import Nest, chain, kind_of, memory_of
from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.transforms import gated, split
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import row_major_strides
from nbtensor.ir.rewrite import rebuild, substitute
from nbtensor.ir.trace import inherit
from nbtensor.schedule.costs import passes

LONGEST_RUN = 32  # float additions in a row, before rounding errors outgrow those of NumPy's pairwise sums
SPECIALS = {AxisKind.THREAD: "task", AxisKind.LOCAL: "item"}


def separate_phases(body: UOp) -> tuple[list[UOp], list[UOp]]:
    """The phases and the buffers between them. A threaded reduction stores a result for each task, to fold later."""
    nest = Nest(body)
    reductions = nest.having(Ops.REDUCE)
    threaded = [node for node in reductions if kind_of(node.src[1]) is AxisKind.THREAD]
    outermost = [node for node in threaded if not any(node is other.src[0] for other in threaded)]
    if not outermost:
        return [body], []
    first_slot = 1 + max(memory.arg for memory in nest.having(Ops.DEFINE_GLOBAL))
    partials, stores, folds = [], [], {}
    for slot, reduction in enumerate(outermost, first_slot):
        tasks = [counter for counter in chain(reduction)[0] if kind_of(counter) is AxisKind.THREAD]
        value = reduction
        for _ in tasks:
            value = value.src[0]
        if not reduction.ranges <= set(nest.outputs) or not set(threaded).isdisjoint(value.toposort()):
            raise ScheduleError(f"the fold over {tasks[0].arg.name} is tied to another; thread a different loop")
        loops = [*tasks, *(counter for counter in nest.outputs if counter in reduction.ranges)]
        partials.append(UOp(Ops.DEFINE_GLOBAL, dtypes.pointer(value.dtype, passes(loops)), arg=slot))
        strides = row_major_strides(tuple(loop.extent for loop in loops))
        address = partials[-1].index(Affine.sum(zip(loops, strides, strict=True)).node)
        stores.append(inherit(address.store(value), reduction).end(*loops))
        in_turn = {task: UOp.range(task.arg.name, task.extent) for task in tasks}
        folds[reduction] = substitute(address, in_turn).load().reduce(reduction.arg, *in_turn.values())
    last = substitute(body, folds)
    for counter in {counter for fold in folds.values() for counter in chain(fold)[0] if counter.extent > LONGEST_RUN}:
        last = split(Nest(last), counter, LONGEST_RUN // 2)
    return [UOp.sink(*stores), last], partials


def parallel_loops(nest: Nest, kind: AxisKind) -> list[UOp]:
    return [counter for counter in nest.counters if kind_of(counter) is kind]


def bind_specials(body: UOp) -> UOp:
    """Replaces parallel loops by the number of the task or the work-item."""
    nest = Nest(body)
    positions: dict[UOp, UOp] = {}
    for kind, name in SPECIALS.items():
        loops = parallel_loops(nest, kind)
        rest = Affine.of(UOp(Ops.SPECIAL, dtypes.index, (UOp.const(passes(loops)),), name))
        for loop in reversed(loops):
            rest, remainder = divmod(rest, loop.extent)
            positions[loop] = remainder.node

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.END and node.src[1] in positions:
            return src[0]
        if node.op is Ops.STORE and memory_of(node).op is Ops.DEFINE_GLOBAL:
            for loop, position in positions.items():  # what is the same for many is stored by the first of them
                if loop not in node.src[0].ranges and loop.extent > 1:
                    src[0] = gated(src[0], position.eq(0))
        return positions[node] if node in positions else node.with_src(src)

    return rebuild(body, build) if positions else body
