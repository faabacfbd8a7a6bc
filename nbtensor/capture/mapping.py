"""`np.vectorize` and `np.apply_along_axis` over the user's own functions, as plain loops.

These are entered as if the user had written them, so their passes are recorded or compiled as any others are. The
arrays must hold real numbers and be of one shape; `apply_along_axis` takes a matrix. NumPy gets calls with keywords.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from nbtensor.capture.harmless import NUMBERS

__tracebackhide__ = True

FEWEST_CALLS = 256
_AS_OBJECT = {"b": bool, "i": int, "u": int, "f": float}  # NumPy hands the elements over as Python's numbers


def as_loop(function: Any, args: tuple[Any, ...], is_users: Callable[[Any], bool]) -> tuple[Any, ...] | None:
    """A function that does the same, followed by its arguments."""
    inner = args[0] if function is np.apply_along_axis and args else getattr(function, "pyfunc", None)
    if type(inner) is not FunctionType or not is_users(inner):
        return None
    if function is np.apply_along_axis:
        if len(args) != 3 or type(args[1]) is not int or not -2 <= args[1] < 2 or not _is_real(args[2]):
            return None
        is_long = args[2].ndim == 2 and args[2].shape[1 - args[1] % 2] >= FEWEST_CALLS
        return (_along_axis, inner, args[1] % 2, args[2]) if is_long else None
    arrays = [arg for arg in args if type(arg) not in (int, float, bool)]
    if function.signature or function.excluded or function.cache or not arrays or len(args) > 3:
        return None
    is_alike = all(_is_real(each) and each.flags.c_contiguous and each.shape == arrays[0].shape for each in arrays)
    return (_vectorized, inner, function.otypes, args) if is_alike and arrays[0].size >= FEWEST_CALLS else None


def _is_real(item: Any) -> bool:
    return type(item) is np.ndarray and item.dtype.char in "?bhilqBHILQfd" and item.dtype.isnative and item.size > 0


def _vectorized(function: Any, dtypes: Any, args: tuple[Any, ...]) -> Any:
    arrays = _broadcast(args)
    if dtypes is None:
        first = function(*_firsts(arrays))
        dtypes = _codes(first if isinstance(first, tuple) else (first,))
    if len(dtypes) != 1 or np.dtype(dtypes[0]).type not in NUMBERS:
        return np.vectorize(function, dtypes)(*args)
    result = np.empty(arrays[0].shape, dtypes[0])
    out = result.reshape(-1)
    (x, first_kind), (y, second_kind), (z, third_kind) = _vectors(arrays)
    if len(args) == 1:
        for i in range(out.size):
            out[i] = function(first_kind(x[i]))
    elif len(args) == 2:
        for i in range(out.size):
            out[i] = function(first_kind(x[i]), second_kind(y[i]))
    else:
        for i in range(out.size):
            out[i] = function(first_kind(x[i]), second_kind(y[i]), third_kind(z[i]))
    return result


# Being installed, these are not entered.


def _broadcast(args: tuple[Any, ...]) -> Any:
    return np.broadcast_arrays(*args)


def _firsts(arrays: Any) -> list[Any]:
    return [array.flat[0] for array in arrays]


def _codes(results: Any) -> str:
    return "".join(np.asarray(result).dtype.char for result in results)


def _vectors(arrays: Any) -> list[tuple[Any, Any]]:
    return ([(array.reshape(-1), _AS_OBJECT[array.dtype.kind]) for array in arrays] * 3)[:3]


def _along_axis(function: Any, axis: int, matrix: Any) -> Any:
    rows = matrix if axis else matrix.T
    first = np.asanyarray(function(rows[0]))
    out = np.zeros_like(first, shape=(len(rows), *first.shape))
    out[0, ...] = first
    if out.dtype == np.float64 and type(out) is np.ndarray:
        for i in range(1, len(rows)):
            out[i] = function(rows[i])
    else:  # a number that does not fit is cast as an array's element would be
        for i in range(1, len(rows)):
            out[i, ...] = np.asanyarray(function(rows[i]))
    return np.moveaxis(out, 0, axis - 1)
