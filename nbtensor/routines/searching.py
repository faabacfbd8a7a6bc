"""Searches in a long sorted vector.

Its range is cut into slots, of equal width or in equal ratio, and a guide says where each slot's elements begin. A
search then takes a step or two wherever they are evenly spread, whatever the order of what is sought.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from nbtensor.ir import UOp
from nbtensor.routines.native import Array, Tasks, native, packed
from nbtensor.routines.writing import WORD, Task, Variable, Vector, block, when, word

MOST_SLOTS = 1 << 20  # more would not stay in cache


class Guide(NamedTuple):
    vector: Array
    starts: Array  # of each slot, and the end of the last
    origin: float
    scale: float  # slots for each unit
    is_geometric: bool  # the units are those of a float's bits, which grow as its logarithm does


Written = tuple[Vector, Vector, UOp, UOp, UOp]  # a guide, as a loop takes it


def guide_to(vector: Array, searches: int) -> Guide | None:
    """None if the vector is out of order, or holds a NaN. It has at least two elements."""
    slots = max(min(4 * vector.size, max(vector.size, searches // 8), MOST_SLOTS), 1)
    origin, middle, end = marks = vector[[1, vector.size // 2, -2]].astype(float).tolist()  # the ends may be infinite
    if is_geometric := 0 < origin < middle < origin + (end - origin) / 8:
        origin, _, end = np.array(marks).view(np.int64).astype(float).tolist()
    scale = slots / (end - origin) if end > origin else 0.0
    origin, scale = (origin, scale) if math.isfinite(origin) and math.isfinite(scale) else (0.0, 0.0)
    starts = np.zeros(slots + 1, np.int32 if vector.size < 1 << 31 else np.intp)
    guide, disorder = Guide(packed(vector), starts, origin, scale, is_geometric), np.zeros(1, bool)
    _survey(Tasks(vector.size, vector.size), tuple(guide), disorder)
    np.maximum.accumulate(starts, out=starts)
    return None if disorder[0] else guide


def ranks(guide: Guide, sought: Array, side: str) -> Array:
    """`np.searchsorted`, for numbers of the vector's own dtype."""
    out = np.empty(sought.shape, np.intp)
    _rank_each(Tasks(out.size, cycles=16), tuple(guide), packed(sought), out, is_left=side == "left")
    return out


def interpolated(guide: Guide, values: Array, sought: Array, left: float, right: float) -> Array:
    """`np.interp`, all in float64."""
    out = np.empty(sought.shape)
    _interpolate(Tasks(out.size, cycles=24), tuple(guide), packed(values), packed(sought), left, right, out)
    return out


def _slot(guide: Written, number: UOp) -> UOp:
    """It never falls as the number rises, however that is rounded."""
    (_, starts, origin, scale, is_geometric), wide = guide, number.cast(float)
    place = (is_geometric.ne(0).where(wide.bitcast(WORD).cast(float), wide) - origin) * scale
    last = (starts.size - 2).cast(float)
    place = (place > 0).where(place, 0)
    return word((place < last).where(place, last))


def _rank(guide: Written, number: UOp, is_left: bool) -> UOp:
    def passes(at: UOp) -> UOp:
        element = vector[at.minimum(vector.size - 1)]
        return word(element < number if is_left else element <= number)

    vector, starts, slot = *guide[:2], _slot(guide, number)
    rank = Variable(word(starts[slot]))
    length = Variable(word(starts[slot + 1]) - rank.value)
    with block(repeats=True) as leave_if:
        leave_if(length.value <= 3)
        half = length.value >> 1
        rank.value += half & -passes(rank.value + half - 1)
        length.value -= half
    rank.value += 2 * passes(rank.value + 1)  # an element of a later slot never passes, so these need no branch
    return number.eq(number).where((rank.value + passes(rank.value)).minimum(vector.size), vector.size)


@native
def _survey(task: Task, guide: Written, disorder: Vector) -> None:
    vector, starts = guide[:2]
    is_in_order, previous = Variable(UOp.const(True, bool)), Variable(vector[0])
    for i in task:
        element = vector[i]
        is_in_order.value &= previous.value <= element
        starts[_slot(guide, element) + 1], previous.value = i + 1, element
    disorder[0] = ~is_in_order.value


@native
def _rank_each(task: Task, guide: Written, sought: Vector, out: Vector, is_left: bool) -> None:
    for i in task:
        out[i] = _rank(guide, sought[i], is_left)


@native
def _interpolate(
    task: Task, guide: Written, values: Vector, sought: Vector, left: UOp, right: UOp, out: Vector
) -> None:
    points, start, end, first, slope = guide[0], *(Variable(UOp.const(0, float)) for _ in range(4))
    for i in task:
        x = sought[i]
        out[i] = guess = slope.value * (x - start.value) + first.value
        # The guess stands if it is finite, and x lies where the last one did. Two tests would be two wild branches.
        with when(~((x - start.value) * (end.value - x) + (guess - guess) > 0)):
            rank = _rank(guide, x, is_left=False)
            at = (rank - 1).maximum(0).minimum(points.size - 2)
            start.value, end.value, first.value, second = points[at], points[at + 1], values[at], values[at + 1]
            slope.value = (second - first.value) / (end.value - start.value)
            result = Variable(slope.value * (x - start.value) + first.value)
            with when(result.value.ne(result.value), is_rare=True):  # NumPy then tries from the other end
                other = slope.value * (x - end.value) + second
                result.value = (other.ne(other) & first.value.eq(second)).where(first.value, other)
            inside = x.eq(start.value).where(first.value, result.value)
            beyond = (x > end.value).where(right, x.eq(x).where(second, x))
            out[i] = rank.eq(points.size).where(beyond, rank.eq(0).where(left, inside))
