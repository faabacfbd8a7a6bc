"""What the float functions are built from: the layout of a float, exact constants, and polynomials."""

from __future__ import annotations

from fractions import Fraction
from functools import cache
from typing import NamedTuple

from nbtensor.codegen.maths.coefficients import Polynomial
from nbtensor.ir import DType, Ops, UOp, dtypes

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033327")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944")


class Layout(NamedTuple):
    """A float is a sign bit, an exponent plus `bias`, and `fraction` bits."""

    fraction: int
    bias: int
    word: DType

    @property
    def sign_bit(self) -> int:
        return 1 << (self.word.bits - 1)

    @property
    def tiny(self) -> float:
        """The smallest positive number that is not subnormal."""
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this to a small number rounds it to an integer, which is left in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction

    @property
    def negligible(self) -> float:
        """Below this, a number's square is lost when it is added to 1."""
        return 2.0 ** -(self.fraction // 2 + 2)


LAYOUTS = {
    dtypes.float16: Layout(10, 15, dtypes.uint16),
    dtypes.float32: Layout(23, 127, dtypes.uint32),
    dtypes.float64: Layout(52, 1023, dtypes.uint64),
}


def layout(x: UOp) -> Layout:
    return LAYOUTS[x.dtype]


def bits(x: UOp) -> UOp:
    return x.bitcast(layout(x).word)


@cache
def parts(value: Fraction, dtype: DType, count: int = 2) -> tuple[float, ...]:
    """Floats of falling size whose sum is the value, to `count` times their precision."""
    head = dtype.convert(float(value))
    return (head,) if count == 1 else (head, *parts(value - Fraction(head), dtype, count - 1))


def choose(condition: UOp, chosen: float, otherwise: float, like: UOp) -> UOp:
    return condition.where(like.like(chosen), otherwise)


def at_least(x: UOp, bound: UOp | float) -> UOp:
    """Keeps a NaN in x. Unlike MAX, this is one instruction."""
    return (x < bound).where(bound, x)


def at_most(x: UOp, bound: UOp | float) -> UOp:
    return (x > bound).where(bound, x)


def signed_like(magnitude: UOp, x: UOp) -> UOp:
    return magnitude.math("copysign", x)


def flip_sign(x: UOp, word: UOp) -> UOp:
    """Minus x where the word's top bit is set."""
    return (bits(x) ^ (word & layout(x).sign_bit)).bitcast(x.dtype)


def is_negative(x: UOp) -> UOp:
    """Whether the sign bit is set, as it is in -0."""
    return x.bitcast(f"i{x.dtype.itemsize}") < 0


def power_of_two(biased: UOp, dtype: DType) -> UOp:
    """The float whose exponent field is the low bits of a word."""
    return (biased << LAYOUTS[dtype].fraction).bitcast(dtype)


def patch(rare: UOp, usual: UOp, name: str, *operands: UOp) -> UOp:
    """The usual value, but the C library's in the rare lanes."""
    return UOp(Ops.PATCH, usual.dtype, (rare, usual, *operands), name)


def polynomial(x: UOp, table: Polynomial) -> UOp:
    """A long polynomial runs as two chains, of odd and of even powers, so that neither waits for the other.

    The two lowest terms, which decide the rounding error, are always added last and in order.
    """
    terms = [x.like(coefficient) for coefficient in table[x.dtype.bits]]
    if len(terms) > 8:
        square = x * x
        terms[2:] = [_horner(square, terms[3::2]).mulacc(x, _horner(square, terms[2::2]))]
    return _horner(x, terms)


def _horner(x: UOp, terms: list[UOp]) -> UOp:
    total = terms[-1]
    for term in reversed(terms[:-1]):
        total = total.mulacc(x, term)
    return total
