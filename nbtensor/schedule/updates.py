"""Decide how each write to part of an array is done.

Either a kernel of its own writes only the window, in place. Or the new version is a choice between two values at every
element, which fuses with the work around it, but computes both and touches the whole array.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Sequence

from nbtensor.ir import Ops, UOp
from nbtensor.ir.ops import POINTWISE, VIEWS
from nbtensor.schedule.components import MOST_COMPONENTS, component_axes
from nbtensor.schedule.indexing import Index, box_of, offset_of, reshaped, through
from nbtensor.schedule.kernel import Element, Kernel, element_of

MOST_CHOICES = 8  # small writes to one array that are fused before they go to memory one by one
WORTH_A_KERNEL = 16_384  # elements
MOST_FOLLOWED = 256  # elements of a value, in the search for where it reads
LINE_BYTES = 64


class Updates:
    def __init__(self, order: Sequence[UOp], overwritten: Container[int | None]) -> None:
        """`order` has a graph's nodes, sources first, and `overwritten` the slots that it stores to."""
        self.position = {node: position for position, node in enumerate(order)}
        self.components = component_axes(order)
        self.versions: Counter[UOp] = Counter()
        self.at_home = {node for node in order if node.op is Ops.BUFFER and node.slot in overwritten}
        self.firsts = {node: node for node in self.at_home}  # for each version of an array, the first
        for node in order:
            if node.op is Ops.ASSIGN:
                self.versions[node] = self.versions[old := _viewed(node.src[0])] + 1
                self.firsts[node] = self.firsts.setdefault(old, old) if old.shape else node
                if old in self.at_home and (_is_small(node) or not self._reads_elsewhere(node)):
                    self.at_home.add(node)
                    self.components.pop(node, None)
        self.families: dict[UOp, set[UOp]] = {}
        for version, first in self.firsts.items():
            self.families.setdefault(first, set()).add(version)
        self.arrays_read: dict[UOp, frozenset[UOp]] = {}  # of those with versions, each by its first
        for node in order:
            own = frozenset([self.firsts[node]] if node in self.firsts else [])
            self.arrays_read[node] = own.union(*[self.arrays_read.get(source, own) for source in node.src])

    def is_in_place(self, assign: UOp, *, is_stored: bool) -> bool:
        window = assign.arg
        if assign in self.at_home or box_of(window, assign.shape) is None:
            return True
        if assign in self.components or not _is_small(assign):
            return False
        is_block = is_stored and math.prod(window.shape) >= WORTH_A_KERNEL and 1 in window.strides
        return is_block or self.is_swept(assign) or self.versions[assign] > MOST_CHOICES or self._reads_itself(assign)

    def is_swept(self, assign: UOp) -> bool:
        """Whether it is one of many, as in a loop over the levels of a grid. Their kernels are best kept alike."""
        return len(self.families[self.firsts[assign]]) > MOST_COMPONENTS

    def needs_a_copy(self, assign: UOp) -> bool:
        """Whether the value is best stored before it is written. Otherwise the whole array would be."""
        return _is_small(assign) and self._reads_elsewhere(assign)

    def outlasts(self, value: Element, windows: Sequence[UOp], own: Container[UOp]) -> bool:
        """Whether writing those windows of one array leaves what the value reads, but for the offsets in `own`."""
        first = self.firsts[windows[0]]
        versions = self.families[first]

        def may_read(node: UOp) -> bool:
            return first in self.arrays_read.get(node, ()) and node not in versions and node not in self.at_home

        return _keeps_clear(value, value.node.toposort(may_read), versions, windows, own)

    def _since(self, assign: UOp) -> list[UOp]:
        """The nodes of the value that may read the old version. Another array that is at home is only loaded."""
        old = _viewed(assign.src[0])

        def may_read(node: UOp) -> bool:
            return self.position.get(node, -1) >= self.position[old] and (node is old or node not in self.at_home)

        return assign.src[1].toposort(may_read)

    def _reads_itself(self, assign: UOp) -> bool:
        old = _viewed(assign.src[0])
        return old.op is not Ops.CONST and old in self._since(assign)

    def _reads_elsewhere(self, assign: UOp) -> bool:
        """Whether an element's value may take another element of the window."""
        window, index = assign.arg, Kernel(-1).counters_for(assign.arg.shape)
        own, old = offset_of(index, window.strides, window.offset), _viewed(assign.src[0])
        versions = [old] if old.op is not Ops.CONST else []
        return not _keeps_clear(element_of(assign.src[1], index), self._since(assign), versions, [assign], [own])


def _keeps_clear(
    value: Element, nodes: Sequence[UOp], versions: Container[UOp], windows: Sequence[UOp], own: Container[UOp]
) -> bool:
    """Whether the value is known to read an array only outside some windows, or at the offsets in `own`."""

    def is_clear(offset: UOp) -> bool:
        return all(misses(window, offset) for window in windows)

    readers: set[UOp] = set()
    for node in nodes:
        if any(source in readers or source in versions for source in node.src):
            is_slice = node.op in (Ops.SHRINK, Ops.STRIDED) and _viewed(node) in versions
            if not (is_slice and is_clear(_offset_in_base(node, Kernel(-1).counters_for(node.shape)))):
                readers.add(node)
    waiting, seen, kernel = [value], set[Element](), Kernel(-1)
    while waiting:
        node, at = element = waiting.pop()
        if node in versions:
            if (offset := _offset_in_base(node, at)) not in own and not is_clear(offset):
                return False
        elif node in readers and element not in seen:
            if not _is_elementwise(node) or len(seen) > MOST_FOLLOWED:
                return False
            seen.add(element)
            waiting += kernel.operands(element)
    return True


def _offset_in_base(node: UOp, index: Index) -> UOp:
    while node.op in VIEWS:
        node, index = node.src[0], through(node, index)
    return reshaped(index, node.shape, (node.size,))[0]


def covers(newer: UOp, older: UOp) -> bool:
    """Whether one ASSIGN's window holds all of another's."""
    axes = _spans(newer, older)
    return bool(axes) and all(outer[0] <= inner[0] and inner[1] <= outer[1] for outer, inner in axes)


def are_apart(first: UOp, second: UOp) -> bool:
    return any(one[1] <= other[0] or other[1] <= one[0] for one, other in _spans(first, second))


def interleave(first: UOp, second: UOp) -> bool:
    """Whether two windows lie in the same cache lines."""
    distance: int = abs(first.arg.offset - second.arg.offset)
    return distance * first.dtype.itemsize < LINE_BYTES


def _spans(first: UOp, second: UOp) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Those of two windows along each axis. There are none unless both are boxes in one shape."""
    one, other = box_of(first.arg, first.shape), box_of(second.arg, second.shape)
    return list(zip(one.spans, other.spans, strict=True)) if one and other and one.shape == other.shape else []


def misses(assign: UOp, offset: UOp) -> bool:
    """Whether an offset into the array always lies outside the window."""
    box = box_of(assign.arg, assign.shape)
    return box is not None and box.holds(reshaped((offset,), (assign.size,), box.shape)) is False


def _is_elementwise(node: UOp) -> bool:
    """Whether an element takes one element of each source."""
    return (
        box_of(node.arg, node.shape) is not None if node.op is Ops.ASSIGN else node.op in VIEWS or node.op in POINTWISE
    )


def _is_small(assign: UOp) -> bool:
    return 4 * math.prod(assign.arg.shape) < assign.size


def _viewed(node: UOp) -> UOp:
    while node.op in VIEWS:
        node = node.src[0]
    return node
