"""Lay out level by level the arrays that a loop goes through in that way, as a solver for the columns of a grid does.

In: a tensor graph. Out: the same values. Where `a[..., k]` is read or written for most k, `a` is transposed once, so
that each of those slices is one stretch of memory, and not one element in every cache line.
"""

from __future__ import annotations

import math
from collections import defaultdict

from nbtensor.ir import Ops, UOp, Window
from nbtensor.ir.args import row_major_strides
from nbtensor.ir.rewrite import rebuild
from nbtensor.schedule.components import MOST_COMPONENTS
from nbtensor.schedule.indexing import box_of

SMALLEST_LEVEL = 1024  # elements
LONGEST_RUN = 4  # elements of a level that lie side by side; more make good use of a cache line


def with_levels_outermost(graph: UOp) -> UOp:
    origins: dict[tuple[UOp, int], UOp] = {}  # for a version of an array, what it was before its levels were written
    levels: defaultdict[tuple[UOp, int], set[int]] = defaultdict(set)
    sweeps: dict[UOp, tuple[UOp, int]] = {}
    for node in graph.toposort():
        if (found := _level_of(node)) is not None:
            axis, level = found
            sweeps[node] = origins.get((node.src[0], axis), node.src[0]), axis
            levels[sweeps[node]].add(level)
            if node.op is Ops.ASSIGN:
                origins[node, axis] = sweeps[node][0]
    axes = {node: axis for node, (array, axis) in sweeps.items() if 2 * len(levels[array, axis]) > array.shape[axis]}

    def build(node: UOp, src: list[UOp]) -> UOp:
        if (axis := axes.get(node)) is None:
            return node.with_src(src)
        order = (axis, *range(axis), *range(axis + 1, len(src[0].shape)))
        back = [order.index(each) for each in range(len(order))]
        array = _transposed(src[0], order) if node.src[0] is sweeps[node][0] else src[0].permute(order)
        if node.op is Ops.SHRINK:
            return array.permute(back).shrink(node.arg)
        return array.assign(_window_in(node, back), src[1]).permute(back)

    return rebuild(graph, build) if axes else graph


def _transposed(array: UOp, order: tuple[int, ...]) -> UOp:
    """It is stored as it is first, or each array of its formula would be transposed."""
    if array.op is Ops.EXPAND:
        return array.permute(order)
    is_stored = (array.src[0] if array.op is Ops.RESHAPE else array).op is Ops.BUFFER
    return (array if is_stored else array.contiguous()).permute(order).contiguous()


def _level_of(node: UOp) -> tuple[int, int] | None:
    """The inner axis and the position along it, if the node reads or writes just one."""
    if node.op not in (Ops.SHRINK, Ops.ASSIGN):
        return None
    shape, spans = node.src[0].shape, node.arg
    if node.op is Ops.ASSIGN:
        spans = box.spans if (box := box_of(node.arg, shape)) and box.shape == shape else ()
    size = math.prod(end - begin for begin, end in spans)
    for axis, (begin, end) in enumerate(spans):
        is_inner = shape[axis] > MOST_COMPONENTS and math.prod(shape[axis + 1 :]) <= LONGEST_RUN
        if is_inner and end - begin == 1 and size >= SMALLEST_LEVEL and 2 * size * shape[axis] >= math.prod(shape):
            return axis, begin
    return None


def _window_in(assign: UOp, back: list[int]) -> Window:
    """The same elements of the transposed array, in which each axis has moved to the place given by `back`."""
    box = box_of(assign.arg, assign.shape)
    assert box is not None
    moved = row_major_strides(tuple(assign.shape[back.index(place)] for place in range(len(back))))
    strides = [moved[place] for place in back]
    start = sum(begin * stride for (begin, _), stride in zip(box.spans, strides, strict=True))
    return Window(assign.arg.shape, tuple(0 if axis is None else strides[axis] for axis in box.axes), start)
