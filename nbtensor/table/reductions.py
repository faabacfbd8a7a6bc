"""Reductions and scans. Each takes `axis` and, where NumPy's does, `keepdims`, `dtype`, `where` and `initial`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from nbtensor.table.definition import Guarded, defines
from nbtensor.table.elementwise import isclose
from nbtensor.table.folds import (
    FOLDABLE,
    Axes,
    axes_of,
    count_of,
    dropped,
    first_extreme,
    fold_type,
    widened,
)
from nbtensor.table.other_folds import LONGEST_WRITTEN_OUT, REGROUPABLE, any_fold, identity
from nbtensor.table.short_sums import is_short_sum, laid_out_like, short_sum
from nbtensor.table.ufuncs import applied
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, call


def reduced(
    ufunc: np.ufunc,
    a: Value,
    axis: Axes,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: Value | None = None,
    where: Value | None = None,
) -> Value:
    if ufunc not in (*FOLDABLE, *REGROUPABLE) and (initial or where):
        raise UnsupportedError(f"{ufunc.__name__} is not compiled with `initial` or `where`")
    axes, dtype = axes_of(a, axis), fold_type(ufunc, a, dtype)
    if ufunc is np.add and not (initial or where) and is_short_sum(a, axes, dtype):
        return dropped(short_sum(a, axes, dtype), axes, keepdims)
    a, initial = a.cast(dtype), initial and initial.cast(dtype)
    if where is not None:
        neutral = identity(ufunc, a) if ufunc.identity is not None else initial
        if neutral is None:
            raise ValueError("`where` needs `initial`")
        a = where.expand(a.shape).where(a, neutral)
    total = any_fold(ufunc, a, axes)
    return dropped(total if initial is None else call(ufunc, initial, total), axes, keepdims)


def accumulated(ufunc: np.ufunc, a: Value, axis: int | None, dtype: DTypeLike | None = None) -> Value:
    dtype = fold_type(ufunc, a, dtype)
    if dtype == np.float16 and ufunc in (np.add, np.multiply, np.subtract, *REGROUPABLE):
        raise UnsupportedError(f"{ufunc.__name__} is not compiled as a scan of {dtype}")
    a, axis = (a.flat(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    return any_fold(ufunc, a.cast(dtype), (axis,), running=True)


def _arithmetic(ufunc: np.ufunc, *functions: Any, limits: str = "") -> None:
    @defines(*functions, limits=limits)
    def build(
        a: Value,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: Value | None = None,
        where: Value | None = None,
    ) -> Value:
        return reduced(ufunc, a, axis, dtype, keepdims, initial, where)


def _ordering(ufunc: np.ufunc, *functions: Any, limits: str = "") -> None:
    @defines(*functions, limits=limits)
    def build(
        a: Value, axis: Axes = None, *, keepdims: bool = False, initial: Value | None = None, where: Value | None = None
    ) -> Value:
        return reduced(ufunc, a, axis, None, keepdims, initial, where)


def _position(ufunc: np.ufunc, *functions: Any) -> None:
    @defines(*functions, limits="complex numbers")
    def build(a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value:
        return first_extreme(ufunc, a, axis, keepdims)


def _running(ufunc: np.ufunc, *functions: Any, limits: str) -> None:
    @defines(*functions, limits=limits)
    def build(a: Value, axis: int | None = None, dtype: DTypeLike | None = None) -> Value:
        return accumulated(ufunc, a, axis, dtype)


_arithmetic(np.add, np.sum, np.ndarray.sum)
_arithmetic(np.multiply, np.prod, np.ndarray.prod)
_ordering(np.maximum, np.max, np.amax, np.ndarray.max, limits="complex numbers")
_ordering(np.minimum, np.min, np.amin, np.ndarray.min, limits="complex numbers")
_ordering(np.logical_or, np.any, np.ndarray.any)
_ordering(np.logical_and, np.all, np.ndarray.all)
_position(np.maximum, np.argmax, np.ndarray.argmax)
_position(np.minimum, np.argmin, np.ndarray.argmin)
_running(np.add, np.cumsum, np.ndarray.cumsum, limits="float16")
_running(np.multiply, np.cumprod, np.ndarray.cumprod, limits="float16")


@defines(np.ufunc.reduce, limits=f"over {LONGEST_WRITTEN_OUT} elements, if their order matters, as it does to `divide`")
def reduce(
    ufunc: np.ufunc,
    array: Value,
    axis: Axes = 0,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Value | None = None,
    where: Value | None = None,
) -> Value:
    return reduced(ufunc, array, axis, dtype, keepdims, initial, where)


@defines(np.ufunc.accumulate, limits="as for `reduce`")
def accumulate(ufunc: np.ufunc, array: Value, axis: int = 0, dtype: DTypeLike | None = None) -> Value:
    return accumulated(ufunc, array, axis, dtype)


@defines(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Value, b: Value, /, *, dtype: DTypeLike | None = None) -> Any:
    return applied(ufunc, a.reshape(a.shape + (1,) * b.ndim), Value(*b.parts), dtype=dtype)


def counted(a: Value, axes: tuple[int, ...], where: Value | None) -> Value:
    """How many elements each fold takes in."""
    if where is None:
        return Scalar(count_of(a, axes))
    return reduced(np.add, where.expand(a.shape), axes, keepdims=True)


def divided(total: Value, count: Value) -> Value:
    """The quotient in the total's own type."""
    wide = widened(total)
    return (wide / (count.cast(wide.parts[0].dtype.numpy) if wide.dtype.kind in "fc" else count)).cast(total.dtype)


