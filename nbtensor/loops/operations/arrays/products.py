"""Products of vectors and matrices, by the inner loops with which NumPy calls BLAS."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code, threads
from nbtensor.loops.code import all_of, choose, equal, word
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import composing, faults, filling, layouts, reductions, terms
from nbtensor.loops.operations.arrays.elementwise import applied, exactly
from nbtensor.loops.operations.arrays.sweeps import ByNumPy, sweep
from nbtensor.loops.operations.arrays.twins import dots, matrix_vector
from nbtensor.loops.operations.arrays.twins.products import Product
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import new_array, scratch
from nbtensor.loops.values.arrays import ELEMENTS, ONE, TINY, Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import KINDS, Number, Scalar, number

_SHARED_BY_BLAS = dots.SHARED_FROM, 1 << 18  # multiplications, for two vectors and otherwise


def run_on_cores(ufunc: Any, operands: Sequence[tuple[Array, int]], lengths: Sequence[UOp], work: UOp) -> None:
    """For a ufunc that takes whole vectors or matrices. Each operand comes with the number of such axes."""
    loop = maths.inner_loop(ufunc, tuple(array.dtype for array, _ in operands))
    loop = Product(*loop) if ufunc is np.matmul else loop
    strides = [stride for array, own in operands for stride in array.strides[array.ndim - own :]]
    stacks = [array.permuted(range(array.ndim - own) or [None]) for array, own in operands]
    if work.highest > min(_SHARED_BY_BLAS):
        note_size(work, reduce(UOp.maximum, lengths))
    row, batch = ByNumPy(loop, c_order(len(stacks)), len(lengths)), stacks[-1].shape
    is_tiny = ufunc is np.matmul and all(each.highest <= TINY for each in lengths)  # so BLAS would share none of them
    given, cost = [*lengths, *strides], work + (50 if is_tiny else 500)
    sweep(row, batch, c_order(len(batch)), stacks, given, cost=cost, is_serial=not is_tiny)


@routine("apart", nothing)
def note_size(work: UOp, longest: UOp) -> None:
    with code.when(work > choose(longest.eq(work), *_SHARED_BY_BLAS)):
        threads.BY_BLAS.set(1)


@does(operator.matmul, np.matmul)
def product(first: Array | Formula, second: Array | Formula, /) -> Formula | Scalar:
    kind = KINDS[np.result_type(first.dtype, second.dtype).type]
    left, right = (_of_kind(each, kind) for each in (first, second))
    rows = left.permuted([None, 0]) if left.ndim == 1 else left
    columns = right.permuted([0, None]) if right.ndim == 1 else right
    require(equal(rows.shape[-1], columns.shape[-2]))
    stacks = [each.permuted(range(each.ndim - 2)) for each in (rows, columns) if each.ndim > 2]
    batch = layouts.broadcast((), *(each.shape for each in stacks))
    if layouts.common_order(stacks, batch) != c_order(len(batch)):
        raise UnsupportedError("this order of axes")
    if left.ndim == right.ndim == 1 and _suit_dot(left, right):
        return _dot_of(left, right)
    lengths = *rows.shape[-2:], columns.shape[-1]
    shape = [*batch, *left.shape[-2:-1], *(right.shape[-1:] if right.ndim > 1 else ())]
    layouts.require_room(shape)

    if (
        left.ndim == right.ndim == 2
        and code.fixed(lengths[1]) == 1
        and isinstance(kind, Number)
        and kind.dtype.is_float
    ):
        whole = composing.formula(_plus_zero, kind, [applied(np.multiply, [left, right])])
        return replace(whole, order=c_order(2))

    def job(target: Array) -> None:
        own = [len(batch) if left.ndim > 1 else None, len(shape) - 1 if right.ndim > 1 else None]
        operands = [(each, 2) for each in (rows, columns, target.permuted([*range(len(batch)), *own]))]
        if not kind.dtype.is_float:
            _in_any_order(*(each for each, _ in operands))
            return
        matrix, vector = (left, right) if right.ndim == 1 else (right.permuted([*range(right.ndim)][::-1]), left)
        is_shared = matrix_vector.is_worth_sharing(matrix) if (matrix.ndim, vector.ndim) == (2, 1) else code.FALSE
        with faults.watched(code.product([*batch, *lengths]), shown_by=target):
            if is_shared.highest:
                with code.when(is_shared):
                    matrix_vector.multiply(target, matrix, vector)
            with code.when(code.not_(is_shared)):
                run_on_cores(np.matmul, operands, lengths, code.product(lengths))

    if shape:
        return filling.deferred(kind, shape, job)
    job(total := scratch(kind, [ONE]))
    return total.read(0)


def _suit_dot(*vectors: Array) -> bool:
    return all(each.dtype == np.float64 and each.is_gapless and each.size.highest > TINY for each in vectors)


def _dot_of(left: Array, right: Array) -> Scalar:
    with faults.watched(left.size, shown_by=(total := scratch(left.element, [ONE]))):
        total.write(0, [dots.dot(left.data, right.data, left.size)])
    here().spend(left.size >> 4)
    here().note_heavy_call()
    return total.read(0)


def _in_any_order(rows: Array, columns: Array, target: Array) -> None:
    """For integers, which BLAS does not take."""
    n, (add, multiply) = target.ndim, (exactly(each, target.dtype)[0] for each in (np.add, np.multiply))
    assert add and multiply
    totals, left = target.permuted([*range(n - 1), None, n - 1]), rows.permuted([*range(rows.ndim), None])
    right = columns.permuted([*range(columns.ndim - 2), None, columns.ndim - 2, columns.ndim - 1])
    total, *factors = (
        terms.Element(target.element, walk, None, ELEMENTS if walk else ("stored", 0)) for walk in range(3)
    )
    row = terms.Stores(((total, terms.Applied(add, (total, terms.Applied(multiply, tuple(factors))))),))
    is_narrow, order = target.shape[-1].highest <= TINY, c_order(n + 1)
    if is_narrow and rows.axes[-1] != rows.ndim - 1:
        order = (*range(n - 2), n, n - 1, n - 2)
    elif is_narrow or columns.axes[-1] != columns.ndim - 1:
        order = (*range(n - 1), n, n - 1)
    filling.fill(target, composing.cast(number(0), target.element))
    sweep(row, (*target.shape[:-1], rows.shape[-1], target.shape[-1]), order, [totals, left, right], cost=2)


def _plus_zero(product: UOp) -> UOp:
    return product + 0


def _of_kind(operand: Array | Formula, kind: Scalar) -> Array:
    """NumPy casts a matrix to a copy in C's order."""
    if operand.element == kind:
        return filling.in_memory(operand)
    return filling.aside(composing.cast_array(operand, kind))


