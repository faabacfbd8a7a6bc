"""The memory of the arrays that a loop makes.

One that may outlive its statement is a real `ndarray`. Its references are counted, and with the last it goes to the
pool. One that was put in a list is found dead only at an exit, and then serves the next entry of the loop.
The others lie in scratch memory, which every statement uses again.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import INT, NULL, TRUE, WORD, Slot, Word, when, word
from nbtensor.loops.cpython import REFERENCES
from nbtensor.loops.routines import a_word, nothing, routine
from nbtensor.loops.scope import here, require
from nbtensor.loops.values import pool
from nbtensor.loops.values.arrays import (
    Array,
    Order,
    c_order,
    gapless_strides,
    keep_if_counted,
    new_ndarray,
    settled_order,
)
from nbtensor.loops.values.base import Value, references
from nbtensor.loops.values.numbers import KINDS, Scalar

SCRATCH = Word("scratch")  # a dict of the objects that own it
_MOST_ON_STACK = 256  # bytes
_CACHE_LINE = 64


def new_array(dtype: np.dtype[Any], shape: Sequence[UOp], order: Order = ()) -> Array:
    """An unfilled one, which lives at least until the end of the statement."""
    order = settled_order(order or c_order(len(shape)), shape)
    here().checks.settle()
    strides = gapless_strides(dtype, shape, order)
    is_in_c_order = order == c_order(len(shape))
    pointer = pool.pooled_or_new(dtype, *shape) if is_in_c_order else pool.new(dtype, tuple(shape), strides)
    require(pointer.ne(0))
    here().own_new(pointer)
    here().note_array_work()
    array = _at(cpython.ARRAY_DATA[pointer], KINDS[dtype.type], shape, order)
    return replace(array, owner=pointer, counted=pointer, is_whole=TRUE)


def scratch(
    element: Scalar, shape: Sequence[UOp], order: Order = (), is_needed: UOp = TRUE, place: Hashable = None
) -> Array:
    """An unfilled one that is no value of the user's. Unless it has a place of its own, it is lost when the statement
    ends or calls a function.
    """
    size = code.times(code.product(shape), word(np.dtype(element.cls).itemsize))
    if size.lowest >= 0 and size.highest <= _MOST_ON_STACK and not place:
        return _at(code.on_stack(int(size.highest) or 1), element, shape, order)
    here().checks.settle()
    words = code.in_context((SCRATCH, place or here().next_scratch()), 16)
    require((data := _reserved(words, code.choose(is_needed, size, 0))).ne(0))
    return _at(data, element, shape, order)


def _at(data: UOp, element: Scalar, shape: Sequence[UOp], order: Order) -> Array:
    return Array(element, (), None, 0, data=data).reshaped(shape, order)


@routine("apart", a_word)
def _reserved(place: UOp, size: UOp) -> UOp:
    """The place holds an address, and how many bytes there are. It gives null if there is no memory."""
    with when(size >= (room := code.load(WORD, place, 8, SCRATCH)), is_rare=True):
        _enlarge(place, size.maximum(room * 2) + _CACHE_LINE)
    return code.load(WORD, place, 0, SCRATCH)


@routine("cold", nothing)
def _enlarge(place: UOp, size: UOp) -> None:
    with cpython.locked():
        owner = new_ndarray(np.dtype(np.uint8), [size + _CACHE_LINE], NULL, NULL, UOp.const(0, INT))
        key, address = cpython.new_int(place), Slot(NULL)
        with when(owner.ne(0) & key.ne(0)):
            is_kept = cpython.api("PyDict_SetItem", SCRATCH.get(), key, owner, result=INT).eq(0)
            address.set(code.choose(is_kept, cpython.ARRAY_DATA[owner] + (_CACHE_LINE - 1) & -_CACHE_LINE, 0))
        cpython.clear_error()
        cpython.decref(key, owner)
    code.store(address.get(), place, 0, SCRATCH)
    code.store(code.choose(address.get().ne(0), size, 0), place, 8, SCRATCH)


@routine("glue", nothing)
def release_reference(pointer: UOp) -> None:
    with when(pointer.ne(0)):
        count = REFERENCES[pointer]
        with code.either(count.eq(1)) as (is_last, is_shared):
            with is_last:
                pool.drop(pointer)
            with is_shared, when(count > 0):  # or it is immortal
                REFERENCES[pointer] = count - 1


@routine("inline")
def _retain_reference(pointer: UOp) -> None:
    with when(pointer.ne(0)):
        REFERENCES[pointer] = REFERENCES[pointer] + 1


def retain(value: Value) -> None:
    for pointer in references(value):
        _retain_reference(pointer)


def release(value: Value) -> None:
    for pointer in references(value):
        release_reference(pointer)


MAKERS = pool.pooled_or_new, pool.new
FOR_TASKS = _reserved, release_reference, _retain_reference, keep_if_counted  # they change only what is the task's own
