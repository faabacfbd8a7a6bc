"""Decide whether a window that is written in place can join a kernel that runs later, and so share its pass.

A wrong guess about what a value reads costs only a copy, as `memory.py` goes by the finished kernels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nbtensor.ir import UOp
from nbtensor.ir.ops import POINTWISE, VIEWS
from nbtensor.schedule.indexing import ZERO, is_assigned, offset_of
from nbtensor.schedule.kernel import MOST_OPERATIONS, MOST_WRITES, Element, Kernel, Loops, Write, element_of
from nbtensor.schedule.needs import Needs
from nbtensor.schedule.updates import Updates, are_apart, covers, interleave


@dataclass
class Joining:
    """It looks on while fusion fills these."""

    updates: Updates
    kernels: Sequence[Kernel]
    needs: Mapping[UOp, Needs]
    folds: Mapping[UOp, frozenset[UOp]]

    def is_written_over(self, assign: UOp, needs: Needs, kernel: Kernel, write: Write) -> bool:
        """Whether the next write replaces the whole window, and can compute what it takes from it."""
        values = [kernel.operands(Element(assign, at))[0] for _, at in needs if is_assigned(assign, at)]
        is_covered = any(covers(window, assign) for window in write.windows)
        return is_covered and len(values) <= 1 and all(self._may_wait(value, kernel) for value in values)

    def fits_beside(self, assign: UOp, kernel: Kernel, write: Write) -> bool:
        """Whether the next write to the same array can take this window on."""
        return (
            self.updates.is_in_place(assign, is_stored=True)
            and all(are_apart(window, assign) for window in write.windows)
            and self._has_room(assign, kernel, write.loops)
            and (interleave(write.windows[-1], assign) or self._shares_work(assign.src[1], kernel))
            and self._harms_nothing(assign, kernel)
        )

    def fits_in(self, assign: UOp, needs: Needs, kernel: Kernel) -> bool:
        """Whether a kernel that writes other arrays can take it on."""
        return (
            self._has_room(assign, kernel, kernel.loops)
            and all(is_assigned(assign, at) is not None for user, at in needs if user is kernel)
            and all(self.updates.firsts.get(old) is not self.updates.firsts[assign] for old in kernel.updated)
            and self._shares_work(assign.src[1], kernel)
            and self._harms_nothing(assign, kernel)
        )

    def _has_room(self, assign: UOp, kernel: Kernel, loops: Loops) -> bool:
        is_full = sum(len(write.places) for write in kernel.writes) >= MOST_WRITES
        is_full |= kernel.operations > MOST_OPERATIONS // 4 or len(kernel.counters) > len(loops)
        if is_full or lengths_of(assign) != tuple(loop.extent for loop in loops) or self.folds[assign.src[1]]:
            return False
        return not (self.updates.is_swept(assign) or self.updates.needs_a_copy(assign))

    def _shares_work(self, value: UOp, kernel: Kernel) -> bool:
        nodes = value.toposort(lambda node: node.op in POINTWISE or node.op in VIEWS)
        wanted = (self.needs.get(node, ()) for node in nodes if node.op in POINTWISE and node.size >= value.size)
        return any(user is kernel for needs in wanted for user, _ in needs)

    def _may_wait(self, value: Element, kernel: Kernel) -> bool:
        """Whether what it reads is still there when the kernel runs."""
        return all(
            self.updates.outlasts(value, write.windows, write.places if each is kernel else ())
            for each in self.kernels[kernel.number :]
            for write in each.writes
            if write.windows
        )

    def _harms_nothing(self, assign: UOp, kernel: Kernel) -> bool:
        """Whether its value may wait, and nothing that the kernel computes reads the window in another pass."""
        offset, value = place_in(assign, kernel.loops)
        values = (value, *(each for write in kernel.writes for each in write.places.values()))
        return self._may_wait(value, kernel) and all(self.updates.outlasts(each, [assign], [offset]) for each in values)


def lengths_of(assign: UOp) -> tuple[int, ...]:
    """Those of loops that follow the window through memory."""
    return tuple(assign.arg.shape[axis] for axis in _moving_axes(assign))


def place_in(assign: UOp, loops: Loops) -> tuple[UOp, Element]:
    """Where a pass of such loops writes, and what."""
    (shape, strides, start), counters = assign.arg, dict(zip(_moving_axes(assign), loops, strict=True))
    index = tuple(counters.get(axis, ZERO) for axis in range(len(shape)))
    return offset_of(index, strides, start), element_of(assign.src[1], index)


def _moving_axes(assign: UOp) -> list[int]:
    shape, strides, _ = assign.arg
    return sorted((axis for axis, length in enumerate(shape) if length > 1), key=lambda axis: -abs(strides[axis]))
