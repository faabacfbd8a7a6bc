"""Finds out whether threads speed up a loop's middling tasks, by timing it with and without them in turn.

They need not: the cores may be busy or far apart, and BLAS keeps its own threads spinning. No bit rests on it.
"""

from __future__ import annotations

_TRIAL, _SHORTEST_STAY, _LONGEST_STAY = 0.0015, 0.012, 0.1  # seconds


class Pacing:
    """One way is the usual one. After a stay in it the other has a short trial, and takes its place if it is faster."""

    def __init__(self) -> None:
        self.usually_shares, self.is_trial, self.stay = True, False, 2 * _TRIAL
        self.seconds = self.work = self.usual_pace = 0.0

    @property
    def shares(self) -> bool:
        return self.usually_shares != self.is_trial

    def note(self, seconds: float, work: int) -> None:
        self.seconds, self.work = self.seconds + seconds, self.work + work
        if self.seconds < (_TRIAL if self.is_trial else self.stay):
            return
        pace, self.seconds, self.work = self.work / self.seconds, 0.0, 0.0
        if not self.is_trial:
            self.usual_pace = pace
        elif pace > self.usual_pace:
            self.usually_shares, self.stay = self.shares, 2 * _TRIAL
        else:
            self.stay = min(max(2 * self.stay, _SHORTEST_STAY), _LONGEST_STAY)
        self.is_trial = not self.is_trial
