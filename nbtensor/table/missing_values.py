"""Reductions that skip NaN. Where NumPy would warn of a slice that holds nothing else, it takes over."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbtensor.table.definition import Guarded, defines
from nbtensor.table.folds import Axes, axes_of, dropped, first_extreme
from nbtensor.table.reductions import accumulated, counted, divided, reduced, variance, without_ddof
from nbtensor.table.value import Value, call


def _is_number(a: Value) -> Value:
    return ~call(np.isnan, a)


def _replaced(a: Value, substitute: float) -> Value:
    return _is_number(a).where(a, substitute) if a.dtype.kind in "fc" else a


def _unless_too_few(result: Value, a: Value, axis: Axes, fewest: float = 1) -> Value | Guarded:
    if a.dtype.kind not in "fc":
        return result
    count = counted(a, axes_of(a, axis), _is_number(a))
    return Guarded(result, count < fewest, "a slice holds too few numbers, and NumPy has something to say of that")


def _arithmetic(function: Any, running: Any, ufunc: np.ufunc) -> None:
    @defines(function)
    def total(
        a: Value,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: Value | None = None,
        where: Value | None = None,
    ) -> Value:
        return reduced(ufunc, _replaced(a, ufunc.identity), axis, dtype, keepdims, initial, where)

    @defines(running, limits="float16")
    def running_total(a: Value, axis: int | None = None, dtype: DTypeLike | None = None) -> Value:
        return accumulated(ufunc, _replaced(a, ufunc.identity), axis, dtype)


def _ordering(function: Any, position: Any, ufunc: np.ufunc, worst: float) -> None:
    @defines(function, limits="complex numbers")
    def extreme(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value | Guarded:
        return _unless_too_few(reduced(ufunc, _replaced(a, worst), axis, None, keepdims), a, axis)

    @defines(position, limits="complex numbers")
    def first(a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value | Guarded:
        return _unless_too_few(first_extreme(ufunc, _replaced(a, worst), axis, keepdims), a, axis)


def _spread(function: Any, *, is_root: bool) -> None:
    @defines(function, probe=without_ddof(function))
    def spread(a: Value, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Value | Guarded:
        axes = axes_of(a, axis)
        result = dropped(variance(a, axes, None, ddof, _is_number(a)), axes, keepdims)
        return _unless_too_few(call(np.sqrt, result) if is_root else result, a, axis, math.floor(ddof) + 1)


@defines(np.nanmean)
def nanmean(a: Value, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Value | Guarded:
    axes = axes_of(a, axis)
    total = reduced(np.add, _replaced(a, 0), axes, dtype or (None if a.dtype.kind in "fc" else float), True)
    return _unless_too_few(dropped(divided(total, counted(a, axes, _is_number(a))), axes, keepdims), a, axis)


_arithmetic(np.nansum, np.nancumsum, np.add)
_arithmetic(np.nanprod, np.nancumprod, np.multiply)
_ordering(np.nanmax, np.nanargmax, np.maximum, -math.inf)
_ordering(np.nanmin, np.nanargmin, np.minimum, math.inf)
_spread(np.nanvar, is_root=False)
_spread(np.nanstd, is_root=True)
