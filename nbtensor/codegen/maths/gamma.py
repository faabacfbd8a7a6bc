"""The logarithm of the gamma function and its derivatives, in float64.

A large argument takes Stirling's series. A small one is moved by whole steps into the range of a polynomial, and a
negative one is reflected. The reflection of a positive one must raise no flag, or each launch would look for a fault.
"""

from __future__ import annotations

import math
from fractions import Fraction

from nbtensor.codegen.maths import coefficients
from nbtensor.codegen.maths.floats import at_most, parts, polynomial
from nbtensor.codegen.maths.naming import rules_in, writes
from nbtensor.ir import UOp

LARGE = 9
_ROOT = Fraction("1.461632144968362341262659542325721328468196204006446351295988")  # of digamma
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}


def _stirling(inverse: UOp, order: int) -> UOp:
    """The series in 1/x**2 that the derivative of gammaln of that order has."""
    terms = (number * math.factorial(k + order - 2) / math.factorial(k) for k, number in _BERNOULLI.items())
    return polynomial(inverse * inverse, {64: tuple(terms)})


def _sine(turn: UOp) -> UOp:
    """sin(pi turn), for up to half a turn either way."""
    return turn * polynomial(turn * turn, coefficients.SINPI)


def _turn(x: UOp) -> UOp:
    """What a negative x has beyond a whole number."""
    return (x < 0).where(x - x.math("rint"), 0.5)


def _cotangent(x: UOp) -> UOp:
    """pi cot(pi x), if x is negative."""
    turn = _turn(x)
    return _sine(0.5 - abs(turn)) * math.pi / _sine(turn)


@writes("gammaln")
def gammaln_by_steps_or_stirling(x: UOp) -> UOp:
    """gamma(x + 1) is x gamma(x), so a small x costs a product, a logarithm and a polynomial around 2."""
    size = abs(x)
    small = at_most(size, LARGE)
    whole = small.math("rint")
    product = (whole < 2).where(small, 1) * (whole < 1).where(small + 1, 1)
    for step in range(1, LARGE - 1):
        product *= (whole >= step + 2).where(small - step, 1)
    logarithm = (size > LARGE).where(size, product).math("log")
    near = (small - whole).mulacc(
        polynomial(small - whole, coefficients.GAMMALN), (whole < 2).where(-logarithm, logarithm)
    )
    inverse = 1 / size
    far = (size - 0.5).mulacc(logarithm - 1, inverse.mulacc(_stirling(inverse, 0), (math.log(math.tau) - 1) / 2))
    direct = (size > LARGE).where(far, near)
    turn = _turn(x)
    reflected = turn.eq(0).where(math.inf, -(abs(_sine(turn)) * size * (1 / math.pi)).math("log") - direct)
    direct = inverse.eq(math.inf).where(inverse, direct)  # as SciPy's overflows
    return size.eq(math.inf).where(x, (x < -(2.0**-60)).where(reflected, direct))


@writes("digamma")
def digamma_by_steps_or_stirling(x: UOp) -> UOp:
    """digamma(x + 1) is digamma(x) + 1/x. The steps' fractions are added over one denominator."""
    size = (x < 0).where(1 - x, x)
    small = at_most(size, LARGE)
    whole = small.math("floor")
    above, below = (whole < 1).where(x.like(-1), 0), (whole < 1).where(small, 1)
    for step in range(1, LARGE):
        above = (whole > step).where(above.mulacc(small - step, below), above)
        below = (whole > step).where(below * (small - step), below)
    quotient = (size > LARGE).where(1, above) / (size > LARGE).where(size, below)
    fraction, (high, low) = small - whole, parts(_ROOT - 1, x.dtype)
    near = (fraction - high - low).mulacc(polynomial(fraction - 0.5, coefficients.DIGAMMA), quotient)
    far = size.math("log") - quotient * quotient.mulacc(_stirling(quotient, 1), 0.5)
    direct = (size > LARGE).where(far, near)
    return (x < 0).where(x.eq(x.math("rint")).where(math.nan, direct - _cotangent(x)), direct)


@writes("polygamma")
def polygamma_by_steps_and_stirling(x: UOp, order: UOp) -> UOp:
    """The derivative of digamma of a constant order is a sum of powers, of which Stirling's series gives the tail."""
    n, size = int(order.arg), (x < 0).where(1 - x, x)
    steps = LARGE + 2 * n
    inverse = 1 / (size + steps)
    tail = inverse.mulacc(inverse.mulacc(_stirling(inverse, n + 1), math.factorial(n) / 2), math.factorial(n - 1))
    total = _power(inverse, n) * tail
    for step in reversed(range(steps)):
        total = _power(1 / (size + step), n + 1).mulacc(math.factorial(n), total)
    # The derivative of c = pi cot(pi x) is -(pi**2 + c**2), so each further one is a polynomial in c.
    terms = [0.0, 1.0]
    for _ in range(n):
        slopes = [power * term for power, term in enumerate(terms)][1:]
        terms = [-(math.pi**2) * low - high for low, high in zip([*slopes, 0, 0], [0, 0, *slopes], strict=True)]
    reflected = -total - polynomial(_cotangent(x), {64: tuple(terms)})
    return (x < 0).where(reflected, total if n % 2 else -total)


def _power(x: UOp, exponent: int) -> UOp:
    return math.prod([x] * (exponent - 1), start=x)


RULES = rules_in(globals())
