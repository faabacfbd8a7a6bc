"""The GNU C library's `exp` on vectors, with its very operations, so that no result is in doubt.

Its constants are those of its versions since 2.28. A few arguments confirm them, and that its products are fused.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops.operations.arrays.twins import estimates
from nbtensor.loops.operations.arrays.twins.estimates import FLOATS, ROUNDER, WORDS, Estimate, bits_of

_STEPS = 128  # in an octave
_STEP = [*map(float.fromhex, ("1.62e42fefap-8", "1.cf79abc9e3b39p-47"))]  # its head and its tail
_SERIES = [
    *map(float.fromhex, ("1.ffffffffffdbdp-2", "1.555555555543cp-3", "1.55555cf172b91p-5", "1.1111167a4d017p-7"))
]
_LIMIT = 512  # beyond which the library scales its result in two steps
# Their results lie so near a tie that leaving one small product unfused changes each.
_TELLING = (
    *(4.376455, 5.434337, -6.013206, -8.327084, -9.398788, 10.834771, -14.152530, 25.042421, -26.709602),
    *(-28.193090, 30.293745, -30.755062, -31.010324, 31.551573, 35.206383, -36.106260, 36.903189, 39.203825),
)


def _powers() -> list[tuple[float, ...]]:
    """Each with its relative error."""
    root = Decimal(2) ** (Decimal(1) / _STEPS)
    return [(float(power := root**step), float(power / Decimal(float(power)) - 1)) for step in range(_STEPS)]


def _growth(x: Any, count: Any, error: Any, fused: Callable[[Any, Any, Any], Any]) -> Any:
    """From a power in the table to the result."""
    rest = fused(count, -_STEP[1], fused(count, -_STEP[0], x))
    square, lower, upper = rest * rest, fused(rest, _SERIES[1], _SERIES[0]), fused(rest, _SERIES[3], _SERIES[2])
    return fused(square * square, upper, fused(square, lower, error + rest))


def _in_parts(x: UOp) -> tuple[UOp, UOp]:
    """A power near the result, and the share by which it must grow."""
    steps = (shifted := x.mulacc(_STEPS / math.log(2), ROUNDER)).bitcast(WORDS)
    power, error = estimates.row(_powers, steps)
    scaled = (power.bitcast(WORDS) + (steps << 45 & -1 << 52)).bitcast(FLOATS)
    return scaled, _growth(x, shifted - ROUNDER, error, UOp.mulacc)


def exp(given: UOp) -> Estimate:
    x, is_within = estimates.within(given, _LIMIT)
    scaled, growth = _in_parts(x)
    value = scaled.mulacc(growth, scaled)
    is_nothing = (given.bitcast(WORDS) > bits_of(-750)) & (given.bitcast(WORDS) <= bits_of(-math.inf))
    return is_nothing.where(0.0, value), is_within | is_nothing


def any_power(base: UOp, exponent: UOp) -> Estimate:
    """Unlike the others it is only an estimate, as the library has more bits of the logarithm."""
    (head, tail, is_positive), (y, is_modest) = estimates.log_in_parts(base), estimates.within(exponent, 512)
    high, is_near = estimates.within(y * (logarithm := head + tail), 97)
    low = is_near.where(y.mulacc(head - logarithm + tail, y.mulacc(logarithm, -high)), 0.0)
    scaled, growth = _in_parts(high)
    value, is_sure = estimates.rounded(scaled, scaled * low.mulacc(growth, growth + low), 0.016 + 0.03)
    is_zero = base.bitcast(WORDS).eq(0) & (y.bitcast(WORDS) > 0)
    return is_zero.where(0.0, value), is_sure & is_positive & is_modest & is_near | is_zero


def expit(given: UOp) -> Estimate:
    power, is_sure = exp(-given)
    return 1.0 / (power + 1.0), is_sure


def complex_exp(real: UOp, imaginary: UOp) -> tuple[UOp, ...]:
    (size, _), (cosine, first), (sine, second) = exp(real), estimates.cos(imaginary), estimates.sin(imaginary)
    return size * cosine, size * sine, estimates.within(real, _LIMIT)[1] & first & second


@cache
def is_the_librarys() -> bool:
    def fused(first: float, second: float, third: float) -> float:
        return float(Fraction(first) * Fraction(second) + Fraction(third))

    def exactly(x: float) -> float:
        octaves, step = divmod(count := round(x * _STEPS / math.log(2)), _STEPS)
        power, error = estimates.table(_powers)[step].tolist()
        return math.ldexp(fused(power, _growth(x, count, error, fused), power), octaves)

    return all(exactly(each) == math.exp(each) for each in _TELLING)
