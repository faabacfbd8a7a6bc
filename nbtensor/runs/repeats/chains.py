"""Runs the launches of many passes as one job, so that they can take turns on each tile of their arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from time import perf_counter
from typing import Any, NamedTuple

from nbtensor.backends.cpu.chaining import chained
from nbtensor.backends.device import Executable, Held, Residence
from nbtensor.runs.parts import Part


class BrokenChainError(Exception):
    """A chain had no room, or one of its launches raised a flag. What that one read is gone."""


class Link(NamedTuple):
    part: Part
    held: Sequence[Held]
    scalars: Sequence[Any]


class Chains:
    """Those of one run."""

    def __init__(self, residence: Residence) -> None:
        self.residence, self.known = residence, dict[Executable, "_Chain"]()
        self.queue: list[Link] | None = None  # while launches are put off
        self.latest: tuple[_Chain, list[Held], list[Any]] | None = None

    def end(self) -> None:
        """Runs the launches that were put off."""
        queue, self.queue, self.latest = self.queue, None, None
        if not queue:
            return
        parts, buffers, scalars = zip(*queue, strict=True)
        storage = {id(each): each for held in buffers for each in held}
        slots = {key: slot for slot, key in enumerate(storage)}
        places = (tuple([slots[id(each)] for each in held]) for held in buffers)
        try:
            executable = chained(tuple(zip((part.executable for part in parts), places, strict=True)))
            if executable not in self.known:
                self.known[executable] = _Chain(executable, parts, self.residence)
        except MemoryError as error:
            raise BrokenChainError from error
        self.latest = self.known[executable], [*storage.values()], [*chain(*scalars)]
        self.again()

    def again(self) -> None:
        """Runs the latest chain, on the same storage."""
        assert self.latest is not None
        _Chain.run(*self.latest)


class _Chain:
    def __init__(self, executable: Executable, parts: Sequence[Part], residence: Residence) -> None:
        self.runner, self.parts, self.runs = residence.runner(executable), parts, Counter(parts)
        self.shares = dict.fromkeys(parts, 0.0)  # the time of each in the first run, by which that of all is divided

    def run(self, held: Sequence[Held], scalars: Sequence[Any]) -> None:
        began = perf_counter()
        if self.runner is None or self.runner.launch(held, scalars):
            raise BrokenChainError
        seconds = perf_counter() - began
        if not any(self.shares.values()):
            owners = (part for part in self.parts for _ in part.executable.binaries)
            for part, event in zip(owners, self.runner.events(), strict=True):
                self.shares[part] += event.seconds
        scale = seconds / (sum(self.shares.values()) or 1)
        for part, runs in self.runs.items():
            part.runs, part.seconds = part.runs + runs, part.seconds + scale * self.shares[part]
