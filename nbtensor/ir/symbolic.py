"""Simplify index arithmetic, and whatever the bounds of integers decide.

In: any graph. Out: the same values with fewer nodes. Float arithmetic is left exactly as it is.
"""

from __future__ import annotations

from nbtensor.ir import dtypes
from nbtensor.ir.affine import Affine, canonical, divides_by_constant
from nbtensor.ir.args import LENGTH, LOOSE
from nbtensor.ir.ops import Ops
from nbtensor.ir.rewrite import rewrite, rule
from nbtensor.ir.uop import UOp


def simplify(graph: UOp) -> UOp:
    """Simplifies index arithmetic, and whatever the bounds of integers decide."""
    return rewrite(graph, RULES)


@rule(Ops.CMPLT, Ops.CMPLE, Ops.CAST, Ops.MAX, Ops.MATH, Ops.IDIV, Ops.MOD)
def fold_known_value(node: UOp) -> UOp | None:
    """An integer or a bool whose bounds meet is a constant."""
    return node.like(node.lowest) if node.lowest == node.highest and not node.shape else None


@rule(Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG)
def collect_terms(index: UOp) -> UOp | None:
    """An index is written as one sum of multiples, so that equal indices are one node."""
    return canonical(index) if index.dtype is dtypes.index else None


@rule(Ops.IDIV, Ops.MOD)
def divide_by_bounds(index: UOp) -> UOp | None:
    """Multiples of the divisor come out of a division, and what is already below it needs none."""
    if index.dtype is not dtypes.index or not divides_by_constant(index):
        return None
    parts = [] if index.ranges else index.toposort()
    if any(part.tag == LENGTH for part in parts) and all(part.op is not Ops.SPECIAL for part in parts):
        return None  # it is done once, outside the loops, and reads best as it was written
    quotient, remainder = divmod(Affine.of(index.src[0]), int(index.src[1].arg))
    return (quotient if index.op is Ops.IDIV else remainder).node


@rule(Ops.CMPEQ, Ops.CMPNE)
def compare_by_bounds(node: UOp) -> UOp | None:
    """Integers whose bounds do not overlap differ, and an integer equals itself."""
    left, right = node.src
    if left.dtype.is_float or node.shape:
        return None
    if left is right or left.highest < right.lowest or right.highest < left.lowest:
        return node.like((left is right) == (node.op is Ops.CMPEQ))
    return None


@rule(Ops.CMPLT)
def compare_by_difference(node: UOp) -> UOp | None:
    """What two indices have in common cancels, and the bounds of the rest may tell which is the smaller."""
    left, right = node.src
    if left.dtype is not dtypes.index or left.op is Ops.CONST or right.op is Ops.CONST:
        return None
    gap = Affine.sum([(right, 1), (left, -1)])
    return node.like(gap.lowest > 0) if gap.lowest > 0 or gap.highest <= 0 else None


@rule(Ops.MAX, Ops.MATH)
def drop_needless_clamp(node: UOp) -> UOp | None:
    """Where the bounds tell which index is the larger, no comparison is needed."""
    if node.dtype is not dtypes.index or (node.op is Ops.MATH and node.arg != "minimum"):
        return None
    for smaller, larger in (node.src, node.src[::-1]):
        if smaller.highest <= larger.lowest:
            return larger if node.op is Ops.MAX else smaller
    return None


@rule(Ops.AND, Ops.OR)
def drop_known_condition(node: UOp) -> UOp | None:
    """A constant either decides an AND or an OR of bools, or has no say in it."""
    for known, other in (node.src, node.src[::-1]):
        if known.op is Ops.CONST and known.dtype.is_bool and not node.shape:
            return other if known.arg == (node.op is Ops.AND) else known
    return None


@rule(Ops.WHERE)
def choose_known_side(node: UOp) -> UOp | None:
    """A constant condition always picks the same side."""
    condition, chosen, otherwise = node.src
    return (chosen if condition.arg else otherwise) if condition.op is Ops.CONST and not node.shape else None


@rule(Ops.CAST)
def skip_exact_cast(node: UOp) -> UOp | None:
    """An index that was cast without loss can be cast straight to the type in which it is wanted."""
    middle = node.src[0]
    if middle.op is not Ops.CAST or not middle.dtype.is_int or (index := middle.src[0]).dtype is not dtypes.index:
        return None
    return index.cast(node.dtype) if (middle.lowest, middle.highest) == (index.lowest, index.highest) else None


@rule(Ops.INDEX)
def drop_open_gate(address: UOp) -> UOp | None:
    """An access that is always on needs no gate."""
    return address.with_src(address.src[:2]) if len(address.src) == 3 and address.src[2].lowest else None


@rule(Ops.INDEX)
def trust_unclamped_offset(address: UOp) -> UOp | None:
    """An offset whose clamps have all proved needless lies inside its buffer."""
    is_inside = address.tag == LOOSE and address.arg is None and address.src[1].op not in (Ops.MAX, Ops.MATH)
    return address.replace(tag=None) if is_inside else None


RULES = (
    fold_known_value,
    collect_terms,
    divide_by_bounds,
    compare_by_bounds,
    compare_by_difference,
    drop_needless_clamp,
    drop_known_condition,
    choose_known_side,
    skip_exact_cast,
    drop_open_gate,
    trust_unclamped_offset,
)
