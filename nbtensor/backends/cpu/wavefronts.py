"""Have several waves, such as the time steps of a stencil, run on one part of their arrays while it is in cache.

In: a job's waves, and the memory that each of their tasks touches. Out: groups of waves, whose tasks are dealt into
tiles. No task changes, and each still follows all that it depends on, so no bit of a result does.

The arrays are cut into blocks. A task whose inputs all come from one block, back to the start of its group, belongs to
that block's tile. The others fill the seams between two blocks, which run next. Within a tile, a task runs as soon as
it can, so each wave trails the one before it by a few rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_BLOCKS = 62  # each is a bit of an integer
MOST_WAVES = 96  # in a group
MOST_SMALL_WAVES = 16  # in a row in a group, which never starts with one
FEWEST_TASKS = 8  # of a wave that is taken to sweep its arrays from end to end
LARGEST_SEAMS = 0.5  # as a share of such a wave's tasks

Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Stretches:
    """The bytes that each task touches in one memory."""

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    is_written: bool

    @cached_property
    def widened(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """So that neither end ever moves back."""
        return np.minimum.accumulate(self.starts[::-1])[::-1], np.maximum.accumulate(self.ends)

    @cached_property
    def reach(self) -> float:
        return float(self.ends.max())


class Work(NamedTuple):
    """What is known of one wave. One that touches nothing known stands alone."""

    tasks: int
    touches: Sequence[tuple[Hashable, Stretches]]


class Run(NamedTuple):
    wave: int
    first: int
    tasks: int


Tile = Sequence[Run]


class Group(NamedTuple):
    waves: range
    rounds: Sequence[Sequence[Tile]]  # the tiles of one are independent; a wave that stands alone has none


def groups_of(waves: Sequence[Work], blocks: int, cache_bytes: float) -> Iterator[Group]:
    sizes = defaultdict[Hashable, float](float)
    for memory, stretches in (touch for wave in waves for touch in wave.touches):
        sizes[memory] = max(sizes[memory], stretches.reach)
    start, sweeps = 0, [wave.tasks >= FEWEST_TASKS for wave in waves]

    def may_join(end: int) -> bool:
        """Each wave is compared with all before it, so a long run of small ones would be slow to plan."""
        return end < min(start + MOST_WAVES, len(waves)) and any(sweeps[max(end - MOST_SMALL_WAVES, start) : end + 1])

    while start < len(waves):
        cones, end = _Cones(sizes, min(blocks, MOST_BLOCKS), cache_bytes), start
        while may_join(end) and cones.admit(waves[end]):
            end += 1
        is_worthwhile = sum(sweeps[start:end]) > 1
        end = end if is_worthwhile else start + 1
        yield Group(range(start, end), cones.rounds(start) if is_worthwhile else ())
        start = end


class _Cones:
    """For each task of a group, the blocks that its inputs come from, and the furthest place in them."""

    def __init__(self, sizes: dict[Hashable, float], blocks: int, cache_bytes: float) -> None:
        self.sizes, self.blocks, self.cache_bytes = sizes, blocks, cache_bytes
        self.cones: list[tuple[Integers, NDArray[np.float64]]] = []
        self.touched = defaultdict[Hashable, dict[Stretches, tuple[Integers, NDArray[np.float64]]]](dict)

    def admit(self, wave: Work) -> bool:
        """Adds the wave, unless the seams would grow too wide, or the trailing waves would outgrow the cache."""
        if not wave.touches:
            return False
        places = self._places(wave)
        sources, furthest = np.zeros(wave.tasks, np.int64), np.zeros(wave.tasks)
        for memory, own in wave.touches:
            for other, (their_sources, their_furthest) in self.touched[memory].items():
                if own.is_written or other.is_written:
                    limits, meets = _meeting(own, other)
                    sources |= np.bitwise_or.reduceat(their_sources, limits)[::2] * meets
                    furthest = np.maximum(furthest, np.maximum.reduceat(their_furthest, limits)[::2] * meets)
        is_free = (sources == 0) | (wave.tasks >= FEWEST_TASKS)
        sources |= (1 << (places * self.blocks).astype(np.int64)) * is_free
        furthest = np.maximum(furthest, places * is_free)
        others = sources & sources - 1
        if (others & others - 1).any():
            return False
        if wave.tasks >= FEWEST_TASKS:
            in_use = sum(self.sizes[memory] for memory in {*self.touched, *dict(wave.touches)})
            lag = np.partition(furthest - places, wave.tasks // 4)[wave.tasks // 4]
            if np.count_nonzero(others) > LARGEST_SEAMS * wave.tasks or lag * in_use > self.cache_bytes:
                return False
        self.cones.append((sources, furthest))
        for memory, own in wave.touches:
            known = self.touched[memory].setdefault(own, (np.zeros(wave.tasks + 1, np.int64), np.zeros(wave.tasks + 1)))
            known[0][:-1] |= sources
            np.maximum(known[1][:-1], furthest, out=known[1][:-1])
        return True

    def _places(self, wave: Work) -> NDArray[np.float64]:
        """How far each task is through the arrays. The first block wraps round, as a periodic grid does."""
        if wave.tasks >= FEWEST_TASKS:
            shares = (np.arange(wave.tasks) + 0.5) / wave.tasks
        else:
            memory, stretches = max(wave.touches, key=lambda touch: self.sizes[touch[0]])
            shares = (stretches.starts + stretches.ends) / 2 / self.sizes[memory]
        return np.asarray((shares.clip(0, 1) + 0.5 / self.blocks) % 1)

    def rounds(self, first_wave: int) -> list[list[Tile]]:
        sources, furthest = (np.concatenate(each) for each in zip(*self.cones, strict=True))
        tasks = np.concatenate([np.arange(len(each)) for each, _ in self.cones])
        waves = first_wave + np.cumsum(tasks == 0) - 1
        order = np.lexsort((furthest, sources))  # which is stable, so earlier waves stay first
        sources, waves, tasks = sources[order], waves[order], tasks[order]
        goes_on = (np.diff(sources) == 0) & (np.diff(waves) == 0) & (np.diff(tasks) == 1)
        starts = np.flatnonzero(np.append(True, ~goes_on))
        runs = map(Run, waves[starts].tolist(), tasks[starts].tolist(), np.diff(starts, append=len(tasks)).tolist())
        tiles = defaultdict[int, list[Run]](list)
        for blocks, run in zip(sources[starts].tolist(), runs, strict=True):
            tiles[blocks].append(run)
        rounds: list[list[Tile]] = [[tiles[each] for each in tiles if each.bit_count() == count] for count in (1, 2)]
        return [each for each in rounds if each]


@lru_cache(256)
def _meeting(own: Stretches, other: Stretches) -> tuple[Integers, NDArray[np.bool_]]:
    """For each task, the first of the other's that it may meet and the one after the last; and whether there is any."""
    starts, ends = other.widened
    first, last = np.searchsorted(ends, own.starts, "right"), np.searchsorted(starts, own.ends, "left")
    return np.stack([first, last], axis=1).ravel(), first < last
