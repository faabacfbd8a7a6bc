"""Choose a schedule for a processor with vector registers, caches and a few threads."""

from __future__ import annotations

from contextlib import suppress
from itertools import takewhile

from nbtensor.codegen import estimates
from nbtensor.codegen.estimates import MOST_CODE
from nbtensor.codegen.nest import Nest, bytes_in, chain, is_static, kind_of, memory_of, spanned, stride_of
from nbtensor.codegen.phases import LONGEST_RUN, parallel_loops, separate_phases
from nbtensor.codegen.program import ScheduleError, Target
from nbtensor.codegen.staging import bytes_to_stage, worth_keeping
from nbtensor.codegen.steps import Schedule
from nbtensor.codegen.transforms import MOST_LANES
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.schedule.costs import SHORT_AXIS, passes

TASK_CYCLES = 40_000  # a task should outweigh the cost of handing it to a thread
MOST_TASKS = 256
FEWEST_PRODUCT_TASKS = 16  # beyond these, a product's rows are not split, because each task packs a panel again
LONGEST_PRODUCT_RUN = 1024  # additions in a row in a matrix product, where BLAS does several hundred
SCANS_IN_FLIGHT = 4
MOST_READS_OF_A_STREAM = 64  # of each element; with more, the arithmetic hides the wait for memory
PREFETCH_BYTES = range(8 * 1024, 32 * 1024 + 1)  # far enough ahead to hide the wait, and near enough to stay in cache


def choose(schedule: Schedule) -> None:
    _prefetch(schedule)
    vectorised = estimates.lane_loops(schedule.nest, schedule.target)
    transposed = bool(vectorised) and _transpose(schedule, vectorised[0])
    unroll_short_loops(schedule, spared=vectorised)
    tiled = bool(vectorised) and not transposed and _tile(schedule, vectorised[0])
    for loop in vectorised[tiled or transposed :]:
        if loop in schedule.nest.counters:
            _vectorise(schedule, loop, estimates.vectors_in_flight(schedule.nest, loop, schedule.target))
    if not vectorised:
        _interleave_scans(schedule)
    _keep_rows(schedule)
    _thread(schedule, tiled=tiled)
    if tiled:
        _pack(schedule)
    shorten_sums(schedule, LONGEST_PRODUCT_RUN if tiled else LONGEST_RUN)


def plain(loops: list[UOp], nest: Nest) -> list[UOp]:
    return [loop for loop in loops if kind_of(loop) is AxisKind.LOOP and is_static(loop) and loop not in nest.scanned]


def _transpose(schedule: Schedule, vectorised: UOp) -> bool:
    """Where the lanes cut across rows, takes a square of one register's width at a time."""
    nest, target = schedule.nest, schedule.target
    if not (rows := estimates.row_loops(nest, vectorised, target)):
        return False
    for row in rows:
        with suppress(ScheduleError):
            schedule.apply("unroll", row.arg.name, estimates.row_length(nest, row, vectorised, target))
    is_heavy = estimates.cycles(nest, target) > 16 * max(map(passes, map(spanned, nest.loads)), default=0)
    _vectorise(
        schedule, vectorised, min(estimates.vectors_in_flight(schedule.nest, vectorised, target), 4 * is_heavy or 1)
    )
    return True


def _interleave_scans(schedule: Schedule) -> None:
    """Each step of a running total waits for the one before it, so several rows take turns."""
    nest = schedule.nest
    rows = [loop for loop in plain(nest.outputs, nest) if loop not in nest.folded]
    if nest.having(Ops.SCAN) and rows and SCANS_IN_FLIGHT * estimates.code_size(nest) <= MOST_CODE // 2:
        with suppress(ScheduleError):
            schedule.apply("unroll", rows[-1].arg.name, SCANS_IN_FLIGHT)


def unroll_short_loops(schedule: Schedule, spared: list[UOp]) -> None:
    for loop in sorted(plain(schedule.nest.counters, schedule.nest), key=lambda loop: loop.extent):
        nest = schedule.nest
        is_innermost_fold = loop not in nest.outputs and not any(loop in r.ranges for r in nest.having(Ops.REDUCE))
        if loop not in spared and loop.extent <= (4 * SHORT_AXIS if is_innermost_fold else SHORT_AXIS):
            growth = estimates.code_size(nest, loop) * (loop.extent - 1)
            if estimates.code_size(nest) + growth <= MOST_CODE // 2:
                with suppress(ScheduleError):
                    schedule.apply("unroll", loop.arg.name, loop.extent)


