"""Formulas that are made of others: broadcast, cast, chosen between, or taken apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.operations.arrays import layouts
from nbtensor.loops.operations.arrays.filling import (
    Elementwise,
    Fusable,
    as_complex,
    as_named,
    cast_to,
    current,
    deferred,
    fill,
    in_memory,
    length_of,
    on_its_own,
    unchanged,
)
from nbtensor.loops.operations.arrays.layouts import Operand, long_axes, shape_of
from nbtensor.loops.operations.arrays.terms import Function
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import new_array
from nbtensor.loops.values.arrays import Array, Shape, c_order, settled_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import Complex, Number, Scalar

LONGEST = 100  # operations and operands of one sweep


def formula(function: Function, result: Scalar, operands: Sequence[Operand], *, may_fault: bool = False) -> Formula:
    """It is broadcast and laid out as a ufunc's result."""
    operands = evened([*map(current, operands)])
    shape = layouts.broadcast(*map(shape_of, operands))
    order = layouts.common_order(operands, shape)
    return Elementwise(result, shape, order, function, tuple(fitted(each, shape) for each in operands), may_fault)


def joined(function: Function, result: Scalar, operands: Sequence[Operand]) -> Formula:
    """For cheap work that cannot fault, and so is fused even where that repeats it."""
    shape = layouts.broadcast(*map(shape_of, operands))
    return Elementwise(result, shape, c_order(len(shape)), function, tuple(operands), False)


def fitted(operand: Operand, shape: Shape) -> Operand:
    """A formula is computed on its own if it is long, if fusing would repeat it, or if its statement warns."""
    if isinstance(operand, Fusable) and (
        not here().may_fuse() or len(long_axes(operand.shape)) < len(long_axes(shape)) or length_of(operand) > LONGEST
    ):
        return on_its_own(operand)
    return operand


def evened(operands: Sequence[Operand], shape: Shape = ()) -> Sequence[Operand]:
    """In one shape, if the loop has shown that lengths which are not fixed may be one. Each stride then says so."""
    shapes = [shape_of(each) for each in operands]
    is_in_order = all(isinstance(each, Scalar) or each.order == c_order(each.ndim) for each in operands)
    if not (here().may_stretch() and is_in_order) or any(len(each) > len(shape) > 0 for each in shapes):
        return operands
    shape = shape or tuple(
        reduce(lambda a, b: code.choose(code.equal(a, 1), b, a), (each[-back] for each in shapes if len(each) >= back))
        for back in range(max(map(len, shapes)), 0, -1)
    )
    layouts.require_room(shape)
    return [_stretched(each, shape) for each in operands]


def _stretched(operand: Operand, within: Shape) -> Operand:
    own = shape_of(operand)
    shape = tuple(
        mine if code.fixed(mine) == 1 else theirs
        for mine, theirs in zip(own, within[len(within) - len(own) :], strict=True)
    )
    if isinstance(operand, Scalar) or shape == own:
        return operand
    require(code.all_of(*(code.equal(mine, theirs) | mine.eq(1) for mine, theirs in zip(own, shape, strict=True))))
    array = in_memory(operand)
    strides = [code.choose(code.equal(*pair[:2]), pair[2], 0) for pair in zip(own, shape, array.strides, strict=True)]
    return Elementwise(
        array.element, shape, c_order(array.ndim), unchanged, (array.laid_out(array.data, shape, strides, None),), False
    )


def one_of(condition: UOp, chosen: Formula, otherwise: Formula) -> Formula:
    """They have the same shape and order, and their operands are in memory."""

    def job(target: Array) -> None:
        with code.either(condition) as sides:
            for side, work in zip(sides, (chosen, otherwise), strict=True):
                with side:
                    work.fill(target)

    return deferred(otherwise.element, otherwise.shape, job, otherwise.order)


