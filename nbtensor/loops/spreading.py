"""Runs independent passes on several threads, in batches. Each task is the loop's own code, with a context of its own.

A task cannot hand over to Python. If one would have to, the rows of its batch are put back and the loop goes on alone.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from nbtensor.backends.cpu.pool import thread_limit
from nbtensor.loops import cpython, iterators
from nbtensor.loops.translation import frame, loops
from nbtensor.loops.versions import Version

LEAST_SECONDS = 0.0008  # of a whole loop
_BATCH_SECONDS = 0.02  # on each thread
_TASK_SECONDS = 0.05  # it is given the fuel for that long, so that an interrupt need not wait for a very long pass
_PARTS = 6  # for each thread, since passes may differ in length
_MOST_FAILURES = 3  # each of which four good batches make up for
_SECONDS_A_BYTE = 1e-9  # passes that are quicker than this would gain less than it costs to save their rows


def rows_of(items: Iterator[Any]) -> range | None:
    """The first number that each pass is given, if they are known and any pass can be begun at once."""
    maker, *pieces = iterators.taken_apart(items)
    if maker is enumerate and _has_positions(pieces[0]):
        return range(pieces[1], pieces[1] + iterators.items_left(items))
    return range(*pieces) if maker is range else None


def _has_positions(items: Iterator[Any]) -> bool:
    maker, *pieces = iterators.taken_apart(items)
    return all(map(_has_positions, pieces)) if maker is zip else maker in (range, iterators.onwards)


def is_alone(array: Any, *groups: Sequence[Any]) -> bool:
    """Whether no two of its elements overlap, and no group has it twice or has another view of it."""
    is_whole = array.flags.c_contiguous or array.flags.f_contiguous
    shares = (
        [each for each in group if type(each) is np.ndarray and np.may_share_memory(each, array)] for group in groups
    )
    return is_whole and all(len(found) <= 1 and all(each is array for each in found) for found in shares)


def spread(
    version: Version, context: Any, rows: range, arrays: Sequence[Any], after_batch: Callable[[], bool]
) -> tuple[int, int]:
    """How many passes it did, on how many threads. `after_batch` takes their variables, and says whether to stop."""
    threads, done = thread_limit(), 0
    if threads < 2 or version.failures >= _MOST_FAILURES or min(rows[0], rows[-1]) < 0:
        return 0, 1
    least = sum(array[:1].nbytes for array in arrays) * _SECONDS_A_BYTE
    while len(rows) - done > 1:
        pace = version.seconds_a_pass
        if pace and (pace < least or pace * (len(rows) - done) < LEAST_SECONDS):
            break
        count = min(
            max(int(_BATCH_SECONDS / pace) if pace else 0, 1) * threads, len(rows) - done, 16 * done + version.batch
        )
        batch = rows[done : done + count]
        places = [array[min(batch[0], batch[-1]) : max(batch[0], batch[-1]) + 1 : abs(batch.step)] for array in arrays]
        saved, tanks, began = [place.copy() for place in places], version.tanks, perf_counter()
        if not _run(version, context, done, count, min(count, threads * _PARTS)):
            for place, content in zip(places, saved, strict=True):
                place[...] = content
            if version.tanks > 2 * tanks:  # it may only have lacked fuel
                continue
            version.batch, version.failures = threads, version.failures + 1
            break
        version.seconds_a_pass = (perf_counter() - began) * min(threads, count) / count
        version.batch, done = max(version.batch, count), done + count
        version.failures = max(version.failures - 0.25, 0)
        if after_batch():
            break
    return done, threads if done else 1


def _run(version: Version, context: Any, first: int, count: int, parts: int) -> bool:
    words, size = version.words, len(context)
    tasks = np.zeros((parts, size + version.shadow_size // 8 + 16), np.int64)  # apart by a cache line or more
    tasks[:, :size] = np.frombuffer(context, np.int64)
    addresses = tasks.ctypes.data + np.arange(parts) * tasks.strides[0]
    starts, stops = np.array(list(pairwise(first + count * part // parts for part in range(parts + 1)))).T
    tasks[:, words[loops.PASSES]], tasks[:, words[loops.MOST_PASSES]] = starts, stops
    tasks[:, words[frame.SAVED]], tasks[:, words[frame.TANKS]] = addresses + 8 * size, version.tanks
    tasks[:, words[cpython.IS_DUE]] = 0
    began = perf_counter()
    version.run_tasks(context, addresses.ctypes.data, parts)
    if (burnt := int((version.tanks - tasks[:, words[frame.TANKS]]).sum())) >= parts:
        version.tanks = int(burnt / ((perf_counter() - began) * min(parts, thread_limit())) * _TASK_SECONDS) + 1
    points = [version.points[number] for number in tasks[:, words[frame.POINT]]]
    if (tasks[:, words[loops.PASSES]] != stops).any() or not all(
        each.is_return or each.statement is each.definition.body[-1] for each in points
    ):
        return False
    for address in addresses.tolist():
        version.tell(context, ctypes.c_void_p(address))
    return True
