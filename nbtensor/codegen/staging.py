"""Transforms that put values in scratch memory, where a task finds them again cheaply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nbtensor.codegen.nest import CLOSERS, FLATTENED, Nest, kind_of, memory_of
from nbtensor.codegen.program import ScheduleError
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import row_major_strides
from nbtensor.ir.dtypes import Space
from nbtensor.ir.ops import POINTWISE
from nbtensor.ir.rewrite import rebuild, rewrite, rule
from nbtensor.schedule.costs import LOAD_COST, cost_of, passes

WORTH_KEEPING = 12  # additions


def pack(nest: Nest, buffer: int, *loops: UOp) -> UOp:
    """`pack b k` copies the vectors that loop k reads of array b into scratch memory, one after another."""
    loads = [load for load in nest.loads if memory_of(load).arg == buffer and not load.ranges.isdisjoint(loops)]
    if not loads:
        raise ScheduleError(f"buffer {buffer} is not read inside those loops")
    if any(memory_of(store).arg == buffer for store in nest.stores):
        raise ScheduleError(f"buffer {buffer} is also written")
    vectors = [load for load in loads if any(kind_of(counter) is AxisKind.UPCAST for counter in load.ranges)]
    return _with_staged(nest, vectors or loads, loops)


def keep(nest: Nest, *loops: UOp) -> UOp:
    """`keep j` stores the costly values that several passes over j share, so that each is computed once."""
    if not (values := worth_keeping(nest, loops)):
        raise ScheduleError("no costly value is computed in more than one pass over that loop")
    return _with_staged(nest, values, loops)


def worth_keeping(nest: Nest, loops: Sequence[UOp]) -> list[UOp]:
    if not loops:
        return []
    closers = [closer for closer in nest.having(*CLOSERS) if closer.src[1] is loops[0]]
    rounds = dict.fromkeys(nest.nodes, 0)  # loops that need one another's results cannot run as one
    for node in nest.nodes:
        rounds[node] = max((rounds[source] for source in node.src), default=0) + (node in closers)
    computed_in: defaultdict[UOp, set[int]] = defaultdict(set)
    for closer in closers:
        for node in closer.src[0].toposort(lambda node: loops[0] in node.ranges):
            if all(_is_open(counter, closer, loops) for counter in node.ranges):
                computed_in[node].add(rounds[closer])
    last_shared = {source for node in nest.nodes for source in node.src if computed_in[source] > computed_in[node]}
    kept: list[UOp] = []
    costs: defaultdict[UOp, float] = defaultdict(float)
    for node in nest.nodes:
        if loops[0] in node.ranges:
            costs[node] = sum(costs[source] for source in node.src) + cost_of(node)
            costs[node] *= node.src[1].extent if node.op is Ops.REDUCE else 1
            is_value = (node.op in POINTWISE or node.op is Ops.REDUCE) and node.dtype is not dtypes.index
            if is_value and node in last_shared and len(computed_in[node]) > 1 and costs[node] >= WORTH_KEEPING:
                kept.append(node)
                costs[node] = LOAD_COST
    return kept


def _is_open(counter: UOp, closer: UOp, loops: Sequence[UOp]) -> bool:
    return counter in closer.ranges or counter in loops or kind_of(counter) in FLATTENED


def bytes_to_stage(value: UOp, loops: Sequence[UOp]) -> int:
    return passes(_filled_over(value, loops)) * value.dtype.itemsize


def _filled_over(value: UOp, loops: Sequence[UOp]) -> list[UOp]:
    """The named loops that the value depends on, then its unrolled copies, and last its lanes."""
    flat = (counter for counter in value.ranges if kind_of(counter) in FLATTENED and counter not in loops)
    inner = sorted(flat, key=lambda counter: (kind_of(counter) is AxisKind.UPCAST, counter.arg.name))
    return [*(loop for loop in dict.fromkeys(loops) if loop in value.ranges), *inner]


def _with_staged(nest: Nest, values: Iterable[UOp], loops: Sequence[UOp]) -> UOp:
    if any(kind_of(loop) is not AxisKind.LOOP for loop in loops):
        raise ScheduleError("only plain loops can fill scratch memory")
    if any(kind_of(counter) is AxisKind.LOCAL for counter in nest.counters):
        raise ScheduleError("the items of a work-group fill scratch memory together, with `share`")
    numbers = {value: number for number, value in enumerate(values, len(nest.having(Ops.DEFINE_LOCAL)))}

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node not in numbers:
            return node.with_src(src)
        return UOp(Ops.BUFFERIZE, node.dtype, (node.with_src(src), *_filled_over(node, loops)), numbers[node])

    return rewrite(rebuild(nest.body, build), [fill_scratch_memory])


@rule(Ops.BUFFERIZE)
def fill_scratch_memory(node: UOp) -> UOp:
    """A kept value is stored by loops of its own, and loaded wherever it was computed."""
    value, *loops = node.src
    scratch = UOp(Ops.DEFINE_LOCAL, dtypes.pointer(value.dtype, passes(loops), Space.LOCAL), arg=node.arg)
    offset = Affine.sum(zip(loops, row_major_strides(tuple(loop.extent for loop in loops)), strict=True)).node
    filled = scratch.index(offset).store(value).end(*loops)
    if not filled.ranges.isdisjoint(loops):
        raise ScheduleError("name the outer part of a split before its inner part")
    return scratch.after(filled).index(offset).load()
