"""Split a graph's arrays over several devices.

In: a tensor graph. Out: one that stores the same values, each as a MULTI of one piece for each device.

Nodes are visited from the results back to the inputs, so each knows which slices of it the devices need. Mostly each
device computes its own, even if those of a stencil overlap. Where that would repeat much work, or round a sum in two
ways, the node is exchanged instead: it is computed once, and COPY or ALLREDUCE takes it to the others.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from nbtensor.ir import Ops, UOp
from nbtensor.ir.ops import VIEWS
from nbtensor.ir.rewrite import rebuild
from nbtensor.ir.trace import inherit
from nbtensor.schedule.indexing import box_of
from nbtensor.schedule.several.pieces import Cut, Recipe, from_whole_sources, recipe

FREE = VIEWS | {Ops.BUFFER, Ops.CONST, Ops.DEFINE_VAR, Ops.IOTA}
FOLDS = (Ops.REDUCE_AXIS, Ops.SCAN_AXIS, Ops.CUSTOM_KERNEL)
SMALL = 4096  # elements that every device may compute for itself
MOST_REPEATED = 1.5  # times, on average, that each element of a larger array is computed
LONG_AXIS = 64

_REASONS = {
    Ops.SCAN_AXIS: "each element of a running total needs the one before it",
    Ops.CUSTOM_KERNEL: "a hand-written kernel may reach any element",
    Ops.ASSIGN: "this write does not cover a block of its array",
}
_SMALL_WRITE = "it changes only a small part of an array"

Slices = dict[tuple[int, int], Cut]  # by device and axis, the least slice that holds all that is needed


class Sharded(NamedTuple):
    graph: UOp
    unsplit: dict[UOp, str]  # the nodes that the first device computes alone, and why


def shard(graph: UOp, devices: Sequence[str]) -> Sharded:
    sharding = _Sharding(rebuild(graph, _with_writes_as_blocks), devices)
    return Sharded(sharding.graph, sharding.unsplit)


def most_to_exchange(graph: UOp) -> int:
    """In elements. A value that is larger than any buffer is a broadcast that must not reach memory."""
    return max(1 << 20, *(node.size for node in graph.toposort() if node.op is Ops.BUFFER))


def _with_writes_as_blocks(node: UOp, src: list[UOp]) -> UOp:
    if node.op is Ops.RESHAPE:
        return src[0].reshape(node.shape)
    if node.op is Ops.ASSIGN and (box := box_of(node.arg, node.shape)) is not None:
        return inherit(src[0].reshape(box.shape).assign(node.arg, src[1]), node).reshape(node.shape)
    return node.with_src(src)


class _Sharding:
    def __init__(self, graph: UOp, devices: Sequence[str]) -> None:
        self.devices = [UOp(Ops.DEVICE, arg=name) for name in devices]
        self.most_to_exchange = most_to_exchange(graph)
        self.results = {_unshaped(store.src[1]): store.src[0] for store in graph.src}
        self.wanted: defaultdict[UOp, Slices] = defaultdict(dict)
        self.recipes: dict[UOp, dict[tuple[int, Cut], Recipe]] = {}
        self.homes: dict[UOp, list[Cut]] = {}  # of results and of what is exchanged, the slice of each device in turn
        self.exchanged: set[UOp] = set()
        self.unsplit: dict[UOp, str] = {}
        order = UOp.sink(*self.results).toposort(lambda node: node.dtype.kind != "V")[:-1]
        for node in reversed(order):
            self._plan(node)
        self.held: dict[tuple[UOp, int, int], tuple[Cut, UOp]] = {}
        self.joined: dict[UOp, UOp] = {}
        for node in order:
            self._build(node)
        self.graph = UOp.sink(*(store.src[0].store(self.joined[_unshaped(store.src[1])]) for store in graph.src))

    # What each device needs

    def _plan(self, node: UOp) -> None:
        wanted = self.wanted[node]
        if not wanted and node not in self.results:
            return
        if _is_all_reduced(node):
            source, cuts = node.src[0], self._evenly(node.src[0], _axis_to_split(node.src[0]))
            partial = {each: Recipe([(source, each[1])], lambda x: node.with_src([x])) for each in enumerate(cuts)}
            self.recipes[node] = partial
            _widen(wanted, [(0, Cut.whole(node))] * (node in self.results))
        else:
            if node in self.results:
                _widen(wanted, enumerate(self._home(node)))
            cuts_here = [(device, cut) for (device, _), cut in wanted.items()]
            if self._is_exchanged(node, cuts_here):
                self.exchanged.add(node)
                cuts_here = list(enumerate(self._home(node)))
            if node.op is Ops.BUFFER:
                return
            self.recipes[node] = {
                each: recipe(node, each[1]) or from_whole_sources(node, each[1]) for each in cuts_here
            }
        for (device, _), (needs, _) in self.recipes[node].items():
            for source, cut in needs:
                _widen(self.wanted[source], [(device, cut)])

    def _is_exchanged(self, node: UOp, cuts: list[tuple[int, Cut]]) -> bool:
        if node.op in FREE:
            return False
        if any(recipe(node, cut) is None for _, cut in cuts):
            return True
        if node.op in FOLDS:
            ordered = sorted(cut for _, cut in cuts)
            overlap = any(first.axis != second.axis or first.end > second.begin for first, second in pairwise(ordered))
            return node.size <= self.most_to_exchange and (overlap or ordered[0].of(node.shape) == node.shape)
        computed = sum(math.prod(cut.of(node.shape)) for _, cut in cuts)
        return SMALL <= node.size <= self.most_to_exchange and computed > MOST_REPEATED * node.size

    def _home(self, node: UOp) -> list[Cut]:
        axes = (axis for axis, length in enumerate(node.shape) if length > 1 and recipe(node, Cut(axis, 0, 1)))
        if node in self.results and _only_touches(node, self.results[node]):
            self.unsplit[node] = _SMALL_WRITE
        elif (axis := next(axes, None)) is not None:
            return self.homes.setdefault(node, self._evenly(node, axis))
        elif node.size > 1 and node.op in _REASONS:
            self.unsplit[node] = _REASONS[node.op]
        return self.homes.setdefault(node, [Cut.whole(node)])

    def _evenly(self, node: UOp, axis: int) -> list[Cut]:
        length = node.shape[axis]
        count = min(len(self.devices), length)
        return [Cut(axis, *span) for span in pairwise(-(-length * share // count) for share in range(count + 1))]

    # The pieces

    def _build(self, node: UOp) -> None:
        made = {
            (device, cut): inherit(make(*(self._piece(source, device, need) for source, need in needs)), node)
            for (device, cut), (needs, make) in self.recipes.get(node, {}).items()
        }
        stack = inherit(UOp(Ops.MSTACK, node.dtype, made.values()), node) if made else node
        if node in self.exchanged:
            self.joined[node] = inherit(UOp(Ops.MULTI, node.dtype, [stack], self.homes[node][0].axis), node)
        for (device, axis), cut in self.wanted[node].items():
            if _is_all_reduced(node):
                piece = cut.taken_from(UOp(Ops.ALLREDUCE, node.dtype, (stack, self.devices[device]), node.arg[0]))
            elif node in self.exchanged and (own := self._own(node, device, cut)) is not None:
                piece = cut.shifted(-own.begin).taken_from(UOp(Ops.MSELECT, node.dtype, [stack], device))
            elif node in self.exchanged or node.op is Ops.BUFFER:
                piece = self._copied(self.joined.get(node, node), device, cut)
            else:
                piece = made[device, cut]
            self.held[node, device, axis] = cut, inherit(piece, node)
        if node in self.results and node not in self.joined:
            cuts = self.homes.get(node, [Cut.whole(node)])
            stack = UOp(Ops.MSTACK, node.dtype, [self._piece(node, *each) for each in enumerate(cuts)])
            self.joined[node] = inherit(UOp(Ops.MULTI, node.dtype, [inherit(stack, node)], cuts[0].axis), node)

    def _own(self, node: UOp, device: int, cut: Cut) -> Cut | None:
        """The device's slice of an exchanged node, if that holds all of the cut."""
        return next((own for own in self.homes[node][device : device + 1] if own.clipped(*cut[1:]) == cut), None)

    def _copied(self, whole: UOp, device: int, cut: Cut) -> UOp:
        """A transfer is one stretch of memory."""
        if cut.is_contiguous_in(whole.shape):
            return UOp(Ops.COPY, whole.dtype, (cut.taken_from(whole), self.devices[device]))
        return cut.taken_from(UOp(Ops.COPY, whole.dtype, (whole, self.devices[device])))

    def _piece(self, node: UOp, device: int, cut: Cut) -> UOp:
        held, piece = self.held[node, device, cut.axis]
        return cut.shifted(-held.begin).taken_from(piece)


