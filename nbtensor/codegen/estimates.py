"""Rough figures about a kernel, on which the choice of a schedule rests."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from nbtensor.codegen.nest import Nest, chain, is_static, kind_of, memory_of, offset_of, stride_of
from nbtensor.codegen.program import Target
from nbtensor.codegen.transforms import MOST_COPIES
from nbtensor.codegen.workers import MOST_PRIVATE_BYTES, private_bytes
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.args import LENGTH
from nbtensor.ir.ops import COMPARISONS
from nbtensor.schedule.costs import SHORT_AXIS, cost_of, passes

FOLD_LANES_COST = 8
NEAR_STRIDE = 8  # elements this close are loaded together and then shuffled
MOST_CODE = 1600  # instructions, which bounds the time that LLVM takes
MOST_CODE_FOR_A_MASK = 12  # instructions
MOST_SHUFFLED = 16  # strided accesses of one register each; LLVM is slow to work their shuffles out
WIDE_TABLE, STRIP_BYTES = 1024, 512
SHORT_ROW = 16  # elements; rows up to this long are transposed whole


def lane_loops(nest: Nest, target: Target) -> list[UOp]:
    """The loops that gain most from lanes, best first. No value depends on two of them."""
    if nest.having(Ops.CUSTOM, Ops.CUSTOMI) or private_bytes(nest) > MOST_PRIVATE_BYTES // 1024:
        return []
    candidates = [loop for loop in nest.counters if is_static(loop) and loop not in nest.scanned]
    candidates = [loop for loop in candidates if nest.in_order.get(loop) != 1]
    gains = {loop: _gain_from_lanes(nest, loop, target) for loop in reversed(candidates) if loop.extent > 1}
    chosen: list[UOp] = []
    for loop in sorted(gains, key=lambda loop: -gains[loop]):
        if gains[loop] > 0 and not any(loop in ranges and not ranges.isdisjoint(chosen) for ranges in nest.regions):
            chosen.append(loop)
    return chosen


def _gain_from_lanes(nest: Nest, loop: UOp, target: Target) -> float:
    unit = lanes_in_a_register(nest, loop, target)
    width = loop.extent / -(-loop.extent // unit)  # the lanes that do useful work
    pieces = loop.extent.bit_count() if loop.extent < unit else 1  # in which an odd vector is moved
    transposed = {access for accesses in row_loops(nest, loop, target).values() for access in accesses}
    transposed.update(side_by_side(nest, loop, target))
    times = {loops: passes(loops) for loops in nest.regions if loop in loops}
    gain: float = -FOLD_LANES_COST * sum(_times_folded(n, nest) for n in nest.having(Ops.REDUCE) if n.src[1] is loop)
    for loops in times:
        for node in filter(cost_of, nest.regions[loops]):
            cost: float = cost_of(node)
            if node in transposed:
                cost += 2 * math.log2(width)
            elif node.op in (Ops.LOAD, Ops.STORE):
                cost = _access_cost(node, loop, width) * pieces
            saved = cost_of(node) - cost / width
            if node.op is Ops.LOAD and saved <= 0 and loop not in nest.outputs:
                gain -= cost / width * max(times.values())  # lanes of a fold are not packed, but gathered each time
            else:
                gain += saved * times[loops]
    return gain


def _times_folded(reduction: UOp, nest: Nest) -> int:
    """Its lanes are folded once, after all the loops of its chain."""
    own = {loop for node in nest.having(Ops.REDUCE) if reduction.src[1] in (loops := chain(node)[0]) for loop in loops}
    return passes(reduction.ranges - own)


def row_loops(nest: Nest, lanes: UOp, target: Target) -> dict[UOp, list[UOp]]:
    """The loops along the rows that the lanes cut across. Once one is unrolled, its accesses transpose in registers."""
    rows: dict[UOp, list[UOp]] = {}
    if target.any_width and not nest.in_place and lanes.extent >= lanes_in_a_register(nest, lanes, target):
        for access in (*nest.loads, *nest.stores):
            if (stride_of(access, lanes) or 0) > 1 and _is_streamed(access, nest):
                for loop in access.ranges - nest.scanned:
                    may_be_cut = loop.extent <= SHORT_ROW or loop not in nest.in_order
                    if is_static(loop) and loop.extent > 1 and may_be_cut and stride_of(access, loop) == 1:
                        rows.setdefault(loop, []).append(access)
    copies = {loop: row_length(nest, loop, lanes, target) for loop in nest.counters if loop in rows}
    counts = {loops: math.prod(copies.get(loop, 1) for loop in loops) for loops in nest.regions if copies}
    size = sum(sum(map(_size, nest.regions[loops])) * count for loops, count in counts.items())
    fits = max(counts.values(), default=1) <= MOST_COPIES and size <= MOST_CODE
    return {loop: rows[loop] for loop in copies} if fits else {}


def side_by_side(nest: Nest, lanes: UOp, target: Target) -> list[UOp]:
    """The strided accesses that have a neighbour in their row already, as the components of a vector do."""
    accesses = _strided(nest, lanes) if target.any_width else []
    accesses = [access for access in accesses if access.op is Ops.LOAD or not nest.in_place]
    places = {(access.op, memory_of(access), offset_of(access.src[0]).node) for access in accesses}
    return [
        access
        for access in accesses
        if any((access.op, memory_of(access), (offset_of(access.src[0]) + step).node) in places for step in (-1, 1))
    ]


def _strided(nest: Nest, lanes: UOp) -> list[UOp]:
    return [access for access in (*nest.loads, *nest.stores) if (stride_of(access, lanes) or 0) > 1]


def _is_streamed(access: UOp, nest: Nest) -> bool:
    """Whether each element serves only a few operations. What serves many is better tiled and packed."""
    busiest = max(passes(loops) for loops in nest.regions if access.ranges <= loops)
    return busiest < SHORT_AXIS * passes(access.ranges)


def row_length(nest: Nest, row: UOp, lanes: UOp, target: Target) -> int:
    """How much of a row to transpose at a time."""
    return row.extent if row.extent <= SHORT_ROW else min(lanes_in_a_register(nest, lanes, target), SHORT_ROW)


def _access_cost(access: UOp, loop: UOp, width: float) -> float:
    stride = stride_of(access, loop)
    if stride is not None and abs(stride) <= (NEAR_STRIDE if access.op is Ops.LOAD else 1):
        return cost_of(access) * max(abs(stride), 1)
    is_far = stride is not None and abs(stride) * access.src[0].pointer.element.itemsize > 256
    return cost_of(access) * width * (3 if is_far else 2)


def lanes_in_a_register(nest: Nest, loop: UOp, target: Target) -> int:
    """For the widest type that the loop computes with."""
    types = {node.dtype for node in nest.nodes if loop in node.ranges and node.dtype.kind != "p"}
    return max(target.vector_bytes // max((each.itemsize for each in types if each in dtypes.NUMERIC), default=8), 1)


def joins_masks(nest: Nest, loop: UOp) -> bool:
    """Whether much of the loop's work is logic on comparisons of wide values."""
    logic = (node for node in nest.having(Ops.AND, Ops.OR, Ops.XOR) if loop in node.ranges and node.dtype.is_bool)
    tests = [source for node in logic for source in node.src if source.op in COMPARISONS and loop in source.ranges]
    wide = [test for test in tests if test.src[0].dtype is not dtypes.index and test.src[0].dtype.itemsize >= 4]
    return MOST_CODE_FOR_A_MASK * len(wide) > sum(_size(node) for node in nest.nodes if loop in node.ranges)


