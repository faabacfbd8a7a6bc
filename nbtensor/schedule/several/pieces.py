"""How a slice of a tensor node is made from slices of its sources."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbtensor.ir import Ops, UOp, Window
from nbtensor.ir.args import Shape, row_major_strides
from nbtensor.ir.ops import POINTWISE
from nbtensor.schedule.indexing import box_of

_KEEP_AXES = POINTWISE | {Ops.CONTIGUOUS, Ops.CONTIGUOUS_BACKWARD, Ops.DETACH, Ops.NOOP, Ops.REDUCE_AXIS}


class Cut(NamedTuple):
    """The slice `[begin, end)` of one axis."""

    axis: int
    begin: int
    end: int

    @staticmethod
    def whole(node: UOp) -> Cut:
        axis = next((axis for axis, length in enumerate(node.shape) if length > 1), 0)
        return Cut(axis, 0, node.shape[axis] if node.shape else 1)

    def of(self, shape: Shape) -> Shape:
        return tuple(self.end - self.begin if axis == self.axis else length for axis, length in enumerate(shape))

    def shifted(self, distance: int) -> Cut:
        return Cut(self.axis, self.begin + distance, self.end + distance)

    def clipped(self, begin: int, end: int) -> Cut | None:
        clipped = Cut(self.axis, max(self.begin, begin), min(self.end, end))
        return clipped if clipped.begin < clipped.end else None

    def is_contiguous_in(self, shape: Shape) -> bool:
        return math.prod(shape[: self.axis]) == 1 or self.of(shape) == shape

    def taken_from(self, value: UOp) -> UOp:
        return value.shrink(self[1:] if axis == self.axis else (0, length) for axis, length in enumerate(value.shape))


class Recipe(NamedTuple):
    needs: Sequence[tuple[UOp, Cut]]
    make: Callable[..., UOp]  # from one piece for each need


def recipe(node: UOp, cut: Cut) -> Recipe | None:
    """None if that slice cannot be had without computing the rest."""
    if node.op is Ops.CUSTOM_KERNEL or (node.op is Ops.SCAN_AXIS and node.arg[1] == cut.axis):
        return None
    if node.op is Ops.ASSIGN:
        return _assigned(node, cut)
    if not node.shape or (node.shape[cut.axis] == 1 and node.op not in (Ops.SHRINK, Ops.STRIDED)):
        return from_whole_sources(node, cut)
    if node.op in _KEEP_AXES or node.op is Ops.SCAN_AXIS:
        needs = [(source, cut if source.shape else Cut.whole(source)) for source in node.src]
        return Recipe(needs, lambda *pieces: node.with_src(pieces))
    return _moved(node, cut)


def from_whole_sources(node: UOp, cut: Cut) -> Recipe:
    return Recipe([(each, Cut.whole(each)) for each in node.src], lambda *src: cut.taken_from(node.with_src(src)))


def _moved(node: UOp, cut: Cut) -> Recipe:
    source, arg, axis, shape = node.src[0] if node.src else node, node.arg, cut.axis, cut.of(node.shape)
    match node.op:
        case Ops.IOTA:
            return Recipe([], lambda: UOp.iota(shape[0]) + cut.begin)
        case Ops.PERMUTE:
            return Recipe([(source, cut._replace(axis=arg[axis]))], lambda piece: piece.permute(arg))
        case Ops.EXPAND:
            return Recipe([(source, cut if source.shape[axis] > 1 else Cut.whole(source))], lambda x: x.expand(shape))
        case Ops.FLIP:
            mirrored = Cut(axis, source.shape[axis] - cut.end, source.shape[axis] - cut.begin)
            return Recipe([(source, mirrored if arg[axis] else cut)], lambda piece: piece.flip(arg))
        case Ops.SHRINK:
            spans = [(0, shape[axis]) if each == axis else span for each, span in enumerate(arg)]
            return Recipe([(source, cut.shifted(arg[axis][0]))], lambda piece: piece.shrink(spans))
        case Ops.PAD:
            return _padded(node, cut)
        case Ops.RESHAPE:
            return _reshaped(node, cut)
        case Ops.STRIDED:
            return _strided(node, cut)
        case Ops.GATHER:
            return _gathered(node, cut)
    return from_whole_sources(node, cut)


def _padded(node: UOp, cut: Cut) -> Recipe:
    source, wanted = node.src[0], cut.shifted(-node.arg[cut.axis][0])
    if (real := wanted.clipped(0, source.shape[cut.axis])) is None:
        return Recipe([], lambda: node.like(0).expand(cut.of(node.shape)))
    own = real.begin - wanted.begin, wanted.end - real.end
    widths = [own if axis == cut.axis else each for axis, each in enumerate(node.arg)]
    return Recipe([(source, real)], lambda piece: piece.pad(widths))


def _covering(source: UOp, rows: int, begin: int, end: int) -> tuple[Cut, int] | None:
    """With the source seen as so many rows: the slice that holds those columns of each, and the columns before it."""
    for axis, length in enumerate(source.shape):
        if length > 1 and math.prod(source.shape[:axis]) == rows:
            step = math.prod(source.shape[axis + 1 :])
            return Cut(axis, begin // step, -(-end // step)), begin // step * step
    return None


def _reshaped(node: UOp, cut: Cut) -> Recipe:
    rows, step = math.prod(node.shape[: cut.axis]), math.prod(node.shape[cut.axis + 1 :])
    columns = Cut(1, cut.begin * step, cut.end * step)
    if (found := _covering(node.src[0], rows, columns.begin, columns.end)) is None:
        return from_whole_sources(node, cut)

    def make(piece: UOp) -> UOp:
        table = piece.reshape((rows, piece.size // rows))
        return columns.shifted(-found[1]).taken_from(table).reshape(cut.of(node.shape))

    return Recipe([(node.src[0], found[0])], make)


def _strided(node: UOp, cut: Cut) -> Recipe:
    shape, strides, offset = node.arg
    window = Window(cut.of(shape), strides, offset + cut.begin * strides[cut.axis])
    if (found := _covering(node.src[0], 1, window.span[0], window.span[1] + 1)) is None:
        return from_whole_sources(node, cut)
    need, skipped = found
    return Recipe([(node.src[0], need)], lambda piece: piece.strided(window._replace(offset=window.offset - skipped)))


def _gathered(node: UOp, cut: Cut) -> Recipe:
    source, *indices = node.src
    rank = len(indices[0].shape)
    if cut.axis < rank:
        needs = [(source, Cut.whole(source)), *((index, cut) for index in indices)]
    else:
        own = cut._replace(axis=cut.axis - rank + len(indices))
        needs = [(source, own), *((index, Cut.whole(index)) for index in indices)]
    return Recipe(needs, lambda *pieces: node.with_src(pieces))


def _assigned(node: UOp, cut: Cut) -> Recipe | None:
    old, value = node.src
    if not node.shape or (box := box_of(node.arg, node.shape)) is None or box.shape != node.shape:
        return None
    if (hit := cut.clipped(*box.spans[cut.axis])) is None:
        return Recipe([(old, cut)], lambda piece: piece)
    strides = row_major_strides(cut.of(node.shape))
    corner = [hit.begin - cut.begin if axis == cut.axis else span[0] for axis, span in enumerate(box.spans)]
    shape, need = node.arg.shape, Cut.whole(value)
    if cut.axis in box.axes:
        part = hit.shifted(-box.spans[cut.axis][0])._replace(axis=box.axes.index(cut.axis))
        shape, need = part.of(shape), part if value.shape else need
    steps = tuple(0 if axis is None else strides[axis] for axis in box.axes)
    window = Window(shape, steps, sum(at * stride for at, stride in zip(corner, strides, strict=True)))
    return Recipe([(old, cut), (value, need)], lambda piece, new: piece.assign(window, new))
