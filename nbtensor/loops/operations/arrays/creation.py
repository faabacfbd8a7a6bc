"""New arrays: filled with a number, counted, copied, or made of rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import all_of, equal, word
from nbtensor.loops.operations import iteration
from nbtensor.loops.operations.arrays import filling, indexing, joining, layouts
from nbtensor.loops.operations.arrays.casts import as_type, kind_named
from nbtensor.loops.operations.arrays.filling import cast, fill
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import by_rule, does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import new_array
from nbtensor.loops.values.arrays import Array, Order, c_order, distance
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import Known, known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import KINDS, WIDE, Number, Scalar, number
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


def shape_given(value: Value) -> list[UOp]:
    if not (indexing.parts_of(value) and all(map(indexing.is_integer, indexing.parts_of(value)))):
        raise UnsupportedError("this shape")
    lengths = [as_index(part) for part in indexing.parts_of(value)]
    require(all_of(*(all_of(length >= 0, length < 1 << 31) for length in lengths)))
    layouts.require_room(shape := [code.bounded(length, 0, 1 << 31) for length in lengths])
    return shape


def _filled(kind: Scalar, shape: Sequence[UOp], value: Scalar | None, order: Order = ()) -> Formula:
    element = value and cast(value, kind)
    if isinstance(value, Number) and value.literal == 0:
        require(code.product(shape) < _LAZILY_ZEROED // np.dtype(kind.cls).itemsize)
    return filling.deferred(kind, shape, lambda target: fill(target, element) if element else None, order)


def _filler(function: Any) -> Scalar | None:
    return None if _FILLERS[function] is None else number(_FILLERS[function] or 0)


@does(np.zeros, np.ones, np.empty)
def _new(function: Any, shape: Value, dtype: Value = FLOAT) -> Value:
    return _filled(kind_named(dtype), shape_given(shape), _filler(function))


@does(np.full)
def _full(shape: Value, fill_value: Scalar, dtype: Value | None = None) -> Value:
    return _filled(kind_named(dtype) if dtype else _array_kind([fill_value]), shape_given(shape), fill_value)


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


@does(np.eye, np.identity)
def _eye(length: Number, /, *, dtype: Value = FLOAT) -> Value:
    zeros = _filled(kind := kind_named(dtype), shape_given(length) * 2, number(0))

    def job(target: Array) -> None:
        zeros.fill(target)
        with code.counting(target.shape[0]) as index:
            target.write(index * (target.strides[0] + target.strides[1]), as_element(number(1), kind))

    return filling.deferred(kind, zeros.shape, job)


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
def _copy(function: Any, array: Array | Formula, /, *, dtype: Value | None = None) -> Value:
    if dtype and function is not np.array:
        raise UnsupportedError("these arguments")
    value = as_type(array, kind_named(dtype)) if dtype else array
    order = () if function is np.ndarray.copy else _kept_order(array)
    return filling.deferred(value.element, array.shape, lambda target: fill(target, value), order)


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
    return _copy(np.array, array, dtype=dtype) if dtype and kind_named(dtype) != array.element else array


def _array_kind(leaves: list[Value]) -> Scalar:
    kinds = [leaf.element if isinstance(leaf, Array) else leaf for leaf in leaves]
    if not kinds or not all(isinstance(kind, Scalar) and kind.dtype is not WIDE for kind in kinds):
        raise UnsupportedError("an array of these items")
    return KINDS[np.result_type(*(np.dtype(kind.cls) for kind in kinds)).type]


@does(np.array, np.asarray)
def from_rows(rows: Tuple | List, /, dtype: Value | None = None) -> Value:
    """A list that is written out in the call arrives as a tuple."""
    if isinstance(rows, List):
        return _from_list(rows, dtype)
    shape: list[UOp] = []
    level: list[Any] = [rows]
    while (
        all(isinstance(each, Tuple) for each in level)
        and len(lengths := {len(each.items) for each in level}) == 1
        and lengths != {0}
    ):
        shape.append(word(lengths.pop()))
        level = [item for each in level for item in each.items]
    kind, first = kind_named(dtype) if dtype else _array_kind(list(level)), level[0]
    inner = first.shape if isinstance(first, Array) else ()
    if not all(
        isinstance(each, Array) and each.ndim == len(inner) if inner else isinstance(each, Scalar) for each in level
    ):
        raise UnsupportedError("an array of these items")
    require(
        all_of(
            *(
                equal(mine, theirs)
                for each in level
                if isinstance(each, Array)
                for mine, theirs in zip(each.shape, inner, strict=True)
            )
        )
    )
    array = new_array(np.dtype(kind.cls), [*shape, *inner])
    for index, each in enumerate(level):
        offset = array.strides[len(shape) - 1] * index
        if isinstance(each, Array):
            fill(array.view(offset, inner, array.strides[len(shape) :]), cast(each, kind))
        else:
            array.write(offset, as_element(each, kind))
    return array


def _from_list(items: List, dtype: Value | None) -> Array:
    if not isinstance(item := items.items.kind, Scalar | Array) or items.cls is not list:
        raise UnsupportedError("an array of these items")
    require((length := items.length) > 0)
    if isinstance(item, Array):
        if dtype or item.axes != c_order(item.ndim):
            raise UnsupportedError("an array of these items")
        return filling.as_array(joining.stacked(items, 0))
    kind = kind_named(dtype) if dtype else _array_kind([item])
    if kind.family != item.family:
        raise UnsupportedError("this cast")
    array = new_array(np.dtype(kind.cls), [length])
    with code.counting(length) as index:
        array.write(index * array.strides[0], as_element(items.read(index), kind))
    here().spend(length)
    return array


@does(
    np.sum,
    np.mean,
    np.min,
    np.max,
    np.amin,
    np.amax,
    np.argmin,
    np.argmax,
    np.prod,
    np.std,
    np.var,
    np.median,
    np.linalg.norm,
)
def _of_rows(function: Any, rows: Tuple | List, /, **options: Number | Known) -> Value:
    if (result := by_rule(function, [from_rows(rows)], options)) is None:
        raise UnsupportedError(function.__name__)
    return result


@does(np.sum, np.mean, np.min, np.max)
def _of_one(function: Any, a: Number, /) -> Value:
    return _of_rows(function, Tuple((a,)))


@does(np.ufunc.reduce)
def _reduce_rows(ufunc: Known, rows: Tuple | List, /) -> Value:
    return natively(np.ufunc.reduce, ufunc, from_rows(rows))


@does(np.ascontiguousarray)
def _contiguous(a: Array, /) -> Value:
    if a.is_gapless and a.order == c_order(a.ndim):
        return a
    require(code.not_(layouts.is_contiguous(a)) & (a.size > 0))
    return _copy(np.ndarray.copy, a)
