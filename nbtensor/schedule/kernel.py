"""A kernel while it is being put together: its loops, the elements that it computes, and the arrays that it touches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir.args import Shape, row_major_strides
from nbtensor.ir.ops import POINTWISE, VIEWS
from nbtensor.schedule.components import written_out
from nbtensor.schedule.handwritten import Instance, expression_of, position_of
from nbtensor.schedule.indexing import ZERO, Index, box_of, is_assigned, offset_of, reshaped, through

Loops = tuple[UOp, ...]

MOST_OPERATIONS = 800  # in one kernel; beyond this, LLVM's time grows faster than the code
MOST_WRITES = 12

_LETTERS = "ijklmnpqrstuvw"


class Element(NamedTuple):
    """One element of a tensor node, chosen by loop counters."""

    node: UOp
    at: Index


@dataclass(eq=False)
class Array:
    """A tensor node whose value is in memory."""

    node: UOp
    order: tuple[int, ...]  # its axes, from the slowest in memory to the fastest
    home: int | None = None  # the buffer in which it has to end up

    @staticmethod
    def row_major(node: UOp, home: int | None = None) -> Array:
        return Array(node, tuple(range(len(node.shape))), home)

    @property
    def memory_shape(self) -> Shape:
        return tuple(self.node.shape[axis] for axis in self.order)

    def index(self, in_memory_order: Index) -> Index:
        return tuple(in_memory_order[self.order.index(axis)] for axis in range(len(self.order)))

    def offset(self, index: Index) -> UOp:
        return offset_of(tuple(index[axis] for axis in self.order), row_major_strides(self.memory_shape))


@dataclass(eq=False)
class Write:
    array: Array
    places: dict[UOp, Element]  # what each pass of the loops stores, by its offset
    loops: Loops
    reason: str
    old: UOp | None = None  # the older version of the array, if only some windows of that are written
    windows: list[UOp] = field(default_factory=list)  # their ASSIGNs; no two overlap


@dataclass(eq=False)
class Kernel:
    number: int  # kernels are made from the results backward, so the highest runs first
    loops: Loops = ()  # those around its writes, outermost first
    counters: list[UOp] = field(default_factory=list)  # those and the reductions' loops
    writes: list[Write] = field(default_factory=list)
    computed: dict[Element, list[Element]] = field(default_factory=dict)  # each with its operands, consumers first
    loaded: dict[Element, Array] = field(default_factory=dict)
    lookups: list[Element] = field(default_factory=list)  # what stand-ins take the place of, such as indices from data
    instances: dict[tuple[object, ...], Instance] = field(default_factory=dict)  # of hand-written kernels
    expressions: dict[Element, UOp] = field(default_factory=dict)  # the elements that those give
    serials: Iterator[int] = field(default_factory=count)  # for their loops and variables
    names: Iterator[int] = field(default_factory=count)  # for its counters
    takes_more: bool = True  # whether other arrays may be written in its loops
    has_contraction: bool = False
    operations: int = 0  # the elements that it computes, other than by moving one

    @property
    def updated(self) -> list[UOp]:
        return [write.old for write in self.writes if write.old is not None]

    def add(self, element: Element, operands: list[Element]) -> None:
        if element not in self.computed:
            self.operations += bool(element.at) and (element.node.op in POINTWISE or len(operands) > 1)
        self.computed[element] = operands

    def can_write_out(self, counter: UOp) -> bool:
        """Whether that is a loop around its writes, and nothing else."""
        folds = (operands[0].at for (node, _), operands in self.computed.items() if node.op is Ops.REDUCE_AXIS)
        is_plain = self.takes_more and not self.lookups and not self.instances
        return is_plain and counter in self.loops and all(counter not in at.ranges for index in folds for at in index)

    def write_out(self, counter: UOp) -> None:
        """Replaces a loop by a copy of its work for each pass."""

        def copies(element: Element) -> list[Element]:
            return [Element(element.node, index) for index in written_out(element.at, counter)]

        computed, self.computed, self.operations = self.computed, {}, 0
        for element, operands in computed.items():
            for copy, *sources in zip(copies(element), *map(copies, operands), strict=True):
                self.add(copy, sources)
        self.loaded = {copy: array for element, array in self.loaded.items() for copy in copies(element)}
        for write in self.writes:
            write.places = {
                offset: copy
                for place, value in write.places.items()
                for (offset,), copy in zip(written_out((place,), counter), copies(value), strict=True)
            }
            write.loops = without(write.loops, counter)
        self.loops = without(self.loops, counter)
        self.counters.remove(counter)

    def counters_for(self, shape: Shape, preferred: Iterable[UOp] = (), taken: Iterable[UOp] = ()) -> Index:
        """A counter for each axis. Loops of equal length share one where they can, and so share their elements."""
        usable = set(self.counters).difference(taken)
        free = [counter for counter in dict.fromkeys((*preferred, *self.counters)) if counter in usable]
        index = []
        for length in shape:
            counter = ZERO if length == 1 else next((each for each in free if each.extent == length), None)
            if counter is None:
                repeats, letter = divmod(next(self.names), len(_LETTERS))
                self.counters.append(counter := UOp.range(_LETTERS[letter] * (repeats + 1), length))
            elif counter is not ZERO:
                free.remove(counter)
            index.append(counter)
        return tuple(index)

    def operands(self, element: Element, folded: Index = ()) -> list[Element]:
        """What an element is computed from. A reduction is given the counters of the axes that it folds."""
        node, index = element
        if node.op in VIEWS:
            return [Element(node.src[0], through(node, index))]
        if node.op is Ops.REDUCE_AXIS:
            counters = dict(zip(node.arg[1], folded, strict=True))
            return [Element(node.src[0], tuple(counters.get(axis, at) for axis, at in enumerate(index)))]
        if node.op is Ops.ASSIGN and (box := box_of(node.arg, node.shape)) is not None:
            position = box.position(reshaped(index, node.shape, box.shape))
            sides = [Element(node.src[0], index), element_of(node.src[1], position)]
            return sides if (is_new := is_assigned(node, index)) is None else [sides[is_new]]
        if node.op is Ops.GATHER:
            source, rank = node.src[0], len(node.src[1].shape)
            indices = [Element(at, index[:rank]) for at in node.src[1:]]
            found = [self._lookup(at, length) for at, length in zip(indices, source.shape, strict=False)]
            return [Element(source, (*found, *index[rank:])), *indices]
        if node.op is Ops.CUSTOM_KERNEL:
            position = position_of(node, index)
            fresh = Instance(node, position, self.serials, lambda *read: self._stand_in(Element(*read), read[0].dtype))
            instance = self.instances.setdefault((node.arg.kernel, node.src, position), fresh)
            self.expressions[element], reads = expression_of(node, index, instance)
            return [Element(*read) for read in reads]
        return [element_of(source, index) for source in node.src]

    def _lookup(self, element: Element, length: int) -> UOp:
        return self._stand_in(element, dtypes.index).maximum(0).minimum(length - 1) if length > 1 else ZERO

    def _stand_in(self, element: Element, dtype: DType) -> UOp:
        """For an element whose own computation is not yet known."""
        self.lookups.append(element)
        return UOp(Ops.NOOP, dtype, element.at, len(self.lookups) - 1)


def element_of(node: UOp, index: Index) -> Element:
    """Scalars broadcast."""
    return Element(node, index if node.shape else ())


def without(loops: Loops, counter: UOp) -> Loops:
    return tuple(loop for loop in loops if loop is not counter)


def loops_of(index: Iterable[UOp]) -> Loops:
    return tuple(at for at in index if at is not ZERO)