def vectors_in_flight(nest: Nest, loop: UOp, target: Target) -> int:
    """As many as fit the registers, and more where each operation waits for the one before it."""
    depth: dict[UOp, int] = {}
    for node in nest.nodes:
        depth[node] = max((depth[source] for source in node.src), default=0) + (cost_of(node) == 1)
    copies = _passes_of(AxisKind.UNROLL, nest.outputs)
    is_chain = depth[nest.body] >= 24
    wanted = target.registers // (4 if is_chain else 8) * (2 if target.registers <= 16 else 1)
    if loop not in nest.folded and nest.folded and is_light_fold(nest):
        wanted = target.registers // 2 // accumulators(nest)  # a column's sum reads long runs of each row
    if nest.scanned and loop.extent >= WIDE_TABLE and depth[nest.body] < 8 and not nest.having(Ops.DEFINE_REG):
        wanted = STRIP_BYTES // target.vector_bytes  # so does a running total down the columns
    is_long_chain = is_chain and 2 * depth[nest.body] > code_size(nest)  # one vector would leave the processor idle
    count = min(wanted // copies, MOST_CODE * (1 + is_long_chain) // max(code_size(nest, loop), 1))
    if not is_long_chain and not nest.folded and 8 * code_size(nest, loop) > MOST_CODE:
        count = min(count, 2)  # a long formula has other work to overlap with, and too few registers
    count = min(count, MOST_SHUFFLED // max(len(_strided(nest, loop)), 1))
    return 1 << max(count, 1).bit_length() - 1


def code_size(nest: Nest, loop: UOp | None = None) -> int:
    """The instructions once unrolled, in all or of those that depend on one loop."""
    regions = (region for region in nest.regions.items() if loop is None or loop in region[0])
    return sum(sum(map(_size, nodes)) * _passes_of(AxisKind.UNROLL, loops) for loops, nodes in regions)


def _size(node: UOp) -> int:
    return cost if (cost := cost_of(node)) > 8 else min(cost, 1)


def _passes_of(kind: AxisKind, loops: Iterable[UOp]) -> int:
    return passes(loop for loop in loops if kind_of(loop) is kind)


def is_light_fold(nest: Nest) -> bool:
    """Whether the innermost loops do so little that they wait on their loads."""
    busiest = max(map(passes, nest.regions))
    return sum(sum(map(cost_of, nodes)) for loops, nodes in nest.regions.items() if passes(loops) == busiest) <= 6


def accumulators(nest: Nest) -> int:
    """How many running results the reductions hold at once."""
    reductions = nest.having(Ops.REDUCE)
    inner = {node.src[0] for node in reductions}
    return max(sum(_passes_of(AxisKind.UNROLL, node.ranges) for node in set(reductions) - inner), 1)


def cycles(nest: Nest, target: Target) -> float:
    """For the whole kernel, on one core."""
    return work(nest, target)[frozenset()]


def work(nest: Nest, target: Target) -> Mapping[frozenset[UOp], float]:
    """The cycles for each pass of some loops whose lengths are open."""
    is_open = {loop: any(node.tag == LENGTH for node in loop.toposort()) for loop in nest.having(Ops.RANGE)}
    total = defaultdict[frozenset[UOp], float](float)
    for loops, nodes in nest.regions.items():
        opened, lanes = frozenset(filter(is_open.__getitem__, loops)), _passes_of(AxisKind.UPCAST, loops)
        times = passes(loops - opened)
        for node in filter(cost_of, nodes):
            size = node.src[0].pointer.element.itemsize if node.op is Ops.STORE else node.dtype.itemsize
            total[opened] += cost_of(node) * times / max(min(lanes, target.vector_bytes // max(size, 1)), 1)
    return total
