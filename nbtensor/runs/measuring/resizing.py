"""The same graph on arrays of another size: every axis of one length gets another.

In: a tensor graph. Out: one that does the same kind of work. Its values are good for timing, and no more: a mean
still divides by the old count.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from nbtensor.ir import Ops, UOp, Window
from nbtensor.ir.args import Shape, row_major_strides
from nbtensor.ir.verify import Stage, verify

MOST_MARGIN = 32


class Stretch(NamedTuple):
    old: int
    new: int

    @property
    def margin(self) -> int:
        """A length this near to the old one is that length, less a stencil's edge or plus some padding."""
        return min(self.old // 4, MOST_MARGIN)

    def length(self, length: int) -> int:
        if abs(length - self.old) <= self.margin:
            return length - self.old + self.new
        return self.new * self.length(length // self.old) if length % self.old == 0 and length > self.old else length

    def shape(self, shape: Sequence[int]) -> Shape:
        return tuple(map(self.length, shape))

    def position(self, at: int, old: int, new: int) -> int:
        """Along an axis, places near an end keep their distance from it."""
        if old == new or at <= min(self.margin, old // 2):
            return at
        return new - (old - at) if old - at <= self.margin else at * new // old


def resized(graph: UOp, stretch: Stretch) -> dict[UOp, UOp]:
    """The new node for each old one. Raises ValueError if the graph's shapes are too entangled to follow."""
    direct: dict[UOp, UOp] = {}
    for node in graph.toposort():
        direct[node] = _on_whole_buffer(node.with_src(direct[source] for source in node.src))
    new = _resized(direct[graph], stretch)
    return {node: new[twin] for node, twin in direct.items() if twin in new}


def _on_whole_buffer(node: UOp) -> UOp:
    """A window on a stretch of a buffer says nothing of the array's rows until its offset counts from the start."""
    if node.op is Ops.STRIDED and (span := node.src[0]).op is Ops.SHRINK and span.src[0].op is Ops.BUFFER:
        return span.src[0].strided(node.arg._replace(offset=node.arg.offset + span.arg[0][0]))
    return node


def _resized(graph: UOp, stretch: Stretch) -> dict[UOp, UOp]:
    order, new = graph.toposort(), dict[UOp, UOp]()
    sizes: dict[UOp, int] = {}
    for node in order:
        if node.src and node.src[0].op is Ops.BUFFER and node.op in (Ops.RESHAPE, Ops.STRIDED):
            window = _window(node.arg, stretch, (node.src[0].size,), None) if node.op is Ops.STRIDED else None
            size = window.span[1] + 1 if window else math.prod(stretch.shape(node.shape))
            sizes[node.src[0]] = max(size, sizes.get(node.src[0], 0))
    read = {source for node in order for source in (node.src[1:] if node.op is Ops.STORE else node.src)}
    for node in order:
        src = [new[source] for source in node.src]
        if node.op is Ops.BUFFER:
            new[node] = node.replace(arg=sizes.get(node) or stretch.length(node.size))
        elif node.op is Ops.STORE and node.src[0] not in read:
            new[node.src[0]] = src[0].replace(arg=src[1].size)
            new[node] = new[node.src[0]].store(src[1])
        else:
            new[node] = node.replace(src=src, arg=_argument(node, src, stretch))
        if min(new[node].shape, default=1) < 1:
            raise ValueError("an axis vanishes")
    verify(new[graph], Stage.TENSOR)
    return new


def _argument(node: UOp, src: Sequence[UOp], stretch: Stretch) -> object:
    match node.op:
        case Ops.CONST if node.dtype.kind == "i" and node.arg == stretch.old and stretch.new <= node.dtype.limits[1]:
            return stretch.new
        case Ops.IOTA:
            return stretch.length(node.arg)
        case Ops.EXPAND:
            return tuple(
                own if own > 1 else stretch.length(wide) for own, wide in zip(src[0].shape, node.arg, strict=True)
            )
        case Ops.RESHAPE:
            return _reshaped(node.src[0].shape, src[0].shape, node.arg, stretch)
        case Ops.SHRINK:
            axes = zip(node.arg, node.src[0].shape, src[0].shape, strict=True)
            return tuple(tuple(stretch.position(at, old, new) for at in span) for span, old, new in axes)
        case Ops.STRIDED | Ops.ASSIGN:
            window = _window(node.arg, stretch, node.src[0].shape, src[0].shape if len(src[0].shape) > 1 else None)
            if window.span[0] < 0 or window.span[1] >= src[0].size:
                raise ValueError("a window leaves its array")
            return window
        case Ops.CUSTOM_KERNEL:
            raise ValueError("a kernel that was written by hand has its sizes built in")
    return node.arg


def _reshaped(old_source: Shape, new_source: Shape, shape: Shape, stretch: Stretch) -> Shape:
    """Axes that only pass through keep the source's lengths, and so does one that takes in several."""
    result, sources = [], iter(zip(old_source, new_source, strict=True))
    old = new = 1
    for length in shape:
        while old % length:
            old, new = (left * more for left, more in zip((old, new), next(sources), strict=True))
        result.append(new if old == length > 1 else stretch.length(length))
        old, new = old // length, max(new // result[-1], 1)
    return tuple(result)


def _window(window: Window, stretch: Stretch, old: Shape, new: Shape | None) -> Window:
    """Offsets are taken apart by the array's axes, or by the window's own rows where the array is flat."""
    if new is None:
        rows = [stride for stride in map(abs, window.strides) if stride >= stretch.old]
        if not rows and len(window.strides) > 1 and (longest := max(map(abs, window.strides))) > 1:
            rows = [longest]
        old = (-(-math.prod(old) // min(rows)), min(rows)) if rows else (math.prod(old),)
        new = stretch.shape(old)

    def moved(offset: int) -> int:
        rest, total = abs(offset), 0
        for before, after, *lengths in zip(row_major_strides(old), row_major_strides(new), old, new, strict=True):
            at, rest = divmod(rest, before)
            total += stretch.position(at, *lengths) * after
        return total if offset >= 0 else -total

    return Window(stretch.shape(window.shape), tuple(map(moved, window.strides)), moved(window.offset))
