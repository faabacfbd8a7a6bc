"""OVL's functions of scalars."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.ovl.scalars import Binary, Scalar, Variable, combined, is_true, scalar
from nbtensor.ovl.types import DType


def variable(initial_value: Any, dtype: DType) -> Variable:
    """A worker's own value, from a Python number or a Scalar of that dtype. `<<=`, `=` and `+=` store to it."""
    return Variable(initial_value, dtype)


def cast(value: Scalar, dtype: DType) -> Scalar:
    """The value in another type, as C converts it."""
    if not isinstance(dtype, DType):
        raise TypeError(f"cast takes a DType, such as ovl.float32, not {dtype!r}")
    return Scalar(scalar(value)._read(), dtype)


def _floating(node: UOp, name: str) -> UOp:
    if not node.dtype.is_float:
        raise ValueError(f"{name} is defined only for floats, not {node.dtype}; convert it with cast")
    return node


def _limit(dtype: DType, name: str, field: str) -> Scalar:
    zero = _floating(UOp.const(0, DType(dtype)._element), name)
    return Scalar(zero.like(float(getattr(np.finfo(zero.dtype.numpy), field))), DType(dtype))


def min_value(dtype: DType) -> Scalar:
    """The smallest positive normal float."""
    return _limit(dtype, "min_value", "tiny")


def max_value(dtype: DType) -> Scalar:
    """The largest finite float."""
    return _limit(dtype, "max_value", "max")


def epsilon(dtype: DType) -> Scalar:
    """The gap between one and the next float."""
    return _limit(dtype, "epsilon", "eps")


def _of_a_float(name: str, doc: str = "", build: Callable[[UOp], UOp] | None = None) -> Callable[[Scalar], Scalar]:
    def function(x: Scalar) -> Scalar:
        node = _floating(scalar(x)._read(), name)
        return Scalar(node.math(name) if build is None else build(node), x.dtype)

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc or f"NumPy's {name}, of a float."
    return function


arccos, arcsin, arctan, cos, sin, tan = map(_of_a_float, ("arccos", "arcsin", "arctan", "cos", "sin", "tan"))
cosh, sinh, tanh, exp, log, log10 = map(_of_a_float, ("cosh", "sinh", "tanh", "exp", "log", "log10"))
ceil, floor, sqrt = _of_a_float("ceil"), _of_a_float("floor"), _of_a_float("sqrt", build=UOp.sqrt)
isinf = _of_a_float("isinf", "1.0 if the float is infinite, else 0.0.", lambda x: abs(x).eq(math.inf))
isfinite = _of_a_float(
    "isfinite", "1.0 if the float is neither infinite nor NaN, else 0.0.", lambda x: abs(x) < math.inf
)
isnan = _of_a_float("isnan", "1.0 if the float is NaN, else 0.0.", lambda x: x.ne(x))


def absolute(x: Scalar) -> Scalar:
    """The size of a float or a signed integer."""
    return abs(scalar(x))


def logical_not(x: Scalar) -> Scalar:
    """1 if x is zero, else 0."""
    return Scalar(~is_true(scalar(x)._read()), x.dtype)


def logical_and(x: Any, y: Any) -> Scalar:
    """1 if neither is zero, else 0. Both are always evaluated."""
    return combined(lambda a, b: is_true(a) & is_true(b), x, y)


def logical_or(x: Any, y: Any) -> Scalar:
    """0 if both are zero, else 1. Both are always evaluated."""
    return combined(lambda a, b: is_true(a) | is_true(b), x, y)


def _extreme(wins: Binary, of_integers: Binary, x: Any, y: Any) -> Scalar:
    return combined(lambda a, b: wins(a, b).where(a, b) if a.dtype.is_float else of_integers(a, b), x, y)


def minimum(x: Any, y: Any) -> Scalar:
    """x if it is smaller, else y. So a NaN on either side gives y."""
    return _extreme(UOp.__lt__, UOp.minimum, x, y)


def maximum(x: Any, y: Any) -> Scalar:
    """x if it is larger, else y. So a NaN on either side gives y."""
    return _extreme(UOp.__gt__, UOp.maximum, x, y)


def power(x: Any, y: Any) -> Scalar:
    """x to the power of y, for floats."""
    return combined(lambda a, b: _floating(a, "power") ** b, x, y)


def arctan2(x: Any, y: Any) -> Scalar:
    """C's `atan2(x, y)`, for floats."""
    return combined(lambda a, b: _floating(a, "arctan2").math("arctan2", b), x, y)
