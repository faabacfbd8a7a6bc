"""Writing to many elements of an array. If there is a fault, Python must find the operands as they were."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from nbtensor.capture.expressions import IN_PLACE, OPERATORS
from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import FALSE, TRUE, all_of, any_of, choose, equal, not_, when
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import (
    casts,
    choices,
    composing,
    elementwise,
    faults,
    filling,
    indexing,
    layouts,
    operators,
    rows,
    updates,
)
from nbtensor.loops.operations.arrays.composing import cast
from nbtensor.loops.operations.arrays.filling import Elementwise, Fusion
from nbtensor.loops.operations.arrays.layouts import Operand, shape_of
from nbtensor.loops.operations.arrays.terms import Term
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import KINDS, Number, Scalar, number
from nbtensor.loops.values.tuples import Tuple

_WITHOUT_I = {function: OPERATORS[node] for node, function in IN_PLACE.items() if OPERATORS[node] in operators.UFUNCS}


def require_writable(target: Array) -> None:
    """And that no two of its elements share memory."""
    if not (target.order or target.ndim == 1):
        raise UnsupportedError("this store")
    target.expect_store()
    require(TRUE if target.order else target.strides[0].ne(0))


def write(target: Array, value: Operand) -> None:
    """It goes straight to the target where that changes no operand too early, and else by way of spare memory."""
    require_writable(target)
    (value,) = composing.evened([value], target.shape)
    layouts.require_fit(shape_of(value), target.shape)
    value = cast(value, target.element) if isinstance(value, Scalar) else casts.as_type(value, target.element)
    here().compute_waiting()
    fusion = Fusion(target)
    term = fusion.whole_term(filling.current(value))
    is_read = here().has_read_arrays() or any(each.data is target.data for each in fusion.in_step)
    if is_own := here().has_made(target):
        is_direct, spare = _only_once(target, fusion, term)
    elif (is_safe := updates.is_safe(target, fusion, term)).highest:
        is_direct, spare = _unwatched_if(is_safe, target, fusion, term)
    else:
        is_direct, spare = (_keeping_old if fusion.may_fault and is_read else _plainly)(target, fusion, term)
    if not is_own:
        here().effect()
    if not is_direct.lowest:
        with when(not_(is_direct)):
            filling.fill(target, spare)


def _aimed(is_direct: UOp, target: Array, fusion: Fusion) -> tuple[UOp, Array]:
    spare = target if is_direct.lowest else scratch(target.element, target.shape, target.axes, not_(is_direct))
    fusion.arrays[0] = _one_of(is_direct, target, spare)
    return is_direct, spare


def _plainly(target: Array, fusion: Fusion, term: Term) -> tuple[UOp, Array]:
    aim = _aimed(_is_direct(target, fusion, may_change_operands=not fusion.may_fault), target, fusion)
    with fusion.watched():
        fusion.run([(fusion.stored(0), term)], target.shape, target.axes)
    return aim


def _only_once(target: Array, fusion: Fusion, term: Term) -> tuple[UOp, Array]:
    aim = _aimed(_is_direct(target, fusion, may_change_operands=True), target, fusion)
    with fusion.watched(faults.ONLY_ONCE):
        fusion.run([(fusion.stored(0), term)], target.shape, target.axes)
    return aim


def _unwatched_if(is_safe: UOp, target: Array, fusion: Fusion, term: Term) -> tuple[UOp, Array]:
    aim = _aimed(is_direct := is_safe & _is_direct(target, fusion, may_change_operands=True), target, fusion)
    with code.either(is_direct) as (unwatched, watched):
        with unwatched:
            fusion.run([(fusion.stored(0), term)], target.shape, target.axes)
        with watched, fusion.watched():
            fusion.run([(fusion.stored(0), term)], target.shape, target.axes)
    return aim


def _keeping_old(target: Array, fusion: Fusion, term: Term) -> tuple[UOp, Array]:
    """The old values go to the spare memory, to be put back on a fault. If the new ones go there, the old stay."""
    is_direct = _is_direct(target, fusion, may_change_operands=True)
    spare = scratch(target.element, target.shape, target.axes)
    fusion.arrays[0], old = _one_of(is_direct, target, spare), fusion.walk(_one_of(is_direct, spare, target))
    pairs = [(fusion.stored(0), term), (fusion.stored(old), fusion.term(target))]

    def undo() -> None:
        with when(is_direct):
            filling.fill(target, spare)

    with fusion.watched(undo=undo):
        fusion.run(pairs, target.shape, target.axes)
    return is_direct, spare


def _is_direct(target: Array, fusion: Fusion, may_change_operands: bool) -> UOp:
    """A store that leaves its operands whole can be done twice, so it may come before the look at the flags."""
    conditions = [layouts.are_apart(target, each) for each in fusion.anywhere]
    for each in fusion.in_step:
        is_same = layouts.are_same(target, each)
        is_between = layouts.are_interleaved(target, each) if each.owner is target.owner else FALSE
        is_apart = layouts.are_apart(target, each, target.shape)
        conditions.append(any_of(is_same if may_change_operands else FALSE, is_between, is_apart))
    return all_of(*conditions, TRUE if may_change_operands else faults.RAISES.get().eq(0))


def _one_of(condition: UOp, chosen: Array, otherwise: Array) -> Array:
    data, *strides = (
        choose(condition, mine, theirs)
        for mine, theirs in zip((chosen.data, *chosen.strides), (otherwise.data, *otherwise.strides), strict=True)
    )
    return chosen.laid_out(data, chosen.shape, strides, chosen.order)


def _viewed(array: Array, key: Value) -> Array:
    if not isinstance(view := indexing.selected(array, key), Array):
        raise UnsupportedError("an array as an element")
    return view


@does(operator.setitem)
def _set(array: Array, key: Value, value: Array | Formula | Scalar) -> Value:
    target = _viewed(array, key)
    is_vector = isinstance(value, Array) and value.ndim == target.ndim == 1 and value.lengths != (1,)
    if not (is_vector and isinstance(value, Array)) or layouts.are_in_step(target, value).lowest:
        write(target, value)
    elif value.element == target.element:
        _copy_vector(target, value)
    else:
        require(layouts.are_apart(target, value))
        write(target, value)
    return NONE


def _copy_vector(target: Array, source: Array) -> None:
    """NumPy buffers this only if they run opposite ways. Otherwise it may read what it has written."""
    require_writable(target)
    layouts.require_fit(source.shape, target.shape)
    here().compute_waiting()
    source = apart_from(target, source, target.strides[0] * source.strides[0] < 0)
    here().effect()
    _copy_in_turn(target.element.cls, target.shape[0], target.data, target.strides[0], source.data, source.strides[0])
    here().spend(target.size >> 3)
    here().note_array_work()


def apart_from(target: Array, source: Array | Formula, is_needed: UOp = TRUE) -> Array:
    """A copy, if the two may overlap."""
    if isinstance(source, Formula):
        return filling.aside(source)
    if not (is_copied := all_of(is_needed, not_(layouts.are_apart(target, source)))).highest:
        return source
    spare = scratch(source.element, source.shape, source.axes, is_copied)
    with when(is_copied):
        filling.fill(spare, source)
    return _one_of(is_copied, spare, source)


@routine("apart", nothing)
def _copy_in_turn(cls: type, count: UOp, target: UOp, step: UOp, source: UOp, source_step: UOp) -> None:
    """Upwards in the target's memory, or downwards if the target begins within the source."""
    lowest = choose(step < 0, count - 1, 0)
    start, source_start = target + lowest * step, source + lowest * source_step
    is_down = (source_start < start) & (source_start + count * choose(step < 0, -source_step, source_step) > start)
    is_reversed, vector = is_down ^ (step < 0), Array(KINDS[cls], (None,), None, 0)
    first, way = choose(is_reversed, count - 1, 0), choose(is_reversed, -1, 1)
    given, filled = replace(vector, data=source + first * source_step), replace(vector, data=target + first * step)
    size = vector.dtype.itemsize
    with code.either((way * step).eq(size) & source_step.eq(step)) as (with_vectors, in_turn):
        with with_vectors, code.counting(count) as done:
            filled.write(done * size, given.read(done * size).components)
        with in_turn, code.counting(count) as done:
            filled.write(done * (way * step), given.read(done * (way * source_step)).components)


