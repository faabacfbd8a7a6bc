"""Maths functions on vectors, to some ten more bits than a float has. Each says whether the GNU C library must agree.

That library errs by little more than half a unit in the last place. So where the true value is not close to half-way
between two floats, it must give the nearer one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cache, reduce
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, WORD
from nbtensor.loops.operations.arrays.lanes import apart, together

Estimate = tuple[UOp, UOp]  # a value, and whether it is sure

LANES = 8
WORDS, FLOATS = WORD.vector(LANES), DOUBLE.vector(LANES)
ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_EXPONENT, _MAGNITUDE = 0x7FF << 52, (1 << 63) - 1
_PRECISELY = Context(prec=40)
_PI, _LN2 = Decimal("3.141592653589793238462643383279502884197"), _PRECISELY.ln(2)
_STEPS = 256  # in each table
_LEAST_CENTRE = 0.75  # of the table of logarithms, which has 1 in its middle


def bits_of(value: float) -> int:
    return int(np.float64(value).view(np.int64))


def _split(value: Decimal) -> tuple[float, float]:
    return float(value), float(_PRECISELY.subtract(value, Decimal.from_float(float(value))))


def _sines() -> list[tuple[float, ...]]:
    angle = 2 * _PI / _STEPS
    cosine, sine = (sum((-1) ** (n // 2) * angle**n / math.factorial(n) for n in range(odd, 20, 2)) for odd in (0, 1))
    rising = [Decimal(0), Decimal(sine)]
    while len(rising) < _STEPS // 4:
        rising.append(2 * cosine * rising[-1] - rising[-2])
    half = [*rising, Decimal(1), *rising[:0:-1]]
    return [_split(sign * each) for sign in (1, -1) for each in half]


def _logarithms() -> list[tuple[float, ...]]:
    centres = (bits_of(_LEAST_CENTRE) + (np.arange(_STEPS) << 44)).view(np.float64)
    return [(each, *_coarsely(-Decimal.from_float(each).ln())) for each in (1 / centres).tolist()]


def _coarsely(value: Decimal) -> tuple[float, float]:
    """Small multiples of such heads add up exactly."""
    head = round(float(value) * 2.0**40) * 2.0**-40
    return head, float(_PRECISELY.subtract(value, Decimal.from_float(head)))


@cache
def table(make: Callable[[], list[tuple[float, ...]]]) -> Any:
    with localcontext(_PRECISELY):
        return np.array(make())


def row(make: Callable[[], list[tuple[float, ...]]], index: UOp) -> list[UOp]:
    rows = table(make)
    address = code.symbol(f"table{make.__name__}", rows.ctypes.data)
    offsets = [each * rows.strides[0] for each in apart(index & len(rows) - 1)]
    columns = range(0, rows.strides[0], 8)
    return [together([code.load(DOUBLE, address + at, each, "tables") for each in offsets]) for at in columns]


def _polynomial(x: UOp, *coefficients: float) -> UOp:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.mulacc(x, coefficient)
    return result


def rounded(head: UOp, tail: UOp, margin: float, least: float = 0) -> Estimate:
    """The margin is in units of the last place. It covers the library's excess over one half, and our own error."""
    doubt = ((head + tail).bitcast(WORDS) & _EXPONENT).bitcast(FLOATS).mulacc(margin * 2.0**-52, least)
    return (value := head + (tail + doubt)), value.bitcast(WORDS).eq((head + (tail - doubt)).bitcast(WORDS))


def within(x: UOp, limit: float) -> Estimate:
    """Others become zero, and are told by their bits, so that they raise no flag here."""
    is_within = (x.bitcast(WORDS) & _MAGNITUDE) < bits_of(limit)
    return is_within.where(x, 0.0), is_within


