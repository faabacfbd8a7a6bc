"""Runs the launches of many passes as one job, so that they can take turns on each tile of their arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from time import perf_counter
from typing import Any, NamedTuple

from nbtensor.backends.device import Binary, CannotRun, Executable, Held, Residence
from nbtensor.runs.parts import Part
from nbtensor.schedule.chaining import chained
from nbtensor.schedule.plan import Plan


class BrokenChainError(Exception):
    """A chain had no room, or one of its launches may have had a fault. What that one read is gone."""


class Link(NamedTuple):
    part: Part
    held: Sequence[Held]
    scalars: Sequence[Any]
    alarms: Sequence[Held]  # they follow `held`


class Chains:
    """Those of one run."""

    def __init__(self, residence: Residence) -> None:
        self.residence, self.known = residence, dict[Hashable, "_Chain"]()
        self.queue: list[Link] | None = None  # while launches are put off
        self.latest: tuple[_Chain, list[Held], list[Any], list[Held]] | None = None

    def end(self) -> None:
        """Runs the launches that were put off."""
        queue, self.queue, self.latest = self.queue, None, None
        if not queue:
            return
        parts, buffers = tuple(link.part for link in queue), [(*link.held, *link.alarms) for link in queue]
        storage = {id(each): each for held in buffers for each in held}
        slots = {key: slot for slot, key in enumerate(storage)}
        places = tuple(tuple([slots[id(each)] for each in held]) for held in buffers)
        if (parts, places) not in self.known:
            self.known[parts, places] = _Chain(parts, places, self.residence)
        scalars, alarms = [each for link in queue for each in link.scalars], {link.part: link.alarms for link in queue}
        self.latest = self.known[parts, places], [*storage.values()], scalars, [*chain(*alarms.values())]
        self.again()

    def again(self) -> None:
        """Runs the latest chain, on the same storage."""
        assert self.latest is not None
        job, held, scalars, alarms = self.latest
        try:
            is_sound = job.run(held, scalars) and not any(self.residence.contents(each).any() for each in alarms)
        except MemoryError as error:
            raise BrokenChainError from error
        if not is_sound:
            raise BrokenChainError


@lru_cache(64)
def _linked(
    link: Callable[[Plan, Any], Executable], links: Sequence[tuple[Plan, Sequence[int]]], binaries: Sequence[Binary]
) -> Executable:
    return link(chained(links), binaries)


class _Chain:
    def __init__(self, parts: Sequence[Part], places: Sequence[Sequence[int]], residence: Residence) -> None:
        self.parts, self.runs, self.runner = parts, Counter(parts), None
        self.shares = dict.fromkeys(parts, 0.0)  # the time of each in the first run, by which that of all is divided
        links = tuple(zip((part.executable.plan for part in parts), places, strict=True))
        binaries: tuple[Any, ...] = tuple(binary for part in parts for binary in part.executable.binaries)
        with suppress(MemoryError, CannotRun):
            self.runner = residence.runner(_linked(residence.link, links, binaries))

    def run(self, held: Sequence[Held], scalars: Sequence[Any]) -> bool:
        """Whether it ran, and raised no flag."""
        began = perf_counter()
        if self.runner is None or self.runner.launch(held, scalars):
            return False
        seconds = perf_counter() - began
        if not any(self.shares.values()):
            owners = (part for part in self.parts for _ in part.executable.binaries)
            for part, event in zip(owners, self.runner.events(), strict=True):
                self.shares[part] += event.seconds
        scale = seconds / (sum(self.shares.values()) or 1)
        for part, runs in self.runs.items():
            part.runs, part.seconds = part.runs + runs, part.seconds + scale * self.shares[part]
        return True
