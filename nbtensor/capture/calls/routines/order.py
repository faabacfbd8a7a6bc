"""Sorting. Rows are sorted by NumPy on several threads. The order of a long vector comes from one sort of packed words.

With `argsort`'s default kind, only NumPy's own routine knows the order of equal elements, so it gets any that has some.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import INTEGERS, SEQUENCES
from nbtensor.capture.calls.routines.entry import (
    NumpysTurnError,
    filled,
    require_plain,
    routine,
    take_over,
)
from nbtensor.capture.recorder import Recorder
from nbtensor.routines import THREADS
from nbtensor.routines.batches import along
from nbtensor.routines.native import packed
from nbtensor.routines.ordering import has_negative_zero, in_order, only_order, orders_of_short_rows, stable_order
from nbtensor.routines.ranks import ranked
from nbtensor.routines.threads import SHARE
from nbtensor.table.unsupported import attempt

SHORT_ROW = 32  # elements; a network sorts many such rows side by side


@routine(np.sort, how=THREADS, fewest=2 * SHARE, unlabels=True)
def sort(recorder: Recorder, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    a, axis, is_stable = _sortable(recorder, a, axis, kind, stable)
    length, is_outer = a.shape[axis], axis in (0, a.ndim - 1)
    if is_outer and length <= SHORT_ROW <= a.size // length and a.dtype != bool and not has_negative_zero(a):
        rows = ranked(a.reshape(-1, length).T if axis else a.reshape(length, -1), range(length))
        return (rows.T.copy() if axis else rows).reshape(a.shape)
    if a.ndim > 1:
        return along(partial(_sorted, axis=axis, stable=is_stable), a, axis, takes_out=True)
    return _sorted_vector(a)


@routine(np.ndarray.sort, how=THREADS, fewest=2 * SHARE)
def sort_itself(recorder: Recorder, a: Any, /, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    if axis is None or _sortable(recorder, a, axis, kind, stable)[0].ndim > 1:
        raise NumpysTurnError
    take_over(recorder, a)
    a[...] = _sorted_vector(a)


@routine(np.argsort, np.ndarray.argsort)
def argsort(recorder: Recorder, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    a, axis, is_stable = _sortable(recorder, a, axis, kind, stable)
    if 0 < axis == a.ndim - 1 and 1 < (length := a.shape[axis]) <= SHORT_ROW and a.dtype.kind == "f":
        first = np.sort(a.reshape(-1, length)[:SHORT_ROW])
        if (first[:, :-1] < first[:, 1:]).all():  # or most rows are likely to have ties
            return orders_of_short_rows(packed(a).reshape(-1, length), is_stable).reshape(a.shape)
    if a.ndim > 1:
        return along(partial(np.argsort, axis=axis, stable=is_stable), a, axis)
    if is_stable and a.itemsize > 2:  # for narrower ones, NumPy counts
        return stable_order([a])
    if is_stable or (order := only_order(a)) is None:
        raise NumpysTurnError
    return order


@routine(np.lexsort, limits="keys of more than one axis; over 16 keys", fewest=1 << 13)
def lexsort(recorder: Recorder, keys: Any, axis: Any = -1) -> Array:
    require_plain(axis)
    if type(keys) not in (*SEQUENCES, np.ndarray) or np.shape(axis) or axis not in (0, -1):
        raise NumpysTurnError
    if (type(keys) is np.ndarray and keys.ndim != 2) or len(keys) > 16:
        raise NumpysTurnError
    vectors = [filled(recorder, key) for key in keys]
    if {vector.shape for vector in vectors} != {(vectors[0].size,)}:
        raise NumpysTurnError
    return stable_order(vectors)


def _partitioned(function: Any, recorder: Recorder, a: Any, kth: Any, axis: Any = -1) -> Array:
    a, axis, _ = _sortable(recorder, a, axis, None, None)
    require_plain(kth)
    if a.ndim == 1:  # any other routine would leave the rest in another order
        raise NumpysTurnError
    return attempt(along, partial(function, kth=kth, axis=axis), a, axis)  # type: ignore[no-any-return]


@routine(np.partition, how=THREADS, fewest=2 * SHARE)
def partition(recorder: Recorder, a: Any, kth: Any, axis: Any = -1) -> Array:
    return _partitioned(np.partition, recorder, a, kth, axis)


@routine(np.argpartition, np.ndarray.argpartition, how=THREADS, fewest=2 * SHARE)
def argpartition(recorder: Recorder, a: Any, kth: Any, axis: Any = -1) -> Array:
    return _partitioned(np.argpartition, recorder, a, kth, axis)


def _sortable(recorder: Recorder, a: Any, axis: Any, kind: Any, stable: Any) -> tuple[Array, int, bool]:
    require_plain(kind, stable)
    a = filled(recorder, a)
    if axis is None:
        a, axis = a.ravel(), 0
    is_usual = kind in (None, "quicksort", "stable", "mergesort") and (stable is None or kind is None)
    if not is_usual or type(axis) not in INTEGERS or (a.ndim > 1 and not a.flags.c_contiguous):
        raise NumpysTurnError
    return a, attempt(normalize_axis_index, axis, a.ndim), bool(stable) or kind in ("stable", "mergesort")


def _sorted(part: Array, out: Array | None = None, **options: Any) -> Array:
    out = np.empty_like(part) if out is None else out
    out[...] = part
    out.sort(**options)
    return out


def _sorted_vector(vector: Array) -> Array:
    if vector.itemsize < 4 or has_negative_zero(vector):
        raise NumpysTurnError
    return in_order(vector)
