"""The work that is recorded and not yet run: the one way to flush it, and what may interrupt that.

The rule that all hooks keep: nothing is pending while code runs that has not been rewritten.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from nbtensor.capture.clock import OURS, Clock
from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.dispatch import Dispatcher
from nbtensor.capture.ledger import Ledger
from nbtensor.capture.places import Place, Site
from nbtensor.capture.recorder import Recorder

__tracebackhide__ = True

Action = Callable[[], Any]

_site = partial(tuple.__new__, Site)  # in a third of the time that `Site(...)` takes


class Pending:
    line = 0  # the latest in `source`
    cost = 0  # of the recording so far
    busy = False  # in the recorder, which an interrupt must not leave half changed
    held_interrupt: Action | None = None  # is offered each moment at which the recorder is not busy

    def __init__(self, recorder: Recorder, source: str, strict: bool) -> None:
        self.recorder, self.source, self.strict = recorder, source, strict
        self.dispatcher, self.clock, self.ledger = Dispatcher(recorder), Clock(), Ledger()
        self.postponed: list[Action] = []  # what may raise once it is not busy
        self.kept: list[object] = []  # objects that the user's code has dropped, and that may have finalisers

    def flush(self) -> None:
        if self.recorder.nodes:
            self.with_recorder(None, self.recorder.flush)
        elif self.recorder.sizes.owes_launch:
            self.recorder.sizes.count_flush()

    def settle(self, is_local: bool = False) -> None:
        """Comes before a value outlives its statement."""
        recorder = self.recorder
        if recorder.is_in_bounds():
            recorder.settled = recorder.progress()
        else:
            self.with_recorder(None, recorder.settle, is_local)

    def fill(self, arrays: Iterable[Any]) -> None:
        """Comes before Python reads their elements. Most are small and filled, so the work around them stays fused."""
        with suppress(UnfilledError):
            if not self.recorder.nodes or all(map(self.recorder.memory.is_filled, arrays)):
                return
        self.flush()

    def with_recorder(self, place: Place | None, action: Callable[..., Any], *args: Any) -> Any:
        """Does something to the recorder, with interrupts held back until it is over."""
        if place is not None:
            self.recorder.place = self.site(place)
        was_busy, self.busy, account = self.busy, True, self.clock.charge(OURS)
        try:
            return action(*args)
        finally:
            self.busy = was_busy
            self.clock.charge(account if place is None else (self.line, "library", ""))  # if the call was declined
            while self.postponed and not was_busy:
                self.postponed.pop()()
            if self.held_interrupt and not was_busy:
                self.held_interrupt()

    def when_free(self, action: Action) -> None:
        """Does something that may raise, as soon as the recorder is not in the middle of its work."""
        if self.busy:
            self.postponed.append(action)
        else:
            action()

    def reach(self, place: Place) -> None:
        """Python's time is this line's from now on."""
        if place.source is self.source:
            self.line = place.line
        self.clock.charge((self.line, "Python", ""))

    def site(self, place: Place) -> Site:
        if place.source is self.source:
            self.line = place.line
        return _site((self.line, place))
