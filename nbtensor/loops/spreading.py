"""Runs independent passes on several threads, in batches. Each task is the loop's own code, with a context of its own.

A task cannot hand over to Python. If one would have to, all that its batch did is undone and the loop goes on alone.
Tasks take Python's lock only to get memory. Each appends to lists of its own, which are joined after the batch, and
draws from copies of the generators, which it brings up to its first pass by making the draws of the earlier ones.
"""

from __future__ import annotations

import copy
import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.loops import cpython, homes, iterators, snapshots, threads
from nbtensor.loops.code import Word
from nbtensor.loops.independence import Changes, Part
from nbtensor.loops.pacing import Spreading
from nbtensor.loops.translation import handover, loops
from nbtensor.loops.values import allocation, heap, pool
from nbtensor.loops.values.arrays import ARRAY_ROOM
from nbtensor.loops.values.lists import List
from nbtensor.loops.versions import Version

LEAST_SECONDS = 0.0008  # of a whole loop
_TASK_SECONDS = 0.05  # it is given the fuel for that long, so that an interrupt need not wait for a very long pass
_PARTS = 6  # for each thread, since passes may differ in length
_CACHED_BYTES, _MOST_BYTES = 1 << 20, 1 << 28  # of the arrays of one thread's tasks, and of all
_FIRST_ARENA = 1 << 16  # bytes for a task's lists, since a whole chunk takes long to get
_MOST_FAILURES = 3  # each of which four good batches make up for
_SECONDS_A_BYTE = 1e-9  # passes that are quicker than this would gain less than it costs to save their rows

