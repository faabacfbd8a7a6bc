"""Whether recording pays. Costs are given as the elements that NumPy would compute in that time."""

from __future__ import annotations

from typing import NamedTuple

from nbtensor.capture.listener import Listener
from nbtensor.capture.pending import Pending

PLAIN_STEP_COST = 4_000
OPERATION_COST = 25_000  # also that of a pass of a loop, and of entering a function
LAUNCH_COST = 150_000
LIGHT_PASS = 2_000_000
SHORT_PASS = 24 * OPERATION_COST  # so few operations that there is little to fuse


class Tally(NamedTuple):
    """What a capture has done so far."""

    work: int
    maths: int
    cost: int
    launches: int
    graphs: int

    @staticmethod
    def of(pending: Pending, listener: Listener) -> Tally:
        launches = listener.launches + pending.recorder.sizes.spared_launches
        return Tally(pending.recorder.work, pending.recorder.maths, pending.cost, launches, listener.graphs)

    def gain(self, before: Tally) -> int:
        """The work since then, less what it costs to record and to launch."""
        return self.work - before.work - (self.cost - before.cost) - LAUNCH_COST * (self.launches - before.launches)

    def repays(self, before: Tally) -> bool:
        return self.gain(before) > 0

    def suits_native_code(self, before: Tally) -> bool:
        """Kernels win by fusing statements whose arrays outgrow the cache, and by maths functions on long vectors."""
        work, cost = self.work - before.work, self.cost - before.cost
        has_little_maths = 3 * (self.maths - before.maths) <= max(work, cost)
        return work <= max(2 * cost, LIGHT_PASS * (cost <= SHORT_PASS)) and has_little_maths
