"""Cut a kernel into tasks. Only sizes decide, so that results do not depend on the number of threads."""

from __future__ import annotations

from contextlib import suppress

from nbtensor.codegen import estimates
from nbtensor.codegen.heuristics.loops import plain
from nbtensor.codegen.heuristics.products import block_of_fold
from nbtensor.codegen.nest import Nest, chain, pace_of
from nbtensor.codegen.phases import LONGEST_RUN, parallel_loops, separate_phases
from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.sinking import outermost_folds
from nbtensor.codegen.steps import Schedule
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.schedule.costs import passes

TASK_CYCLES = 40_000  # a task should outweigh the cost of handing it to a thread
MOST_TASKS = 256
MOST_TYPICAL_TASKS = 4096  # their size is fixed, and must leave several for much shorter arrays
STRIP_BYTES, FEWEST_STRIPS = 32 << 10, 64
SHORT_ROW = 64  # passes
FEWEST_PRODUCT_TASKS = 16  # beyond these, a product's rows are not split, because each task packs a panel again


def share_out(schedule: Schedule, most_tasks: int, *, tiled: bool) -> None:
    nest = schedule.nest
    wanted = int(min(estimates.cycles(nest, schedule.target) / TASK_CYCLES, most_tasks))
    free = [loop for loop in plain(nest.outputs, nest) if loop not in nest.folded]
    if free and schedule.target.any_width and (size := _strip(nest, free)) and free[0].extent > wanted * size:
        schedule.apply("thread", free[0].arg.name, size)
        return
    if wanted < 2:
        return
    if (cut := _fold_to_cut(schedule, free, wanted, tiled=tiled)) is not None:
        fold, size = cut
        with suppress(ScheduleError):
            trial = Schedule(nest.body, schedule.target)
            trial.apply("thread", fold.arg.name, size)
            separate_phases(trial.nest.body)
            schedule.apply("thread", fold.arg.name, size)
            wanted = 1 if tiled and fold.extent >= FEWEST_PRODUCT_TASKS * size else wanted // -(-fold.extent // size)
    for loop in free if tiled else sorted(free, key=lambda loop: _runs_along_short_rows(nest, loop, free[-1])):
        if tiled and len(free) > 1 and loop is free[-1]:
            wanted = min(wanted, FEWEST_PRODUCT_TASKS // passes(parallel_loops(schedule.nest, AxisKind.THREAD)))
        if wanted >= 2:
            size = -(-loop.extent // wanted)
            schedule.apply("thread", loop.arg.name, size)
            wanted //= -(-loop.extent // size)


def share_border(border: Schedule) -> None:
    """The two ends of the outer axis get tasks of their own, which then touch only nearby rows."""
    nest, outer = border.nest, border.nest.outputs[:1]
    tests = Nest(nest.stores[0].src[0].src[1]).having(Ops.CMPLT)
    if first_end := [test.src[1].arg for test in tests if test.src[0] in outer and test.src[1].op is Ops.CONST]:
        border.apply("thread", outer[0].arg.name, first_end[0])
    else:
        share_out(border, MOST_TASKS, tiled=False)


def _strip(nest: Nest, free: list[UOp]) -> int:
    """The passes of the outer loop that store a few rows of a large array. Kernels can then take turns on those."""
    pace = max((pace_of(store, free[0]) * store.src[0].pointer.element.itemsize for store in nest.stores), default=0)
    is_large = free[0].extent * pace >= FEWEST_STRIPS * STRIP_BYTES
    suits = is_large and not nest.folded and not _runs_along_short_rows(nest, free[0], free[-1])
    return max(STRIP_BYTES // pace, 1) if suits else 0


def _runs_along_short_rows(nest: Nest, loop: UOp, innermost: UOp) -> bool:
    """Then each task should make all its passes, or each would fetch the same cache lines."""
    return loop.extent <= SHORT_ROW and any(0 < pace_of(load, loop) < pace_of(load, innermost) for load in nest.loads)


def _fold_to_cut(schedule: Schedule, free: list[UOp], wanted: int, *, tiled: bool) -> tuple[UOp, int] | None:
    """A reduction is split when the results are few beside its length, or when it walks down columns."""
    nest = schedule.nest
    folds = plain([loop for node in outermost_folds(nest) for loop in chain(node)[0]], nest)
    folds = [loop for loop in folds if loop not in nest.outputs and loop not in nest.in_order]
    long = next((loop for loop in folds if loop.extent >= 4 * LONGEST_RUN), None)
    if tiled and long is not None and (size := block_of_fold(nest, long, schedule.target)):
        return long, size
    if passes(free) < 8:
        fold = max(folds, key=lambda loop: min(loop.extent, 4 * LONGEST_RUN), default=None)
    else:
        fold = long if long is not None and _walks_down_columns(nest, long, free) else None
    if fold is None:
        return None
    size = -(-fold.extent // wanted)
    if passes(free) > 1 and not tiled:  # a few rows at a time are as many streams as the prefetcher can follow
        size = min(size, max(2 * LONGEST_RUN, fold.extent // 4096))
    if passes(free) >= 8:  # each task leaves a row of partial results
        size = max(size, LONGEST_RUN)
    return fold, size


def _walks_down_columns(nest: Nest, fold: UOp, free: list[UOp]) -> bool:
    streams = [load for load in nest.loads if fold in load.ranges and set(free) <= load.ranges]
    return any(pace_of(load, fold) > pace_of(load, free[-1]) > 0 for load in streams)
