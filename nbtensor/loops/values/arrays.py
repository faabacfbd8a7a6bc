"""Arrays and their views. A view becomes an `ndarray` only when Python is to see it.

An array that a loop makes is a real one from the start. Its references are counted, and when the last goes it waits in
a small pool for the next array of its shape.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import BOOL, FALSE, INT, LENGTHS, NULL, TRUE, WORD, Slot, Word, routine, when, word
from nbtensor.loops.cpython import ARRAY_FLAGS, OBJECTS, REFERENCES, api, held
from nbtensor.loops.scope import here, require
from nbtensor.loops.values.base import COUNTED, Parts, Read, Require, Sizes, Value, part, references
from nbtensor.loops.values.known import Opaque
from nbtensor.loops.values.numbers import KINDS, Scalar

ELEMENTS = "elements"  # one region for all arrays, as any two may overlap
NUMERIC = "biufc"
TINY = 8  # lengths up to this are part of an array's kind
POOL = Word("pool")  # a list, with None in the free places
POOL_SIZE = 24
_LARGEST_POOLED = 1 << 20  # bytes


@dataclass(frozen=True)
class Array(Value):
    element: Scalar
    lengths: tuple[int | None, ...]  # those that are fixed
    is_dense: bool = True  # along its last axis
    is_writable: bool = True
    is_counted: bool = True
    owner: UOp = part()  # an ndarray that keeps the memory alive
    counted: UOp = part()  # the owner, or null if that lasts until the exit anyway
    is_whole: UOp = part(FALSE)  # it is the owner itself
    data: UOp = part()
    shape: tuple[UOp, ...] = part(())
    strides: tuple[UOp, ...] = part(())

    @property
    def family(self) -> Hashable:
        return Array, self.element, self.ndim

    @property
    def cls(self) -> type:
        return np.ndarray

    @property
    def ndim(self) -> int:
        return len(self.lengths)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.element.cls)

    @property
    def size(self) -> UOp:
        return code.product(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(':' if length is None else str(length) for length in self.lengths)}]"

    def view(self, offset: code.Int, shape: Sequence[UOp], strides: Sequence[UOp]) -> Array:
        is_dense = code.fixed(strides[-1]) == self.dtype.itemsize
        changes: dict[str, Any] = {"data": self.data + offset, "shape": tuple(shape), "strides": tuple(strides)}
        return replace(self, lengths=fixed_lengths(shape), is_dense=is_dense, is_whole=FALSE, **changes)

    def component(self, index: int) -> Array:
        """The real or the imaginary parts of a complex array."""
        return replace(self, element=KINDS[np.float64]).view(8 * index, self.shape, self.strides)

    def read(self, offset: code.Int) -> Scalar:
        element = self.element
        within = range(0, self.dtype.itemsize, element.dtype.itemsize)
        return replace(
            element, components=tuple(code.load(element.dtype, self.data, offset + n, ELEMENTS) for n in within)
        )

    def write(self, offset: code.Int, components: Sequence[UOp]) -> None:
        for index, component in enumerate(components):
            code.store(component, self.data, offset + index * component.dtype.itemsize, ELEMENTS)

    def parts(self) -> Parts:
        named = {"owner": self.owner, COUNTED: self.counted, "whole": self.is_whole, "data": self.data}
        yield from (((name,), each) for name, each in named.items())
        yield from ((("length", axis), each) for axis, each in enumerate(self.shape))
        yield from ((("stride", axis), each) for axis, each in enumerate(self.strides))

    def built(self, read: Read) -> Self:
        last = self.ndim - 1 if self.is_dense else None
        return replace(
            self,
            owner=read(("owner",), WORD),
            counted=read((COUNTED,), WORD) if self.is_counted else NULL,
            is_whole=read(("whole",), BOOL),
            data=read(("data",), WORD),
            shape=tuple(
                read(("length", axis), WORD) & LENGTHS[1] - 1 if length is None else word(length)
                for axis, length in enumerate(self.lengths)
            ),
            strides=tuple(
                word(self.dtype.itemsize) if axis == last else read(("stride", axis), WORD) for axis in range(self.ndim)
            ),
        )

    def joined(self, other: Array) -> Self:
        lengths = tuple(
            mine if mine == theirs else None for mine, theirs in zip(self.lengths, other.lengths, strict=True)
        )
        is_dense, is_writable = self.is_dense and other.is_dense, self.is_writable and other.is_writable
        return type(self)(self.element, lengths, is_dense, is_writable, self.is_counted or other.is_counted)

    def of_any_shape(self) -> Array:
        return replace(
            self, lengths=(None,) * (self.ndim - 1) + (1 if self.ndim > 1 and self.lengths[-1] == 1 else None,)
        )

    def erased(self) -> Value:
        return replace(self, lengths=(None,) * self.ndim, is_dense=False, is_writable=False)

    def lasting(self) -> Value:
        if self.is_counted and self.shape:
            _keep_if_counted(self.counted, self.size * self.dtype.itemsize)
        return replace(self, is_counted=False, counted=NULL)

    def counted_by_holder(self) -> Value:
        return replace(self, is_counted=True)

    def boxed(self) -> UOp:
        result = Slot(self.owner)
        cpython.increfed(self.owner)
        with when(~self.is_whole):
            flags = ARRAY_FLAGS[self.owner] & cpython.WRITABLE
            result.set(view := _new(self.dtype, self.shape, code.stacked(*self.strides), self.data, flags))
            with when(view.ne(0)):
                api("PyArray_SetBaseObject", view, self.owner, result=INT)
        return result.get()

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(cpython.is_a(pointer, np.ndarray))
        dtype, needed = cpython.ARRAY_DTYPE[pointer], cpython.ALIGNED | cpython.WRITABLE * self.is_writable
        require(cpython.DTYPE_TYPE[dtype].eq(held(self.element.cls)) & cpython.DTYPE_BYTE_ORDER[dtype].ne(ord(">")))
        require(cpython.ARRAY_NDIM[pointer].eq(self.ndim) & (ARRAY_FLAGS[pointer] & needed).eq(needed))
        shape, strides = (
            tuple(code.load(WORD, member[pointer], 8 * axis, OBJECTS) for axis in range(self.ndim))
            for member in (cpython.ARRAY_SHAPE, cpython.ARRAY_STRIDES)
        )
        for length, fixed in zip(shape, self.lengths, strict=True):
            require(TRUE if fixed is None else length.eq(fixed))
        require(strides[-1].eq(self.dtype.itemsize) if self.is_dense else TRUE)
        data = cpython.ARRAY_DATA[pointer]
        found = replace(self, owner=pointer, counted=pointer, is_whole=TRUE, data=data, shape=shape, strides=strides)
        return found if self.is_counted else replace(found, is_counted=True).lasting()

    def example(self, sizes: Sizes) -> Any:
        shape = [sizes.length if length is None else length for length in self.lengths]
        return (np.eye(shape[0], shape[1]) * len(shape) + 1 if self.ndim == 2 else np.ones(shape)).astype(self.dtype)


def fixed_lengths(shape: Sequence[UOp]) -> tuple[int | None, ...]:
    return tuple(code.fixed(length) if length.highest <= TINY else None for length in shape)


def c_strides(dtype: np.dtype[Any], shape: Sequence[UOp]) -> tuple[UOp, ...]:
    strides = [word(dtype.itemsize)]
    for length in reversed(shape[1:]):
        strides.insert(0, code.times(strides[0], length))
    return tuple(strides)


def new_array(dtype: np.dtype[Any], shape: Sequence[UOp]) -> Array:
    """An unfilled one in C order, which lives at least until the end of the statement."""
    here().checks.settle()
    pointer = _pooled_or_new(dtype, *shape)
    require(pointer.ne(0))
    here().own(pointer)
    here().note_array_work()
    array = Array(KINDS[dtype.type], fixed_lengths(shape), owner=pointer, counted=pointer, is_whole=TRUE)
    return replace(array, data=cpython.ARRAY_DATA[pointer], shape=tuple(shape), strides=c_strides(dtype, shape))


def _new(dtype: np.dtype[Any], shape: Sequence[UOp], strides: UOp, data: UOp, flags: UOp) -> UOp:
    arguments = UOp.const(len(shape), INT), code.stacked(*shape), strides, data, flags, NULL
    return api("PyArray_NewFromDescr", held(np.ndarray), cpython.increfed(held(dtype)), *arguments)


@routine("apart", code.a_word)
def _pooled_or_new(dtype: np.dtype[Any], *shape: UOp) -> UOp:
    result, pool, none = Slot(WORD), cpython.LIST_ITEMS[POOL.get()], held(None)
    with code.block() as done:
        with code.counting(_POOLED.get()) as back:
            last = _POOLED.get() - 1
            found = code.load(WORD, pool, (last - back) * 8, OBJECTS)
            with when(cpython.ARRAY_DTYPE[found].eq(held(dtype)) & cpython.ARRAY_NDIM[found].eq(len(shape))):
                lengths = cpython.ARRAY_SHAPE[found]
                same = (code.load(WORD, lengths, 8 * axis, OBJECTS).eq(length) for axis, length in enumerate(shape))
                with when(code.all_of(*same)):
                    code.store(code.load(WORD, pool, last * 8, OBJECTS), pool, (last - back) * 8, OBJECTS)
                    code.store(none, pool, last * 8, OBJECTS)  # with the reference that it had before
                    _POOLED.set(last)
                    result.set(found)
                    code.jump(done)
        result.set(made := _new(dtype, shape, NULL, NULL, UOp.const(0, INT)))
        with when(made.eq(0)):
            cpython.clear_error()
    return result.get()


_POOLED, _EVICTED = Word("pooled"), Word("evicted")


@routine("inline")
def _drop(pointer: UOp) -> None:
    """For the last reference to any object."""
    with code.block() as done:
        with code.block() as unfit:
            code.jump(unfit, ~cpython.is_a(pointer, np.ndarray))
            needed = cpython.C_ORDER | cpython.OWNS_DATA | cpython.WRITABLE
            code.jump(unfit, (ARRAY_FLAGS[pointer] & needed).ne(needed) | cpython.ARRAY_NDIM[pointer].eq(0))
            length, stride = (
                code.load(WORD, m[pointer], 0, OBJECTS) for m in (cpython.ARRAY_SHAPE, cpython.ARRAY_STRIDES)
            )
            is_seen = cpython.ARRAY_WEAK_REFERENCES[pointer].ne(0)
            code.jump(unfit, is_seen | (length * stride > _LARGEST_POOLED) | _has_odd_strides(pointer))
            pool, count = cpython.LIST_ITEMS[POOL.get()], _POOLED.get()
            with code.either(count < POOL_SIZE) as (has_room, is_full):
                with has_room:
                    code.store(pointer, pool, count * 8, OBJECTS)
                    _POOLED.set(count + 1)
                with is_full:
                    _EVICTED.set(turn := (_EVICTED.get() + 1) & 15)
                    oldest = code.load(WORD, pool, turn * 8, OBJECTS)
                    code.store(pointer, pool, turn * 8, OBJECTS)
                    cpython.decref(oldest)
            code.jump(done)
        cpython.decref(pointer)


def _has_odd_strides(pointer: UOp) -> UOp:
    """An axis of length one may have any stride in C order, and whoever reuses the array counts on the usual ones."""
    is_odd, shape, strides = Slot(FALSE), cpython.ARRAY_SHAPE[pointer], cpython.ARRAY_STRIDES[pointer]
    with code.counting(word(cpython.ARRAY_NDIM[pointer]), 1) as axis:
        length, stride = (code.load(WORD, each, axis * 8, OBJECTS) for each in (shape, strides))
        is_odd.set(is_odd.get() | code.load(WORD, strides, axis * 8 - 8, OBJECTS).ne(length * stride))
    return is_odd.get()


@routine("apart", code.nothing)
def release_reference(pointer: UOp) -> None:
    with when(pointer.ne(0)):
        count = REFERENCES[pointer]
        with code.either(count.eq(1)) as (is_last, is_shared):
            with is_last:
                _drop(pointer)
            with is_shared, when(count > 0):  # or it is immortal
                REFERENCES[pointer] = count - 1


@routine("hot")
def _retain_reference(pointer: UOp) -> None:
    with when(pointer.ne(0)):
        REFERENCES[pointer] = REFERENCES[pointer] + 1


@routine("cold", code.nothing)
def _keep_if_counted(pointer: UOp, size: UOp) -> None:
    with when(pointer.ne(0)):
        cpython.keep(pointer, size)


def retain(value: Value) -> None:
    for pointer in references(value):
        _retain_reference(pointer)


def release(value: Value) -> None:
    for pointer in references(value):
        release_reference(pointer)


@dataclass(frozen=True)
class OtherArray(Opaque):
    """An array of numbers that only NumPy can work on, such as one with no axes."""

    of: type = np.ndarray

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(cpython.is_a(pointer, np.ndarray))
        letter = cpython.DTYPE_KIND[cpython.ARRAY_DTYPE[pointer]]
        require(code.any_of(*(letter.eq(ord(each)) for each in NUMERIC)))
        return super().unboxed(pointer, require)

    def example(self, sizes: Sizes) -> Any:
        return np.array(1.0)

    @property
    def is_inert(self) -> bool:
        return True
