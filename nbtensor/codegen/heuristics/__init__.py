"""Choose a schedule for a processor with vector registers, caches and a few threads."""

from nbtensor.codegen import estimates
from nbtensor.codegen.heuristics import gpu, loops, memory, products, stencils, tasks
from nbtensor.codegen.phases import LONGEST_RUN
from nbtensor.codegen.steps import Schedule


def choose(schedule: Schedule) -> None:
    target = schedule.target
    if not target.vector_bytes:
        gpu.choose(schedule)
    elif target.launch_cycles and estimates.cycles(schedule.nest, target) < target.launch_cycles:
        loops.shorten_sums(schedule, LONGEST_RUN)
    elif stencils.share_rows(schedule):
        tasks.share_out(schedule, tiled=False)
    else:
        _choose_for_vectors(schedule)


def _choose_for_vectors(schedule: Schedule) -> None:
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
    tasks.share_out(schedule, tiled=tiled)
    if tiled:
        products.pack(schedule)
    loops.shorten_sums(schedule, products.LONGEST_PRODUCT_RUN if tiled else LONGEST_RUN)
