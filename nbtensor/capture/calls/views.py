"""Views, which NumPy makes itself because they compute nothing, and the functions that copy only if they must."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nbtensor.capture.calls.arguments import is_plain
from nbtensor.capture.calls.entry import View, handler, record, without_arrays
from nbtensor.capture.recorder import Recorder
from nbtensor.table.unsupported import UnsupportedError, attempt

_FUNCTIONS = """
    transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims atleast_1d atleast_2d atleast_3d flip
    fliplr flipud rot90 broadcast_to diagonal split array_split hsplit vsplit dsplit real imag shape ndim size
    iscomplexobj isrealobj
"""
_METHODS = "transpose swapaxes squeeze diagonal"
_ATTRIBUTES = frozenset(("T", "mT", "real", "imag", "shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides"))

for _function in (
    *(getattr(np, name) for name in _FUNCTIONS.split()),
    *(getattr(np.ndarray, name) for name in _METHODS.split()),
    sliding_window_view,
    len,
):
    View(_function, __name__).register()


@handler(getattr)
def attribute(recorder: Recorder, array: Any, name: str) -> Any:
    if type(array) is np.ndarray and (name in _ATTRIBUTES or callable(getattr(np.ndarray, name, None))):
        return attempt(getattr, array, name)
    raise UnsupportedError("the attribute may show the array's memory", False)


@handler(np.ndarray.view, limits="a view as a subclass")
def view(recorder: Recorder, array: Any, *dtype: Any, **named: Any) -> Any:
    if type(array) is not np.ndarray or not is_plain((*dtype, *named.values())):
        raise UnsupportedError("the view is not of a plain array", False)
    return attempt(array.view, *dtype, **named)


@handler(np.ndarray.reshape)
def reshape_method(recorder: Recorder, array: Any, *shape: Any, order: str = "C") -> Any:
    return reshape(recorder, array, shape[0] if len(shape) == 1 else shape, order)


@handler(np.reshape)
def reshape(recorder: Recorder, array: Any, /, shape: Any, order: str = "C") -> Any:
    if type(array) is not np.ndarray or not is_plain((shape, order)):
        return without_arrays(recorder, np.reshape, (array, shape, order), {})
    try:
        return array.reshape(shape, order=order, copy=False)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        attempt(np.broadcast_to(0, array.shape).reshape, shape, order=order)
    return record(recorder, np.ndarray.copy, array, order).reshape(shape, order=order)
