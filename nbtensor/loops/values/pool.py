"""Real arrays are made here, and when one dies it waits here for the next of about its size.

The pool is a list of chains, in which each array's base is the next, so that Python frees them with the list. Large
arrays share the first, and are resized by NumPy. Small ones have a chain for each capacity, four to an octave. One that
this entry has made has that much memory, so it takes any shape of its chain without a call.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbtensor.backends.cpu import recycling
from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import FALSE, INT, NULL, WORD, Slot, Word, when, word
from nbtensor.loops.cpython import ARRAY_BASE, ARRAY_FLAGS, OBJECTS, REFERENCES, held
from nbtensor.loops.routines import a_word, nothing, routine
from nbtensor.loops.values.arrays import ONE, c_order, gapless_strides, new_ndarray

POOL = Word("pool")
SPARES = Word("spares")  # a list of those that the last exit found dead, the eldest last; null in a task
_LARGE, _CHAINS = 1 << 15, 42  # bytes; and so many capacities, with that of empty arrays and the chain of large ones
_CROWD = Word("crowd")  # the sum of the weights in the pool, which has room for 24 large arrays or some 300 tiny ones
_LIGHTEST, _HEAVIEST, _CROWDED = 1 << 13, 1 << 17, 24 << 17
_HAS_OVERFLOWED = Word("has overflowed")  # so it may be full of shapes that will not be asked for again
_MOST_IDLE = 1 << 25  # bytes, while more is allocated
_FEW_SPARES = 16


def empty() -> list[Any]:
    """After the chains comes the mark of this entry's arrays, which no Python can have resized since they were made."""
    return [*[None] * _CHAINS, recycling.copy_of_usual_handler()]


def bytes_in(pool: list[Any]) -> int:
    total = 0
    for array in pool[:_CHAINS]:
        while array is not None:
            total, array = total + array.nbytes, array.base
    return total


def _mark() -> UOp:
    return _at(cpython.LIST_ITEMS[POOL.get()] + _CHAINS * 8)


def _rounded_up(size: UOp) -> tuple[UOp, UOp]:
    """A small array's capacity: so many steps, and the octave in which a step is 16 bytes times two to that power."""
    octave = 58 - ((size - 1).maximum(0) >> 1 | 32).math("ctlz")
    return (size - 1 >> octave + 4) + 1, octave


def _chain_for(size: UOp) -> UOp:
    """The address of its first link."""
    steps, octave = _rounded_up(size)
    return cpython.LIST_ITEMS[POOL.get()] + code.choose(code.unsigned(size) > _LARGE, 0, 1 + steps + octave * 4) * 8


def _at(link: UOp) -> UOp:
    return code.load(WORD, link, 0, OBJECTS)


@contextmanager
def _along(first: UOp) -> Iterator[tuple[UOp, UOp]]:
    """Gives each link of a chain, and the array that it leads to."""
    link = Slot(first)
    with code.block(repeats=True) as walking:
        code.jump(walking, (found := _at(current := link.get())).eq(held(None)))
        yield current, found
        link.set(found + ARRAY_BASE.offset)


def _unlinked(link: UOp) -> UOp:
    code.store(ARRAY_BASE[found := _at(link)], link, 0, OBJECTS)
    ARRAY_BASE[found] = NULL
    _CROWD.set(_CROWD.get() - _weight(_bytes_of(found)))
    return found


def _weight(size: UOp) -> UOp:
    return (size + _LIGHTEST).minimum(_HEAVIEST)


@routine("glue", a_word)
def pooled_or_new(dtype: np.dtype[Any], *shape: UOp) -> UOp:
    """In C's order, or null if there is no memory."""
    result, size = Slot(WORD), code.product(shape) * dtype.itemsize
    with code.block() as done:
        with _along(_chain_for(size)) as (link, found), when(_is_of_family(found, dtype, shape)):
            with when(_has_shape(found, shape)):
                result.set(_unlinked(link))
                code.jump(done)
            with when(_is_small(dtype, shape) & cpython.ARRAY_HANDLER[found].eq(_mark())):
                _reshape(_unlinked(link), dtype, shape)
                result.set(found)
                code.jump(done)
        result.set(_resized_or_new(dtype, size, shape))
    return result.get()


