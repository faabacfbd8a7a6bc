"""Means and spreads, with NumPy's arithmetic in NumPy's order."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nbtensor.ir import UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import TRUE, all_of
from nbtensor.loops.operations.arrays import layouts
from nbtensor.loops.operations.arrays.composing import cast, cast_array
from nbtensor.loops.operations.arrays.elementwise import applied, require_of_all
from nbtensor.loops.operations.arrays.filling import in_memory
from nbtensor.loops.operations.arrays.folds import BUFFER
from nbtensor.loops.operations.arrays.reductions import axes_of, converted, is_on, reduced
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import Array, Order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import KINDS, Number, Scalar, number
from nbtensor.loops.values.tuples import Tuple

_SMALL = 1 << 31  # so that every sum of up to 2**22 such integers is exact in a float


def _total(operand: Array | Formula, axes: Order, keeps_axes: bool) -> Formula | Scalar:
    """NumPy adds integers as floats, in lots. The order does not count if every sum is exact."""
    if operand.dtype.kind in "fc":
        return reduced(np.add, operand, axes, keeps_axes)
    require(operand.size < (1 << 22 if operand.dtype.itemsize > 2 else 1 << 36))
    if operand.dtype.itemsize < 8:
        return cast(reduced(np.add, operand, axes, keeps_axes), KINDS[np.float64])  # type: ignore[return-value]
    array = in_memory(operand)
    here().checks.settle()
    with code.when(code.not_(all_of(array.size <= BUFFER, layouts.is_contiguous(array)))):
        require_of_all(_is_small, array)
    return reduced(np.add, cast_array(array, KINDS[np.float64]), axes, keeps_axes)


def _is_small(x: UOp) -> UOp:
    return (x < _SMALL) & (x > -_SMALL) if x.dtype.kind == "i" else x < _SMALL


def _mean(operand: Array | Formula, axes: Order, keeps_axes: bool, less: int = 0) -> Formula | Scalar:
    require((count := code.product(operand.shape[axis] for axis in axes)) > less)
    total = _total(operand, axes, keeps_axes)
    mean = natively(operator.truediv, total, number(count - less, TRUE))
    assert isinstance(mean, Formula | Scalar)
    if operand.element.dtype is not dtypes.float32:
        return mean
    return cast_array(mean, operand.element) if isinstance(mean, Formula) else natively(operand.element.cls, mean)  # type: ignore[return-value]


@does(np.mean, np.ndarray.mean)
def _mean_of(
    a: Array | Formula,
    /,
    axis: Number | Tuple | Known = NONE,
    *,
    dtype: Value | None = None,
    keepdims: Number | None = None,
) -> Value:
    if (a := converted(a, dtype)).dtype.kind not in "fc" and dtype:
        raise UnsupportedError("a mean in this type")
    return _mean(a, axes_of(axis, a.ndim), is_on(keepdims))


@does(np.var, np.ndarray.var, np.std, np.ndarray.std)
def _spread(
    function: Any,
    a: Array | Formula,
    /,
    axis: Number | Tuple | Known = NONE,
    *,
    ddof: Number | None = None,
    keepdims: Number | None = None,
) -> Value:
    axes, less = axes_of(axis, a.ndim), ddof.literal if ddof else 0
    if type(less) is not int or less < 0 or a.dtype.kind in "cb":
        raise UnsupportedError("var")
    centre = _mean(array := in_memory(a), axes, len(axes) < a.ndim)
    variance = _mean(applied(np.square, [applied(np.subtract, [array, centre])]), axes, is_on(keepdims), less)
    return natively(np.sqrt, variance) if function.__name__ == "std" else variance
