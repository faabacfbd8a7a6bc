"""The record of one captured cell or call: what was compiled, what ran, and what was left to NumPy.

It holds no array, and stays small however long a loop goes on.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Literal, NamedTuple

from nbtensor.backends.device import Device
from nbtensor.capture.clock import OURS, Account
from nbtensor.capture.ledger import Ledger
from nbtensor.capture.places import Site
from nbtensor.codegen.addressing import kernel_names
from nbtensor.codegen.program import Options
from nbtensor.ir import UOp
from nbtensor.ir.evaluate import Array
from nbtensor.loops.reports import Loop
from nbtensor.runs import check, notebook, shares, verdict
from nbtensor.runs.check import Difference
from nbtensor.runs.figures import Benchmark, LoopTimes, Point, Roofline, Timing, Tuning, Variant
from nbtensor.runs.parts import Kernel, Part
from nbtensor.runs.verdict import Finding, count, duration, ratio

MOST_GRAPHS = 256
MOST_FALLBACKS = 1000
MOST_REMARKS = 8


class Fallback(NamedTuple):
    """Array work that NumPy did, outside any kernel."""

    line: int
    reason: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}"


class Routine(NamedTuple):
    """A call that is one step of the program, between its kernels, and is always done on the CPU."""

    line: int
    function: str
    by: str  # native code, or NumPy's own routine

    def __str__(self) -> str:
        return f"line {self.line}: {self.function}, by {self.by}"


class Outcome(NamedTuple):
    variant: Variant
    timing: Timing | None
    differences: list[Difference]
    run: Run | None
    error: str | None = None


class Comparison(NamedTuple):
    numpy: Timing
    outcomes: list[Outcome]
    caveat: str | None = None


class Run:
    """What `%%uop` or a `jit` function did. Lines count as the editor's do: in a cell, `%%uop` is line 1."""

    # The figures behind the explorer's plots and tables. Each is None until a flag or a button has measured it.
    benchmark: Benchmark | None = None
    sweep: list[Point] | None = None
    roofline: Roofline | None = None
    comparison: Comparison | None = None
    tunings: list[Tuning] | None = None

    _small_operations = 0  # that NumPy did, as they would not repay compiling
    _ledger = Ledger()  # an empty one, until a launcher gives it its own
    _recording_cost = 0  # as the tally counts it
    _lead_seconds = 0.0  # that IPython took to reach the magic; it takes as long over a plain cell
    _magic_seconds = 0.0  # that the magic spent around it
    _view_seconds = 0.0  # that the cell waited for its view
    _origin: Literal["cell", "script", "call"] = "call"  # what was captured, of all that its source holds
    _fused_for_dask = 0  # operations whose kernels will be compiled and run when the blocks are computed

    def __init__(self, device: Device, options: Options, source: str) -> None:
        self.device = device.name
        self.compiles = 0  # kernels that were found in no cache
        self._device, self._options, self._source = device, options, source
        self._parts: dict[UOp, Part] = {}
        self._loops: dict[Hashable, Loop] = {}
        self._replayed: dict[Hashable, LoopTimes] = {}  # of the loops, by a button
        self._fallbacks: dict[Fallback, Site] = {}
        self._routines: Iterable[tuple[Hashable, str, str]] = ()
        self._differences: dict[tuple[str | None, int | None], Difference] | None = None
        self._seconds = self._compile_seconds = 0.0
        self._loop_differences: dict[tuple[str, int], Difference] = {}
        self._accounts: dict[Account, float] = {}

    @property
    def graph(self) -> UOp:
        """The tensor graph. If the run had several, a SINK of them in the order in which they first ran."""
        graphs = [part.executable.plan.graph for part in self._parts.values()]  # sharded, on several devices
        return graphs[0] if len(graphs) == 1 else UOp.sink(*graphs)

    @cached_property
    def kernels(self) -> list[Kernel]:
        """Each distinct kernel, in the order of first launch."""
        kernels: dict[UOp, Kernel] = {}
        names = kernel_names(part.executable.plan for part in self._parts.values())
        for part in self._parts.values():
            for launch, binary in zip(part.executable.plan.launches, part.executable.binaries, strict=True):
                if launch.body not in kernels:
                    kernels[launch.body] = Kernel(names[launch.body], self._options, binary)
                kernels[launch.body]._uses.append((part, launch))
        return list(kernels.values())

    @property
    def loops(self) -> list[Loop]:
        """Those that ran as native code."""
        return list(self._loops.values())

    @property
    def fallbacks(self) -> list[Fallback]:
        return list(self._fallbacks)

    @property
    def times(self) -> list[shares.Share]:
        """Where the time went, by line. Compiling and recording belong to no line."""
        native = [*self._ledger.native.items(), *(each for part in self._parts.values() for each in shares.of(part))]
        slow = {line for line, _ in self._fallbacks}
        return shares.by_line(self._accounts, native, self._seconds - self._compile_seconds, slow, self.loops)

    @property
    def _uncompiled_seconds(self) -> float:
        """In Python and in libraries, which the plain cell would spend too."""
        return sum(seconds for account, seconds in self._accounts.items() if account != OURS)

    @property
    def _importing_lines(self) -> set[int]:
        return {number for number, text in enumerate(self._source.split("\n"), 1) if shares.IMPORT.match(text)}

    @property
    def _importing_seconds(self) -> float:
        """Which neither the plain cell nor this one spends a second time."""
        lines = self._importing_lines
        return sum(seconds for (line, _, _), seconds in self._accounts.items() if line in lines)

    @property
    def _loop_times(self) -> list[LoopTimes]:
        own = {key: LoopTimes(*attrgetter(*LoopTimes._fields)(loop)) for key, loop in self._loops.items()}
        return list((own | self._replayed).values())

    @property
    def _has_compiled_work(self) -> bool:
        return bool(self._parts or self._fused_for_dask or self._ledger.native or self._routines)

    @property
    def routines(self) -> list[Routine]:
        """The calls that no kernel can express, such as sorts, histograms and LAPACK's."""
        found = (Routine(site.line, *rest) for site, *rest in self._routines if isinstance(site, Site))
        return list(dict.fromkeys(found))

    @property
    def _remarks(self) -> list[str]:
        """Why some work did not run on the devices that were asked for."""
        parts = self._parts.values()
        found = (
            (None if node is None else part.sites.get(node), text)
            for part in parts
            for text, node in part.executable.remarks
        )
        return list(dict.fromkeys(f"line {site.line}: {text}" if site else text for site, text in found))[:MOST_REMARKS]

    @property
    def differences(self) -> list[Difference] | None:
        """Under `--check`, how far each result is from NumPy's. None if the run was not checked."""
        return None if self._differences is None else [*self._differences.values(), *self._loop_differences.values()]

    @property
    def _other_seconds(self) -> float:
        """What was spent neither in compiling nor in kernels."""
        return max(self._seconds - self._compile_seconds - sum(part.seconds for part in self._parts.values()), 0.0)

    def _enter_differences(self, part: Part, arrays: Sequence[Array], expected: Mapping[int, check.Expected]) -> None:
        """A result that several launches make keeps its worst."""
        assert self._differences is not None
        for slot, want in expected.items():
            name, line = part.names.get(slot), site.line if (site := part.stored.get(slot)) else None
            found = Difference(name, line, *check.measure(arrays[slot], want))
            self._differences[name, line] = found.worst_with(self._differences.get((name, line), found))

    def _enter_loop_difference(self, name: str, line: int, distance: tuple[float, float, bool]) -> None:
        found, known = Difference(name, line, *distance), self._loop_differences
        known[name, line] = found.worst_with(known.get((name, line), found))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the explorer as one HTML page, which needs no kernel, script or network."""
        notebook.save(self, path)

    def _findings(self) -> Iterator[Finding]:
        """The device first. Agreement and speed-up appear only once they have been measured."""
        yield Finding(self.device)
        if self.kernels or not self.loops:
            yield Finding(count(len(self.kernels), "kernel"))
        if self.loops:
            yield Finding(count(len(self.loops), "native loop") + " on cpu" * (not self.device.startswith("cpu")))
        if self.routines:
            yield Finding(count(len(self.routines), "routine") + " on cpu" * (self.device != "cpu"))
        if self._fused_for_dask:
            yield Finding(f"{count(self._fused_for_dask, 'operation')} fused for Dask's workers")
        if self._small_operations and not (self.kernels or self.loops):
            yield Finding(f"{count(self._small_operations, 'operation')} too small to repay compiling, left to NumPy")
        compiling = (
            f" ({duration(self._compile_seconds)} compiling)"
            if self.compiles or any(loop._is_new for loop in self.loops)
            else ""
        )
        yield Finding(duration(self._seconds) + compiling)
        yield Finding(count(len(self.fallbacks), "fallback"), "warn" if self.fallbacks else "plain")
        if self._options.fastmath:
            yield Finding(f"fastmath on ({', '.join(sorted(self._options.fastmath))})", "warn")
        if self.differences is not None:
            yield verdict.agreement(self.differences)
            lines = {self._loops[key].line for key in self._ledger.loops}
            if self.differences and (unchecked := len(lines - {line for _, line in self._loop_differences})):
                yield Finding(f"{count(unchecked, 'loop')} not checked", "warn")
        if self.benchmark is not None:
            yield from verdict.speed(self.benchmark)

    def _line(self) -> str:
        return " · ".join(finding.text for finding in self._findings())

    def _details(self) -> Iterator[str]:
        yield from self._remarks
        if self._small_operations and not (self.kernels or self.loops):
            yield "--compile, or jit's strict=True, compiles them all the same"
        yield from map(str, (*self.loops, *self.routines, *self.fallbacks))
        if benchmark := self.benchmark:
            yield f"the cell takes {duration(benchmark.cell_seconds)}, and {duration(benchmark.plain_seconds)} plain"
            yield f"the compiled work takes {duration(benchmark.ours.median)}, NumPy {duration(benchmark.numpy.median)}"
            yield from filter(None, [benchmark.caveat])
        if comparison := self.comparison:
            yield f"NumPy: {duration(comparison.numpy.median)}"
            for outcome in comparison.outcomes:
                if outcome.timing is None:
                    yield f"{outcome.variant}: {outcome.error}"
                else:
                    agreement = verdict.agreement(outcome.differences).text
                    yield f"{outcome.variant}: {duration(outcome.timing.median)}, {agreement}"
                yield from (f"{outcome.variant}: {remark}" for remark in (outcome.run._remarks if outcome.run else ()))
        for tuning in self.tunings or ():
            tried = count(len(tuning.candidates), "schedule")
            if tuning.best == tuning.default:
                yield f"{tuning.kernel}: of {tried}, none was clearly faster than the default"
            else:
                yield f"{tuning.kernel}: of {tried}, `{tuning.best.schedule}` won, {ratio(tuning.speedup)} as fast"

    def __str__(self) -> str:
        return "\n".join([self._line(), *(f"  {detail}" for detail in self._details())])

    def __repr__(self) -> str:
        return f"<Run {self._line()}>"

    def _ipython_display_(self) -> None:
        notebook.show(self)
