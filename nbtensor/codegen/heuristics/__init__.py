"""Choose a schedule for a processor with vector registers, caches and a few threads."""

from nbtensor.codegen import estimates
from nbtensor.codegen.heuristics import gpu, loops, memory, products, stencils, tasks
from nbtensor.codegen.lengths import typical
from nbtensor.codegen.phases import LONGEST_RUN
from nbtensor.codegen.steps import Schedule
from nbtensor.ir import UOp


def choose(schedule: Schedule, *, is_open: bool) -> None:
    """An open form gets the schedule of its typical lengths, but its sums are kept short at any."""
    if not is_open:
        _choose(schedule, tasks.MOST_TASKS)
        return
    model = Schedule(typical(schedule.nest.body), schedule.target)
    longest_run = _choose(model, tasks.MOST_TYPICAL_TASKS)
    schedule.follow(str(model))
    gpu.require_shared_groups(schedule, model)
    loops.shorten_sums(schedule, longest_run)


def threaded(border: Schedule) -> UOp:
    """A border has so few elements that it gets only tasks."""
    model = Schedule(typical(border.nest.body), border.target)
    tasks.share_border(model)
    border.follow(str(model))
    return border.nest.body


def _choose(schedule: Schedule, most_tasks: int) -> int:
    """Gives the number of additions that a sum may make in a row."""
    target = schedule.target
    if not target.vector_bytes:
        gpu.choose(schedule)
    elif target.launch_cycles and estimates.cycles(schedule.nest, target) < target.launch_cycles:
        loops.shorten_sums(schedule, LONGEST_RUN)
    elif stencils.share_rows(schedule):
        tasks.share_out(schedule, most_tasks, tiled=False)
    else:
        return _choose_for_vectors(schedule, most_tasks)
    return LONGEST_RUN


def _choose_for_vectors(schedule: Schedule, most_tasks: int) -> int:
    memory.prefetch(schedule)
    vectorised = estimates.lane_loops(schedule.nest, schedule.target)
    transposed = bool(vectorised) and loops.transpose(schedule, vectorised[0])
    loops.unroll_short_loops(schedule, spared=vectorised)
    tiled = bool(vectorised) and not transposed and products.tile(schedule, vectorised[0])
    for loop in vectorised[tiled or transposed :]:
        if loop in schedule.nest.counters and not (len(vectorised) == 1 and loops.interleave_rows(schedule, loop)):
            loops.vectorise(schedule, loop, estimates.vectors_in_flight(schedule.nest, loop, schedule.target))
    if not vectorised:
        loops.interleave_scans(schedule)
    memory.keep_rows(schedule)
    tasks.share_out(schedule, most_tasks, tiled=tiled)
    if tiled:
        products.pack(schedule)
    longest_run = products.LONGEST_PRODUCT_RUN if tiled else LONGEST_RUN
    loops.shorten_sums(schedule, longest_run)
    return longest_run
