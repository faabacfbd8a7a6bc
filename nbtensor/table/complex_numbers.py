"""Arithmetic on complex numbers, which a graph holds as pairs of floats.

A special case is taken only where the usual formula fails, since its derivatives are not the function's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nbtensor.ir import UOp
from nbtensor.ir.evaluate import numpy_fuses
from nbtensor.table.real_numbers import magnitude, sign_of


class Pair(NamedTuple):
    real: UOp
    imag: UOp


def multiply(a: Pair, b: Pair) -> Pair:
    return Pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def product(a: Pair, b: Pair) -> Pair:
    """The ufunc's. Where the processor can, it rounds one term of each part only with the sum."""
    if not numpy_fuses():
        return multiply(a, b)
    return Pair(a.real.mulacc(b.real, -(a.imag * b.imag)), a.real.mulacc(b.imag, a.imag * b.real))


def divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which scales by the divisor's larger part so that no square overflows."""
    is_flat = abs(b.real) >= abs(b.imag)
    large, small = is_flat.where(b.real, b.imag), is_flat.where(b.imag, b.real)
    is_zero = large.eq(0) & small.eq(0)
    ratio = small / is_zero.where(1, large)
    scale = 1 / (large + small * ratio)
    real = is_flat.where(a.real + a.imag * ratio, a.real * ratio + a.imag) * scale
    imag = is_flat.where(a.imag - a.real * ratio, a.imag * ratio - a.real) * scale
    return _chosen(is_zero, Pair(a.real * abs(scale), a.imag * abs(scale)), Pair(real, imag))


def reciprocal(z: Pair) -> Pair:
    is_flat = abs(z.imag) <= abs(z.real)
    large, small = is_flat.where(z.real, z.imag), is_flat.where(z.imag, z.real)
    ratio = small / large
    scale = large + small * ratio
    return Pair(is_flat.where(1, ratio) / scale, is_flat.where(-ratio, -1) / scale)


def absolute(z: Pair) -> UOp:
    return z.real.math("hypot", z.imag)


def angle(z: Pair) -> UOp:
    return z.imag.math("arctan2", z.real)


def exp(z: Pair) -> Pair:
    is_large = z.real > 64  # the product may be finite where exp(x) is not, so it is taken in two halves
    size = is_large.where(z.real * 0.5, z.real).math("exp")
    turn = z.real.eq(-math.inf).where((abs(z.imag) < math.inf).where(z.imag, 0), z.imag)
    real, imag = (size * turn.math(name) * is_large.where(size, 1) for name in ("cos", "sin"))
    is_lost = z.real.eq(math.inf) & ~(abs(z.imag) < math.inf)
    return Pair(is_lost.where(z.real, real), (z.imag.eq(0) & imag.ne(imag)).where(z.imag, imag))


def log(z: Pair) -> Pair:
    a, b = magnitude(z.real), magnitude(z.imag)
    large, small = (a < b).where(b, a), (a < b).where(a, b)
    is_near_one = (large > 0.5) & (large < 2)
    near = ((large - 1) * (large + 1) + small * small).math("log1p") * 0.5
    scale = _safe_scale(z)
    far = absolute(Pair(a * scale, b * scale)).math("log") - scale.math("log")
    return Pair(is_near_one.where(near, far), angle(z))


def sqrt(z: Pair) -> Pair:
    scale = _safe_scale(z)
    is_left = z.real < 0
    a, b = is_left.where(-z.real, z.real + 0.0) * scale, magnitude(z.imag) * scale
    large = ((a + a.math("hypot", b)) * 0.5).sqrt() / scale.sqrt()
    small = b.eq(math.inf).where(b, magnitude(z.imag) / (large.eq(0).where(1, large) * 2))
    large = b.eq(math.inf).where(b, large)
    return Pair(is_left.where(small, large), is_left.where(large, small) * sign_of(z.imag))


def sinh(z: Pair) -> Pair:
    return Pair(_times(z.real.math("sinh"), z.imag.math("cos")), _times(z.imag.math("sin"), z.real.math("cosh")))


def cosh(z: Pair) -> Pair:
    return Pair(z.real.math("cosh") * z.imag.math("cos"), _times(z.imag.math("sin"), z.real.math("sinh")))


def tanh(z: Pair) -> Pair:
    """Kahan's form. Far from the imaginary axis its terms would overflow, and the limit is taken."""
    tangent, sine = z.imag.math("tan"), z.real.math("sinh")
    secant = 1 + tangent * tangent
    scale = 1 + secant * sine * sine
    near = Pair(secant * z.real.math("cosh") * sine / scale, tangent / scale)
    far = Pair(z.real.like(1).math("copysign", z.real), 4 * tangent / secant * (-2 * abs(z.real)).math("exp"))
    return _chosen(abs(z.real) > (22 if z.real.dtype.bits == 64 else 11), far, near)


