"""The rule that leaves small work to NumPy. It looks only at sizes, so a cell gives the same bits each time it runs."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass

SMALL = 1 << 13  # elements in the largest array of an operation; NumPy has done it before it could be recorded


class TooSmallError(Exception):
    """NumPy is to do the operation. That is no fallback, as nothing is lost."""


@dataclass
class Trial:
    """The first passes of a loop. NumPy does their work up to this size, and it is counted as if it were recorded."""

    limit: int
    passes: int
    subset: int = 0  # the most elements that a pass has picked out of a far larger array


class Sizes:
    """An operation is recorded if it is above the limit, or can be fused with pending work that is."""

    def __init__(self) -> None:
        self.is_applied = False
        self.least = 0  # a higher limit, which each loop divides by its passes
        self.largest = 0  # among the pending operations
        self.left = 0  # the operations that NumPy was given for being small
        self.spared_launches = 0  # those that trials would have made
        self.owes_launch = False  # a trial has done work that would be pending now
        self._largest_subset = 0
        self._trials: list[weakref.ref[Trial]] = []  # no hook hears of a `break`, but the loop then drops its trial

    def begin(self, trial: Trial) -> None:
        self._innermost()
        self._trials.append(weakref.ref(trial))

    def is_small(self, size: int) -> bool:
        if not (self.least or self._trials):
            return self.is_applied and size <= SMALL >= self.largest
        if (largest := self.largest) > SMALL and largest > self.least and largest > self._largest_subset:
            return False
        trials = [trial for each in self._trials if (trial := each())]
        limit = max(SMALL, self.least // math.prod(each.passes for each in trials), *(each.subset for each in trials))
        return self.is_applied and size <= limit >= self.largest

    @property
    def is_in_loop(self) -> bool:
        return self._innermost() is not None

    @property
    def is_on_trial(self) -> bool:
        return bool((trial := self._innermost()) and trial.limit)

    def note_subset(self, size: int) -> None:
        """Its length changes with each pass. Planning work on it every time would take longer than NumPy does."""
        if trial := self._innermost():
            trial.subset = max(trial.subset, size)
            self._largest_subset = max(self._largest_subset, size)

    def admit(self, size: int, gives_number: bool = False) -> None:
        """Raises TooSmallError unless the operation is to be recorded."""
        if self.is_small(size):
            self.left += 1
            raise TooSmallError
        if self._trials and self.is_applied and (trial := self._innermost()):
            if size <= trial.limit >= self.largest:
                self.owes_launch = not gives_number
                self.spared_launches += gives_number
                raise TooSmallError
            trial.limit = 0
        if size > self.largest:
            self.largest = size

    def count_flush(self) -> None:
        self.spared_launches += self.owes_launch
        self.owes_launch = False

    def _innermost(self) -> Trial | None:
        while self._trials:
            if trial := self._trials[-1]():
                return trial
            self._trials.pop()
        return None
