"""The whole of code generation, from a kernel's loops to instructions that a renderer can write down one by one."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

from nbtensor.codegen import estimates, heuristics, maths
from nbtensor.codegen.borders import parts_of, with_borders_apart
from nbtensor.codegen.edges import ungate_edges
from nbtensor.codegen.grid import Grid
from nbtensor.codegen.lengths import with_open_lengths
from nbtensor.codegen.narrowing import try_32_bits
from nbtensor.codegen.nest import Nest, bytes_in
from nbtensor.codegen.normalise import normalise
from nbtensor.codegen.ordering import linearise
from nbtensor.codegen.peeling import peel_edges
from nbtensor.codegen.phases import bind_specials, separate_phases, skip_idle_items
from nbtensor.codegen.prefetching import place_prefetches
from nbtensor.codegen.program import Options, Program, ScheduleError, Target
from nbtensor.codegen.short_sums import add_in_order
from nbtensor.codegen.sinking import sink_results
from nbtensor.codegen.sizing import OpenPhase, OpenProgram
from nbtensor.codegen.steps import Schedule
from nbtensor.codegen.tiles import form_tiles, hold_tiles_in_registers
from nbtensor.codegen.transposing import transpose_in_registers
from nbtensor.codegen.unrolling import write_out_copies
from nbtensor.codegen.vectorising import vectorise
from nbtensor.codegen.workers import run_in_lockstep
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.ir.rewrite import traced
from nbtensor.ir.symbolic import simplify
from nbtensor.ir.trace import active_trace, tracking, unwatched
from nbtensor.ir.verify import Stage, checked


def lower(body: UOp, target: Target, options: Options) -> Program:
    origins = _own_origins(body)
    with tracking(origins):
        plain = traced(body, normalise)
        plain = _run(with_borders_apart, plain) if target.any_width else plain
        opened, lengths = with_open_lengths(plain)
    if not lengths or (lowered := _for_any_length(opened, target, options)) is None:
        lowered, lengths = _lowered(plain, target, options, is_open=False), {}
    elif active_trace.get() is not None:  # someone wants to watch
        traced(plain, lambda _: opened, "open_lengths", "Takes long lengths out of the code, to be given at launch.")
        lowered = _lowered(opened, target, options, is_open=True)
    origins = {node: origins[origin] for node, origin in lowered.origins.items() if origin in origins}
    return Program(body, lowered.schedule, *lowered.sizes_at(lengths), origins, False, lengths, lowered)


@lru_cache(256)
def _for_any_length(opened: UOp, target: Target, options: Options) -> OpenProgram | None:
    """None if the schedule needs to know a length, as one does that keeps a whole loop's values in scratch memory."""
    try:
        with unwatched():
            return _lowered(opened, target, options, is_open=True)
    except ScheduleError:
        return None


def _lowered(body: UOp, target: Target, options: Options, *, is_open: bool) -> OpenProgram:
    origins, (interior, *borders) = _own_origins(body), (Schedule(part, target) for part in parts_of(body))
    with tracking(origins):
        if options.schedule is None:
            heuristics.choose(interior, is_open=is_open)
        else:
            interior.follow(options.schedule)
        nests, partials = separate_phases(_run(sink_results, interior.nest.body))
        with unwatched():
            nests += map(heuristics.threaded, borders)
        phases = [_phase(Nest(simplify(loops)), target, options) for loops in nests]
    return OpenProgram(str(interior), phases, partials, origins)


def _own_origins(body: UOp) -> dict[UOp, UOp]:
    return {node: node for node in body.toposort() if node.op not in (Ops.CONST, Ops.RANGE)}


def _phase(nest: Nest, target: Target, options: Options) -> OpenPhase:
    tasks, group_size = Grid(nest, AxisKind.THREAD).count, Grid(nest, AxisKind.LOCAL).size
    if group_size > target.group_size:
        raise ScheduleError(f"it needs groups of {group_size:,} work-items, and this device has {target.group_size:,}")
    graph = checked(_run(bind_specials, nest.body), Stage.KERNEL)
    scratch_bytes = sum(-(-bytes_in(memory) // 64) * 64 for memory in Nest(graph).having(Ops.DEFINE_LOCAL))
    if scratch_bytes > target.local_bytes:
        raise ScheduleError(f"it needs {scratch_bytes:,} bytes of scratch memory, and there are {target.local_bytes:,}")
    lowerings: tuple[Callable[[UOp], UOp], ...] = (
        *([peel_edges] if target.any_width else []),
        add_in_order,
        run_in_lockstep,
        partial(maths.expand, target=target, fastmath=options.fastmath),
        *([form_tiles] if target.any_width and target.has_fma else []),
        partial(write_out_copies, fused=target.has_fma),
        simplify,
        *([skip_idle_items] if group_size > 1 else []),
        vectorise,
        *([hold_tiles_in_registers, transpose_in_registers] if target.any_width else [ungate_edges]),
        *([try_32_bits] if target.converted_bits == 32 else []),
        place_prefetches,
    )
    for lowering in lowerings:
        graph = checked(_run(lowering, graph), Stage.KERNEL)
    instructions = checked(_run(partial(linearise, fused=target.has_fma), graph), Stage.PROGRAM)
    return OpenPhase(nest.body, instructions, tasks, group_size, scratch_bytes, estimates.work(nest, target))


def _run(lowering: Callable[[UOp], UOp], graph: UOp) -> UOp:
    function = getattr(lowering, "func", lowering)
    return traced(graph, lowering, function.__name__, function.__doc__ or "")
