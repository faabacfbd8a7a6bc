"""The graphs of a run, and their kernels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nbtensor.backends.device import Binary, Event, Executable
from nbtensor.capture.places import Site
from nbtensor.codegen.program import Options, Source
from nbtensor.ir import Ops, UOp
from nbtensor.ir.ops import VIEWS
from nbtensor.ir.trace import Rewrite
from nbtensor.runs.listings import compiled_form, handed_down, listing, lowering_rewrites
from nbtensor.runs.naming import Within
from nbtensor.schedule.plan import Launch

_SHARED = VIEWS | {Ops.BUFFER, Ops.CONST, Ops.COPY}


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
