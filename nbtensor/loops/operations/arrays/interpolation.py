"""`np.interp` of many points. Evenly spaced knots need no search, and nor do points that come in order."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, Slot, all_of, choose, equal, when, word
from nbtensor.loops.operations.arrays import composing, filling
from nbtensor.loops.operations.arrays.elementwise import applied, require_of_all
from nbtensor.loops.operations.arrays.order import place_among
from nbtensor.loops.operations.arrays.sweeps import Walk, sweep
from nbtensor.loops.operations.promotion import converted
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.arrays import ELEMENTS, Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import KINDS, Number

_KNOTS_FOR_A_POINT = 100  # looking through more would take longer than NumPy's search
_MODEST = 1e100


@dataclass(frozen=True)
class _Lines:
    """For each point of a row. It is given the addresses of three tables, the last knot's number, and two values."""

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (target, points), (knots, values, slopes, end, below, above) = walks, given
        first, last, at = _entry(knots, word(0)), _entry(knots, end), Slot(0)
        density = end.cast(DOUBLE) / (last - first)

        def misses(x: UOp, line: UOp) -> UOp:
            return (x < _entry(knots, line)) | (x >= _entry(knots, line + 1))

        with code.counting(count) as index:
            point = code.load(DOUBLE, points.data, index * points.step, ELEMENTS)
            x, earlier = choose(is_inside := (point >= first) & (point < last), point, first), at.get()
            at.set(guess := word((x - first) * density).minimum(end - 1))
            with when(misses(x, guess)):
                at.set(earlier)
                with when(misses(x, earlier)):
                    at.set(place_among(Walk(knots, word(8)), end + 1, x, is_right=True) - 1)
            knot, value, slope = (_entry(table, at.get()) for table in (knots, values, slopes))
            inside = choose(x.eq(knot), value, slope * (x - knot) + value)
            outside = choose(point.eq(last), _entry(values, end), point)
            outside = choose(point < first, below, choose(point > last, above, outside))
            code.store(choose(is_inside, inside, outside), target.data, index * target.step, "interpolated")


def _entry(table: UOp, index: UOp) -> UOp:
    return code.load(DOUBLE, table, index * 8, ELEMENTS)


def _is_modest(x: UOp) -> UOp:
    return abs(x) < _MODEST


@does(np.interp)
def _interpolated(
    x: Array | Formula,
    xp: Array | Formula,
    fp: Array | Formula,
    /,
    left: Number | None = None,
    right: Number | None = None,
) -> Value:
    if (xp.ndim, fp.ndim) != (1, 1):
        raise UnsupportedError("these knots")
    points, *tables = (composing.cast_array(each, KINDS[np.float64]) for each in (x, xp, fp))
    require(all_of((count := xp.size) > 1, equal(fp.size, count), count < x.size * _KNOTS_FOR_A_POINT))
    walked, (knots, values) = filling.in_memory(points), map(filling.aside, tables)
    runs, rises = ([each.part_of(0, at, count - 1) for at in (1, 0)] for each in (knots, values))
    require_of_all(operator.gt, *runs)
    first, last = (_entry(knots.data, at) for at in (word(0), count - 1))
    require((last - first > 1 / _MODEST) & (last - first < _MODEST))
    slopes = filling.aside(applied(np.divide, [applied(np.subtract, rises), applied(np.subtract, runs)]))
    require_of_all(_is_modest, slopes)
    below = converted(left, DOUBLE) if left else _entry(values.data, word(0))
    above = converted(right, DOUBLE) if right else _entry(values.data, count - 1)
    given = knots.data, values.data, slopes.data, count - 1, below, above
    return filling.deferred(
        walked.element, x.shape, lambda target: sweep(_Lines(), x.shape, target.axes, [target, walked], given, cost=30)
    )
