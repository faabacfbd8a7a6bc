"""Arrays made from nothing. They fuse into what uses them, and are stored only if they outlive it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbtensor.capture.arrays.error_state import is_deferrable
from nbtensor.capture.arrays.layout import REMEMBERED, layout_of
from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.arrays.recording import Recording
from nbtensor.capture.arrays.value import PART_TYPES, Scalar, Value, call, iota
from nbtensor.capture.declined import UnsupportedError
from nbtensor.capture.table.arguments import INTEGERS, NUMBERS, is_plain
from nbtensor.capture.table.entry import attempt, handler, record
from nbtensor.capture.table.miniature import small_shape
from nbtensor.capture.table.pieces import joined
from nbtensor.capture.table.rule import Rule, rule

_REALS = INTEGERS | {float, np.float64}
_CLEARED_BY_HAND = range(1 << 19, 1 << 25)  # bytes; malloc reuses memory for these, and takes a whole pass to clear it


def _allocated(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
    if not (is_plain(args, arrays=True) and is_plain(kwargs.values())):
        raise UnsupportedError("an argument is not a plain array or number", False)
    array: Array = attempt(function, *args, **kwargs)
    return array


@handler(np.empty)
def empty(recording: Recording, *args: Any, **kwargs: Any) -> Array:
    return _allocated(np.empty, args, kwargs)


@handler(np.zeros)
def zeros(recording: Recording, *args: Any, **kwargs: Any) -> Array:
    """The system hands out zeroed pages for nothing, so most of these are never stored unless they are written to."""
    array = _allocated(np.empty, args, kwargs) if recording.nodes else None
    is_late = array is not None and array.nbytes in _CLEARED_BY_HAND and array.dtype in PART_TYPES
    if array is None or not is_late:
        array = _allocated(np.zeros, args, kwargs)
    if array.size > 1 and array.dtype in PART_TYPES and (recording.nodes or is_deferrable()):
        value = _zeros(array.shape, layout_of(array.shape, array.strides, array.dtype).window.strides, array.dtype)
        recording.note(value)
        recording.memory.adopt(array, value).is_current = not is_late
    return array


@lru_cache(REMEMBERED)
def _zeros(shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> Value:
    return Value(*_filled(shape, Scalar(0), dtype).parts, strides=strides)


@handler(np.zeros_like)
def zeros_like(recording: Recording, a: Any, *args: Any, **kwargs: Any) -> Any:
    like = _allocated(np.empty_like, (a, *args), kwargs)
    if like.flags.c_contiguous:
        return zeros(recording, like.shape, like.dtype)
    return record(recording, np.full_like, like, 0)


def _filled(shape: Any, fill: Value, dtype: DTypeLike | None) -> Value:
    lengths = [operator.index(length) for length in (shape if isinstance(shape, list | tuple) else [shape])]
    return fill.cast(dtype).expand(lengths)


def _small(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda shape, *args, **kwargs: function(small_shape(shape), *args, **kwargs)


@rule(np.ones, probe=_small(np.ones), needs_arrays=False)
def ones(shape: Any, dtype: DTypeLike | None = None, order: str = "C") -> Value:
    return _filled(shape, Scalar(1), np.dtype(dtype))


@rule(np.full, probe=_small(np.full), needs_arrays=False)
def full(shape: Any, fill_value: Value, dtype: DTypeLike | None = None, order: str = "C") -> Value:
    return _filled(shape, fill_value, dtype)


@rule(np.ones_like, limits="`shape`")
def ones_like(a: Value, dtype: DTypeLike | None = None, order: str = "K") -> Value:
    return full_like(a, Scalar(1), dtype)


@rule(np.full_like, limits="`shape`")
def full_like(a: Value, fill_value: Value, dtype: DTypeLike | None = None, order: str = "K") -> Value:
    return _filled(a.shape, fill_value, a.dtype if dtype is None else dtype)


def _ramp(length: int, first: Value, second: Value, step: Value) -> Value:
    """As NumPy fills it: the first two elements as given, and the others from their difference."""
    position = iota(length)
    ramp = first + position.cast(first.dtype) * step
    return ramp if first.dtype.kind != "f" else position.eq(0).where(first, position.eq(1).where(second, ramp))


def _counting(length: int, dtype: DTypeLike) -> Value:
    return iota(length).cast(dtype)


_RAMP = Rule(_ramp, _ramp, asks_numpy=False, needs_arrays=False)
_COUNTING = Rule(_counting, _counting, asks_numpy=False, needs_arrays=False)


@handler(np.arange, limits="float16 and complex numbers")
def arange(recording: Recording, *span: Any, dtype: Any = None, **named: Any) -> Any:
    if named:  # `stop` and `step` may go by name, and so may `start` along with `stop`
        given = dict(
            zip(("start", "stop", "step") if len(span) > 1 or "stop" in named else ("stop",), span, strict=False)
        )
        if given.keys() & named.keys() or len(span) > 3 or not named.keys() <= {"start", "stop", "step"}:
            raise UnsupportedError("it is not compiled with these arguments")
        span = tuple(({"start": 0, "stop": None, "step": 1} | given | named).values())
    if not (1 <= len(span) <= 3 and _REALS.issuperset(map(type, span)) and is_plain([dtype])):
        raise UnsupportedError("it is compiled for integers and float64 numbers")
    start, stop, step = (0, *span, 1) if len(span) == 1 else (*span, 1)[:3]
    dtype = attempt(np.result_type, np.intp, *map(np.asarray, span)) if dtype is None else attempt(np.dtype, dtype)
    if dtype not in PART_TYPES or dtype.kind not in "iuf" or dtype == np.float16:
        raise UnsupportedError(f"it is not compiled for {dtype}")
    with np.errstate(all="raise"):
        length = attempt(lambda: math.ceil((stop - start) / step))
        first, second = attempt(lambda: np.array([start, start + step], dtype))
    if length < 2:
        raise UnsupportedError("it has at most one element", False)
    if type(start) is int and (start, step) == (0, 1):
        return _COUNTING.run(recording, (length, dtype), {})
    with np.errstate(all="ignore"):
        return _RAMP.run(recording, (length, first, second, second - first), {})


def _spaced(num: int, start: Value, step: Value, last: Value | None, dtype: DTypeLike) -> Value:
    points = iota(num).cast(step.dtype) * step + start
    points = points if last is None else iota(num).eq(num - 1).where(last, points)
    return (points if np.dtype(dtype).kind in "fc" else call(np.floor, points)).cast(dtype)


_SPACED = Rule(_spaced, _spaced, asks_numpy=False, needs_arrays=False)


@handler(np.linspace, limits="arrays or complex numbers as ends")
def linspace(
    recording: Recording,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
) -> Any:
    are_flags = type(endpoint) in NUMBERS and type(retstep) in NUMBERS
    if not ({type(start), type(stop)} <= {*_REALS, np.float32} and type(num) in INTEGERS and are_flags):
        raise UnsupportedError("it is compiled for real numbers as its ends")
    working = np.dtype(
        "f4" if np.float32 in (type(start), type(stop)) and np.result_type(start, stop) == "f4" else "f8"
    )
    if not is_plain([dtype]) or (dtype := working if dtype is None else attempt(np.dtype, dtype)).kind not in "iufc":
        raise UnsupportedError("it is compiled only for numbers")
    with np.errstate(all="ignore"):
        start, stop = attempt(working.type, start), attempt(working.type, stop)
        if num < 2 or not 0 < abs(step := (stop - start) / (int(num) - bool(endpoint))) < math.inf:
            raise UnsupportedError("it has no finite step", False)
    points = _SPACED.run(recording, (int(num), start, step, stop if endpoint else None, dtype), {})
    return (points, step) if retstep else points


@handler(np.logspace, limits="as for `linspace`; `dtype`")
def logspace(recording: Recording, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    if type(base) not in _REALS:
        raise UnsupportedError("it is compiled for one base")
    return record(recording, np.power, base, linspace(recording, start, stop, num, endpoint))


@rule(np.indices, probe=_small(np.indices), needs_arrays=False, limits="`sparse`")
def indices(dimensions: Any, dtype: DTypeLike = int) -> Value:
    shape = tuple(map(operator.index, dimensions))
    return joined([iota(n).cast(dtype).along(axis, len(shape)).expand((1, *shape)) for axis, n in enumerate(shape)], 0)


def offsets_from_diagonal(rows: int, columns: int) -> Value:
    return iota(columns) - iota(rows).along(0, 2)


def _small_matrix(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda N, M=None, *args, **kwargs: function(2, 2, *args, **kwargs)  # noqa: N803


@rule(np.eye, probe=_small_matrix(np.eye), needs_arrays=False)
def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float, order: str = "C") -> Value:  # noqa: N803
    return offsets_from_diagonal(operator.index(N), operator.index(N if M is None else M)).eq(k).cast(np.dtype(dtype))


@rule(np.tri, probe=_small_matrix(np.tri), needs_arrays=False)
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float) -> Value:  # noqa: N803
    return (offsets_from_diagonal(operator.index(N), operator.index(N if M is None else M)) <= k).cast(np.dtype(dtype))


@rule(np.identity, probe=lambda n, dtype=None: np.identity(2, dtype), needs_arrays=False)
def identity(n: int, dtype: DTypeLike | None = None) -> Value:
    return eye(n, dtype=np.dtype(dtype))


@handler(np.meshgrid)
def meshgrid(recording: Recording, *vectors: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    vectors = tuple(attempt(np.array, v) if type(v) in (list, range) and is_plain(v) else v for v in vectors)
    is_usual = type(copy) is type(sparse) is bool and type(indexing) is str and (copy or sparse)
    if not (is_usual and all(type(vector) is np.ndarray and vector.ndim == 1 for vector in vectors)):
        raise UnsupportedError("it is compiled for vectors, and with `copy` or `sparse`")
    views = attempt(np.meshgrid, *vectors, copy=False, sparse=sparse, indexing=indexing)
    return tuple(record(recording, np.ndarray.copy, view) for view in views) if copy else views
