"""Logarithms, the inverse hyperbolic functions and the cube root.

All read their argument's bits as `2**k * (1 + f)`, with `1 + f` between the square roots of a half and of two.
"""

from __future__ import annotations

import math
from fractions import Fraction

from nbtensor.codegen.maths import coefficients
from nbtensor.codegen.maths.floats import (
    LN2,
    LN10,
    at_least,
    bits,
    choose,
    layout,
    parts,
    polynomial,
    power_of_two,
    signed_like,
)
from nbtensor.codegen.maths.naming import rules_in, writes
from nbtensor.codegen.maths.pairs import Pair
from nbtensor.ir import Ops, UOp


def _split(x: UOp, *, subnormals: bool = True) -> tuple[UOp, UOp]:
    """k and f, for a positive x."""
    fraction, bias, _ = layout(x)
    origin = x.like(2.0**fraction + bias)
    if subnormals:
        small = x < layout(x).tiny
        x, origin = small.where(x * 2.0**fraction, x), small.where(origin.arg + fraction, origin)
    lowest = int((bias - 2 + math.sqrt(2)) * 2**fraction)  # about the bits of the square root of a half
    word = bits(x) + ((bias << fraction) - lowest)
    mantissa = ((word & ((1 << fraction) - 1)) + lowest).bitcast(x.dtype)
    # Under the exponent of 2**fraction, an integer's bits are its value. That saves a conversion, which AVX2 lacks.
    exponent = ((word >> fraction) | ((bias + fraction) << fraction)).bitcast(x.dtype)
    return exponent - origin, mantissa - 1


def _curve(f: UOp, small: UOp) -> UOp:
    """`log(1 + f) - f + small`. In float64 a division is cheaper than the twelve more terms that it saves."""
    if f.dtype.bits == 32:
        return (f * f).mulacc(polynomial(f, coefficients.LOG1P), small)
    ratio = f / (f + 2)  # log(1 + f) is 2 arctanh(ratio), and 2 ratio is f - ratio f
    square = ratio * ratio
    return ratio.mulacc((square + square).mulacc(polynomial(square, coefficients.ARCTANH), -f), small)


def with_edges(x: UOp, logarithm: UOp) -> UOp:
    """The logarithm where x is positive and finite, and what it should be elsewhere.

    The -inf and the NaN are computed and not just chosen, so that the processor flags the fault for NumPy's warning.
    """
    huge = 2.0 ** layout(x).bias
    at_zero, below_zero = choose(x.eq(0), -huge, 0, x), choose(x < 0, math.inf, huge, x)
    return at_zero.mulacc(below_zero, (x < math.inf).where(logarithm, x))


def _log_of_pair(x: Pair, doublings: UOp | None = None) -> UOp:
    """The logarithm of `x * 2**doublings`."""
    k, f = _split(x.high, subnormals=False)
    k = k if doublings is None else k + doublings
    high, low = parts(LN2, f.dtype)
    return k.mulacc(high, f + _curve(f, k.mulacc(low, x.low / at_least(x.high, layout(f).tiny))))


def precise_half_log(x: UOp) -> Pair:
    """Half of log x with a dozen more bits, which a power needs because its exponent magnifies the error."""
    k, f = _split(x)
    inverse = 1 / (f + 2)
    ratio = f * inverse  # half of log(1 + f) is the arctanh of this
    lost = (-ratio).mulacc(f, ratio.mulacc(-2, f)) * inverse
    square = Pair.product(ratio, ratio)
    cube, third = square.times(ratio), Pair.constant(Fraction(1, 3), x)
    series = Pair.fused(square.high, polynomial(square.high, coefficients.ARCTANH_TAIL), third.high)
    head = Pair.fused(cube.high, series.high, ratio).plus_small(lost.mulacc(square.high, lost))
    low = cube.high.mulacc(series.low + third.low, cube.low.mulacc(series.high, head.low))
    # The first part of ln 2 / 2 is so short that k times it is exact.
    short = Fraction(round(LN2 * (scale := 2 ** (layout(x).fraction - layout(x).bias.bit_length()))), 2 * scale)
    high = k.mulacc(float(short), head.high)
    return Pair(high, k.mulacc(float(LN2 / 2 - short), low + (k.mulacc(float(short), -high) + head.high)))


@writes("log")
def log_by_polynomial(x: UOp) -> UOp:
    """The exponent's bits give x as 2**k * (1 + f) with a small f. Then log x is k ln 2 plus a short series."""
    k, f = _split(x)
    high, low = parts(LN2, x.dtype)
    return with_edges(x, k.mulacc(high, f + _curve(f, k * low)))


