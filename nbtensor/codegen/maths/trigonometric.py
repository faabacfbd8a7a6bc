"""The circular functions and their inverses."""

from __future__ import annotations

import math
from fractions import Fraction

from nbtensor.codegen.maths import coefficients
from nbtensor.codegen.maths.floats import (
    PI,
    at_least,
    at_most,
    bits,
    choose,
    flip_sign,
    is_negative,
    layout,
    parts,
    patch,
    polynomial,
    signed_like,
)
from nbtensor.codegen.maths.naming import rules_in, writes
from nbtensor.codegen.maths.pairs import Pair
from nbtensor.ir import Ops, UOp
from nbtensor.ir.rewrite import rule

FAR = {32: 2.0**17, 64: 2.0**40}  # beyond this, three floats hold too few digits of pi


def _quarter_turns(size: UOp) -> tuple[UOp, UOp]:
    """The nearest whole number of quarter turns, as a float and in the low bits of a word."""
    shifted = size.mulacc(float(2 / PI), layout(size).rounder)
    return shifted - layout(size).rounder, bits(shifted)


def _reduced_if_far(x: UOp, word: UOp, rest: Pair) -> tuple[UOp, Pair]:
    """The word that counts quarter turns, and the angle that is left, made right for huge angles too."""
    rounder, is_far = layout(x).rounder, abs(x) > FAR[x.dtype.bits]
    near = word.bitcast(x.dtype) - rounder, *rest
    turns, high, low = (patch(is_far, usual, "reduced", abs(x), x.like(part)) for part, usual in enumerate(near))
    return bits(turns + rounder), Pair(high, low)


def _sine_and_cosine(x: UOp, *, may_be_far: bool) -> tuple[UOp, UOp, UOp]:
    """The sine and the cosine of what is left of |x| after whole quarter turns, and a word that counts those."""
    r = abs(x)
    turns, word = _quarter_turns(r)
    for part in parts(-PI / 2, x.dtype, 3):
        r = turns.mulacc(part, r)
    if may_be_far:
        word, (r, _) = _reduced_if_far(x, word, Pair(r, r.like(0)))
    square = r * r
    sine = (r * square).mulacc(polynomial(square, coefficients.SIN), r)
    return sine, square.mulacc(polynomial(square, coefficients.COS), 1), word


def sin(x: UOp, *, may_be_far: bool = False) -> UOp:
    sine, cosine, turns = _sine_and_cosine(x, may_be_far=may_be_far)
    return flip_sign((turns & 1).eq(0).where(sine, cosine), (turns << (x.dtype.bits - 2)) ^ bits(x))


def cos(x: UOp, *, may_be_far: bool = False) -> UOp:
    sine, cosine, turns = _sine_and_cosine(x, may_be_far=may_be_far)
    return flip_sign((turns & 1).eq(0).where(cosine, sine), (turns + 1) << (x.dtype.bits - 2))


def tan(x: UOp, *, may_be_far: bool = False) -> UOp:
    turns, word = _quarter_turns(abs(x))
    first, second, third = parts(-PI / 2, x.dtype, 3)
    step = Pair.product(turns, x.like(second))
    r = Pair.any_sum(turns.mulacc(first, abs(x)), step.high).plus_small(turns.mulacc(third, step.low))
    if may_be_far:
        word, r = _reduced_if_far(x, word, r)
    square = Pair.product(r.high, r.high)
    sine = Pair.fused(r.high * square.high, polynomial(square.high, coefficients.SIN), r.high)
    cosine = Pair.fused(square.high, polynomial(square.high, coefficients.COS), x.like(1))
    sine, cosine = (
        sine.plus_small(r.low.mulacc(cosine.high, r.high * square.low * (-1 / 6))),
        cosine.plus_small((-r.low).mulacc(sine.high, square.low * -0.5)),
    )
    even = (word & 1).eq(0)
    ratio = sine.where(even, cosine).over(cosine.where(even, sine)).rounded
    return flip_sign(ratio, (word << (x.dtype.bits - 1)) ^ bits(x))


def _unless_far(x: UOp, near: UOp, name: str) -> UOp:
    return patch(abs(x) > FAR[x.dtype.bits], near, name, x)


@writes("sin", Ops.SIN)
def sin_by_quarter_turns(x: UOp) -> UOp:
    """Whole quarter turns only swap sine for cosine and flip signs. What is left of x is small enough for a polynomial.

    The C library takes the rare lanes where x is huge.
    """
    return _unless_far(x, sin(x), "sin")


@writes("cos")
def cos_by_quarter_turns(x: UOp) -> UOp:
    """A cosine is the sine a quarter turn later, so the two share their polynomials when they share an argument."""
    return _unless_far(x, cos(x), "cos")


@writes("tan")
def tan_as_sine_over_cosine(x: UOp) -> UOp:
    """After whole quarter turns, tan is sin / cos or -cos / sin. Both are kept in two floats until they are divided."""
    return _unless_far(x, tan(x), "tan")


