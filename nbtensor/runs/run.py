"""The record of one captured cell or call: what was compiled, what ran, and what was left to NumPy.

It holds no array, and stays small however long a loop goes on.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from nbtensor.backends.device import Binary, Device, Event, Executable
from nbtensor.capture.clock import OURS, Account
from nbtensor.capture.ledger import Ledger
from nbtensor.capture.places import Site
from nbtensor.codegen.addressing import kernel_names
from nbtensor.codegen.program import Options, Source
from nbtensor.ir import Ops, UOp
from nbtensor.ir.evaluate import Array
from nbtensor.ir.ops import VIEWS
from nbtensor.ir.trace import Rewrite
from nbtensor.loops.reports import Loop
from nbtensor.runs import check, notebook, shares, verdict
from nbtensor.runs.check import Difference
from nbtensor.runs.listings import compiled_form, handed_down, listing, lowering_rewrites
from nbtensor.runs.naming import Within
from nbtensor.schedule.plan import Launch

if TYPE_CHECKING:
    from nbtensor.runs import measuring

MOST_GRAPHS = 256
MOST_FALLBACKS = 1000
MOST_REMARKS = 8

_SHARED = VIEWS | {Ops.BUFFER, Ops.CONST, Ops.COPY}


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


@dataclass(eq=False)
class Part:
    """One distinct graph of a run, and what became of it."""

    graph: UOp
    executable: Executable
    places: Callable[[], Mapping[UOp, Hashable]]
    variables: Mapping[int, Within]  # for slots that were read: the variable that held the array at the first launch
    start: float = 0.0  # of the first launch, in seconds from the start of the run
    events: Sequence[Event] = ()  # of the first launch, in seconds from `start`
    runs: int = 0
    seconds: float = 0.0  # of all the launches

    @cached_property
    def sites(self) -> dict[UOp, Site]:
        """Where the graph's nodes were written."""
        sites = {node: site for node, site in self.places().items() if isinstance(site, Site)}
        return {piece: sites[node] for piece, node in self.executable.plan.stands_for.items() if node in sites} | sites

    @cached_property
    def stored(self) -> dict[int, Site]:
        """For each slot that is stored to, the latest operation that its value passed through."""
        found = {}
        for store in self.graph.src:
            written = (node for node in reversed(store.src[1].toposort()) if node in self.sites)
            if (node := next(written, None)) is not None:
                found[store.src[0].slot] = self.sites[node]
        return found

    @cached_property
    def names(self) -> dict[int, str]:
        """What the user calls the array in each slot, as far as that is known."""
        assigned = {slot: site.place.name for slot, site in self.stored.items() if site.place.name}
        return assigned | {slot: variable.name for slot, variable in self.variables.items()}

    def lines_of(self, launch: Launch) -> dict[UOp, int]:
        """For the nodes that do its work. Inputs and their views are shared by all the lines that read them."""
        work = [*(node for node in launch.nodes if node.op not in _SHARED), *launch.stored]
        return {node: self.sites[node].line for node in work if node in self.sites}


@dataclass(eq=False, repr=False)
class Kernel:
    """One compiled kernel, as it ran."""

    name: str
    _options: Options
    _binary: Binary
    _uses: list[tuple[Part, Launch]] = field(default_factory=list)

    @property
    def lines(self) -> tuple[int, ...]:
        """The lines whose work it does."""
        return tuple(sorted({line for part, launch in self._uses for line in part.lines_of(launch).values()}))

    @property
    def source(self) -> str:
        """What the device compiled. OpenCL C has the user's names put in: a driver gets none, to build it once."""
        return self.render(compiled_form(self._binary))

    def render(self, form: str = "loops") -> str:
        """The kernel as "loops", "llvm", "asm", "opencl" or "mlir"."""
        return self._listing(form).text

    def _listing(self, form: str) -> Source:
        part, launch = self._uses[0]
        known = {slot: Within(name) for slot, name in part.names.items()} | dict(part.variables)
        names = {number: known[slot] for number, slot in enumerate(launch.buffers) if slot in known}
        sites = {node: part.sites[origin] for node, origin in launch.origins.items() if origin in part.sites}
        return listing(form, self._binary, self._options, names, sites)

    def _linked(self, source: Source) -> list[tuple[str, int | None]]:
        """Each line of a listing, with the line of the cell whose work it does."""
        part, launch = self._uses[0]
        lines = part.lines_of(launch)
        known = {node: lines[origin] for node, origin in launch.origins.items() if origin in lines}
        found = handed_down(known, launch.body.toposort())
        pairs = zip(source.text.split("\n"), source.origins, strict=False)
        return [(text, None if origin is None else found.get(origin)) for text, origin in pairs]

    def _rewrites(self) -> list[Rewrite]:
        return lowering_rewrites(self._binary, self._options)

    def __repr__(self) -> str:
        return f"<Kernel {self.name}, lines {', '.join(map(str, self.lines))}>"


class Run:
    """What `%%uop` or a `jit` function did. Lines count as the editor's do: in a cell, `%%uop` is line 1."""

    # The figures behind the explorer's plots and tables. Each is None until a flag or a button has measured it.
    benchmark: measuring.Benchmark | None = None
    sweep: list[measuring.Point] | None = None
    roofline: measuring.Roofline | None = None
    comparison: measuring.Comparison | None = None
    tunings: list[measuring.Tuning] | None = None

    _inputs: measuring.Inputs | None = None  # how to find the inputs again, if they were noted
    _small_operations = 0  # that NumPy did, as they would not repay compiling
    _ledger = Ledger()  # an empty one, until a launcher gives it its own
    _recording_cost = 0  # as the tally counts it
    _view_seconds = 0.0  # that the cell spent on showing it
    _origin: Literal["cell", "script", "call"] = "call"  # what was captured, of all that its source holds
    _fused_for_dask = 0  # operations whose kernels will be compiled and run when the blocks are computed

    def __init__(self, device: Device, options: Options, source: str) -> None:
        self.device = device.name
        self.compiles = 0  # kernels that were found in no cache
        self._device, self._options, self._source = device, options, source
        self._parts: dict[UOp, Part] = {}
        self._loops: dict[Hashable, Loop] = {}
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
        return shares.by_line(self)

    @property
    def _uncompiled_seconds(self) -> float:
        """In Python and in libraries, which the plain cell would spend too."""
        return sum(seconds for account, seconds in self._accounts.items() if account != OURS)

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the explorer as one HTML page, which needs no kernel, script or network."""
        notebook.save(self, path)

    def __str__(self) -> str:
        return "\n".join([verdict.line(self), *(f"  {detail}" for detail in verdict.details(self))])

    def __repr__(self) -> str:
        return f"<Run {verdict.line(self)}>"

    def _ipython_display_(self) -> None:
        notebook.show(self)