def _fit_for_blas(array: Array) -> Array:
    """`dot` copies a vector that runs backwards, and a matrix with gaps unless it can be taken for a vector."""
    if array.is_gapless:
        return array
    if array.ndim > 1 and not array.order:
        raise UnsupportedError("this order of axes")
    if array.ndim == 1:
        require(array.strides[0].ne(0))
        return _copied_if(array.strides[0] < 0, array)
    is_vector = code.any_of(*(equal(array.shape[n], 1) & (array.strides[1 - n] > 0) for n in (0, 1)))
    is_vector &= all_of(*(each >= 0 for each in array.strides))
    return _copied_if(~(is_vector | layouts.is_contiguous(array, array.axes)), array)


def _copied_if(condition: UOp, array: Array) -> Array:
    spare = scratch(array.element, array.shape, (), condition)
    with code.when(condition):
        filling.fill(spare, array)
    mine, copied = (array.data, *array.strides), (spare.data, *spare.strides)
    data, *strides = (choose(condition, *pair) for pair in zip(copied, mine, strict=True))
    return array.laid_out(data, array.shape, strides, (0,) if array.ndim == 1 else None)


@does(np.dot, np.ndarray.dot, np.inner)
def _dot(function: Any, first: Array | Formula, second: Array | Formula, /) -> Value:
    """These give what `@` gives, once BLAS can take the operands."""
    kind = KINDS[np.result_type(first.dtype, second.dtype).type]
    if max(first.ndim, second.ndim) > (1 if function is np.inner else 2):
        raise UnsupportedError("this product")
    left, right = (_fit_for_blas(filling.in_memory(composing.cast_array(each, kind))) for each in (first, second))
    if first.ndim == second.ndim == 1 and isinstance(kind, Number):
        total = product(left, right)
        assert isinstance(total, Number)
        found = code.Slot(total.value)
        with code.when(equal(left.shape[0], 1)):  # which keeps the sign of a zero
            found.set(left.read(0).components[0] * right.read(0).components[0])
        return number(found.get(), code.TRUE)
    if not isinstance(kind, Number):
        require(left.shape[-1].ne(1))
    elif kind.dtype.is_float:  # NumPy takes a single element for a number, and skips the work if that is zero
        here().checks.settle()
        with code.when(equal(left.shape[-1], 1), is_rare=True):
            for each in (left, right):
                with code.when(equal(each.size, 1)):
                    require(each.read(0).components[0].ne(0))
    return product(left, right)


