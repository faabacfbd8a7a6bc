"""Rows that are picked by an array of integers, or by a mask."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import BOOL, Slot, choose, equal, routine, unsigned, word
from nbtensor.loops.operations import slices
from nbtensor.loops.operations.arrays import creation, filling, indexing
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import Array, new_array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import Scalar
from nbtensor.loops.values.tuples import Made, Tuple


def _is_index(key: Array) -> bool:
    return key.ndim == 1 and (key.element.dtype is BOOL or (key.element.dtype.is_int and key.dtype != np.uint64))


def _at(key: Array, index: UOp) -> UOp:
    return word(key.read(index * key.strides[0]).components[0])


@routine("apart")
def _rows_picked(key: Array, length: UOp) -> UOp:
    """How many, or -1 if the key does not fit an axis of that length."""
    total = Slot(0)
    with code.counting(key.shape[0]) as index:
        value = _at(key, index)
        total.set(
            total.get()
            + (value if key.element.dtype is BOOL else word(unsigned(value + length) >= unsigned(length * 2)))
        )
    return (
        choose(key.shape[0].eq(length), total.get(), -1)
        if key.element.dtype is BOOL
        else choose(total.get().eq(0), key.shape[0], -1)
    )


def _count(array: Array, key: Array) -> UOp:
    if not _is_index(key):
        raise UnsupportedError("this index")
    here().checks.settle()
    here().note_array_work()
    require((count := _rows_picked(key, array.shape[0])) >= 0)
    return code.bounded(count, *code.LENGTHS) if key.element.dtype is BOOL else key.shape[0]


@routine("apart", code.nothing)
def _move(array: Array, key: Array, rows: Array, gathers: bool) -> None:
    taken, is_mask = Slot(0), key.element.dtype is BOOL
    with code.counting(key.shape[0]) as index:
        value = _at(key, index)
        with code.when(value.ne(0) if is_mask else code.TRUE):
            picked, row = index if is_mask else choose(value < 0, value + array.shape[0], value), taken.get()
            with filling.every_index(array.shape[1:]) as within:
                far, near = (
                    filling.offset_of([at, *within], each.strides) for at, each in ((picked, array), (row, rows))
                )
                rows.write(near, array.read(far).components) if gathers else array.write(
                    far, rows.read(near).components
                )
            taken.set(row + 1)


@does(operator.getitem, operator.setitem)
def _beside_basic_indices(function: Any, array: Array, key: Tuple, *value: Array | Scalar) -> Value:
    """For `a[rows, :]`, `a[i, rows]` and `a[rows, j]`, where the picked axis comes first in the result."""
    arrays = [at for at, part in enumerate(key.items) if isinstance(part, Array)]
    whole = Made((NONE,) * 3, slice)
    before, picks, after = (
        (key.items[: arrays[0]], key.items[arrays[0]], key.items[arrays[0] + 1 :]) if arrays else ((), NONE, ())
    )
    is_simple = all(map(indexing.is_integer, before)) and (
        all(map(indexing.is_integer, after)) or all(map(slices.is_slice, after))
    )
    if len(arrays) != 1 or not is_simple or not isinstance(picks, Array) or picks.ndim > 1:
        raise UnsupportedError("this index")
    return natively(function, natively(operator.getitem, array, Tuple((*before, whole, *after))), picks, *value)


def _flattened(array: Array, mask: Array) -> tuple[Array, Array]:
    """For a mask with as many axes as the array."""
    if (
        mask.ndim == 1
        or mask.ndim != array.ndim
        or mask.element.dtype is not BOOL
        or not (array.is_dense and array.is_whole.highest)
    ):
        return array, mask
    require(code.all_of(filling.is_contiguous(array), *map(equal, array.shape, mask.shape)))
    flat, flat_mask = (each.view(0, [each.size], each.strides[-1:]) for each in (array, filling.in_c_order(mask)))
    return flat, flat_mask


@does(operator.getitem, operator.setitem)
def _by_list(function: Any, array: Array, key: List, *value: Array | Scalar) -> Value:
    return natively(function, array, creation.from_rows(key), *value)


@does(operator.getitem)
def _gather(array: Array, key: Array) -> Value:
    array, key = _flattened(array, key)
    if array.ndim > 2 or (array.ndim == 2 and not array.is_dense):
        raise UnsupportedError("this order of axes")
    result = new_array(array.dtype, [_count(array, key), *array.shape[1:]])
    _move(array, key, result, True)
    here().spend(result.size + key.size)
    return result


@does(operator.setitem)
def _scatter(array: Array, key: Array, value: Array | Scalar) -> Value:
    array, key = _flattened(array, key)
    if not array.is_writable or (
        isinstance(value, Array) and (value.element != array.element or value.ndim != array.ndim)
    ):
        raise UnsupportedError("this store")
    shape = [_count(array, key), *array.shape[1:]]
    if isinstance(value, Array):
        require(code.all_of(*map(equal, value.shape, shape)))
        rows = filling.copied(value)
    else:
        one = new_array(array.dtype, [word(1)])
        one.write(0, as_element(value, array.element))
        rows = one.view(0, shape, [code.NULL] * len(shape))
    key = filling.copied(key)  # which the store may change
    here().effect()
    _move(array, key, rows, False)
    here().spend(rows.size + key.size)
    return NONE
