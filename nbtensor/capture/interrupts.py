"""Holds an interrupt back while arrays are being recorded or filled, though never for long."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds microseconds to each call, to look for enums
import _thread
import threading
from collections.abc import Callable
from signal import SIGINT
from types import FrameType
from typing import Any

from nbtensor.capture.pending import Pending

__tracebackhide__ = True

GRACE_SECONDS = 1.0


class Interrupts:
    """The handler of SIGINT during a capture. It passes each signal on to the one before it, at a safe moment."""

    previous: Callable[[int, FrameType | None], Any] | None = None
    timer: threading.Timer | None = None
    is_overdue = False
    reminders = 0  # signals that the timer sent, which are not the user's
    can_abandon = False  # the recorder has handed its work over, so stopping leaves it in order

    def __init__(self, pending: Pending) -> None:
        self.pending = pending

    def install(self) -> None:
        if callable(handler := _signal.getsignal(SIGINT)):
            self.previous = handler
            try:
                _signal.signal(SIGINT, self.handle)
            except ValueError:  # only the main thread hears signals
                self.previous = None

    def remove(self) -> None:
        if self.previous:
            self.stop_clock()
            if (handler := _signal.signal(SIGINT, self.previous)) != self.handle:
                _signal.signal(SIGINT, handler)  # the user's code installed its own

    def handle(self, number: int, frame: FrameType | None) -> None:
        assert self.previous is not None
        if self.reminders:
            self.reminders -= 1
        elif self.is_overdue or not (self.pending.busy or self.pending.recorder.nodes):  # a second one does not wait
            self.stop_clock()
            self.previous(number, frame)
        else:
            self.pending.held_interrupt = self.offer
            self.start_clock()
        self.offer()

    def offer(self) -> None:
        """A loop goes on to its next cut, whose kernel is compiled already. Any other stop would need a new one."""
        if self.pending.busy:
            self.abandon_if_overdue()
        elif self.pending.held_interrupt and (self.is_overdue or not self.pending.recorder.nodes):
            self.deliver()

    def deliver(self) -> None:
        assert self.previous is not None
        self.stop_clock()
        self.previous(SIGINT, None)

    def abandon_if_overdue(self) -> None:
        if self.is_overdue and self.can_abandon:
            self.deliver()

    def start_clock(self) -> None:
        if self.previous is not None and self.timer is None:
            self.timer = threading.Timer(GRACE_SECONDS, self.remind)
            self.timer.start()

    def stop_clock(self) -> None:
        timer, self.timer, self.pending.held_interrupt = self.timer, None, None
        if timer is not None:
            timer.cancel()
            timer.join()
            self.is_overdue = False

    def remind(self) -> None:
        self.is_overdue = True
        self.reminders += 1
        _thread.interrupt_main()
