"""Differences, integrals and short filters along an axis."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbtensor.table.definition import defines
from nbtensor.table.folds import Axes, axes_of
from nbtensor.table.pieces import joined, pasted
from nbtensor.table.reductions import reduced
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, call, promoted

MOST_TAPS = 32


def _small_diff(a: Any, n: int = 1, axis: int = -1, *ends: Any, **named_ends: Any) -> Any:
    """A miniature's differences would have too few elements to show their order in memory."""
    if n and (ends or named_ends):
        return np.diff(a, 1, axis, *ends, **named_ends)
    return (np.not_equal if np.result_type(np.asarray(a)).kind == "b" else np.subtract)(a, a) if n else a


@defines(np.diff, probe=_small_diff, limits="`n` above 8")
def diff(a: Value, n: int = 1, axis: int = -1, prepend: Value | None = None, append: Value | None = None) -> Value:
    axis = normalize_axis_index(axis, a.ndim)
    edge = [1 if other == axis else length for other, length in enumerate(a.shape)]
    pieces = [piece if piece.ndim else piece.expand(edge) for piece in (prepend, a, append) if piece is not None]
    a = joined(pieces, axis) if n else a
    if not 0 <= n < min(a.shape[axis], 9):
        raise UnsupportedError("it is compiled for orders up to 8 that leave some elements")
    for _ in range(n):
        later, earlier = a.cut(axis, 1, a.shape[axis]), a.cut(axis, 0, a.shape[axis] - 1)
        a = later.ne(earlier) if a.dtype.kind == "b" else later - earlier
    return a


@defines(np.gradient, limits="coordinates in place of steps; `edge_order=2`")
def gradient(f: Value, *steps: Value, axis: Axes = None) -> Value | tuple[Value, ...]:
    axes = axes_of(f, axis)
    if any(step.ndim for step in steps) or f.dtype.kind == "b":
        raise UnsupportedError("it is compiled for numbers at even steps")
    f = f if f.dtype.kind in "fc" else f.cast(float)
    each = steps if len(steps) > 1 else (steps or (Scalar(1.0),)) * len(axes)
    slopes = tuple(_slope(f, along, step) for along, step in zip(axes, each, strict=True))
    return slopes if len(slopes) > 1 else slopes[0]


def _slope(f: Value, axis: int, step: Value) -> Value:
    if (n := f.shape[axis]) < 2:
        raise ValueError("an axis is too short")
    first, last = ((f.cut(axis, at + 1, at + 2) - f.cut(axis, at, at + 1)) / step for at in (0, n - 2))
    if n == 2:
        return joined([first, last], axis)
    rises = f.cut(axis, 2, n) - f.cut(axis, 0, n - 2)
    return joined([first, rises / (step.cast(first.dtype) * 2), last], axis)


@defines(np.trapezoid, limits="`x` of more than one axis")
def trapezoid(y: Value, x: Value | None = None, dx: Value | None = None, axis: int = -1) -> Value:
    axis = normalize_axis_index(axis, y.ndim)
    if y.shape[axis] < 2 or (x is not None and x.ndim != 1):
        raise UnsupportedError("it is compiled for two or more points along a vector")
    step = dx or Scalar(1.0) if x is None else diff(x).along(axis, y.ndim)
    ends = y.cut(axis, 1, y.shape[axis]) + y.cut(axis, 0, y.shape[axis] - 1)
    return reduced(np.add, step * ends / 2.0, axis)


@defines(np.convolve, limits=f"a second vector that is the longer, or has over {MOST_TAPS} elements; float16")
def convolve(a: Value, v: Value, mode: str = "full") -> Value:
    return _filtered(a, v.flip(0), mode)


@defines(np.correlate, limits="as for `convolve`")
def correlate(a: Value, v: Value, mode: str = "valid") -> Value:
    return _filtered(a, call(np.conjugate, v) if v.is_complex else v, mode)


def _filtered(signal: Value, taps: Value, mode: str) -> Value:
    """A sum of shifted copies. Beyond the ends there are no terms, where zeros would turn an infinite tap into NaN."""
    signal, taps = promoted(Value(*signal.parts), Value(*taps.parts))
    if (signal.ndim, taps.ndim) != (1, 1) or taps.size > min(signal.size, MOST_TAPS) or signal.dtype == np.float16:
        raise UnsupportedError(f"it is compiled for a vector and a shorter one of up to {MOST_TAPS} elements")
    if mode not in ("valid", "same", "full"):
        raise UnsupportedError(f"mode {mode!r} is not compiled")
    lead = {"valid": 0, "same": taps.size // 2, "full": taps.size - 1}[mode]
    length = signal.size + (0 if mode == "same" else 2 * lead - taps.size + 1)
    terms = [zeros := Scalar(0).cast(signal.dtype).expand([length])]
    for tap in range(taps.size):
        start, stop = max(tap - lead, 0), min(tap - lead + length, signal.size)
        term = signal.cut(0, start, stop) * taps.cut(0, tap, tap + 1)
        terms.append(pasted(zeros, term, [start - tap + lead]))
    return reduce(operator.add, terms)
