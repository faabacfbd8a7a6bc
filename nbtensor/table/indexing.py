"""Subscripts and assignment. Slices are views; integer arrays gather; a mask selects between old and new."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbtensor.ir.args import row_major_strides
from nbtensor.ir.ops import VIEWS, Ops
from nbtensor.table.definition import Definition, Guarded, defines
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, call, iota


def gathered(table: Value, axes: Sequence[int], indices: Sequence[Value], place: int, mode: str = "raise") -> Any:
    """Indexes some axes with integers that broadcast together, and puts the axes of these at `place`."""
    if any(index.dtype.kind not in "iu" for index in indices):
        raise UnsupportedError("an index is not made of integers")
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    positions, refusals = [], []
    for axis, index in zip(axes, indices, strict=True):
        length, at = table.shape[axis], index.cast(np.int64)
        if mode == "raise":
            refusals.append(
                Value((at.node < -length) | (at.node >= length)) if _may_stray(at, length) else Scalar(False)
            )
            at = at if at.node.lowest >= 0 else (at < 0).where(at + length, at)
        positions.append((call(np.remainder, at, length) if mode == "wrap" else at).expand(shape).node)
    others = [axis for axis in range(table.ndim) if axis not in axes]
    taken = table.permute([*axes, *others]).map(lambda node: node.gather(*positions))
    rest = range(len(shape), taken.ndim)
    result = taken.permute([*rest[:place], *range(len(shape)), *rest[place:]])
    refusals = [refused for refused in refusals if refused.node.highest]
    return Guarded(result, reduce(operator.or_, refusals)) if refusals else result


def _may_stray(index: Value, length: int) -> bool:
    """Whether the index's bounds leave room for a position that is out of range."""
    node = index.node
    while node.op in VIEWS:
        node = node.src[0]
    lowest, highest = (0, node.size - 1) if node.op is Ops.IOTA else (node.lowest, node.highest)
    return lowest < -length or highest >= length


def _subscript(table: Value, indices: Sequence[Value | None]) -> Any:
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    place = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    return gathered(table, axes, [index for index in indices if index is not None], place)


def _first(index: Any) -> Any:
    """An index of the same form that is in range of any miniature."""
    return slice(None) if index is None else np.zeros_like(index) if isinstance(index, np.ndarray) else 0


GATHER = Definition(_subscript, _subscript, probe=lambda table, indices: table[tuple(map(_first, indices))])


@defines(
    np.take, np.ndarray.take, probe=lambda a, indices, *args, **kwargs: np.take(a, _first(indices), *args, **kwargs)
)
def take(a: Value, indices: Value, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = (a.flat(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    return gathered(a, [axis], [indices], axis, mode)


@defines(np.take_along_axis, probe=lambda arr, indices, axis=-1: np.take_along_axis(arr, _first(indices), axis))
def take_along_axis(arr: Value, indices: Value, axis: int | None = -1) -> Any:
    arr, axis = (arr.flat(), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    grid = [indices if other == axis else iota(n).along(other, arr.ndim) for other, n in enumerate(arr.shape)]
    return gathered(arr, range(arr.ndim), grid, 0)


@defines(np.ravel_multi_index, asks_numpy=False, limits="`mode`; `order`; indices that are not in C order")
def ravel_multi_index(multi_index: Sequence[Value], dims: Any) -> Guarded:
    lengths = [*map(operator.index, dims)]
    if any(index.dtype.kind != "i" or index.strides != row_major_strides(index.shape) for index in multi_index):
        raise UnsupportedError("it is compiled for signed integers in C order")
    if min(lengths) < 1 or math.prod(lengths) >= 1 << 62:
        raise ValueError("the lengths are not valid")
    place, refused = Scalar(np.int64(0)).cast(None), Scalar(False).cast(None)
    for index, length in zip((each.cast(np.int64) for each in multi_index), lengths, strict=True):
        place, refused = place * length + index, refused | (index < 0) | (index >= length)
    return Guarded(place, refused)


def _assigned(source: Value, where: Value | None = None, *, out: Value) -> Value:
    extra = max(source.ndim - out.ndim, 0)
    source = source.cast(out.dtype).reshape(source.shape[extra:]).expand(out.shape)
    return source if where is None else where.expand(out.shape).where(source, out)


ASSIGN = Definition(_assigned, _assigned, asks_numpy=False, needs_arrays=False)