def _log_to_base(x: UOp, log_of_base: Fraction) -> UOp:
    k, f = _split(x)
    rest = Pair.sum(f, _curve(f, f.like(-0.0))).times(Pair.constant(1 / log_of_base, x))
    whole = Pair(k, k.like(-0.0)) if log_of_base == LN2 else Pair.constant(LN2 / log_of_base, x).times(k)
    return with_edges(x, whole.plus(rest).rounded)


@writes("log2", Ops.LOG2)
def log2_by_polynomial(x: UOp) -> UOp:
    """log2 x is the exponent k, plus log(1 + f) / ln 2. A power of two gives its exponent exactly."""
    return _log_to_base(x, LN2)


@writes("log10")
def log10_by_polynomial(x: UOp) -> UOp:
    """log10 x is (k ln 2 + log(1 + f)) / ln 10, summed with extra digits so that powers of ten come out exactly."""
    return _log_to_base(x, LN10)


@writes("log1p")
def log1p_with_lost_digits(x: UOp) -> UOp:
    """log1p x is the logarithm of 1 + x, corrected by the digits that the addition rounded away."""
    total = Pair.any_sum(x.like(1), x)
    return x.eq(0).where(x, with_edges(total.high, _log_of_pair(total)))


def _log_of_sum_with_root(x: UOp, radicand: Pair) -> UOp:
    """`log(x + sqrt(radicand))`, where the radicand is within one of x squared, and so may overflow."""
    root, huge = radicand.sqrt(), x > 1 / layout(x).negligible
    total = Pair.any_sum(x, root.high).plus_small(root.low)
    logarithm = _log_of_pair(Pair(x, x.like(0)).where(huge, total), choose(huge, 1, 0, x))
    return (x < math.inf).where(logarithm, x)


@writes("arcsinh")
def arcsinh_by_logarithm(x: UOp) -> UOp:
    """arcsinh x is log(x + sqrt(x**2 + 1)), with the sum kept in two floats so that a small x loses nothing."""
    square = Pair.product(x, x)
    logarithm = _log_of_sum_with_root(abs(x), Pair.any_sum(square.high, x.like(1)).plus_small(square.low))
    return (abs(x) < layout(x).negligible).where(x, signed_like(logarithm, x))


@writes("arccosh")
def arccosh_by_logarithm(x: UOp) -> UOp:
    """arccosh x is log(x + sqrt(x**2 - 1)), with the sum kept in two floats so that an x near one loses nothing."""
    x = at_least(x, 0)  # so that the square root fails for every x below one
    radicand = Pair.sum(x, x.like(1)).times(Pair.sum(x, x.like(-1)))
    return (x < 1).where(math.nan, _log_of_sum_with_root(x, radicand))


@writes("arctanh")
def arctanh_by_logarithm(x: UOp) -> UOp:
    """arctanh x is half of log((1 + x) / (1 - x)), with the ratio in two floats so that a small x loses nothing."""
    size, one = abs(x), x.like(1)
    ratio = Pair.sum(one, size).over(Pair.sum(one, -size))
    value = with_edges(1 - size, (size < 1).where(_log_of_pair(ratio) * 0.5, 0))
    return (size < layout(x).negligible).where(x, signed_like(value, x))


@writes("cbrt")
def cbrt_by_newton_step(x: UOp) -> UOp:
    """A third of the exponent and a polynomial give half the digits of a cube root. One Newton step doubles them."""
    size, rounder = abs(x), layout(x).rounder + layout(x).bias
    k, f = _split(size)
    shifted = k.mulacc(1 / 3, rounder)
    left_over = (shifted - rounder).mulacc(-3, k)  # -1, 0 or 1

    def by_left_over(factor: float) -> UOp:
        return (left_over < 0).where(1 / factor, choose(left_over > 0, factor, 1, x))

    guess = polynomial(f, coefficients.CBRT) * by_left_over(2 ** (1 / 3))
    square = Pair.product(guess, guess)
    excess = square.low.mulacc(guess, square.high.mulacc(guess, -((f + 1) * by_left_over(2))))
    root = (guess - excess / (square.high * 3)) * power_of_two(bits(shifted), x.dtype)
    return ((size > 0) & (size < math.inf)).where(signed_like(root, x), x)


RULES = rules_in(globals())
