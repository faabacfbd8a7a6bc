"""Differences, integrals and filters along an axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbtensor.ir import UOp, Window
from nbtensor.table.definition import Guarded, defines
from nbtensor.table.folds import Axes, axes_of
from nbtensor.table.pieces import joined, pasted
from nbtensor.table.products import matmul
from nbtensor.table.reductions import reduced
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, call, promoted

MOST_TAPS = 11  # that are written out one by one, and added in NumPy's order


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


def _small_gradient(f: Any, *steps: Any, edge_order: int = 1, **options: Any) -> Any:
    """A miniature is too short for edges of the second order, and its coordinates are all alike."""
    return np.gradient(f, *(1.0 if np.ndim(step) else step for step in steps), **options)


@defines(np.gradient, probe=_small_gradient, limits="bools; coordinates that are not float64 or signed integers")
def gradient(f: Value, *steps: Value, axis: Axes = None, edge_order: int = 1) -> Value | tuple[Value, ...]:
    axes = axes_of(f, axis)
    if any(step.ndim and step.dtype.char not in "bhilqd" for step in steps) or f.dtype.kind == "b":
        raise UnsupportedError("it is compiled for numbers, at even steps or at float64 or integer coordinates")
    if edge_order not in (1, 2) or (len(steps) == 1 < len(axes) and steps[0].ndim):
        raise ValueError("the steps or the order of the edges do not fit")
    f = f if f.dtype.kind in "fc" else f.cast(float)
    each = steps if len(steps) > 1 else (steps or (Scalar(1.0),)) * len(axes)
    slopes = tuple(_slope(f, along, step, edge_order) for along, step in zip(axes, each, strict=True))
    return slopes if len(slopes) > 1 else slopes[0]


def _slope(f: Value, axis: int, step: Value, order: int) -> Value:
    """NumPy has other formulas for coordinates, unless they turn out to be evenly spaced."""
    if (n := f.shape[axis]) <= order or step.shape not in ((), (n,)):
        raise ValueError("an axis is too short, or its coordinates are not as long")

    def at(start: int, length: int = 1, of: Value = f) -> Value:
        return of.cut(axis, start, start + length)

    def weighed(weights: Sequence[Value], start: int, length: int = 1) -> Value:
        return reduce(operator.add, (weight * at(start + k, length) for k, weight in enumerate(weights)))

    if not step.ndim:
        edges = [(at(start + 1) - at(start)) / step for start in (0, n - 2)]
        if order == 2:
            ends = (0, (-1.5, 2.0, -0.5)), (n - 3, (0.5, -2.0, 1.5))
            edges = [weighed([_over(weight, step, f) for weight in weights], start) for start, weights in ends]
        inner = [(at(2, n - 2) - at(0, n - 2)) / (step.cast(edges[0].dtype) * 2)] if n > 2 else []
        return joined([edges[0], *inner, edges[1]], axis)

    gaps = diff(step.cast(float))
    is_even = reduced(np.logical_and, gaps.eq(first := gaps.cut(0, 0, 1).reshape(())), None)
    gaps = gaps.along(axis, f.ndim)
    edges = [(at(start + 1) - at(start)) / at(start, of=gaps) for start in (0, n - 2)]
    if order == 2:
        p, q, r, s = (at(start, of=gaps) for start in (0, 1, n - 3, n - 2))
        edges[0] = weighed([-(2.0 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))], 0)
        edges[1] = weighed([s / (r * (r + s)), -(s + r) / (r * s), (2.0 * s + r) / (s * (r + s))], n - 3)
    inner = []
    if n > 2:
        p, q = at(0, n - 2, gaps), at(1, n - 2, gaps)
        inner = [weighed([-q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q))], 0, n - 2)]
    return is_even.where(_slope(f, axis, first, order), joined([edges[0], *inner, edges[1]], axis))


def _over(weight: float, step: Value, f: Value) -> Value:
    """As in Python, the quotient of two plain numbers takes the type of the array that it meets."""
    is_weak = isinstance(step, Scalar) and step.is_weak
    return (weight / step.cast(complex if step.is_complex else float)).cast(f.dtype) if is_weak else weight / step


@defines(np.trapezoid, limits="`x` of more than one axis")
def trapezoid(y: Value, x: Value | None = None, dx: Value | None = None, axis: int = -1) -> Value:
    axis = normalize_axis_index(axis, y.ndim)
    if y.shape[axis] < 2 or (x is not None and x.ndim != 1):
        raise UnsupportedError("it is compiled for two or more points along a vector")
    step = dx or Scalar(1.0) if x is None else diff(x).along(axis, y.ndim)
    ends = y.cut(axis, 1, y.shape[axis]) + y.cut(axis, 0, y.shape[axis] - 1)
    return reduced(np.add, step * ends / 2.0, axis)


@defines(np.convolve, limits=f"float16; bools; an infinity or a NaN among more than {MOST_TAPS} taps, at the edges")
def convolve(a: Value, v: Value, mode: str = "full") -> Value | Guarded:
    a, v = (v, a) if v.size > a.size else (a, v)
    return _filtered(a, v.flip(0), mode)


@defines(np.correlate, limits="as for `convolve`")
def correlate(a: Value, v: Value, mode: str = "valid") -> Value | Guarded:
    v = call(np.conjugate, v) if v.is_complex else v
    if v.size <= a.size:
        return _filtered(a, v, mode)
    result = _filtered(v, a, mode)
    return result._replace(result=result.result.flip(0)) if isinstance(result, Guarded) else result.flip(0)


def _filtered(signal: Value, taps: Value, mode: str) -> Value | Guarded:
    """A sum of shifted copies. Beyond the ends there are no terms, where zeros would turn an infinite tap into NaN."""
    signal, taps = promoted(Value(*signal.parts), Value(*taps.parts))
    if (
        (signal.ndim, taps.ndim) != (1, 1)
        or signal.dtype.char == "e"
        or (signal.dtype == bool and taps.size > MOST_TAPS)
    ):
        raise UnsupportedError("it is compiled for two vectors of numbers, other than float16")
    if mode not in ("valid", "same", "full"):
        raise UnsupportedError(f"mode {mode!r} is not compiled")
    lead = {"valid": 0, "same": taps.size // 2, "full": taps.size - 1}[mode]
    length = signal.size + (0 if mode == "same" else 2 * lead - taps.size + 1)
    if taps.size > MOST_TAPS:
        widths, window = [(lead, length + taps.size - 1 - lead - signal.size)], Window((length, taps.size), (1, 1))
        rows = signal.map(lambda node: node.pad(widths).contiguous().strided(window))
        result = matmul(rows, taps.map(UOp.contiguous))
        is_safe = mode == "valid" or taps.dtype.kind in "iu"
        return result if is_safe else Guarded(result, ~call(np.isfinite, taps), "a tap is not finite")
    terms = [zeros := Scalar(0).cast(signal.dtype).expand([length])]
    for tap in range(taps.size):
        start, stop = max(tap - lead, 0), min(tap - lead + length, signal.size)
        term = signal.cut(0, start, stop) * taps.cut(0, tap, tap + 1)
        terms.append(pasted(zeros, term, [start - tap + lead]))
    return reduce(operator.add, terms)
