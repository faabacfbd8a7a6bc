"""The tensor graphs as boxes and arrows, grouped by kernel, and folded until they are small enough to read."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from nbtensor.ir import Ops, UOp
from nbtensor.ir.ops import VIEWS
from nbtensor.ir.printing import argument_text, describe, type_text
from nbtensor.runs.measuring import INPUTS
from nbtensor.runs.parts import Part
from nbtensor.runs.run import Run
from nbtensor_widgets.detail import Detail
from nbtensor_widgets.layout import Layout, arrange

CHARACTER_WIDTH = 6.65  # of an 11 px monospaced font
HEIGHT, PADDING = 22, 9
LONGEST_NAME = 24

_UNDRAWN = frozenset((Ops.SINK, Ops.LUNIQUE, Ops.UNIQUE, Ops.DEVICE, Ops.CONST))


class Node(NamedTuple):
    kind: str  # "array", "view", "scalar", "op" or "folded"
    name: str
    title: str
    facts: str
    line: int | None
    tooltip: str

    @property
    def width(self) -> int:
        return round(len("  ".join(filter(None, self[1:4]))) * CHARACTER_WIDTH) + 2 * PADDING


class Drawing(NamedTuple):
    nodes: list[Node]
    kernels: list[int | None]  # for each node, its kernel's position in the run
    launches: dict[int, int]  # likewise for each group
    layout: Layout
    folding: str
    runs: int


def drawings(run: Run, detail: Detail) -> list[Drawing]:
    parts = list(run._parts.values())[: detail.graphs]
    numbers = {launch.body: number for number, kernel in enumerate(run.kernels) for _, launch in kernel._uses}
    graphs = (_Graph(part, numbers, INPUTS[run].numbers(part.graph) if run in INPUTS else ()) for part in parts)
    return [graph.drawn(detail.nodes // len(parts)) for graph in graphs]


class _Graph:
    def __init__(self, part: Part, numbers: dict[UOp, int], scalars: Sequence[float]) -> None:
        self.part, self.scalars, launches = part, scalars, part.executable.plan.launches
        self.kernel_of = [numbers[launch.body] for launch in launches]
        self.launch_of = {node: at for at, launch in reversed(list(enumerate(launches))) for node in launch.nodes}
        # What several kernels each compute for themselves is drawn outside them all, or it would seem to join them.
        users = Counter(node for launch in launches for node in launch.nodes)
        stored = {node for launch in launches for node in launch.stored}
        self.launch_of = {node: at for node, at in self.launch_of.items() if users[node] == 1 or node in stored}
        order = part.executable.plan.graph.toposort(lambda node: node.op not in _UNDRAWN)[:-1]
        read = {source for node in order for source in self.sources(node)}
        self.nodes = [node for node in order if node in read or node.op is Ops.STORE]
        for node in self.nodes:
            if node.op is Ops.STORE and node.src[1] in self.launch_of:
                self.launch_of[node] = self.launch_of[node.src[1]]
        last_of_call = {id(part.sites[node]): node for node in self.nodes if node in part.sites}
        self.names = {node: part.sites[node].place.name or "" for node in last_of_call.values()}

    def sources(self, node: UOp) -> list[UOp]:
        """A STORE stands for its buffer too."""
        return [source for source in node.src[node.op is Ops.STORE :] if source.op not in _UNDRAWN]

    def line(self, node: UOp) -> int | None:
        return site.line if (site := self.part.sites.get(node)) else None

    def folded(self, most: int) -> tuple[str, list[list[UOp]]]:
        """The nodes in groups, by the finest of these ways that leaves few enough."""
        users = {source: node for node in reversed(self.nodes) for source in self.sources(node)}

        def view_into_user(node: UOp) -> Hashable:
            while (node.op in VIEWS or node.op is Ops.DEFINE_VAR) and node in users:
                node = users[node]
            return node

        def unless_array(key: Callable[[UOp], Hashable]) -> Callable[[UOp], Hashable]:
            return lambda node: node if node.op in (Ops.BUFFER, Ops.STORE) else key(node)

        launch, position = self.launch_of.get, {node: at for at, node in enumerate(self.nodes)}
        ways: dict[str, Callable[[UOp], Hashable]] = {
            "": lambda node: node,
            "views and scalars are folded into their users": view_into_user,
            "folded by line": unless_array(lambda node: (launch(node), self.line(node))),
            "folded by launch": unless_array(launch),
            "folded by kernel": lambda node: self.kernel_of[self.launch_of[node]] if node in self.launch_of else None,
            "folded into stretches": lambda node: position[node] * most // len(position),
        }
        for folding, key in ways.items():  # noqa: B007 (it is returned)
            groups = defaultdict(list)
            for node in self.nodes:
                groups[key(node)].append(node)
            if len(groups) <= most:
                break
        return folding and f"{len(self.nodes):,} nodes: {folding}.", list(groups.values())

    def drawn(self, most: int) -> Drawing:
        folding, groups = self.folded(most)
        group_of = {node: number for number, group in enumerate(groups) for node in group}
        edges = dict.fromkeys(
            (group_of[source], group_of[node]) for node in self.nodes for source in self.sources(node)
        )
        launches = [self.launch_of.get(group[-1]) for group in groups]
        members, readers = defaultdict(list), defaultdict(set)
        for tail, head in edges:
            readers[tail].add(launches[head])
        for number, launch in enumerate(launches):
            if launch is None and len(readers[number]) == 1:  # an input is drawn with its only reader
                (launch,) = readers[number]
            if launch is not None:
                members[launch].append(number)
        nodes = [self.label(group) for group in groups]
        arrows = [(tail, head) for tail, head in edges if tail != head][: 3 * most]
        layout = arrange([(node.width, HEIGHT) for node in nodes], arrows, members)
        kernels = [None if launch is None else self.kernel_of[launch] for launch in launches]
        return Drawing(nodes, kernels, {at: self.kernel_of[at] for at in members}, layout, folding, self.part.runs)

    def label(self, group: Sequence[UOp]) -> Node:
        node = group[-1]
        lines = {self.line(each) for each in group} - {None}
        line, facts = self.line(node), type_text(node.src[1] if node.op is Ops.STORE else node)
        work = [each for each in group if each.op not in VIEWS and each.op is not Ops.DEFINE_VAR]
        if len(work) > 1:
            commonest = ", ".join(f"{times} {title}" for title, times in Counter(map(_title, work)).most_common(6))
            title = f"{len(group):,} ops" + (f" of line {min(filter(None, lines))}" if len(lines) == 1 else "")
            return Node("folded", "", title, facts, line, commonest)
        name, kind, title = self.names.get(node, ""), "view" if node.op in VIEWS else "op", _title(node)
        if node.op is Ops.DEFINE_VAR:
            kind, facts = "scalar", f"{self.scalars[node.slot]:.6g}" if self.scalars else facts
        if node.op in (Ops.BUFFER, Ops.STORE):
            name, kind = self.part.names.get((node.src[0] if node.op is Ops.STORE else node).slot, ""), "array"
        name = name if len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]}…"
        return Node(kind, name, title, facts, line, f"{describe(node)[:200]}\n{node.op.meaning}")


def _title(node: UOp) -> str:
    """The op, with the argument where that says more than the shape does, and with any constant operand."""
    has_telling_argument = node.op in (Ops.MATH, Ops.REDUCE_AXIS, Ops.SCAN_AXIS, Ops.PERMUTE, Ops.COPY)
    words = [node.op.name, *([argument_text(node)] if has_telling_argument else ())]
    words += (f"{source.arg:.4g}" for source in node.src if source.op is Ops.CONST)
    return " ".join(words).replace(",)", ")").strip()
