"""Complex arithmetic as formulas, where samples show that NumPy works it out in just these ways."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import DType, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import choose
from nbtensor.loops.operations.complex_numbers import times

Pair = tuple[UOp, ...]


def product(x: Pair, y: Pair | None = None, is_exchanged: UOp = code.FALSE) -> Pair:
    return tuple(p.mulacc(q, rest) for p, q, rest in _terms(x, y or x, is_exchanged))


def product_or_plain(x: Pair, y: Pair, is_plain: UOp, is_exchanged: UOp = code.FALSE) -> Pair:
    """The plain one rounds all four terms."""
    terms = _terms(x, y, is_exchanged)
    return tuple(choose(is_plain, p * q, p).mulacc(choose(is_plain, 1, q), rest) for p, q, rest in terms)


def _terms(x: Pair, y: Pair, is_exchanged: UOp) -> tuple[Pair, Pair]:
    """For each part of a product, two factors and a rounded term to add."""
    (a, b), (c, d) = x, y
    first, second, third, fourth = (choose(is_exchanged, *pair) for pair in ((c, a), (b, d), (d, b), (a, c)))
    return (a, c, -(b * d)), (first, second, third * fourth)


@cache
def is_plain_alone(dtype: np.dtype[Any]) -> bool:
    """Whether NumPy's product is so for a single element that goes through its iterator, which gives no strides."""
    x, y = np.exp(np.arange(40) * (0.01 + 1j)).astype(dtype).reshape(2, -1, 1)
    found = np.array([(first[None] * second)[0] for first, second in zip(x, y, strict=True)])
    return np.array_equal(found.real, x.real * y.real - x.imag * y.imag)


def _repeated(z: Any, one: Any, exponent: int) -> Any:
    if exponent == 3:
        return times(z, times(z, z))
    for place, digit in enumerate(reversed(f"{exponent:b}")):
        z = times(z, z) if place else z
        one = times(one, z) if digit == "1" else one
    return one


@cache
def whole_power(dtype: np.dtype[Any], exponent: Any) -> Callable[[Pair], Pair] | None:
    """NumPy finds a small one by products."""

    def power(z: Pair) -> Pair:
        is_zero = ((_bits(z[0]) | _bits(z[1])) << 1).eq(0)
        return tuple(choose(is_zero, 0, each) for each in _repeated(z, (z[0].like(1), z[0].like(0)), exponent))

    if type(exponent) is not int or not 3 <= exponent <= 16:
        return None
    sample = np.exp(np.arange(90) * (0.01 + 1j)).astype(dtype)
    expected, found = _repeated((sample.real, sample.imag), (1, 0), exponent), sample**exponent
    return power if np.array_equal(expected, (found.real, found.imag)) else None


def _bits(value: UOp) -> UOp:
    return value.bitcast(dtypes.of(f"int{value.dtype.bits}"))


def _infinity(dtype: DType) -> int:
    return int(np.array(np.inf, dtype.numpy).view(f"int{dtype.bits}"))


def quotient(x: Pair, y: Pair) -> Pair:
    """Smith's method, which scales by the larger part of the divisor. Zero divides each part alone."""
    sizes, dtype, infinity = [_bits(abs(part)) for part in y], y[0].dtype, _infinity(y[0].dtype)
    is_real, is_zero = sizes[0] >= sizes[1], (sizes[0] | sizes[1]).eq(0)
    larger, smaller, mine, other = (choose(is_real, *pair) for pair in (y, y[::-1], x, x[::-1]))
    kept = -(sizes[0].maximum(sizes[1]) <= infinity).cast(sizes[0].dtype)  # NumPy finds a NaN invalid, as 0 / 0 is
    divisor = _bits(larger) & kept | -is_zero.cast(kept.dtype) & infinity
    ratio = (_bits(smaller) & kept).bitcast(dtype) / divisor.bitcast(dtype)
    scale = 1.0 / (larger + smaller * ratio + 0.0)  # of a positive zero; LLVM would divide by a constant one itself
    parts = mine + other * ratio, choose(is_real, other, mine * ratio) - choose(is_real, mine * ratio, other)
    return tuple(choose(is_zero, *pair) * scale for pair in zip(x, parts, strict=True))


def _magnitude(z: Pair) -> UOp:
    """The parts are compared by their bits, in which a NaN is the largest."""
    (x, y), dtype, infinity = (_bits(abs(part)) for part in z), z[0].dtype, _infinity(z[0].dtype)
    larger, smaller = choose(x > y, x, y), choose(x > y, y, x)
    is_plain = (larger > 0) & (larger < infinity)
    ratio = (smaller & -is_plain.cast(x.dtype)).bitcast(dtype) / choose(is_plain, larger, 1).bitcast(dtype)
    return ratio.mulacc(ratio, 1.0).sqrt() * choose(smaller.eq(infinity), smaller, larger).bitcast(dtype)


# The same, on NumPy's scalars


def _fused(x: Any, y: Any, z: Any) -> Any:
    return type(x)(float(Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))))


def _product_in_python(x: Any, y: Any = None) -> complex:
    y = x if y is None else y
    return complex(_fused(x.real, y.real, -x.imag * y.imag), _fused(x.real, y.imag, x.imag * y.real))


def _quotient_in_python(x: Any, y: Any) -> complex:
    x, y = (x, y) if abs(y.real) >= abs(y.imag) else (x * -1j, y * -1j)
    scale = 1 / (y.real + y.imag * (ratio := y.imag / y.real))
    return complex((x.real + x.imag * ratio) * scale, (x.imag - x.real * ratio) * scale)


def _magnitude_in_python(z: Any) -> float:
    smaller, larger = sorted((abs(z.real), abs(z.imag)))
    return float(np.sqrt(_fused(smaller / larger, smaller / larger, 1)) * larger)


_TWINS: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {
    np.multiply: (product, _product_in_python),
    np.square: (product, _product_in_python),
    np.divide: (quotient, _quotient_in_python),
    np.absolute: (_magnitude, _magnitude_in_python),
}


@cache
def twin_of(ufunc: Any, dtype: np.dtype[Any]) -> Callable[..., Any] | None:
    if ufunc not in _TWINS:
        return None
    (twin, in_python), sample = _TWINS[ufunc], np.exp(np.arange(90) * (0.01 + 1j)).astype(dtype)
    trials = (
        [sample[:45], sample[45:]][: ufunc.nin],
        [sample[::2], sample[1::2] if dtype == np.complex64 else sample[::-2]][: ufunc.nin],
    )
    agrees = all(ufunc(*given).tolist() == [*map(in_python, *given)] for given in trials)
    return twin if agrees else None
