"""Matrix products and small linear algebra, by the inner loops with which NumPy calls BLAS and LAPACK."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import NULL, all_of, choose, equal, routine, word
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import faults, filling, layouts, reductions
from nbtensor.loops.operations.arrays.elementwise import applied
from nbtensor.loops.operations.arrays.sweeps import ByNumPy, sweep
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import new_array, scratch
from nbtensor.loops.values.arrays import ONE, Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import KINDS, Number, Scalar, number

LINALG: Any = np.linalg._umath_linalg
FLOAT = np.dtype(np.float64)


def _call(ufunc: Any, arrays: Sequence[Array], lengths: Sequence[UOp], strides: Sequence[UOp]) -> None:
    loop = maths.inner_loop(ufunc, tuple(each.dtype for each in arrays))
    _run(loop, tuple(each.data for each in arrays), tuple(lengths), tuple(strides))


@routine("apart", code.nothing)
def _run(loop: Any, pointers: tuple[UOp, ...], lengths: tuple[UOp, ...], strides: tuple[UOp, ...]) -> None:
    loop.run(pointers, [1, *lengths], [*[0] * len(pointers), *strides])


@does(operator.matmul, np.matmul)
def product(first: Array | Formula, second: Array | Formula) -> Formula | Scalar:
    kind = KINDS[np.result_type(first.dtype, second.dtype).type]
    if kind.dtype.is_bool:
        raise UnsupportedError("this product")
    left, right = (_of_kind(each, kind) for each in (first, second))
    rows, columns = (
        left.permuted([None, 0]) if left.ndim == 1 else left,
        right.permuted([0, None]) if right.ndim == 1 else right,
    )
    require(equal(depth := rows.shape[-1], columns.shape[-2]))
    stacks = [each.permuted(range(each.ndim - 2) or [None]) for each in (rows, columns)]
    batch = layouts.broadcast(*(each.shape for each in stacks)) if max(left.ndim, right.ndim) > 2 else ()
    if batch and layouts.common_order(stacks, batch) != c_order(len(batch)):
        raise UnsupportedError("this order of axes")
    lengths = rows.shape[-2], depth, columns.shape[-1]
    shape = [*batch, *left.shape[-2:-1], *(right.shape[-1:] if right.ndim > 1 else ())]
    layouts.require_room(shape)

    def job(target: Array) -> None:
        own = target.strides[len(batch) :]
        strides = [
            *rows.strides[-2:],
            *columns.strides[-2:],
            own[0] if left.ndim > 1 else NULL,
            own[-1] if right.ndim > 1 else NULL,
        ]
        with faults.watched():
            if batch:
                row = ByNumPy(maths.inner_loop(np.matmul, (target.dtype,) * 3), (1, 2, 0), len(lengths))
                arrays = [target.permuted(range(len(batch))), *stacks]
                sweep(row, batch, c_order(len(batch)), arrays, [*lengths, *strides], cost=1000, is_serial=True)
            else:
                _call(np.matmul, [left, right, target], lengths, strides)
        here().spend(code.product([*batch, *lengths]) >> 3)

    if shape:
        return filling.deferred(kind, shape, job)
    job(total := scratch(kind, [ONE]))
    return total.read(0)


def _of_kind(operand: Array | Formula, kind: Scalar) -> Array:
    """NumPy casts a matrix to a copy in C's order."""
    if operand.element == kind:
        return filling.in_memory(operand)
    return filling.aside(filling.cast_array(operand, kind))


def _fit_for_blas(array: Array) -> Array:
    """`dot` copies a vector that runs backwards, and a matrix with gaps."""
    if array.is_gapless:
        return array
    if array.ndim > 1:
        if array.order != c_order(2):
            raise UnsupportedError("this order of axes")
        return filling.aside(array)
    require(array.strides[0].ne(0))
    is_backwards = array.strides[0] < 0
    spare = scratch(array.element, array.shape, (), is_backwards)
    with code.when(is_backwards):
        filling.fill(spare, array)
    data, stride = (
        choose(is_backwards, *pair) for pair in ((spare.data, array.data), (spare.strides[0], array.strides[0]))
    )
    return array.laid_out(data, array.shape, [stride], (0,))


