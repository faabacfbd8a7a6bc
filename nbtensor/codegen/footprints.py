"""Work out which memory each task of a kernel may read and write.

In: a phase's loops, and the values of its indices that are known before the launch. Out: for each access, a stretch
of its buffer for each task. A stretch may be too long, but never too short.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbtensor.codegen.grid import Grid
from nbtensor.codegen.nest import Nest, memory_of
from nbtensor.codegen.program import Phase
from nbtensor.ir import AxisKind, Ops, UOp, dtypes

Bounds = NDArray[np.float64]  # the lowest values, and the highest, with a column for each task


class Footprint(NamedTuple):
    buffer: int
    is_written: bool
    starts: Bounds  # in bytes
    ends: Bounds


def footprints_of(phase: Phase, known: Mapping[int, int]) -> list[Footprint] | None:
    """None if it has target text, which may touch anything. `known` has the values of some variables, by slot."""
    nest = Nest(phase.loops)
    if nest.having(Ops.CUSTOM, Ops.CUSTOMI):
        return None
    ranges, found = _Ranges(Grid(nest, AxisKind.THREAD), phase.tasks, known), list[Footprint]()
    for access in (*nest.stores, *nest.loads):
        memory, (lowest, highest) = memory_of(access), ranges.of(access.src[0].src[1])
        size = memory.pointer.element.itemsize
        new = Footprint(memory.arg, access.op is Ops.STORE, lowest * size, (highest + 1) * size)
        for old in [each for each in found if _is_beside(each, new)]:
            found = [each for each in found if each is not old]
            new = new._replace(starts=np.minimum(old.starts, new.starts), ends=np.maximum(old.ends, new.ends))
        found.append(new)
    return found


def _is_beside(first: Footprint, second: Footprint) -> bool:
    return first[:2] == second[:2] and bool(((first.starts <= second.ends) & (second.starts <= first.ends)).all())


class _Ranges:
    """Interval arithmetic on indices, for all tasks at once."""

    def __init__(self, grid: Grid, tasks: int, known: Mapping[int, int]) -> None:
        self.known, self.ones = known, np.ones(tasks)
        self.found: dict[UOp, Bounds] = {grid.number: np.tile(np.arange(float(tasks)), (2, 1))}
        for dimension in grid.dimensions:
            self.found |= dict.fromkeys(dimension.loops, self.of(dimension.position))

    def of(self, index: UOp) -> Bounds:
        for node in UOp.sink(index).toposort(lambda node: node not in self.found and _is_followed(node))[:-1]:
            self.found[node] = self._computed(node)
        return self.found[index] if index in self.found else self._between(index.lowest, index.highest)

    def _between(self, lowest: float, highest: float) -> Bounds:
        return np.outer([float(lowest), float(highest)], self.ones)

    def _computed(self, node: UOp) -> Bounds:
        match node.op, [*map(self.of, node.src)]:
            case Ops.DEFINE_VAR, [] if node.slot in self.known:
                return self._between(self.known[node.slot], self.known[node.slot])
            case Ops.RANGE, [length]:
                return np.maximum(length - 1, 0) * [[0], [1]]
            case Ops.ADD, [left, right]:
                return left + right
            case Ops.SUB, [left, right]:
                return left - right[::-1]
            case Ops.NEG, [operand]:
                return -operand[::-1]
            case Ops.MUL, [left, right]:
                return np.sort(np.concatenate([left * right, left * right[::-1]]), axis=0)[::3]
            case Ops.MAX, [left, right]:
                return np.maximum(left, right)
            case Ops.MATH, [left, right] if node.arg == "minimum":
                return np.minimum(left, right)
            case Ops.IDIV, [left, right] if left.min() >= 0 < right.min():
                return left // right[::-1]
            case Ops.MOD, [left, right] if left.min() >= 0 < right.min() == right.max():
                return np.where(np.equal(*left // right), left % right, (right - 1) * [[0], [1]])
            case Ops.CMPLT, [left, right]:
                return (left[::-1] < right).astype(np.float64)
            case Ops.WHERE, [holds, chosen, other]:
                either = np.stack([np.minimum(chosen[0], other[0]), np.maximum(chosen[1], other[1])])
                return np.where(holds[0], chosen, np.where(holds[1], either, other))
        return self._between(node.lowest, node.highest)


def _is_followed(node: UOp) -> bool:
    """Any other value has the bounds that its type and its sources give it in every task."""
    if node.op is Ops.CMPLT:
        return node.src[0].dtype is dtypes.index
    return node.dtype is dtypes.index and node.op not in (Ops.CAST, Ops.LOAD, Ops.REDUCE, Ops.SCAN)
