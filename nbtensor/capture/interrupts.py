"""Holds an interrupt back while arrays are being recorded or filled, so that it leaves every variable whole.

Pending work is kept short, so it is simply finished. Only the launch of one long statement is stopped: it fills new
arrays, and comes before they get their names.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds microseconds to each call, to look for enums
import _thread
import sys
import threading
from collections.abc import Callable
from signal import SIGINT
from time import monotonic, sleep
from traceback import walk_stack
from types import FrameType
from typing import Any

from nbtensor.capture.pending import Pending

__tracebackhide__ = True

GRACE_SECONDS = 0.5
_FINALISER_SECONDS = 0.002
INSISTING_SECONDS = 5.0  # a second interrupt so long after the first stops any launch, whatever is lost


class Interrupts:
    """The handler of SIGINT during a capture. It passes each signal on to the one before it, at a safe moment."""

    previous: Callable[[int, FrameType | None], Any] | None = None
    timer: threading.Timer | None = None
    usual_hook: Callable[[Any], Any] | None = None  # for errors that cannot be raised
    first_heard: float | None = None
    is_overdue = is_insisted_on = False
    reminders = 0  # signals that the timer sent, which are not the user's
    is_launching = False  # the recorder has handed its work over, so stopping leaves it in order
    may_stop_launch = False  # it serves a statement that has not ended, and overwrites nothing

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
        if self.usual_hook:
            sys.unraisablehook, self.usual_hook = self.usual_hook, None
        if self.previous:
            self.stop_clock()
            if (handler := _signal.signal(SIGINT, self.previous)) != self.handle:
                _signal.signal(SIGINT, handler)  # the user's code installed its own

    def handle(self, number: int, frame: FrameType | None) -> None:
        if self.reminders:
            self.reminders -= 1
        elif self.pending.busy or self.pending.recorder.nodes:
            now = monotonic()
            self.first_heard = self.first_heard or now
            self.is_insisted_on = now - self.first_heard > INSISTING_SECONDS
            self.pending.held_interrupt = self.offer
            self.start_clock()
        else:
            self.pass_on(number, frame)
        self.offer()

    def offer(self) -> None:
        """A loop goes on to its next cut, whose kernel is compiled already. Any other stop would need a new one."""
        if not self.pending.held_interrupt:
            return
        if self.pending.busy:
            is_due = self.is_launching and (self.is_insisted_on or (self.is_overdue and self.may_stop_launch))
        else:
            is_due = self.is_overdue or not self.pending.recorder.nodes
        if is_due:
            self.pass_on(SIGINT, None)

    def pass_on(self, number: int, frame: FrameType | None) -> None:
        assert self.previous is not None
        self.stop_clock()
        if not self.usual_hook:
            self.usual_hook, sys.unraisablehook = sys.unraisablehook, self.repeat_if_dropped
        if any(each.f_code is self.repeat_if_dropped.__code__ for each, _ in walk_stack(sys._getframe())):
            _thread.start_new_thread(self.repeat, ())  # nothing hears of an error that the hook itself raises
        else:
            self.previous(number, frame)

    def repeat_if_dropped(self, dropped: Any) -> None:
        """Python drops an interrupt that lands in a finaliser or a weak reference's callback, and we have many."""
        if dropped.exc_type is KeyboardInterrupt:
            _thread.start_new_thread(self.repeat, ())  # unlike `threading`, it does not wait here for the thread
        elif self.usual_hook:
            self.usual_hook(dropped)

    def repeat(self) -> None:
        sleep(_FINALISER_SECONDS)
        if self.usual_hook:  # or the cell is over
            _thread.interrupt_main()

    def note_launch(self) -> None:
        """Comes after one has finished. Only interrupts that one launch ignores add up to insisting."""
        if not self.pending.held_interrupt:
            self.first_heard, self.is_insisted_on = None, False

    def start_clock(self) -> None:
        if self.timer is None:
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
