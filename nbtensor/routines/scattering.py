"""Writes to places that an array names. Places that come twice are served in order, as NumPy serves them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from nbtensor.ir import UOp
from nbtensor.routines.formulas import Formula, element_at
from nbtensor.routines.native import Array, Tasks, native, packed
from nbtensor.routines.writing import Task, Vector, loop, word

MOST_PARTIALS = 64
FEWEST_FOR_A_PARTIAL = 1 << 16  # places

# By the kinds of dtype that each is for. None is assignment.
COMBINING: dict[np.ufunc | None, tuple[str, Callable[[UOp, UOp], UOp]]] = {
    None: ("biuf", lambda old, new: new),
    np.add: ("iuf", operator.add),
    np.subtract: ("iuf", operator.sub),
    np.multiply: ("iuf", operator.mul),
    np.maximum: ("iuf", UOp.maximum),
    np.minimum: ("iuf", UOp.minimum),
    np.bitwise_and: ("biu", operator.and_),
    np.bitwise_or: ("biu", operator.or_),
    np.bitwise_xor: ("biu", operator.xor),
    np.logical_and: ("b", operator.and_),
    np.logical_or: ("b", operator.or_),
}


def combine(ufunc: np.ufunc | None, target: Array, places: Array, row: Array, values: Array) -> list[str]:
    """Combines the values with the elements at each place plus each offset of the row, in the values' dtype.

    There is one value, or one for each such element. Gives the floating-point faults.
    """
    tasks = Tasks(places.size, max(places.size, 1))
    step = int(values.size > 1)
    return _combine(tasks, target, packed(places), row if row.size > 1 else None, packed(values), step, ufunc=ufunc)


def added(totals: Array, places: Array, formula: Formula) -> bool:
    """`np.add.at` of a formula's values. At a floating-point fault it gives False, and the totals are spoilt."""
    return not _add(Tasks(places.size, places.size), totals, packed(places), formula.operands, element=formula.element)


def tally(places: Array, bins: int, weights: Array | None = None, origin: int = 0, may_regroup: bool = False) -> Array:
    """`np.bincount(places - origin)` for places that are known to be in range. Integers are summed as integers."""
    is_float = weights is not None and weights.dtype.kind == "f"
    parts = min(places.size // max(8 * bins, FEWEST_FOR_A_PARTIAL), MOST_PARTIALS) if may_regroup or not is_float else 1
    tasks = Tasks(places.size, max(-(-places.size // max(parts, 1)), 1), 3)
    apart = 16 if tasks.number > 1 else 0  # so that no two threads write to one cache line
    sums = np.zeros((max(tasks.number, 1), bins + apart), float if is_float else np.intp)
    _tally(tasks, packed(places), origin, weights if weights is None else packed(weights), sums, bins + apart)
    if not apart:
        sums.resize(bins, refcheck=False)  # not a view, as NumPy's result owns its memory
        return sums
    with np.errstate(all="ignore"):
        return np.asarray(sums[:, :bins].sum(0))


@native
def _combine(
    task: Task, target: Vector, places: Vector, row: Vector | None, values: Vector, step: UOp, ufunc: np.ufunc | None
) -> None:
    def serve(at: UOp, number: UOp) -> None:
        target[at] = COMBINING[ufunc][1](target[at].cast(values.dtype), values[number * step])

    if row is None:
        for i, place in task.reading_ahead(places):
            serve(place, i)
        return
    for i in task:
        place = word(places[i])
        for column in loop(0, row.size):
            serve(place + row[column], i * row.size + column)


@native
def _add(task: Task, totals: Vector, places: Vector, operands: Sequence[Vector | UOp], element: UOp) -> None:
    for i, place in task.reading_ahead(places):
        totals[place] += element_at(i, element, operands).cast(totals.dtype)


@native
def _tally(task: Task, places: Vector, origin: UOp, weights: Vector | None, sums: Vector, length: UOp) -> None:
    for i, place in task.reading_ahead(places):
        sums[task.number * length - origin + place] += 1 if weights is None else weights[i].cast(sums.dtype)
