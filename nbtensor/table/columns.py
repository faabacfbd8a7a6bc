"""The methods of a pandas column, as definitions on its values. NaN stands for a missing one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from nbtensor.table.elementwise import rounded
from nbtensor.table.pieces import pasted
from nbtensor.table.reductions import accumulated, reduced, variance
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, call


def _or(x: Value, substitute: float) -> Value:
    return x.eq(x).where(x, substitute) if x.dtype.kind == "f" else x


def _mean(x: Value, /) -> Value:
    return reduced(np.add, _or(x, 0), None, float) / reduced(np.add, x.eq(x), None)


def _var(x: Value, /, *, ddof: int = 1) -> Value:
    return variance(x, (0,), None, ddof, x.eq(x)).reshape(())


def _std(x: Value, /, *, ddof: int = 1) -> Value:
    return call(np.sqrt, _var(x, ddof=ddof))


def _fold(ufunc: np.ufunc, neutral: float) -> Callable[..., Value]:
    def fold(x: Value, /) -> Value:
        return reduced(ufunc, _or(x, neutral), None)

    return fold


def _running(ufunc: np.ufunc, neutral: float) -> Callable[..., Value]:
    def running(x: Value, /) -> Value:
        totals = accumulated(ufunc, _or(x, neutral), 0)
        return x.eq(x).where(totals, math.nan) if x.dtype.kind == "f" else totals

    return running


def _elementwise(function: Callable[[Value], Value]) -> Callable[..., Value]:
    def method(x: Value, /) -> Value:
        return function(x)

    return method


def _fillna(x: Value, /, value: Value) -> Value:
    if value.ndim:
        raise UnsupportedError("the value is not a number")
    return x.eq(x).where(x, value)


def _where(x: Value, /, cond: Value, other: Value | None = None) -> Value:
    if cond.dtype.kind != "b" or not cond.ndim or (other and other.dtype.kind == "b"):
        raise UnsupportedError("it is compiled for a column of bools, and numbers")
    return cond.where(x, other or math.nan)


def _mask(x: Value, /, cond: Value, other: Value | None = None) -> Value:
    return _where(x, ~cond, other)


def _clip(x: Value, /, lower: Value | None = None, upper: Value | None = None) -> Value:
    """A bound that is NaN is none, and bounds in the wrong order change places."""
    if any(bound and bound.ndim for bound in (lower, upper)):
        raise UnsupportedError("a bound is not a number")
    low, high = ((bound or Scalar(math.nan)).cast(float) for bound in (lower, upper))
    low, high = (high < low).where(high, low), (high <= low).where(low, high)
    clipped = (x < low).where(low, x)
    return (clipped > high).where(high, clipped)


def _between(x: Value, /, left: Value, right: Value) -> Value:
    if left.ndim or right.ndim:
        raise UnsupportedError("a bound is not a number")
    return (x >= left) & (x <= right)


def _round(x: Value, /, decimals: int = 0) -> Value:
    return rounded(x, operator.index(decimals))


def _astype(x: Value, /, dtype: DTypeLike) -> Value:
    if np.dtype(dtype).kind not in ("f" if x.dtype.kind == "f" else "if") or np.dtype(dtype) == x.dtype:
        raise UnsupportedError("pandas has rules of its own for this cast")
    return x.cast(dtype)


def _shift(x: Value, /, periods: int = 1) -> Value:
    if type(periods) is not int or not 0 < abs(periods) < x.size:
        raise UnsupportedError("nothing is moved, or nothing is left")
    kept = x.cut(0, max(-periods, 0), x.size - max(periods, 0))
    return pasted(Scalar(math.nan).cast(float).expand(x.shape), kept, [max(periods, 0)])


def _diff(x: Value, /, periods: int = 1) -> Value:
    return x - _shift(x, periods)


def _pct_change(x: Value, /, periods: int = 1) -> Value:
    return x / _shift(x, periods) - 1


# Each with the kinds of column that it is for: bool, int64 and float64.
METHODS: dict[str, tuple[str, Callable[..., Value]]] = {
    "sum": ("bif", _fold(np.add, 0)),
    "min": ("if", _fold(np.minimum, math.inf)),
    "max": ("if", _fold(np.maximum, -math.inf)),
    "mean": ("bif", _mean),
    "var": ("if", _var),
    "std": ("if", _std),
    "cumsum": ("bif", _running(np.add, 0)),
    "cumprod": ("f", _running(np.multiply, 1)),
    "cummin": ("if", _running(np.minimum, math.inf)),
    "cummax": ("if", _running(np.maximum, -math.inf)),
    "abs": ("if", _elementwise(abs)),
    **dict.fromkeys(("isna", "isnull"), ("f", _elementwise(partial(call, np.isnan)))),
    **dict.fromkeys(("notna", "notnull"), ("f", _elementwise(lambda x: x.eq(x)))),
    "fillna": ("f", _fillna),
    "where": ("f", _where),
    "mask": ("f", _mask),
    "clip": ("f", _clip),
    "between": ("if", _between),
    "round": ("f", _round),
    "astype": ("bif", _astype),
    "shift": ("f", _shift),
    "diff": ("f", _diff),
    "pct_change": ("f", _pct_change),
}