def _widen(slices: Slices, cuts: Iterable[tuple[int, Cut]]) -> None:
    for device, cut in cuts:
        old = slices.get((device, cut.axis), cut)
        slices[device, cut.axis] = Cut(cut.axis, min(old.begin, cut.begin), max(old.end, cut.end))


def _is_all_reduced(node: UOp) -> bool:
    """Whether it folds the axis along which its source is best split."""
    return node.op is Ops.REDUCE_AXIS and node.src[0].size > 1 and _axis_to_split(node.src[0]) in node.arg[1]


def _axis_to_split(source: UOp) -> int:
    """The slowest, whose slices are whole stretches of memory, unless it is short and another is far longer."""
    slowest, _, length = Cut.whole(source)
    return source.shape.index(max(source.shape)) if length < min(LONG_AXIS, max(source.shape) / LONG_AXIS) else slowest


def _only_touches(result: UOp, buffer: UOp) -> bool:
    """Whether the result is its buffer's old contents but for a few elements."""
    written, node = 0, result
    while node.op is Ops.ASSIGN:
        written, node = written + math.prod(node.arg.shape), _unshaped(node.src[0])
    return node is buffer and 0 < 4 * written < buffer.size


def _unshaped(node: UOp) -> UOp:
    return node.src[0] if node.op is Ops.RESHAPE else node
