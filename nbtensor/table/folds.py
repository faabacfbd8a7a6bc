"""Folds and running folds of values along axes, from which reductions and products are built."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from nbtensor.ir import Ops, UOp
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value, call, iota

Axes = int | tuple[int, ...] | None

_DIRECT: dict[np.ufunc, Ops] = {np.add: Ops.ADD, np.multiply: Ops.MUL, np.maximum: Ops.MAX}
_ON_BOOLS = {np.logical_or: np.maximum, np.logical_and: np.multiply}
FOLDABLE = (*_DIRECT, *_ON_BOOLS, np.minimum, np.fmax, np.fmin)


def axes_of(a: Value, axis: Axes) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def count_of(a: Value, axes: tuple[int, ...]) -> int:
    return math.prod(a.shape[axis] for axis in axes)


def dropped(a: Value, axes: tuple[int, ...], keepdims: bool = False) -> Value:
    return a if keepdims else a.reshape(length for axis, length in enumerate(a.shape) if axis not in axes)


def fold_type(ufunc: np.ufunc, a: Value, dtype: DTypeLike | None) -> np.dtype[Any]:
    """The type in which NumPy folds: sums and products of small integers are widened."""
    if a.is_complex and dtype is not None and np.dtype(dtype).kind in "iuf":
        raise UnsupportedError("the cast discards imaginary parts")
    answer: np.dtype[Any] = ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype
    return answer


def widened(a: Value) -> Value:
    """float16 is folded in float32."""
    return a.cast(np.float32) if a.dtype == np.float16 else a


def fold(ufunc: np.ufunc, a: Value, axes: tuple[int, ...], *, running: bool = False) -> Value:
    """Folds in the value's own type. The axes are kept: with length one, or whole if the fold is a running one."""
    if ufunc in _ON_BOOLS:
        return fold(_ON_BOOLS[ufunc], a.cast(bool), axes, running=running)
    if a.dtype == np.float16:
        return fold(ufunc, widened(a), axes, running=running).cast(np.float16)
    if ufunc is np.minimum:
        return _mirrored(fold(np.maximum, _mirrored(a), axes, running=running))
    if ufunc in (np.fmax, np.fmin):
        return _skipping_nan(np.maximum if ufunc is np.fmax else np.minimum, a, axes, running)
    if a.is_complex and ufunc is not np.add:
        raise UnsupportedError("this function is compiled only for real numbers")
    op = Ops.MAX if a.dtype.kind == "b" and ufunc is np.add else _DIRECT[ufunc]
    if not (long := [axis for axis in axes if a.shape[axis] > 1]):
        return a + 0.0 if op is Ops.ADD and a.dtype.kind in "fc" and not running else a  # a sum is never -0.0
    return a.map(lambda node: node.scan_axis(op, long[0]) if running else node.reduce_axis(op, long))


def first_extreme(ufunc: np.ufunc, a: Value, axis: int | None, keepdims: bool) -> Value:
    """The first position of the maximum or the minimum. A NaN counts as both."""
    if axis is None:
        position = first_extreme(ufunc, a.flat(), 0, False)
        return position.reshape((1,) * a.ndim) if keepdims else position
    a, axis = widened(a), normalize_axis_index(axis, a.ndim)
    is_hit, length = a.eq(fold(ufunc, a, (axis,))), a.shape[axis]
    if a.dtype.kind == "f":
        is_hit |= a.ne(a)
    countdown = (length - iota(length).cast(np.int32 if length < 2**31 else np.int64)).along(axis, a.ndim)
    return dropped(length - fold(np.maximum, is_hit.where(countdown, 0), (axis,)).cast(np.intp), (axis,), keepdims)


def _mirrored(a: Value) -> Value:
    """Turns the order of values around, exactly."""
    return Value(-a.node if a.dtype.kind == "f" else ~a.node)


def _skipping_nan(ufunc: np.ufunc, a: Value, axes: tuple[int, ...], running: bool) -> Value:
    if a.dtype.kind not in "fc":
        return fold(ufunc, a, axes, running=running)
    is_number = ~call(np.isnan, a)
    extreme = fold(ufunc, is_number.where(a, -math.inf if ufunc is np.maximum else math.inf), axes, running=running)
    return fold(np.maximum, is_number, axes, running=running).where(extreme, Value(UOp.const(math.nan, a.node.dtype)))
