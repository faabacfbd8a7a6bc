"""These join the table once the user has imported them. They give no floating-point warnings."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from nbtensor.ir import UOp
from nbtensor.table.definition import Definition, defines_late
from nbtensor.table.folds import Axes, axes_of, dropped
from nbtensor.table.late import LATE
from nbtensor.table.real_numbers import Build, magnitude, sign_of
from nbtensor.table.reductions import reduced
from nbtensor.table.ufuncs import elementwise
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, call

_METRICS = "euclidean", "sqeuclidean", "cityblock"
_ROOT_TAU = math.sqrt(math.tau)


def _log_ndtr(x: UOp) -> UOp:
    """Far to the left, where `ndtr` would underflow, it is an asymptotic series."""
    is_far = x < -20
    near, far = is_far.where(0, x), is_far.where(x, -20).maximum(-1e150)
    tail = (magnitude(near) * math.sqrt(0.5)).math("erfc") * 0.5
    is_left = sign_of(near) < 0
    direct = is_left.where(is_left.where(tail, 1).math("log"), (-tail).math("log1p"))
    series = x.like(0)
    for odd in range(19, 0, -2):
        series = (1 + series) * (-odd / (far * far))
    asymptotic = series.math("log1p") - (far * -math.sqrt(math.tau)).math("log") - far * far * 0.5
    return is_far.where((x < -1e150).where(x * -0.5 * x, asymptotic), direct)


def _decay(x: UOp) -> UOp:
    return (-magnitude(x)).math("exp")


def _expit(x: UOp) -> UOp:
    """No term overflows, so neither does a derivative."""
    return (sign_of(x) < 0).where(_decay(x), 1) / (1 + _decay(x))


def _logit(p: UOp) -> UOp:
    is_central, odds = (p > 0.25) & (p < 0.75), p / (1 - p)
    return is_central.where(((p + p - 1) / (1 - p)).math("log1p"), odds.math("log"))


def _times_logarithm(name: str, pole: int) -> Build:
    """Zero times anything but NaN is zero."""

    def build(x: UOp, y: UOp) -> UOp:
        is_spared = x.eq(0) & ((y <= pole) | y.eq(math.inf))
        return x * is_spared.where(pole + 1, y).math(name) + x.eq(0).where(x.like(0), -0.0)

    return build


def _in_float64(build: Build) -> Build:
    return lambda x: cast(UOp, build(x.cast(np.float64))).cast(x.dtype)


SPECIAL: dict[str, Build] = {
    "erf": lambda x: x.math("erf"),
    "erfc": lambda x: x.math("erfc"),
    "expit": _expit,
    "log_expit": lambda x: (sign_of(x) < 0).where(x, 0) - _decay(x).math("log1p"),
    "logit": _logit,
    "ndtr": _in_float64(lambda x: (x * -math.sqrt(0.5)).math("erfc") * 0.5),  # the tail magnifies rounding
    "log_ndtr": _in_float64(_log_ndtr),
    "gammaln": _in_float64(lambda x: x.math("gammaln")),
    "psi": _in_float64(lambda x: x.math("digamma")),
    "xlogy": _times_logarithm("log", 0),
    "xlog1py": _times_logarithm("log1p", -1),
}


def _floats(a: Value) -> Value:
    if a.dtype.char not in "fd":
        raise UnsupportedError("it is compiled for float32 and float64")
    return a


@defines_late("scipy.special:logsumexp", limits="integers; `b`; `return_sign`")
def logsumexp(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The largest terms are set apart, so that the others are not lost beside them."""
    peak = reduced(np.maximum, _floats(a), axis, keepdims=True)
    ties = reduced(np.add, a.eq(peak), axis, a.dtype, True)
    rest = reduced(np.add, a.eq(peak).where(0, call(np.exp, a - peak)), axis, keepdims=True)
    total = call(np.log1p, rest / ties) + call(np.log, ties) + peak
    return dropped(call(np.isfinite, peak).where(total, peak), axes_of(a, axis), keepdims)


@defines_late("scipy.special:softmax", limits="integers")
def softmax(x: Value, axis: Axes = None) -> Value:
    terms = call(np.exp, x - reduced(np.maximum, _floats(x), axis, keepdims=True))
    return terms / reduced(np.add, terms, axis, keepdims=True)


@defines_late("scipy.spatial.distance:cdist", asks_numpy=False, limits=f"metrics other than {', '.join(_METRICS)}")
def cdist(first: Value, second: Value, /, metric: str = "euclidean") -> Value:
    if metric not in _METRICS or {first.dtype, second.dtype} != {np.dtype(float)}:
        raise UnsupportedError(f"it is compiled for float64, and the metrics {', '.join(_METRICS)}")
    if first.ndim != 2 or first.shape[1:] != second.shape[1:]:
        raise ValueError("the shapes do not agree")
    gaps = first.reshape((first.shape[0], 1, first.shape[1])) - second
    total = reduced(np.add, abs(gaps) if metric == "cityblock" else gaps * gaps, 2)
    return call(np.sqrt, total) if metric == "euclidean" else total


def _of_normal(formula: Callable[[Value, Value], Value]) -> Definition:
    def build(x: Value, loc: Value | None = None, scale: Value | None = None) -> Value:
        x, loc, scale = (each.cast(None) for each in (x, loc or Scalar(0), scale or Scalar(1)))
        if scale.dtype.itemsize < 8:  # SciPy takes its logarithm in that precision
            raise UnsupportedError("it is compiled for a scale of 64 bits")
        standard, scale = ((x - loc) / scale).cast(float), scale.cast(float)
        return (scale > 0).where(formula(standard, scale), math.nan).expand(standard.shape)

    return Definition(build, build, asks_numpy=False, needs_arrays=False)


NORMAL = {  # the methods of `scipy.stats.norm`
    "pdf": _of_normal(lambda z, scale: call(np.exp, z * z * -0.5) / _ROOT_TAU / scale),
    "logpdf": _of_normal(lambda z, scale: z * z * -0.5 - math.log(_ROOT_TAU) - call(np.log, scale)),
    "cdf": _of_normal(lambda z, _: Value(cast(UOp, SPECIAL["ndtr"](z.node)))),
    "sf": _of_normal(lambda z, _: Value(cast(UOp, SPECIAL["ndtr"](-z.node)))),
}


def _enter_ufunc(ufunc: np.ufunc) -> None:
    elementwise(ufunc, SPECIAL[ufunc.__name__], "complex numbers").section = __name__


for _name in SPECIAL:
    LATE[f"scipy.special:{_name}"] = _enter_ufunc
