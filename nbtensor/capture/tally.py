"""Whether recording pays. Costs are given as the elements that NumPy would compute in that time."""

from __future__ import annotations

from typing import NamedTuple

from nbtensor.capture.listener import Listener
from nbtensor.capture.pending import Pending

PLAIN_STEP_COST = 4_000
OPERATION_COST = 25_000  # also that of a pass of a loop, and of entering a function
LAUNCH_COST = 150_000
LIGHT_PASS = 3_000_000
LIGHT_PASS_WITH_WAITS = 16_000_000  # if Python waits for a result in each, so that no kernel can span two
DETOUR_COST = 6  # for each element


class Tally(NamedTuple):
    """What a capture has done so far."""

    work: int
    maths: int
    detours: int
    cost: int
    launches: int
    graphs: int

    @staticmethod
    def of(pending: Pending, listener: Listener) -> Tally:
        recorder = pending.recorder
        launches = listener.launches + recorder.sizes.spared_launches
        return Tally(recorder.work, recorder.maths, recorder.detours, pending.cost, launches, listener.graphs)

    def gain(self, before: Tally) -> int:
        """The work since then, less what it costs to record and to launch."""
        return self.work - before.work - (self.cost - before.cost) - LAUNCH_COST * (self.launches - before.launches)

    def repays(self, before: Tally) -> bool:
        return self.gain(before) > 0

    def suits_native_code(self, before: Tally, light_pass: int = LIGHT_PASS) -> bool:
        """Kernels win by fusing statements whose arrays outgrow the cache, and by maths functions on vectors."""
        work, cost = self.work - before.work, self.cost - before.cost
        maths, detours = self.maths - before.maths, DETOUR_COST * (self.detours - before.detours)
        return work <= max(3 * cost, light_pass, 2 * detours) and 3 * (maths - detours) <= work
