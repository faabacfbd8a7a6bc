"""Memory for a run's temporaries. It is handed from run to run, which spares each of them its page faults."""

from __future__ import annotations

import threading
from collections import deque

import numpy as np
from numpy.typing import NDArray

from nbtensor import system

ALIGNMENT = 64
KEPT_FOR_GOOD = 8 * 1024 * 1024
SECONDS_KEPT = 3.0  # for anything larger


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Arena:
    def __init__(self) -> None:
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=1)
        self._timer = threading.Timer(SECONDS_KEPT, self._spare.clear)
        system.around_fork(after_in_child=self._spare.clear)  # the timer does not come along

    def borrow(self, size: int) -> NDArray[np.uint8]:
        try:
            if (memory := self._spare.pop()).size >= size:
                return memory
            del memory
        except IndexError:
            pass
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :]

    def give_back(self, memory: NDArray[np.uint8]) -> None:
        self._spare.append(memory)
        if memory.size > KEPT_FOR_GOOD and not self._timer.is_alive():
            self._timer = timer = threading.Timer(SECONDS_KEPT, self._spare.clear)
            timer.daemon = True
            try:
                timer.start()
            except RuntimeError:  # there is no room for a thread
                self._spare.clear()


_temporaries = Arena()
borrow, give_back = _temporaries.borrow, _temporaries.give_back
