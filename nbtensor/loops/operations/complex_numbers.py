"""Operators on complex scalars, by the formulas of CPython and of NumPy, which differ in division."""

from __future__ import annotations

import math
import operator
import sys
from typing import Any

import numpy as np

from nbtensor.ir import DType, Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, all_of, choose, is_finite
from nbtensor.loops.operations.promotion import by_origin, converted, promoted
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import Complex, Number, Origin, Scalar, complex_number, number

Pair = tuple[UOp, UOp]

ZERO = UOp.const(0, DOUBLE)
_MAGNITUDE = "magnitude"
_KEEPS_REALS_REAL = sys.version_info >= (3, 14)  # before, a real operand is given an imaginary zero


def pair_of(value: Scalar, dtype: DType = DOUBLE) -> Pair:
    if isinstance(value, Number):
        return converted(value, dtype), UOp.const(0, dtype)
    real, imaginary = (converted(number(each, value.is_numpy), dtype) for each in value.components)
    return real, imaginary


def times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def over(a: Pair, b: Pair, is_numpy: bool) -> Pair:
    """Smith's method."""
    is_flat = abs(b[0]) >= abs(b[1])
    large, small = choose(is_flat, *b), choose(is_flat, *b[::-1])
    ratio = small / large
    size = large + small * ratio
    real = choose(is_flat, a[0] + a[1] * ratio, a[0] * ratio + a[1])
    imaginary = choose(is_flat, a[1] - a[0] * ratio, a[1] * ratio - a[0])
    return (real * (1 / size), imaginary * (1 / size)) if is_numpy else (real / size, imaginary / size)


@does(operator.add, operator.sub, operator.mul, operator.truediv)
def _binary(function: Any, first: Scalar, second: Scalar) -> Value:
    def work(kind: Scalar, x: Scalar, y: Scalar) -> Value:
        is_mixed = _KEEPS_REALS_REAL and kind.origin is not Origin.NUMPY and type(x) is not type(y)
        if not isinstance(kind, Complex) or (is_mixed and function is operator.truediv and isinstance(x, Number)):
            raise UnsupportedError("these operands")
        if kind.origin is Origin.EITHER and (is_mixed or function is operator.truediv):
            return by_origin((x, y), lambda *pure: _binary(function, *pure))
        a, b = pair_of(x, kind.dtype), pair_of(y, kind.dtype)
        if is_mixed:
            result = _with_a_real(function, a, b, isinstance(x, Number))
        elif function is operator.truediv:
            result = over(a, b, kind.origin is Origin.NUMPY)
        else:
            result = times(a, b) if function is operator.mul else (function(a[0], b[0]), function(a[1], b[1]))
        if function is operator.truediv or (function is operator.mul and _KEEPS_REALS_REAL):
            require(all_of(*map(is_finite, result), *(abs(each) < _huge(kind) for each in b)))
        for index, component in enumerate(result):
            operands = (*a, *b) if function is operator.mul else (a[index], b[index])
            here().checks.suspect(component, operands, kind.is_numpy, spreads=len(operands))
        return complex_number(*result, kind.is_numpy)

    if isinstance(first, Number) and isinstance(second, Number):
        raise UnsupportedError("real operands")
    return promoted(function, (first, second), work)


def _huge(kind: Scalar) -> float:
    return float(np.finfo(kind.dtype.numpy).max) / 16


def _with_a_real(function: Any, a: Pair, b: Pair, is_first_real: bool) -> Pair:
    if function in (operator.add, operator.sub):
        return function(a[0], b[0]), a[1] if not is_first_real else b[1] if function is operator.add else -b[1]
    return (a[0] * b[0], a[0] * b[1]) if is_first_real else (function(a[0], b[0]), function(a[1], b[0]))


@does(operator.pow)
def _power(base: Complex, exponent: Number) -> Value:
    if base.origin is Origin.EITHER:
        return by_origin((base, exponent), _power)
    n = exponent.literal
    if exponent.origin is not Origin.PYTHON or n not in range(2, 4 if base.origin is Origin.NUMPY else 17):
        raise UnsupportedError("this power of a complex number")
    square, n = pair_of(base, base.dtype), int(n)
    if base.origin is Origin.NUMPY:
        is_zero = square[0].eq(0) & square[1].eq(0)
        real, imaginary = times(square, square) if n == 2 else times(square, times(square, square))
        result = choose(is_zero, 0, real), choose(is_zero, 0, imaginary)
    else:
        result = ZERO.like(1), ZERO
        for bit in range(n.bit_length()):
            result, square = times(result, square) if n >> bit & 1 else result, times(square, square)
    require(all_of(*map(is_finite, result)))
    return complex_number(*result, base.is_numpy)


@does(operator.neg, operator.pos, complex.conjugate, np.complex128.conjugate, np.complex128.conj)
def _unary(function: Any, value: Complex) -> Value:
    real, imaginary = value.components
    return (
        value
        if function is operator.pos
        else complex_number(-real if function is operator.neg else real, -imaginary, value.is_numpy)
    )


@does(abs)
def _magnitude(value: Complex) -> Value:
    real, imaginary = value.components
    result = code.call(value.dtype, "hypot" if value.dtype is DOUBLE else "hypotf", real, imaginary, is_pure=True)
    with code.when(~((square := real * real + imaginary * imaginary) < math.inf), is_rare=True):
        require(
            all_of(*(~(is_finite(each) & (abs(each) > _huge(value))) for each in (real, imaginary)))
        )  # or it may overflow
    if value.dtype is DOUBLE:
        code.module().writer.known[_MAGNITUDE, result] = value.components, square
    return number(result, value.is_numpy)


def compared_by_square(relation: Any, first: UOp, second: UOp) -> UOp | None:
    """For `abs(z) > bound`. The squares nearly always decide it, and then the slow `hypot` is never called."""
    if (
        (found := code.module().writer.known.get((_MAGNITUDE, first))) is None
        or second.op is not Ops.CONST
        or not 1e-100 < second.arg < 1e100
    ):
        return None
    (real, imaginary), square = found
    answer = code.Slot(relation(square, square.like(second.arg**2)))
    with code.when(~(abs(square - second.arg**2) > 1e-14 * second.arg**2), is_rare=True):
        answer.set(relation(code.call(DOUBLE, "hypot", real, imaginary, is_pure=True), second.cast(DOUBLE)))
    return answer.get()


@does(complex)
def _complex(real: Number, imag: Number | None = None) -> Value:
    return complex_number(converted(real, DOUBLE), converted(imag, DOUBLE) if imag else ZERO)


@does(complex)
def _same(value: Complex) -> Value:
    return complex_number(*pair_of(value))
