"""Choices for a light stencil on a large array, which waits on memory."""

from __future__ import annotations

from nbtensor.codegen import estimates
from nbtensor.codegen.heuristics.loops import plain, vectorise
from nbtensor.codegen.nest import bytes_in, memory_of, offset_of, stride_of
from nbtensor.codegen.steps import Schedule

ROWS_AT_ONCE = 4
PREFETCH_BYTES = 1024
MOST_CODE = 60  # instructions; with more, the arithmetic hides the wait


def share_rows(schedule: Schedule) -> bool:
    """Takes several rows at once. They share what they load, and more new rows are on their way from memory."""
    nest, target = schedule.nest, schedule.target
    loops = plain(nest.outputs, nest)
    if nest.folded or nest.scanned or len(loops) < 2 or estimates.code_size(nest) > MOST_CODE:
        return False
    row, column = loops[-2:]
    places = {(memory_of(load), offset_of(load.src[0]).node) for load in nest.loads}
    shared = {
        memory_of(load)
        for load in nest.loads
        if (stride := stride_of(load, row)) and stride_of(load, column) == 1
        if (memory_of(load), (offset_of(load.src[0]) + stride).node) in places
    }
    is_large = sum(map(bytes_in, shared)) > 8 * target.cache_bytes and min(row.extent, column.extent) >= 64
    if not (is_large and target.any_width):
        return False
    for number in sorted(memory.arg for memory in shared):
        schedule.apply("prefetch", number, PREFETCH_BYTES)
    vectorise(schedule, column, 2)
    schedule.apply("unroll", row.arg.name, ROWS_AT_ONCE)
    return True
