"""Times contenders side by side, in turns, so that whatever else the machine is doing slows them all alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter

from nbtensor.runs.figures import Timing
from nbtensor.runs.measuring.progress import Progress

Trial = Callable[[], float]  # does the work once, and gives the seconds that count

TURNS = 3
MOST_SAMPLES_IN_A_TURN = 20


def side_by_side(trials: Sequence[tuple[str, Trial]], seconds: float, progress: Progress) -> list[Timing]:
    """Spends about `seconds` on each, but gives each a sample in every turn however long that takes.

    A turn opens with runs that do not count: they warm the caches, and outlast threads that a rival left spinning.
    """
    samples: list[list[float]] = [[] for _ in trials]
    for turn in range(TURNS):
        for number, (name, trial) in enumerate(trials):
            done = (turn * len(trials) + number) / (TURNS * len(trials))
            began, taken = perf_counter(), list[float]()
            least = 1 if turn else 2  # some drivers compile at the first launch
            while len(taken) < least or (
                perf_counter() - began < seconds / TURNS and len(taken) < 2 * MOST_SAMPLES_IN_A_TURN
            ):
                progress(done, f"timing {name}")
                taken.append(trial())
            samples[number] += taken[len(taken) // 2 :]
    progress(1.0, "timed")
    return [Timing(tuple(each)) for each in samples]