def sin(given: UOp, quarters: int = 0) -> Estimate:
    (x, is_within), (step, more) = within(given, 1e5), _split(_PRECISELY.divide(_PI, _STEPS // 2))
    count = (shifted := x.mulacc(1 / step, ROUNDER)) - ROUNDER
    exact, lost = count.mulacc(-step, x), count * -more
    (sine, sine_low), (cosine, cosine_low) = (
        row(_sines, shifted.bitcast(WORDS) + (quarters + n) * _STEPS // 4) for n in (0, 1)
    )
    head, square = cosine.mulacc(exact, sine), (rest := exact + lost) * rest
    small = cosine.mulacc(exact, sine - head) + cosine.mulacc(lost, cosine_low.mulacc(rest, sine_low))
    even, odd = _polynomial(square, -1 / 2, 1 / 24, -1 / 720), _polynomial(square, -1 / 6, 1 / 120, -1 / 5040)
    value, is_sure = rounded(head, square.mulacc(sine.mulacc(even, cosine * rest * odd), small), 0.06, 2.0**-84)
    return value, is_sure & is_within


def cos(given: UOp) -> Estimate:
    return sin(given, 1)


def _between(x: UOp, lowest: float, highest: float) -> Estimate:
    """Others become one."""
    is_between = (x.bitcast(WORDS) >= bits_of(lowest)) & (x.bitcast(WORDS) <= bits_of(highest))
    return is_between.where(x, 1.0), is_between


def log(given: UOp) -> Estimate:
    head, tail, is_within = log_in_parts(given)
    value, is_sure = rounded(head, tail, 0.02 + 0.01)
    return value, is_sure & is_within


def log_in_parts(given: UOp) -> tuple[UOp, UOp, UOp]:
    """Two floats whose sum is within 2⁻⁶⁹ of it, and whether that holds."""
    x, is_within = _between(given, 1e-307, 1e307)
    shifted = x.bitcast(WORDS) - (bits_of(_LEAST_CENTRE) - (1 << 43))
    octaves = ((shifted >> 52) + bits_of(ROUNDER)).bitcast(FLOATS) - ROUNDER
    scaled = (x.bitcast(WORDS) - (shifted & -1 << 52)).bitcast(FLOATS)
    (inverse, high, low), (step, more) = row(_logarithms, shifted >> 44), _coarsely(_LN2)
    ratio, lost = _product((scaled, None), (inverse, None))
    rest, known = ratio - 1.0, octaves.mulacc(step, high)
    head, series = known + rest, _polynomial(rest, -1 / 2, 1 / 3, -1 / 4, 1 / 5, -1 / 6, 1 / 7)
    small = (known - head + rest) + octaves.mulacc(more, low) + lost.mulacc(-rest, lost)
    return head, (rest * rest).mulacc(series, small), is_within


def _product(first: tuple[UOp, UOp | None], second: tuple[UOp, UOp | None]) -> tuple[UOp, UOp]:
    """Of numbers with heads and perhaps tails."""
    tail = first[0].mulacc(second[0], -(head := first[0] * second[0]))
    for one, other in ((first[0], second[1]), (second[0], first[1])):
        tail = tail if other is None else one.mulacc(other, tail)
    return head, tail


def power(given: UOp, exponent: float) -> Estimate:
    """For a small multiple of a half. The library's error grows with the logarithm of the result."""
    (times, half), limit = divmod(abs(exponent), 1), 2.0 ** (140 / abs(exponent))
    size, is_within = _between(given if half else abs(given), 1 / limit, limit)
    x = size if half else is_within.where(given, 1.0)
    factors: list[tuple[UOp, UOp | None]] = [(x, None)] * int(times)
    if half:
        factors.append((root := x.sqrt(), root.mulacc(-root, x) / (root + root)))
    head, tail = reduce(_product, factors)
    assert tail is not None
    if exponent < 0:
        head, tail = (inverse := 1.0 / head), inverse * inverse.mulacc(-tail, inverse.mulacc(-head, 1.0))
    value, is_sure = rounded(head, tail, 0.016 + 0.002)
    if exponent < 0:
        return value, is_sure & is_within
    is_zero = given.bitcast(WORDS).eq(0)
    return is_zero.where(0.0, value), is_sure & is_within | is_zero
