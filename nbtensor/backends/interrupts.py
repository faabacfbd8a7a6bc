"""Waiting for native code in a way that an interrupt can get through."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar

SECONDS_TO_STOP = 0.4

_called_off: ContextVar[threading.Event | None] = ContextVar("called_off", default=None)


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
            if (called_off := _called_off.get()) is not None and called_off.is_set():
                raise CancelledError
    except BaseException:
        cancel()
        done.wait(SECONDS_TO_STOP)
        raise
    if errors:
        raise errors.pop()


def run_together(works: Sequence[Callable[[], object]]) -> None:
    """Does the first on this thread and each other on its own. If this one is interrupted, they all are."""
    called_off, errors = threading.Event(), list[Exception]()

    def work_and_report(work: Callable[[], object]) -> None:
        _called_off.set(called_off)
        try:
            work()
        except Exception as error:
            errors.append(error)

    threads = [
        threading.Thread(target=work_and_report, args=[work], name="nbtensor", daemon=True) for work in works[1:]
    ]
    try:
        for thread in threads:
            thread.start()
        works[0]()
        while (busy := next(filter(threading.Thread.is_alive, threads), None)) is not None:
            busy.join(0.05)
    except BaseException:
        called_off.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(SECONDS_TO_STOP)
        raise
    if errors:
        raise errors.pop()
