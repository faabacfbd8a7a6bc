"""The exponential, the hyperbolic functions and the error functions.

All split their argument into `k ln 2 + r`. A polynomial gives `exp r`, and k goes into the exponent's bits.
"""

from __future__ import annotations

from nbtensor.codegen.maths import coefficients
from nbtensor.codegen.maths.floats import (
    LN2,
    at_least,
    at_most,
    bits,
    layout,
    parts,
    polynomial,
    power_of_two,
    signed_like,
)
from nbtensor.codegen.maths.naming import rules_in, writes
from nbtensor.codegen.maths.pairs import Pair
from nbtensor.ir import Ops, UOp

LOG2_E = float(1 / LN2)


def _nearest(x: UOp, factor: float, offset: int) -> tuple[UOp, UOp]:
    """The integer k nearest to `x * factor`, and a word with `k + offset` in its low bits."""
    rounder = layout(x).rounder + offset
    shifted = x.mulacc(factor, rounder) if factor != 1 else x + rounder
    return shifted - rounder, bits(shifted)


def _reduced(x: UOp, offset: int) -> tuple[Pair, UOp]:
    """r, whose high part is exact, and a word with `k + offset` in its low bits."""
    k, word = _nearest(x, LOG2_E, offset)
    high, low = parts(-LN2, x.dtype)
    return Pair(k.mulacc(high, x), k * low), word


def _scaled(value: UOp, word: UOp) -> UOp:
    """`value * 2**k`, from `k + 2 * bias`. In two steps, so that it overflows and underflows as it should."""
    half = word >> 1
    return value * power_of_two(half, value.dtype) * power_of_two(word - half, value.dtype)


def _clamped(x: UOp) -> UOp:
    """Beyond this, in any base from 2 to e, the result is zero or infinite anyway."""
    reach = 1.25 * layout(x).bias
    return at_most(at_least(x, -reach), reach)


def _curve(r: Pair) -> UOp:
    """`exp r - 1 - r.high`."""
    x = r.rounded
    return (x * x).mulacc(polynomial(x, coefficients.EXPM1), r.low)


def exp_of_pair(x: Pair, factor: UOp | None = None) -> UOp:
    """`exp(x) * factor`, with little more error than that of its last rounding."""
    high = _clamped(x.high)
    r, word = _reduced(high, 2 * layout(high).bias)
    r = r.plus_small(high.eq(x.high).where(x.low, 0))
    value = Pair.sum(high.like(1), r.high).plus_small(_curve(r))
    return _scaled(value.rounded if factor is None else value.high.mulacc(factor, value.low * factor), word)


@writes("exp")
def exp_by_polynomial(x: UOp) -> UOp:
    """exp x is 2**k * exp r, where r = x - k ln 2 is small enough for a polynomial. k is written into the exponent."""
    x = _clamped(x)
    k, word = _nearest(x, LOG2_E, 2 * layout(x).bias)
    high, low = parts(-LN2, x.dtype)
    r = k.mulacc(low, k.mulacc(high, x))
    return _scaled(polynomial(r, coefficients.EXP).mulacc(r, 1), word)


@writes("exp2", Ops.EXP2)
def exp2_by_polynomial(x: UOp) -> UOp:
    """The whole part of x is written into the exponent, and a polynomial gives two to the power of the rest."""
    x = _clamped(x)
    k, word = _nearest(x, 1, 2 * layout(x).bias)
    r = x - k
    return _scaled(polynomial(r, coefficients.EXP2).mulacc(r, 1), word)


@writes("expm1")
def expm1_by_polynomial(x: UOp) -> UOp:
    """exp x - 1 is (2**k - 1) + 2**k (exp r - 1). No digits cancel when x is small, because k is then zero."""
    fraction, bias, _ = layout(x)
    r, word = _reduced(at_most(at_least(x, -fraction), (bias + 1.25) / LOG2_E), bias - 1)
    scale = power_of_two(word, x.dtype)  # half of 2**k, which itself may overflow
    head = Pair.fused(scale, r.high, scale - 0.5)
    half = head.high + scale.mulacc(_curve(r), head.low)
    return (abs(x) < layout(x).negligible ** 2).where(x, half + half)


