"""The errors for work that a gradient cannot pass through."""

from __future__ import annotations

import inspect
import linecache
import operator
from typing import Any

import numpy as np

from nbtensor.capture.calls.pandas_columns import is_column
from nbtensor.capture.libraries import is_users_file
from nbtensor.errors import FallbackError
from nbtensor.gradients.traced import Function, exported

_ADVICE = "Write it with functions that compile, or pass `nbtensor.detach(x)` if no gradient should flow through it."
_HANDS_OVER = (exported, float, complex, round, np.ndarray.item, np.ndarray.tolist)


def loses_gradient(result: Any) -> bool:
    """Whether the result of a call may vary smoothly with its arguments. One that gives nothing may write to them."""
    if type(result) in (tuple, list):
        return any(map(loses_gradient, result))
    if is_column(result):
        result = result.to_numpy()
    if type(result) is np.ndarray or isinstance(result, np.generic):
        return bool(result.size) and result.dtype.kind not in "biuU"
    return not isinstance(result, int | str | np.dtype)


def lost_gradient(function: Function, reason: str) -> FallbackError:
    if any(function is each for each in _HANDS_OVER):
        what = "a value is turned into a Python number or a plain array, or written to an array made elsewhere"
    else:
        name = "a subscript" if function is operator.getitem else f"`{getattr(function, '__name__', function)}`"
        what = f"{name} would run in NumPy ({reason})"
    return FallbackError(f"{_users_line()}: {what}, which loses its gradient. {_ADVICE}")


def _users_line() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_back and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    assert frame is not None
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return f"line {frame.f_lineno} of {frame.f_code.co_name}" + (f", `{text}`" if text else "")
