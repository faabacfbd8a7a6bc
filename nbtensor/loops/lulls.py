"""Waits for a moment at which Python runs at its usual speed, before something that can be timed only once.

On a shared machine a neighbour can halve the interpreter's speed for seconds, and hardly slow native code at all.
"""

from __future__ import annotations

import math
from time import perf_counter
from timeit import repeat

PATIENCE = 2.0  # seconds, in one run
_SLOW = 1.3  # times the best that this process has seen

_best = math.inf


def is_lull() -> bool:
    global _best
    seconds = min(repeat(_probe, number=1, repeat=5))
    _best = min(_best, seconds)
    return seconds < _SLOW * _best


def wait(most_seconds: float) -> float:
    """Gives the seconds that are left. It does not sleep, as a core is slow for a while after that."""
    end = perf_counter() + most_seconds
    while (left := end - perf_counter()) > 0 and not is_lull():
        pass
    return max(left, 0.0)


def _probe() -> float:
    return sum(abs(each * 0.5) for each in range(1000))
