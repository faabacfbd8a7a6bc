"""Searches in a sorted vector, and interpolation. Each is a binary search with no branch, so many run side by side."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.table.definition import Definition, Guarded, defines
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, call, promoted

LONGEST_FOR_EACH = 8  # elements of the vector for each one that is sought; NumPy does not check their order


def element(vector: Value, position: Value) -> Value:
    return Value(vector.node.gather(position.cast(np.int64).node))


def rank_among(vector: Value, sought: Value, side: str) -> Value:
    """`np.searchsorted`, for a vector that is in order and has no NaN."""
    vector, sought = promoted(Value(*vector.parts), Value(*sought.parts))

    def passes(position: Value) -> Value:
        return ~(sought <= element(vector, position) if side == "left" else sought < element(vector, position))

    rank, length = Scalar(np.int64(0)).expand(sought.shape), vector.size
    while length > 1:
        further, length = rank + length // 2, length - length // 2
        rank = passes(further - 1).where(further, rank)
    return rank + passes(rank)


def _disorder(vector: Value, sought: Value) -> Value:
    if vector.ndim != 1 or vector.is_complex or sought.is_complex or np.float16 in (vector.dtype, sought.dtype):
        raise UnsupportedError("it is compiled for a vector of real numbers, other than float16")
    if not sought.ndim or vector.size < 2 or vector.size > LONGEST_FOR_EACH * max(sought.size, 64):
        raise UnsupportedError("so few are sought that NumPy's own routine is the fastest", False)
    return ~(vector.cut(0, 0, vector.size - 1) <= vector.cut(0, 1, vector.size))


_DISORDERED = "the vector is out of order, or holds a NaN"


@defines(np.searchsorted, np.ndarray.searchsorted, asks_numpy=False, limits="`sorter`; a vector out of order")
def searchsorted(a: Value, v: Value, side: str = "left") -> Any:
    if side not in ("left", "right"):
        raise ValueError("there is no such side")
    refused = _disorder(a, v)
    return Guarded(rank_among(a, v, side), refused, _DISORDERED)


@defines(np.digitize, asks_numpy=False, limits="bins that decrease")
def digitize(x: Value, bins: Value, right: bool = False) -> Any:
    refused = _disorder(bins, x)
    return Guarded(rank_among(bins, x, "left" if right else "right"), refused, "the bins do not increase")


@defines(np.interp, asks_numpy=False, limits="`period`; complex or infinite values; points out of order")
def interp(x: Value, xp: Value, fp: Value, left: Value | None = None, right: Value | None = None) -> Any:
    if fp.is_complex or any(end is not None and (end.ndim or end.is_complex) for end in (left, right)):
        raise UnsupportedError("it is compiled for real numbers")
    if fp.shape != xp.shape:
        raise ValueError("the lengths differ")
    disorder = _disorder(xp, x)
    x, xp, fp, last = x.cast(float), xp.cast(float), fp.cast(float), xp.size - 1
    (lowest, highest), (first_value, last_value) = (
        [of.cut(0, at, at + 1).reshape(()) for at in (0, last)] for of in (xp, fp)
    )
    is_huge = (abs(xp) > _HUGE) | (abs(fp) > _HUGE)
    runs, rises = (
        of.cut(0, 1, last + 1) - of.cut(0, 0, last) for of in (is_huge.where(0.0, xp), is_huge.where(0.0, fp))
    )
    refused = disorder | is_huge.cut(0, 0, last) | is_huge.cut(0, 1, last + 1) | ((runs > 0) & (runs < 1 / _HUGE))
    slopes = (rises / (runs > 0).where(runs, 1.0)).map(lambda node: node.contiguous())

    within = (x < lowest).where(lowest, (x > highest).where(highest, x))
    piece = rank_among(xp.cut(0, 0, last), within, "right") - 1
    start, value = element(xp, piece), element(fp, piece)
    result = within.eq(start).where(value, element(slopes, piece) * (within - start) + value)
    result = (x > highest).where((right or last_value).cast(float), x.eq(highest).where(last_value, result))
    result = (x < lowest).where((left or first_value).cast(float), result)
    return Guarded(result, refused, "the points are out of order, or not finite")


_HUGE = 1e150  # within this, no slope overflows. NumPy does not warn if one does.


def _in_a_table(x: Value, table: Value, lowest: Value, highest: Value) -> Value:
    """The table's last entry is for all that lies outside it."""
    wide = x.cast(np.int64)
    return element(table, ((wide >= lowest) & (wide <= highest)).where(wide - lowest, table.size - 1))


def _in_order(x: Value, members: Value, invert: bool) -> Value:
    nearest = element(members, rank_among(members, x, "left"))
    return call(np.not_equal if invert else np.equal, *promoted(nearest, x))


IN_A_TABLE, IN_ORDER = (Definition(build, build, asks_numpy=False) for build in (_in_a_table, _in_order))
