"""Sorts, and finds the order that sorts.

NumPy's sort of plain numbers uses vectors, and its stable argsort does not. So each element's position is put in the
low bits of a word, under as much of its keys as fits, and the words are sorted. The few that this leaves tied are then
compared in full.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.ir import UOp, dtypes
from nbtensor.routines.native import GRAIN, Array, Tasks, native, packed
from nbtensor.routines.picking import taken
from nbtensor.routines.threads import SHARE, for_each
from nbtensor.routines.writing import Task, Variable, Vector, block, loop, when, word

FARTHEST = 24  # places that an element may be moved by insertion
MOST_PIECES = 8
_SAMPLED = 512  # elements for each piece
_TIED, _UNSETTLED = 1, 2
_BITS = dtypes.uint64


class _Digit(NamedTuple):
    """A key, which as an ordinal less `lowest` has so many bits."""

    key: Array
    lowest: int
    bits: int


def in_order(vector: Array) -> Array:
    """`np.sort`. Values from a sample part the elements into a piece for each thread."""
    count = min(thread_limit(), vector.size // SHARE, MOST_PIECES)
    if count < 2:
        return np.sort(vector)
    vector, tasks, out = packed(vector), Tasks(vector.size, cycles=2 + count), np.empty(vector.size, vector.dtype)
    sample = np.sort(vector[np.random.default_rng(0).integers(vector.size, size=count * _SAMPLED)])
    pivots, counts = sample[_SAMPLED::_SAMPLED].copy(), np.empty((count, tasks.number), np.intp)
    if pivots[-1] != pivots[-1]:  # a NaN parts nothing
        return np.sort(vector)
    _count_pieces(tasks, vector, pivots, counts, tasks.number, pieces=count)
    starts = counts.cumsum().reshape(counts.shape) - counts
    _deal(tasks, vector, pivots, starts, tasks.number, out, pieces=count)
    for_each(np.ndarray.sort, np.split(out, starts[1:, 0]))
    return out


def stable_order(keys: Sequence[Array]) -> Array:
    """`np.lexsort` of vectors, the last key first."""
    digits = [_digit(packed(key)) for key in keys]
    order, outcome = _by_the_top_bits(digits)
    if outcome & _UNSETTLED:
        order = np.arange(order.size)
        for start in range(0, sum(digit.bits for digit in digits), _room(order.size)):
            ordered = [digit._replace(key=taken(digit.key, order)) for digit in digits]
            order = taken(order, _sorted_words(ordered, start).view(np.intp) & _position_mask(order.size))
    return order


def only_order(key: Array) -> Array | None:
    """`np.argsort` of a vector, unless it has equal elements: their order is known to NumPy's own routine alone."""
    drawn = np.unique(np.random.default_rng(0).integers(key.size, size=8 * math.isqrt(key.size)))
    sample = np.sort(key[drawn])
    if key.itemsize < 8 or not (sample[:-1] < sample[1:]).all():
        return None
    with np.errstate(all="ignore"):
        if key.dtype.kind == "f" and (sample.astype(np.float32) == sample).all():  # too coarse to be all different
            return None
    order, outcome = _by_the_top_bits([_digit(packed(key))])
    return None if outcome else order


