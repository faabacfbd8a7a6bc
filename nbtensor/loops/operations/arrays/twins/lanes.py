"""Vectors and their lanes. They meet in memory that LLVM then does without."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.loops import code


def apart(vector: UOp) -> list[UOp]:
    dtype, count = vector.dtype.scalar, vector.dtype.lanes
    code.store(vector, place := code.on_stack(count * dtype.itemsize), 0, "stack")
    return [code.load(dtype, place, lane * dtype.itemsize, "stack") for lane in range(count)]


def joined(join: Callable[[UOp, UOp], UOp], vector: UOp) -> UOp:
    """Neighbours first."""
    parts = apart(vector)
    while len(parts) > 1:
        parts = [*parts[2:], join(parts[0], parts[1])]
    return parts[0]


def together(values: Sequence[UOp]) -> UOp:
    dtype = values[0].dtype
    place = code.on_stack(len(values) * dtype.itemsize)
    for lane, value in enumerate(values):
        code.store(value, place, lane * dtype.itemsize, "stack")
    return code.load(dtype.vector(len(values)), place, 0, "stack")


def as_bits(truths: UOp) -> UOp:
    """A word, whose lowest bit is the first lane."""
    return code.word(UOp(Ops.BITCAST, dtypes.of(f"uint{truths.dtype.lanes}"), (truths,)))
