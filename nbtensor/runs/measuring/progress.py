"""How long work says where it has got to. The listener stops the work by raising."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Progress = Callable[[float, str], None]  # the share that is done, and what is being done


def silent(share: float, what: str) -> None:
    """Listens to nothing."""


def within(progress: Progress, start: float, end: float, title: str = "") -> Progress:
    """The listener for one stretch of the work."""
    return lambda share, what: progress(start + (end - start) * min(share, 1.0), title or what)


@contextmanager
def heeding_interrupts(progress: Progress) -> Iterator[Progress]:
    """Python drops an interrupt that lands in a finaliser or a callback from C. This listener raises it again."""
    handler, heard = signal.getsignal(signal.SIGINT), list[Any]()
    if handler is not signal.default_int_handler or threading.current_thread() is not threading.main_thread():
        yield progress
        return

    def hear(*details: Any) -> None:
        heard.append(details[0])
        raise KeyboardInterrupt

    def listen(share: float, what: str) -> None:
        if heard:
            raise KeyboardInterrupt
        progress(share, what)

    def report_dropped(dropped: Any) -> None:
        if dropped.exc_type is not KeyboardInterrupt:
            usual_report(dropped)

    usual_report, sys.unraisablehook = sys.unraisablehook, report_dropped
    signal.signal(signal.SIGINT, hear)
    try:
        yield listen
    finally:
        sys.unraisablehook = usual_report
        signal.signal(signal.SIGINT, handler)
