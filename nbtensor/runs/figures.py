"""What measuring leaves on a run. It is plain data."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

ESTIMATED, AT_LEAST = "an estimated", "at least"


class Timing(NamedTuple):
    """Seconds. The spread is from the lower quartile to the upper."""

    samples: tuple[float, ...]

    def plus(self, seconds: float) -> Timing:
        return Timing(tuple(sample + seconds for sample in self.samples))

    @property
    def median(self) -> float:
        return float(np.median(self.samples))

    @property
    def low(self) -> float:
        return float(np.quantile(self.samples, 0.25))

    @property
    def high(self) -> float:
        return float(np.quantile(self.samples, 0.75))


class Variant(NamedTuple):
    """A device, perhaps with a schedule."""

    device: str
    schedule: str | None = None

    @staticmethod
    def parse(text: str) -> Variant:
        """The first word is the device, and any others are the schedule."""
        device, *schedule = text.split(maxsplit=1) or [""]
        return Variant(device, schedule[0].strip() if schedule else None)

    def __str__(self) -> str:
        return self.device if self.schedule is None else f"{self.device} {self.schedule}"


class Benchmark(NamedTuple):
    """The whole cell's times on both sides, in their parts."""

    device: str
    ours: Timing
    numpy: Timing
    compile_seconds: float  # what only a first run spends: mostly on its kernels, from a cache or from nothing
    uncompiled_seconds: float  # Python and libraries, which both sides pay for
    overhead_seconds: float  # recording, and the view
    caveat: str | None = None
    doubt: str = ""  # `ESTIMATED` or `AT_LEAST`, if some of the times were not measured warm, or not at all

    @property
    def speedup(self) -> float:
        """Of the compiled work alone."""
        return self.numpy.median / self.ours.median

    @property
    def cell_seconds(self) -> float:
        return self.ours.median + self.uncompiled_seconds + self.overhead_seconds

    @property
    def plain_seconds(self) -> float:
        return self.numpy.median + self.uncompiled_seconds

    @property
    def cell_speedup(self) -> float:
        return self.plain_seconds / self.cell_seconds

    @property
    def repaid_after(self) -> int | None:
        """The runs after which the time that the cell saves outweighs compiling. None if it saves none."""
        saved = self.plain_seconds - self.cell_seconds
        return max(math.ceil(self.compile_seconds / saved), 1) if saved > 0 else None


class LoopTimes(NamedTuple):
    line: int
    plain_seconds: float  # an estimate, but for the audited passes
    seconds: float
    passes: int
    audited_passes: int


class Point(NamedTuple):
    elements: int  # of the largest input or result that changes size
    ours: Timing
    numpy: Timing


class Load(NamedTuple):
    """One launch of a kernel."""

    name: str
    flops: int
    bytes: int
    seconds: float
    dtype: str  # the type that most of its arithmetic is in

    @property
    def intensity(self) -> float:
        """Flops for each byte."""
        return self.flops / self.bytes

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds


class Roofline(NamedTuple):
    """A kernel whose arrays stay in cache can stand above the slope, which is that of main memory."""

    device: str
    bytes_per_second: float
    flops_per_second: dict[str, float]
    kernels: list[Load]


class Candidate(NamedTuple):
    schedule: str
    seconds: float | None  # for one launch
    problem: str | None = None


class Tuning(NamedTuple):
    """The times of `default` and `best` were taken side by side. They are one and the same if nothing was faster."""

    kernel: str
    default: Candidate
    best: Candidate
    candidates: list[Candidate]  # in the order in which they were tried

    @property
    def speedup(self) -> float:
        return self.default.seconds / self.best.seconds if self.default.seconds and self.best.seconds else 1.0
