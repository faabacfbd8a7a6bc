"""Arrays that are made of copies of others, side by side."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import LENGTHS, NULL, Slot, all_of, equal
from nbtensor.loops.operations import maths, slices
from nbtensor.loops.operations.arrays import composing, filling, indexing, layouts, rows
from nbtensor.loops.operations.arrays.composing import cast
from nbtensor.loops.operations.arrays.filling import fill
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.arrays.terms import bytes_back
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.arrays import ONE, TINY, Array, Order, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known, Opaque
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import KINDS, Number, Scalar, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Tuple

Raise = Callable[[Array], Array]  # gives a part the axes that it lacks


def _each(parts: Tuple | List) -> Iterator[Array]:
    """The code that is written for a part runs for it, or for all the items of a list."""
    if isinstance(parts, Tuple):
        yield from map(_as_array, parts.items)
    else:
        with code.counting(parts.length) as index:
            yield _as_array(parts.read(index))


def _as_array(part: Value) -> Array:
    if not isinstance(part, Array):
        raise UnsupportedError("joining these items")
    return part


def _first(parts: Tuple | List) -> Array:
    if isinstance(parts, Tuple):
        return _as_array(parts.items[0] if parts.items else parts)
    require(parts.length > 0)
    return _as_array(parts.read(NULL))


def _as_arrays(parts: Tuple | List, takes_numbers: bool = False) -> Tuple | List:
    """Lists among them become arrays, as may numbers."""
    if isinstance(parts, List):
        return parts
    items = (Tuple((each,)) if takes_numbers and isinstance(each, Scalar) else each for each in parts.items)
    return Tuple(tuple(map(rows.as_array, items)))


def _joined(parts: Tuple | List, axis: int, raised: Raise) -> Formula:
    first, total, is_fit = raised(_first(parts)), Slot(NULL), Slot(code.TRUE)
    kinds = [raised(_as_array(each)) for each in parts.items] if isinstance(parts, Tuple) else [first]
    order = _common_order(kinds)
    kind = KINDS[np.result_type(*(each.dtype for each in kinds)).type]
    for part in map(raised, _each(parts)):
        others = (equal(*pair) for at, pair in enumerate(zip(part.shape, first.shape, strict=True)) if at != axis)
        is_fit.set(all_of(is_fit.get(), *others))
        total.set(total.get() + part.shape[axis])
    require(is_fit.get())
    length = sum((each.shape[axis] for each in kinds), start=NULL) if isinstance(parts, Tuple) else total.get()
    shape = [*first.shape[:axis], _as_length(length), *first.shape[axis + 1 :]]

    def job(target: Array) -> None:
        done = Slot(NULL)
        for part in map(raised, _each(parts)):
            fill(target.part_of(axis, done.get(), part.shape[axis]), cast(part, kind))
            done.set(done.get() + part.shape[axis])

    return filling.deferred(kind, shape, job, order)


def _common_order(parts: Sequence[Array]) -> Order:
    """Matrices are joined in Fortran's order if all that have an order have that."""
    if all(each.order == c_order(parts[0].ndim) for each in parts):
        return c_order(parts[0].ndim)
    if any(each.ndim != 2 or not each.order for each in parts):
        raise UnsupportedError("joining these arrays")
    telling = [each for each in parts if 1 not in each.lengths]
    require(all_of(*(length > 1 for each in telling for length in each.shape)))
    return min(each.axes for each in telling)


@does(np.concatenate)
def _concatenate(parts: Tuple | List, /, axis: Number | None = None) -> Value:
    parts = _as_arrays(parts)
    return _joined(parts, axes_of(axis or number(0), _first(parts).ndim)[0], lambda part: part)


