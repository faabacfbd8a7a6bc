"""What code generation is asked for, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from nbtensor.ir import UOp
from nbtensor.ir.rewrite import Rule
from nbtensor.schedule.plan import Plan


class ScheduleError(ValueError):
    """A schedule that cannot be read, or that does not fit its kernel."""


@dataclass(frozen=True)
class Target:
    """What the choice of a schedule, and the lowering, may know about a device."""

    vector_bytes: int  # the width of a register; 0 where work-items take the place of lanes
    registers: int = 16
    cache_bytes: int = 512 * 1024  # what one core has to itself
    any_width: bool = True  # whether vectors may have any number of lanes, or only 2, 4, 8 and 16
    has_fma: bool = True
    has_c_library: bool = True  # whether rare lanes can count on functions that are right to the last place
    keeps_flags: bool = True  # whether it notes a division by zero, an overflow or an invalid operation
    converted_bits: int = 0  # the widest integers whose vectors become float64 cheaply, and so are divided that way
    group_size: int = 1  # the most work-items in a group
    local_bytes: int = 4 * 1024 * 1024  # the most scratch memory for a task or a group
    launch_cycles: int = 0  # a kernel that takes fewer than its launch does is left plain, which builds soonest


@dataclass(frozen=True)
class Options:
    """The user's say in how a graph is compiled."""

    schedule: str | None = None
    fastmath: frozenset[str] = frozenset()
    earlier: tuple[Plan, ...] = ()  # what the run has launched so far, from which kernels' names count on
    rules: tuple[Rule, ...] = ()  # the user's own, for the tensor graph
    arrays: tuple[tuple[int, str], ...] = ()  # what the user calls the arrays in some slots

    def after(self, plans: Iterable[Plan], arrays: Iterable[tuple[int, str]] = ()) -> Options:
        """The same, for the graph that follows these in a run. Names matter only to a schedule."""
        return self if self.schedule is None else replace(self, earlier=tuple(plans), arrays=tuple(arrays))


@dataclass(frozen=True, eq=False)
class Phase:
    """One parallel loop nest. Each phase of a program finishes before the next begins."""

    loops: UOp  # a SINK, as the schedule left it: lanes and unrolled copies are still loops
    instructions: UOp  # a LINEAR
    tasks: int  # how many values the SPECIAL "task" takes
    group_size: int  # how many values the SPECIAL "item" takes
    scratch_bytes: int  # the DEFINE_LOCALs together, each rounded up to 64 bytes
    task_cost: float  # a rough count of the cycles that one task takes


class Sizing(Protocol):
    """What a kernel takes at other lengths."""

    @property
    def counts_at(self) -> Callable[[Mapping[int, int]], Any]: ...

    def sizes_at(self, lengths: Mapping[int, int]) -> tuple[tuple[Phase, ...], tuple[int, ...]]: ...


@dataclass(frozen=True, eq=False)
class Program:
    """A kernel lowered for one target. Most have one phase; a long reduction has two."""

    body: UOp
    schedule: str
    phases: tuple[Phase, ...]
    partials: tuple[int, ...]  # the bytes of each buffer that passes between phases; they follow the body's own
    origins: Mapping[UOp, UOp]  # for instructions, the node of `body` that each came from
    is_tuned: bool = False  # whether the schedule is one that tuning left on disk
    lengths: Mapping[int, int] = field(default_factory=dict)  # the values of the variables that follow the body's own
    sizing: Sizing | None = None


@dataclass(frozen=True)
class Source:
    """Rendered code, and for each of its lines the node of the program's body that it came from."""

    text: str
    origins: tuple[UOp | None, ...]