@does(operator.setitem)
def _set_from_tuple(array: Array, key: Value, values: Tuple) -> Value:
    view = _viewed(array, key)
    is_plain = all(isinstance(each, Number) for each in values.items) and array.dtype == np.float64
    if view.ndim != 1 or not is_plain:
        raise UnsupportedError("this store")
    array.expect_store()
    require(equal(view.shape[0], len(values.items)))
    elements = [as_element(each, array.element) for each in values.items]
    here().effect()
    for index, components in enumerate(elements):
        view.write(view.strides[0] * index, components)
    return NONE


@does(operator.setitem)
def _set_from_rows(array: Array, key: Value, values: List | Tuple) -> Value:
    items = values.leaves() if isinstance(values, Tuple) else values.items.kind.leaves()
    if not all(isinstance(each, Scalar) for each in items):  # NumPy stores arrays one after the other
        raise UnsupportedError("this store")
    if (stored := rows.from_rows(values)).element != array.element and array.dtype != np.float64:
        raise UnsupportedError("this store")
    return natively(operator.setitem, array, key, stored)


@does(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Number, /) -> Value:
    write(indexing.diagonal(a), val)
    return NONE


@does(np.ndarray.fill)
def _fill(array: Array, value: Scalar) -> Value:
    write(array, value)
    return NONE


