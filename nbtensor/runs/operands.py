"""How nbtensor's own functions get from the caller's arrays and numbers to values, and from values to results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nbtensor.capture.calls.arguments import NUMBERS, operand
from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.recorder import Recorder
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value


def plain(recorder: Recorder, item: Any) -> Any:
    """A number, or an array of a native type. Anything else is converted, which may read pending arrays."""
    if type(item) in NUMBERS or (type(item) is np.ndarray and item.dtype.isnative):
        return item
    recorder.flush()
    array = np.asarray(item)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def recorded(recorder: Recorder, build: Callable[..., list[Value]], *items: Any) -> list[Any]:
    """The arrays that `build` describes, given the values of some plain items or constants, none of them empty.

    They are pending, but a result with no axes is computed at once and is a NumPy scalar.
    """
    try:
        try:
            values = [_value_of(recorder, item) for item in items]
        except (UnfilledError, UnsupportedError):  # such as a field of a structured array
            recorder.flush()
            values = [_value_of(recorder, item.copy() if type(item) is np.ndarray else item) for item in items]
        results = build(*values)
        recorder.work += results[0].size
        if results[0].shape or recorder.defers_scalars:
            return [recorder.array_of(result) for result in results]
        return [recorder.compute(result)[()] for result in results]
    except UnsupportedError as error:
        raise TypeError(error.args[0]) from None
    finally:
        if not recorder.nodes:
            recorder.forget()


def _value_of(recorder: Recorder, item: Any) -> Value | None:
    return item if isinstance(item, Value) else operand(recorder.memory, item)
