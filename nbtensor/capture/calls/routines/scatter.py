"""Scatter. A kernel finds each place, fused with what feeds it, and a routine serves the places in NumPy's order."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import INTEGERS, NUMBERS, is_plain
from nbtensor.capture.calls.indexing import converted, split
from nbtensor.capture.calls.routines.entry import (
    NumpysTurnError,
    as_formula,
    filled,
    kernels,
    largest,
    real,
    require_filled,
    require_plain,
    routine,
    take_over,
)
from nbtensor.capture.faults.warning import warn
from nbtensor.capture.harmless import NUMPYS_UFUNCS
from nbtensor.capture.places import Site
from nbtensor.capture.recorder import Recorder
from nbtensor.routines import THREADS
from nbtensor.routines.ordering import extremes
from nbtensor.routines.picking import spread
from nbtensor.routines.scattering import COMBINING, added, combine
from nbtensor.routines.threads import SHARE, for_each, shares
from nbtensor.table.unsupported import UnsupportedError, attempt
from nbtensor.table.value import Value


def _indices(array: Any = None, key: Any = None, *more: Any, **_: Any) -> int:
    size = largest(key) if type(array) is np.ndarray else 0
    return size and max(size, largest(*more))


@routine(
    np.ufunc.at,
    is_detour=True,
    limits="one operand, or a mask; ufuncs other than `+ - *`, extremes and logic",
    fewest=1 << 14,
    size=lambda ufunc=None, *args, **_: _indices(*args),
)
def at(recorder: Recorder, ufunc: Any, a: Any, key: Any, b: Any = None, /) -> None:
    if b is None or ufunc not in COMBINING:
        raise UnsupportedError(f"it is not compiled for {ufunc.__name__}")
    a, b = real(a, COMBINING[ufunc][0]), real(b)
    common = np.result_type(a, b)
    if common.kind != a.dtype.kind and {common.kind, a.dtype.kind} != {"i", "u"}:
        raise UnsupportedError(f"it is not compiled for {b.dtype} values in an array of {a.dtype}")
    is_direct = a.ndim == 1 and b.dtype == a.dtype and b.ndim <= 1  # NumPy has a loop for these
    if is_direct and _is_one_filled(recorder, key) and key.ndim == 1 and recorder.memory.is_filled(b):
        raise NumpysTurnError
    _scatter(recorder, ufunc, a, key, b, common)


@routine(operator.setitem, size=_indices, is_detour=True)
def setitem(recorder: Recorder, array: Any, key: Any, source: Any) -> None:
    source = real(converted(source, real(array).dtype) if is_plain([source]) else source)
    if type(key) is np.ndarray and key.dtype.kind == "b":
        return _through_a_mask(recorder, array, key, source)
    if not np.can_cast(source.dtype, array.dtype, "same_kind") or _is_one_filled(recorder, key):
        raise NumpysTurnError
    return _scatter(recorder, None, array, key, source, array.dtype)


@routine(np.put, np.ndarray.put, limits="`mode`; an array with gaps; values that are repeated", size=_indices)
def put(recorder: Recorder, a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    ind, size = real(ind, "i"), v.size if type(v) is np.ndarray else 1 if type(v) in NUMBERS else 0
    if not (type(mode) is str and mode == "raise" and a.flags.c_contiguous and size in (1, ind.size)):
        raise UnsupportedError("it is compiled for a C-contiguous array, with one value or one for each index")
    if type(v) is np.ndarray and v.ndim and size > 1 and v.shape != ind.shape:
        raise NumpysTurnError
    setitem(recorder, a.reshape(-1), ind, v)


@routine(np.put_along_axis, size=_indices)
def put_along_axis(recorder: Recorder, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if _is_one_filled(recorder, indices) and arr.ndim == 1:
        raise NumpysTurnError
    if type(axis) not in INTEGERS or real(indices, "iu").ndim != arr.ndim:
        raise NumpysTurnError
    key = list(np.indices(arr.shape, sparse=True))
    key[attempt(normalize_axis_index, axis, arr.ndim)] = indices
    setitem(recorder, arr, tuple(key), values)


@routine(np.ufunc.reduceat, how=THREADS, fewest=4 * SHARE)
def reduceat(recorder: Recorder, ufunc: Any, array: Any, indices: Any, axis: Any = 0, **options: Any) -> Array:
    require_plain(axis)
    array, starts = filled(recorder, array), filled(recorder, indices, "i")
    is_usual = not options and axis == 0 and array.flags.c_contiguous and array.ndim and starts.ndim == 1
    if not (is_usual and ufunc in NUMPYS_UFUNCS and 0 <= starts[0] <= starts[-1] < len(array)):
        raise NumpysTurnError
    if not (starts[:-1] < starts[1:]).all():
        raise NumpysTurnError
    out = np.empty((starts.size, *array.shape[1:]), attempt(ufunc.reduceat, array[:1], [0]).dtype)

    def work(cut: slice) -> None:
        first, end = starts[cut.start], starts[cut.stop] if cut.stop < starts.size else None
        ufunc.reduceat(array[first:end], starts[cut] - first, out=out[cut])

    for_each(work, shares(starts.size, array.size, 2 * SHARE))
    return out


def _is_one_filled(recorder: Recorder, key: Any) -> bool:
    """Then NumPy's loop is all that there is to do."""
    return type(key) is np.ndarray and recorder.sizes.is_applied and recorder.memory.is_filled(key)


