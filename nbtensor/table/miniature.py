"""Arrays of at most two elements an axis, on which NumPy shows its dtypes, axis orders and errors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbtensor.ir import Window
from nbtensor.table.value import Listed, Scalar, Value
from nbtensor.table.windows import is_packed


def miniature(item: Any) -> Any:
    """The argument with a small stand-in for each value in it."""
    if isinstance(item, Scalar):
        return item.example
    if isinstance(item, Value):
        return list(_small(item)) if isinstance(item, Listed) else _small(item)
    return tuple(map(miniature, item)) if type(item) is tuple else item


def small_shape(shape: Any) -> Any:
    return [min(length, 2) for length in shape] if np.ndim(shape) else min(shape, 2)


def _small(value: Value) -> NDArray[Any]:
    """Ones, with strides of the same order and signs, and with gaps only if the value's array has them."""
    moving = [stride if length > 1 else 0 for length, stride in zip(value.shape, value.strides, strict=True)]
    ranks = sorted({abs(stride) for stride in moving if stride})
    has_gaps = not is_packed(Window(value.shape, value.strides))
    steps = [stride and (1 if stride > 0 else -1) << (ranks.index(abs(stride)) + has_gaps) for stride in moving]
    memory, size = np.ones(1 + sum(map(abs, steps)), value.dtype), value.dtype.itemsize
    start = -sum(step for step in steps if step < 0)
    return np.ndarray(small_shape(value.shape), value.dtype, memory, start * size, [step * size for step in steps])
