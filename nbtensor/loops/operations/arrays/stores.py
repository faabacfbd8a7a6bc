"""Writing to many elements of an array. The values are computed aside first, unless that is sure to change nothing."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from nbtensor.capture.expressions import IN_PLACE, OPERATORS
from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import BOOL, Slot, all_of, any_of, equal
from nbtensor.loops.operations.arrays import creation, elementwise, faults, filling, indexing
from nbtensor.loops.operations.arrays.filling import Operand, formula, kind_of, shape_of
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import Array, new_array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import Complex, Number, Scalar
from nbtensor.loops.values.tuples import Tuple

_WITHOUT_I = {function: OPERATORS[node] for node, function in IN_PLACE.items() if OPERATORS[node] in elementwise.UFUNCS}


def span(array: Array) -> tuple[UOp, UOp]:
    low = high = array.data
    for length, stride in zip(array.shape, array.strides, strict=True):
        reach = code.times(length - 1, stride)
        low, high = low if stride.lowest >= 0 else low + reach.minimum(0), high + reach.maximum(0)
    return low, high + array.dtype.itemsize


def are_apart(first: Array, second: Array) -> UOp:
    (low, high), (other_low, other_high) = span(first), span(second)
    return (high <= other_low) | (other_high <= low)


def _fits_into(target: Array, value: Operand) -> None:
    shape = shape_of(value)
    if not target.is_writable or len(shape) > target.ndim:
        raise UnsupportedError("this store")
    pairs = list(zip(shape[::-1], target.shape[::-1], strict=False))
    require(
        all_of(
            *(
                any_of(equal(mine, theirs), equal(mine, 1) if back or code.fixed(mine) == 1 else code.FALSE)
                for back, (mine, theirs) in enumerate(pairs)
            )
        )
    )


def write(target: Array, value: Operand) -> None:
    _fits_into(target, value)
    kind, source = target.element, kind_of(value)
    if isinstance(kind, Complex) and isinstance(value, Array) and source == kind:
        value = filling.copied(value)
        here().effect()
        filling.copy(target, value)
        return
    is_lossy = source.dtype.is_float and kind.dtype.is_int
    if is_lossy and not isinstance(value, Scalar):
        raise UnsupportedError("a store of floats among integers")
    work = formula(None, kind, [elementwise.as_kind(value, kind)], [kind.dtype], target.shape)
    arrays = [each for each in work.operands if isinstance(each, Array)]
    here().compute_waiting()
    if not arrays:
        here().effect()
        filling.fill(target, work)
        return
    # A store that is apart from its operands can be done twice, so it may come before the look at the flags.
    is_direct = all_of(*(are_apart(target, each) for each in arrays), faults.RAISES.get().eq(0))
    place = Slot(target.data), *(Slot(stride) for stride in target.strides)
    here().checks.settle()
    with code.when(~is_direct):
        aside = new_array(target.dtype, target.shape)
        for slot, part in zip(place, (aside.data, *aside.strides), strict=True):
            slot.set(part)
    data, *strides = (slot.get() for slot in place)
    where = replace(target, data=data, strides=(*strides[:-1], target.strides[-1] if target.is_dense else strides[-1]))
    with faults.watched():
        filling.fill(where, work)
    here().effect()
    with code.when(~is_direct):
        filling.copy(target, where)


@does(operator.setitem)
def _set(array: Array, key: Value, value: Array | Formula | Scalar) -> Value:
    offset, shape, strides = indexing.located(array, key)
    if not shape:
        raise UnsupportedError("an array as an element")
    write(array.view(offset, shape, strides), value)
    return NONE


@does(operator.setitem)
def _set_from_tuple(array: Array, key: Value, values: Tuple) -> Value:
    offset, shape, strides = indexing.located(array, key)
    if (
        len(shape) != 1
        or not array.is_writable
        or not all(isinstance(each, Number) for each in values.items)
        or array.dtype != np.float64
    ):
        raise UnsupportedError("this store")
    require(equal(shape[0], len(values.items)))
    elements = [as_element(each, array.element) for each in values.items]
    here().effect()
    for index, components in enumerate(elements):
        array.write(offset + strides[0] * index, components)
    return NONE


@does(operator.setitem)
def _set_from_list(array: Array, key: Value, values: List) -> Value:
    rows = creation.from_rows(values)
    assert isinstance(rows, Array)
    if rows.element != array.element:
        raise UnsupportedError("this store")
    return _set(array, key, rows)


@does(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Number, /) -> Value:
    if a.ndim != 2:
        raise UnsupportedError("fill_diagonal")
    write(a.view(0, [a.shape[0].minimum(a.shape[1])], [a.strides[0] + a.strides[1]]), val)
    return NONE


@does(np.ndarray.fill)
def _fill(array: Array, value: Number) -> Value:
    write(array, value)
    return NONE


@does(operator.setitem)
def _set_where(array: Array, mask: Array | Formula, value: Number) -> Value:
    if mask.element.dtype is not BOOL or mask.ndim != array.ndim:
        raise UnsupportedError("this store")
    require(all_of(*map(equal, mask.shape, array.shape)))
    kind = array.element
    write(
        array,
        formula(
            UOp.where,
            kind,
            [mask, elementwise.as_kind(value, kind), array],
            [BOOL, kind.dtype, kind.dtype],
            array.shape,
        ),
    )
    return NONE


@does(*_WITHOUT_I)
def _in_place(function: Any, target: Array, value: Array | Formula | Scalar) -> Value:
    _fits_into(target, value)
    result = natively(_WITHOUT_I[function], target, value)
    assert isinstance(result, Array | Formula)
    if not np.can_cast(result.element.cls, target.dtype, "same_kind"):
        raise UnsupportedError("this cast")
    # Its warnings must come while its inputs are whole, so it is never done in the array itself.
    aside = filling.as_array(
        filling.cast(
            replace(result, is_transposed=False, result=[]) if isinstance(result, Formula) else result, target.element
        )
    )
    here().effect()
    filling.copy(target, aside)
    return target