def _is_small(dtype: np.dtype[Any], shape: Sequence[UOp]) -> UOp:
    """And not empty. The true size may be too large for a word."""
    size = word(dtype.itemsize)
    for length in shape:
        size = (size * code.unsigned(length).minimum(_LARGE + 1).cast(WORD)).minimum(_LARGE + 1)
    return (size > 0) & (size <= _LARGE)


def _reshape(pointer: UOp, dtype: np.dtype[Any], shape: Sequence[UOp]) -> None:
    strides = gapless_strides(dtype, shape, c_order(len(shape)))
    for member, values in ((cpython.ARRAY_SHAPE, shape), (cpython.ARRAY_STRIDES, strides)):
        for axis, value in enumerate(values):
            code.store(value, member[pointer], 8 * axis, OBJECTS)
    is_one_row = sum((word(each.ne(1)) for each in shape), start=NULL) <= 1
    flags = ARRAY_FLAGS[pointer]
    ARRAY_FLAGS[pointer] = code.choose(is_one_row, flags | cpython.F_ORDER, flags & ~cpython.F_ORDER)


def _marked(dtype: np.dtype[Any], size: UOp, shape: tuple[UOp, ...]) -> UOp:
    steps, octave = _rounded_up(size)
    capacity = steps << octave + 4 >> dtype.itemsize.bit_length() - 1
    with when((made := new(dtype, (capacity, *[ONE] * (len(shape) - 1)), ())).ne(0)), cpython.locked():
        cpython.decref(cpython.ARRAY_HANDLER[made])
        cpython.ARRAY_HANDLER[made] = cpython.increfed(_mark())
        _reshape(made, dtype, shape)
    return made


@routine("cold", a_word)
def _resized_or_new(dtype: np.dtype[Any], size: UOp, shape: tuple[UOp, ...]) -> UOp:
    result, idle = Slot(WORD), Slot(NULL)
    with code.block() as done:
        with code.block() as searching, _along(cpython.LIST_ITEMS[POOL.get()]) as (link, found):
            idle.set(idle.get() + (its_size := _bytes_of(found)))
            is_alike = (size > (its_size >> 1).maximum(_LARGE)) & (size < its_size * 9 >> 3)
            with when(_is_of_family(found, dtype, shape) & is_alike):
                result.set(_unlinked(link))
                code.jump(done, _resized(found, code.stacked(*shape), word(len(shape))).ne(0))
                _free(found)
                code.jump(searching)
        with when((idle.get() > _MOST_IDLE) | _HAS_OVERFLOWED.get().ne(0)):
            _free_all()
        result.set(_spare_or_new(dtype, size, shape))
    return result.get()


def _is_of_family(pointer: UOp, dtype: np.dtype[Any], shape: Sequence[UOp]) -> UOp:
    return cpython.ARRAY_DTYPE[pointer].eq(held(dtype)) & cpython.ARRAY_NDIM[pointer].eq(len(shape))


def _has_shape(pointer: UOp, shape: Sequence[UOp]) -> UOp:
    lengths = cpython.ARRAY_SHAPE[pointer]
    return code.all_of(*(code.load(WORD, lengths, 8 * axis, OBJECTS).eq(length) for axis, length in enumerate(shape)))


def _spare_or_new(dtype: np.dtype[Any], size: UOp, shape: tuple[UOp, ...]) -> UOp:
    """A loop asks for spares in the order in which it made them, so only a few are looked at."""
    result = Slot(NULL)
    with code.block() as done:
        with when(SPARES.get().ne(0)), when((count := cpython.SIZE[SPARES.get()]) > 0):
            cpython.SIZE[SPARES.get()] = count - 1
            eldest = code.load(WORD, last := cpython.LIST_ITEMS[SPARES.get()] + (count - 1) * 8, 0, OBJECTS)
            with code.counting(count.minimum(_FEW_SPARES)) as back:
                result.set(found := code.load(WORD, last - back * 8, 0, OBJECTS))
                with when(_is_of_family(found, dtype, shape)), when(_has_shape(found, shape)):
                    code.store(eldest, last - back * 8, 0, OBJECTS)
                    code.jump(done)
            _free(eldest)
        with when(_is_small(dtype, shape) & _mark().ne(held(None))):
            result.set(_marked(dtype, size, shape))
            code.jump(done)
        with code.either(size < recycling.SIZES.start) as (usual, huge):
            with usual:
                result.set(new(dtype, shape, ()))
            with huge, cpython.locked():
                given = cpython.increfed(held(dtype)), *map(cpython.new_int, (size, *shape))
                result.set(cpython.call_for_memory(_recycled, *given))
    return result.get()