@does(np.dot, np.ndarray.dot)
def _each_dot(first: Array, second: Array, /) -> Value:
    """With more axes, NumPy takes each row alone."""
    if first.ndim < 3 or second.ndim != 1 or first.element != second.element or first.dtype.kind != "f":
        raise UnsupportedError("this product")
    require(all_of(first.strides[-1] > 0, second.strides[0] > 0, second.size > 1))
    return _each_conjugate_dot(first, second)


@does(np.vecdot)
def _each_conjugate_dot(first: Array, second: Array, /) -> Value:
    batch = layouts.broadcast(first.shape[:-1], second.shape[:-1])
    is_in_order = all(each.order == c_order(each.ndim) for each in (first, second))
    if first.element != second.element or first.dtype.kind not in "fc" or not (batch and is_in_order):
        raise UnsupportedError("this product")
    require(equal(length := first.shape[-1], second.shape[-1]))

    def job(target: Array) -> None:
        with faults.watched(target.size * length, shown_by=target):
            run_on_cores(np.vecdot, [(first, 1), (second, 1), (target, 0)], [length], length)

    return filling.deferred(first.element, batch, job)


@does(np.vdot)
def _conjugate_dot(first: Array | Formula, second: Array | Formula, /) -> Value:
    if first.element != second.element or first.dtype.kind not in "fc":
        raise UnsupportedError("this product")
    left, right = map(filling.flattened, (first, second))
    if any(isinstance(each, Array) and each.ndim > 1 and not each.gapless for each in (first, second)):
        raise UnsupportedError("this product")  # which NumPy may see as one row with gaps
    require(all_of(left.strides[0] > 0, right.strides[0] > 0, equal(left.size, right.size)))
    if _suit_dot(left, right):
        return _dot_of(left, right)
    total = scratch(left.element, [ONE])
    with faults.watched(left.size, shown_by=total):
        run_on_cores(np.vecdot, [(left, 1), (right, 1), (total, 0)], left.shape, left.size)
    return total.read(0)


@does(np.linalg.norm)
def _norm(x: Array | Formula, /, *, axis: Number | Known = NONE, keepdims: Number | None = None) -> Value:
    if x.dtype.kind == "c" or (axis == NONE and keepdims):
        raise UnsupportedError("this norm")
    x = x if x.dtype.kind == "f" else composing.cast_array(x, KINDS[np.float64])
    if axis != NONE:
        axes, keeps_axis = reductions.axes_of(axis, x.ndim), reductions.is_on(keepdims)
        return natively(np.sqrt, reductions.reduced(np.add, applied(np.square, [x]), axes, keeps_axis))
    array, order = filling.in_memory(x), layouts.order_of(x)
    if not array.is_gapless:
        require(all_of(*(array.strides[each] > 0 for each in layouts.long_axes(array.shape))))
        array = filling.aside(array, order)
    flat = array.reshaped([array.size])
    return natively(np.sqrt, product(flat, flat))


@does(np.cross)
def _cross(a: Array | Formula, b: Array | Formula, /) -> Value:
    if (a.ndim, b.ndim) != (1, 1) or (dtype := np.result_type(a.dtype, b.dtype)).kind != "f":
        raise UnsupportedError("cross")
    require(all_of(equal(a.shape[0], 3), equal(b.shape[0], 3)))
    vectors, result = [_of_kind(each, KINDS[dtype.type]) for each in (a, b)], new_array(dtype, [word(3)])
    with faults.watched(result.size, shown_by=result):
        x, y = ([each.read(each.strides[0] * index).components[0] for index in range(3)] for each in vectors)
        for index in range(3):
            result.write(index * dtype.itemsize, [x[index - 2] * y[index - 1] - x[index - 1] * y[index - 2]])
    return result
