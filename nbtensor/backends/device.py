"""The small protocol behind which every device stands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from nbtensor.codegen.program import Options, Program, Source, Target
from nbtensor.ir import UOp
from nbtensor.schedule.plan import Plan


class Event(NamedTuple):
    """Something that a device was measured doing, in seconds from the start of the run."""

    kind: str  # "kernel", "upload", "download", "join" (of pieces, in the host's memory) or "fault"
    number: int  # the launch's position in the plan, or the buffer's slot
    start: float
    seconds: float
    device: str = ""  # which one, if the run has several
    size: int = 0  # the bytes that a transfer moved


# Ends a run's events if the processor flagged an overflow, a division by zero or an invalid operation during it.
FAULT = Event("fault", 0, 0.0, 0.0)


class Remark(NamedTuple):
    """Why some work did not run where the user asked."""

    text: str
    node: UOp | None = None  # the tensor node that it is about, if not the whole graph


class Properties(NamedTuple):
    """What a user wants to know when choosing a device."""

    kind: str  # "CPU", "GPU" or "accelerator"
    model: str
    driver: str
    cores: int
    memory_bytes: int
    has_float64: bool


class DeviceError(ValueError):
    """There is no usable device of that name."""


class CannotRun(Exception):  # noqa: N818
    """The device cannot do this work exactly, or has no room for it. Nothing was changed, so `cpu` can take over."""


class Binary(Protocol):
    """A compiled kernel."""

    @property
    def program(self) -> Program: ...

    @property
    def source(self) -> Source:
        """The text that was compiled."""

    @property
    def target(self) -> Target: ...

    @property
    def code(self) -> bytes:
        """What it was compiled to."""


class Executable(Protocol):
    """A whole graph, ready to run."""

    @property
    def plan(self) -> Plan: ...

    @property
    def binaries(self) -> Sequence[Binary]:
        """One for each launch of the plan."""

    @property
    def remarks(self) -> Sequence[Remark]: ...

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> Sequence[Event]:
        """Does the graph's stores.

        `arrays[n]` is buffer n: C-contiguous, of any shape, perhaps unaligned, and read-only unless it is stored to.
        One that is stored to overlaps no other. `scalars[n]` is a number that variable n's type can hold.
        """


Held = Any  # a flat array in a device's memory


class Runner(Protocol):
    """Runs one executable again and again, at the least cost."""

    def launch(self, held: Sequence[Held], scalars: Sequence[Any]) -> int:
        """As `Executable.run`. Gives the processor's flags for floating-point faults."""

    def events(self) -> Sequence[Event]:
        """Those of the latest launch."""


class Residence(Protocol):
    """Keeps arrays on a device from one launch to the next."""

    has_flags: bool  # its launches tell of floating-point faults
    launch_cost: int  # as the elements that NumPy would compute in that time
    link: Callable[[Plan, Any], Executable]  # the device's own, which joins binaries

    def empty(self, size: int, dtype: np.dtype[Any]) -> Held: ...

    def hold(self, array: NDArray[Any]) -> Held:
        """For kernels to read. The array must not change while they do."""

    def contents(self, held: Held) -> NDArray[Any]:
        """Good until the next launch that stores to it."""

    def runner(self, executable: Executable) -> Runner | None:
        """None if another device has taken the work over."""


class Device(Protocol):
    @property
    def name(self) -> str:
        """What `--device` takes."""

    @property
    def target(self) -> Target: ...

    @property
    def properties(self) -> Properties: ...

    def residence(self) -> Residence | None: ...

    def prepare(self, graph: UOp, options: Options) -> tuple[Executable, int]:
        """The graph's executable, from a cache if possible, and how many of its kernels were found in no cache."""