def _recycled(dtype: np.dtype[Any], size: int, *shape: int) -> Any:
    return recycling.recycled_if_large(size, np.empty, shape, dtype)


def gather_spares() -> None:
    """Comes last in an exit, when all that lives is held by Python too."""
    kept, large = cpython.KEPT.get(), cpython.LIST_ITEMS[POOL.get()]
    cpython.api("PyList_SetSlice", SPARES.get(), 0, code.LENGTHS[1], NULL, result=INT)
    with code.counting(count := cpython.SIZE[kept]) as back:
        found = _at(place := cpython.LIST_ITEMS[kept] + (count - 1 - back) * 8)
        with when(_is_reusable(found)):
            code.store(cpython.increfed(held(None)), place, 0, OBJECTS)
            _keep_as_spare(found)
    with code.block(repeats=True) as emptying:
        code.jump(emptying, _at(large).eq(held(None)))
        _keep_as_spare(_unlinked(large))


def _keep_as_spare(pointer: UOp) -> None:
    """It takes over a reference, which must be the last."""
    with when(REFERENCES[pointer].eq(1)):
        cpython.api("PyList_Append", SPARES.get(), pointer, result=INT)
        cpython.clear_error()
    cpython.decref(pointer)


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
def new(dtype: np.dtype[Any], shape: tuple[UOp, ...], strides: tuple[UOp, ...]) -> UOp:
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
def _free_all() -> None:
    chains = cpython.LIST_ITEMS[POOL.get()]
    with cpython.locked(), code.counting(_CHAINS) as number:
        first = _at(link := chains + number * 8)
        with when(first.ne(held(None))):
            code.store(cpython.increfed(held(None)), link, 0, OBJECTS)
            cpython.decref(first)
    _CROWD.set(0)
    _HAS_OVERFLOWED.set(0)


def _bytes_of(pointer: UOp) -> UOp:
    length, stride = (code.load(WORD, m[pointer], 0, OBJECTS) for m in (cpython.ARRAY_SHAPE, cpython.ARRAY_STRIDES))
    return length * stride


@routine("inline")
def drop(pointer: UOp) -> None:
    """For the last reference to any object."""
    with code.block() as done:
        with when(_is_reusable(pointer)):
            with when((crowd := _CROWD.get()) < _CROWDED):
                ARRAY_BASE[pointer] = _at(link := _chain_for(size := _bytes_of(pointer)))
                code.store(pointer, link, 0, OBJECTS)
                _CROWD.set(crowd + _weight(size))
                code.jump(done)
            _HAS_OVERFLOWED.set(1)
        _free(pointer)


def _is_reusable(pointer: UOp) -> UOp:
    """Of any object, once it is dead."""
    answer, needed = Slot(FALSE), cpython.C_ORDER | cpython.OWNS_DATA | cpython.WRITABLE
    with code.block() as unfit:
        code.jump(unfit, ~cpython.is_a(pointer, np.ndarray))
        code.jump(unfit, (ARRAY_FLAGS[pointer] & needed).ne(needed) | cpython.ARRAY_NDIM[pointer].eq(0))
        answer.set((cpython.ARRAY_WEAK_REFERENCES[pointer] | ARRAY_BASE[pointer]).eq(0) & ~_has_odd_strides(pointer))
    return answer.get()


def _has_odd_strides(pointer: UOp) -> UOp:
    """An axis of length one may have any stride in C order, and whoever reuses the array counts on the usual ones."""
    is_odd, shape, strides = Slot(FALSE), cpython.ARRAY_SHAPE[pointer], cpython.ARRAY_STRIDES[pointer]
    with code.block() as done, code.counting(word(cpython.ARRAY_NDIM[pointer]), 1) as axis:
        length, stride = (code.load(WORD, each, axis * 8, OBJECTS) for each in (shape, strides))
        is_odd.set(differs := code.load(WORD, strides, axis * 8 - 8, OBJECTS).ne(length * stride))
        code.jump(done, differs)  # or LLVM would spend its time on vectors for a few axes
    return is_odd.get()