@does(np.copyto)
def _copy_to(dst: Array, src: Array | Formula, /) -> Value:
    return _set(dst, indexing.ELLIPSIS, _of_the_same_sort(src, dst))


@does(operator.setitem)
def _set_where(array: Array, mask: Array | Formula, value: Scalar) -> Value:
    if mask.dtype != bool or mask.ndim != array.ndim:
        raise UnsupportedError("this store")
    require(all_of(*map(equal, mask.shape, array.shape)))
    if isinstance(mask, Array):  # NumPy would read what it has written
        require(layouts.are_apart_or_same(array, mask))
    operands = composing.fitted(mask, array.shape), cast(value, array.element), array
    write(array, Elementwise(array.element, array.shape, array.axes, choices.selected, operands, False))
    return NONE


def _of_the_same_sort(value: Array | Formula, target: Array | Formula) -> Array | Formula:
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise UnsupportedError("this cast")
    return value


@does(*_WITHOUT_I)
def _in_place(function: Any, target: Array | Formula, value: Array | Formula | Scalar) -> Value:
    (value,) = composing.evened([value], target.shape)
    layouts.require_fit(shape_of(value), target.shape)
    result = natively(
        operator.pow if function is operator.ipow else operators.UFUNCS[_WITHOUT_I[function]], target, value
    )
    assert isinstance(result, Formula)
    result = elementwise.by_iterator(result)
    if isinstance(target, Formula):  # as in `a[indices] += 1`, where nothing else can see it
        return composing.cast(_of_the_same_sort(result, target), target.element)
    write(target, _of_the_same_sort(result, target))
    return target


@does(*_WITHOUT_I)
def _anew(function: Any, first: Scalar, second: Array | Formula) -> Value:
    return natively(_WITHOUT_I[function], first, second)


@does(np.dot, np.matmul, np.clip)
def _result_into(function: Any, *operands: Array | Formula | Number | Known, out: Array) -> Value:
    result = natively(function, *operands)
    if not isinstance(result, Formula) or result.element != out.element or result.ndim != out.ndim:
        raise UnsupportedError("this `out`")
    require(all_of(*map(equal, result.shape, out.shape), TRUE if function is np.clip else layouts.is_contiguous(out)))
    write(out, result)
    return out


@does(np.ufunc)
def _into(function: Any, *operands: Array | Formula | Scalar, out: Array | None = None) -> Value:
    given, target = (operands, out) if out or not operands else (operands[:-1], operands[-1])
    if not isinstance(target, Array) or len(given) != function.nin:
        raise UnsupportedError("these arguments")
    if KINDS[np.complex64] in map(layouts.kind_of, given):  # NumPy rounds otherwise if it runs backwards
        require(all_of(*(each >= 0 for each in target.strides)))
    is_over = any_of(*(equal(each.data, target.data) for each in given if isinstance(each, Array)))
    write(target, _of_the_same_sort(elementwise.by_iterator(elementwise.applied(function, given), is_over), target))
    return target


@does(np.ufunc)
def _into_where(function: Any, *operands: Array | Formula | Scalar, out: Array, where: Array) -> Value:
    """The other elements are worked out from ones, which give no fault that NumPy would not have."""
    if where.dtype != bool or len(operands) != function.nin or function in (np.power, np.arctanh):
        raise UnsupportedError("these arguments")
    *kinds, _ = (KINDS[each.type] for each in maths.resolved(function, [*map(layouts.kind_of, operands)]))
    given = [
        natively(np.where, where, cast(each, kind), cast(number(1), kind)) if kind.dtype.is_float else each
        for each, kind in zip(operands, kinds, strict=True)
    ]
    if not kinds[0].dtype.is_float and not elementwise.exactly(function, np.dtype(kinds[0].cls))[0]:
        raise UnsupportedError("these arguments")
    _copy_where(out, elementwise.applied(function, given), where=where)  # type: ignore[arg-type]
    return out


@does(np.copyto)
def _copy_where(dst: Array, src: Array | Formula, /, *, where: Array) -> Value:
    if where.dtype != bool or src.element != dst.element:
        raise UnsupportedError("these arguments")
    require(layouts.are_apart(dst, where))
    if isinstance(src, Array) and dst.ndim == 1:  # NumPy might read what it has written
        require(layouts.are_apart(dst, src) | equal(dst.strides[0], src.strides[-1]))
    write(dst, choices.where(where, src, dst))
    return NONE


@does(np.putmask)
def _put_where(a: Array, mask: Array | Formula, value: Number, /) -> Value:
    return _set_where(a, mask, value)


@does(np.ndarray.sort)
def _sort_in_place(a: Array, /) -> Value:
    write(a, natively(np.sort, a))  # type: ignore[arg-type]
    return NONE
