"""`scipy.special`, whose functions join the table once the user has imported it."""

from __future__ import annotations

import math
import sys
from typing import cast

import numpy as np

from nbtensor.ir import UOp
from nbtensor.table.definition import TABLE
from nbtensor.table.real_numbers import Build, magnitude, sign_of
from nbtensor.table.ufuncs import elementwise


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


def enter_if_special(function: object) -> None:
    if type(function) is np.ufunc and function.__name__ in SPECIAL and id(function) not in TABLE:
        special = sys.modules.get("scipy.special")
        if id(getattr(special, function.__name__, None)) == id(function):
            elementwise(function, SPECIAL[function.__name__], "complex numbers").section = __name__
