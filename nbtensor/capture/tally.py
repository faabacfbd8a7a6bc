"""Whether recording pays. Costs are given as the elements that NumPy would compute in that time."""

from __future__ import annotations

from typing import NamedTuple

from nbtensor.capture.listener import Listener
from nbtensor.capture.pending import Pending

PLAIN_STEP_COST = 4_000
OPERATION_COST = 25_000  # also that of a pass of a loop, and of entering a function
LAUNCH_COST = 150_000


class Tally(NamedTuple):
    """What a capture has done so far."""

    work: int
    cost: int
    launches: int
    graphs: int

    @staticmethod
    def of(pending: Pending, listener: Listener) -> Tally:
        return Tally(pending.recorder.work, pending.cost, listener.launches, listener.graphs)

    def repays(self, before: Tally) -> bool:
        """Whether the work since then was worth recording."""
        return self.work - before.work > self.cost - before.cost + LAUNCH_COST * (self.launches - before.launches)
