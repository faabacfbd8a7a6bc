"""From what one worker does to a `Handwritten` kernel, by working out where its stores land.

In: effects whose stores were made by `store`. Out: ordinary stores. Those that provably land apart need no order, and
if each worker gives one element of every output, the kernel can be computed wherever such an element is needed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

from nbtensor.handwritten.bounds import Knowledge
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import Shape, row_major_strides
from nbtensor.ir.handwritten import Handwritten, Output, Placement
from nbtensor.ir.rewrite import rebuild
from nbtensor.schedule.indexing import Index, offset_of

TRUE = UOp.const(True, dtypes.bool_)
NO_OVERRUN = UOp.const(0, dtypes.uint16)
MOST_BOXES = 256  # of one output, that are compared with one another

_NOTHING = UOp(Ops.GROUP)
Spans = tuple[tuple[int, int], ...]


class Destination(NamedTuple):
    output: int
    adds: bool


def store(output: int, at: Index, value: UOp, gate: UOp, order: Sequence[UOp], *, adds: bool = False) -> UOp:
    """`order` holds the counters of the worker's own loops around it, and any effects that must come first."""
    return UOp(Ops.STORE, src=(value, gate, UOp(Ops.GROUP, src=order), *at), arg=Destination(output, adds))


def both(first: UOp, second: UOp) -> UOp:
    return second if first is TRUE else first if second is TRUE else first & second


def worse(first: UOp, second: UOp) -> UOp:
    """Of two overruns, the one that comes first in the program."""
    return second if first is NO_OVERRUN else first if second is NO_OVERRUN else first.maximum(second)


class Checks:
    """The accesses of one kernel that could not be proved in range."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def access(self, what: str, index: Index, shape: Shape, known: Knowledge) -> tuple[Index, UOp, UOp]:
        """The indices, whether they are all in range, and the overrun if they are not."""
        axes = [known.checked(integer, length) for integer, length in zip(index, shape, strict=True)]
        is_valid, overrun = TRUE, NO_OVERRUN
        for axis, (_, tests) in enumerate(axes):
            if tests:
                code = NO_OVERRUN.like(max(NO_OVERRUN.dtype.limits[1] - len(self.messages), 1))
                self.messages.append(f"an index is out of range for axis {axis}, of length {shape[axis]}, {what}")
                holds = reduce(both, tests)
                is_valid, overrun = both(is_valid, holds), worse(overrun, holds.where(0, code))
        return tuple(axis.at for axis in axes), is_valid, overrun


def assemble(
    name: str,
    position: Index,
    outputs: Sequence[Output],
    effects: Sequence[UOp],
    overrun: UOp = NO_OVERRUN,
    checks: Sequence[str] = (),
) -> Handwritten:
    """`position` has a counter for each axis of the workers' grid, or zero for an axis of length one."""
    workers = tuple(at for at in position if at.op is Ops.RANGE)
    if overrun is not NO_OVERRUN:
        grid = tuple(int(at.highest) + 1 for at in position)
        effects, outputs = (
            [*effects, store(len(outputs), position, overrun, TRUE, ())],
            [*outputs, Output(grid, overrun.dtype)],
        )
    root = UOp.sink(*effects)
    stores = _Stores(root, workers, outputs)
    root = rebuild(root, stores.build)
    placements = [stores.placement(number) for number in range(len(outputs))]
    if None in placements or any(node.op is Ops.CUSTOM and node.dtype is dtypes.void for node in root.toposort()):
        placements = [None] * len(outputs)
    finished = tuple(
        output._replace(is_covered=not stores.left_out(number), placement=placement)
        for number, (output, placement) in enumerate(zip(outputs, placements, strict=True))
    )
    return Handwritten(name, workers, root.src, finished, tuple(checks) if overrun is not NO_OVERRUN else ())


class _Place(NamedTuple):
    """Stores to the same element from the same loops, which come down to one store."""

    output: int
    at: Index
    loops: frozenset[UOp]

    @staticmethod
    def of(node: UOp) -> _Place:
        return _Place(node.arg.output, node.src[3:], frozenset(s for s in node.src[2].src if s.op is Ops.RANGE))


