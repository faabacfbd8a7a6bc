"""The parts of `scipy.special` that likelihoods are made of, beyond those in the table."""

from __future__ import annotations

import math

import numpy as np

from nbtensor.gradients.library.entries import formula
from nbtensor.gradients.markers import detached
from nbtensor.table.folds import Axes, axes_of, dropped
from nbtensor.table.reductions import reduced
from nbtensor.table.scipy_special import SPECIAL
from nbtensor.table.value import Value, aligned, as_value, call

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def special(name: str, *operands: Value | float) -> Value:
    """One of the table's functions, in float64."""
    nodes = (value.node for value in aligned(*(as_value(each).cast(float) for each in operands)))
    return Value(SPECIAL[name](*nodes))  # type: ignore[arg-type]


def log(x: Value) -> Value:
    return call(np.log, x)


def floats(*values: Value) -> list[Value]:
    dtype = np.result_type(*(value.promotes_as for value in values))
    return [value.cast(np.promote_types(dtype, "f4") if dtype.kind in "fc" else float) for value in values]


@formula("scipy.special:betaln")
def betaln(a: Value, b: Value, /) -> Value:
    """Where one argument is large, two of the three terms nearly cancel. Stirling's series gives their difference."""
    dtype, a, b = floats(a, b)[0].dtype, a.cast(float), b.cast(float)
    small, large = (a < b).where(a, b), (a < b).where(b, a)
    is_far = (large > 12) & (small > 0)
    near, far = is_far.where(small, 1), is_far.where(large, 12)
    series = near - (far - 0.5) * call(np.log1p, near / far) - near * log(far + near) + _rest(far) - _rest(far + near)
    direct = special("gammaln", large) - special("gammaln", a + b)
    return (special("gammaln", small) + is_far.where(series, direct)).cast(dtype)


def _rest(x: Value) -> Value:
    inverse, total = 1 / x, as_value(0.0)
    for term in reversed(_STIRLING):
        total = total * (inverse * inverse) + term
    return total * inverse


def _peak(a: Value, axes: tuple[int, ...]) -> Value:
    """What is taken from each exponent. It cancels, so no gradient need pass through it."""
    peak = detached(reduced(np.maximum, a, axes, keepdims=True))
    return call(np.isfinite, peak).where(peak, 0)


@formula("scipy.special:logsumexp")
def logsumexp(a: Value, axis: Axes = None, b: Value | None = None, keepdims: bool = False) -> Value:
    if b is None:
        peak = _peak(a := floats(a)[0], axes := axes_of(a, axis))
        terms = call(np.exp, a - peak)
    else:
        a, b = (each.expand(np.broadcast_shapes(a.shape, b.shape)) for each in floats(a, b))
        peak = _peak(b.eq(0).where(-math.inf, a), axes := axes_of(a, axis))
        is_lost = b.eq(0) & ~(a - peak < math.log(np.finfo(a.dtype).max) - 1)
        terms = b * call(np.exp, is_lost.where(0, a - peak))
    return dropped(log(reduced(np.add, terms, axes, keepdims=True)) + peak, axes, keepdims)


@formula("scipy.special:softmax")
def softmax(x: Value, axis: Axes = None) -> Value:
    terms = call(np.exp, floats(x)[0] - _peak(floats(x)[0], axes_of(x, axis)))
    return terms / reduced(np.add, terms, axis, keepdims=True)


@formula("scipy.special:log_softmax")
def log_softmax(x: Value, axis: Axes = None) -> Value:
    shifted = floats(x)[0] - _peak(floats(x)[0], axes_of(x, axis))
    return shifted - log(reduced(np.add, call(np.exp, shifted), axis, keepdims=True))
