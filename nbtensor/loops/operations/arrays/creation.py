"""New arrays: filled with a number, counted, copied, or made of rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import all_of
from nbtensor.loops.operations import iteration
from nbtensor.loops.operations.arrays import filling, indexing, layouts, rows
from nbtensor.loops.operations.arrays.casts import as_type, kind_named
from nbtensor.loops.operations.arrays.composing import cast
from nbtensor.loops.operations.arrays.filling import fill
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.routines import nothing
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.arrays import Array, Order, Shape, c_order, distance
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import Known, known
from nbtensor.loops.values.numbers import KINDS, WIDE, Number, Scalar, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Made, Tuple

FLOAT = known(float)
_FILLERS: dict[Any, int | None] = {
    np.zeros: 0,
    np.ones: 1,
    np.empty: None,
    np.zeros_like: 0,
    np.ones_like: 1,
    np.empty_like: None,
}
_LAZILY_ZEROED = 1 << 27  # bytes, beyond which NumPy's untouched pages may be what makes the array fit


def shape_given(value: Value) -> Shape:
    if not (indexing.parts_of(value) and all(map(indexing.is_integer, indexing.parts_of(value)))):
        raise UnsupportedError("this shape")
    lengths = [as_index(part) for part in indexing.parts_of(value)]
    require(all_of(*(all_of(length >= 0, length < 1 << 31) for length in lengths)))
    layouts.require_room(shape := tuple(code.bounded(length, 0, 1 << 31) for length in lengths))
    return shape


def _filled(kind: Scalar, shape: Sequence[UOp], value: Scalar | Array | None, order: Order = ()) -> Formula:
    element = value and cast(value, kind)
    if isinstance(value, Number) and value.literal == 0:
        require(code.product(shape) < _LAZILY_ZEROED // np.dtype(kind.cls).itemsize)
    return filling.copy_of(element, kind, shape, order) if element else filling.deferred(kind, shape, nothing, order)


def _filler(function: Any) -> Scalar | None:
    return None if _FILLERS[function] is None else number(_FILLERS[function] or 0)


@does(np.zeros, np.ones, np.empty)
def _new(function: Any, shape: Value, dtype: Value = FLOAT, order: Text | None = None) -> Value:
    lengths = shape_given(shape)
    return _filled(kind_named(dtype), lengths, _filler(function), layouts.order_named(order, len(lengths)))


@does(np.full)
def _full(shape: Value, fill_value: Scalar | Array, dtype: Value | None = None) -> Value:
    if (given := layouts.kind_of(fill_value)).dtype is WIDE:
        raise UnsupportedError("this number")
    layouts.require_fit(layouts.shape_of(fill_value), lengths := shape_given(shape))
    return _filled(kind_named(dtype) if dtype else rows.kind_for([given]), lengths, fill_value)


@does(np.zeros_like, np.ones_like, np.empty_like)
def _like(function: Any, model: Array, /, dtype: Value | None = None) -> Value:
    return _filled(kind_named(dtype) if dtype else model.element, model.shape, _filler(function), _kept_order(model))


@does(np.full_like)
def _full_like(a: Array, fill_value: Number, dtype: Value | None = None) -> Value:
    return _filled(kind_named(dtype) if dtype else a.element, a.shape, fill_value, _kept_order(a))


def _kept_order(model: Array | Formula) -> Order:
    if not (model.order or model.ndim == 1):
        raise UnsupportedError("this order of axes")
    return model.order or (0,)


@does(np.identity)
def _identity(length: Number, /, dtype: Value = FLOAT) -> Value:
    return _eye(length, dtype=dtype)


@does(np.eye)
def _eye(height: Number, width: Number | None = None, /, k: Number | None = None, dtype: Value = FLOAT) -> Value:
    shape = (*shape_given(height), *shape_given(width)) if width else shape_given(height) * 2
    return _with_diagonal(shape, indexing.offset_given(k), cast(number(1), kind_named(dtype)))


@does(np.diag)
def _diagonal_matrix(v: Array | Formula, k: Number | None = None) -> Value:
    if v.ndim > 1:
        return natively(np.diagonal, filling.as_array(v), k or number(0))
    side = v.size if code.fixed(offset := indexing.offset_given(k)) == 0 else v.size + distance(offset)
    layouts.require_room(shape := (code.bounded(side, *code.LENGTHS),) * 2)
    return _with_diagonal(shape, offset, filling.in_memory(v))


def _with_diagonal(shape: Shape, offset: UOp, values: layouts.Operand) -> Formula:
    zeros = _filled(layouts.kind_of(values), shape, number(0))

    def job(target: Array) -> None:
        zeros.fill(target)
        fill(indexing.diagonal(target, offset), values)

    return filling.deferred(zeros.element, shape, job)


@does(np.arange)
def _arange(*bounds: Number, dtype: Value | None = None) -> Value:
    if any(bound.dtype not in (code.WORD, code.INT) for bound in bounds):  # NumPy reckons in their own type
        raise UnsupportedError("arange of this type")
    steps = natively(range, *bounds)
    assert isinstance(steps, Made)
    start, count, step = iteration.range_parts(steps)
    layouts.require_room([count])
    values = filling.counted(start, [count], [step], KINDS[np.int64])
    if dtype:
        require(all_of(*(distance(each) < 1 << 22 for each in (start, count * step, count, step))))
        if (kind := kind_named(dtype)).dtype.bits < 32 or kind.dtype.kind == "u":
            raise UnsupportedError("arange in this type")
    return cast(values, kind) if dtype else values


@does(np.ndarray.copy, np.copy, np.array)
def _copy(function: Any, array: Array | Formula, /, *, order: Text | None = None) -> Value:
    axes = layouts.order_named(order, array.ndim) if order or function is np.ndarray.copy else _kept_order(array)
    return filling.copy_of(array, array.element, array.shape, axes)


@does(np.array)
def _converted(array: Array | Formula, /, dtype: Value | None = None, *, copy: Number | None = None) -> Value:
    if copy and copy.literal is not True:
        raise UnsupportedError("these arguments")
    value = as_type(array, kind_named(dtype)) if dtype else array
    return filling.copy_of(value, value.element, array.shape, _kept_order(array))


@does(*(cls for cls in KINDS if issubclass(cls, np.generic)))
def _by_class(function: Any, array: Array, /) -> Value:
    return _same(array, known(function))


@does(np.finfo, np.iinfo)
def _limits(function: Any, dtype: Known, /) -> Value:
    if ((kind := kind_named(dtype)).dtype.kind == "f") != (function is np.finfo) or kind.dtype.is_bool:
        raise UnsupportedError("this dtype")
    return known(_limits_of(function, kind.cls))


@cache
def _limits_of(function: Any, cls: type) -> object:
    return function(cls)


@does(np.asarray)
def _same(array: Array, /, dtype: Value | None = None) -> Value:
    return _converted(array, dtype) if dtype and kind_named(dtype) != array.element else array


@does(np.sum, np.mean, np.min, np.max)
def _of_one(function: Any, a: Number, /) -> Value:
    return natively(function, rows.from_rows(Tuple((a,))))


@does(np.ascontiguousarray)
def _contiguous(a: Array, /) -> Value:
    if a.is_gapless and a.order == c_order(a.ndim):
        return a
    require(code.not_(layouts.is_contiguous(a)) & (a.size > 0))
    return _copy(np.ndarray.copy, a)
