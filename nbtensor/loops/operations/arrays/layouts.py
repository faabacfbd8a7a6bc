"""What NumPy makes of the shapes and the memory orders of operands, and which arrays share memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, FALSE, NULL, TRUE, all_of, any_of, equal
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.arrays import ONE, Array, Order, Shape, c_order, distance, layout_of, ranked, settled_order
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import Scalar
from nbtensor.loops.values.text import Text

Operand = Array | Formula | Scalar
_Layouts = tuple[tuple[tuple[int, ...], Order], ...]  # the long axes of each operand, and its order

MAY_STRETCH = code.Word("may stretch")  # set by an exit for lengths that differ, of which one may be one
_MOST_TRIED = 5  # axes
_MOST_ELEMENTS = 2.0**33  # NumPy is left to find that there is no memory for more


def kind_of(operand: Operand) -> Scalar:
    return operand if isinstance(operand, Scalar) else operand.element


def shape_of(operand: Operand) -> Shape:
    return () if isinstance(operand, Scalar) else operand.shape


def long_axes(shape: Sequence[UOp]) -> list[int]:
    """The others are fixed at a length of one. Only they stretch, so that strides are known when compiling."""
    return [axis for axis, length in enumerate(shape) if code.fixed(length) != 1]


def broadcast(*shapes: Shape) -> Shape:
    result, pairs = [], list[tuple[UOp, UOp]]()
    for back in range(max(map(len, shapes)), 0, -1):
        lengths = [shape[-back] for shape in shapes if len(shape) >= back and code.fixed(shape[-back]) != 1]
        result.append(length := min(lengths, key=lambda each: code.fixed(each) is None, default=ONE))
        pairs += ((each, length) for each in dict.fromkeys(lengths))
    _require_even(pairs)
    if all(len(long_axes(shape)) < len(long_axes(result)) for shape in shapes):
        require_room(result)
    return tuple(result)


def require_room(shape: Sequence[UOp]) -> None:
    if np.prod([float(length.highest) for length in shape]) > _MOST_ELEMENTS:
        first, *others = (length.maximum(1).cast(DOUBLE) for length in shape)
        for each in others:
            first *= each
        require(first < _MOST_ELEMENTS)


def require_fit(shape: Shape, within: Shape) -> None:
    """That the shape can be broadcast to the other."""
    if len(shape) > len(within):
        raise UnsupportedError("this store")
    pairs = zip(shape[::-1], within[::-1], strict=False)
    _require_even([(mine, theirs) for mine, theirs in pairs if code.fixed(mine) != 1])


def _require_even(pairs: Sequence[tuple[UOp, UOp]]) -> None:
    if code.fixed(are_even := all_of(*(equal(*pair) for pair in pairs))) is None:
        with code.when(~are_even, is_rare=True):
            MAY_STRETCH.set(1)
    require(are_even)


def is_below(index: UOp, length: UOp) -> UOp:
    """And not negative."""
    return code.unsigned(code.word(index)) < code.unsigned(length)


def order_named(letter: Text | None, ndim: int) -> Order:
    if letter and letter.literal not in ("C", "F"):
        raise UnsupportedError("this order of axes")
    return c_order(ndim)[:: -1 if letter and letter.literal == "F" else 1]


def order_of(operand: Array | Formula) -> Order:
    """As NumPy's iterator takes its axes."""
    if operand.order:
        return operand.order
    assert isinstance(operand, Array)
    if operand.ranks:
        require(_is_in_order(operand, order := settled_order(ranked(operand.ranks), operand.shape)))
        return order
    axes = [(operand.shape[axis], distance(operand.strides[axis])) for axis in long_axes(operand.shape)]
    if len(axes) > 1 and not operand.gapless:
        raise UnsupportedError("this order of axes")
    pairs = combinations(axes, 2)
    require(all_of(*(any_of(outer >= inner, outer.eq(0), m.eq(1), n.eq(1)) for (m, outer), (n, inner) in pairs)))
    return operand.axes


def _is_in_order(array: Array, order: Order) -> UOp:
    """Axes with equal strides keep C's order. And none may repeat its elements."""
    shape, steps = array.shape, [*map(distance, array.strides)]
    conditions = [any_of(steps[axis] > 0, shape[axis].eq(1)) for axis in long_axes(shape)]
    for outer, inner in combinations(filter(long_axes(shape).__contains__, order), 2):
        is_outer = steps[outer] >= steps[inner] if outer < inner else steps[outer] > steps[inner]
        conditions.append(any_of(is_outer, shape[outer].eq(1), shape[inner].eq(1)))
    return all_of(*conditions)


