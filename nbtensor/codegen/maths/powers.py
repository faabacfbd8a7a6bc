"""Powers: products and roots where the exponent is a constant that allows them, else exp(y log x)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from nbtensor.codegen.maths.exponential import exp_of_pair
from nbtensor.codegen.maths.floats import bits, flip_sign
from nbtensor.codegen.maths.logarithm import precise_half_log, with_edges
from nbtensor.codegen.maths.naming import INTEGERS, rules_in, writes
from nbtensor.codegen.maths.pairs import Pair
from nbtensor.ir import Ops, UOp

POWER = (Ops.POW, "power")
LONGEST_PRODUCT = 64

Factor = TypeVar("Factor")


def by_squaring(base: Factor, count: int, times: Callable[[Factor, Factor], Factor]) -> Factor:
    """The product of `count` copies of the base, for a count of one or more."""
    result = base
    for digit in f"{count:b}"[1:]:
        result = times(result, result)
        result = times(result, base) if digit == "1" else result
    return result


def halves_in(exponent: UOp) -> int | None:
    """Twice a constant exponent, if that is a small integer."""
    fits = exponent.op is Ops.CONST and abs(exponent.arg) <= LONGEST_PRODUCT and (2 * exponent.arg).is_integer()
    return int(2 * exponent.arg) if fits else None


def _rootable(x: UOp) -> UOp:
    """A fractional power of -inf is that of inf."""
    return x.eq(-math.inf).where(math.inf, x)


@writes(*POWER)
def short_power(x: UOp, exponent: UOp) -> UOp | None:
    """The commonest powers take one or two operations: x**2 is x * x, x**0.5 is sqrt x and x**-1 is 1 / x."""
    match halves_in(exponent):
        case 0:
            return x.like(1)
        case 1:
            return x.sqrt()
        case -1:
            return 1 / abs(_rootable(x).sqrt())
        case -2:
            return 1 / x
        case 2 | 4 | 6 as halves:
            return by_squaring(x, halves // 2, UOp.__mul__)
    return None


@writes(*POWER)
def power_as_product(x: UOp, exponent: UOp) -> UOp | None:
    """A whole or half-whole power is a product, with at most one division and one square root.

    Fused multiply-adds find each step's rounding error, which is added back at the end.
    """
    if (halves := halves_in(exponent)) is None:
        return None
    count, has_root = divmod(abs(halves), 2)
    if halves > 0:
        base = Pair(_rootable(x) if has_root else x, x.like(-0.0))
    else:
        inverse = 1 / (x + 0 if has_root else x)  # adding zero makes -0 positive
        base = Pair(inverse, (-inverse).mulacc(x, 1) * inverse)
    if not has_root:
        result = by_squaring(base, count, Pair.times)
        return (abs(result.low) < abs(result.high)).where(result.rounded, result.high)
    root = base.high.sqrt()
    excess = base.low.mulacc(3, (-root).mulacc(root, base.high))
    high, low = Pair.product(base.high, root)
    result = Pair(high, (root * 0.5).mulacc(excess, low))
    if count > 1:
        result = result.times(by_squaring(Pair(abs(base.high), base.low), count - 1, Pair.times))
    return result.rounded.eq(result.rounded).where(result.rounded, result.high)


def general_power(x: UOp, y: UOp, by_logarithm: Callable[[UOp], UOp]) -> UOp:
    """`x ** y`, given a way to compute `exp(y * log(base))`."""
    whole, half = y.alu(Ops.TRUNC).eq(y), y * 0.5
    base = (whole | x.eq(-math.inf)).where(abs(x), x)
    vanishes = x.eq(0) & (y > 0)  # the logarithm of zero would raise a flag, and set off the search for a fault
    size = vanishes.where(0, (y.eq(0) | base.eq(1)).where(1, by_logarithm(vanishes.where(1, base))))
    odd = whole & half.alu(Ops.TRUNC).ne(half)
    return flip_sign(size, bits(x) & odd.where(bits(x).like(-1), 0))


@writes(*POWER)
def power_by_logarithm(x: UOp, y: UOp) -> UOp:
    """x**y is exp(y log |x|), with the sign put back. The logarithm is kept in two floats, as y magnifies its error."""

    def by_logarithm(base: UOp) -> UOp:
        high, low = precise_half_log(base)
        return exp_of_pair(Pair(with_edges(base, high), low).times(y + y))

    return general_power(x, y, by_logarithm)


@writes(*POWER, on=INTEGERS)
def integer_power_by_squaring(base: UOp, exponent: UOp) -> UOp:
    """An integer power takes one squaring for each bit of the exponent. A negative exponent rounds toward zero."""
    if exponent.op is Ops.CONST and exponent.arg >= 0:
        return by_squaring(base, exponent.arg, UOp.__mul__) if exponent.arg else base.like(1)
    result, square = base.like(1), base
    for bit in range(max(int(exponent.highest).bit_length(), 1)):
        result, square = (exponent & (1 << bit)).ne(0).where(result * square, result), square * square
    return (exponent < 0).where(abs(base).eq(1).where(result, 0), result) if exponent.lowest < 0 else result


RULES = rules_in(globals())
