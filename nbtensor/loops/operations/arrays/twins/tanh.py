"""NumPy's `tanh`, which has a polynomial for each of some intervals, and with AVX2 gathers each coefficient slowly.

The coefficients are read from NumPy's own library, and a sample from every interval confirms that they give its bits.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from nbtensor.ir import UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import Slot
from nbtensor.loops.operations.arrays.lanes import apart, magnitude, together

_SAMPLES = 12  # in each interval


class _Intervals(NamedTuple):
    """The first reaches down to zero, and the last up to infinity."""

    number: int
    lowest: float  # where the first would begin
    shift: int  # of a float's bits, which leaves the number of its interval
    coefficients: int

    def borders(self, dtype: np.dtype[Any]) -> Any:
        bits = np.array(self.lowest, dtype).view(f"i{dtype.itemsize}")
        return (bits + (np.arange(self.number + 1, dtype=bits.dtype) << self.shift)).view(dtype)


_INTERVALS = {8: _Intervals(16, 0.125, 51, 17), 4: _Intervals(32, 0.046875, 21, 7)}  # by the size of a float


@cache
def table_for(dtype: np.dtype[Any]) -> Any:
    """A row for each interval: its centre, and its coefficients from the lowest. None if they are not to be found."""
    borders = _INTERVALS[dtype.itemsize].borders(dtype)
    shares = (np.arange(_SAMPLES) + 0.5) ** 0.9 / _SAMPLES**0.9
    samples = (borders[:-1, None] + np.diff(borders)[:, None] * shares).astype(dtype)
    expected = np.tanh(samples).tolist()
    for table in _candidates(dtype, (borders[1:-2] + borders[2:-1]) / 2):
        rows = zip(table, samples, expected, strict=True)
        if np.isfinite(table).all() and all([_exactly(row, x) for x in xs] == ys for row, xs, ys in rows):
            return table
    return None


def _candidates(dtype: np.dtype[Any], centres: Any) -> Iterator[Any]:
    count, _, _, coefficients = _INTERVALS[dtype.itemsize]
    wanted, size = np.r_[0, centres, 0].astype(dtype).tobytes(), count * (1 + coefficients) * dtype.itemsize
    with (
        Path(_multiarray_umath.__file__).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as at,
    ):
        end = len(at) - size
        while (end := at.rfind(wanted, 0, end)) >= 0:
            yield np.frombuffer(at[end : end + size], dtype).reshape(-1, count).T.copy()


def _exactly(row: Any, x: Any) -> float:
    rest, total = Fraction(float(x - row[0])), 0.0
    for coefficient in row[:0:-1].tolist():
        total = float(row.dtype.type(float(Fraction(total) * rest + Fraction(coefficient))))
    return total


@cache
def _for_pairs(dtype: np.dtype[Any]) -> Any:
    """With the rows of any two intervals mingled, so that one load gives two lanes."""
    return np.stack(np.broadcast_arrays(table_for(dtype)[:, None], table_for(dtype)), -1)


def tanh(given: UOp) -> tuple[UOp, UOp]:
    """With whether it is sure, which is for all but huge values and NaN."""
    floats, dtype = given.dtype, given.dtype.scalar.numpy
    bits, intervals, table = dtypes.of(f"int{floats.bits}"), _INTERVALS[dtype.itemsize], _for_pairs(dtype)
    words, (first, *_, last, _) = bits.vector(floats.lanes), intervals.borders(dtype).view(bits.numpy).tolist()
    size = magnitude(given)
    is_sure = size < last + (16 << intervals.shift)
    numbers = apart((size.maximum(first).minimum(last) - first) >> intervals.shift)
    sizes, address = apart(is_sure.where(size, 0).bitcast(floats)), code.symbol(f"tanh.{dtype}", table.ctypes.data)
    pairs = range(0, floats.lanes, 2)
    rows = [address + code.word(numbers[at] * table.strides[0] + numbers[at + 1] * table.strides[1]) for at in pairs]

    def column(number: int) -> list[UOp]:
        return [code.load(floats.vector(2), row, number * table.strides[2], "tables") for row in rows]

    rests = [together(sizes[at : at + 2]) - centre for at, centre in zip(pairs, column(0), strict=True)]
    totals = column(intervals.coefficients)
    for number in range(intervals.coefficients - 1, 0, -1):  # in step, as each product waits for the one before
        totals = [Slot(each).get() for each in map(UOp.mulacc, totals, rests, column(number))]
    found = together([lane for each in totals for lane in apart(each)])
    return (found.bitcast(words) | given.bitcast(words) ^ size).bitcast(floats), is_sure