@does(np.dot, np.ndarray.dot, np.inner, np.vdot)
def _dot(function: Any, first: Array | Formula, second: Array | Formula, /) -> Value:
    """These give what `@` gives, once BLAS can take the operands."""
    if function is np.vdot and first.ndim == second.ndim > 1:
        first, second = map(filling.flattened, (first, second))
    is_inner = first.ndim == second.ndim == 1
    is_plain = is_inner or (function in (np.dot, np.ndarray.dot) and max(first.ndim, second.ndim) == 2)
    if not is_plain or first.element != second.element or (function is np.vdot and first.dtype.kind == "c"):
        raise UnsupportedError("this product")
    left, right = map(filling.in_memory, (first, second))
    if function is np.vdot:
        require(all_of(left.strides[0] > 0, right.strides[0] > 0))
        return product(left, right)
    if not is_inner:
        if 1 in (*left.lengths[-1:], *right.lengths[:1]):
            raise UnsupportedError("this product")
        # NumPy takes a matrix with one row or one column for a vector, and one with one element for a number.
        require(all_of(*(each > 1 for each in (*left.shape, *right.shape) if code.fixed(each) != 1)))
        return product(_fit_for_blas(left), _fit_for_blas(right))
    total = product(_fit_for_blas(left), _fit_for_blas(right))
    assert isinstance(total, Scalar)
    if not isinstance(total, Number):
        require(left.shape[0].ne(1))
        return total
    found = code.Slot(total.value)
    with code.when(equal(left.shape[0], 1)):  # which keeps the sign of a zero
        found.set(left.read(0).components[0] * right.read(0).components[0])
    return number(found.get(), code.TRUE)


@does(np.linalg.norm)
def _norm(x: Array | Formula, /, *, axis: Number | Known = NONE, keepdims: Number | None = None) -> Value:
    if x.dtype.kind != "f" or (axis == NONE and keepdims):
        raise UnsupportedError("this norm")
    if axis != NONE:
        axes, keeps_axis = reductions.axes_of(axis, x.ndim), reductions.is_on(keepdims)
        return natively(np.sqrt, reductions.reduced(np.add, applied(np.square, [x]), axes, keeps_axis))
    array, order = filling.in_memory(x), layouts.order_of(x)
    if not array.is_gapless:
        require(all_of(*(array.strides[each] > 0 for each in layouts.long_axes(array.shape))))
        array = filling.aside(array, order)
    flat = array.reshaped([array.size])
    return natively(np.sqrt, product(flat, flat))


def _square(matrix: Array) -> UOp:
    if matrix.ndim != 2 or matrix.dtype != FLOAT:
        raise UnsupportedError("this matrix")
    require(all_of(equal(*matrix.shape), matrix.shape[0] > 0))
    here().spend(matrix.size * matrix.shape[0])
    return matrix.shape[0]


@does(np.linalg.inv, np.linalg.cholesky)
def _of_matrix(function: Any, a: Array, /) -> Value:
    result = new_array(FLOAT, [order := _square(a)] * 2)
    with faults.watched(may_mute=False):  # which is how these loops say that they have failed
        _call(
            LINALG.inv if function is np.linalg.inv else LINALG.cholesky_lo,
            [a, result],
            [order],
            [*a.strides, *result.strides],
        )
    return result


@does(np.linalg.det)
def _determinant(a: Array, /) -> Value:
    order = _square(a)
    with faults.watched():
        _call(LINALG.det, [a, result := scratch(a.element, [ONE])], [order], a.strides)
    return result.read(0)


@does(np.linalg.solve)
def _solve(a: Array, b: Array, /) -> Value:
    if b.ndim > 2 or b.dtype != FLOAT:
        raise UnsupportedError("solve")
    require(all_of(equal(_square(a), b.shape[0]), b.size > 0))
    result = new_array(FLOAT, b.shape)
    with faults.watched(may_mute=False):
        _call(
            LINALG.solve1 if b.ndim == 1 else LINALG.solve,
            [a, b, result],
            b.shape,
            [*a.strides, *b.strides, *result.strides],
        )
    return result


@does(np.cross)
def _cross(a: Array, b: Array, /) -> Value:
    if (a.ndim, b.ndim) != (1, 1) or a.dtype != FLOAT or b.dtype != FLOAT:
        raise UnsupportedError("cross")
    require(all_of(equal(a.shape[0], 3), equal(b.shape[0], 3)))
    result = new_array(FLOAT, [word(3)])
    with faults.watched():
        x, y = ([each.read(each.strides[0] * index).components[0] for index in range(3)] for each in (a, b))
        for index in range(3):
            result.write(index * 8, [x[index - 2] * y[index - 1] - x[index - 1] * y[index - 2]])
    return result
