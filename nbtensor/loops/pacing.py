"""Finds out whether threads speed up a loop's middling tasks or its passes, by timing it with and without them in turn.

They need not: the cores may be busy or far apart, and BLAS keeps its own threads spinning. No bit rests on it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

_TRIAL, _SHORTEST_STAY, _LONGEST_STAY = 0.0015, 0.012, 0.1  # seconds
_SETTLING = 0.001  # after each change, while workers wake and the arrays move between the caches
_BATCH_SECONDS = 0.02


class Pacing:
    """One way is the usual one. After a stay in it the other has a short trial.

    It takes the usual one's place if it is faster twice running, as a trial may fall on a lighter part of a long pass.
    """

    def __init__(self) -> None:
        self.usually_shares, self.is_trial, self.stay = True, False, 2 * _TRIAL
        self.has_won = False  # the last trial
        self.seconds = self.work = self.usual_pace = self.unsettled = 0.0

    @property
    def shares(self) -> bool:
        return self.usually_shares != self.is_trial

    @property
    def period(self) -> float:
        return _TRIAL if self.is_trial else self.stay

    def note(self, seconds: float, work: int) -> None:
        if self.unsettled > 0 and seconds < _TRIAL:
            self.unsettled -= seconds
            return
        self.seconds, self.work = self.seconds + seconds, self.work + work
        if self.seconds < 0.8 * self.period:
            return
        pace, longer = self.work / self.seconds, self.seconds / _TRIAL  # one pass may outlast a trial
        self.seconds = self.work = 0.0
        if not self.is_trial:
            self.usual_pace = pace
        elif pace > self.usual_pace:
            self.usually_shares, self.stay = self.usually_shares != self.has_won, 2 * _TRIAL
            self.has_won = not self.has_won
        else:
            self.has_won = False
            self.stay = min(max(2 * self.stay, _SHORTEST_STAY * longer), _LONGEST_STAY * longer)
        self.is_trial, self.unsettled = not self.is_trial, _SETTLING


@dataclass
class Spreading:
    """What spreading a loop's passes over threads has shown."""

    is_doubtful: bool  # they may wait for memory, for a lock or for random numbers, so the clock must show a gain
    pacing: Pacing = field(default_factory=Pacing)
    seconds_a_pass: float = 0.0  # on one thread
    batch: int = 2  # the most passes in one
    failures: float = 0.0  # batches that were undone
    tanks: int = 16  # of fuel for a task
    is_long: bool = False  # a pass may need more
    task_bytes: int = 0
    is_left_to_blas: bool = False  # whose threads would queue for the cores, if several passes called on them

    @property
    def is_scouting(self) -> bool:
        return self.is_doubtful and (self.is_left_to_blas or not self.seconds_a_pass)

    def next_batch(self, done: int, left: int, threads: int) -> tuple[int, int]:
        """How many passes it has, and for how many threads."""
        if self.is_scouting:
            return 1, 1
        width = threads if self.pacing.shares else 1
        seconds = min(self.pacing.period, _BATCH_SECONDS) if self.is_doubtful else _BATCH_SECONDS
        for_each = int(seconds / self.seconds_a_pass) + 1 if self.seconds_a_pass else 1
        count = min(for_each * width, left, 16 * done + self.batch)
        return count, min(width, count)

    def note_batch(self, seconds: float, count: int, width: int, is_left_to_blas: bool) -> None:
        if self.is_doubtful and not self.is_scouting and seconds > _TRIAL / 4:  # or it shows only the cost of a batch
            self.pacing.note(seconds, count)
        self.seconds_a_pass, self.is_left_to_blas = seconds * width / count, is_left_to_blas
        self.batch, self.failures = max(self.batch, count), max(self.failures - 0.25, 0)