def cast(operand: Operand, kind: Scalar) -> Operand:
    """A scalar is converted as a store would. Floats must not become integers."""
    if isinstance(operand, Scalar):
        return replace(kind, components=as_element(operand, kind))
    if (source := operand.element) == kind:
        return operand
    if (isinstance(source, Complex) and isinstance(kind, Number)) or (source.dtype.is_float and kind.dtype.is_int):
        raise UnsupportedError("this cast")
    may_overflow = source.dtype.is_float and kind.dtype.is_float and kind.dtype.bits < source.dtype.bits
    function = as_complex(kind.dtype) if isinstance(kind, Complex) else cast_to(kind.dtype)
    return formula(function, kind, [operand], may_fault=may_overflow)


def cast_all(operands: Sequence[Operand], kinds: Sequence[Scalar]) -> list[Operand]:
    """For one operation. An operand that repeats its elements has no say in the order, but its cast would."""
    arrays = [each for each in operands if not isinstance(each, Scalar)]
    if any(each.order not in (None, c_order(each.ndim)) for each in arrays):
        layouts.require_orders(arrays)
    return [cast(current(operand), kind) for operand, kind in zip(operands, kinds, strict=True)]


def cast_array(operand: Array | Formula, kind: Scalar) -> Array | Formula:
    result = cast(operand, kind)
    assert not isinstance(result, Scalar)
    return result


def parts_along(operand: Array | Formula, axes: Sequence[int], keeps_axes: bool) -> list[Operand]:
    """What it has at each index along those axes, whose lengths are fixed. The last of them moves fastest."""
    whole, parts = with_plain_leaves(operand), []
    for place in product(*(range(int(operand.shape[axis].highest)) for axis in axes)):
        part, ndim = whole, operand.ndim
        for axis, index in sorted(zip(axes, place, strict=True), reverse=True):
            part, ndim = _at_index(part, ndim, axis, index, keeps_axes), ndim - (not keeps_axes)
        parts.append(part)
    return parts


def _at_index(operand: Operand, ndim: int, axis: int, index: int, keeps_axis: bool) -> Operand:
    """What it has at one index along an axis of a broadcast with so many. Its leaves are arrays and scalars."""
    own = axis - ndim + len(shape_of(operand))
    if isinstance(operand, Scalar) or own < 0:
        return operand
    others = [each for each in range(operand.ndim) if each != own or keeps_axis]
    if isinstance(operand, Array):
        part = operand if operand.lengths[own] == 1 else operand.part_of(own, index, 1)
        return part.permuted(others or [None])
    assert isinstance(operand, Elementwise)
    operands = tuple(_at_index(each, ndim, axis, index, keeps_axis) for each in operand.operands)
    shape = tuple(code.word(1) if each == own else operand.shape[each] for each in others)
    order = settled_order(tuple(others.index(each) for each in operand.order if each in others), shape)
    return replace(operand, shape=shape, order=order, operands=operands)


def with_plain_leaves(operand: Operand) -> Operand:
    """The same, with all that is not elementwise computed."""
    if isinstance(operand := as_named(operand), Elementwise):
        return replace(operand, operands=tuple(map(with_plain_leaves, operand.operands)))
    return in_memory(operand) if isinstance(operand, Formula) else operand


def compute_together(values: Sequence[Value]) -> None:
    """Formulas that share an array with the first are stored by its sweep, which then loads that only once."""
    waiting = [each for each in values if isinstance(each, Elementwise) and not (each.result or each.names)]
    if len(waiting) > 1 and here().may_fuse() and here().is_unconditional():
        first, *others = waiting
        if alike := [each for each in others if each.order == first.order and _wholes(each) & _wholes(first)]:
            fill(target := new_array(first.dtype, first.shape, first.order), first, is_for_itself=True, beside=alike)
            first.result.append(target)


def _wholes(work: Operand) -> set[object]:
    """The arrays within it that have its very shape."""
    if not isinstance(work, Elementwise):
        return {(work.data, work.shape)} if isinstance(work, Array) else set()
    outline = [code.fixed(length) == 1 for length in work.shape]
    alike = (each for each in work.operands if [code.fixed(length) == 1 for length in shape_of(each)] == outline)
    return set().union(*map(_wholes, alike))
