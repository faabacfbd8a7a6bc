"""Elementwise functions that are not ufuncs, casts and copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbtensor.table.definition import Guarded, defines, defines_late
from nbtensor.table.folds import widened
from nbtensor.table.pieces import MOST_PIECES
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, as_value, call, promoted


@defines(np.where, limits="the form with one argument")
def where(condition: Value, chosen: Value, otherwise: Value, /) -> Value:
    return condition.where(chosen, otherwise)


@defines(np.select, limits=f"more than {MOST_PIECES} choices")
def select(condlist: Sequence[Value], choicelist: Sequence[Value], default: Value | None = None) -> Value:
    if len(condlist) > MOST_PIECES:
        raise UnsupportedError(f"there are more than {MOST_PIECES} choices")
    result, *choices = promoted(default or Scalar(0), *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = condition.where(choice, result)
    return result


@defines(np.isposinf)
def isposinf(x: Value) -> Value:
    return x.eq(math.inf)


@defines(np.isneginf)
def isneginf(x: Value) -> Value:
    return x.eq(-math.inf)


@defines(np.clip, np.ndarray.clip)
def clip(
    a: Value,
    a_min: Value | None = None,
    a_max: Value | None = None,
    *,
    min: Value | None = None,
    max: Value | None = None,
) -> Value:
    bounds = [(np.maximum, a_min or min), (np.minimum, a_max or max)]
    steps = [(ufunc, bound) for ufunc, bound in bounds if bound is not None and not _is_past(ufunc, bound, a.dtype)]
    clipped, *limits = promoted(Value(*a.parts), *(bound for _, bound in steps))
    for (ufunc, _), limit in zip(steps, limits, strict=True):
        clipped = call(ufunc, clipped, limit)
    return clipped


def _is_past(ufunc: np.ufunc, bound: Value, dtype: np.dtype[Any]) -> bool:
    """NumPy ignores a Python integer that lies beyond all the values of the array's type."""
    if not (isinstance(bound, Scalar) and type(bound.example) is int and dtype.kind in "iu") or bound.fits(dtype):
        return False
    return bool(bound.example < 0) == (ufunc is np.maximum)


@defines(np.ndarray.astype, np.astype, limits="complex to real")
def astype(a: Value, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", *, copy: bool = True) -> Value:
    if casting == "same_value":
        raise UnsupportedError("`same_value` casting is not compiled")
    return a.cast(np.dtype(dtype))


@defines(np.copy, np.ndarray.copy)
def copy(a: Value, order: str = "K") -> Value:
    return a


@defines(np.array, np.asarray, np.asanyarray)
def array(
    a: Value, dtype: DTypeLike | None = None, *, order: str | None = None, copy: bool | None = None, ndmin: int = 0
) -> Value:
    return a.cast(dtype).reshape((1,) * (ndmin - a.ndim) + a.shape)


@defines(np.ascontiguousarray, np.asfortranarray)
def contiguous(a: Value, dtype: DTypeLike | None = None) -> Value:
    return a.cast(dtype).reshape(a.shape or (1,))


@defines(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(a: Value) -> Value:
    return call(np.conjugate, a)


@defines(np.round, np.around, np.ndarray.round, limits="integers to tens or more")
def rounded(a: Value, decimals: int = 0) -> Value:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    if a.dtype.kind not in "fc" or abs(decimals) > 22:
        raise UnsupportedError("this rounding is not compiled")
    if a.is_complex:
        return Value(*(rounded(Value(part), decimals).node for part in a.parts))
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return call(np.rint, a)
    return call(np.rint, a * scale) / scale if decimals > 0 else call(np.rint, a / scale) * scale


@defines(np.angle)
def angle(z: Value, deg: bool = False) -> Value:
    radians = call(np.arctan2, Value(z.parts[1]), Value(z.parts[0])) if z.is_complex else call(np.arctan2, 0, z)
    return radians * (180 / math.pi) if deg else radians


@defines(np.nan_to_num, limits="`copy=False`")
def nan_to_num(
    x: Value, *, nan: Value | None = None, posinf: Value | None = None, neginf: Value | None = None
) -> Value:
    if x.dtype.kind not in "fc":
        return x
    if x.is_complex:
        return Value(*(nan_to_num(Value(part), nan=nan, posinf=posinf, neginf=neginf).node for part in x.parts))
    largest, result = float(np.finfo(x.dtype).max), x
    cases = ((x.ne(x), nan, 0.0), (x.eq(math.inf), posinf, largest), (x.eq(-math.inf), neginf, -largest))
    for is_case, given, usual in cases:
        result = is_case.where((given or Scalar(usual)).cast(x.dtype), result)
    return result


@defines(np.isclose, limits="a number against an array that is not float64")
def isclose(a: Value, b: Value, rtol: Value | None = None, atol: Value | None = None, equal_nan: bool = False) -> Value:
    b = b if b.dtype.kind in "fc" else b.cast(float)
    if any(isinstance(side, Scalar) for side in (a, b)) and np.result_type(a.promotes_as, b.promotes_as, 1.0) != "f8":
        raise UnsupportedError("a number is compared with an array that is not float64")
    is_near = abs(a - b) <= (atol or Scalar(1e-8)) + (rtol or Scalar(1e-5)) * abs(b)
    close = is_near & call(np.isfinite, b) | a.eq(b)
    return close | a.ne(a) & b.ne(b) if equal_nan else close


@defines(np.sinc, limits="complex numbers")
def sinc(x: Value) -> Value:
    """Near zero it is a series, since the derivatives of the quotient cancel there."""
    turn = widened(math.pi * x)
    is_small = Value(abs(turn.node) < 1)
    small, large = is_small.where(turn, 0), is_small.where(1, turn)
    series = as_value(1.0)
    for power in range(18, 0, -2):
        series = 1 - small * small * (1 / (power * (power + 1))) * series
    return is_small.where(series, call(np.sin, large) / large)


@defines(np.polyval, limits="more than 32 coefficients")
def polyval(p: Value, x: Value) -> Value:
    if p.ndim != 1 or p.size > 32 or isinstance(x, Scalar):
        raise UnsupportedError("it is compiled for an array and up to 32 coefficients")
    total = Scalar(0).cast(x.dtype).expand(x.shape)
    for term in range(p.size):
        total = total * x + p.cut(0, term, term + 1).reshape(())
    return total


@defines_late("numpy.polynomial.polynomial:polyval", limits="more than 32 coefficients")
def polyval_from_the_lowest(x: Value, c: Value) -> Value:
    if c.ndim != 1 or c.size > 32 or isinstance(x, Scalar):
        raise UnsupportedError("it is compiled for an array and up to 32 coefficients")
    c, total = c if c.dtype.kind in "fc" else c.cast(float), x * 0
    for term in reversed(range(c.size)):
        total = c.cut(0, term, term + 1).reshape(()) + (total if term == c.size - 1 else total * x)
    return total


@defines(np.choose, probe=lambda a, choices: np.choose(a & 0, choices), limits=f"over {MOST_PIECES} choices; `mode`")
def choose(a: Value, choices: Sequence[Value]) -> Guarded:
    result, *others = promoted(*choices)
    for number, choice in enumerate(others, 1):
        result = a.eq(number).where(choice, result)
    return Guarded(result.expand(np.broadcast_shapes(a.shape, result.shape)), (a < 0) | (a > len(others)))
