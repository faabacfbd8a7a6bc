"""The elements that a sort would put at a few ranks, which is all that medians and quantiles need."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

import numpy as np

from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.ir import UOp, dtypes
from nbtensor.routines.native import Array, Tasks, native, packed
from nbtensor.routines.picking import picked
from nbtensor.routines.threads import SHARE, for_each, shares
from nbtensor.routines.writing import Task, Variable, Vector, loop, word

LONGEST_NETWORK = 128  # elements
MOST_PARTITIONS = 6  # beyond which a sort is faster
MOST_BRACKETS = 3
_LANES = 32  # columns that go through the network side by side


def ranked(columns: Array, ranks: Sequence[int]) -> Array:
    """`np.sort(columns, axis=0)[ranks]` of a matrix, for ranks that increase."""
    length, count = columns.shape
    out = np.empty((len(ranks), count), columns.dtype)
    if length <= LONGEST_NETWORK and count >= _LANES:
        _through_a_network(columns, ranks, out)
    elif len(ranks) == length:
        rows = out.reshape(count, length)
        for_each(lambda cut: _sort_into(rows[cut], columns[:, cut].T), shares(count, columns.size))
        return rows.T
    elif length >= 4 * SHARE and count < 2 * thread_limit():
        for column in range(count):
            out[:, column] = _bracketed(packed(columns[:, column]), ranks)
    else:
        cuts = shares(count, columns.size)
        for_each(lambda cut: _partitioned(columns[:, cut].T.copy(), np.array(ranks), out[:, cut]), cuts)
    return out


def _sort_into(out: Array, rows: Array) -> None:
    out[...] = rows
    out.sort()


def _partitioned(rows: Array, ranks: Array, out: Array) -> None:
    """NumPy's partition uses vectors only if it is asked for one rank. The rows are left in another order."""
    length = rows.shape[1]
    if not len(ranks):
        return
    if length < 256 or len(ranks) > 2 * MOST_PARTITIONS + 2:
        rows.sort()
        out[...] = rows[:, ranks].T
    elif ranks[-1] == length - 1:
        out[-1] = rows.max(axis=1)
        _partitioned(rows, ranks[:-1], out[:-1])
    elif ranks[0] == 0:
        out[0] = np.fmin.reduce(rows, axis=1)
        _partitioned(rows, ranks[1:], out[1:])
    else:
        rank = ranks[middle := len(ranks) // 2]
        rows.partition(rank)
        out[middle] = rows[:, rank]
        _partitioned(rows[:, :rank], ranks[:middle], out[:middle])
        _partitioned(rows[:, rank + 1 :], ranks[middle + 1 :] - rank - 1, out[middle + 1 :])


def _bracketed(vector: Array, ranks: Sequence[int]) -> Array:
    """A sample tells between which two values a rank lies. One pass then picks out the few elements between them."""
    size, found = vector.size, dict[int, object]()
    sample = np.sort(vector[np.random.default_rng(0).integers(size, size=min(size // 64, 1 << 14))])
    margin, inner = int(2.5 * sample.size**0.5), [rank for rank in ranks if 0 < rank < size - 1]
    brackets: list[list[int]] = []
    for at in (rank * sample.size // size for rank in inner):
        if brackets and at - margin <= brackets[-1][1]:
            brackets[-1][1] = at + margin
        else:
            brackets.append([at - margin, at + margin])
    is_float, tasks, mask = vector.dtype.kind == "f", Tasks(size), np.empty(size, bool)
    ends = (-np.inf, np.inf) if is_float else (np.iinfo(vector.dtype).min, np.iinfo(vector.dtype).max)
    sample = np.concatenate([np.array(ends[:1], vector.dtype), sample, np.array(ends[1:], vector.dtype)])
    for bracket in brackets if len(brackets) <= MOST_BRACKETS else ():
        bounds, counts = sample.take(bracket, mode="clip"), np.empty((tasks.number, 3), np.intp)
        _between(tasks, vector, bounds, mask, counts)
        below, to_the_first, to_the_second = counts.sum(0)
        within = np.sort(picked(vector, mask))
        for rank in inner[bisect_left(inner, below) : bisect_left(inner, to_the_second)]:
            at = rank - to_the_first
            found[rank] = bounds[0] if at < 0 else within[at] if at < within.size else bounds[1]
    if len(found) < len(inner):
        _partitioned(vector[None].copy(), np.array(ranks), out := np.empty((len(ranks), 1), vector.dtype))
        return out[:, 0]
    edges = {0: np.fmin.reduce, size - 1: np.maximum.reduce}
    for_each(lambda rank: found.setdefault(rank, edges[rank](vector)), [rank for rank in ranks if rank in edges])
    return np.array([found[rank] for rank in ranks], vector.dtype)


@native
def _between(task: Task, vector: Vector, bounds: Vector, mask: Vector, counts: Vector) -> None:
    low, high, totals = bounds[0], bounds[1], [Variable(0) for _ in range(3)]
    for i in task:
        value = vector[i]
        mask[i] = (value > low) & (value < high)
        for total, counts_in in zip(totals, (value < low, value <= low, value <= high), strict=True):
            total.value += word(counts_in)
    for number, total in enumerate(totals):
        counts[3 * task.number + number] = total.value


def _through_a_network(columns: Array, ranks: Sequence[int], out: Array) -> None:
    length, count = columns.shape
    is_across = not columns.T.flags.c_contiguous
    source, pairs = packed(columns if is_across else columns.T), _network(length)
    tasks = Tasks(count, 32 * _LANES, pairs.size / 4)
    _sort_columns(tasks, source, length, count, pairs, np.array(ranks), out, is_across=is_across)


@cache
def _network(length: int) -> Array:
    """The places in a tile that Batcher's merge exchange compares.

    Each pair comes twice, to read and to write. If LLVM saw that they are one, it would use slow masked stores.
    """
    pairs, top = [], 1 << max(length - 1, 1).bit_length() - 1
    for bit in (top >> shift for shift in range(top.bit_length())):
        reach, wanted, distance = top, 0, bit
        while distance:
            pairs += [(i, i + distance) for i in range(length - distance) if i & bit == wanted]
            reach, wanted, distance = reach >> 1, bit, reach - bit
    return np.array([pair * 2 for pair in pairs], np.intp) * _LANES


@native
def _sort_columns(
    task: Task,
    source: Vector,
    length: UOp,
    count: UOp,
    pairs: Vector,
    ranks: Vector,
    out: Vector,
    is_across: bool,
) -> None:
    """Floats go through as integers of the same order, with every NaN as the highest."""
    dtype, vector = source.dtype, source.dtype.vector(_LANES)
    keys = dtypes.of(f"i{dtype.itemsize}").vector(_LANES) if dtype.is_float else vector

    def flipped(bits: UOp) -> UOp:
        return bits ^ bits >> dtype.bits - 1 & int(keys.limits[1])

    tile = Vector.on_the_stack(LONGEST_NETWORK * _LANES, dtype)
    for start in loop(task.start, task.stop, _LANES):
        first = start.minimum(count - _LANES)  # the last tile is a whole one too, and writes some columns again
        if not is_across:
            for lane in loop(0, _LANES):
                for row in loop(0, length):
                    tile[row * _LANES + lane] = source[(first + lane) * length + row]
        for row in loop(0, length):
            value = source.read(row * count + first, vector) if is_across else tile.read(row * _LANES, vector)
            key = value.eq(value).where(flipped(value.bitcast(keys)), int(keys.limits[1])) if dtype.is_float else value
            tile.write(row * _LANES, key)
        for pair in loop(0, pairs.size, 4):
            first_in, second_in, low, high = (pairs[pair + each] for each in range(4))
            a, b = tile.read(first_in, keys), tile.read(second_in, keys)
            tile.write(low, a.minimum(b))
            tile.write(high, a.maximum(b))
        for number in loop(0, ranks.size):
            key = tile.read(ranks[number] * _LANES, keys)
            out.write(number * count + first, flipped(key) if dtype.is_float else key)