def common_order(operands: Sequence[Operand], shape: Shape) -> Order:
    """That of a ufunc's result."""
    arrays = [each for each in operands if not isinstance(each, Scalar)]
    layouts = tuple((tuple(long_axes(each.shape)), order_of(each)) for each in arrays)
    if all(order == c_order(len(order)) for _, order in layouts):
        return c_order(len(shape))
    require_orders(arrays)
    found = _chosen_by_numpy(layouts)
    if _rests_on_lengths(layouts):
        require(all_of(*(shape[axis] > 1 for axis in long_axes(shape))))  # NumPy would not look at the others
    return found


def require_orders(arrays: Sequence[Array | Formula]) -> None:
    """One that has none may repeat its elements along an axis, and then has no say where orders differ."""
    unordered = (each for each in arrays if isinstance(each, Array) and not (each.order or each.ranks))
    if any(len(long_axes(each.shape)) > 1 for each in unordered):
        raise UnsupportedError("this order of axes")


@cache
def _chosen_by_numpy(layouts: _Layouts) -> Order:
    miniatures = (np.ones([1 + (axis in long) for axis in order]).transpose(ranked(order)) for long, order in layouts)
    result = np.nditer([*miniatures, None]).operands[-1]
    return layout_of(result)[0] or c_order(result.ndim)


@cache
def _rests_on_lengths(layouts: _Layouts) -> bool:
    """Whether the other axes may come in another order, if some turn out to have a length of one."""
    usual = _chosen_by_numpy(layouts)
    for kept in (each for count in range(2, len(usual)) for each in combinations(usual, count)):
        fewer = ((tuple(n for n in long if n + len(usual) - len(order) in kept), order) for long, order in layouts)
        if len(usual) > _MOST_TRIED or tuple(filter(kept.__contains__, _chosen_by_numpy(tuple(fewer)))) != kept:
            return True
    return False


def is_contiguous(array: Array, order: Order = ()) -> UOp:
    """In C's order, unless another is given."""
    conditions, expected = [], code.word(array.dtype.itemsize)
    for axis in reversed(order or c_order(array.ndim)):
        conditions.append(any_of(equal(array.strides[axis], expected), equal(array.shape[axis], 1)))
        expected = code.times(expected, array.shape[axis])
    return all_of(*conditions)


def strides_within(array: Array, ndim: int) -> Shape:
    """When it is broadcast to so many axes."""
    own = (NULL if length == 1 else stride for length, stride in zip(array.lengths, array.strides, strict=True))
    return (NULL,) * (ndim - array.ndim) + tuple(own)


def _span(array: Array, shape: Shape) -> tuple[UOp, UOp]:
    below, above = NULL, code.word(array.dtype.itemsize)
    for length, stride in zip(shape, strides_within(array, len(shape)), strict=True):
        reach = code.times(length - 1, stride)
        below, above = (
            (below, above + reach) if stride.lowest >= 0 else (below + reach.minimum(0), above + reach.maximum(0))
        )
    return array.data + below, array.data + above


def are_apart(first: Array, second: Array, shape: Shape = ()) -> UOp:
    """If they are broadcast to one shape, giving it lets the tests of many such arrays share their arithmetic."""
    (low, high), (other_low, other_high) = (_span(each, shape or each.shape) for each in (first, second))
    return (high <= other_low) | (other_high <= low)


def are_in_step(target: Array, operand: Array) -> UOp:
    """Whether both have the same strides, once the operand is broadcast to the target's shape."""
    if operand.dtype.itemsize != target.dtype.itemsize or not target.order:
        return FALSE
    return all_of(*map(equal, strides_within(target, target.ndim), strides_within(operand, target.ndim)))


def are_same(target: Array, operand: Array) -> UOp:
    return all_of(equal(operand.data, target.data), are_in_step(target, operand))


def are_apart_or_same(target: Array, operand: Array) -> UOp:
    return are_apart(target, operand) | are_same(target, operand)


def are_interleaved(target: Array, operand: Array) -> UOp:
    """Whether the operand lies wholly in the target's gaps, as one column of a matrix does for another."""
    axes, size = [axis for axis in reversed(target.axes) if target.lengths[axis] != 1], target.dtype.itemsize
    if not axes or code.fixed(target.strides[axes[0]]) == size:
        return FALSE
    shift, span, fits = distance(operand.data - target.data), code.word(size), TRUE
    for axis in axes:
        fits = all_of(fits, distance(target.strides[axis]) - span >= shift)
        span += (target.shape[axis] - 1) * distance(target.strides[axis])
    return all_of(are_in_step(target, operand), shift >= size, fits)
