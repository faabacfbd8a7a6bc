"""Waiting for native code in a way that an interrupt can get through."""

from __future__ import annotations

import threading
from collections.abc import Callable

SECONDS_TO_STOP = 0.4


def run_interruptibly(work: Callable[[], object], cancel: Callable[[], object]) -> None:
    """Does the work on another thread, and cancels it if a signal handler raises on this one.

    `work` must hold on to all the memory that it uses: if it cannot stop soon, it is left to run on.
    """
    done, errors = threading.Event(), list[Exception]()

    def work_and_report() -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)
        done.set()

    try:
        threading.Thread(target=work_and_report, name="nbtensor", daemon=True).start()
        while not done.wait(0.05):  # a signal that lands on another thread does not end a wait
            pass
    except BaseException:
        cancel()
        done.wait(SECONDS_TO_STOP)
        raise
    if errors:
        raise errors.pop()
