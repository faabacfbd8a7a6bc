"""NumPy's helpers for subscripts: grids of indices, `s_`, and the `flat` of an array."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtensor.loops import code, cpython
from nbtensor.loops.code import NULL, all_of, equal, word
from nbtensor.loops.operations import slices
from nbtensor.loops.operations.arrays import creation, filling, indexing, layouts
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known, Opaque
from nbtensor.loops.values.numbers import KINDS, Number, Scalar, number
from nbtensor.loops.values.tuples import Made, Tuple, new_tuple

_INDEX = KINDS[np.int64]


@does(np.ix_)
def _open_grid(*vectors: Array) -> Value:
    if any(each.ndim != 1 or each.dtype.kind not in "iub" for each in vectors):
        raise UnsupportedError("ix_")
    require(all_of(*(each.size > 0 for each in vectors)))
    return _crossed([natively(np.flatnonzero, each) if each.dtype == bool else each for each in vectors])


def _crossed(vectors: Sequence[Any]) -> Tuple:
    arrays = [filling.as_array(each) for each in vectors]
    places = range(len(arrays))
    return new_tuple(*(each.permuted([0 if at == own else None for at in places]) for own, each in enumerate(arrays)))


def _dense(counts: Sequence[filling.Counted]) -> Formula:
    """Each of them in the shape of them all."""
    layouts.require_room(shape := [word(len(counts)), *(each.size for each in counts)])

    def job(target: Array) -> None:
        for own, each in enumerate(counts):
            steps = [each.walk.strides[0] if at == own else NULL for at in range(len(counts))]
            plane = target.part_of(0, own, 1).permuted(range(1, len(shape)))
            filling.fill(plane, filling.counted(each.walk.data, shape[1:], steps, _INDEX))

    return filling.deferred(_INDEX, shape, job)


def _counted(key: Value) -> filling.Counted:
    if not (isinstance(key, Made) and slices.is_slice(key)) or key.items[1] == NONE:
        raise UnsupportedError("this grid")
    bounds = [number(default) if each == NONE else each for each, default in zip(key.items, (0, 0, 1), strict=True)]
    if not all(isinstance(each, Number) and each.dtype is code.WORD for each in bounds):
        raise UnsupportedError("this grid")
    found = natively(np.arange, *bounds)
    assert isinstance(found, filling.Counted)
    require((found.size > 0) & (found.size < 1 << 31))
    return found


@does(operator.getitem)
def _grid(maker: Opaque, key: Tuple) -> Value:
    if maker.cls not in (type(np.mgrid), type(np.ogrid)) or not key.items:
        raise UnsupportedError("this subscript")
    return (_dense if maker.cls is type(np.mgrid) else _crossed)([*map(_counted, key.items)])


@does(np.indices)
def _indices(dimensions: Tuple, /) -> Value:
    lengths = creation.shape_given(dimensions)
    return _dense([_counted(Made((NONE, number(each), NONE), slice)) for each in lengths])


@does(operator.getitem)
def _as_written(maker: Opaque, key: Value) -> Value:
    if maker.cls is not type(np.s_):
        raise UnsupportedError("this subscript")
    require(maker.pointer.eq(cpython.held(np.s_)))
    return key


def _behind(flat: Made) -> Array:
    match flat.items:
        case (Array() as array, Known("flat")) if flat.maker is getattr:
            require(layouts.is_contiguous(array) if array.ndim > 1 else code.TRUE)
            return array.reshaped([array.size]) if array.ndim > 1 else array
    raise UnsupportedError("this subscript")


def _along_one_axis(key: Value) -> Value:
    if not (slices.is_slice(key) or indexing.is_integer(key) or (isinstance(key, Array) and key.ndim == 1)):
        raise UnsupportedError("this subscript")
    return key


@does(operator.getitem)
def _get_flat(flat: Made, key: Value) -> Value:
    found = natively(operator.getitem, _behind(flat), _along_one_axis(key))
    return natively(np.ndarray.copy, found) if isinstance(found, Array) else found


@does(operator.setitem)
def _set_flat(flat: Made, key: Value, value: Array | Scalar) -> Value:
    """Other lengths than the selection's would be repeated or cut, and one of its own parts read as it changes."""
    array, key = _behind(flat), _along_one_axis(key)
    if isinstance(value, Array):
        picked = natively(operator.getitem, array, key)
        if not isinstance(picked, Array | Formula) or value.ndim != 1 or value.element != array.element:
            raise UnsupportedError("this store")
        require(equal(picked.size, value.size) & layouts.are_apart(array, value))
    return natively(operator.setitem, array, key, value)


@does(np.take_along_axis)
def _taken_along(a: Array, indices: Array | Formula, /, axis: Number) -> Value:
    if a.ndim != indices.ndim or indices.dtype.kind != "i":
        raise UnsupportedError("take_along_axis")
    key = [*_crossed([filling.counted(0, [each], [word(1)], _INDEX) for each in a.shape]).items]
    key[axes_of(axis, a.ndim)[0]] = filling.in_memory(indices)
    return natively(operator.getitem, a, Tuple(tuple(key)))
