"""The account of loops and routines. Unlike graphs they cannot be replayed, so they are measured while they run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable


class Ledger:
    """All times are in seconds."""

    is_audited = False  # a flag wants plain code to do the same work, to be timed and compared
    is_dry = False  # nobody will see the results
    plain = 0.0  # what plain code takes for the work
    warm = 0.0  # what native code takes for it on a later run
    warming_up = 0.0  # Python's time on passes that a later run does natively
    warming_cost = 0  # of recording those, as the tally counts it
    compiling = 0.0
    auditing = 0.0  # which is no part of the run's time
    estimated = 0.0  # of `plain`, what rests on other passes than those that ran natively
    unknown = 0.0  # and what was not timed at all, so that the native time stands in

    def __init__(self) -> None:
        self.native: defaultdict[int, float] = defaultdict(float)  # by line
        self.timed_calls: list[Hashable] = []  # the sites of routines, whose kernels NumPy's own time covers

    def enter(self, line: int, native: float, plain: float) -> None:
        self.native[line] += native
        self.warm += native
        self.plain += plain
