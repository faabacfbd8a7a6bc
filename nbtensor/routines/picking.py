"""Picks out the elements or rows that a mask or some positions name."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.routines.native import Array, Tasks, native, packed
from nbtensor.routines.writing import Task, Variable, Vector, block, loop, when, word

SHORT_ROW = 4  # words, which cost less to copy than a branch that goes the wrong way
_STRIDE = 8  # elements of a mask that are tested at once


def positions(mask: Array) -> Array:
    """`np.flatnonzero` of bools."""
    mask, starts = _survey(mask)
    found = np.empty(starts[-1], np.intp)
    _pick(Tasks(mask.size), mask, starts, None, found, 1, width=1)
    return found


def coordinates(mask: Array, by_axis: bool = False) -> Array:
    """`np.argwhere` of bools, in C order, or its transpose."""
    flat = positions(mask)
    if mask.ndim == 1:
        return flat[None] if by_axis else flat[:, None]
    out = np.empty((mask.ndim, flat.size) if by_axis else (flat.size, mask.ndim), np.intp)
    _unravel(Tasks(flat.size, cycles=10), flat, mask.shape, *((1, flat.size) if by_axis else (mask.ndim, 1)), out)
    return out


def picked(array: Array, mask: Array, out: Array | None = None) -> Array:
    """`array[mask]`, for a mask on the leading axes."""
    row = array.shape[mask.ndim :]
    mask, starts = _survey(mask)
    out = np.empty((starts[-1], *row), array.dtype) if out is None else out
    if len(out) != starts[-1]:
        raise RuntimeError("a mask was changed while it was in use")
    if out.size:
        source, target, width = _as_words(packed(array), out)
        tasks = Tasks(mask.size, cycles=2 * width)
        _pick(tasks, mask, starts, source, target, width, width=width if width <= SHORT_ROW else None)
    return out


def spread(array: Array, mask: Array, source: Array) -> None:
    """`array[mask] = source`, between C-contiguous arrays of one dtype, with a row for each place that is true."""
    mask, starts = _survey(mask)
    if len(source) != starts[-1]:
        raise ValueError("the mask selects another number of rows")
    if source.size:
        target, source, width = _as_words(array, source)
        _spread(Tasks(mask.size, cycles=2 * width), mask, starts, source, target, width, is_narrow=width == 1)


def taken(vector: Array, places: Array, origin: int = 0) -> Array:
    """`vector[places - origin]`, for places that are known to be in range."""
    out = np.empty(places.shape, vector.dtype)
    _take(Tasks(out.size, cycles=8), packed(vector), packed(places), origin, out)
    return out


def repeated(vector: Array, counts: Array) -> Array | None:
    """`np.repeat`, unless a count is negative or absurd."""
    tasks, counts = Tasks(vector.size, cycles=8), packed(counts)
    sums = np.zeros((2, tasks.number + 1), np.intp)
    _sum_up(tasks, counts, *sums)
    if sums[1].min() < 0 or sums[1].max() >= 1 << 31:
        return None
    starts = sums[0].cumsum()
    _repeat(tasks, packed(vector), counts, starts, out := np.empty(starts[-1], vector.dtype))
    return out


def _survey(mask: Array) -> tuple[Array, Array]:
    """The mask as a loop takes it, and for each task how many elements are true before its first."""
    mask, tasks = packed(mask), Tasks(mask.size, cycles=0.2)
    counts = np.zeros(tasks.number + 1, np.intp)
    _count(tasks, mask, counts)
    return mask, counts.cumsum()


def _as_words(whole: Array, part: Array) -> tuple[Array, Array, int]:
    """Only bytes are moved, so one loop serves all dtypes of a size. Gives the words in a row too."""
    row = part.nbytes // len(part)
    unit = math.gcd(row, 8)
    return whole.reshape(-1).view(f"u{unit}"), part.reshape(-1).view(f"u{unit}"), row // unit


@native
def _count(task: Task, mask: Vector, counts: Vector) -> None:
    total = Variable(UOp.const(0, dtypes.uint16))
    for i in task:
        total.value += mask[i].cast(dtypes.uint16)
    counts[task.number + 1] = total.value


@native
def _pick(
    task: Task, mask: Vector, starts: Vector, source: Vector | None, out: Vector, words: UOp, width: int | None
) -> None:
    """A short row is copied whatever the mask says, and the next one overwrites it unless it was wanted."""

    def step(i: UOp, is_wanted: UOp) -> None:
        at = filled.value.minimum(last)
        if source is None:
            out[at] = i
        elif width:
            for column in range(width):
                out[at * width + column] = source[i * width + column]
        else:
            with when(is_wanted):
                for each in loop(0, words):
                    out[at * words + each] = source[i * words + each]
        filled.value += word(is_wanted)

    filled, last, stop = Variable(starts[task.number]), starts[task.number + 1] - 1, Variable(task.stop)
    with when(filled.value <= last):
        with block(repeats=True) as leave_if:  # nothing may follow the last row that is wanted
            leave_if(mask[stop.value - 1] | (stop.value <= task.start + 1))
            stop.value -= 1
        whole = stop.value & -_STRIDE
        for i in loop(task.start, whole, _STRIDE):
            with when((eight := mask.read(i, dtypes.uint64)).ne(0)):
                for lane in range(_STRIDE):
                    step(i + lane, (eight & 0xFF << 8 * lane).ne(0))
        for i in loop(whole, stop.value):
            step(i, mask[i])


@native
def _spread(task: Task, mask: Vector, starts: Vector, source: Vector, out: Vector, words: UOp, is_narrow: bool) -> None:
    used, last = Variable(starts[task.number]), starts[task.number + 1] - 1
    with when(used.value <= last):
        for i in task:
            at = used.value.minimum(last)
            if is_narrow:  # with no branch
                ones = -mask[i].cast(out.dtype)
                out[i] = source[at] & ones | out[i] & ~ones
            else:
                with when(mask[i]):
                    for each in loop(0, words):
                        out[i * words + each] = source[at * words + each]
            used.value += word(mask[i])


@native
def _take(task: Task, vector: Vector, places: Vector, origin: UOp, out: Vector) -> None:
    for i, place in task.reading_ahead(places):
        out[i] = vector[place - origin]


@native
def _unravel(task: Task, flat: Vector, shape: Sequence[UOp], across: UOp, down: UOp, out: Vector) -> None:
    for i in task:
        rest = flat[i]
        for axis in range(len(shape) - 1, 0, -1):
            out[i * across + axis * down], rest = rest.alu(Ops.MOD, shape[axis]), rest.alu(Ops.IDIV, shape[axis])
        out[i * across] = rest


@native
def _sum_up(task: Task, counts: Vector, sums: Vector, bits: Vector) -> None:
    total, every_bit = Variable(0), Variable(0)
    for i in task:
        total.value += word(counts[i])
        every_bit.value |= word(counts[i])
    sums[task.number + 1], bits[task.number] = total.value, every_bit.value


@native
def _repeat(task: Task, vector: Vector, counts: Vector, starts: Vector, out: Vector) -> None:
    """The first few copies are made whatever the count, as the next element overwrites those that were not wanted."""
    at, stop = Variable(starts[task.number]), starts[task.number + 1]
    for i in task:
        value, start = vector[i], at.value
        at.value = end = (start + word(counts[i])).minimum(stop)
        has_room = start + _STRIDE <= stop
        with when(has_room):
            for lane in range(_STRIDE):
                out[start + lane] = value
        for place in loop(has_room.where(start + _STRIDE, start), end):
            out[place] = value
