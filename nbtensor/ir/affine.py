"""Index arithmetic as sums of multiples, the form in which it cancels and divides."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce

from nbtensor.ir.ops import Ops
from nbtensor.ir.uop import UOp

REMEMBERED = 8192  # sums; each pass over a kernel asks about the same ones

_SUMS = frozenset((Ops.CONST, Ops.ADD, Ops.SUB, Ops.NEG, Ops.MUL))


@dataclass(frozen=True, slots=True)
class Affine:
    """`constant` plus each term times its factor. A term is any index that is not itself a sum or a multiple."""

    terms: dict[UOp, int]
    constant: int = 0

    @staticmethod
    @lru_cache(REMEMBERED)
    def of(index: UOp) -> Affine:
        return Affine.sum([(index, 1)])

    @staticmethod
    def sum(multiples: Iterable[tuple[UOp, int]], constant: int = 0) -> Affine:
        terms: dict[UOp, int] = {}
        stack = list(multiples)[::-1]
        while stack:
            node, factor = stack.pop()
            if node.op not in _SUMS or (parts := _parts(node)) is None:
                terms[node] = terms.get(node, 0) + factor
            elif parts:
                stack += [(part, factor * share) for part, share in parts]
            else:
                constant += factor * node.arg
        return Affine({term: factor for term, factor in terms.items() if factor}, constant)

    @property
    def node(self) -> UOp:
        """The canonical spelling: the largest factors first, and the constant last."""
        return _spelt(tuple(self.terms.items()), self.constant)

    @property
    def lowest(self) -> int:
        return self.constant + sum(min(f * int(t.lowest), f * int(t.highest)) for t, f in self.terms.items())

    @property
    def highest(self) -> int:
        return self.constant + sum(max(f * int(t.lowest), f * int(t.highest)) for t, f in self.terms.items())

    def stride(self, counter: UOp) -> int | None:
        """What one step of a loop adds, or None if that varies."""
        varies = any(counter in term.ranges and term is not counter for term in self.terms)
        return None if varies else self.terms.get(counter, 0)

    def without(self, term: UOp) -> Affine:
        return Affine({other: factor for other, factor in self.terms.items() if other is not term}, self.constant)

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other)
        return Affine.sum([*self.terms.items(), *other.terms.items()], self.constant + other.constant)

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __mul__(self, scale: int) -> Affine:
        return Affine({term: factor * scale for term, factor in self.terms.items() if scale}, self.constant * scale)

    def __floordiv__(self, divisor: int) -> Affine:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Affine:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Affine, Affine]:
        """Rounds down, as Python does. What is left to divide at run time is never negative."""
        whole, rest = self._separated(divisor)
        if rest.highest < divisor:
            return whole, rest
        for common in sorted({math.gcd(factor, divisor) for factor in rest.terms.values()} - {1}, reverse=True):
            coarse, fine = rest._separated(common)
            if fine.highest < common:
                quotient, remainder = divmod(coarse, divisor // common)
                return whole + quotient, remainder * common + fine
        dividend = rest.node
        if dividend.op is Ops.IDIV and dividend.src[1].op is Ops.CONST and dividend.src[0].lowest >= 0:
            divided = dividend.src[0].alu(Ops.IDIV, dividend.src[1].arg * divisor)
        else:
            divided = dividend.alu(Ops.IDIV, divisor)
        return whole + Affine({divided: 1}), Affine({dividend.alu(Ops.MOD, divisor): 1})

    def _separated(self, divisor: int) -> tuple[Affine, Affine]:
        """`whole` and `rest` such that this is `whole * divisor + rest`, and `rest` starts in `[0, divisor)`."""
        whole = Affine({term: factor // divisor for term, factor in self.terms.items() if factor % divisor == 0})
        rest = Affine({term: factor for term, factor in self.terms.items() if factor % divisor}, self.constant)
        carried = rest.lowest // divisor
        return whole + carried, rest - carried * divisor

    def _rejoined(self) -> Affine:
        """Turns `x // n * n + x % n` back into `x`."""
        for term, factor in self.terms.items():
            if divides_by_constant(term) and term.op is Ops.MOD:
                dividend, divisor = Affine.of(term.src[0]), int(term.src[1].arg)
                multiple = dividend // divisor * divisor
                if all(self.terms.get(part) == factor * share for part, share in multiple.terms.items()):
                    return (self.without(term) + (dividend - multiple) * factor)._rejoined()
        return self


@lru_cache(REMEMBERED)
def _parts(node: UOp) -> tuple[tuple[UOp, int], ...] | None:
    """The multiples that it adds up, last first. A constant has none, and a product of two terms is no sum."""
    match node.op, node.src:
        case Ops.ADD | Ops.SUB, (left, right):
            return (right, 1 if node.op is Ops.ADD else -1), (left, 1)
        case Ops.NEG, (operand,):
            return ((operand, -1),)
        case Ops.MUL, (operand, UOp(op=Ops.CONST) as scale) | (UOp(op=Ops.CONST) as scale, operand):
            return ((operand, scale.arg),)
    return None if node.src else ()


@lru_cache(REMEMBERED)
def _spelt(terms: tuple[tuple[UOp, int], ...], constant: int) -> UOp:
    joined = Affine(dict(terms), constant)._rejoined()
    ordered = sorted(joined.terms.items(), key=lambda item: -abs(item[1]))
    parts = [term if factor == 1 else term * factor for term, factor in ordered]
    return reduce(UOp.__add__, [*parts, UOp.const(joined.constant)] if joined.constant or not parts else parts)


@lru_cache(REMEMBERED)
def canonical(index: UOp) -> UOp:
    return Affine.of(index).node


def divides_by_constant(node: UOp) -> bool:
    """Whether this is an IDIV or MOD for which rounding toward zero is rounding down."""
    if node.op not in (Ops.IDIV, Ops.MOD):
        return False
    dividend, divisor = node.src
    return divisor.op is Ops.CONST and divisor.arg > 0 and dividend.lowest >= 0
