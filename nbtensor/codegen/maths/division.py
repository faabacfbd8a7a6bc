"""Integer division by multiplying, for processors whose vectors cannot divide integers."""

from __future__ import annotations

from nbtensor.codegen.maths.naming import INTEGERS, guarded, rules_in, writes
from nbtensor.ir import Ops, UOp, dtypes


@writes(Ops.IDIV, on=INTEGERS)
def divide_by_fixed_point(a: UOp, b: UOp) -> UOp | None:
    """One divisor for a whole loop is inverted once, in fixed point. The product falls short by one at most."""
    if b.op is Ops.CONST or b.ranges or not a.ranges or (bits := a.dtype.bits) > 32:
        return None
    rest, divisor, wide = _magnitude(a), _magnitude(b).maximum(1), f"u{2 * a.dtype.itemsize}"
    inverse = divisor.like((1 << bits) - 1).alu(Ops.IDIV, divisor)
    quotient = ((rest.cast(wide) * inverse.cast(wide)) >> bits).cast(rest.dtype)
    return _corrected(quotient, rest - quotient * divisor, divisor, a, b)


@writes(Ops.IDIV, on=INTEGERS)
def divide_by_reciprocal(a: UOp, b: UOp) -> UOp | None:
    """A reciprocal that is slightly too small gives a quotient that is never too large; its remainder corrects it."""
    if b.op is Ops.CONST:
        return None
    real, shortfall = (dtypes.float32, 2.0**-20) if a.dtype.bits <= 16 else (dtypes.float64, 2.0**-50)
    rest, divisor = _magnitude(a), _magnitude(b).maximum(1)
    reciprocal, quotient = (1 - shortfall) / divisor.cast(real), rest.like(0)
    for _ in range(1 if a.dtype.bits <= 32 else 2):  # a round gives 49 bits
        estimate = guarded((rest.cast(real) * reciprocal).cast(rest.dtype))
        quotient, rest = quotient + estimate, rest - estimate * divisor
    return _corrected(quotient, rest, divisor, a, b)


@writes(Ops.MOD, on=INTEGERS)
def remainder_from_quotient(a: UOp, b: UOp) -> UOp | None:
    """The remainder is what the quotient leaves."""
    return None if b.op is Ops.CONST else b.eq(0).where(0, a - a.alu(Ops.IDIV, b) * b)


def _corrected(quotient: UOp, rest: UOp, divisor: UOp, a: UOp, b: UOp) -> UOp:
    """From a quotient of the magnitudes that may be one short, and what it leaves."""
    size = (rest < divisor).where(quotient, quotient + 1).cast(a.dtype)
    return b.eq(0).where(0, size if min(a.lowest, b.lowest) >= 0 else ((a ^ b) < 0).where(-size, size))


def _magnitude(x: UOp) -> UOp:
    return abs(x).cast(f"u{x.dtype.itemsize}")


RULES = rules_in(globals())