def _through_a_mask(recorder: Recorder, array: Array, mask: Array, source: Array) -> None:
    is_plain_copy = array.flags.c_contiguous and source.flags.c_contiguous and source.dtype == array.dtype
    if not is_plain_copy or (*mask.shape, *source.shape[1:]) != array.shape or not source.ndim or not mask.ndim:
        raise NumpysTurnError
    require_filled(recorder, mask, source)
    if np.may_share_memory(array, source) or np.may_share_memory(array, mask):
        raise NumpysTurnError
    take_over(recorder, array)
    attempt(spread, array, mask, source)


def _scatter(
    recorder: Recorder, ufunc: np.ufunc | None, array: Array, key: Any, values: Array, dtype: np.dtype[Any]
) -> None:
    view, indices = split(array, key)
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    indices = [real(indices[axis], "iu") for axis in axes]
    strides, odd = np.divmod(view.strides, view.itemsize)
    if (
        not view.size
        or odd.any()
        or strides.min() < 0
        or not view.flags.aligned
        or np.uint64 in (i.dtype for i in indices)
    ):
        raise NumpysTurnError
    others = [axis for axis in range(view.ndim) if axis not in axes]
    shape, row = (
        attempt(np.broadcast_shapes, *(index.shape for index in indices)),
        [view.shape[axis] for axis in others],
    )
    if values.size > 1 or values.ndim > len(shape) + len(row):
        before = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
        values = attempt(np.broadcast_to, values, (*row[:before], *shape, *row[before:]))
        values = np.moveaxis(values, range(before), range(len(shape), len(shape) + before))
    take_over(recorder, view)
    lengths, span = tuple(view.shape[axis] for axis in axes), int(strides @ np.subtract(view.shape, 1)) + 1
    is_ready = values.dtype == dtype and values.flags.c_contiguous and recorder.memory.is_filled(values)
    is_plain_sum = ufunc is np.add and not others and values.dtype == dtype == array.dtype and values.shape == shape
    is_inline = is_plain_sum and 8 * span <= values.size and as_formula(recorder, values) is not None
    pending = None if is_inline or (is_ready and not np.may_share_memory(values, view)) else values
    places, *made = _places(recorder, indices, lengths, strides[axes].tolist(), span, pending, dtype)
    if extremes(places)[1] == span:
        raise UnsupportedError("NumPy refuses one of the indices", False)
    target = np.lib.stride_tricks.as_strided(view, (span,), (view.itemsize,))
    if is_inline and (formula := as_formula(recorder, values)) and added(totals := target.copy(), places, formula):
        view[...] = np.lib.stride_tricks.as_strided(totals, view.shape, view.strides)
        return
    values = made[0] if made else recorder.contents_of(values)
    if ufunc in (np.maximum, np.minimum) and np.isnan([values.max(), view.max() if span <= places.size else 0]).any():
        raise NumpysTurnError  # whether it warns of a NaN depends on how it was built
    offsets = reduce(np.add.outer, (np.arange(view.shape[axis]) * strides[axis] for axis in others), np.zeros(1, int))
    faults = combine(ufunc, target, places, offsets.ravel(), values)
    if ufunc in (np.add, np.subtract, np.multiply) and isinstance(recorder.place, Site):
        is_direct = array.ndim == 1 and values.dtype == array.dtype and values.ndim <= 1  # NumPy has a loop for these
        for fault in faults:
            if np.geterr()["over" if fault == "overflow" else "invalid"] == "warn":
                warn(f"{fault} encountered in {ufunc.__name__ if is_direct else 'at'}", recorder.place.place)


@kernels
def _places(
    indices: Sequence[Value],
    lengths: Sequence[int],
    strides: Sequence[int],
    span: int,
    values: Value | None,
    dtype: np.dtype[Any],
) -> tuple[Value, ...]:
    """Offsets, with the span where an index is out of range, and the values if they need a kernel too."""
    wide = [(index.cast(np.int64), length) for index, length in zip(indices, lengths, strict=True)]
    fits = reduce(operator.and_, ((index >= -length) & (index < length) for index, length in wide))
    narrow = [(index.cast(np.int32 if span < 1 << 31 else np.int64), length) for index, length in wide]
    terms = ((at < 0).where(at + length, at) * stride for (at, length), stride in zip(narrow, strides, strict=True))
    places = fits.where(reduce(operator.add, terms), span).cast(np.min_scalar_type(span))
    return (places,) if values is None else (places, values.cast(dtype))