def orders_of_short_rows(rows: Array, is_stable: bool) -> Array:
    """`np.argsort` of a matrix. An element's place is the count of those below it, unless some are equal or NaN."""
    (count, length), out, is_odd = rows.shape, np.empty(rows.shape, np.intp), np.empty(len(rows), bool)
    _place_by_counting(Tasks(count, GRAIN // length, length * length), rows, out, is_odd, length=length)
    out[is_odd] = np.argsort(rows[is_odd], stable=is_stable)
    return out


def extremes(vector: Array) -> tuple[int, int]:
    """The least and the greatest of some integers."""
    tasks = Tasks(vector.size, cycles=1)
    found = np.empty((tasks.number, 2), vector.dtype)
    _extremes(tasks, packed(vector), found, as_ordinals=False)
    return int(found.min()), int(found.max())


def has_negative_zero(array: Array) -> bool:
    """It equals 0.0, and only NumPy's own routine knows which of the two it would put first."""
    if array.dtype.kind != "f":
        return False
    bits = array.ravel("K").view(f"i{array.itemsize}")
    return bool(extremes(bits)[0] == np.iinfo(bits.dtype).min)


def _digit(key: Array) -> _Digit:
    tasks = Tasks(key.size)
    found = np.empty((tasks.number, 2), np.uint64)
    _extremes(tasks, key, found, as_ordinals=True)
    return _Digit(key, lowest := int(found.min()), (int(found.max()) - lowest).bit_length())


def _room(size: int) -> int:
    return 64 - size.bit_length()


def _position_mask(size: int) -> int:
    return (1 << size.bit_length()) - 1


def _by_the_top_bits(digits: Sequence[_Digit]) -> tuple[Array, int]:
    size = digits[0].key.size
    dropped = max(sum(digit.bits for digit in digits) - _room(size), 0)
    words, tasks = _sorted_words(digits, dropped), Tasks(size, cycles=4)
    order, outcomes = np.empty(size, np.intp), np.zeros(tasks.number, np.intp)
    keys = tuple(digit.key for digit in digits) if dropped else ()
    _settle(tasks, words, size.bit_length(), keys, order, outcomes)
    return order, int(np.bitwise_or.reduce(outcomes))


def _sorted_words(digits: Sequence[_Digit], start: int) -> Array:
    """Positions, each under the bits from `start` on of the number that the digits make."""
    size, fields, place = digits[0].key.size, [], -start
    for key, lowest, bits in digits:
        if bits and -bits < place < _room(size):
            fields.append((key, lowest, max(-place, 0), max(place, 0) + size.bit_length()))
        place += bits
    words = np.empty(size, np.uint64)
    _pack(Tasks(size, cycles=3), tuple(fields), words)
    return in_order(words)


def _ordinal(value: UOp) -> UOp:
    """An unsigned integer that sorts as NumPy sorts the value: the zeros alike, and every NaN last."""
    dtype = value.dtype
    if dtype.kind in "bu":
        return value.cast(_BITS)
    if dtype.is_int:
        return value.cast(dtypes.int64).bitcast(_BITS) ^ 1 << 63
    signed, unsigned = (dtypes.of(f"{kind}{dtype.itemsize}") for kind in "iu")
    bits, infinity = value.bitcast(signed), int(np.array(np.inf, dtype.numpy).view(signed.numpy))
    size = bits & int(signed.limits[1])
    number = (size > infinity).where(infinity + 1, (bits < 0).where(-size, size))
    return (number.bitcast(unsigned) ^ 1 << dtype.bits - 1).cast(_BITS)


@native
def _extremes(task: Task, vector: Vector, found: Vector, as_ordinals: bool) -> None:
    def element(i: UOp) -> UOp:
        return _ordinal(vector[i]) if as_ordinals else vector[i]

    least, greatest = Variable(element(task.start)), Variable(element(task.start))
    for i in task:
        value = element(i)
        least.value, greatest.value = least.value.minimum(value), greatest.value.maximum(value)
    found[2 * task.number], found[2 * task.number + 1] = least.value, greatest.value


@native
def _place_by_counting(task: Task, rows: Vector, out: Vector, is_odd: Vector, length: int) -> None:
    for row in task:
        values, total = [rows[row * length + each] for each in range(length)], Variable(0)
        for position in loop(0, length):
            value = rows[row * length + position]
            place = word(reduce(operator.add, ((other < value).cast(dtypes.int32) for other in values)))
            out[row * length + place] = position
            total.value += place
        is_odd[row] = total.value.ne(length * (length - 1) // 2)


def _beyond(value: UOp, pivots: Sequence[UOp]) -> list[UOp]:
    """For each piece, 1 if the value belongs in it or in a later one. A NaN belongs in the last."""
    return [word(1), *(word(~(value < pivot)) for pivot in pivots), word(0)]


@native
def _count_pieces(task: Task, vector: Vector, pivots: Vector, counts: Vector, tasks: UOp, pieces: int) -> None:
    bounds, totals = [pivots[each] for each in range(pieces - 1)], [Variable(0) for _ in range(pieces)]
    for i in task:
        for total, (this, later) in zip(totals, pairwise(_beyond(vector[i], bounds)), strict=True):
            total.value += this - later
    for piece, total in enumerate(totals):
        counts[piece * tasks + task.number] = total.value


@native
def _deal(task: Task, vector: Vector, pivots: Vector, starts: Vector, tasks: UOp, out: Vector, pieces: int) -> None:
    bounds = [pivots[each] for each in range(pieces - 1)]
    ends = [Variable(starts[piece * tasks + task.number]) for piece in range(pieces)]
    for i in task:
        value, place = vector[i], word(0)
        for end, (this, later) in zip(ends, pairwise(_beyond(value, bounds)), strict=True):
            place |= end.value & later - this
            end.value += this - later
        out[place] = value


@native
def _pack(task: Task, fields: Sequence[tuple[Vector, UOp, UOp, UOp]], words: Vector) -> None:
    for i in task:
        whole = i.bitcast(_BITS)
        for key, lowest, down, up in fields:
            whole |= _ordinal(key[i]) - lowest.bitcast(_BITS) >> down.bitcast(_BITS) << up.bitcast(_BITS)
        words[i] = whole


@native
def _settle(task: Task, words: Vector, bits: UOp, keys: Sequence[Vector], order: Vector, outcomes: Vector) -> None:
    """Takes the positions out of the sorted words. A task has the runs of tied words that begin in its share."""

    def continues_a_run(i: UOp) -> UOp:
        return (i > 0) & ((words[i] ^ words[(i - 1).maximum(0)]) >> bits.bitcast(_BITS)).eq(0)

    def run_from(start: UOp, limit: UOp) -> UOp:
        at = Variable(start)
        with block(repeats=True) as leave_if:
            leave_if(at.value >= limit)
            leave_if(~continues_a_run(at.value))
            at.value += 1
        return at.value

    outcome, start = Variable(0), run_from(task.start, task.stop)
    with when(start < task.stop):
        for i in loop(start, run_from(task.stop, words.size)):
            position, at = word(words[i]) & (word(1) << bits) - 1, Variable(i)
            if not keys:
                outcome.value |= word(continues_a_run(i))
            with block(repeats=True) as leave_if:
                leave_if(~continues_a_run(at.value) if keys else UOp.const(True, bool))
                other = order[at.value - 1]
                is_less, is_equal = UOp.const(False, bool), UOp.const(True, bool)
                for key in keys:
                    mine, theirs = _ordinal(key[position]), _ordinal(key[other])
                    is_less, is_equal = mine.eq(theirs).where(is_less, mine < theirs), is_equal & mine.eq(theirs)
                is_far = is_less & (i - at.value >= FARTHEST)
                outcome.value |= word(is_equal) * _TIED | word(is_far) * _UNSETTLED
                leave_if(~is_less | (outcome.value >= _UNSETTLED))
                order[at.value] = other
                at.value -= 1
            order[at.value] = position
    outcomes[task.number] = outcome.value