@defines(np.mean, np.ndarray.mean)
def mean(
    a: Value, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False, where: Value | None = None
) -> Value:
    axes = axes_of(a, axis)
    summed_as = dtype or (np.float64 if a.dtype.kind in "biu" else widened(a).dtype)
    total = reduced(np.add, a, axes, summed_as, True, None, where)
    average = dropped(divided(total, counted(a, axes, where)), axes, keepdims)
    return average.cast(np.float16) if dtype is None and a.dtype == np.float16 else average


def without_ddof(function: Any) -> Any:
    """A miniature may have fewer elements than `ddof`."""
    return lambda a, *args, ddof=0, **kwargs: function(a, *args, **kwargs)


def _squared_size(a: Value) -> Value:
    first, *others = (Value(part) * Value(part) for part in a.parts)
    return sum(others, first)


def variance(a: Value, axes: tuple[int, ...], dtype: DTypeLike | None, ddof: float, where: Value | None) -> Value:
    """Two passes, as NumPy makes them: the squares are those of the distances from the mean."""
    if ddof >= count_of(a, axes):
        raise UnsupportedError("there are no degrees of freedom")
    dtype, count = dtype or (np.float64 if a.dtype.kind in "biu" else None), counted(a, axes, where)
    distance = a - divided(reduced(np.add, a, axes, dtype, True, None, where), count)
    total = reduced(np.add, laid_out_like(a, _squared_size(distance)), axes, dtype, True, None, where)
    freedom = Scalar(count_of(a, axes) - ddof) if where is None else call(np.maximum, count - ddof, 0)
    return divided(total, freedom)


def _spread(*functions: Any, is_root: bool) -> None:
    def build(
        a: Value,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Value | None = None,
    ) -> Value:
        spread = dropped(variance(a, axes_of(a, axis), dtype, ddof, where), axes_of(a, axis), keepdims)
        return call(np.sqrt, spread) if is_root else spread

    for function in functions:
        defines(function, probe=without_ddof(function))(build)


_spread(np.var, np.ndarray.var, is_root=False)
_spread(np.std, np.ndarray.std, is_root=True)


@defines(np.ptp, limits="complex numbers")
def ptp(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return reduced(np.maximum, a, axis, None, keepdims) - reduced(np.minimum, a, axis, None, keepdims)


@defines(np.count_nonzero)
def count_nonzero(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return reduced(np.add, a.cast(bool), axis, np.intp, keepdims)


@defines(np.allclose, limits="as for `isclose`")
def allclose(
    a: Value, b: Value, rtol: Value | None = None, atol: Value | None = None, equal_nan: bool = False
) -> Value:
    return reduced(np.logical_and, isclose(a, b, rtol, atol, equal_nan), None)


@defines(np.average, limits="`returned`; weights that span several axes, but not all")
def average(a: Value, axis: Axes = None, weights: Value | None = None, *, keepdims: bool = False) -> Value | Guarded:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    axes = axes_of(a, axis)
    if weights.shape != a.shape:
        if axis is None or len(axes) != 1 or weights.shape != (a.shape[axes[0]],):
            raise UnsupportedError("the weights fit neither the array nor one axis")
        weights = weights.along(axes[0], a.ndim)
    dtype = np.result_type(a.dtype, weights.dtype, *(["f8"] if a.dtype.kind in "biu" else []))
    scale = reduced(np.add, weights, axes, dtype, keepdims)
    return Guarded(reduced(np.add, a.cast(dtype) * weights.cast(dtype), axes, dtype, keepdims) / scale, scale.eq(0))


@defines(np.array_equal, limits="arrays of different shapes")
def array_equal(a1: Value, a2: Value, equal_nan: bool = False) -> Value:
    if a1.shape != a2.shape:
        raise UnsupportedError("the shapes differ", False)
    a1, a2 = Value(*a1.parts), Value(*a2.parts)
    return reduced(np.logical_and, a1.eq(a2) | a1.ne(a1) & a2.ne(a2) if equal_nan else a1.eq(a2), None)


@defines(np.linalg.vector_norm, limits="several axes")
def vector_norm(x: Value, /, *, axis: int | None = None, keepdims: bool = False, ord: float = 2) -> Value:
    if axis is None:
        return norm(x.flat(), ord).reshape((1,) * x.ndim if keepdims else ())
    return norm(x, ord, operator.index(axis), keepdims)


@defines(np.linalg.norm, limits="matrix norms that need singular values")
def norm(x: Value, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Value:
    x = x if x.dtype.kind in "fc" else x.cast(float)
    axes = axes_of(x, axis)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return call(np.sqrt, reduced(np.add, laid_out_like(x, _squared_size(x)), axes, None, keepdims))
    if isinstance(ord, str) or (len(axes) != 1 and abs(ord) not in (1, np.inf)):
        raise UnsupportedError("matrix norms that need singular values are not compiled")
    if len(axes) != 1:
        sums = reduced(np.add, abs(x), axes[abs(ord) != 1], None, True)
        return reduced(np.maximum if ord > 0 else np.minimum, sums, axes, None, keepdims)
    if abs(ord) == np.inf:
        return reduced(np.maximum if ord > 0 else np.minimum, abs(x), axes, None, keepdims)
    if ord == 0:
        return reduced(np.add, x.ne(0), axes, abs(x).dtype, keepdims)
    return call(np.power, reduced(np.add, call(np.power, abs(x), float(ord)), axes, None, keepdims), 1 / float(ord))
