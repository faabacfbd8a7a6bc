"""The same elements in another shape, or with their axes in another order."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import LENGTHS, all_of, equal, word
from nbtensor.loops.operations.arrays import creation, filling, indexing, layouts
from nbtensor.loops.operations.arrays.elementwise import applied
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import Number, number
from nbtensor.loops.values.options import Merge
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Tuple

_MOST_DIFFERENCES = 4


@does(np.ndarray.transpose, np.transpose)
def _transpose(function: Any, a: Array, /, *axes: Number | Tuple) -> Value:
    listed = [axes_of(part, a.ndim)[0] for each in axes for part in indexing.parts_of(each)]
    if (axes and sorted(listed) != [*range(a.ndim)]) or (function is np.transpose and len(axes) > 1):
        raise UnsupportedError("these axes")
    return a.permuted(listed or range(a.ndim)[::-1])


@does(np.transpose)
def _transpose_to(function: Any, a: Array, /, *, axes: Tuple) -> Value:
    return _transpose(function, a, axes)


@does(np.swapaxes, np.ndarray.swapaxes)
def _swap_axes(a: Array, axis1: Number, axis2: Number, /) -> Value:
    (first,), (second,) = (axes_of(each, a.ndim) for each in (axis1, axis2))
    return a.permuted([{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@does(np.expand_dims)
def _expand(a: Array, axis: Number) -> Value:
    (at,) = axes_of(axis, a.ndim + 1)
    return a.permuted([*range(at), None, *range(at, a.ndim)])


@does(np.moveaxis)
def _move_axis(a: Array, source: Number, destination: Number) -> Value:
    (old,), (new,) = (axes_of(each, a.ndim) for each in (source, destination))
    others = [axis for axis in range(a.ndim) if axis != old]
    return a.permuted([*others[:new], old, *others[new:]])


@does(np.squeeze, np.ndarray.squeeze)
def _squeeze(a: Array, /, axis: Number | Tuple | None = None) -> Value:
    kept = [each for each in range(a.ndim) if each not in axes_of(axis, a.ndim)] if axis else layouts.long_axes(a.shape)
    if not kept:
        raise UnsupportedError("an array with no axes")
    lengths = enumerate(a.shape)
    require(all_of(*(n.eq(1) if at not in kept else n.ne(1) for at, n in lengths if not (axis and at in kept))))
    return a.permuted(kept) if len(kept) < a.ndim else a


@does(np.diagonal, np.ndarray.diagonal)
def _diagonal(a: Array, /, offset: Number | None = None) -> Value:
    return _read_only(indexing.diagonal(a, indexing.offset_given(offset)))


@does(np.broadcast_to)
def _broadcast(array: Array, shape: Number | Tuple) -> Value:
    layouts.require_fit(array.shape, lengths := creation.shape_given(shape))
    return _read_only(array.laid_out(array.data, lengths, layouts.strides_within(array, len(lengths)), None))


@does(np.lib.stride_tricks.sliding_window_view)
def _windows(x: Array, window_shape: Number | Tuple, axis: Number | Tuple | None = None) -> Value:
    widths = creation.shape_given(window_shape)
    axes = [axes_of(each, x.ndim)[0] for each in indexing.parts_of(axis)] if axis else range(x.ndim)
    if len(widths) != len(axes):
        raise UnsupportedError("these windows")
    shape, sources = [*x.shape, *widths], [*range(x.ndim), *axes]
    for along, width in zip(axes, widths, strict=True):
        require((width > 0) & (width <= shape[along]))
        shape[along] = code.bounded(shape[along] - width + 1, 1, LENGTHS[1])
    layouts.require_room(shape)
    windows = x.laid_out(x.data, shape, [x.strides[each] for each in sources], None)
    return _read_only(windows.with_ranks_from(x, sources))


def _read_only(view: Array) -> Array:
    """Which only an `ndarray` of its own can say."""
    here().checks.settle()
    require((pointer := view.boxed()).ne(0))
    here().own(pointer)
    cpython.ARRAY_FLAGS[pointer] = cpython.ARRAY_FLAGS[pointer] & ~cpython.WRITABLE
    return replace(view, is_writable=False, is_counted=True, owner=pointer, counted=pointer, is_whole=code.TRUE)


@does(np.flip)
def _flip(m: Array, axis: Number | Tuple | Known = NONE) -> Value:
    axes = axes_of(axis, m.ndim)
    offset = sum(((m.shape[each] - 1).maximum(0) * m.strides[each] for each in axes), start=code.NULL)
    strides = [code.times(stride, word(-1 if each in axes else 1)) for each, stride in enumerate(m.strides)]
    return m.view(offset, m.shape, strides)


@does(np.ndarray.flatten)
def _flatten(a: Array, /) -> Value:
    return filling.deferred(a.element, [a.size], lambda target: filling.fill(target.reshaped(a.shape), a))


@does(np.ndarray.ravel, np.ravel)
def _ravel(a: Array, /) -> Value:
    """A view if it is contiguous, and else a copy."""
    if (is_contiguous := layouts.is_contiguous(a)).lowest:
        return a.reshaped([a.size])
    here().checks.settle()
    result = Merge()
    with code.either(is_contiguous | a.size.eq(0)) as (as_view, as_copy):
        with as_view:
            result.put(a.reshaped([a.size]))
        with as_copy:
            result.put(_flatten(a).computed())
    return result.get()


@does(np.ndarray.reshape, np.reshape)
def _reshape(function: Any, a: Array, /, *shape: Number | Tuple) -> Value:
    parts = [part for each in shape for part in indexing.parts_of(each)]
    lengths = [as_index(part) for part in parts if all(map(indexing.is_integer, parts))]
    given = [length for length in lengths if code.fixed(length) != -1]
    is_nested = len(shape) > 1 and (function is np.reshape or any(isinstance(each, Tuple) for each in shape))
    if not lengths or is_nested or len(given) < len(lengths) - 1:
        raise UnsupportedError("this shape")
    require(all_of(*(all_of(length > 0, length < 1 << 31) for length in given)))
    layouts.require_room(given := [code.bounded(length, 1, 1 << 31) for length in given])
    known_size, rest = code.product(given), iter(given)
    open_length = a.size if code.fixed(known_size) == 1 else code.bounded(a.size.alu(Ops.IDIV, known_size), *LENGTHS)
    lengths = [open_length if code.fixed(length) == -1 else next(rest) for length in lengths]
    require(equal(code.product(lengths), a.size))
    return _in_shape(a, lengths)


@does(np.ndarray.ravel, np.ravel, np.ndarray.flatten)
def _flat_in_order(function: Any, a: Array, /, order: Text) -> Value:
    is_as_stored = order.literal == "K" and a.is_gapless
    return natively(function, a.permuted(a.axes if is_as_stored else layouts.order_named(order, a.ndim)))


@does(np.ndarray.reshape, np.reshape)
def _reshape_in_order(function: Any, a: Array, /, *shape: Number | Tuple, order: Text) -> Value:
    if function is np.reshape and len(shape) > 1:
        raise UnsupportedError("this shape")
    parts = shape if len(shape) != 1 else indexing.parts_of(shape[0])
    axes = layouts.order_named(order, len(parts))
    turned = natively(
        np.reshape, a.permuted(layouts.order_named(order, a.ndim)), Tuple(tuple(parts[at] for at in axes))
    )
    return natively(np.transpose, turned, Tuple(tuple(map(number, axes))))


def _in_shape(a: Array, shape: list[UOp]) -> Value:
    long = layouts.long_axes(a.shape)
    if a.is_gapless and a.order == c_order(a.ndim):
        return a.reshaped(shape)
    if len(long) == 1:
        strides = [code.times(code.product(shape[axis + 1 :]), a.strides[long[0]]) for axis in range(len(shape))]
        return a.laid_out(a.data, shape, strides, a.order and c_order(len(shape)))
    if len(layouts.long_axes(shape)) > 1 or a.gapless == 0:
        if not (is_copy := joins_across_a_gap(a, shape)).highest:
            raise UnsupportedError("a reshape that may be a view")
        require(is_copy)
        return filling.copied(a).reshaped(shape)
    require(code.TRUE if a.is_gapless else a.shape[a.axes[-1]] > 1)  # or it could be a view with gaps
    flat = _ravel(a)
    assert isinstance(flat, Array)
    return flat.reshaped(shape)


def joins_across_a_gap(a: Array, shape: list[UOp]) -> UOp:
    """Whether two axes that do not follow one another in memory would share an axis, so that NumPy makes a copy."""
    borders, found = [code.product(shape[:axis]) for axis in range(1, len(shape))], []
    for outer, inner in pairwise(layouts.long_axes(a.shape)):
        has_gap = code.not_(equal(a.strides[outer], code.times(a.strides[inner], a.shape[inner])))
        is_within = (code.not_(equal(code.product(a.shape[:inner]), each)) for each in borders)
        found.append(all_of(has_gap, a.shape[outer] > 1, a.shape[inner] > 1, *is_within))
    return code.any_of(*found)


@does(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(a: Array) -> Value:
    return applied(np.conjugate, [a]) if a.dtype.kind == "c" else a


@does(np.trace, np.ndarray.trace)
def _trace(a: Array, /) -> Value:
    return natively(np.sum, indexing.diagonal(a))


@does(np.diff)
def _difference(a: Array | Formula, /, n: Number | None = None, axis: Number | None = None) -> Value:
    (along,), times = axes_of(axis or number(-1), a.ndim), n.literal if n else 1
    if type(times) is not int or not 0 < times <= _MOST_DIFFERENCES:
        raise UnsupportedError("diff")
    for _ in range(times):
        array, count = filling.in_memory(a), (a.shape[along] - 1).maximum(0)
        a = applied(
            np.not_equal if a.dtype == bool else np.subtract, [array.part_of(along, at, count) for at in (1, 0)]
        )
    return a
