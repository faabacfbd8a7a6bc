"""The whole of code generation, from a kernel's loops to instructions that a renderer can write down one by one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nbtensor.codegen import estimates, heuristics, maths
from nbtensor.codegen.edges import ungate_edges
from nbtensor.codegen.grid import Grid
from nbtensor.codegen.nest import Nest, bytes_in
from nbtensor.codegen.normalise import normalise
from nbtensor.codegen.ordering import linearise
from nbtensor.codegen.phases import bind_specials, separate_phases, skip_idle_items
from nbtensor.codegen.prefetching import place_prefetches
from nbtensor.codegen.program import Options, Phase, Program, ScheduleError, Target
from nbtensor.codegen.short_sums import add_in_order
from nbtensor.codegen.sinking import sink_results
from nbtensor.codegen.steps import Schedule
from nbtensor.codegen.tiles import form_tiles, hold_tiles_in_registers
from nbtensor.codegen.transposing import transpose_in_registers
from nbtensor.codegen.unrolling import write_out_copies
from nbtensor.codegen.vectorising import vectorise
from nbtensor.codegen.workers import run_in_lockstep
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.ir.rewrite import traced
from nbtensor.ir.symbolic import simplify
from nbtensor.ir.trace import tracking
from nbtensor.ir.verify import Stage, checked


def lower(body: UOp, target: Target, options: Options) -> Program:
    origins = {node: node for node in body.toposort() if node.op not in (Ops.CONST, Ops.RANGE)}
    with tracking(origins):
        schedule = Schedule(traced(body, normalise), target)
        if options.schedule is None:
            heuristics.choose(schedule)
        else:
            schedule.follow(options.schedule)
        nests, partials = separate_phases(_run(sink_results, schedule.nest.body))
        phases = tuple(_phase(Nest(simplify(loops)), target, options) for loops in nests)
    return Program(body, str(schedule), phases, tuple(map(bytes_in, partials)), origins)


def _phase(nest: Nest, target: Target, options: Options) -> Phase:
    tasks, group_size = (Grid(nest, kind).size for kind in (AxisKind.THREAD, AxisKind.LOCAL))
    if group_size > target.group_size:
        raise ScheduleError(f"it needs groups of {group_size:,} work-items, and this device has {target.group_size:,}")
    graph = checked(_run(bind_specials, nest.body), Stage.KERNEL)
    scratch_bytes = sum(-(-bytes_in(memory) // 64) * 64 for memory in Nest(graph).having(Ops.DEFINE_LOCAL))
    if scratch_bytes > target.local_bytes:
        raise ScheduleError(f"it needs {scratch_bytes:,} bytes of scratch memory, and there are {target.local_bytes:,}")
    lowerings: tuple[Callable[[UOp], UOp], ...] = (
        add_in_order,
        run_in_lockstep,
        partial(maths.expand, target=target, fastmath=options.fastmath),
        *([form_tiles] if target.any_width and target.has_fma else []),
        partial(write_out_copies, fused=target.has_fma),
        simplify,
        *([skip_idle_items] if group_size > 1 else []),
        vectorise,
        *([hold_tiles_in_registers, transpose_in_registers] if target.any_width else [ungate_edges]),
        place_prefetches,
    )
    for lowering in lowerings:
        graph = checked(_run(lowering, graph), Stage.KERNEL)
    instructions = checked(_run(partial(linearise, fused=target.has_fma), graph), Stage.PROGRAM)
    return Phase(nest.body, instructions, tasks, group_size, scratch_bytes, estimates.cycles(nest, target) / tasks)


def _run(lowering: Callable[[UOp], UOp], graph: UOp) -> UOp:
    function = getattr(lowering, "func", lowering)
    return traced(graph, lowering, function.__name__, function.__doc__ or "")
