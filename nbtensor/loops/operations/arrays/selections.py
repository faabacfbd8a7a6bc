"""Elements that are picked by arrays of integers, or by masks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import NULL, TRUE, all_of, choose, equal, unsigned, word
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import (
    casts,
    composing,
    elementwise,
    faults,
    filling,
    indexing,
    layouts,
    masked,
    rows,
    stores,
    terms,
)
from nbtensor.loops.operations.arrays.composing import cast, formula
from nbtensor.loops.operations.arrays.filling import Fusion, Picked, in_memory
from nbtensor.loops.operations.arrays.indexing import ELLIPSIS
from nbtensor.loops.operations.arrays.layouts import Operand, kind_of, shape_of
from nbtensor.loops.operations.arrays.masks import Picks
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import new_array, scratch
from nbtensor.loops.values.arrays import ONE, TINY, Array, Order, Shape, c_order, gapless_strides, settled_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import KINDS, Number, Scalar, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Made, Tuple, new_tuple

_INDEX, _WHOLE = KINDS[np.int64], Made((NONE,) * 3, slice)
_MOST_BINS = (1 << 31) - 1


def _picks(array: Array, mask: Array | Formula) -> Picks:
    """For a mask of all its axes."""
    if mask.dtype != bool or mask.ndim != array.ndim:
        raise UnsupportedError("this index")
    require(all_of(*map(equal, mask.shape, array.shape)))
    return Picks(in_memory(mask), array)


@does(operator.getitem)
def _where_true(array: Array, mask: Array | Formula) -> Value:
    picks = _picks(array, mask)
    return masked.Packed(array.element, (picks.count,), (0,), picks)


@does(operator.setitem)
def _set_where_true(array: Array, mask: Array | Formula, values: Array | Formula) -> Value:
    if values.ndim > 1 or code.fixed(values.size) == 1:
        raise UnsupportedError("this store")
    stores.require_writable(array)
    here().compute_waiting()
    is_plain = mask.ndim == array.ndim and np.can_cast(values.dtype, array.dtype, "same_kind")
    if is_plain and isinstance(mask, Array) and masked.is_picked_by(mask, whole := cast(values, array.element)):
        masked.write(array, mask, whole)
        return NONE
    picks = _picks(array, mask)
    require(all_of(equal(values.size, picks.count), layouts.are_apart_or_same(array, picks.mask)))
    if isinstance(values, Array):  # NumPy makes no copy here, and so may read what it has just stored
        require(layouts.are_apart(array, values))
    ready = filling.aside(casts.as_type(values, array.element))
    here().effect()
    picks.unpack(ready)
    return NONE


def positions(mask: Array | Formula, steps: Sequence[UOp]) -> Array:
    """For each true element in C's order, the sum of its indices times the steps. They lie in scratch memory."""
    flags = in_memory(composing.cast_array(mask, KINDS[np.bool]))
    picks = Picks(flags, flags.laid_out(NULL, flags.shape, steps, None))
    picks.pack_addresses(found := scratch(_INDEX, [picks.count]))
    return found


@does(np.flatnonzero)
def _flat_positions(a: Array | Formula, /) -> Value:
    return composing.formula(
        filling.unchanged, _INDEX, [positions(a, gapless_strides(np.dtype(bool), a.shape, c_order(a.ndim)))]
    )


@does(np.nonzero, np.ndarray.nonzero, np.where)
def _nonzero(a: Array | Formula, /) -> Value:
    """Like NumPy's, they are the columns of one array."""
    flags = in_memory(composing.cast_array(a, KINDS[np.bool]))
    columns = [positions(flags, [word(axis == each) for each in range(a.ndim)]) for axis in range(a.ndim)]
    table = new_array(np.dtype(np.int64), [count := columns[0].shape[0], word(a.ndim)])
    views = [table.part_of(1, axis, 1).permuted([0]) for axis in range(a.ndim)]
    for view, column in zip(views, columns, strict=True):
        filling.fill(view, column.reshaped([count]))
    return new_tuple(*views)


class _Selection(NamedTuple):
    shape: Shape
    order: Order
    start: Array  # where the elements would be if every index were zero
    further: Operand  # in bytes
    indices: list[Array]


