"""Choices about what is fetched early, and what is kept at hand."""

from __future__ import annotations

from itertools import takewhile

from nbtensor.codegen.heuristics.loops import plain
from nbtensor.codegen.nest import bytes_in, memory_of, stride_of
from nbtensor.codegen.staging import bytes_to_stage, worth_keeping
from nbtensor.codegen.steps import Schedule
from nbtensor.ir import Ops
from nbtensor.schedule.costs import passes

MOST_READS_OF_A_STREAM = 64  # of each element; with more, the arithmetic hides the wait for memory
PREFETCH_BYTES = range(8 * 1024, 32 * 1024 + 1)  # far enough ahead to hide the wait, and near enough to stay in cache


def prefetch(schedule: Schedule) -> None:
    """The processor follows plain streams by itself, but loses its way where it jumps about in a block of rows."""
    nest, target = schedule.nest, schedule.target
    if not target.any_width or sum(map(bytes_in, nest.having(Ops.DEFINE_GLOBAL))) <= 8 * target.cache_bytes:
        return
    large = {memory_of(load): load for load in nest.loads if bytes_in(memory_of(load)) > 2 * target.cache_bytes}
    loops = [loop for loop in nest.outputs if loop not in nest.folded]
    for memory, load in large.items():
        strides = list(takewhile(bool, (stride_of(load, loop) for loop in loops)))
        block = (strides[-1] or 0) * load.dtype.itemsize if strides else 0
        waits_on_memory = passes(loop for loop in loops if loop not in load.ranges) <= MOST_READS_OF_A_STREAM
        is_plain = len(large) > 1 and load.ranges.isdisjoint(nest.folded)
        is_plain |= bool(nest.having(Ops.DEFINE_REG)) and not load.ranges.isdisjoint(nest.scanned)  # a worker's row
        if 0 < block < PREFETCH_BYTES.stop and waits_on_memory and not is_plain:
            schedule.apply("prefetch", memory.arg, -(-PREFETCH_BYTES.start // block) * block)


def keep_rows(schedule: Schedule) -> None:
    for loop in plain(schedule.nest.folded, schedule.nest):
        kept = worth_keeping(schedule.nest, [loop])
        if 0 < sum(bytes_to_stage(value, [loop]) for value in kept) <= schedule.target.cache_bytes // 2:
            schedule.apply("keep", loop.arg.name)
