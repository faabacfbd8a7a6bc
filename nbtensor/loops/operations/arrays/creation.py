"""New arrays, and views in another shape."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import LENGTHS, NULL, all_of, equal, word
from nbtensor.loops.operations import iteration
from nbtensor.loops.operations.arrays import filling, indexing
from nbtensor.loops.operations.arrays.elementwise import applied, as_kind, kind_named
from nbtensor.loops.operations.arrays.filling import formula
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import heap
from nbtensor.loops.values.arrays import Array, c_strides, new_array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import known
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


def _shape(value: Value) -> list[UOp]:
    if not (indexing.parts_of(value) and all(map(indexing.is_integer, indexing.parts_of(value)))):
        raise UnsupportedError("this shape")
    lengths = [as_index(part) for part in indexing.parts_of(value)]
    require(all_of(*(all_of(length >= 0, length < 1 << 31) for length in lengths)))
    return [code.bounded(length, 0, 1 << 31) for length in lengths]


def _filled(kind: Scalar, shape: list[UOp], value: Scalar | None) -> Array:
    array = new_array(np.dtype(kind.cls), shape)
    if isinstance(value, Number) and value.literal == 0 and not value.dtype.is_float:
        require(array.size < _LAZILY_ZEROED // array.dtype.itemsize)
        heap.clear(array.data, array.size * array.dtype.itemsize)
        here().spend(array.size)
    elif value:
        flat = array.view(0, [array.size], [array.strides[-1]])
        filling.fill(flat, formula(None, kind, [as_kind(value, kind)], [kind.dtype], flat.shape))
    return array


@does(np.zeros, np.ones, np.empty)
def _new(function: Any, shape: Value, dtype: Value = FLOAT) -> Value:
    return _filled(kind_named(dtype), _shape(shape), None if (filler := _FILLERS[function]) is None else number(filler))


@does(np.full)
def _full(shape: Value, fill_value: Number, dtype: Value | None = None) -> Value:
    return _filled(kind_named(dtype) if dtype else _array_kind([fill_value]), _shape(shape), fill_value)


@does(np.zeros_like, np.ones_like, np.empty_like)
def _like(function: Any, model: Array, /, dtype: Value | None = None) -> Value:
    if filling.is_fortran([model]):
        raise UnsupportedError("this order of axes")
    return _filled(
        kind_named(dtype) if dtype else model.element,
        list(model.shape),
        None if (filler := _FILLERS[function]) is None else number(filler),
    )


@does(np.eye, np.identity)
def _eye(length: Number, /) -> Value:
    array = _filled(KINDS[np.float64], _shape(length) * 2, number(0))
    with code.counting(array.shape[0]) as index:
        array.write(index * (array.strides[0] + 8), [UOp.const(1, code.DOUBLE)])
    return array


@does(np.arange)
def _arange(*bounds: Number) -> Value:
    if any(bound.cls is np.uint64 for bound in bounds):  # which gives floats
        raise UnsupportedError("arange of uint64")
    steps = natively(range, *bounds)
    assert isinstance(steps, Made)
    start, count, step = iteration.range_parts(steps)
    array = new_array(np.dtype(np.int64), [count])
    with code.counting(count) as index:
        array.write(index * 8, [start + index * step])
    here().spend(count)
    return array


@does(np.ndarray.copy, np.copy, np.array, np.ndarray.flatten)
def _copy(function: Any, array: Array, /) -> Value:
    if function in (np.copy, np.array) and filling.is_fortran([array]):
        raise UnsupportedError("this order of axes")
    if function is not np.ndarray.flatten:
        return filling.copied(array)
    flat = new_array(array.dtype, [array.size])
    filling.copy(flat.view(0, array.shape, c_strides(array.dtype, array.shape)), array)
    return flat


@does(np.asarray)
def _same(array: Array, /, dtype: Value | None = None) -> Value:
    if dtype and kind_named(dtype) != array.element:
        raise UnsupportedError("this cast")
    return array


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
        isinstance(each, Array) and each.element == kind and each.ndim == len(inner)
        if inner
        else isinstance(each, Scalar)
        for each in level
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
            filling.copy(array.view(offset, inner, array.strides[len(shape) :]), each)
        else:
            array.write(offset, as_element(each, kind))
    return array


def _from_list(items: List, dtype: Value | None) -> Array:
    if not isinstance(item := items.items.kind, Scalar) or items.cls is not list:
        raise UnsupportedError("an array of these items")
    require((length := items.length) > 0)
    kind = kind_named(dtype) if dtype else _array_kind([item])
    if kind.family != item.family:
        raise UnsupportedError("this cast")
    array = new_array(np.dtype(kind.cls), [length])
    with code.counting(length) as index:
        array.write(index * array.strides[0], as_element(items.read(index), kind))
    here().spend(length)
    return array


@does(np.outer)
def _outer(first: Array, second: Array) -> Value:
    if (first.ndim, second.ndim) != (1, 1):
        raise UnsupportedError("outer")
    return applied(np.multiply, [first.view(0, (*first.shape, word(1)), (*first.strides, NULL)), second])


@does(np.ndarray.transpose, np.transpose)
def _transpose(array: Array) -> Value:
    return filling.transposed(array)


@does(np.ndarray.reshape, np.ndarray.ravel)
def _reshape(function: Any, array: Array, *shape: Number | Tuple) -> Value:
    lengths = (
        [as_index(part) for each in shape for part in indexing.parts_of(each)]
        if function is np.ndarray.reshape
        else [word(-1)]
    )
    if (
        not lengths
        or not (array.is_dense and (array.ndim == 1 or array.is_whole.highest))
        or (function is np.ndarray.ravel and shape)
    ):
        raise UnsupportedError("a reshape that may copy")
    given = [length for length in lengths if code.fixed(length) != -1]
    require(all_of(filling.is_contiguous(array), *(all_of(length > 0, length < 1 << 31) for length in given)))
    if len(given) < len(lengths) - 1 or len(given) > 2:
        raise UnsupportedError("this shape")
    known_size = code.product(code.bounded(length, 1, 1 << 31) for length in given)
    rest = array.size if code.fixed(known_size) == 1 else array.size.alu(Ops.IDIV, known_size)
    lengths = [code.bounded(rest if code.fixed(length) == -1 else length, *LENGTHS) for length in lengths]
    require(equal(code.product(lengths), array.size))
    return array.view(0, lengths, c_strides(array.dtype, lengths))


@does(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(a: Array) -> Value:
    return applied(np.conjugate, [a]) if a.dtype.kind == "c" else a


@does(np.trace, np.ndarray.trace)
def _trace(a: Array, /) -> Value:
    if a.ndim != 2:
        raise UnsupportedError("trace")
    return natively(np.sum, a.view(0, [a.shape[0].minimum(a.shape[1])], [a.strides[0] + a.strides[1]]))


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
def _of_rows(function: Any, rows: Tuple | List, /) -> Value:
    return natively(function, from_rows(rows))


@does(np.diff)
def _difference(array: Array) -> Value:
    if array.element.dtype.is_bool:
        raise UnsupportedError("diff")
    shape = (*array.shape[:-1], (array.shape[-1] - 1).maximum(0))
    return applied(
        np.subtract, [array.view(array.strides[-1], shape, array.strides), array.view(0, shape, array.strides)]
    )


@does(np.roll)
def _roll(a: Array, shift: Number, axis: Number | None = None) -> Value:
    along = axis.literal if axis else 0 if a.ndim == 1 else None
    if type(along) is not int or not -a.ndim <= along < a.ndim or filling.is_fortran([a]):
        raise UnsupportedError("roll")
    require((length := a.shape[along]) > 0)
    moved = code.bounded(as_index(natively(operator.mod, number(as_index(shift)), number(length))), *LENGTHS)
    result = new_array(a.dtype, a.shape)
    for start, source, count in ((moved, NULL, length - moved), (NULL, length - moved, moved)):
        shape = list(a.shape)
        shape[along] = code.bounded(count, *LENGTHS)
        filling.copy(
            *(each.view(at * each.strides[along], shape, each.strides) for each, at in ((result, start), (a, source)))
        )
    return result


@does(np.concatenate)
def _concatenate(parts: Tuple) -> Value:
    arrays = [each for each in parts.items if isinstance(each, Array) and each.ndim == 1]
    if not arrays or len(arrays) < len(parts.items) or len({each.element for each in arrays}) > 1:
        raise UnsupportedError("concatenate")
    result, done = (
        new_array(arrays[0].dtype, [sum((each.shape[0] for each in arrays[1:]), start=arrays[0].shape[0])]),
        NULL,
    )
    for each in arrays:
        filling.copy(result.view(done * result.strides[0], each.shape, result.strides), each)
        done += each.shape[0]
    return result
