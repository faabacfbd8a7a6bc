"""From one class of number to another: by calling the class, by rounding, or by storing in an array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbtensor.ir import DType, Ops, UOp
from nbtensor.loops.code import DOUBLE, TRUE, WORD, all_of, choose, not_
from nbtensor.loops.operations.complex_numbers import pair_of
from nbtensor.loops.operations.promotion import converted, integer
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import KINDS, Complex, Number, Origin, Scalar, literal, number
from nbtensor.loops.values.text import Text

_ROUNDINGS = {math.floor: "floor", math.ceil: "ceil", round: "rint", int: None, math.trunc: None}


def truncated(value: UOp, dtype: DType) -> UOp:
    lowest, highest = dtype.limits
    value = value.cast(DOUBLE)
    require((value >= lowest) & (value < highest + 1))
    return value.cast(dtype)


def as_element(value: Value, kind: Scalar) -> tuple[UOp, ...]:
    """The components that `array[i] = value` stores."""
    if isinstance(kind, Complex) and isinstance(value, Scalar):
        return pair_of(value, kind.dtype)
    if not isinstance(value, Number):
        raise UnsupportedError(f"{value} as an element of {kind}")
    is_cut = value.dtype.is_float and kind.dtype.is_int
    return (truncated(value.value, kind.dtype) if is_cut else converted(value, kind.dtype),)


@does(*_ROUNDINGS)
def _rounded(function: Any, value: Number) -> Value:
    if value.dtype.is_float and (function is not math.trunc or value.dtype is DOUBLE):
        rounding = _ROUNDINGS[function]
        return number(truncated(value.value.math(rounding) if rounding else value.value.alu(Ops.TRUNC), WORD))
    if function is not int and value.origin is not Origin.PYTHON and not (function is round and value.dtype.is_int):
        raise UnsupportedError("rounding one of NumPy's integers")
    return integer(value.value)


@does(round, np.round)
def _to_places(function: Any, value: Number, places: Number, /) -> Value:
    """NumPy rounds the product with a power of ten. Python rounds the exact one, which differs only at a tie."""
    if value.dtype is not DOUBLE or type(places.literal) is not int or not 0 <= places.literal <= 15:
        raise UnsupportedError("round")
    x, scale, is_numpy = (
        value.value,
        UOp.const(10**places.literal, DOUBLE),
        value.is_numpy if function is round else TRUE,
    )
    scaled = x * scale
    if not here().may_assume():
        raise UnsupportedError("round")
    require(abs(scaled) < 2.0**51)
    whole, lost = scaled.math("rint"), x.mulacc(scale, -scaled)
    is_false_tie = all_of(not_(is_numpy), abs(scaled - whole).eq(0.5), lost.ne(0))
    whole = choose(is_false_tie, (scaled + x.like(0.5).math("copysign", lost)).math("copysign", x), whole)
    return number(whole / scale, is_numpy)


@does(float)
def _float_of_text(text: Text) -> Value:
    if text.literal not in ("inf", "-inf", "+inf", "Inf", "-Inf", "infinity", "nan"):
        raise UnsupportedError("float")
    return literal(float(text.literal))


@does(float)
def _float(value: Number) -> Value:
    return number(converted(value, DOUBLE))


@does(*(cls for cls in KINDS if issubclass(cls, np.generic)))
def _numpy_scalar(function: Any, value: Scalar) -> Value:
    kind = KINDS[function]
    if isinstance(value, Number) and value.origin is Origin.NUMPY and value.dtype.is_int and kind.dtype.is_int:
        return number(value.value.cast(kind.dtype), TRUE)  # this wraps, unlike a store
    return type(kind)(kind.dtype, Origin.NUMPY, as_element(value, kind))


@does(*(cls.item for cls in KINDS if issubclass(cls, np.generic)))
def _item(value: Number) -> Value:
    if value.origin is not Origin.NUMPY:
        raise UnsupportedError("item")
    return (
        integer(value.value)
        if value.dtype.is_int
        else number(value.value.cast(DOUBLE) if value.dtype.is_float else value.value)
    )