@does(np.delete)
def _without_one(a: Array, index: Number, /, axis: Number | None = None) -> Value:
    """The result is in C's order, unless the array is in Fortran's and has no gaps."""
    if a.ndim > (2 if axis else 1) or not index.dtype.is_int:
        raise UnsupportedError("delete")
    (along,) = axes_of(axis or number(0), a.ndim)
    at, left = slices.checked(as_index(index), a.shape[along]), code.bounded(a.shape[along] - 1, *LENGTHS)
    if not (a.is_gapless or a.order == c_order(a.ndim) or a.ndim == 1):
        require(code.not_(layouts.is_contiguous(a, (1, 0))))

    def job(target: Array) -> None:
        fill(target.part_of(along, 0, at), a.part_of(along, 0, at))
        fill(target.part_of(along, at, left - at), a.part_of(along, at + 1, left - at))

    shape = [left if each == along else length for each, length in enumerate(a.shape)]
    return filling.deferred(a.element, shape, job, a.axes if a.is_gapless else ())


@does(np.stack)
def _stack(arrays: Tuple | List, axis: Number | None = None) -> Value:
    (at,) = axes_of(axis or number(0), _first(arrays := _as_arrays(arrays)).ndim + 1)
    return _joined(arrays, at, lambda part: part.permuted([*range(min(at, part.ndim)), None, *range(at, part.ndim)]))


@does(np.dstack)
def _in_depth(parts: Tuple | List, /) -> Value:
    sources = {1: [None, 0, None], 2: [0, 1, None]}
    return _joined(_as_arrays(parts), 2, lambda part: part.permuted(sources[part.ndim]) if part.ndim < 3 else part)


@does(np.hstack)
def _side_by_side(parts: Tuple | List, /) -> Value:
    parts = _as_arrays(parts, takes_numbers=True)
    return _joined(parts, int(_first(parts).ndim > 1), lambda part: part)


@does(operator.getitem)
def _run_together(joiner: Opaque, parts: Tuple) -> Value:
    """For `np.r_`, where numbers do not widen the type, and `np.c_`."""
    given = [each for each in parts.items if isinstance(each, Scalar | Array)]
    ndims = {len(layouts.shape_of(each)) for each in given}
    if (
        not given
        or len(given) < len(parts.items)
        or not ndims <= {type(np.r_): {0, 1}, type(np.c_): {1, 2}}.get(joiner.cls, set())
    ):
        raise UnsupportedError("this subscript")
    if joiner.cls is type(np.c_):
        return _as_rows_or_columns(np.column_stack, parts)
    kind = maths.common_kind([*map(layouts.kind_of, given)])
    return _side_by_side(Tuple(tuple(cast(each, kind) if isinstance(each, Scalar) else each for each in given)))


@does(np.vstack, np.column_stack)
def _as_rows_or_columns(function: Any, parts: Tuple | List, /) -> Value:
    axis, sources = (0, [None, 0]) if function is np.vstack else (1, [0, None])
    return _joined(_as_arrays(parts), axis, lambda part: part.permuted(sources) if part.ndim == 1 else part)


@does(np.roll)
def _roll(a: Array | Formula, shift: Number | Tuple, axis: Number | Tuple | None = None) -> Value:
    if axis is None and a.ndim > 1 and isinstance(shift, Number):
        return _rolled(filling.flattened(a), as_index(shift), 0).computed().reshaped(a.shape)
    axes = indexing.parts_of(axis or number(0))
    shifts = shift.items if isinstance(shift, Tuple) and (axis or a.ndim == 1) else (shift,) * len(axes)
    if len(shifts) != len(axes) or not axes or not (a.order or a.ndim == 1):
        raise UnsupportedError("roll")
    for each, along in zip(shifts, axes, strict=True):
        a = _rolled(a, as_index(each), axes_of(along, a.ndim)[0])
    return a


@does(np.fft.fftshift, np.fft.ifftshift)
def _centred(function: Any, x: Array | Formula, axes: Number | Tuple | Known = NONE) -> Value:
    along, sign = axes_of(axes, x.ndim), 1 if function is np.fft.fftshift else -1
    shifts = (number((x.shape[each] >> 1) * sign) for each in along)
    return _roll(x, Tuple(tuple(shifts)), Tuple(tuple(map(number, along))))


