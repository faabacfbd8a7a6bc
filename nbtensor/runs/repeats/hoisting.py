"""Takes out of a pass's graph the costly values that are the same in every pass."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from nbtensor.capture.faults.questions import nodes_of
from nbtensor.ir import Ops, UOp
from nbtensor.ir.ops import VIEWS
from nbtensor.runs.repeats.script import Register
from nbtensor.schedule.costs import cost_of, fold_length

LEAST_COST = 8  # additions for each element: those of one division

Places = Callable[[], Mapping[UOp, Hashable]]


class Graph(NamedTuple):
    """With the registers that it runs on."""

    graph: UOp
    buffers: tuple[Register, ...]
    scalars: tuple[Register, ...]
    places: Places

    @property
    def fresh(self) -> frozenset[int]:
        return frozenset(store.src[0].slot for store in self.graph.src)


def steady_values(whole: Graph, steady: Container[Register]) -> list[UOp]:
    """The outermost ones. None is larger than the graph's largest array."""
    roots = [store.src[1] for store in whole.graph.src]
    nodes, costs = nodes_of(roots), dict[UOp, float]()
    for node in nodes:
        if node.op in (Ops.BUFFER, Ops.DEFINE_VAR):
            if (whole.buffers if node.op is Ops.BUFFER else whole.scalars)[node.slot] in steady:
                costs[node] = 0
        elif all(source in costs for source in node.src):
            own = fold_length(node) if node.op is Ops.REDUCE_AXIS else cost_of(node) * (node.size > 1)
            costs[node] = own + sum(costs[source] for source in node.src)
    largest = max(node.size for node in whole.graph.toposort() if node.op is Ops.BUFFER)
    found: dict[UOp, None] = {}
    for node in (*roots, *(source for user in nodes if user not in costs for source in user.src)):
        while node in costs and node.op in VIEWS:
            node = node.src[0]
        if costs.get(node, 0) >= LEAST_COST and node.size <= largest:
            found[node] = None
    return [*found]


def split(whole: Graph, values: Sequence[UOp], storage: Sequence[Register]) -> tuple[Graph, Graph]:
    """A graph that stores the values, and one that does the rest by loading them."""
    buffers = [UOp.buffer(slot, value.size, value.dtype) for slot, value in enumerate(values, len(whole.buffers))]
    whole = whole._replace(buffers=(*whole.buffers, *storage))
    pairs = [*zip(values, buffers, strict=True)]
    once = _renumbered(whole, [(buffer, value) for value, buffer in pairs], {})
    loaded = {value: buffer.reshape(value.shape) for value, buffer in pairs}
    return once, _renumbered(whole, [(store.src[0], store.src[1]) for store in whole.graph.src], loaded)


def _renumbered(whole: Graph, stores: Sequence[tuple[UOp, UOp]], loaded: Mapping[UOp, UOp]) -> Graph:
    buffers: dict[int, int] = {}
    scalars: dict[int, int] = {}
    renamed: dict[UOp, UOp] = {}
    roots = UOp.sink(*(node for store in stores for node in store))
    kept = roots.toposort(lambda node: node.dtype.kind != "V" and node not in loaded)[:-1]
    used = {source for node in (*kept, roots) for source in node.src}
    for node in (*nodes_of(new for old, new in loaded.items() if old in used), *kept):
        if node.op is Ops.BUFFER:
            renamed[node] = UOp.buffer(buffers.setdefault(node.slot, len(buffers)), node.size, node.dtype)
        elif node.op is Ops.DEFINE_VAR:
            renamed[node] = UOp.variable(scalars.setdefault(node.slot, len(scalars)), node.dtype)
        else:
            renamed[node] = node.with_src(renamed[loaded.get(source, source)] for source in node.src)
    graph = UOp.sink(*(renamed[target].store(renamed[loaded.get(value, value)]) for target, value in stores))
    registers = tuple(whole.buffers[slot] for slot in buffers), tuple(whole.scalars[slot] for slot in scalars)
    return Graph(graph, *registers, partial(_places, whole.places, renamed))


def _places(places: Places, renamed: Mapping[UOp, UOp]) -> dict[UOp, Hashable]:
    return {renamed[node]: place for node, place in places().items() if node in renamed}


def only_once(launch: Callable[..., None], done: list[bool], *arguments: Any) -> None:
    if not done:
        launch(*arguments)
        done.append(True)
