"""Turn a worker's integers into indices, and prove them in range where the conditions around them allow.

A worker's integers wrap, and indices do not. So each integer gets an *ideal* value: an index that equals it but for a
multiple of two to its width. Wherever the ideal value is known to fit the type, the two are the same number.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.ops import COMPARISONS, POINTWISE

LARGEST = 1 << 62  # for an ideal value, so that sums of indices cannot overflow
MOST_FACTS_IN_A_PROOF = 3
NEARBY = 64  # an index that strays no further than this from its axis keeps its stride


class Checked(NamedTuple):
    """An index along one axis, and the tests that it must pass. Where it fails them, it means nothing."""

    at: UOp
    tests: tuple[UOp, ...]


class Knowledge:
    """What holds at one place in a kernel: some sums of indices that are not negative there."""

    def __init__(self, facts: Sequence[Affine] = ()) -> None:
        self.facts = tuple(facts)
        self._ideals: dict[UOp, Affine] = {}

    def assuming(self, condition: UOp, holds: bool = True) -> Knowledge:
        return Knowledge((*self.facts, *self._implied(condition, holds)))

    def _implied(self, condition: UOp, holds: bool) -> Iterator[Affine]:
        stack = [(condition, holds)]
        while stack:
            node, holds = stack.pop()
            if node.op is (Ops.AND if holds else Ops.OR):
                stack += [(source, holds) for source in node.src]
            elif node.op is Ops.XOR and node.src[1].op is Ops.CONST:
                stack.append((node.src[0], holds != node.src[1].arg))
            elif node.op in COMPARISONS and (gap := self._gap(node)) is not None:
                if node.op in (Ops.CMPLT, Ops.CMPLE):
                    gap -= int(node.op is Ops.CMPLT)
                    yield gap if holds else gap * -1 - 1
                elif holds == (node.op is Ops.CMPEQ):
                    yield from (gap, gap * -1)
                else:
                    yield from (side - 1 for side in (gap, gap * -1) if self.lowest(side) >= 0)

    def _gap(self, comparison: UOp) -> Affine | None:
        """How much larger its right side is."""
        left, right = (self.exact(side) if side.dtype.is_int else None for side in comparison.src)
        return None if left is None or right is None else right - left

    def lowest(self, value: Affine, first_fact: int = 0, depth: int = MOST_FACTS_IN_A_PROOF) -> int:
        """Taking away what is not negative, so that a term cancels, may leave something with a better bound."""
        best = value.lowest
        for number, fact in enumerate(self.facts[first_fact:] if depth else (), first_fact):
            shares = (divmod(value.terms.get(term, 0), factor) for term, factor in fact.terms.items())
            for times in {times for times, rest in shares if times > 0 and not rest}:
                best = max(best, self.lowest(value - fact * times, number + 1, depth - 1))
        return best

    def highest(self, value: Affine) -> int:
        return -self.lowest(value * -1)

    def exact(self, node: UOp) -> Affine | None:
        """The integer as an index. There is none for a uint64 that may be too large."""
        ideal, (lowest, highest) = self.ideal(node), node.dtype.limits
        period = 1 << node.dtype.bits
        ideal -= (self.lowest(ideal) - int(lowest)) // period * period
        if self.highest(ideal) <= highest and (node.dtype is not dtypes.uint64 or _is_modest(ideal)):
            return ideal
        return _opaque(node) if node.highest < 1 << 63 else None

    def ideal(self, root: UOp) -> Affine:
        if root not in self._ideals:
            for node in root.toposort(lambda node: node not in self._ideals and node.dtype.is_int):
                ideal = Affine.of(node) if node.dtype is dtypes.index else self._from_sources(node)
                is_usable = ideal is not None and (node.op is Ops.CONST or _is_modest(ideal))
                self._ideals[node] = ideal if ideal is not None and is_usable else _opaque(node)
        return self._ideals[root]

    def _from_sources(self, node: UOp) -> Affine | None:
        if node.op is Ops.CONST:
            half = 1 << node.dtype.bits - 1
            return Affine({}, (node.arg + half) % (2 * half) - half)
        if node.op is Ops.WHERE:
            return self._either(node)
        if node.op not in POINTWISE or not all(source.dtype.is_int for source in node.src):
            return None
        ideals = [self._ideals[source] for source in node.src]
        match node.op:
            case Ops.CAST:
                return ideals[0] if node.dtype.bits <= node.src[0].dtype.bits else self.exact(node.src[0])
            case Ops.ADD:
                return ideals[0] + ideals[1]
            case Ops.SUB:
                return ideals[0] - ideals[1]
            case Ops.NEG:
                return ideals[0] * -1
            case Ops.MUL if not (ideals[0].terms and ideals[1].terms):
                factor, other = sorted(ideals, key=lambda ideal: len(ideal.terms))
                return other * factor.constant
        return self._from_exact_sources(node) if len(node.src) == 2 else None

    def _from_exact_sources(self, node: UOp) -> Affine | None:
        left, right = map(self.exact, node.src)
        if left is None or right is None or not (_is_modest(left) and _is_modest(right)):
            return None
        function = node.arg if node.op is Ops.MATH else node.op
        if function in (Ops.MAX, "minimum"):
            return Affine.of(node.replace(dtype=dtypes.index, src=(self._bounded(left), self._bounded(right))))
        rounds_down = function in ("floor_divide", "remainder")
        is_division = rounds_down or (function in (Ops.IDIV, Ops.MOD) and self.lowest(left) >= 0)
        if is_division and not right.terms and right.constant > 0:
            return divmod(left, right.constant)[function in (Ops.MOD, "remainder")]
        return None

    def _either(self, choice: UOp) -> Affine | None:
        """Each side is bounded by what its own condition says of it."""
        condition, *sides = choice.src
        indices = []
        for side, holds in zip(sides, (True, False), strict=True):
            if not _is_modest(ideal := self._ideals[side]) and ideal.terms.keys() != {side.cast(dtypes.index)}:
                return None
            indices.append(self.assuming(condition, holds)._bounded(ideal))
        return Affine.of(condition.where(*indices))

    def _bounded(self, value: Affine) -> UOp:
        """A node whose own bounds are as tight as the facts make them."""
        node, lowest, highest = value.node, self.lowest(value), self.highest(value)
        node = node.maximum(min(lowest, highest)) if lowest > node.lowest else node
        return node.minimum(highest) if highest < node.highest else node

    def checked(self, integer: UOp, length: int) -> Checked:
        ideal, period = self.ideal(integer), 1 << integer.dtype.bits
        ideal -= round((ideal.lowest + ideal.highest) / (2 * period)) * period
        has_no_alias = length - period <= ideal.lowest and ideal.highest < period
        if not (has_no_alias and length - 1 <= integer.dtype.limits[1] and _is_modest(ideal)):
            ideal = self.exact(integer) or _opaque(integer)
        at = ideal.node
        tests = (*[at > -1] * (self.lowest(ideal) < 0), *[at < length] * (self.highest(ideal) >= length))
        if length == 1:
            return Checked(UOp.const(0), tests)
        if at.lowest < -length - NEARBY or at.highest > 2 * length + NEARBY:
            at = at.maximum(0).minimum(length - 1)
        return Checked(at, tests)

    def on_indices(self, condition: UOp) -> UOp:
        """The condition, with its tests of loop counters made on indices, where schedules can reason about them."""
        new: dict[UOp, UOp] = {}
        for node in condition.toposort(lambda node: node.dtype.is_bool):
            gap = self._gap(node) if node.op in COMPARISONS else None
            new[node] = node.with_src(new.get(source, source) for source in node.src)
            if gap is None or not all(term.op is Ops.RANGE for term in gap.terms) or not _is_modest(gap):
                continue
            if node.op in (Ops.CMPLT, Ops.CMPLE):
                new[node] = _is_positive(gap + int(node.op is Ops.CMPLE))
            elif sizes := [side for side in (gap, gap * -1) if self.lowest(side) >= 0]:
                new[node] = _is_positive(sizes[0] if node.op is Ops.CMPNE else sizes[0] * -1 + 1)
        return new[condition]


def _is_positive(value: Affine) -> UOp:
    terms = value - value.constant
    return (
        (terms * -1).node < value.constant if max(terms.terms.values(), default=0) < 0 else terms.node > -value.constant
    )


def _opaque(node: UOp) -> Affine:
    return Affine.of(node.cast(dtypes.index))


def _is_modest(value: Affine) -> bool:
    return max(-value.lowest, value.highest, abs(value.constant)) <= LARGEST
