"""Sizes that depend on values. The places where a mask holds are counted, and then picked out, on all threads."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.routines.entry import (
    NumpysTurnError,
    filled,
    kernels,
    largest,
    real,
    require_filled,
    require_plain,
    routine,
)
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.picking import coordinates, picked, positions, repeated
from nbtensor.table.value import PART_TYPES, Value


def _masked(array: Any = None, key: Any = None, *_: Any, **__: Any) -> int:
    items = key if type(key) is tuple else (key,)
    is_masked = type(array) is np.ndarray and any(type(item) is np.ndarray and item.dtype == bool for item in items)
    return array.size if is_masked else 0


@routine(operator.getitem, size=_masked)
def getitem(recorder: Recorder, array: Any, mask: Any) -> Array:
    if type(mask) is not np.ndarray or not mask.ndim or mask.shape != array.shape[: mask.ndim]:
        raise NumpysTurnError
    if array.dtype not in PART_TYPES or not array.flags.c_contiguous:
        raise NumpysTurnError
    require_filled(recorder, array, mask)
    return picked(array, mask)


@routine(np.compress, fewest=1 << 18)
def compress(recorder: Recorder, condition: Any, a: Any, axis: Any = None, **options: Any) -> Array:
    require_plain(axis)
    mask, a = _truths(recorder, condition), filled(recorder, a)
    if options or mask.ndim != 1 or axis not in (None, 0) or not a.ndim:
        raise NumpysTurnError
    return getitem(recorder, a.ravel() if axis is None else a, mask)


@routine(np.extract, fewest=1 << 18)
def extract(recorder: Recorder, condition: Any, arr: Any) -> Array:
    return getitem(recorder, filled(recorder, arr).ravel(), _truths(recorder, condition).ravel())


@routine(np.flatnonzero, fewest=1 << 18)
def flatnonzero(recorder: Recorder, a: Any) -> Array:
    return positions(_truths(recorder, a))


@routine(np.nonzero, np.ndarray.nonzero, fewest=1 << 18)
@routine(np.where, fewest=1 << 18, size=lambda *args, **_: largest(*args) * (len(args) == 1))
def nonzero(recorder: Recorder, a: Any, /) -> tuple[Array, ...]:
    return tuple(coordinates(_truths(recorder, a)).T)


@routine(np.argwhere, fewest=1 << 18)
def argwhere(recorder: Recorder, a: Any) -> Array:
    return coordinates(_truths(recorder, a), by_axis=True).T


@routine(np.repeat, np.ndarray.repeat, size=lambda a=None, *args, **_: largest(a) and largest(*args[:1]))
def repeat(recorder: Recorder, a: Any, repeats: Any, axis: Any = None) -> Array:
    require_plain(axis)
    a, counts = filled(recorder, a), filled(recorder, repeats, "i")
    if (a.ndim != 1 and axis is not None) or axis not in (None, 0, -1) or counts.shape != (a.size,):
        raise NumpysTurnError
    if (out := repeated(a.ravel(), counts)) is None:
        raise NumpysTurnError
    return out


def _truths(recorder: Recorder, condition: Any) -> Array:
    if not (condition := real(condition)).ndim:
        raise NumpysTurnError
    is_ready = condition.dtype == bool and recorder.memory.is_filled(condition)
    return condition if is_ready else _as_bools(recorder, condition)[0]


@kernels
def _as_bools(condition: Value) -> Value:
    return condition.cast(bool)
