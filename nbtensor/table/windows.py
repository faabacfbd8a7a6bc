"""Strided windows on memory, said with the plainest movement ops that can say them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nbtensor.ir import UOp, Window
from nbtensor.ir.args import Shape, row_major_strides


def memory_order(strides: Sequence[int]) -> tuple[int, ...]:
    """The axes, from the one that moves slowest through memory to the fastest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def packed_strides(shape: Shape, order: Sequence[int]) -> tuple[int, ...]:
    """The strides of an array without gaps whose axes lie in that order."""
    strides = row_major_strides(tuple(shape[axis] for axis in order))
    return tuple(strides[position] for position in inverse(order))


def repeats_elements(window: Window) -> bool:
    """Whether two positions may be the same element."""
    reach = 0
    for stride, length in sorted(zip(map(abs, window.strides), window.shape, strict=True)):
        if length > 1 and stride <= reach:
            return True
        reach += stride * (length - 1)
    return False


def is_packed(window: Window) -> bool:
    """Whether it touches each element of its span once."""
    lowest, highest = window.span
    return highest - lowest + 1 == math.prod(window.shape) and not repeats_elements(window)


def seen_through(memory: UOp, window: Window) -> UOp:
    """What the window shows of a node whose row-major order is the memory's."""
    shape, strides, _ = window
    moving = [axis for axis in memory_order(strides) if shape[axis] > 1 and strides[axis]]
    lengths = tuple(shape[axis] for axis in moving)
    piece = _piece(memory, lengths, tuple(abs(strides[axis]) for axis in moving), window.span[0])
    if piece is None:
        return memory.strided(window)
    ranked = piece.reshape(lengths).permute(inverse(moving))
    ranked = ranked.reshape(length if axis in moving else 1 for axis, length in enumerate(shape))
    return ranked.flip(_reversed_axes(window)).expand(shape)


def written_through(memory: UOp, window: Window, value: UOp) -> UOp:
    """The memory after the window is given the value. The window repeats no element."""
    if value.size < memory.size:
        return memory.assign(window, value)
    return value.flip(_reversed_axes(window)).permute(memory_order(window.strides)).reshape(memory.shape)


def _reversed_axes(window: Window) -> list[bool]:
    return [length > 1 and stride < 0 for length, stride in zip(window.shape, window.strides, strict=True)]


def _piece(memory: UOp, lengths: Shape, strides: tuple[int, ...], start: int) -> UOp | None:
    """A slice of each axis, or else one run of the flattened array, that holds just the wanted elements."""
    wanted, spans, rest = dict(zip(strides, lengths, strict=True)), [], start
    for length, stride in zip(memory.shape, row_major_strides(memory.shape), strict=True):
        first, rest = divmod(rest, stride)
        spans.append((first, min(length, first + (wanted.get(stride, 1) if length > 1 else 1))))
    size = math.prod(lengths)
    if math.prod(end - first for first, end in spans) == size:
        return memory.shrink(spans)
    if strides == row_major_strides(lengths):
        return memory.reshape([memory.size]).shrink([(start, start + size)])
    return None
