"""The memory of the arrays that a loop makes.

One that may outlive its statement is a real `ndarray`. Its references are counted, and when the last goes it waits in a
small pool for the next array of its shape. One that was put in a list is found dead only at an exit, and then serves
the next entry of the loop.
The others lie in scratch memory, which every statement uses again.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbtensor.backends.cpu import recycling
from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import FALSE, INT, NULL, TRUE, WORD, Slot, Word, when, word
from nbtensor.loops.cpython import ARRAY_FLAGS, OBJECTS, REFERENCES, held
from nbtensor.loops.routines import a_word, nothing, routine
from nbtensor.loops.scope import here, require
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

POOL = Word("pool")  # a list, with None in the free places
POOL_SIZE = 24
SPARES = Word("spares")  # a list of those that the last exit found dead, the eldest last; null in a task
SCRATCH = Word("scratch")  # a dict of the objects that own it
_POOLED, _POOLED_BYTES, _EVICTED = Word("pooled"), Word("pooled bytes"), Word("evicted")
_MOST_POOLED_BYTES = 1 << 25  # that may lie idle while more is allocated
_LARGE = 1 << 15  # bytes
_CROWDED = 16  # arrays in the pool; their shapes are then unlikely to be asked for again
_MOST_ON_STACK = 256  # bytes
_CACHE_LINE = 64


def new_array(dtype: np.dtype[Any], shape: Sequence[UOp], order: Order = ()) -> Array:
    """An unfilled one, which lives at least until the end of the statement."""
    order = settled_order(order or c_order(len(shape)), shape)
    here().checks.settle()
    strides = gapless_strides(dtype, shape, order)
    is_in_c_order = order == c_order(len(shape))
    pointer = _pooled_or_new(dtype, *shape) if is_in_c_order else _new(dtype, tuple(shape), strides)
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


@routine("glue", a_word)
def _pooled_or_new(dtype: np.dtype[Any], *shape: UOp) -> UOp:
    result, pool, wanted = Slot(WORD), cpython.LIST_ITEMS[POOL.get()], code.product(shape) * dtype.itemsize
    place, is_exact = Slot(NULL), Slot(FALSE)
    with code.block() as searching, code.counting(count := _POOLED.get()) as back:
        found = code.load(WORD, at := pool + (count - 1 - back) * 8, 0, OBJECTS)
        with when(_is_of_family(found, dtype, shape)):
            is_exact.set(is_same := _has_shape(found, shape))
            size = _bytes_of(found)
            is_alike = (wanted > size >> 1) & (wanted < size + (size >> 3))
            is_near = code.choose(size > _LARGE, is_alike, (count >= _CROWDED) & (wanted <= _LARGE) & (wanted > 0))
            place.set(code.choose(is_same | (is_near & place.get().eq(0)), at, place.get()))
            code.jump(searching, is_same)
    with code.block() as done:
        with when(place.get().ne(0)):
            result.set(found := code.load(WORD, place.get(), 0, OBJECTS))
            code.store(code.load(WORD, pool, (count - 1) * 8, OBJECTS), place.get(), 0, OBJECTS)
            code.store(held(None), pool, (count - 1) * 8, OBJECTS)  # with the reference that it had before
            _POOLED.set(count - 1)
            _POOLED_BYTES.set(_POOLED_BYTES.get() - _bytes_of(found))
            code.jump(done, is_exact.get())
            code.jump(done, _resized(found, code.stacked(*shape), word(len(shape))).ne(0))
            _free(found)
        with when(_POOLED_BYTES.get() > _MOST_POOLED_BYTES, is_rare=True):
            _empty_pool()
        result.set(_spare_or_new(dtype, wanted, shape))
    return result.get()


def _is_of_family(pointer: UOp, dtype: np.dtype[Any], shape: Sequence[UOp]) -> UOp:
    return cpython.ARRAY_DTYPE[pointer].eq(held(dtype)) & cpython.ARRAY_NDIM[pointer].eq(len(shape))


def _has_shape(pointer: UOp, shape: Sequence[UOp]) -> UOp:
    lengths = cpython.ARRAY_SHAPE[pointer]
    return code.all_of(*(code.load(WORD, lengths, 8 * axis, OBJECTS).eq(length) for axis, length in enumerate(shape)))


@routine("cold", a_word)
def _spare_or_new(dtype: np.dtype[Any], size: UOp, shape: tuple[UOp, ...]) -> UOp:
    """A loop asks for them in the order in which it made them, so only a few are looked at."""
    result = Slot(NULL)
    with code.block() as done:
        with when(SPARES.get().ne(0)), when((count := cpython.SIZE[SPARES.get()]) > 0):
            cpython.SIZE[SPARES.get()] = count - 1
            eldest = code.load(WORD, last := cpython.LIST_ITEMS[SPARES.get()] + (count - 1) * 8, 0, OBJECTS)
            with code.counting(count.minimum(_CROWDED)) as back:
                result.set(found := code.load(WORD, last - back * 8, 0, OBJECTS))
                with when(_is_of_family(found, dtype, shape)), when(_has_shape(found, shape)):
                    code.store(eldest, last - back * 8, 0, OBJECTS)
                    code.jump(done)
            _free(eldest)
        with code.either(size < recycling.SIZES.start) as (usual, huge):
            with usual:
                result.set(_new(dtype, shape, ()))
            with huge, cpython.locked():
                given = cpython.increfed(held(dtype)), *map(cpython.new_int, (size, *shape))
                result.set(cpython.call_for_memory(_recycled, *given))
    return result.get()


def _recycled(dtype: np.dtype[Any], size: int, *shape: int) -> Any:
    return recycling.recycled_if_large(size, np.empty, shape, dtype)


def gather_spares() -> None:
    """Comes last in an exit, when all that lives is held by Python too."""
    kept, pool = cpython.KEPT.get(), POOL.get()
    cpython.api("PyList_SetSlice", SPARES.get(), 0, code.LENGTHS[1], NULL, result=INT)
    for holder, count in ((kept, cpython.SIZE[kept]), (pool, _POOLED.get())):
        with code.counting(count) as back:
            found = code.load(WORD, at := cpython.LIST_ITEMS[holder] + (count - 1 - back) * 8, 0, OBJECTS)
            with when(_is_reusable(found)):
                with when(REFERENCES[found].eq(1)):
                    cpython.api("PyList_Append", SPARES.get(), found, result=INT)
                    cpython.clear_error()
                code.store(cpython.increfed(held(None)) if holder is kept else held(None), at, 0, OBJECTS)
                cpython.decref(found)


@routine("cold", a_word)
def _resized(pointer: UOp, lengths: UOp, ndim: UOp) -> UOp:
    """Null if it could not be. An array that shrinks from pass to pass thus keeps its pages."""
    with cpython.locked():
        unchecked, any_order = UOp.const(0, INT), UOp.const(-1, INT)
        outcome = cpython.api("PyArray_Resize", pointer, code.stacked(lengths, ndim), unchecked, any_order)
        cpython.decref(outcome)
        cpython.clear_error()
    return outcome


@routine("cold", a_word)
def _new(dtype: np.dtype[Any], shape: tuple[UOp, ...], strides: tuple[UOp, ...]) -> UOp:
    with cpython.locked():
        made = new_ndarray(dtype, shape, code.stacked(*strides) if strides else NULL, NULL, UOp.const(0, INT))
        with when(made.eq(0)):
            cpython.clear_error()
    return made


@routine("cold", nothing)
def _free(pointer: UOp) -> None:
    with cpython.locked():
        cpython.decref(pointer)


@routine("cold", nothing)
def _empty_pool() -> None:
    pool = cpython.LIST_ITEMS[POOL.get()]
    with code.counting(_POOLED.get()) as index:
        pointer = code.load(WORD, pool, index * 8, OBJECTS)
        code.store(held(None), pool, index * 8, OBJECTS)
        _free(pointer)
    _POOLED.set(0)
    _POOLED_BYTES.set(0)


def _bytes_of(pointer: UOp) -> UOp:
    length, stride = (code.load(WORD, m[pointer], 0, OBJECTS) for m in (cpython.ARRAY_SHAPE, cpython.ARRAY_STRIDES))
    return length * stride


@routine("inline")
def _drop(pointer: UOp) -> None:
    """For the last reference to any object."""
    with code.block() as done:
        with when(_is_reusable(pointer)):
            _POOLED_BYTES.set(_POOLED_BYTES.get() + _bytes_of(pointer))
            pool, count = cpython.LIST_ITEMS[POOL.get()], _POOLED.get()
            with code.either(count < POOL_SIZE) as (has_room, is_full):
                with has_room:
                    code.store(pointer, pool, count * 8, OBJECTS)
                    _POOLED.set(count + 1)
                with is_full:
                    _EVICTED.set(turn := (_EVICTED.get() + 1) & 15)
                    oldest = code.load(WORD, pool, turn * 8, OBJECTS)
                    code.store(pointer, pool, turn * 8, OBJECTS)
                    _POOLED_BYTES.set(_POOLED_BYTES.get() - _bytes_of(oldest))
                    _free(oldest)
            code.jump(done)
        _free(pointer)


def _is_reusable(pointer: UOp) -> UOp:
    """Of any object, once it is dead."""
    answer, needed = Slot(FALSE), cpython.C_ORDER | cpython.OWNS_DATA | cpython.WRITABLE
    with code.block() as unfit:
        code.jump(unfit, ~cpython.is_a(pointer, np.ndarray))
        code.jump(unfit, (ARRAY_FLAGS[pointer] & needed).ne(needed) | cpython.ARRAY_NDIM[pointer].eq(0))
        answer.set(cpython.ARRAY_WEAK_REFERENCES[pointer].eq(0) & ~_has_odd_strides(pointer))
    return answer.get()


def _has_odd_strides(pointer: UOp) -> UOp:
    """An axis of length one may have any stride in C order, and whoever reuses the array counts on the usual ones."""
    is_odd, shape, strides = Slot(FALSE), cpython.ARRAY_SHAPE[pointer], cpython.ARRAY_STRIDES[pointer]
    with code.block() as done, code.counting(word(cpython.ARRAY_NDIM[pointer]), 1) as axis:
        length, stride = (code.load(WORD, each, axis * 8, OBJECTS) for each in (shape, strides))
        is_odd.set(differs := code.load(WORD, strides, axis * 8 - 8, OBJECTS).ne(length * stride))
        code.jump(done, differs)  # or LLVM would spend its time on vectors for a few axes
    return is_odd.get()


@routine("glue", nothing)
def release_reference(pointer: UOp) -> None:
    with when(pointer.ne(0)):
        count = REFERENCES[pointer]
        with code.either(count.eq(1)) as (is_last, is_shared):
            with is_last:
                _drop(pointer)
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


MAKERS = _pooled_or_new, _new
FOR_TASKS = _reserved, release_reference, _retain_reference, keep_if_counted  # they change only what is the task's own