def power(z: Pair, exponent: Pair) -> Pair:
    is_zero, is_real = z.real.eq(0) & z.imag.eq(0), exponent.imag.eq(0)
    at_zero = (exponent.real > 0).where(z.real.like(0), math.nan)
    result = _chosen(is_zero, Pair(at_zero, at_zero), exp(multiply(exponent, log(z))))
    for whole, exact in ((1, z), (2, multiply(z, z))):  # these are zero too, but have derivatives
        result = _chosen(is_zero & is_real & exponent.real.eq(whole), Pair(exact.real + 0.0, exact.imag + 0.0), result)
    one = _chosen(result.real.eq(1), Pair(result.real, result.imag + 0.0), Pair(z.real.like(1), z.real.like(0)))
    return _chosen(is_real & exponent.real.eq(0), one, result)


def _times(factor: UOp, size: UOp) -> UOp:
    """A zero stays one, even beside a size that has overflowed."""
    return factor * (factor.eq(0) & ~(abs(size) < math.inf)).where(sign_of(size), size)


def _by_quarter_turn(hyperbolic: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """sin z is -i sinh iz, and tan z is -i tanh iz."""

    def circular(z: Pair) -> Pair:
        turned = hyperbolic(Pair(-z.imag, z.real))
        return Pair(turned.imag, -turned.real)

    return circular


def _scaled(z: Pair, factor: float) -> Pair:
    return Pair(z.real * factor, z.imag * factor)


def whole_power(z: Pair, exponent: int) -> Pair:
    """By repeated squaring, as NumPy takes small whole powers."""
    if exponent < 0:
        return divide(Pair(z.real.like(1), z.real.like(0)), whole_power(z, -exponent))
    if exponent < 2:
        return z if exponent else Pair(z.real.like(1), z.real.like(0))
    squares = accumulate(range(1, exponent.bit_length()), lambda square, _: multiply(square, square), initial=z)
    return reduce(multiply, (square for place, square in enumerate(squares) if exponent >> place & 1))


def _safe_scale(z: Pair) -> UOp:
    """A power of four that moves the number away from both ends of the range."""
    limits, large = np.finfo(z.real.dtype.numpy), abs(z.real).maximum(abs(z.imag))
    lifted = (large < float(limits.tiny) * 2.0**60).where(large.like(2.0**60), 1)
    return (large > float(limits.max) / 8).where(1 / 16, lifted)


def _chosen(condition: UOp, a: Pair, b: Pair) -> Pair:
    return Pair(condition.where(a.real, b.real), condition.where(a.imag, b.imag))


COMPLEX: dict[np.ufunc, Callable[..., Pair | UOp]] = {
    np.add: lambda a, b: Pair(a.real + b.real, a.imag + b.imag),
    np.subtract: lambda a, b: Pair(a.real - b.real, a.imag - b.imag),
    np.multiply: product,
    np.divide: divide,
    np.negative: lambda z: Pair(-z.real, -z.imag),
    np.positive: lambda z: z,
    np.conjugate: lambda z: Pair(z.real, -z.imag),
    np.square: lambda z: product(z, z),
    np.reciprocal: reciprocal,
    np.absolute: absolute,
    np.rint: lambda z: Pair(z.real.math("rint"), z.imag.math("rint")),
    np.exp: exp,
    np.log: log,
    np.log2: lambda z: _scaled(log(z), 1 / math.log(2)),
    np.log10: lambda z: _scaled(log(z), 1 / math.log(10)),
    np.sqrt: sqrt,
    np.power: power,
    np.sinh: sinh,
    np.cosh: cosh,
    np.tanh: tanh,
    np.sin: _by_quarter_turn(sinh),
    np.cos: lambda z: cosh(Pair(-z.imag, z.real)),
    np.tan: _by_quarter_turn(tanh),
    np.equal: lambda a, b: a.real.eq(b.real) & a.imag.eq(b.imag),
    np.not_equal: lambda a, b: a.real.ne(b.real) | a.imag.ne(b.imag),
    np.isnan: lambda z: z.real.ne(z.real) | z.imag.ne(z.imag),
    np.isinf: lambda z: abs(z.real).eq(math.inf) | abs(z.imag).eq(math.inf),
    np.isfinite: lambda z: (abs(z.real) < math.inf) & (abs(z.imag) < math.inf),
}
