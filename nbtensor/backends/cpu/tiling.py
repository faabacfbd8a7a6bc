"""The waves that the pool is given for a plan on large arrays, where groups of them run tile by tile."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np

from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.backends.cpu.pool import ZERO, Wave, Words, pool, table
from nbtensor.backends.cpu.wavefronts import FEWEST_TASKS, Group, Stretches, Tile, Work, groups_of
from nbtensor.codegen.footprints import footprints_of
from nbtensor.codegen.program import Phase

SHARED_CACHE = 16 << 20  # bytes that all cores can count on between them
TILES_FOR_A_THREAD, FEWEST_TILES = 2, 4
MOST_CYCLES_IN_FEW_TASKS = 300_000  # a tile would run more on one thread while the others wait

Memory = tuple[Hashable, int]  # what a buffer is a part of, and where in that it starts


def work_of(wave: Wave, phase: Phase, memories: Sequence[Memory]) -> Work:
    """`memories` has one for each of the wave's buffers."""
    if phase.tasks < FEWEST_TASKS and phase.tasks * phase.task_cost > MOST_CYCLES_IN_FEW_TASKS:
        return Work(phase.tasks, ())
    known = tuple((slot, number) for slot, (word, number) in enumerate(wave.scalars) if word == ZERO)
    found = _stretches(phase, known, tuple(start for _, start in memories))
    return Work(phase.tasks, [(memories[buffer][0], stretches) for buffer, stretches in found])


@lru_cache(256)
def _stretches(phase: Phase, known: tuple[tuple[int, int], ...], starts: Sequence[int]) -> list[tuple[int, Stretches]]:
    return [
        (each.buffer, Stretches(each.starts + starts[each.buffer], each.ends + starts[each.buffer], each.is_written))
        for each in footprints_of(phase, dict(known)) or ()
    ]


def is_worth_tiling(size: int, cache_bytes: int) -> bool:
    """Smaller arrays stay in cache anyway, each part with its own core, and seams would only move them about."""
    return size > max(2 * thread_limit() * cache_bytes, SHARED_CACHE // 2)


class Tiling:
    """A frame has a time for each of its waves and one for the end, and then the times of each tile's runs."""

    def __init__(
        self, plain: Sequence[Wave], work: Sequence[Work], size: int, cache_bytes: int, first_time: int
    ) -> None:
        """The job touches `size` bytes."""
        room = cache_bytes if size <= SHARED_CACHE else SHARED_CACHE / 2 / thread_limit()
        groups = [*groups_of(work, max(TILES_FOR_A_THREAD * thread_limit(), FEWEST_TILES), room)]
        self.plain, self.tables = plain, [table(wave.words()) for wave in plain]  # the job points into them
        self.starts = np.cumsum([first_time, *(len(group.rounds) or 1 for group in groups)])  # words, for each group
        self.groups = np.repeat(range(len(groups)), [len(group.waves) for group in groups])  # for each plain wave
        self.first_total, self.totals = int(self.starts[-1]) + 1, list[int]()  # the plain wave that each is for
        self.waves = [wave for group in groups for wave in self._waves(group)]
        self.words, self.timed = self.first_total + len(self.totals), np.array(self.totals, np.intp)

    def _waves(self, group: Group) -> Iterator[Wave]:
        if not group.rounds:
            yield self.plain[group.waves.start]
        for tiles in group.rounds:
            yield self._round(tiles, group.waves)

    def _round(self, tiles: Sequence[Tile], waves: range) -> Wave:
        words, cost, addresses = list[int](), 0.0, {n: ctypes.addressof(self.tables[n]) for n in waves}
        for tile in tiles:
            for wave, first, count in tile:
                words += addresses[wave], first, count, self.first_total + len(self.totals) + wave - waves.start
                cost += count * self.plain[wave].task_cost
            self.totals += waves
        self.tables.append(runs := table(words))
        most = max(len(self.plain[number].buffers) + len(self.plain[number].scalars) for number in waves)
        numbers = ctypes.addressof(runs), most, *accumulate(map(len, tiles), initial=0)
        return Wave(pool().run_tile, len(tiles), cost / len(tiles), (), [(ZERO, number) for number in numbers])

    def times(self, frame: Words) -> list[float]:
        """When each plain wave began, and the last ended, as if those of a group had taken their time in turn."""
        words = np.frombuffer(memoryview(frame), np.int64)
        spent = np.bincount(self.timed, words[self.first_total :], len(self.plain)) + 1.0
        scales = np.diff(words[self.starts]) / np.bincount(self.groups, spent)
        return [0.0, *(spent * scales[self.groups]).cumsum().tolist()]
