"""Work out, for the lengths of one launch, how many tasks a lowered kernel has and how much memory it takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from nbtensor.codegen.nest import ON_LENGTHS, size_of
from nbtensor.codegen.program import Phase
from nbtensor.ir import Ops, UOp


class OpenPhase(NamedTuple):
    """A phase whose tasks and their cost may still depend on lengths."""

    loops: UOp
    instructions: UOp
    tasks: UOp
    group_size: int
    scratch_bytes: int
    work: Mapping[frozenset[UOp], float]  # the cycles for each pass of some loops


@dataclass(frozen=True, eq=False)
class OpenProgram:
    schedule: str
    phases: Sequence[OpenPhase]
    partials: Sequence[UOp]
    origins: Mapping[UOp, UOp]

    def sizes_at(self, lengths: Mapping[int, int]) -> tuple[tuple[Phase, ...], tuple[int, ...]]:
        """The phases, and the bytes of each buffer between them."""
        counts, partials = self.counts_at(lengths)
        phases = (
            Phase(phase.loops, phase.instructions, tasks, phase.group_size, phase.scratch_bytes, cycles / tasks)
            for phase, (tasks, cycles) in zip(self.phases, counts, strict=True)
        )
        return tuple(phases), tuple(partials)

    @cached_property
    def counts_at(self) -> Callable[[Mapping[int, int]], Any]:
        """Each phase's tasks and cycles, and those bytes. Walking their nodes would take longer than a short kernel."""
        counts = ", ".join(f"({_written(phase.tasks)}, {_cycles(phase)})" for phase in self.phases)
        sizes = ", ".join(f"{_written(size_of(each))} * {each.pointer.element.itemsize}" for each in self.partials)
        formulas: Callable[[Mapping[int, int]], Any] = eval(f"lambda lengths: ([{counts}], [{sizes}])")
        return formulas


def _cycles(phase: OpenPhase) -> str:
    terms = (" * ".join([repr(each), *(_written(loop.src[0]) for loop in loops)]) for loops, each in phase.work.items())
    return " + ".join(terms) or "0"


def _written(index: UOp) -> str:
    """Its value in the first pass of every loop."""
    match index.op:
        case Ops.CONST:
            return str(index.arg)
        case Ops.DEFINE_VAR:
            return f"lengths[{index.slot}]"
        case Ops.RANGE:
            return "0"
    return ON_LENGTHS[index.arg or index.op].format(*map(_written, index.src))
