"""Choices for matrix products, and for any other light reduction whose results share their loads."""

from __future__ import annotations

import math
from contextlib import suppress

from nbtensor.codegen import estimates
from nbtensor.codegen.estimates import MOST_CODE
from nbtensor.codegen.heuristics.loops import plain, vectorise
from nbtensor.codegen.nest import Nest, bytes_in, kind_of, memory_of, spanned, stride_of
from nbtensor.codegen.phases import LONGEST_RUN
from nbtensor.codegen.prefetching import LINE_BYTES
from nbtensor.codegen.program import ScheduleError, Target
from nbtensor.codegen.staging import bytes_to_stage
from nbtensor.codegen.steps import Schedule
from nbtensor.ir import AxisKind, Ops, UOp

LONGEST_PRODUCT_RUN = 1024  # additions in a row in a matrix product, where BLAS does several hundred


def tile(schedule: Schedule, vectorised: UOp) -> bool:
    """Where a light reduction loads the same vector for many results, keeps a block of those results in registers."""
    nest, target = schedule.nest, schedule.target
    inner = [load for load in nest.loads if vectorised in load.ranges and _is_folded(load, nest)]
    rows = [loop for loop in plain(nest.outputs, nest) if loop is not vectorised and loop not in nest.folded]
    rows = [loop for loop in rows if any({loop, vectorised} <= spanned(fold) for fold in nest.having(Ops.REDUCE))]
    rows = [loop for loop in rows if any(loop not in load.ranges for load in inner)]
    if not rows or not estimates.is_light_fold(nest):
        return False
    accumulators = 3 * target.registers // 4 // estimates.accumulators(nest)
    if vectorised in nest.outputs:
        unit = estimates.lanes_in_a_register(nest, vectorised, target)
        wide = min(target.registers // 8, -(-vectorised.extent // unit))
        heights = {rows[-1]: min(accumulators // wide, 12)}
    elif len(rows) > 1:  # lanes run along the sum, so both factors' rows are unrolled
        wide, heights = 1, {rows[-2]: min(accumulators // 4, 4), rows[-1]: 4}
    else:
        wide, heights = 2, {rows[-1]: min(accumulators // 2, 4)}
    if min(heights.values()) < 2 or estimates.code_size(nest) * math.prod(heights.values()) * wide > 2 * MOST_CODE:
        return False
    _prefetch_columns(schedule, vectorised, rows[-1])
    vectorise(schedule, vectorised, wide)
    for row, tall in heights.items():
        with suppress(ScheduleError):
            schedule.apply("unroll", row.arg.name, -(-row.extent // -(-row.extent // tall)))
    if vectorised not in nest.folded:
        _put_innermost(schedule, vectorised, rows[-1])
    elif len(heights) > 1:
        _put_innermost(schedule, *sorted(heights, key=lambda row: -row.extent))
    return True


def _prefetch_columns(schedule: Schedule, vectorised: UOp, row: UOp) -> None:
    """A transposed factor gives a tile a few elements from each of many cache lines. This asks for a later tile's."""
    for load in schedule.nest.loads if schedule.target.any_width else ():
        memory = memory_of(load)
        is_column = vectorised not in load.ranges and stride_of(load, row) == 1 and _is_folded(load, schedule.nest)
        if is_column and bytes_in(memory) > schedule.target.cache_bytes and memory.tag is None:
            schedule.apply("prefetch", memory.arg, 2 * LINE_BYTES)
            return


def _put_innermost(schedule: Schedule, *loops: UOp) -> None:
    names, last = [loop.arg.name for loop in plain(schedule.nest.outputs, schedule.nest)], [e.arg.name for e in loops]
    if set(last) <= set(names) and names[-len(last) :] != last:
        with suppress(ScheduleError):
            schedule.apply("reorder", *(name for name in names if name not in last), *last)


def _is_folded(load: UOp, nest: Nest) -> bool:
    return any(loop in nest.folded and loop not in nest.outputs for loop in load.ranges)


def block_of_fold(nest: Nest, fold: UOp, target: Target) -> int | None:
    """How much of a long sum to do for all tiles at once, so that they find its factors in cache.

    None if the partial results would take more than an eighth of the memory that the factors do.
    """
    loads = [load for load in nest.loads if fold in load.ranges]
    factors = {memory_of(load): load for load in loads}
    if not factors or (whole := sum(map(bytes_in, factors))) <= target.cache_bytes:
        return None
    stride = stride_of(factors[max(factors, key=bytes_in)], fold)
    runs_along_rows = stride is None or abs(stride) * loads[0].dtype.itemsize <= 4 * target.vector_bytes
    if runs_along_rows and fold.extent <= 4 * LONGEST_PRODUCT_RUN:
        return None
    results = sum(bytes_in(memory_of(store)) for store in nest.stores)
    size = max(target.cache_bytes // 2, 8 * results) * fold.extent // whole
    if runs_along_rows or results <= target.cache_bytes // 16:
        size = min(max(size, LONGEST_PRODUCT_RUN // 2 if runs_along_rows else 1), LONGEST_PRODUCT_RUN)
    fits = size <= min(LONGEST_PRODUCT_RUN, fold.extent // 2) and 8 * results * fold.extent <= (size + 1) * whole
    return max(size, LONGEST_RUN) if fits else None


def pack(schedule: Schedule) -> None:
    """Packs vectors that many tiles read and that do not already follow one another in memory."""
    for load in schedule.nest.loads:
        nest = schedule.nest
        lanes = [loop for loop in load.ranges if kind_of(loop) is AxisKind.UPCAST and loop in nest.outputs]
        folds = [loop for loop in nest.folded if loop in load.ranges and kind_of(loop) is AxisKind.LOOP]
        rows = [loop for loop in nest.outputs if kind_of(loop) is AxisKind.LOOP]
        if not (lanes and folds and rows) or rows[-1] in load.ranges or rows[-1].extent < 3:
            continue
        is_packed = (stride_of(load, lanes[0]), stride_of(load, folds[-1])) == (1, lanes[0].extent)
        if not is_packed and bytes_to_stage(load, folds) <= schedule.target.local_bytes // len(nest.loads):
            with suppress(ScheduleError):
                schedule.apply("pack", memory_of(load).arg, *(loop.arg.name for loop in folds))
