"""Twice the precision, as the sum of two floats, for the few steps whose rounding would show in a result."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from nbtensor.codegen.maths.floats import at_least, layout, parts
from nbtensor.ir import UOp


class Pair(NamedTuple):
    """The number `high + low`, where `low` is much the smaller. An infinity makes `low` NaN."""

    high: UOp
    low: UOp

    @staticmethod
    def constant(value: Fraction, like: UOp) -> Pair:
        return Pair(*map(like.like, parts(value, like.dtype)))

    @staticmethod
    def sum(larger: UOp, smaller: UOp) -> Pair:
        """Exact, if the first is zero or has at least the exponent of the second."""
        high = larger + smaller
        return Pair(high, (larger - high) + smaller)

    @staticmethod
    def any_sum(a: UOp, b: UOp) -> Pair:
        """Exact, whichever is larger."""
        high = a + b
        share_of_b = high - a
        return Pair(high, (a - (high - share_of_b)) + (b - share_of_b))

    @staticmethod
    def product(a: UOp, b: UOp) -> Pair:
        """Exact: a fused multiply-add finds what the rounding lost."""
        high = a * b
        return Pair(high, a.mulacc(b, -high))

    @staticmethod
    def fused(a: UOp, b: UOp, larger: UOp) -> Pair:
        """`a * b + larger`, where the product is at most about half of `larger`, or `larger` is zero."""
        high = a.mulacc(b, larger)
        return Pair(high, a.mulacc(b, larger - high))

    @property
    def rounded(self) -> UOp:
        return self.high + self.low

    def plus_small(self, small: UOp) -> Pair:
        return Pair(self.high, self.low + small)

    def plus(self, smaller: Pair) -> Pair:
        return Pair.sum(self.high, smaller.high).plus_small(self.low + smaller.low)

    def times(self, other: Pair | UOp) -> Pair:
        if isinstance(other, UOp):
            high, low = Pair.product(self.high, other)
            return Pair(high, self.low.mulacc(other, low))
        high, low = self.times(other.high)
        return Pair(high, self.high.mulacc(other.low, low))

    def over(self, divisor: Pair) -> Pair:
        """The quotient, for the price of one division."""
        inverse = 1 / divisor.high
        high = self.high * inverse
        remainder = (-high).mulacc(divisor.high, self.high) + (-high).mulacc(divisor.low, self.low)
        return Pair(high, remainder * inverse)

    def sqrt(self) -> Pair:
        high = self.high.sqrt()
        remainder = (-high).mulacc(high, self.high) + self.low
        return Pair(high, remainder / at_least(high + high, layout(high).tiny))

    def where(self, condition: UOp, otherwise: Pair) -> Pair:
        """This pair where the condition holds."""
        return Pair(condition.where(self.high, otherwise.high), condition.where(self.low, otherwise.low))
