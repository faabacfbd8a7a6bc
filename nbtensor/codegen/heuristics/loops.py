"""Choices about single loops: their lanes, their copies, and how long a sum may run."""

from __future__ import annotations

from contextlib import suppress

from nbtensor.codegen import estimates
from nbtensor.codegen.estimates import MOST_CODE
from nbtensor.codegen.nest import Nest, is_static, kind_of
from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.steps import Schedule
from nbtensor.codegen.transforms import MOST_LANES
from nbtensor.codegen.workers import private_bytes
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.schedule.costs import SHORT_AXIS, passes

SCANS_IN_FLIGHT = ROWS_IN_FLIGHT = 4
SHORT_ROW_REGISTERS = 24
LONG_ROW = 64  # elements


def plain(loops: list[UOp], nest: Nest) -> list[UOp]:
    return [loop for loop in loops if kind_of(loop) is AxisKind.LOOP and is_static(loop) and loop not in nest.scanned]


def vectorise(schedule: Schedule, loop: UOp, registers: int) -> None:
    """Covers the loop with as few registers as need no more passes, so that few lanes are wasted."""
    if loop in schedule.nest.in_order:
        schedule.apply("lanes", loop.arg.name, schedule.nest.in_order[loop])
        return
    target, unit = schedule.target, estimates.lanes_in_a_register(schedule.nest, loop, schedule.target)
    if registers > 2 and -loop.extent % (unit * registers) > -loop.extent % (unit * registers // 2) + loop.extent // 8:
        registers //= 2
    blocks = -(-loop.extent // (unit * registers))
    wanted = unit * (registers if blocks >= 8 else -(-loop.extent // (blocks * unit)))
    # LLVM takes a vector apart lane by lane unless it fits one register or its width is a power of two.
    width = min(wanted & -wanted, MOST_LANES if target.any_width else 16, 1 << loop.extent.bit_length() - 1)
    if target.any_width and target.vector_bytes < 64 and estimates.joins_masks(schedule.nest, loop):
        width = min(width, unit)  # LLVM packs the masks of several registers into one, and then unpacks them again
    if target.any_width and loop.extent < unit:
        width = loop.extent
    schedule.apply("lanes", loop.arg.name, width)
    if (copies := min(wanted // width, -(-loop.extent // width), 8 if target.any_width else registers)) > 1:
        with suppress(ScheduleError):
            schedule.apply("unroll", loop.arg.name, copies)


def transpose(schedule: Schedule, vectorised: UOp) -> bool:
    """Where the lanes cut across rows, takes a square of one register's width at a time."""
    nest, target = schedule.nest, schedule.target
    if not (rows := estimates.row_loops(nest, vectorised, target)):
        return False
    for row in rows:
        with suppress(ScheduleError):
            schedule.apply("unroll", row.arg.name, estimates.row_length(nest, row, vectorised, target))
    is_heavy = estimates.cycles(nest, target) > 16 * max(passes(load.ranges) for load in (*nest.loads, *nest.stores))
    registers = estimates.vectors_in_flight(schedule.nest, vectorised, target) if is_heavy else 1
    if all(load.dtype.itemsize == 1 for load in nest.loads):  # one shuffle moves 16 bytes
        registers = max(registers, 16 // estimates.lanes_in_a_register(nest, vectorised, target))
    vectorise(schedule, vectorised, registers)
    return True


def interleave_rows(schedule: Schedule, vectorised: UOp) -> bool:
    """A short row soon waits for its lanes to be folded, so several rows take turns, with one register each."""
    nest, target = schedule.nest, schedule.target
    rows = [loop for loop in plain(nest.outputs, nest) if loop not in nest.folded]
    unit = estimates.lanes_in_a_register(nest, vectorised, target)
    is_short = unit < vectorised.extent <= SHORT_ROW_REGISTERS * unit and vectorised.extent % (4 * unit) > 0
    is_short |= vectorised in nest.in_order
    copies = min(ROWS_IN_FLIGHT, MOST_CODE // 2 // estimates.code_size(nest))
    if vectorised not in nest.folded or not is_short or not rows or copies < 2 or rows[-1].extent < 8 * copies:
        return False
    vectorise(schedule, vectorised, 1)
    with suppress(ScheduleError):
        schedule.apply("unroll", rows[-1].arg.name, copies)
    return True


def unroll_short_loops(schedule: Schedule, spared: list[UOp]) -> None:
    for loop in sorted(plain(schedule.nest.counters, schedule.nest), key=lambda loop: loop.extent):
        nest = schedule.nest
        is_innermost_fold = loop not in nest.outputs and not any(loop in r.ranges for r in nest.having(Ops.REDUCE))
        if loop in spared or _gains_nothing_unrolled(nest, loop, spared):
            continue
        if loop.extent <= (4 * SHORT_AXIS if is_innermost_fold else SHORT_AXIS):
            growth = estimates.code_size(nest, loop) * (loop.extent - 1)
            if estimates.code_size(nest) + growth <= MOST_CODE // 2:
                with suppress(ScheduleError):
                    schedule.apply("unroll", loop.arg.name, loop.extent)


def _gains_nothing_unrolled(nest: Nest, loop: UOp, vectorised: list[UOp]) -> bool:
    """Whether it stands outside a long loop with lanes, and its passes are alike and share little."""
    inside = nest.outputs[nest.outputs.index(loop) + 1 :] if loop in nest.outputs and not nest.folded else []
    is_tested = any(node.src[0].dtype is dtypes.index and loop in node.ranges for node in nest.having(Ops.CMPLT))
    is_outside = any(each in inside and each.extent >= LONG_ROW for each in vectorised)
    return is_outside and not is_tested and 4 * estimates.code_size(nest, loop) > 3 * estimates.code_size(nest)


def interleave_scans(schedule: Schedule) -> None:
    """Each step of a running total waits for the one before it, so several rows take turns."""
    nest = schedule.nest
    rows = [loop for loop in plain(nest.outputs, nest) if loop not in nest.folded]
    is_even = all(map(is_static, nest.scanned)) and not nest.having(Ops.BREAK)
    has_totals = nest.having(Ops.SCAN) or 0 < private_bytes(nest) <= 64
    if has_totals and is_even and rows and SCANS_IN_FLIGHT * estimates.code_size(nest) <= MOST_CODE // 2:
        with suppress(ScheduleError):
            schedule.apply("unroll", rows[-1].arg.name, SCANS_IN_FLIGHT)


def shorten_sums(schedule: Schedule, longest: int) -> None:
    """Sums of sums, as accurate as NumPy's pairwise ones."""
    while True:
        sums = [node for node in schedule.nest.having(Ops.REDUCE) if node.arg is Ops.ADD and node.dtype.is_float]
        loops = [node.src[1] for node in sums if kind_of(node.src[1]) is AxisKind.LOOP]
        loops = [loop for loop in loops if loop not in schedule.nest.in_order]
        if (loop := next((loop for loop in loops if loop.extent > 2 * longest), None)) is None:
            return
        schedule.apply("split", loop.arg.name, longest)
