"""Matrix products and small linear algebra, by the inner loops with which NumPy calls BLAS and LAPACK."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import NULL, all_of, equal, routine, word
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import faults, filling, reductions
from nbtensor.loops.operations.arrays.elementwise import applied
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import Array, new_array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import Complex, Number, number

LINALG: Any = np.linalg._umath_linalg
FLOAT = np.dtype(np.float64)


def _call(ufunc: Any, arrays: Sequence[Array], lengths: Sequence[UOp], strides: Sequence[UOp]) -> None:
    loop = maths.inner_loop(ufunc, tuple(each.dtype for each in arrays))
    _run(loop, tuple(each.data for each in arrays), tuple(lengths), tuple(strides))


@routine("apart", code.nothing)
def _run(loop: Any, pointers: tuple[UOp, ...], lengths: tuple[UOp, ...], strides: tuple[UOp, ...]) -> None:
    loop.run(pointers, [1, *lengths], [*[0] * len(pointers), *strides])


def _scalar_place(like: Array) -> Array:
    return replace(like, data=code.in_context("total", 16))


@does(operator.matmul, np.matmul)
def product(first: Array, second: Array) -> Value:
    if first.element != second.element or max(first.ndim, second.ndim) > 2 or first.element.dtype.is_bool:
        raise UnsupportedError("this product")
    require(equal(depth := first.shape[-1], second.shape[0]))
    shape = [*first.shape[:-1], *second.shape[1:]]
    result = new_array(first.dtype, shape) if shape else _scalar_place(first)
    has_rows, has_columns = first.ndim == 2, second.ndim == 2
    lengths = [first.shape[0] if has_rows else word(1), depth, second.shape[1] if has_columns else word(1)]
    strides = [
        first.strides[0] if has_rows else NULL,
        first.strides[-1],
        second.strides[0],
        second.strides[1] if has_columns else NULL,
    ]
    strides += [result.strides[0] if has_rows else NULL, result.strides[-1] if has_columns else NULL]
    with faults.watched():
        _call(np.matmul, [first, second, result], lengths, strides)
    here().spend(code.product(lengths) >> 3)
    return result if shape else result.read(0)


@does(np.dot, np.ndarray.dot, np.inner, np.vdot)
def _dot(function: Any, first: Array, second: Array) -> Value:
    """These give what `@` gives, where BLAS can take the operands as they are."""
    if function is np.vdot and first.ndim == second.ndim > 1:
        require(all_of(filling.is_contiguous(first), filling.is_contiguous(second)))
        first, second = (each.view(0, [each.size], [word(each.dtype.itemsize)]) for each in (first, second))
    is_plain = function in (np.dot, np.ndarray.dot) or first.ndim == second.ndim == 1
    if (
        not is_plain
        or isinstance(first.element, Complex)
        or any(each.ndim > 1 and not each.is_dense for each in (first, second))
    ):
        raise UnsupportedError("this product")
    if first.ndim == second.ndim == 1:
        require(all_of(first.strides[0] > 0, second.strides[0] > 0))
        total = product(first, second)
        assert isinstance(total, Number)
        found = code.Slot(total.value)
        with code.when(
            equal(first.shape[0], 1) if function is not np.vdot else code.FALSE
        ):  # which keeps the sign of a zero
            found.set(first.read(0).components[0] * second.read(0).components[0])
        return number(found.get(), code.TRUE)
    for each in (first, second):
        require(
            all_of(
                each.strides[0] > 0,
                *(length > 1 for length in each.shape),
                filling.is_contiguous(each) if each.ndim > 1 else code.TRUE,
            )
        )
    return product(first, second)


@does(np.linalg.norm)
def _norm(x: Array, /, *, axis: Number | Known = NONE, keepdims: Number | None = None) -> Value:
    if x.dtype != FLOAT or (axis == NONE and (keepdims or (x.ndim > 1 and not x.is_dense))):
        raise UnsupportedError("this norm")
    if axis != NONE:
        along, keeps_axis = reductions.axis_of(axis, x.ndim), reductions.is_on(keepdims)
        return natively(np.sqrt, reductions.reduced(np.add, applied(np.multiply, [x, x]), along, keeps_axis))
    require(all_of(*(stride > 0 for stride in x.strides)))
    flat = (array := filling.in_c_order(x)).view(0, [array.size], array.strides[-1:])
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
        _call(LINALG.det, [a, result := _scalar_place(a)], [order], a.strides)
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
