"""Arrays made from nothing. They fuse into what uses them, and are stored only if they outlive it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbtensor.table.definition import Definition, defines
from nbtensor.table.miniature import small_shape
from nbtensor.table.pieces import joined
from nbtensor.table.value import Scalar, Value, call, iota


def filled(shape: Any, fill: Value, dtype: DTypeLike | None) -> Value:
    lengths = [operator.index(length) for length in (shape if isinstance(shape, list | tuple) else [shape])]
    return fill.cast(dtype).expand(lengths)


def _small(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda shape, *args, **kwargs: function(small_shape(shape), *args, **kwargs)


@defines(np.ones, probe=_small(np.ones), needs_arrays=False)
def ones(shape: Any, dtype: DTypeLike | None = None, order: str = "C") -> Value:
    return filled(shape, Scalar(1), np.dtype(dtype))


@defines(np.full, probe=_small(np.full), needs_arrays=False)
def full(shape: Any, fill_value: Value, dtype: DTypeLike | None = None, order: str = "C") -> Value:
    return filled(shape, fill_value, dtype)


@defines(np.ones_like, limits="`shape`")
def ones_like(a: Value, dtype: DTypeLike | None = None, order: str = "K") -> Value:
    return full_like(a, Scalar(1), dtype)


@defines(np.full_like, limits="`shape`")
def full_like(a: Value, fill_value: Value, dtype: DTypeLike | None = None, order: str = "K") -> Value:
    return filled(a.shape, fill_value, a.dtype if dtype is None else dtype)


def _ramp(length: int, first: Value, second: Value, step: Value) -> Value:
    """As NumPy fills it: the first two elements as given, and the others from their difference."""
    position = iota(length)
    ramp = first + position.cast(first.dtype) * step
    return ramp if first.dtype.kind != "f" else position.eq(0).where(first, position.eq(1).where(second, ramp))


def _counting(length: int, dtype: DTypeLike) -> Value:
    return iota(length).cast(dtype)


RAMP = Definition(_ramp, _ramp, asks_numpy=False, needs_arrays=False)
COUNTING = Definition(_counting, _counting, asks_numpy=False, needs_arrays=False)


def _spaced(num: int, start: Value, step: Value, last: Value | None, dtype: DTypeLike) -> Value:
    points = iota(num).cast(step.dtype) * step + start
    points = points if last is None else iota(num).eq(num - 1).where(last, points)
    return (points if np.dtype(dtype).kind in "fc" else call(np.floor, points)).cast(dtype)


SPACED = Definition(_spaced, _spaced, asks_numpy=False, needs_arrays=False)


@defines(np.indices, probe=_small(np.indices), needs_arrays=False, limits="`sparse`")
def indices(dimensions: Any, dtype: DTypeLike = int) -> Value:
    shape = tuple(map(operator.index, dimensions))
    return joined([iota(n).cast(dtype).along(axis, len(shape)).expand((1, *shape)) for axis, n in enumerate(shape)], 0)


def offsets_from_diagonal(rows: int, columns: int) -> Value:
    return iota(columns) - iota(rows).along(0, 2)


def _small_matrix(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda N, M=None, *args, **kwargs: function(2, 2, *args, **kwargs)  # noqa: N803


@defines(np.eye, probe=_small_matrix(np.eye), needs_arrays=False)
def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float, order: str = "C") -> Value:  # noqa: N803
    return offsets_from_diagonal(operator.index(N), operator.index(N if M is None else M)).eq(k).cast(np.dtype(dtype))


@defines(np.tri, probe=_small_matrix(np.tri), needs_arrays=False)
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float) -> Value:  # noqa: N803
    return (offsets_from_diagonal(operator.index(N), operator.index(N if M is None else M)) <= k).cast(np.dtype(dtype))


@defines(np.identity, probe=lambda n, dtype=None: np.identity(2, dtype), needs_arrays=False)
def identity(n: int, dtype: DTypeLike | None = None) -> Value:
    return eye(n, dtype=np.dtype(dtype))
