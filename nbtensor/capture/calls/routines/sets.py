"""Sets. Integers of a short range are counted or looked up in a table, and other numbers are sorted."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.routines.entry import NumpysTurnError, filled, largest, real, require_plain, routine
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.distinct import distinct, distinct_rows
from nbtensor.routines.ordering import extremes, has_negative_zero, in_order
from nbtensor.routines.picking import picked
from nbtensor.table.searching import IN_A_TABLE, IN_ORDER

LONGEST_TABLE = 1 << 24
_IN_A_TABLE, _IN_ORDER = Defined(IN_A_TABLE), Defined(IN_ORDER)


@routine(np.unique, limits="`equal_nan`; `sorted`", fewest=1 << 15, unlabels=True)
def unique(
    recorder: Recorder,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
) -> Any:
    require_plain(return_index, return_inverse, return_counts, axis)
    array, wanted = filled(recorder, ar, "iuf"), [*map(bool, (return_index, return_inverse, return_counts))]
    if has_negative_zero(array) or (array.dtype.kind == "f" and np.isnan(array.max())):
        raise NumpysTurnError
    if axis is None:
        values, first, inverse, counts = distinct(array.ravel(), *wanted)
        inverse = None if inverse is None else inverse.reshape(array.shape)
    elif type(axis) is int and axis == 0 and array.ndim == 2 and array.shape[1] <= 16:
        values, first, inverse, counts = distinct_rows(array)
    else:
        raise NumpysTurnError
    extras = [extra for extra, is_wanted in zip((first, inverse, counts), wanted, strict=True) if is_wanted]
    return (values, *extras) if extras else values


@routine(np.union1d, fewest=1 << 15)
def union1d(recorder: Recorder, ar1: Any, ar2: Any) -> Any:
    return unique(recorder, np.concatenate([filled(recorder, ar1), filled(recorder, ar2)], axis=None))


@routine(np.intersect1d, limits="`assume_unique`; `return_indices`", fewest=1 << 15)
def intersect1d(recorder: Recorder, ar1: Any, ar2: Any) -> Any:
    both = in_order(np.concatenate([unique(recorder, ar1), unique(recorder, ar2)]))
    return picked(both[1:], both[1:] == both[:-1])


@routine(np.setdiff1d, limits="`assume_unique`", fewest=1 << 15)
def setdiff1d(recorder: Recorder, ar1: Any, ar2: Any) -> Any:
    kept, dropped = unique(recorder, ar1), unique(recorder, ar2)
    if kept.dtype != dropped.dtype:
        raise NumpysTurnError
    return picked(kept, dropped.take(dropped.searchsorted(kept), mode="clip") != kept)


@routine(np.isin, limits="`kind`", size=lambda *args, **_: largest(*args[:1]), unlabels=True)
def isin(recorder: Recorder, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    require_plain(assume_unique, invert)
    element, members = real(element, "iuf"), filled(recorder, test_elements, "iuf").ravel()
    common = np.result_type(element, members)
    if assume_unique or not element.ndim or (common.kind == "f" and element.dtype.kind != "f"):
        raise NumpysTurnError
    # The lengths are powers of two, so that other members seldom need another kernel.
    if common.kind == "i" and (ends := extremes(members))[1] - ends[0] < min(LONGEST_TABLE, 8 * element.size):
        table = np.full(1 << (ends[1] - ends[0] + 1).bit_length(), bool(invert))
        table[members.astype(np.int64) - ends[0]] = not invert
        return _IN_A_TABLE.run(recorder, (element, table, *map(np.int64, ends)), {})
    if not (members := np.sort(members[members == members])).size:
        raise NumpysTurnError
    members = np.pad(members, (0, (1 << (members.size - 1).bit_length()) - members.size), "edge")
    return _IN_ORDER.run(recorder, (element, members, bool(invert)), {})