def _rolled(a: Array | Formula, shift: UOp, axis: int) -> Formula:
    """It fuses, unless its rows are tiny or have gaps. So does a roll of it along another axis."""
    require((length := a.shape[axis]) > 0)
    moved = code.bounded(as_index(natively(operator.mod, number(shift), number(length))), *LENGTHS)
    rest, unit = code.bounded(length - moved, *LENGTHS), [ONE] * a.ndim
    if isinstance(a, filling.Picked) and _is_rolled_across(a, axis):
        source, earlier = a.source, [a.further]
    else:
        source, earlier = filling.in_memory(a), []
    if earlier or (source.gapless and (source.axes[-1] != axis or length.highest > TINY)):
        index = filling.counted(0, [*unit[:axis], length, *unit[axis + 1 :]], unit, KINDS[np.int64])
        given = (number(each, code.TRUE) for each in (moved, length, source.strides[axis]))
        further = composing.formula(bytes_back, KINDS[np.int64], [index, *given])
        further = composing.joined(operator.add, KINDS[np.int64], [further, *earlier]) if earlier else further
        return filling.Picked(a.element, a.shape, source.axes, source, source, further)

    def job(target: Array) -> None:
        for start, first, count in ((moved, NULL, rest), (NULL, rest, moved)):
            fill(target.part_of(axis, start, count), source.part_of(axis, first, count))

    return filling.deferred(a.element, a.shape, job, source.axes)


def _is_rolled_across(a: filling.Picked, axis: int) -> bool:
    return a.start is a.source and not (a.result or a.names) and code.fixed(layouts.shape_of(a.further)[axis]) == 1


@does(np.pad)
def _pad(
    array: Array, pad_width: Number | Tuple, mode: Text | None = None, *, constant_values: Number | None = None
) -> Value:
    how, pairs = mode.literal if mode else "constant", indexing.parts_of(pad_width)
    pairs = pairs if pairs and all(isinstance(each, Tuple) for each in pairs) else (pad_width,) * array.ndim
    widths = [counts_given(each) for each in pairs]
    is_known = how == "constant" or (how in _BORDERS and not constant_values)
    if not is_known or array.order != c_order(array.ndim) or len(widths) != array.ndim or {*map(len, widths)} - {1, 2}:
        raise UnsupportedError("pad")
    sides = [(each[0], each[-1], length) for each, length in zip(widths, array.shape, strict=True)]
    require(all_of(*(all_of(before < length, after < length) for before, after, length in sides if how != "constant")))
    layouts.require_room(shape := [_as_length(before + length + after) for before, after, length in sides])
    constant = cast(constant_values or number(0), array.element)

    def job(target: Array) -> None:
        cores = [target]  # each lacks the borders of one more axis, from the last on
        for axis, (before, _, length) in reversed(list(enumerate(sides))):
            cores.insert(0, cores[0].part_of(axis, before, length))
        fill(cores[0], array)
        for axis, (before, after, length) in enumerate(sides):
            for start, count, is_after in ((NULL, before, False), (before + length, after, True)):
                border = constant if how == "constant" else _border(str(how), cores[axis], axis, count, is_after)
                fill(cores[axis + 1].part_of(axis, start, count), border)

    return filling.deferred(array.element, shape, job)


_BORDERS = ("edge", "wrap", "reflect", "symmetric")


def _border(how: str, core: Array, axis: int, count: UOp, is_after: bool) -> Array:
    length, skipped = core.shape[axis], int(how == "reflect")
    if how == "edge":
        return core.part_of(axis, length - 1 if is_after else 0, 1)
    if how == "wrap":
        return core.part_of(axis, 0 if is_after else length - count, count)
    mirrored = natively(
        np.flip, core.part_of(axis, length - count - skipped if is_after else skipped, count), number(axis)
    )
    assert isinstance(mirrored, Array)
    return mirrored


def _as_length(value: UOp) -> UOp:
    return code.bounded(value, *LENGTHS) if (known := code.fixed(value)) is None else code.word(known)


def counts_given(value: Value) -> list[UOp]:
    if not all(isinstance(each, Number) and each.dtype.kind == "i" for each in indexing.parts_of(value)):
        raise UnsupportedError("these counts")
    counts = [*map(as_index, indexing.parts_of(value))]
    require(all_of(*(all_of(each >= 0, each < 1 << 31) for each in counts)))
    return [code.bounded(each, 0, 1 << 31) for each in counts]