def _folded(x: UOp) -> tuple[UOp, UOp, UOp]:
    """Whether |x| is below a half; if not, twice the sine of half its arccosine; and the square of the sine in use."""
    near, gap = abs(x) < 0.5, abs(x).mulacc(-2, 2)
    return near, gap.sqrt(), near.where(x * x, gap * 0.25)


def _angle(start: Pair, sine: UOp, square: UOp) -> UOp:
    head = Pair.sum(start.high, sine).plus_small(start.low)
    return head.high + (sine * square).mulacc(polynomial(square, coefficients.ARCSIN), head.low)


def _turn(half_turns: float, like: UOp) -> Pair:
    return Pair.constant(PI * Fraction(half_turns), like)


@writes("arcsin")
def arcsin_by_polynomial(x: UOp) -> UOp:
    """Below a half, arcsin is a polynomial. Above, the same one gives it as pi/2 - 2 arcsin sqrt((1 - x) / 2)."""
    near, chord, square = _folded(x)
    return signed_like(_angle(_turn(0, x).where(near, _turn(0.5, x)), near.where(abs(x), -chord), square), x)


@writes("arccos")
def arccos_by_polynomial(x: UOp) -> UOp:
    """Near zero, arccos x is pi/2 - arcsin x. Near one, where that would cancel, it is 2 arcsin sqrt((1 - x) / 2)."""
    near, chord, square = _folded(x)
    start = _turn(0.5, x).where(near, _turn(1, x).where(x < 0, _turn(0, x)))
    return _angle(start, near.where(-x, signed_like(chord, x)), square)


def _direction(rise: UOp, run: UOp, backward: UOp | None = None) -> UOp:
    """The angle of a point in the first quadrant, or of its mirror image in the second."""
    flat, steep = rise + rise <= run, run + run < rise
    diagonal, zero = Pair.any_sum(rise, run), rise.like(0)
    across = flat.where(rise, steep.where(-run, rise - run))
    along = Pair(flat.where(run, rise), zero).where(flat | steep, diagonal)
    eighths = flat.where(zero, choose(steep, 2, 1, rise))
    if backward is not None:
        across, eighths = backward.where(-across, across), backward.where(4 - eighths, eighths)
    slope = Pair(across, zero).over(along)
    square = slope.high * slope.high
    low = (-square).mulacc(slope.low, slope.low)
    curve = (slope.high * square).mulacc(polynomial(square, coefficients.ARCTAN), low)
    return _turn(0.25, rise).times(eighths).plus(Pair(slope.high, curve)).rounded


@writes("arctan")
def arctan_by_eighth_turns(x: UOp) -> UOp:
    """Measured from the nearest axis or diagonal, a slope is at most a half, and its angle is a polynomial."""
    return signed_like(_direction(at_most(abs(x), 2.0**60), x.like(1)), x)


@writes("arctan2")
def arctan2_by_eighth_turns(y: UOp, x: UOp) -> UOp:
    """The angle from the nearest axis or diagonal is a polynomial. The C library takes huge and tiny points."""
    reach, limit = at_least(abs(x), abs(y)), 2.0 ** (layout(x).bias - 2 * layout(x).fraction)
    angle = _direction(abs(y), reach.eq(0).where(1, abs(x)), is_negative(x))
    return patch((reach > limit) | ((reach < 1 / limit) & reach.ne(0)), signed_like(angle, y), "atan2", y, x)


@writes("hypot")
def hypot_with_scaling(a: UOp, b: UOp) -> UOp:
    """hypot is sqrt(a**2 + b**2), scaled by a power of two where the squares would overflow or underflow."""
    a, b, limit = abs(a), abs(b), 2.0 ** (layout(a).bias // 2 - layout(a).fraction // 2)
    longer, shorter, step = at_least(a, b), at_most(b, a), 2.0 ** (layout(a).bias * 3 // 4)

    def scale(down: float) -> UOp:
        return (longer > limit).where(1 / down, choose(longer < 1 / limit, down, 1, a))

    long_side, short_side = longer * scale(step), shorter * scale(step)
    length = long_side.mulacc(long_side, short_side * short_side).sqrt() * scale(1 / step)
    return (a.eq(math.inf) | b.eq(math.inf)).where(math.inf, length)


@writes("deg2rad", "radians")
def degrees_to_radians(x: UOp) -> UOp:
    """An angle in radians is pi / 180 times the angle in degrees."""
    return x * (x.dtype.convert(math.pi) / 180)


@writes("rad2deg", "degrees")
def radians_to_degrees(x: UOp) -> UOp:
    """An angle in degrees is 180 / pi times the angle in radians."""
    return x * (180 / x.dtype.convert(math.pi))


RULES = rules_in(globals())


@rule(Ops.PATCH)  # only for devices with no C library, so not among the rules above
def reduce_huge_angles(node: UOp) -> UOp | None:
    """A driver's own functions may be loose. So a huge angle is reduced exactly, and meets the same polynomials."""
    function = {"sin": sin, "cos": cos, "tan": tan}.get(node.arg)
    return function(node.src[2], may_be_far=True) if function else None
