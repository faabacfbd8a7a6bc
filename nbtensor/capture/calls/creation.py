"""The ways to make an array that need memory at once, or the values of their arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from nbtensor.capture.arrays.error_state import is_deferrable
from nbtensor.capture.arrays.layout import REMEMBERED, layout_of
from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import INTEGERS, NUMBERS, is_plain
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.entry import handler, record
from nbtensor.capture.recorder import Recorder
from nbtensor.table.creation import COUNTING, RAMP, SPACED, filled
from nbtensor.table.unsupported import UnsupportedError, attempt
from nbtensor.table.value import PART_TYPES, Scalar, Value

_REALS = INTEGERS | {float, np.float64}
_COUNTING, _RAMP, _SPACED = map(Defined, (COUNTING, RAMP, SPACED))
_CLEARED_BY_HAND = range(1 << 19, 1 << 25)  # bytes; malloc reuses memory for these, and takes a whole pass to clear it


def _allocated(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
    if not (is_plain(args, arrays=True) and is_plain(kwargs.values())):
        raise UnsupportedError("an argument is not a plain array or number", False)
    array: Array = attempt(function, *args, **kwargs)
    return array


@handler(np.empty)
def empty(recorder: Recorder, *args: Any, **kwargs: Any) -> Array:
    return _blank(recorder, _allocated(np.empty, args, kwargs))


@handler(np.empty_like)
def empty_like(recorder: Recorder, *args: Any, **kwargs: Any) -> Array:
    return _blank(recorder, _allocated(np.empty_like, args, kwargs))


def _blank(recorder: Recorder, array: Array) -> Array:
    """A large one may as well hold zeros. It is then a temporary like any other, and is stored only if it lives on."""
    is_large = recorder.sizes.is_applied and array.nbytes >= _CLEARED_BY_HAND.start
    if is_large and type(array) is np.ndarray and array.dtype in PART_TYPES and array.flags.c_contiguous:
        blank: Array = zeros(recorder, array.shape, array.dtype)
        return blank
    return array


@handler(np.zeros)
def zeros(recorder: Recorder, *args: Any, **kwargs: Any) -> Array:
    """The system hands out zeroed pages for nothing, so most of these are never stored unless they are written to."""
    array = _allocated(np.empty, args, kwargs) if recorder.nodes else None
    is_late = array is not None and array.nbytes in _CLEARED_BY_HAND and array.dtype in PART_TYPES
    if array is None or not is_late:
        array = _allocated(np.zeros, args, kwargs)
    if array.size > 1 and array.dtype in PART_TYPES and (recorder.nodes or is_deferrable()):
        if recorder.sizes.is_small(array.size):
            return array
        value = zeros_value(array)
        recorder.note(value)
        recorder.memory.adopt(array, value).is_current = not is_late
    return array


def zeros_value(array: Array) -> Value:
    return _zeros(array.shape, layout_of(array.shape, array.strides, array.dtype).window.strides, array.dtype)


@lru_cache(REMEMBERED)
def _zeros(shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> Value:
    return Value(*filled(shape, Scalar(0), dtype).parts, strides=strides)


@handler(np.zeros_like)
def zeros_like(recorder: Recorder, a: Any, *args: Any, **kwargs: Any) -> Any:
    like = _allocated(np.empty_like, (a, *args), kwargs)
    if like.flags.c_contiguous:
        return zeros(recorder, like.shape, like.dtype)
    return record(recorder, np.full_like, like, 0)


@handler(np.arange, limits="float16 and complex numbers")
def arange(recorder: Recorder, *span: Any, dtype: Any = None, **named: Any) -> Any:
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
        return _COUNTING.run(recorder, (length, dtype), {})
    with np.errstate(all="ignore"):
        return _RAMP.run(recorder, (length, first, second, second - first), {})


@handler(np.linspace, limits="arrays or complex numbers as ends")
def linspace(
    recorder: Recorder,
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
    points = _SPACED.run(recorder, (int(num), start, step, stop if endpoint else None, dtype), {})
    return (points, step) if retstep else points


@handler(np.logspace, limits="as for `linspace`; `dtype`")
def logspace(recorder: Recorder, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    if type(base) not in _REALS:
        raise UnsupportedError("it is compiled for one base")
    return record(recorder, np.power, base, linspace(recorder, start, stop, num, endpoint))


@handler(np.meshgrid)
def meshgrid(recorder: Recorder, *vectors: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    vectors = tuple(attempt(np.array, v) if type(v) in (list, range) and is_plain(v) else v for v in vectors)
    is_usual = type(copy) is type(sparse) is bool and type(indexing) is str and (copy or sparse)
    if not (is_usual and all(type(vector) is np.ndarray and vector.ndim == 1 for vector in vectors)):
        raise UnsupportedError("it is compiled for vectors, and with `copy` or `sparse`")
    views = attempt(np.meshgrid, *vectors, copy=False, sparse=sparse, indexing=indexing)
    return tuple(record(recorder, np.ndarray.copy, view) for view in views) if copy else views