_LIST = List(list)
_HEADER = _LIST.header_size // 8
_LENGTH, _DATA, _CAPACITY, _FRONT = (_LIST.member(name).offset // 8 for name in ("length", "data", "capacity", "front"))


class Entered(Protocol):
    """Native code that has its inputs, and is about to begin the loop."""

    version: Version
    context: Any
    held: list[Any]
    inputs: list[Any]
    kept: list[Any]
    signals: list[int]
    frames: list[Any]
    most_passes: int

    def take_batch(self) -> bool:
        """Gives Python the variables in the frames, and says whether to stop."""


def spread(entry: Entered, changes: Changes) -> tuple[int, int]:
    """How many passes it did, and on how many threads."""
    items, record = entry.held[1][0], entry.version.spreading
    count = min(iterators.items_left(items), entry.most_passes - 1)
    if not _repays(record, count) or thread_limit() < 2 or not _has_positions(items):
        return 0, 1
    written = [_by_passes(entry, cpython.object_at(entry.context[word]), part) for word, part in changes.arrays.items()]
    return (0, 1) if any(each is None for each in written) else _Team(entry, changes, written).run(count)


def _repays(record: Spreading, passes: int, least_a_pass: float = 0) -> bool:
    is_quick = 0 < record.seconds_a_pass < max(least_a_pass, LEAST_SECONDS / max(passes, 1))
    return passes > 1 and not is_quick and record.failures < _MOST_FAILURES


def _has_positions(items: Iterator[Any]) -> bool:
    """Whether any pass can be begun at once."""
    maker, *pieces = iterators.taken_apart(items)
    if maker in iterators.WRAPPERS:
        return all(isinstance(each, int) or _has_positions(each) for each in pieces)
    return maker in (range, iterators.onwards)


def _by_passes(entry: Entered, array: Any, part: Part | None) -> Any:
    """A view whose rows are the parts that the passes write, or None if other passes might see them."""
    items = entry.held[1][0]
    if not _is_alone(array, entry.inputs, entry.kept):
        return None
    if part is None:
        return next((array[first:] for each, first in _sequences_in(items) if each is array), None)
    maker, *pieces = iterators.taken_apart(items)
    shift = homes.own_value(entry.held[0], part.shift) if isinstance(part.shift, str) else part.shift
    if maker not in (range, enumerate) or type(shift) is not int or part.axis >= array.ndim:
        return None
    counts = range(*pieces) if maker is range else range(pieces[1], pieces[1] + iterators.items_left(items))
    first, last = (each + part.sign * shift for each in (counts[0], counts[-1]))
    if min(first, last) < 0 or first >= array.shape[part.axis]:
        return None
    return array.swapaxes(0, part.axis)[first :: counts.step]


def _sequences_in(items: Any) -> list[tuple[Any, int]]:
    maker, *pieces = iterators.taken_apart(items)
    if maker in iterators.WRAPPERS:
        return [each for piece in pieces for each in _sequences_in(piece)]
    return [(pieces[0], pieces[1])] if maker is iterators.onwards else []


def _is_alone(array: Any, *groups: Sequence[Any]) -> bool:
    """Whether no two of its elements overlap, and no group has it twice or has another view of it."""
    is_whole = array.flags.c_contiguous or array.flags.f_contiguous
    memories = ([each for each in group if type(each) in (np.ndarray, bytearray)] for group in groups)
    shares = ([each for each in group if np.may_share_memory(each, array)] for group in memories)
    return is_whole and all(len(found) <= 1 and all(each is array for each in found) for found in shares)


class _Team:
    """The tasks of one entry. Each keeps its context, and so its spare memory, from batch to batch."""

    def __init__(self, entry: Entered, changes: Changes, written: list[Any]) -> None:
        self.entry, self.version, self.changes, self.written = entry, entry.version, changes, written
        self.record, self.threads, self.own = entry.version.spreading, thread_limit(), np.frombuffer(entry.context, int)
        self.lists_at = len(self.own) + self.version.shadow_size // 8 + 1
        # A row has a task's context, its variables and its lists, and then a gap of a cache line or more.
        width = self.lists_at + _HEADER * len(changes.lists) + 16
        self.tasks = np.zeros((self.threads * _PARTS, width), np.int64)
        self.tasks[:, : len(self.own)] = self.own
        self.addresses = self.tasks.ctypes.data + np.arange(len(self.tasks)) * self.tasks.strides[0]
        self.pools = [pool.empty() for _ in self.tasks]
        self.scratches: list[dict[int, Any]] = [{} for _ in self.tasks]
        self[pool.POOL], self[allocation.SCRATCH] = [*map(id, self.pools)], [*map(id, self.scratches)]
        self[pool.SPARES], self[ARRAY_ROOM] = 0, sys.maxsize
        entry.kept.append(arenas := np.empty((len(self.tasks), _FIRST_ARENA), np.uint8))
        self[heap.TOP] = arenas.ctypes.data + np.arange(len(arenas)) * _FIRST_ARENA
        self[handover.SAVED], self[heap.END] = self.addresses + 8 * len(self.own), self[heap.TOP] + _FIRST_ARENA
        for number, word in enumerate(changes.lists):
            self.tasks[:, word] = self.addresses + 8 * (self.lists_at + _HEADER * number)
        self.generators = [cpython.object_at(int(self.own[word])) for word in changes.generators]
        self.copies = [copy.deepcopy(self.generators) for _ in range(self.threads if self.generators else 0)]
        for task, copies in zip(self.tasks, self.copies, strict=False):
            task[list(changes.generators)] = [*map(id, copies)]

    def __getitem__(self, word: Word) -> Any:
        words = self.version.words
        return self.tasks[:, words[word]] if word in words else np.zeros(len(self.tasks), int)

    def __setitem__(self, word: Word, values: Any) -> None:
        self[word][:] = values

    def run(self, passes: int) -> tuple[int, int]:
        record, done, used = self.record, 0, 1
        least = sum(each[:1].nbytes for each in self.written) * _SECONDS_A_BYTE
        while _repays(record, passes - done, least) and (most_parts := self.most_parts()) > 1:
            count, width = record.next_batch(done, passes - done, self.threads)
            tanks, was_long, began = record.tanks, record.is_long, perf_counter()
            if not self.run_batch(done, count, min(count, most_parts) if width > 1 else 1):
                if not self.entry.signals and (record.tanks > 2 * tanks or record.is_long > was_long):
                    record.seconds_a_pass, record.batch = 0, 2  # it may only have lacked fuel, for slower passes
                    continue
                record.batch, record.failures = 2, record.failures + (not self.entry.signals)
                break
            record.note_batch(perf_counter() - began, count, width, bool(self[threads.BY_BLAS].any()))
            done, used = done + count, max(used, width)
            if self.entry.take_batch() or self.gather_garbage() or record.is_left_to_blas:
                break
        return done, used

    def most_parts(self) -> int:
        """More tasks even out the work, but each has its own temporaries."""
        own = pool.bytes_in(self.pools[0]) + sum(each.nbytes for each in self.scratches[0].values())
        self.record.task_bytes = size = max(self.record.task_bytes, own, 1)
        for_a_thread = 1 if self.generators else min(max(_CACHED_BYTES // size, 2), _PARTS)
        return min(self.threads * for_a_thread, _MOST_BYTES // size)

    def run_batch(self, first: int, count: int, parts: int) -> bool:
        saved = [(rows := each[first : first + count], rows.copy("K")) for each in self.written]
        borders = first + count * np.arange(parts + 1) // parts
        self[loops.PASSES][:parts] = first if self.generators else borders[:-1]
        self[loops.FIRST_OWN][:parts], self[loops.MOST_PASSES][:parts] = borders[:-1], borders[1:]
        self[cpython.IS_DUE], self[cpython.GARBAGE], self[cpython.GARBAGE_LIMIT] = 0, 0, sys.maxsize
        self[threads.IS_ALONE] = parts > 1 or not self.version.pacing.shares
        self.tasks[:, self.lists_at + _LENGTH :: _HEADER] = 0
        for copies in self.copies[:parts]:
            _copy_states(self.generators, copies)
        self.run_tasks(parts)
        for address in self.addresses[:parts].tolist():
            self.version.tell(self.entry.context, address)
        points = [self.version.points[number] for number in self[handover.POINT][:parts]]
        has_ended = all(each.is_return or each.statement is each.definition.body[-1] for each in points)
        if not (has_ended and (self[loops.PASSES][:parts] == borders[1:]).all()):
            self.entry.frames.clear()
            for rows, content in saved:
                rows[...] = content
            return False
        _copy_states(self.copies[parts - 1] if self.copies else [], self.generators)
        for number, (word, size) in enumerate(self.changes.lists.items()):
            self.join(int(self.own[word]), self.tasks[:parts, self.lists_at + _HEADER * number :], size)
        return True

    def run_tasks(self, parts: int) -> None:
        record, began = self.record, perf_counter()
        work = partial(self.version.run_tasks, self.entry.context, self.addresses.ctypes.data, parts)
        self[handover.TANKS] = tanks = sys.maxsize if record.is_long else record.tanks
        self.watching_for_signals(work) if record.is_long else work()
        seconds, left = perf_counter() - began, self[handover.TANKS][:parts]
        if (
            handover.TANKS in self.version.words
            and not record.is_long
            and (burnt := int((tanks - left).sum())) >= parts
        ):
            record.tanks = int(burnt / (seconds * min(parts, self.threads)) * _TASK_SECONDS) + 1
            record.is_long = bool(left.min() < 0 and record.tanks <= 2 * tanks)
        if parts == 1 and (shared := int(self[threads.SHAREABLE_WORK][0])):
            self.version.pacing.note(seconds, shared)
        self[threads.SHAREABLE_WORK] = 0

    def watching_for_signals(self, work: Callable[[], None]) -> None:
        """Only this thread can hear of one, so another works in its place."""
        with ThreadPoolExecutor(1, "nbtensor-passes") as helper:
            job = helper.submit(work)
            while wait([job], _TASK_SECONDS / 4).not_done:
                if self.entry.signals:
                    self[handover.TANKS] = -1

    def join(self, address: int, parts: Any, size: int) -> None:
        """Adds the items of the tasks' lists to the loop's own."""
        header = (ctypes.c_int64 * _HEADER).from_address(address)
        if (needed := header[_LENGTH] + int(parts[:, _LENGTH].sum())) > header[_CAPACITY]:
            self.entry.kept.append(room := np.empty(2 * needed * size, np.uint8))
            ctypes.memmove(room.ctypes.data, header[_DATA], header[_LENGTH] * size)
            header[_DATA], header[_CAPACITY], header[_FRONT] = room.ctypes.data, 2 * needed, 0
        for length, data in parts[:, [_LENGTH, _DATA]].tolist():
            ctypes.memmove(header[_DATA] + header[_LENGTH] * size, data, length * size)
            header[_LENGTH] += length

    def gather_garbage(self) -> bool:
        """Whether there is enough for an exit."""
        garbage, limit, is_due = map(self.version.words.get, (cpython.GARBAGE, cpython.GARBAGE_LIMIT, cpython.IS_DUE))
        self.own[garbage] += self[cpython.GARBAGE].sum()
        self.own[is_due] = self.own[garbage] > self.own[limit] * self.threads
        return bool(self.own[is_due])


def _copy_states(sources: Sequence[Any], targets: Sequence[Any]) -> None:
    for source, target in zip(sources, targets, strict=True):
        snapshots.set_state(target, snapshots.state_of(source))
