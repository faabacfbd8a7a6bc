"""Vectors and their lanes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import TypeVar

from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.values.arrays import ELEMENTS

Item = TypeVar("Item")

VECTOR = 32  # bytes


def apart(vector: UOp) -> list[UOp]:
    lanes = range(vector.dtype.lanes)
    return [UOp(Ops.GEP, vector.dtype.scalar, (vector,), (lane,)) for lane in lanes] if len(lanes) > 1 else [vector]


def joined(join: Callable[[UOp, UOp], UOp], vector: UOp) -> UOp:
    """Neighbours first."""
    parts = apart(vector)
    while len(parts) > 1:
        parts = [*parts[2:], join(parts[0], parts[1])]
    return parts[0]


def together(values: Sequence[UOp]) -> UOp:
    sources = tuple(values if len(set(values)) > 1 else values[:1])
    return UOp(Ops.VECTORIZE, values[0].dtype.vector(len(values)), sources) if len(values) > 1 else values[0]


def in_vectors(items: Sequence[Item], dtype: DType) -> Iterator[Sequence[Item]]:
    """The last are shorter, so that no lane is idle and raises flags of its own."""
    while items:
        count = 1 << min(len(items), VECTOR // dtype.itemsize).bit_length() - 1
        yield items[:count]
        items = items[count:]


def loaded(dtype: DType, start: UOp, offsets: Sequence[int]) -> UOp:
    """The elements that lie so many bytes from the start."""
    if all(later - earlier == dtype.itemsize for earlier, later in pairwise(offsets)):
        return code.load(dtype.vector(len(offsets)), start, offsets[0], ELEMENTS)
    found = {offset: code.load(dtype, start, offset, ELEMENTS) for offset in dict.fromkeys(offsets)}
    return together([found[offset] for offset in offsets])


def is_any_negative(integers: Iterable[UOp]) -> UOp:
    """In any lane. They may differ in width."""
    alike: dict[DType, UOp] = {}
    for each in integers:
        alike[each.dtype] = alike[each.dtype] | each if each.dtype in alike else each
    return reduce(operator.or_, (joined(operator.or_, each) for each in alike.values())) < 0


def as_bits(truths: UOp) -> UOp:
    """A word, whose lowest bit is the first lane."""
    return code.word(UOp(Ops.BITCAST, dtypes.of(f"uint{truths.dtype.lanes}"), (truths,)))


def magnitude(floats: UOp) -> UOp:
    """Their bits, without the sign."""
    bits = dtypes.of(f"int{floats.dtype.bits}")
    return floats.bitcast(bits.vector(floats.dtype.lanes)) & int(bits.limits[1])