def _selection(array: Array, key: Value) -> _Selection:
    parts = [*map(rows.as_array, indexing.parts_of(key))]
    widths = [_axes_taken(each) for each in parts]
    picking = [at for at, each in enumerate(parts) if isinstance(each, Array | Formula)]
    if not picking or sum(widths) > array.ndim or parts.count(ELLIPSIS) > 1:
        raise UnsupportedError("this index")
    basic = [each for at, part in enumerate(parts) for each in ([_WHOLE] * widths[at] if at in picking else [part])]
    view = indexing.selected(array, Tuple(tuple(basic)))
    assert isinstance(view, Array)
    # The view has the picked axes whole. This is how many of its axes each part stands for.
    given = [
        array.ndim - sum(widths) if part == ELLIPSIS else 0 if indexing.is_integer(part) else width or 1
        for part, width in zip(parts, widths, strict=True)
    ]
    picked = {at: range(sum(given[:at]), sum(given[: at + 1])) for at in picking}
    rest = [axis for axis in range(view.ndim) if not any(axis in axes for axes in picked.values())]
    # The indices' own axes stand where the picked ones did if those were side by side, and otherwise first.
    advanced = [at for at, part in enumerate(parts) if at in picking or indexing.is_integer(part)]
    before = sum(given[: advanced[0]]) if advanced[-1] - advanced[0] < len(advanced) else 0
    found = [_offsets(view, axes, parts[at], len(rest) - before) for at, axes in picked.items()]
    further = reduce(lambda a, b: composing.joined(operator.add, _INDEX, [a, b]), (offsets for offsets, _ in found))
    own = shape_of(further)[: len(shape_of(further)) - len(rest) + before]
    start = view.permuted([*rest[:before], *[None] * len(own), *rest[before:]])
    shape = (*start.shape[:before], *own, *start.shape[before + len(own) :])
    if layouts.common_order([each for _, each in found], shape_of(further)) != c_order(len(shape_of(further))):
        raise UnsupportedError("this order of axes")
    layouts.require_room(shape)
    # In memory they come first, wherever they stand.
    outer = range(before, before + len(own))
    order = (*outer, *(axis for axis in layouts.order_of(start) if axis not in outer))
    return _Selection(shape, settled_order(order, shape), start, further, [each for _, each in found])


def _axes_taken(part: Value) -> int:
    is_mask = isinstance(part, Array | Formula) and part.dtype == bool
    return part.ndim if is_mask else part not in (NONE, ELLIPSIS)  # type: ignore[attr-defined]


def _offsets(view: Array, axes: range, index: Value, trailing: int) -> tuple[Operand, Array]:
    """The bytes that it adds, with so many more axes of length one; and the array that those come from."""
    assert isinstance(index, Array | Formula)
    if index.dtype == bool:
        require(all_of(*(equal(mine, view.shape[axis]) for mine, axis in zip(index.shape, axes, strict=True))))
        found = positions(index, [view.strides[axis] for axis in axes]).permuted([0, *[None] * trailing])
        return found, found
    if index.dtype.kind not in "iu" or index.dtype == np.uint64:
        raise UnsupportedError("this index")
    length, stride = (number(each[axes[0]], TRUE) for each in (view.shape, view.strides))
    found, axes_given = in_memory(index), [*range(index.ndim), *[None] * trailing]
    if found.element == _INDEX and found.is_gapless and found.size.highest > TINY:
        offsets = formula(operator.mul, _INDEX, [_from_the_start(found, length).permuted(axes_given), stride])
    else:
        elementwise.require_of_all(_is_in_range, found, length)
        offsets = formula(_offset, _INDEX, [found.permuted(axes_given), length, stride])
    return offsets, found.permuted(axes_given)


def _from_the_start(indices: Array, length: Number) -> Array:
    """Few count from the end, and the others are quicker for not being asked."""
    are_plain = elementwise.holds_for_all(layouts.is_below, indices, length)
    spare = scratch(_INDEX, indices.shape, indices.axes, ~are_plain)
    with code.when(~are_plain, is_rare=True):
        filling.fill(spare, formula(_offset, _INDEX, [indices, length, number(1, TRUE)]))
        elementwise.require_of_all(layouts.is_below, spare, length)
    return replace(indices, data=choose(are_plain, indices.data, spare.data))


def _is_in_range(index: UOp, length: UOp) -> UOp:
    return unsigned(word(index) + length) < unsigned(length * 2)


def _offset(index: UOp, length: UOp, stride: UOp) -> UOp:
    return choose(word(index) < 0, word(index) + length, word(index)) * stride


def _gathered(array: Array, chosen: _Selection) -> Formula:
    return Picked(array.element, chosen.shape, chosen.order, array, chosen.start, chosen.further)


@does(operator.getitem)
def _gather(array: Array, key: Array | Formula | Tuple | List) -> Value:
    found = _gathered(array, _selection(array, key))
    return found if found.order == c_order(found.ndim) else filling.as_view(found)


@does(np.take, np.ndarray.take)
def _take(a: Array, indices: Array | Formula, axis: Number | None = None, *, mode: Text | None = None) -> Value:
    if indices.dtype.kind not in ("i" if mode else "iu") or (mode and mode.literal not in ("clip", "wrap")):
        raise UnsupportedError("take")
    if a.ndim > 1 and not axis:
        require(layouts.is_contiguous(a))
        a = a.reshaped([a.size])
    (along,) = axes_of(axis or number(0), a.ndim)
    if mode:
        require((length := a.shape[along]) > 0)
        indices = formula(_clipped if mode.literal == "clip" else _wrapped, _INDEX, [indices, number(length, TRUE)])
    key = Tuple((*[_WHOLE] * along, indices))
    return replace(picked := _gathered(a, _selection(a, key)), order=c_order(picked.ndim))


