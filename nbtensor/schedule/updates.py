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
from nbtensor.schedule.indexing import box_of, offset_of, reshaped
from nbtensor.schedule.kernel import Element, Kernel, element_of

MOST_CHOICES = 8  # small writes to one array that are fused before they go to memory one by one
WORTH_A_KERNEL = 16_384  # elements
MOST_FOLLOWED = 256  # elements of a value, in the search for where it reads


class Updates:
    def __init__(self, order: Sequence[UOp], overwritten: Container[int | None]) -> None:
        """`order` has a graph's nodes, sources first, and `overwritten` the slots that it stores to."""
        self.position = {node: position for position, node in enumerate(order)}
        self.versions: Counter[UOp] = Counter()
        self.at_home = {node for node in order if node.op is Ops.BUFFER and node.slot in overwritten}
        for node in order:
            if node.op is Ops.ASSIGN:
                self.versions[node] = self.versions[old := _viewed(node.src[0])] + 1
                if old in self.at_home and (_is_small(node) or not self._reads_elsewhere(node)):
                    self.at_home.add(node)

    def is_in_place(self, assign: UOp, *, is_stored: bool) -> bool:
        window = assign.arg
        if assign in self.at_home or box_of(window, assign.shape) is None:
            return True
        is_block = is_stored and math.prod(window.shape) >= WORTH_A_KERNEL and 1 in window.strides
        return _is_small(assign) and (is_block or self.versions[assign] > MOST_CHOICES or self._reads_itself(assign))

    def needs_a_copy(self, assign: UOp) -> bool:
        """Whether the value is best stored before it is written. Otherwise the whole array would be."""
        return _is_small(assign) and self._reads_elsewhere(assign)

    def _reads_itself(self, assign: UOp) -> bool:
        return bool(self._readers(assign))

    def _readers(self, assign: UOp) -> set[UOp]:
        """The old version, and what the value computes from it. None if the value does not read it."""
        old, value = _viewed(assign.src[0]), assign.src[1]
        readers: set[UOp] = set()
        for node in value.toposort(lambda node: self.position.get(node, -1) >= self.position[old]):
            if (node is old and old.op is not Ops.CONST) or not readers.isdisjoint(node.src):
                readers.add(node)
        return readers

    def _reads_elsewhere(self, assign: UOp) -> bool:
        """Whether an element's value may take another element of the window."""
        window, old, readers, kernel = assign.arg, _viewed(assign.src[0]), self._readers(assign), Kernel(-1)
        index = kernel.counters_for(window.shape)
        own, seen = offset_of(index, window.strides, window.offset), set[Element]()
        waiting = [element_of(assign.src[1], index)] if readers else []
        while waiting:
            node, at = element = waiting.pop()
            if node is old:
                (offset,) = reshaped(at, old.shape, (old.size,))
                if offset is not own and not misses(assign, offset):
                    return True
            elif not _is_elementwise(node) or len(seen) > MOST_FOLLOWED:
                return True
            elif element not in seen:
                seen.add(element)
                waiting += (operand for operand in kernel.operands(element) if operand.node in readers)
        return False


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
