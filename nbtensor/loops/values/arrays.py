"""Arrays and their views. A view becomes an `ndarray` only when Python is to see it."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nbtensor.capture.arrays.memory import is_freely_writable
from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import BOOL, FALSE, INT, LENGTHS, NULL, TRUE, WORD, Slot, all_of, when, word
from nbtensor.loops.cpython import ARRAY_FLAGS, OBJECTS, api, held
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.values.base import COUNTED, Parts, Read, Require, Sizes, Value, join, part
from nbtensor.loops.values.known import Opaque
from nbtensor.loops.values.numbers import KINDS, Scalar

ELEMENTS = "elements"  # one region for all arrays, as any two may overlap
NUMERIC = "biufc"
TINY = 8  # lengths up to this are part of an array's kind
ONE = word(1)
ARRAY_ROOM = code.Word("array room")  # bytes that may be kept before an exit, which frees them while they are cached
_FEW_HOLDERS = 4  # references, of variables and statements too

Shape = tuple[UOp, ...]
Order = tuple[int, ...]  # axes, from the outermost in memory to the innermost


@dataclass(frozen=True)
class Array(Value):
    """With an order, a step along each axis passes all that the inner ones span, so no two elements share memory."""

    element: Scalar
    lengths: tuple[int | None, ...]  # those that are fixed
    order: Order | None
    gapless: int  # how many of its innermost axes have no gaps
    is_writable: bool = True
    is_counted: bool = True
    ranks: tuple[int, ...] = ()  # if it overlaps itself, as windows do: a guess at each stride's rank, the longest 0
    owner: UOp = part()  # an ndarray that keeps the memory alive
    counted: UOp = part()  # the owner, or null if that lasts until the exit anyway
    is_whole: UOp = part(FALSE)  # it is the owner itself
    data: UOp = part()
    shape: Shape = part(())
    strides: Shape = part(())

    @property
    def family(self) -> Hashable:
        """A variable may hold arrays of two orders, as after `u = u.T`. Each then has code of its own."""
        return Array, self.element, self.ndim, self.axes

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

    @property
    def axes(self) -> Order:
        return self.order or c_order(self.ndim)

    @property
    def is_gapless(self) -> bool:
        return self.gapless == self.ndim

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(':' if length is None else str(length) for length in self.lengths)}]"

    def laid_out(self, data: UOp, shape: Sequence[UOp], strides: Sequence[UOp], order: Order | None) -> Array:
        """Other elements of the same owner."""
        lengths, order = fixed_lengths(shape), order and settled_order(order, shape)
        gapless, axes = 0, order or c_order(len(shape))
        tight = gapless_strides(self.dtype, shape, axes)
        while gapless < len(axes) and (lengths[axis := axes[~gapless]] == 1 or strides[axis] is tight[axis]):
            gapless += 1
        changes: dict[str, Any] = {"data": data, "shape": tuple(shape), "strides": tuple(strides), "is_whole": FALSE}
        order = axes if gapless == len(axes) else order
        return replace(self, lengths=lengths, order=order, gapless=gapless, ranks=(), **changes)

    def with_ranks_from(self, parent: Array, sources: Sequence[int | None]) -> Array:
        """The sources say along which of the parent's axes each of its own runs."""
        known = parent.ranks or ranked(parent.axes)
        return self if self.order else replace(self, ranks=_ranks_of([known[each or 0] for each in sources]))

    def view(
        self, offset: code.Int, shape: Sequence[UOp], strides: Sequence[UOp], sources: Sequence[int | None] = ()
    ) -> Array:
        """The sources say along which of our axes each of its own runs. By default they are our last ones."""
        sources = sources or range(self.ndim - len(shape), self.ndim)
        order = ranked(self.axes.index(source) if source in self.axes else -1 for source in sources)
        data = self.data if code.fixed(word(offset)) == 0 else self.data + offset
        view = self.laid_out(data, shape, strides, self.order and order)
        return view.with_ranks_from(self, sources) if self.ranks else view

    def permuted(self, sources: Sequence[int | None]) -> Array:
        """None adds an axis of length one, and an axis that is left out stays at its first index."""
        shape = [ONE if source is None else self.shape[source] for source in sources]
        return self.view(0, shape, [NULL if source is None else self.strides[source] for source in sources], sources)

    def part_of(self, axis: int, first: code.Int, count: code.Int) -> Array:
        shape = [*self.shape[:axis], word(count), *self.shape[axis + 1 :]]
        return self.view(code.times(word(first), self.strides[axis]), shape, self.strides)

    def reshaped(self, shape: Sequence[UOp], order: Order = ()) -> Array:
        """For one that has no gaps."""
        order = order or c_order(len(shape))
        return self.laid_out(self.data, shape, gapless_strides(self.dtype, shape, order), order)

    def component(self, index: int) -> Array:
        """The real or the imaginary parts of a complex array."""
        real = KINDS[self.element.dtype.numpy.type]
        return replace(self, element=real).view(self.element.offsets[index], self.shape, self.strides)

    def read(self, offset: code.Int) -> Scalar:
        element = self.element
        code.module().array_reads += 1
        loaded = (code.load(element.dtype, self.data, offset + each, ELEMENTS) for each in element.offsets)
        return replace(element, components=tuple(loaded))

    def expect_store(self) -> None:
        """Comes before the user's code changes any of its elements."""
        if not self.is_writable:
            raise UnsupportedError("this store")
        code.module().stored_to.append(self.owner)

    def write(self, offset: code.Int, components: Sequence[UOp]) -> None:
        for index, component in enumerate(components):
            code.store(component, self.data, offset + index * component.dtype.itemsize, ELEMENTS)

    def parts(self) -> Parts:
        named = {"owner": self.owner, COUNTED: self.counted, "whole": self.is_whole, "data": self.data}
        yield from (((name,), each) for name, each in named.items())
        yield from ((("length", axis), each) for axis, each in enumerate(self.shape))
        yield from ((("stride", axis), each) for axis, each in enumerate(self.strides))

    def built(self, read: Read) -> Self:
        shape = tuple(
            read(("length", axis), WORD) & LENGTHS[1] - 1 if length is None else word(length)
            for axis, length in enumerate(self.lengths)
        )
        tight, loose = gapless_strides(self.dtype, shape, self.axes), self.axes[: self.ndim - self.gapless]
        return replace(
            self,
            owner=read(("owner",), WORD),
            counted=read((COUNTED,), WORD) if self.is_counted else NULL,
            is_whole=read(("whole",), BOOL),
            data=read(("data",), WORD),
            shape=shape,
            strides=tuple(read(("stride", axis), WORD) if axis in loose else tight[axis] for axis in range(self.ndim)),
        )

    def joined(self, other: Array) -> Self:
        lengths = tuple(
            mine if mine == theirs else None for mine, theirs in zip(self.lengths, other.lengths, strict=True)
        )
        return type(self)(
            self.element,
            lengths,
            self.order if self.order == other.order else None,
            min(self.gapless, other.gapless) if self.axes == other.axes else 0,
            self.is_writable and other.is_writable,
            self.is_counted or other.is_counted,
            self.ranks if self.ranks == other.ranks else (),
        )

    def of_any_shape(self) -> Array:
        return replace(self, lengths=tuple(1 if length == 1 and self.ndim > 1 else None for length in self.lengths))

    def erased(self) -> Value:
        order = None if self.axes == c_order(self.ndim) else self.order
        return replace(self, lengths=(None,) * self.ndim, order=order, gapless=0, is_writable=False, ranks=())

    def lasting(self) -> Value:
        if self.is_counted and self.shape:
            keep_if_counted(self.counted, self.size * self.dtype.itemsize)
        return replace(self, is_counted=False, counted=NULL)

    def counted_by_holder(self) -> Value:
        return replace(self, is_counted=True)

    def boxed(self) -> UOp:
        result = Slot(self.owner)
        cpython.increfed(self.owner)
        with when(~self.is_whole):
            flags = ARRAY_FLAGS[self.owner] & cpython.WRITABLE
            result.set(view := new_ndarray(self.dtype, self.shape, code.stacked(*self.strides), self.data, flags))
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
        require(all_of(*(n.eq(fixed) for n, fixed in zip(shape, self.lengths, strict=True) if fixed is not None)))
        data = cpython.ARRAY_DATA[pointer]
        found = replace(self, owner=pointer, counted=pointer, is_whole=TRUE, data=data, shape=shape, strides=strides)
        require(found.size.eq(0) | found.keeps_its_layout())
        return found if self.is_counted else replace(found, is_counted=True).lasting()

    def keeps_its_layout(self) -> UOp:
        conditions, span = [], word(self.dtype.itemsize)
        for depth, axis in enumerate(reversed(self.axes)):
            length, stride = self.shape[axis], self.strides[axis]
            if depth < self.gapless or self.order:
                conditions.append(
                    length.eq(1) | (stride.eq(span) if depth < self.gapless else distance(stride) >= span)
                )
            span += (length - 1) * distance(stride)
        return all_of(*conditions)

    def example(self, sizes: Sizes) -> Any:
        shape = [sizes.length if length is None else length for length in self.lengths]
        values = np.eye(shape[0], shape[1]) * len(shape) + 1 if self.ndim == 2 else np.ones(shape)
        values = values.transpose(self.axes).astype(self.dtype, order="C").transpose(ranked(self.axes))
        values.flags.writeable = self.is_writable
        return values


