"""A kernel in each of the forms that a reader can ask for, and the rewrites that led to it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from nbtensor.backends.cpu.compiler import assembly as assemble
from nbtensor.backends.cpu.executable import CpuBinary
from nbtensor.backends.cpu.machine import Machine
from nbtensor.backends.device import Binary
from nbtensor.capture.places import Site
from nbtensor.codegen.lower import lower
from nbtensor.codegen.program import Options, Program, Source, Target
from nbtensor.codegen.render import assembly, llvm, loops, mlir, opencl
from nbtensor.ir import Ops, UOp
from nbtensor.ir.trace import Rewrite, recording
from nbtensor.runs.naming import Within
from nbtensor.schedule import plan_of
from nbtensor.schedule.calls import calls_of

FORMS = ("loops", "llvm", "asm", "opencl", "mlir")
TYPICAL_GPU = Target(
    vector_bytes=0, any_width=False, has_c_library=False, keeps_flags=False, group_size=256, local_bytes=32 * 1024
)

Origin = TypeVar("Origin")


def compiled_form(binary: Binary) -> str:
    """The form that the device was given."""
    return "llvm" if isinstance(binary, CpuBinary) else "opencl"


def listing(
    form: str, binary: Binary, options: Options, buffers: Mapping[int, Within], sites: Mapping[UOp, Site]
) -> Source:
    """The form that the device compiled shows the instructions that ran. The other is for this CPU or a typical GPU.

    `buffers` says which of the user's variables the body's buffers lie in, and `sites` where its nodes were written.
    """
    names = {number: buffer.name for number, buffer in buffers.items()}

    def lowered_for(target: Target) -> Program:
        return lower(binary.program.body, target, replace(options, schedule=None))

    match form:
        case "llvm" if form == compiled_form(binary):
            again = llvm.render(_fully_linked(binary.program))
            return again if again.text == binary.source.text else binary.source
        case "loops":
            return loops.render(_fully_linked(binary.program), buffers, _ends_of_lines(binary.program, sites))
        case "llvm":
            return llvm.render(_fully_linked(lowered_for(Machine.host().target)))
        case "asm":
            machine = binary.machine if isinstance(binary, CpuBinary) else Machine.host()
            return assembly.render(listing("llvm", binary, options, buffers, sites), partial(assemble, machine=machine))
        case "opencl":
            program = binary.program if form == compiled_form(binary) else lowered_for(TYPICAL_GPU)
            written = ((node, sites.get(origin)) for node, origin in program.origins.items())
            named = {node: site.place.name for node, site in written if site and site.place.name}
            return opencl.render(_fully_linked(program), names, named)
        case "mlir":
            return mlir.render(binary.program, options.fastmath)
    raise ValueError(f"a kernel cannot be rendered as {form!r}; choose from {', '.join(FORMS)}")


def planning_rewrites(graph: UOp, options: Options) -> list[Rewrite]:
    """Plans the graph again, and watches."""
    with recording() as trace, warnings.catch_warnings(action="ignore"):  # those of the user's rules were seen
        plan = plan_of(graph, options.rules)
    bodies = UOp.sink(*dict.fromkeys(launch.body for launch in plan.launches))
    if not trace.rewrites or trace.firings:
        explanation = "Fuse the tensor graph into kernels, and write each as loops over scalars."
        trace.close_rewrite("plan", explanation, graph, bodies)
    trace.close_rewrite("call", calls_of.__doc__ or "", bodies, calls_of(plan))
    return trace.rewrites


def lowering_rewrites(binary: Binary, options: Options) -> list[Rewrite]:
    """Lowers the kernel again by the schedule that it ran with, and watches."""
    with recording() as trace:
        program = lower(binary.program.body, binary.target, replace(options, schedule=binary.program.schedule))
    ordered = UOp(Ops.PROGRAM, src=(phase.instructions for phase in program.phases))
    rendered = ordered.with_src((*ordered.src, UOp(Ops.SOURCE, arg=binary.source.text)))
    compiled = rendered.with_src((*rendered.src, UOp(Ops.BINARY, arg=binary.code)))
    trace.close_rewrite("render", "Writes the instructions down in the device's language.", ordered, rendered)
    trace.close_rewrite("compile", "LLVM, or the OpenCL driver, makes machine code of the source.", rendered, compiled)
    return trace.rewrites


def handed_down(origins: Mapping[UOp, Origin], order: Sequence[UOp]) -> dict[UOp, Origin]:
    """Gives each node that has no origin that of a node that uses it. `order` has sources first."""
    found = dict(origins)
    for node in reversed(order):
        if node in found and node.op not in (Ops.END, Ops.AFTER):
            for source in node.src:
                if source.op not in (Ops.RANGE, Ops.CONST, Ops.END):
                    found.setdefault(source, found[node])
    return found


def _fully_linked(program: Program) -> Program:
    """Compiling notes only where the last instruction of an expansion came from. This adds the rest."""
    orders = (order for phase in program.phases for order in (phase.loops.toposort(), phase.instructions.src))
    nodes, known = [node for order in orders for node in order], program.origins
    stores = {node: known[node.src[1]] for node in nodes if node.op is Ops.STORE and node.src[1] in known}
    return replace(program, origins=handed_down({**stores, **known}, nodes))


def _ends_of_lines(program: Program, sites: Mapping[UOp, Site]) -> set[UOp]:
    """The values that another line of the cell goes on with. Each needs a line of the listing to link to."""
    lines = {node: site.line for node, site in sites.items() if node.op is not Ops.LOAD}
    ends = {each for node, line in lines.items() for each in node.src if lines.get(each, line) != line}
    return {node for node, origin in program.origins.items() if origin in ends}
