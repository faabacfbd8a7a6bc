"""Hand parallel loops to the device.

In: a scheduled kernel. Out: one or two phases, in which a SPECIAL stands for the loops of tasks or of work-items.
"""

from __future__ import annotations

from contextlib import suppress
from functools import reduce

from nbtensor.codegen.grid import Grid
from nbtensor.codegen.grouping import local
from nbtensor.codegen.nest import Nest, chain, is_static, kind_of, length_of, memory_of
from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.transforms import gated, split
from nbtensor.codegen.trees import fold_in_trees
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.rewrite import rebuild, substitute
from nbtensor.ir.symbolic import simplify
from nbtensor.ir.trace import inherit

LONGEST_RUN = 32  # float additions in a row, before rounding errors outgrow those of NumPy's pairwise sums
FEWEST_FOR_A_TREE = 16


def separate_phases(body: UOp) -> tuple[list[UOp], list[UOp]]:
    """The phases and the buffers between them. A threaded reduction stores a result for each task, to fold later."""
    nest = Nest(body)
    reductions = nest.having(Ops.REDUCE)
    threaded = [node for node in reductions if kind_of(node.src[1]) is AxisKind.THREAD]
    outermost = [node for node in threaded if not any(node is other.src[0] for other in threaded)]
    if not outermost:
        return [body], []
    first_slot = 1 + max(memory.arg for memory in nest.having(Ops.DEFINE_GLOBAL))
    partials, stores, folds, items = [], [], {}, dict[UOp, int]()
    for slot, reduction in enumerate(outermost, first_slot):
        tasks = [counter for counter in chain(reduction)[0] if kind_of(counter) is AxisKind.THREAD]
        value = reduction
        for _ in tasks:
            value = value.src[0]
        if not reduction.ranges <= set(nest.outputs) or not set(threaded).isdisjoint(value.toposort()):
            raise ScheduleError(f"the fold over {tasks[0].arg.name} is tied to another; thread a different loop")
        loops = [*tasks, *(counter for counter in nest.outputs if counter in reduction.ranges)]
        partials.append(_buffer_for(value, loops, slot))
        address = partials[-1].index(reduce(lambda row, loop: row * length_of(loop) + loop, loops))
        stores.append(inherit(address.store(value), reduction).end(*loops))
        in_turn = {task: UOp.range(task.arg.name, length_of(task)) for task in tasks}
        folds[reduction] = substitute(address, in_turn).load().reduce(reduction.arg, *in_turn.values())
        in_a_tree = [counter.extent for counter in chain(reduction)[0] if kind_of(counter) is AxisKind.LOCAL]
        items |= dict.fromkeys(in_turn.values(), 1) | {in_turn[tasks[-1]]: max(in_a_tree, default=1)}
    last = substitute(body, folds)
    for counter, size in items.items():
        last = _with_partials_folded(last, counter, size)
    return [UOp.sink(*stores), last], partials


def _buffer_for(value: UOp, loops: list[UOp], slot: int) -> UOp:
    size = simplify(reduce(UOp.__mul__, map(length_of, loops)))
    pointer = dtypes.pointer(value.dtype, int(size.highest))
    return UOp(Ops.DEFINE_GLOBAL, pointer, () if size.op is Ops.CONST else (size,), slot)


def _with_partials_folded(body: UOp, counter: UOp, items: int) -> UOp:
    """By as many work-items as folded each part, and in short runs."""
    if items > 1 and counter.extent >= FEWEST_FOR_A_TREE:
        with suppress(ScheduleError):
            body = local(Nest(body), counter, items)
    nest = Nest(body)
    left = nest.named(counter.arg.name)
    if not is_static(left):  # there may be very many, so runs of runs
        nest = Nest(split(nest, left, LONGEST_RUN))
        return split(nest, nest.named(counter.arg.name), LONGEST_RUN)
    return split(nest, left, LONGEST_RUN // 2) if kind_of(left) is AxisKind.LOOP and left.extent > LONGEST_RUN else body


def parallel_loops(nest: Nest, kind: AxisKind) -> list[UOp]:
    return [counter for counter in nest.counters if kind_of(counter) is kind]


def bind_specials(body: UOp) -> UOp:
    """Replaces parallel loops by the number of the task or the work-item. Reductions over items become trees."""
    nest = Nest(body)
    tasks, group = Grid(nest, AxisKind.THREAD), Grid(nest, AxisKind.LOCAL)
    dimensions = [*tasks.dimensions, *group.dimensions]
    positions = {loop: dimension.position for dimension in dimensions for loop in dimension.loops}

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.END and node.src[1] in positions:
            return src[0]
        if node.op is Ops.STORE and memory_of(node).op is Ops.DEFINE_GLOBAL:
            for dimension in dimensions:  # what is the same for many is stored by the first of them
                if node.src[0].ranges.isdisjoint(dimension.loops) and dimension.extent > 1:
                    src[0] = gated(src[0], dimension.position.eq(0))
        return positions[node] if node in positions else node.with_src(src)

    if group.size > 1:
        body = fold_in_trees(body, group)
    if group.size > 1 or nest.having(Ops.BARRIER):
        _refuse_broken_barriers(Nest(body), group)
    return rebuild(body, build) if positions else body


def _refuse_broken_barriers(nest: Nest, group: Grid) -> None:
    if any(item is not group.number for item in nest.having(Ops.SPECIAL)):
        raise ScheduleError("the group that shares a tile changes its size between the phases; thread no reduction")
    extents = Nest(UOp.sink(*(counter.src[0] for counter in nest.having(Ops.RANGE))))
    items = [loop for dimension in group.dimensions for loop in dimension.loops]
    is_uneven = nest.having(Ops.BREAK) or not {group.number, *items}.isdisjoint(extents.nodes)
    if is_uneven and nest.having(Ops.BARRIER):
        raise ScheduleError("items whose loops differ in length cannot wait for one another at a barrier")


def skip_idle_items(body: UOp) -> UOp:
    """Work-items that store nothing and wait for no other do nothing, so that one test stands for all the gates."""
    nest = Nest(body)
    if nest.having(Ops.BARRIER, Ops.CUSTOM):
        return body
    first, *others = (_conditions(store) for store in nest.stores)
    if not (shared := [test for test in first if not test.ranges and all(test in own for own in others)]):
        return body
    inside = simplify(substitute(body, {test: test.like(True) for test in shared}))
    return UOp.sink(UOp(Ops.IF, src=[reduce(UOp.__and__, shared)]), *inside.src)


def _conditions(store: UOp) -> list[UOp]:
    """The comparisons of indices that must all hold for its gate to be open."""
    parts = UOp.sink(*store.src[0].src[2:]).toposort(lambda node: node.op is Ops.AND)
    tests = (test for part in parts for test in part.src if test.op in (Ops.CMPLT, Ops.CMPEQ))
    return [test for test in dict.fromkeys(tests) if not Nest(test).having(Ops.LOAD)]
