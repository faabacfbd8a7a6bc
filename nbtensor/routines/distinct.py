"""The distinct elements or rows of an array, as `np.unique` gives them. None is a NaN or a negative zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbtensor.routines.native import Array
from nbtensor.routines.ordering import extremes, in_order, stable_order
from nbtensor.routines.picking import picked, positions, repeated, taken
from nbtensor.routines.scattering import combine, tally

_ONE_ELEMENT = np.zeros(1, np.intp)


class Distinct(NamedTuple):
    values: Array
    first: Array | None  # the position at which each comes first
    inverse: Array | None  # which of them each element is
    counts: Array | None


def distinct(vector: Array, wants_first: bool, wants_inverse: bool, wants_counts: bool) -> Distinct:
    if vector.dtype.kind != "f" and (ends := extremes(vector))[1] - ends[0] < 2 * vector.size:
        return _by_counting(vector, *ends, wants_first, wants_inverse)
    if wants_first or wants_inverse:
        return _by_order(vector, [vector])
    is_new = _changes([vector := in_order(vector)])
    counts = np.diff(positions(is_new), append=vector.size) if wants_counts else None
    return Distinct(picked(vector, is_new), None, None, counts)


def distinct_rows(matrix: Array) -> Distinct:
    return _by_order(matrix, list(np.ascontiguousarray(matrix.T[::-1])))


def _by_counting(vector: Array, lowest: int, highest: int, wants_first: bool, wants_inverse: bool) -> Distinct:
    counts = tally(vector, highest - lowest + 1, origin=lowest)
    offsets, first, inverse = positions(counts > 0), None, None
    if wants_first:
        earliest, places = np.full(counts.size, vector.size), vector.astype(np.intp) - np.array(lowest).astype(np.intp)
        combine(np.minimum, earliest, places, _ONE_ELEMENT, np.arange(vector.size))
        first = taken(earliest, offsets)
    if wants_inverse:
        numbers = np.empty(counts.size, np.intp)
        numbers[offsets] = np.arange(offsets.size)
        inverse = taken(numbers, vector, lowest)
    return Distinct(offsets.astype(vector.dtype) + vector.dtype.type(lowest), first, inverse, taken(counts, offsets))


def _by_order(array: Array, keys: Sequence[Array]) -> Distinct:
    order = stable_order(keys)
    starts = positions(_changes([taken(key, order) for key in keys]))
    first, counts, inverse = taken(order, starts), np.diff(starts, append=order.size), np.empty_like(order)
    inverse[order] = repeated(np.arange(starts.size), counts)
    return Distinct(array.take(first, axis=0), first, inverse, counts)


def _changes(keys: Sequence[Array]) -> Array:
    is_new = np.zeros(keys[0].size, bool)
    is_new[0] = True
    for key in keys:
        is_new[1:] |= key[1:] != key[:-1]
    return is_new
