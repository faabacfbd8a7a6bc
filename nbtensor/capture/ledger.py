"""The account of loops and routines, which are measured while they run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import add
from typing import NamedTuple


class Work(NamedTuple):
    """What a later run will do natively of one loop."""

    plain: float = 0.0  # what Python takes for it
    warm: float = 0.0  # and native code
    estimated: float = 0.0  # of `plain`, what rests on other passes than those that ran natively
    warming: float = 0.0  # what this run spent in Python on passes of it

    def plus(self, other: Work) -> Work:
        return Work(*map(add, self, other))


@dataclass
class Calls:
    """Of one routine, from one place."""

    first_size: int  # in elements
    size: int = 0  # of them all
    seconds: float = 0.0
    core_seconds: float = 0.0  # in native loops, without the recording around them
    sites: list[Hashable] = field(default_factory=list)  # by whose identity their kernels are known


class Ledger:
    """All times are in seconds."""

    is_audited = False  # a flag wants Python to do the loops' passes, to be timed and compared
    patience = 0.0  # that it may yet wait for a quiet machine
    warming_cost = 0  # of recording passes that a later run does natively, as the tally counts it
    compiling = 0.0
    measuring = 0.0  # for a flag or a button, and so no part of the run's time

    def __init__(self) -> None:
        self.native: defaultdict[int, float] = defaultdict(float)  # by line
        self.keeping: defaultdict[Hashable, float] = defaultdict(float)  # of `measuring`, the buttons' part, by loop
        self.loops: dict[Hashable, Work] = {}
        self.routines: dict[Hashable, Calls] = {}

    @property
    def plain(self) -> float:
        return sum(work.plain for work in self.loops.values())

    def enter(self, loop: Hashable, work: Work) -> None:
        self.loops[loop] = self.loops.get(loop, Work()).plus(work)