def _vectorise(schedule: Schedule, loop: UOp, registers: int) -> None:
    """Covers the loop with as few registers as need no more passes, so that few lanes are wasted."""
    target, unit = schedule.target, estimates.lanes_in_a_register(schedule.nest, loop, schedule.target)
    blocks = -(-loop.extent // (unit * registers))
    wanted = unit * (registers if blocks >= 8 else -(-loop.extent // (blocks * unit)))
    # LLVM takes a vector apart lane by lane unless it fits one register or its width is a power of two.
    width = min(wanted & -wanted, MOST_LANES if target.any_width else 16, 1 << loop.extent.bit_length() - 1)
    if target.any_width and loop.extent < unit:
        width = loop.extent
    schedule.apply("lanes", loop.arg.name, width)
    if (copies := min(wanted // width, -(-loop.extent // width), 8)) > 1:
        with suppress(ScheduleError):
            schedule.apply("unroll", loop.arg.name, copies)


def _tile(schedule: Schedule, vectorised: UOp) -> bool:
    """Where a light reduction loads the same vector for many results, keeps a block of those results in registers."""
    nest, target = schedule.nest, schedule.target
    inner = [load for load in nest.loads if vectorised in load.ranges and _is_folded(load, nest)]
    rows = [loop for loop in plain(nest.outputs, nest) if loop is not vectorised and loop not in nest.folded]
    rows = [loop for loop in rows if any({loop, vectorised} <= spanned(fold) for fold in nest.having(Ops.REDUCE))]
    rows = [loop for loop in rows if any(loop not in load.ranges for load in inner)]
    if not rows or not estimates.is_light_fold(nest):
        return False
    row = rows[-1]
    accumulators = 3 * target.registers // 4 // estimates.accumulators(nest)
    unit = estimates.lanes_in_a_register(nest, vectorised, target)
    wide = min(target.registers // 8, -(-vectorised.extent // unit)) if vectorised in nest.outputs else 2
    tall = min(accumulators // wide, 12 if vectorised in nest.outputs else 4)
    if tall < 2 or estimates.code_size(nest) * tall * wide > 2 * MOST_CODE:
        return False
    _vectorise(schedule, vectorised, wide)
    with suppress(ScheduleError):
        schedule.apply("unroll", row.arg.name, -(-row.extent // -(-row.extent // tall)))
    names = [loop.arg.name for loop in plain(schedule.nest.outputs, schedule.nest)]
    if {row.arg.name, vectorised.arg.name} <= set(names) and vectorised not in nest.folded:
        others = [name for name in names if name not in (row.arg.name, vectorised.arg.name)]
        with suppress(ScheduleError):
            schedule.apply("reorder", *others, vectorised.arg.name, row.arg.name)
    return True


def _is_folded(load: UOp, nest: Nest) -> bool:
    return any(loop in nest.folded and loop not in nest.outputs for loop in load.ranges)


def _pack(schedule: Schedule) -> None:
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


def _prefetch(schedule: Schedule) -> None:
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
        if 0 < block < PREFETCH_BYTES.stop and waits_on_memory and not is_plain:
            schedule.apply("prefetch", memory.arg, -(-PREFETCH_BYTES.start // block) * block)


def _keep_rows(schedule: Schedule) -> None:
    for loop in plain(schedule.nest.folded, schedule.nest):
        kept = worth_keeping(schedule.nest, [loop])
        if 0 < sum(bytes_to_stage(value, [loop]) for value in kept) <= schedule.target.cache_bytes // 2:
            schedule.apply("keep", loop.arg.name)


def _thread(schedule: Schedule, *, tiled: bool) -> None:
    """Tasks are cut by size alone, so that results do not depend on the number of threads."""
    nest = schedule.nest
    wanted = int(min(estimates.cycles(nest, schedule.target) / TASK_CYCLES, MOST_TASKS))
    if wanted < 2:
        return
    free = [loop for loop in plain(nest.outputs, nest) if loop not in nest.folded]
    if (fold := _fold_to_thread(nest, free, schedule.target)) is not None:
        size = -(-fold.extent // wanted)
        if tiled:  # every tile then finds its block of both factors in cache
            size = min(max(size, LONGEST_PRODUCT_RUN // 2), LONGEST_PRODUCT_RUN)
        elif passes(free) > 1:  # a few rows at a time are as many streams as the prefetcher can follow
            size = min(size, max(2 * LONGEST_RUN, fold.extent // 4096))
        with suppress(ScheduleError):
            trial = Schedule(nest.body, schedule.target)
            trial.apply("thread", fold.arg.name, size)
            separate_phases(trial.nest.body)
            schedule.apply("thread", fold.arg.name, size)
            wanted //= -(-fold.extent // size)
    for loop in free:
        if tiled and len(free) > 1 and loop is free[-1]:
            wanted = min(wanted, FEWEST_PRODUCT_TASKS // passes(parallel_loops(schedule.nest, AxisKind.THREAD)))
        if wanted >= 2:
            size = -(-loop.extent // wanted)
            schedule.apply("thread", loop.arg.name, size)
            wanted //= -(-loop.extent // size)


def _fold_to_thread(nest: Nest, free: list[UOp], target: Target) -> UOp | None:
    """A reduction is split when the results are few beside its length, or when it walks down columns."""
    outermost = [node for node in nest.having(Ops.REDUCE) if node.ranges <= set(nest.outputs)]
    folds = plain([loop for node in outermost for loop in chain(node)[0] if loop not in nest.outputs], nest)
    fold = next((loop for loop in folds if loop.extent >= 4 * LONGEST_RUN), None)
    if passes(free) < 8:
        return max(folds, key=lambda loop: min(loop.extent, 4 * LONGEST_RUN), default=None)
    if fold is None:
        return None
    if (
        fold.extent > 4 * LONGEST_PRODUCT_RUN
        and sum(bytes_in(memory_of(store)) for store in nest.stores) <= target.cache_bytes // 8
    ):
        return fold
    streams = [load for load in nest.loads if fold in load.ranges and set(free) <= load.ranges]
    by_columns = any(abs(stride_of(load, fold) or 0) > abs(stride_of(load, free[-1]) or 0) > 0 for load in streams)
    return fold if by_columns else None


def shorten_sums(schedule: Schedule, longest: int) -> None:
    """Sums of sums, as accurate as NumPy's pairwise ones."""
    while True:
        sums = [node for node in schedule.nest.having(Ops.REDUCE) if node.arg is Ops.ADD and node.dtype.is_float]
        loops = [node.src[1] for node in sums if kind_of(node.src[1]) is AxisKind.LOOP]
        if (loop := next((loop for loop in loops if loop.extent > 2 * longest), None)) is None:
            return
        schedule.apply("split", loop.arg.name, longest)
