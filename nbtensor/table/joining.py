"""Joining and rearranging. Up to 32 arrays are joined at once."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from nbtensor.table.creation import offsets_from_diagonal
from nbtensor.table.definition import defines
from nbtensor.table.miniature import small_shape
from nbtensor.table.pieces import joined, pasted
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, iota
from nbtensor.table.windows import memory_order


def _ranked(a: Value, ndim: int) -> Value:
    """The value as an array, with leading axes added up to that rank."""
    return a.reshape((1,) * (ndim - a.ndim) + a.shape)


@defines(np.concatenate)
def concatenate(arrays: Sequence[Value], /, axis: int | None = 0, *, dtype: DTypeLike | None = None) -> Value:
    if axis is None:
        dtype = dtype or np.result_type(*(a.promotes_as for a in arrays))
        arrays, axis = [a.cast(dtype).flat() for a in arrays], 0
    return joined([a.cast(dtype) for a in arrays], normalize_axis_index(axis, arrays[0].ndim))


@defines(np.stack)
def stack(arrays: Sequence[Value], axis: int = 0, *, dtype: DTypeLike | None = None) -> Value:
    axis = normalize_axis_index(axis, arrays[0].ndim + 1)
    return concatenate([a.reshape((*a.shape[:axis], 1, *a.shape[axis:])) for a in arrays], axis, dtype=dtype)


@defines(np.hstack)
def hstack(tup: Sequence[Value], *, dtype: DTypeLike | None = None) -> Value:
    return concatenate([_ranked(a, 1) for a in tup], int(tup[0].ndim > 1), dtype=dtype)


@defines(np.vstack)
def vstack(tup: Sequence[Value], *, dtype: DTypeLike | None = None) -> Value:
    return concatenate([_ranked(a, 2) for a in tup], 0, dtype=dtype)


@defines(np.dstack)
def dstack(tup: Sequence[Value]) -> Value:
    return concatenate([a if a.ndim > 2 else a.reshape((*_ranked(a, 2).shape, 1)) for a in tup], 2)


@defines(np.column_stack)
def column_stack(tup: Sequence[Value]) -> Value:
    return concatenate([a if a.ndim > 1 else a.along(0, 2) for a in tup], 1)


@defines(np.append)
def append(arr: Value, values: Value, axis: int | None = None) -> Value:
    return concatenate([arr.flat(), values.flat()], 0) if axis is None else concatenate([arr, values], axis)


@defines(np.roll)
def roll(a: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return roll(a.flat(), shift, 0).reshape(a.shape)
    totals = [0] * a.ndim
    for steps, along in np.broadcast(shift, axis):
        totals[normalize_axis_index(along, a.ndim)] += int(steps)
    for along, (total, length) in enumerate(zip(totals, a.shape, strict=True)):
        if seam := -total % length:
            a = joined([a.cut(along, seam, length), a.cut(along, 0, seam)], along)
    return a


@defines(np.fft.fftshift)
def fftshift(x: Value, axes: Any = None) -> Value:
    return _half_rolled(x, axes, 1)


@defines(np.fft.ifftshift)
def ifftshift(x: Value, axes: Any = None) -> Value:
    return _half_rolled(x, axes, -1)


def _half_rolled(x: Value, axes: Any, sign: int) -> Value:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, allow_duplicate=True)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


def _repeated(a: Value, axis: int, times: int, *, is_tiled: bool) -> Value:
    """Repeats each element along the axis, or else the whole of it."""
    at = axis if is_tiled else axis + 1
    before, after = a.shape[:at], a.shape[at:]
    wide = a.reshape((*before, 1, *after)).expand((*before, operator.index(times), *after))
    return wide.reshape(length * times if other == axis else length for other, length in enumerate(a.shape))


@defines(np.tile, probe=lambda a, reps: np.tile(a, small_shape(reps)))
def tile(a: Value, reps: Any) -> Value:
    counts = list(reps) if isinstance(reps, list | tuple) else [reps]
    a = _ranked(a, len(counts))
    for axis, times in enumerate(counts, a.ndim - len(counts)):
        a = _repeated(a, axis, times, is_tiled=True)
    return a


@defines(
    np.repeat,
    np.ndarray.repeat,
    probe=lambda a, repeats, axis=None: np.repeat(a, 2, axis),
    limits="a count for each element",
)
def repeat(a: Value, repeats: int, axis: int | None = None) -> Value:
    a, axis = (a.flat(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    return _repeated(a, axis, repeats, is_tiled=False)


@defines(
    np.pad,
    probe=lambda array, pad_width, *args, **kwargs: np.pad(array, np.minimum(pad_width, 1), *args, **kwargs),
    limits="modes other than constant, edge, wrap, reflect and symmetric; a constant for each side",
)
def pad(array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Value | None = None) -> Value:
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if np.min(widths) < 0 or np.asarray(widths).dtype.kind != "i":
        raise ValueError("the widths are not counts")
    if mode != "constant":
        for axis, (before, after) in enumerate(widths):
            ends = _margin(array, axis, before, mode), _margin(array.flip(axis), axis, after, mode)
            array = joined([*ends[0], array, *(piece.flip(axis) for piece in ends[1])], axis)
        return array
    fill = constant_values or Scalar(0)
    if fill.shape or (fill.dtype.kind in "fc" and array.dtype.kind in "iu"):
        raise UnsupportedError("it is compiled for one constant of the array's kind")
    shape = [before + length + after for length, (before, after) in zip(array.shape, widths, strict=True)]
    return pasted(fill.cast(array.dtype).expand(shape), array, [before for before, _ in widths])


def _margin(a: Value, axis: int, width: int, mode: str) -> list[Value]:
    """What goes before the start of the axis, if anything does."""
    length = a.shape[axis]
    if not width:
        return []
    if mode == "edge":
        return [_repeated(a.cut(axis, 0, 1), axis, width, is_tiled=False)]
    if mode == "wrap" and width <= length:
        return [a.cut(axis, length - width, length)]
    if mode in ("reflect", "symmetric") and width + (skipped := int(mode == "reflect")) <= length:
        return [a.cut(axis, skipped, skipped + width).flip(axis)]
    raise UnsupportedError(f"padding in mode {mode!r} is not compiled for these widths")


@defines(np.tril)
def tril(m: Value, k: Value | None = None) -> Value:
    return (_offsets(m) <= _whole(k)).where(m, Scalar(0).cast(m.dtype))


@defines(np.triu)
def triu(m: Value, k: Value | None = None) -> Value:
    return (_offsets(m) >= _whole(k)).where(m, Scalar(0).cast(m.dtype))


def _whole(k: Value | None) -> Value | int:
    if k is not None and (k.ndim or k.dtype.kind not in "iu"):
        raise UnsupportedError("the diagonal is not given by an integer")
    return k or 0


def _offsets(m: Value) -> Value:
    return offsets_from_diagonal(m.shape[-min(m.ndim, 2)], m.shape[-1])


@defines(np.diag, limits="a vector laid off the main diagonal")
def diag(v: Value, k: int = 0) -> Value:
    if v.ndim == 2 and not k:
        return v  # NumPy gives a view, as the miniature shows
    if v.ndim != 1 or k:
        raise UnsupportedError("it is compiled only for the main diagonal")
    return iota(v.size).eq(iota(v.size).along(0, 2)).where(v, Scalar(0).cast(v.dtype))


@defines(np.ravel, np.ndarray.ravel, np.ndarray.flatten, limits="the orders A and K, unless it is contiguous")
def flattened(a: Value, order: str = "C") -> Value:
    if order in ("C", "F"):
        return (a if order == "C" else a.permute(reversed(range(a.ndim)))).flat()
    if order != "K" or min(a.strides, default=1) <= 0 or len(set(a.strides)) < a.ndim:
        raise UnsupportedError(f"order {order!r} is not compiled for this array")
    return a.permute(memory_order(a.strides)).flat()