class _Stores:
    def __init__(self, root: UOp, workers: Index, outputs: Sequence[Output]) -> None:
        self.workers, self.outputs = workers, outputs
        nodes = root.toposort()
        stores = [node for node in nodes if isinstance(node.arg, Destination)]
        self.last = {_Place.of(node): node for node in stores}
        self.values: dict[_Place, UOp] = {}
        cut_short = {node.src[1] for node in nodes if node.op is Ops.BREAK}
        self.boxes: dict[int, dict[_Place, Spans]] = {}  # for the outputs in which no element has two places
        for number, output in enumerate(outputs):
            places = [place for place in self.last if place.output == number]
            boxes = {place: box for place in places if (box := self._box(place, output.shape)) is not None}
            is_plain = (
                not any(node.arg == (number, True) for node in stores) and len(boxes) == len(places) <= MOST_BOXES
            )
            is_whole = all(place.loops.isdisjoint(cut_short) for place in places)
            if is_plain and is_whole and all(_lie_apart(*pair) for pair in combinations(boxes.values(), 2)):
                self.boxes[number] = boxes

    def _box(self, place: _Place, shape: Shape) -> Spans | None:
        """What the place runs through, if that is every element of a box, once."""
        counters, spans = {*self.workers, *place.loops}, []
        for at, length in zip(map(Affine.of, place.at), shape, strict=True):
            reach = 1
            for term, factor in sorted(at.terms.items(), key=lambda item: abs(item[1])):
                if term not in counters or term.src[0].op is not Ops.CONST or abs(factor) != reach:
                    return None
                counters.remove(term)
                reach *= term.extent
            if at.lowest < 0 or at.highest >= length:
                return None
            spans.append((at.lowest, at.highest + 1))
        return None if counters else tuple(spans)

    def left_out(self, number: int) -> int:
        """How many of an output's elements may go unwritten."""
        volumes = (math.prod(end - begin for begin, end in box) for box in self.boxes.get(number, {}).values())
        return math.prod(self.outputs[number].shape) - sum(volumes)

    def placement(self, number: int) -> Placement | None:
        is_sparse = 2 * self.left_out(number) > math.prod(self.outputs[number].shape)  # each element costs a worker
        if len(self.boxes.get(number, ())) != 1 or is_sparse:
            return None
        ((place, spans),) = self.boxes[number].items()
        terms = [Affine.of(at).terms for at in place.at]
        axes = {term: axis for axis, own in enumerate(terms) for term in own if own == {term: 1}}
        if place.loops or axes.keys() != set(self.workers):
            return None
        return Placement(self.values[place], spans, tuple(axes[worker] for worker in self.workers))

    def build(self, node: UOp, src: list[UOp]) -> UOp:
        if isinstance(node.arg, Destination):
            return self._stored(node, *src)
        if node.op in (Ops.GROUP, Ops.SINK, Ops.AFTER):
            src = [source for source in src if source is not _NOTHING]
            return (
                src[0]
                if node.op is Ops.GROUP and [each.op for each in src] in ([Ops.STORE], [Ops.END])
                else node.with_src(src)
            )
        return _NOTHING if node.op is Ops.END and src[0] is _NOTHING else node.with_src(src)

    def _stored(self, node: UOp, value: UOp, gate: UOp, order: UOp, *at: UOp) -> UOp:
        place, output = _Place.of(node), self.outputs[node.arg.output]
        memory = UOp(Ops.DEFINE_GLOBAL, dtypes.pointer(output.dtype, math.prod(output.shape)), arg=place.output)
        offset = offset_of(at, row_major_strides(output.shape))
        if place.output in self.boxes:
            value = self.values[place] = _overwritten(self.values.get(place, value.like(0)), gate, value)
            return memory.index(offset).store(value) if node is self.last[place] else _NOTHING
        for worker in self.workers:  # of workers that would all write to one element, the first does
            if worker not in offset.ranges | gate.ranges:
                gate = both(gate, worker < 1)
        address = memory.after(*(order.src if order.op is Ops.GROUP else [order]))
        address = (address if len(address.src) > 1 else memory).index(offset, None if gate is TRUE else gate)
        return address.store(address.load() + value if node.arg.adds else value)


def _overwritten(old: UOp, gate: UOp, new: UOp) -> UOp:
    if old.op is Ops.WHERE and gate is ~old.src[0]:  # the two arms of one branch
        return old.src[0].where(old.src[1], new)
    return new if gate is TRUE else gate.where(new, old)


def _lie_apart(first: Spans, second: Spans) -> bool:
    return any(one[1] <= other[0] or other[1] <= one[0] for one, other in zip(first, second, strict=True))