def _hyperbolic(x: UOp, sign: int) -> UOp:
    """`(exp |x| + sign * exp -|x|) / 2`, by the addition formulas on `k ln 2` and r."""
    fraction, bias, _ = layout(x)
    r, word = _reduced(at_most(abs(x), (bias + 2.25) / LOG2_E), bias - 2)
    rising = power_of_two(word, x.dtype)  # a quarter of 2**k, which itself may overflow
    falling = (((2 * bias - 4) << fraction) - bits(at_most(rising, 2.0**fraction))).bitcast(x.dtype)
    even, odd = Pair.sum(rising, falling * sign), falling.mulacc(-sign, rising)
    square = r.rounded * r.rounded
    sinh_tail = (square * r.rounded).mulacc(polynomial(square, coefficients.SINH), r.low)
    cosh_tail = square * polynomial(square, coefficients.COSH)
    head = Pair.fused(odd, r.high, even.high)
    half = head.high + even.high.mulacc(cosh_tail, odd.mulacc(sinh_tail, head.low + even.low))
    return half + half


@writes("sinh")
def sinh_by_addition_formula(x: UOp) -> UOp:
    """sinh(k ln 2 + r) needs only powers of two, and short polynomials for sinh r and cosh r."""
    return (abs(x) < layout(x).negligible).where(x, signed_like(_hyperbolic(x, -1), x))


@writes("cosh")
def cosh_by_addition_formula(x: UOp) -> UOp:
    """cosh(k ln 2 + r) needs only powers of two, and short polynomials for sinh r and cosh r."""
    return _hyperbolic(x, 1)


@writes("tanh")
def tanh_by_polynomial_or_exp(x: UOp) -> UOp:
    """Near zero tanh x is a polynomial. Elsewhere it is 1 - 2 / (exp 2x + 1). Each lane computes both and keeps one."""
    size = at_most(abs(x), 20)
    k, word = _nearest(size, 2 * LOG2_E, layout(x).bias)
    r = size.mulacc(2 * LOG2_E, -k)
    far = 1 - 2 / polynomial(r, coefficients.EXP2).mulacc(r, 1).mulacc(power_of_two(word, x.dtype), 1)
    square = size * size
    near = (size * square).mulacc(polynomial(square, coefficients.TANH), size)
    return signed_like((size < 0.625).where(near, far), x)


@writes("erf")
def erf_by_exp_of_polynomial(x: UOp) -> UOp:
    """erf x is 1 - exp(-p), where p is so smooth a function of x that one polynomial gives it everywhere."""
    size = at_most(abs(x), 4 if x.dtype.bits == 32 else 6)
    r, word = _reduced(-size.mulacc(polynomial(size, coefficients.ERF), size), layout(x).bias)
    scale = power_of_two(word, x.dtype)
    return signed_like(scale.mulacc(r.high + _curve(r), scale - 1), x)


@writes("erfc")
def erfc_by_scaled_polynomial(x: UOp) -> UOp:
    """erfc x is exp(-x**2) / (1 + 2x) times a factor near one, which is a polynomial in (x - 3) / (x + 3)."""
    size = at_most(abs(x), 10.5 if x.dtype.bits == 32 else 27.5)
    inverse = 1 / (size + 3)
    ratio = (size - 3) * inverse
    ratio = (-ratio).mulacc(size, (ratio + 1).mulacc(-3, size)).mulacc(inverse, ratio)  # one step of Newton's method
    factor = Pair.sum(x.like(1), polynomial(ratio, coefficients.ERFC)).over(Pair.any_sum(x.like(1), size + size))
    tail = exp_of_pair(Pair.product(-size, size), factor.rounded)
    return (x < 0).where(2 - tail, tail)


def _log_of_sum(a: UOp, b: UOp, exponential: str, log_of_e: float) -> UOp:
    gap = a.eq(b).where(0, -abs(a - b))  # equal infinities have no difference
    return at_least(a, b) + gap.math(exponential).math("log1p") * log_of_e


@writes("logaddexp")
def logaddexp_from_the_larger(a: UOp, b: UOp) -> UOp:
    """log(exp a + exp b) is the larger plus log1p(exp(-|a - b|)), which cannot overflow."""
    return _log_of_sum(a, b, "exp", 1)


@writes("logaddexp2")
def logaddexp2_from_the_larger(a: UOp, b: UOp) -> UOp:
    """log2(2**a + 2**b) is the larger plus log2(1 + 2**-|a - b|), which cannot overflow."""
    return _log_of_sum(a, b, "exp2", LOG2_E)


RULES = rules_in(globals())
