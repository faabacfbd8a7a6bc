"""What is done while the kernel has no cell to run: work that can wait, and hearing an interrupt."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections import deque
from collections.abc import Callable
from functools import cache

from nbtensor_widgets import outputs

SECONDS_OF_QUIET = 0.03  # cells that are queued follow one another sooner than this


def will_come() -> bool:
    """There may be no later under a runner of notebooks, which never offers input."""
    kernel = outputs.shell().kernel
    is_watched = kernel.get_parent().get("content", {}).get("allow_stdin") and outputs.hears_between_requests()
    # A GUI's event loop keeps asyncio's from its timers.
    return bool(is_watched and getattr(kernel, "eventloop", None) is None and asyncio._get_running_loop())


def when_idle(work: Callable[[], None]) -> None:
    _queue().waiting.append(work)


def on_interrupt(listener: Callable[[], None]) -> None:
    """An idle kernel ignores interrupts. It sets its own handler for each cell, and then puts this one back."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: listener())


class _Queue:
    """Its clock runs only between cells, and it does one piece at a time, so that a cell waits for one at most."""

    timer: asyncio.TimerHandle | None = None

    def __init__(self) -> None:
        self.waiting = deque[Callable[[], None]]()
        events = outputs.shell().events
        events.register("pre_execute", self.stop_clock)
        events.register("post_execute", self.start_clock)

    def start_clock(self) -> None:
        self.stop_clock()
        if self.waiting and (loop := asyncio._get_running_loop()):
            self.timer = loop.call_later(SECONDS_OF_QUIET, self.do_latest)

    def stop_clock(self) -> None:
        if self.timer is not None:
            self.timer.cancel()

    def do_latest(self) -> None:
        try:
            self.waiting.pop()()
        finally:
            self.start_clock()


_queue = cache(_Queue)