def layout_of(array: Any) -> tuple[Order | None, int]:
    """The order and the gapless axes of a real array."""
    if array.flags.c_contiguous:
        return c_order(array.ndim), array.ndim
    order = settled_order(ranked(-abs(stride) for stride in array.strides), [*map(word, array.shape)])
    gapless, span = 0, array.itemsize
    for depth, axis in enumerate(reversed(order)):
        length, stride = array.shape[axis], array.strides[axis]
        if length > 1 and abs(stride) < span:
            return None, int(array.strides[-1] == array.itemsize)
        gapless += gapless == depth and (length == 1 or stride == span)
        span += (length - 1) * abs(stride)
    return order, gapless


def ranks_of(array: Any) -> tuple[int, ...]:
    """For a real array."""
    is_overlapping = layout_of(array)[0] is None and all(array.strides)
    return _ranks_of([-abs(stride) for stride in array.strides]) if is_overlapping else ()


def _ranks_of(keys: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(sorted({*keys}).index, keys))


def miniature(array: Any) -> Any:
    """A small array of the same kind."""
    shape = [min(length, TINY + 1) for length in array.shape]
    order, gapless = layout_of(array)
    strides, span = [0] * array.ndim, array.itemsize
    for depth, axis in enumerate(reversed(order or c_order(array.ndim))):
        strides[axis] = span if depth < gapless else 2 * span * bool(order)
        span = max(span, strides[axis] * shape[axis])
    if ranks := ranks_of(array):
        strides = [array.itemsize * (max(ranks) - rank + 2 - gapless) for rank in ranks]
        span = sum(map(operator.mul, strides, shape))
    small: Any = np.ndarray(shape, array.dtype, np.zeros(span // max(array.itemsize, 1) + 1, array.dtype), 0, strides)
    small.flags.writeable = is_freely_writable(array)
    return small


def of_any_order(kind: Value) -> Value:
    """If arrays of many axes have come in two orders, more are likely, and each would need code of its own."""
    orders = {each.axes for each in kind.options if isinstance(each, Array) and each.ndim > 2}
    if len(orders) == len(set(map(len, orders))):
        return kind
    return join(*(replace(each, order=None, gapless=0) if isinstance(each, Array) else each for each in kind.options))


def c_order(ndim: int) -> Order:
    return tuple(range(ndim))


def ranked(keys: Iterable[int]) -> Order:
    """The positions of the keys, that of the lowest first."""
    return tuple(position for _, position in sorted((key, position) for position, key in enumerate(keys)))


def settled_order(order: Order, shape: Sequence[UOp]) -> Order:
    """An axis of length one could be anywhere, so it is put where C has it."""
    longer = (axis for axis in order if code.fixed(shape[axis]) != 1)
    return tuple(axis if code.fixed(length) == 1 else next(longer) for axis, length in enumerate(shape))


def fixed_lengths(shape: Sequence[UOp]) -> tuple[int | None, ...]:
    return tuple(code.fixed(length) if length.highest <= TINY else None for length in shape)


def gapless_strides(dtype: np.dtype[Any], shape: Sequence[UOp], order: Order) -> Shape:
    strides, span = {}, word(dtype.itemsize)
    for axis in reversed(order):
        strides[axis], span = span, code.times(span, shape[axis])
    return tuple(strides[axis] for axis in range(len(shape)))


def distance(stride: UOp) -> UOp:
    return stride if stride.lowest >= 0 else stride.maximum(-stride)


def new_ndarray(dtype: np.dtype[Any], shape: Sequence[UOp], strides: UOp, data: UOp, flags: UOp) -> UOp:
    arguments = UOp.const(len(shape), INT), code.stacked(*shape), strides, data, flags, NULL
    return api("PyArray_NewFromDescr", held(np.ndarray), cpython.increfed(held(dtype)), *arguments)


def bytes_kept(owner: UOp, size: UOp) -> UOp:
    """By a view of that size. The first few to hold their owner answer for all of it."""
    most, is_first = Slot(size), cpython.REFERENCES[owner] <= _FEW_HOLDERS
    with when(is_first & (ARRAY_FLAGS[owner] & cpython.OWNS_DATA).ne(0)):
        shape, strides = cpython.ARRAY_SHAPE[owner], cpython.ARRAY_STRIDES[owner]
        with code.counting(word(cpython.ARRAY_NDIM[owner])) as axis:
            length, stride = (code.load(WORD, each, axis * 8, OBJECTS) for each in (shape, strides))
            most.set(most.get().maximum(length * stride))
    return most.get()


@routine("cold", nothing)
def keep_if_counted(pointer: UOp, size: UOp) -> None:
    with when(pointer.ne(0)), cpython.locked():
        cpython.keep(pointer, size := bytes_kept(pointer, size))
        ARRAY_ROOM.set(left := ARRAY_ROOM.get() - size)
        with when(left < 0):
            cpython.IS_DUE.set(1)


@dataclass(frozen=True)
class OtherArray(Opaque):
    """An array of numbers that only NumPy can work on, such as one with no axes."""

    of: type = np.ndarray
    scalar: type = np.float64
    ndim: int = 0

    @property
    def family(self) -> Hashable:
        return OtherArray, self.scalar, self.ndim

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(cpython.is_a(pointer, np.ndarray))
        scalar = cpython.DTYPE_TYPE[cpython.ARRAY_DTYPE[pointer]]
        require(scalar.eq(held(self.scalar)) & cpython.ARRAY_NDIM[pointer].eq(self.ndim))
        return super().unboxed(pointer, require)

    def __str__(self) -> str:
        return f"{np.dtype(self.scalar)}[{', '.join('?' * self.ndim)}]"

    def example(self, sizes: Sizes) -> Any:
        return np.ones([sizes.length] * self.ndim, self.scalar)

    @property
    def is_inert(self) -> bool:
        return True
