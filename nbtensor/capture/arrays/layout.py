"""Between the values of arrays and the bytes that hold them: inputs, views, writes and stores.

Everything here is a function of shapes and nodes alone, so a repeated cell finds it all remembered.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.declined import UnfilledError
from nbtensor.ir import DType, UOp, Window
from nbtensor.ir.args import Shape, row_major_strides
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value, part_type
from nbtensor.table.windows import (
    inverse,
    is_packed,
    memory_order,
    repeats_elements,
    seen_through,
    written_through,
)

REMEMBERED = 4096  # the entries that each cache keeps
MOST_AXES = 16  # a miniature has up to two to this power elements


class Layout(NamedTuple):
    """How an array lies in the flat span of memory between its lowest and its highest byte."""

    window: Window  # in elements of the span
    lead: int  # the bytes from the start of the span to the array's first element
    nbytes: int
    part: DType
    is_complex: bool
    is_packed: bool  # it has no gaps, repeats or reversed axes

    def buffer(self, slot: int) -> UOp:
        return UOp.buffer(slot, self.nbytes // self.part.itemsize, self.part)


@lru_cache(REMEMBERED)
def layout_of(shape: Shape, byte_strides: tuple[int, ...], dtype: np.dtype[Any]) -> Layout:
    if 0 in shape:
        raise UnsupportedError("an array is empty", False)
    if len(shape) > MOST_AXES:
        raise UnsupportedError(f"an array has more than {MOST_AXES} axes")
    part, size = part_type(dtype), dtype.itemsize
    if any(stride % size for length, stride in zip(shape, byte_strides, strict=True) if length > 1):
        raise UnsupportedError("an array's strides are not whole elements")
    window = Window(shape, tuple(stride // size for stride in byte_strides))
    lowest, highest = window.span
    is_plain = lowest == 0 and is_packed(window)
    window = window._replace(offset=-lowest)
    return Layout(window, -lowest * size, (highest - lowest + 1) * size, part, dtype.kind == "c", is_plain)


@lru_cache(REMEMBERED)
def loaded(slot: int, shape: Shape, byte_strides: tuple[int, ...], dtype: np.dtype[Any]) -> Value:
    """The value of a filled array whose span is that buffer."""
    layout = layout_of(shape, byte_strides, dtype)
    buffer, window = layout.buffer(slot), layout.window
    if not layout.is_complex:
        return Value(seen_through(buffer, window), strides=window.strides)
    doubled = tuple(2 * stride for stride in window.strides)
    halves = (buffer.strided(Window(shape, doubled, 2 * window.offset + half)) for half in (0, 1))
    return Value(*halves, strides=window.strides)


@lru_cache(REMEMBERED)
def viewed(base: Value, offset: int, shape: Shape, byte_strides: tuple[int, ...], dtype: np.dtype[Any]) -> Value:
    """The value of a view that starts `offset` bytes into a packed array."""
    own = layout_of(shape, byte_strides, dtype)
    window, halves = _place(base, offset, shape, byte_strides, dtype)
    memory = base.permute(memory_order(base.strides))
    parts = (seen_through(memory.parts[half], window).bitcast(own.part) for half in halves)
    return Value(*parts, strides=own.window.strides)


@lru_cache(REMEMBERED)
def written(base: Value, offset: int, byte_strides: tuple[int, ...], value: Value) -> Value:
    """The next version of a packed array, after a view of it is given the value."""
    window, halves = _place(base, offset, value.shape, byte_strides, value.dtype)
    if repeats_elements(window):
        raise UnsupportedError("the target's elements overlap one another")
    order = memory_order(base.strides)
    parts = list(base.permute(order).parts)
    for half, part in zip(halves, value.parts, strict=True):
        parts[half] = written_through(parts[half], window, part.bitcast(parts[half].dtype))
    return Value(*(part.permute(inverse(order)) for part in parts), strides=base.strides)


@lru_cache(REMEMBERED)
def in_c_order(value: Value) -> Value:
    """The same elements, for an array in C order."""
    return value if value.strides == row_major_strides(value.shape) else Value(*value.parts)


def stored(value: Value) -> UOp:
    """One node whose row-major order is that of the packed array's memory."""
    memory = value.permute(memory_order(value.strides))
    if not value.is_complex:
        return memory.node
    real, imaginary = memory.reshape((*memory.shape, 1)).expand((*memory.shape, 2)).parts
    return UOp.iota(2).eq(0).expand(real.shape).where(real, imaginary)


def _place(
    base: Value, offset: int, shape: Shape, byte_strides: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[Window, tuple[int, ...]]:
    """A view's window on the elements of its base, and which of their parts it shows."""
    size, part = base.dtype.itemsize, base.parts[0].dtype
    start, within = divmod(offset, size)
    is_ragged = any(stride % size for length, stride in zip(shape, byte_strides, strict=True) if length > 1)
    window = Window(shape, tuple(stride // size for stride in byte_strides), start)
    if not is_ragged and dtype == base.dtype and not within:
        return window, tuple(range(len(base.parts)))
    is_number = dtype.kind in "iuf" and not part.is_bool
    if not is_ragged and is_number and dtype.itemsize == part.itemsize and within % part.itemsize == 0:
        return window, (within // part.itemsize,)
    raise UnfilledError
