"""The float functions that have one right answer: remainders, signs, neighbours and choices."""

from __future__ import annotations

from nbtensor.codegen.maths.floats import bits, layout, patch, signed_like
from nbtensor.codegen.maths.naming import FLOATS, INTEGERS, rules_in, writes
from nbtensor.ir import Ops, UOp


@writes("fmod")
def fmod_by_fused_multiply(a: UOp, b: UOp) -> UOp:
    """A fused a - trunc(a / b) * b is exact. The C library takes quotients too large for a float to hold exactly."""
    size, step = abs(a), abs(b)
    quotient = (size / step).alu(Ops.TRUNC)
    rest = (-quotient).mulacc(step, size)
    rest = (size < step).where(size, (rest < 0).where(rest + step, rest))  # the quotient may have been rounded up
    return patch(quotient >= 2.0 ** layout(a).fraction, signed_like(rest, a), "fmod", a, b)


def _overshoots(rest: UOp, b: UOp) -> UOp:
    return rest.ne(0) & (rest < 0).ne(b < 0)


@writes("remainder", "mod")
def remainder_with_divisors_sign(a: UOp, b: UOp) -> UOp:
    """Python's remainder has the divisor's sign. Where C's has the other, the divisor is added to it."""
    rest = a.math("fmod", b)
    return signed_like(_overshoots(rest, b).where(rest + b, rest), b)


@writes("floor_divide")
def floor_divide_from_remainder(a: UOp, b: UOp) -> UOp:
    """a // b is (a - remainder) / b, snapped to a whole number, so that it always agrees with a % b."""
    rest = a.math("fmod", b)
    quotient = (a - rest) / b
    quotient = _overshoots(rest, b).where(quotient - 1, quotient)
    floor = quotient.math("floor")
    snapped = (quotient - floor > 0.5).where(floor + 1, floor)
    return b.eq(0).where(a / b, quotient.eq(0).where(signed_like(a.like(0), a / b), snapped))


@writes("sign")
def sign_by_comparing(x: UOp) -> UOp:
    """The sign is 1, -1 or 0, and NaN stays NaN."""
    return (x > 0).where(1, (x < 0).where(-1, abs(x)))


@writes("heaviside")
def heaviside_by_comparing(x: UOp, at_zero: UOp) -> UOp:
    """The step is 0 below zero, 1 above, and the second operand at zero itself."""
    return (x > 0).where(1, (x < 0).where(0, x.eq(0).where(at_zero, x)))


@writes("fmax")
def fmax_ignores_nan(a: UOp, b: UOp) -> UOp:
    """fmax is the larger operand, or the one that is not NaN."""
    return ((a >= b) | b.ne(b)).where(a, b)


@writes("fmin")
def fmin_ignores_nan(a: UOp, b: UOp) -> UOp:
    """fmin is the smaller operand, or the one that is not NaN."""
    return ((a <= b) | b.ne(b)).where(a, b)


@writes("nextafter")
def nextafter_by_counting(x: UOp, toward: UOp) -> UOp:
    """Floats of one sign are ordered as their bits are, so a neighbour's bits differ by one."""
    word = bits(x)
    moved = (x < toward).eq(x > 0).where(word + 1, word - 1).bitcast(x.dtype)
    moved = x.eq(0).where(signed_like(word.like(1).bitcast(x.dtype), toward), moved)
    return ((x < toward) | (x > toward)).where(moved, x.eq(toward).where(toward, x + toward))


@writes("spacing")
def spacing_by_counting(x: UOp) -> UOp:
    """The gap to the next float away from zero, whose bits are greater by one."""
    start = x.eq(0).where(0, x)
    return (bits(start) + 1).bitcast(x.dtype) - start


@writes("fabs")
def fabs_is_absolute(x: UOp) -> UOp:
    """fabs clears the sign bit."""
    return abs(x)


@writes("trunc", "fix")
def trunc_is_an_instruction(x: UOp) -> UOp:
    """Rounding toward zero is one instruction."""
    return x.alu(Ops.TRUNC)


@writes("sqrt")
def sqrt_is_an_instruction(x: UOp) -> UOp:
    """The square root is one instruction."""
    return x.sqrt()


@writes("reciprocal", Ops.RECIPROCAL)
def reciprocal_is_a_division(x: UOp) -> UOp:
    """The reciprocal is one divided by x."""
    return 1 / x


@writes("square", on=FLOATS + INTEGERS)
def square_is_a_product(x: UOp) -> UOp:
    """A square is x times itself."""
    return x * x


@writes("positive", "conjugate", on=FLOATS + INTEGERS)
def real_number_is_unchanged(x: UOp) -> UOp:
    """A plus sign and a conjugate leave a real number as it is."""
    return x


RULES = rules_in(globals())