def _clipped(index: UOp, length: UOp) -> UOp:
    return word(index).minimum(length - 1).maximum(0)


def _wrapped(index: UOp, length: UOp) -> UOp:
    return word(index).alu(Ops.MOD, length)  # a negative one counts from the end


def _scatter(array: Array, chosen: _Selection, value: Operand, function: terms.Function | None = None) -> None:
    """In C's order, so that the last of equal indices wins. Nothing that it reads lies in the array."""
    fusion = Fusion(chosen.start)
    element, term = fusion.stored(0, fusion.term(chosen.further)), fusion.term(value)
    pairs = [(element, terms.Applied(function, (element, term)) if function else term)]
    fusion.run(pairs, chosen.shape, c_order(len(chosen.shape)), is_serial=True)


def _ready_to_scatter(array: Array, key: Value, value: Operand) -> tuple[_Selection, Operand]:
    stores.require_writable(array)
    chosen = _selection(array, key)
    layouts.require_fit(shape_of(value), chosen.shape)
    require(all_of(*(layouts.are_apart(array, each) for each in chosen.indices if each.owner is not NULL)))
    here().compute_waiting()
    if isinstance(value, Scalar):
        return chosen, cast(value, array.element)
    return chosen, stores.apart_from(array, casts.as_type(value, array.element))


@does(operator.setitem)
def _set(array: Array, key: Array | Formula | Tuple | List, value: Array | Formula | Scalar) -> Value:
    chosen, ready = _ready_to_scatter(array, key, value)
    here().effect()
    _scatter(array, chosen, ready)
    return NONE


@does(np.ufunc.at)
def _at(ufunc: Known, array: Array, key: Array | Formula | Tuple | List, value: Array | Formula | Scalar, /) -> Value:
    function, may_fault = elementwise.exactly(ufunc.thing, array.dtype)
    strong = kind_of(value).whose(TRUE)  # as NumPy makes an array of it
    if (
        not function
        or ufunc.thing.nin != 2
        or set(maths.resolved(ufunc.thing, [array.element, strong])) != {array.dtype}
    ):
        raise UnsupportedError("at")
    chosen, ready = _ready_to_scatter(array, key, value)
    with faults.watched(code.product(chosen.shape), may_fault, undo=_saved(array, chosen) if may_fault else None):
        _scatter(array, chosen, ready, function)
    here().effect()
    return NONE


def _saved(array: Array, chosen: _Selection) -> Callable[[], None]:
    """Gives what puts those elements back. Copying all of them may well be quicker."""
    is_whole = array.size < code.product(chosen.shape) * 4
    everything = scratch(array.element, array.shape, array.axes, is_whole)
    picked = scratch(array.element, chosen.shape, (), code.not_(is_whole))

    def either(for_all: Callable[[], None], for_some: Callable[[], None]) -> None:
        with code.either(is_whole) as sides:
            for side, work in zip(sides, (for_all, for_some), strict=True):
                with side:
                    work()

    either(lambda: filling.fill(everything, array), lambda: filling.fill(picked, _gathered(array, chosen)))
    return lambda: either(lambda: filling.fill(array, everything), lambda: _scatter(array, chosen, picked))


def _in_bytes(index: UOp) -> UOp:
    return word(index) * 8


def _unless_negative(index: UOp) -> UOp:
    return choose(unsigned(word(index)) < _MOST_BINS, word(index), _MOST_BINS).cast(code.INT)


@does(np.bincount)
def _bincount(x: Array | Formula, /, weights: Array | Formula | None = None, minlength: Number | None = None) -> Value:
    if x.ndim > 1 or x.dtype.kind not in "iu" or x.dtype == np.uint64 or (weights and weights.ndim > 1):
        raise UnsupportedError("bincount")
    bins, least = in_memory(x), as_index(minlength) if minlength else NULL
    kind = KINDS[np.float64 if weights else np.int64]
    added: Any = in_memory(composing.cast_array(weights, kind)) if weights else number(1, TRUE)
    highest = as_index(natively(np.max, formula(_unless_negative, KINDS[np.int32], [bins])))
    require(all_of(highest < _MOST_BINS, least >= 0, least < 1 << 31))
    require(equal(added.size, bins.size) if weights else TRUE)

    def job(target: Array) -> None:
        filling.fill(target, cast(number(0), kind))
        further = formula(_in_bytes, _INDEX, [bins])
        start = target.part_of(0, 0, ONE)
        _scatter(target, _Selection(bins.shape, (0,), start, further, []), added, operator.add)

    return filling.deferred(kind, [code.bounded((highest + 1).maximum(least), 1, 1 << 31)], job)
