"""Movement as index arithmetic: which element of its source each element of a view is.

An index may lie outside its array, where a PAD or an ASSIGN is going to pick something else.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache, reduce
from itertools import pairwise
from typing import NamedTuple

from nbtensor.ir import Ops, UOp, Window, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import Shape, row_major_strides

Index = tuple[UOp, ...]

ZERO = UOp.const(0)


@lru_cache(4096)
def offset_of(index: Index, strides: tuple[int, ...], start: int = 0) -> UOp:
    return Affine.sum(zip(index, strides, strict=True), start).node


@lru_cache(4096)
def through(view: UOp, index: Index) -> Index:
    """The index into the view's source."""
    shape, arg = view.src[0].shape, view.arg
    match view.op:
        case Ops.RESHAPE:
            return reshaped(index, view.shape, shape)
        case Ops.PERMUTE:
            return tuple(index[arg.index(axis)] for axis in range(len(shape)))
        case Ops.STRIDED:
            return _unravelled(offset_of(index, arg.strides, arg.offset), shape)
        case Ops.SHRINK:
            index = tuple(_shifted(at, begin) for at, (begin, _) in zip(index, arg, strict=True))
        case Ops.PAD:
            index = tuple(_shifted(at, -before) for at, (before, _) in zip(index, arg, strict=True))
        case Ops.FLIP:
            ends = zip(index, shape, arg, strict=True)
            index = tuple(offset_of((at,), (-1,), length - 1) if flipped else at for at, length, flipped in ends)
    return tuple(ZERO if length == 1 else at for at, length in zip(index, shape, strict=True))


def reshaped(index: Index, shape: Shape, new_shape: Shape) -> Index:
    """The same element in another shape. Runs of axes are matched up first, so that few divisions arise."""
    if shape == new_shape:
        return index
    axes = [(at, length) for at, length in zip(index, shape, strict=True) if length > 1]
    result: list[UOp] = []
    run: list[tuple[UOp, int]] = []
    for end in range(1, len(new_shape) + 1):
        wanted = new_shape[len(result) : end]
        while math.prod(length for _, length in run) < math.prod(wanted):
            run.append(axes.pop(0))
        lengths = tuple(length for _, length in run)
        if math.prod(lengths) == math.prod(wanted):
            result += _unravelled(offset_of(tuple(at for at, _ in run), row_major_strides(lengths)), wanted)
            run = []
    return tuple(result)


def _unravelled(offset: UOp, shape: Shape) -> Index:
    index, rest = [], Affine.of(offset)
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            index.append(ZERO)
        elif math.prod(shape[:axis]) == 1:
            index.append(rest.node)
        else:
            rest, remainder = divmod(rest, shape[axis])
            index.append(remainder.node)
    return tuple(reversed(index))


def _shifted(at: UOp, distance: int) -> UOp:
    return offset_of((at,), (1,), distance) if distance else at


def within(index: Index, spans: Iterable[tuple[int, int]]) -> UOp:
    """Whether the index lies in each half-open span."""
    pairs = list(zip(index, spans, strict=True))
    tests = [at > begin - 1 for at, (begin, _) in pairs if at.lowest < begin]
    tests += [at < end for at, (_, end) in pairs if at.highest >= end]
    return reduce(UOp.__and__, tests) if tests else UOp.const(True, dtypes.bool_)


class Box(NamedTuple):
    """A window that is a unit-step slice of each axis, once the array is seen in `shape`."""

    shape: Shape
    spans: tuple[tuple[int, int], ...]
    axes: tuple[int | None, ...]  # for each axis of the window, the one of `shape` that it runs along

    def position(self, index: Index) -> Index:
        """Where in the window an index into `shape` is."""
        return tuple(ZERO if axis is None else _shifted(index[axis], -self.spans[axis][0]) for axis in self.axes)

    def holds(self, index: Index) -> bool | None:
        """Whether an index into `shape` is in the window, or None if that varies."""
        axes = list(zip(index, self.spans, self.shape, strict=True))
        if any(at.highest < begin or at.lowest >= end for at, (begin, end), _ in axes):
            return False
        is_inside = (
            begin <= max(at.lowest, 0) and min(at.highest + 1, length) <= end for at, (begin, end), length in axes
        )
        return all(is_inside) or None


@lru_cache(4096)
def is_assigned(assign: UOp, index: Index) -> bool | None:
    """Whether an element of an ASSIGN is one of the new ones, or None if that varies."""
    box = box_of(assign.arg, assign.shape)
    return box and box.holds(reshaped(index, assign.shape, box.shape))


@lru_cache(1024)
def box_of(window: Window, shape: Shape) -> Box | None:
    steps = {stride for length, stride in zip(window.shape, window.strides, strict=True) if length > 1}
    pitches = sorted({math.prod(shape), *steps, 1}, reverse=True)
    if (box := _box_in(window, shape)) is not None:
        return box
    if pitches[-1] < 1 or any(outer % inner for outer, inner in pairwise(pitches)):
        return None
    return _box_in(window, tuple(outer // inner for outer, inner in pairwise(pitches)))


def _box_in(window: Window, shape: Shape) -> Box | None:
    strides = row_major_strides(shape)
    unused = {stride: axis for axis, stride in enumerate(strides) if shape[axis] > 1}
    starts = [window.offset // stride % length for stride, length in zip(strides, shape, strict=True)]
    spans = [(start, start + 1) for start in starts]
    axes: list[int | None] = []
    for length, stride in zip(window.shape, window.strides, strict=True):
        axes.append(axis := unused.pop(stride, None) if length > 1 else None)
        if axis is not None and starts[axis] + length <= shape[axis]:
            spans[axis] = starts[axis], starts[axis] + length
        elif length > 1:
            return None
    return Box(shape, tuple(spans), tuple(axes))
