"""Sums and their kin, by NumPy's inner loops and in NumPy's order."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, NULL, TRUE, WORD, Slot, choose, routine, word
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import faults, filling
from nbtensor.loops.operations.arrays.elementwise import applied
from nbtensor.loops.operations.arrays.filling import as_array, cast
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import ELEMENTS, Array, new_array
from nbtensor.loops.values.base import Merge, Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known, known
from nbtensor.loops.values.numbers import KINDS, Complex, Number, Scalar, number

_UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
}
_REDUCERS = {getattr(home, name): ufunc for name, ufunc in _UFUNCS.items() for home in (np, np.ndarray)} | {
    np.amax: np.maximum,
    np.amin: np.minimum,
}
_BUFFER = 8192  # NumPy casts so many elements at a time, and sums each lot apart


def axis_of(axis: Value, ndim: int) -> int | None:
    if axis == NONE:
        return None
    if not isinstance(axis, Number) or type(axis.literal) is not int or not -ndim <= axis.literal < ndim:
        raise UnsupportedError("this axis")
    return axis.literal % ndim


def is_on(value: Number | None) -> bool:
    if value and value.literal is None:
        raise UnsupportedError("a flag that changes")
    return bool(value and value.literal)


@does(*_REDUCERS)
def _reduce(function: Any, a: Array, /, axis: Number | Known = NONE, *, keepdims: Number | None = None) -> Value:
    return reduced(_REDUCERS[function], a, axis_of(axis, a.ndim), is_on(keepdims))


def reduced(ufunc: Any, operand: Array | Formula, axis: int | None, keeps_axis: bool = False) -> Value:
    kind = KINDS[type(ufunc.reduce(np.ones(1, operand.element.cls)))]
    dtype = np.dtype(kind.cls)
    is_ordered = dtype.kind in "fc" and ufunc.identity is not None
    if (keeps_axis and (axis is None or operand.ndim == 1)) or (isinstance(kind, Complex) and ufunc is not np.add):
        raise UnsupportedError("this reduction")
    loop, array = maths.inner_loop(ufunc, (dtype,) * 3), as_array(cast(operand, kind))
    if array.ndim > 1 and not (array.is_dense if is_ordered or axis is not None else True):
        raise UnsupportedError("this order of axes")
    if axis is None or array.ndim == 1:
        return _whole(ufunc, loop, array, is_ordered)
    require(filling.is_contiguous(array) if array.ndim > 2 else array.strides[0] >= array.shape[1] * dtype.itemsize)
    require(array.shape[axis] > 0)
    shape = [length for at, length in enumerate(array.shape) if at != axis]
    result = new_array(dtype, [*shape[:axis], word(1), *shape[axis:]] if keeps_axis else shape)
    outer, inner = code.product(array.shape[:axis]), code.product(array.shape[axis + 1 :])
    with faults.watched():
        _along(
            loop,
            ufunc.identity,
            kind.cls,
            result.data,
            array.data,
            outer,
            array.strides[axis - 1] if axis else NULL,
            array.shape[axis],
            array.strides[axis],
            inner,
        )
    here().spend(array.size)
    return result


def _whole(ufunc: Any, loop: maths.InnerLoop, array: Array, is_ordered: bool) -> Value:
    def natively_reduced(flat: Array) -> Value:
        require(flat.shape[0] > 0 if ufunc.identity is None else TRUE)
        with faults.watched():
            _along(
                loop,
                ufunc.identity,
                array.element.cls,
                total := code.in_context("total", 16),
                flat.data,
                word(1),
                NULL,
                flat.shape[0],
                flat.strides[0],
                word(1),
            )
        here().spend(flat.shape[0])
        return replace(array, data=total).read(0)

    if array.ndim > 1 and not is_ordered:
        array = filling.in_c_order(array)
    flat = array if array.ndim == 1 else array.view(0, [array.size], array.strides[-1:])
    if array.ndim == 1 or (is_flat := filling.is_contiguous(array)).lowest:
        return natively_reduced(flat)
    here().checks.settle()
    result = Merge()
    with code.either(is_flat) as (contiguous, scattered):
        with contiguous:
            result.put(natively_reduced(flat))
        with scattered:  # NumPy's order then depends on its buffers
            result.put(
                caller().step(known(np.sum if ufunc is np.add else np.prod), [array], {}, array.element, is_final=False)
            )
    return result.get()


@routine("apart", code.nothing)
def _along(
    loop: Any,
    identity: Any,
    cls: type,
    target: UOp,
    source: UOp,
    outer: UOp,
    outer_stride: UOp,
    length: UOp,
    stride: UOp,
    inner: UOp,
) -> None:
    kind = KINDS[cls]
    size, first = np.dtype(cls).itemsize, int(identity is None)
    with code.counting(outer) as row:
        totals, terms = target + row * inner * size, source + row * outer_stride
        with code.counting(inner) as index:
            for part in range(0, size, kind.dtype.itemsize):
                start = (
                    code.load(kind.dtype, terms, index * size + part, ELEMENTS)
                    if first
                    else UOp.const(0 if part else identity, kind.dtype)
                )
                code.store(start, totals, index * size + part, ELEMENTS)
        with code.either(inner.eq(1)) as (in_one_run, row_by_row):
            with in_one_run, code.when(length > first):
                loop.run([totals, terms + stride * first, totals], [length - first], [0, stride, 0])
            with row_by_row, code.counting(length, first) as index:
                loop.run([totals, terms + index * stride, totals], [inner], [size] * 3)


def _in_float64(operand: Array | Formula) -> Array | Formula:
    if operand.element.dtype.is_float:
        if operand.element != KINDS[np.float64]:
            raise UnsupportedError("a mean in this type")
        return operand
    if operand.element.dtype.bits == 64:  # the order of adding then counts, unless every sum is exact
        array = as_array(operand)
        require((array.size <= _BUFFER) & filling.is_contiguous(array))
    return cast(operand, KINDS[np.float64])


def _mean(operand: Array | Formula, axis: int | None, keeps_axis: bool = False, less: int = 0) -> Value:
    count = code.product(operand.shape) if axis is None else operand.shape[axis]
    require(count > less)
    return natively(
        operator.truediv, reduced(np.add, _in_float64(operand), axis, keeps_axis), number(count - less, TRUE)
    )


@does(np.mean, np.ndarray.mean)
def _mean_of(a: Array, /, axis: Number | Known = NONE, *, keepdims: Number | None = None) -> Value:
    return _mean(a, axis_of(axis, a.ndim), is_on(keepdims))


@does(np.var, np.ndarray.var, np.std, np.ndarray.std)
def _spread(function: Any, a: Array, /, axis: Number | Known = NONE, *, ddof: Number | None = None) -> Value:
    along, less = axis_of(axis, a.ndim) if a.ndim > 1 else None, ddof.literal if ddof else 0
    if type(less) is not int or a.element != KINDS[np.float64] or (a.ndim == 1 and axis_of(axis, 1) not in (0, None)):
        raise UnsupportedError("var")
    centre = _mean(a, along, along is not None)
    assert isinstance(centre, Formula | Scalar)
    variance = _mean(applied(np.square, [applied(np.subtract, [a, centre])]), along, less=less)
    return natively(np.sqrt, variance) if function.__name__ == "std" else variance


@does(np.count_nonzero)
def _count(a: Array | Formula, /) -> Value:
    total = reduced(np.add, cast(a, KINDS[np.bool]), None)
    assert isinstance(total, Number)
    return total if isinstance(np.count_nonzero(np.ones(1)), np.generic) else number(total.value)


@does(np.argmax, np.argmin, np.ndarray.argmax, np.ndarray.argmin)
def _position(function: Any, a: Array, /, axis: Number | Known = NONE) -> Value:
    along, is_max = axis_of(axis, a.ndim), function.__name__ == "argmax"
    if isinstance(a.element, Complex) or (along is not None and a.ndim > 2):
        raise UnsupportedError("argmax")
    here().spend(a.size)
    here().note_array_work()
    if along is None or a.ndim == 1:
        flat = a if a.ndim == 1 else (array := filling.in_c_order(a)).view(0, [array.size], array.strides[-1:])
        require(flat.shape[0] > 0)
        return number(
            code.bounded(
                _first_extreme(is_max, a.element.dtype, flat.data, flat.shape[0], flat.strides[0]), *code.LENGTHS
            ),
            TRUE,
        )
    require(a.shape[along] > 0)
    result = new_array(np.dtype(np.int64), [a.shape[1 - along]])
    with code.counting(result.shape[0]) as index:
        result.write(
            index * 8,
            [
                _first_extreme(
                    is_max, a.element.dtype, a.data + index * a.strides[1 - along], a.shape[along], a.strides[along]
                )
            ],
        )
    return result


@routine("hot")
def _first_extreme(is_max: bool, dtype: Any, data: UOp, length: UOp, stride: UOp) -> UOp:
    """A NaN beats every number."""
    best, position = Slot(code.load(dtype, data, 0, ELEMENTS)), Slot(0)
    with code.block() as done, code.counting(length) as index:
        value = code.load(dtype, data, index * stride, ELEMENTS)
        with code.when(value.ne(value) if dtype.is_float else code.FALSE, is_rare=True):
            position.set(index)
            code.jump(done)
        wins = value > best.get() if is_max else value < best.get()
        best.set(choose(wins, value, best.get()))
        position.set(choose(wins, index, position.get()))
    return position.get()


@does(np.cumsum, np.ndarray.cumsum)
def _running_sum(a: Array, /) -> Value:
    if a.ndim > 1 or a.element.dtype not in (DOUBLE, WORD) or isinstance(a.element, Complex):
        raise UnsupportedError("cumsum")
    result, total = new_array(a.dtype, a.shape), Slot(UOp.const(-0.0, a.element.dtype))
    with faults.watched(), code.counting(a.shape[0]) as index:
        total.set(total.get() + a.read(index * a.strides[0]).components[0])
        result.write(index * 8, [total.get()])
    here().spend(a.size)
    return result
