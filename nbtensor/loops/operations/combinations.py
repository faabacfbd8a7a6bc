"""The iterators of `itertools`, and `np.ndindex`. Each item is worked out from its number."""

from __future__ import annotations

import itertools

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, WORD, all_of
from nbtensor.loops.iterators import onwards
from nbtensor.loops.operations import building, iteration
from nbtensor.loops.operations.arrays.indexing import parts_of
from nbtensor.loops.operations.iteration import ITEMS_OF_MADE, Items, items_of
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import Number, Origin, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Made, Tuple, new_tuple

_LONGEST = 1 << 20  # of a factor
_MOST_FACTORS = 6


def _unchanging(value: Value, position: int) -> Value:
    """These iterators read their arguments at once."""
    is_fixed = isinstance(value, Tuple | Text) or (isinstance(value, Made) and value.maker is range)
    return value if is_fixed else here().within(position, lambda: building.list_of(value))


def _indexed(value: Value, factors: int) -> tuple[Items, UOp]:
    items, longest = items_of(value), min(_LONGEST, 1 << 60 // factors)
    count = iteration.length_of(value) if isinstance(value, iteration.Sequence) else items.count
    assert count is not None
    require(count <= longest)
    return items, code.bounded(count, 0, longest)


@does(itertools.product)
def _product(*parts: Value, repeat: Number | None = None) -> Value:
    times = repeat.literal if repeat else 1
    if type(times) is not int or not 0 < len(parts) * times <= _MOST_FACTORS:
        raise UnsupportedError("this product")
    return Made(tuple(map(_unchanging, parts, itertools.count())) * times, itertools.product)


@does(itertools.count)
def _count(start: Number | None = None) -> Value:
    if start and (start.origin is not Origin.PYTHON or not start.dtype.is_int):
        raise UnsupportedError("count")
    return Made((natively(range, start or number(0), number(1 << 60)), number(0)), onwards)


@does(np.ndindex)
def _indices(*shape: Number | Tuple) -> Value:
    lengths = [as_index(part) for each in shape for part in parts_of(each)]
    require(all_of(*(length >= 0 for length in lengths)))
    return _product(*(natively(range, number(length)) for length in lengths))


def _items_of_product(value: Made) -> Items:
    factors = [_indexed(part, len(value.items)) for part in value.items]

    def at(index: UOp) -> Value:
        items = []
        for factor, count in reversed(factors):
            divisor = count.maximum(1)
            items.append(factor.at(code.bounded(index.alu(Ops.MOD, divisor), 0, _LONGEST)))
            index = index.alu(Ops.IDIV, divisor)
        return new_tuple(*reversed(items))

    return Items(value, at, code.product(count for _, count in factors))


@does(itertools.combinations)
def _combinations(items: Value, size: Number, /) -> Value:
    if size.literal != 2 or not size.dtype.is_int:
        raise UnsupportedError("combinations of more than two")
    return Made((_unchanging(items, 0), size), itertools.combinations)


def _items_of_pairs(value: Made) -> Items:
    items, length = _indexed(value.items[0], 2)
    count = code.bounded(length * (length - 1) >> 1, 0, _LONGEST**2)

    def at(index: UOp) -> Value:
        back = count - 1 - index  # counted from the end, the rows have 1, 2, 3... pairs
        row = ((back * 8 + 1).cast(DOUBLE).sqrt().cast(WORD) - 1) >> 1
        pair = length - 2 - row, length - 1 - (back - (row * (row + 1) >> 1))
        return new_tuple(*(items.at(code.bounded(each, 0, _LONGEST)) for each in pair))

    return Items(value, at, count)


ITEMS_OF_MADE.update({itertools.product: _items_of_product, itertools.combinations: _items_of_pairs})
