"""The hooks' dealings with the recorder: when pending arrays are filled, and what may interrupt that.

The rule that all hooks keep: nothing is pending while code runs that has not been rewritten.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from nbtensor.capture import harmless
from nbtensor.capture.declined import Declined, UnfilledError
from nbtensor.capture.harmless import ATOMS, CONTAINERS, WITHOUT_FINALISER
from nbtensor.capture.places import Place, Site
from nbtensor.capture.recorder import Recorder

__tracebackhide__ = True

Step = Callable[[], Any]  # written in C, so that the user's frame is the caller of whatever it runs

LARGEST_GRAPH = 400  # operations; cutting straight code here keeps compile time linear
_HELD_BY_ONE_VARIABLE = 5 if sys.version_info < (3, 13) else 4  # references in `leave`, where `f_locals` is a copy

# What recording costs, as the elements that NumPy would compute in that time.
PLAIN_STEP_COST = 4_000
OPERATION_COST = 25_000  # also that of a pass of a loop, and of entering a function
LAUNCH_COST = 150_000


class Listener(Protocol):
    """The run that the hooks report to."""

    launches: int
    graphs: int
    device_name: str

    def fall_back(self, site: Site, reason: str) -> None: ...

    def fail(self, error: Exception) -> None:
        """Takes note of a fault in nbtensor itself."""

    def strictly(self, call: Callable[[], Any]) -> Any:
        """Makes a call during which a fallback is an error."""

    def on_dask(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], declined: Declined) -> Any:
        """The lazy result of a call that the recorder declined, or else the reason that then stands."""


class Tally(NamedTuple):
    """What a capture has done so far."""

    work: int
    cost: int
    launches: int
    graphs: int  # distinct ones

    def repays(self, before: Tally) -> bool:
        """Whether the work since then was worth recording."""
        return self.work - before.work > self.cost - before.cost + LAUNCH_COST * (self.launches - before.launches)


class Flushing:
    line = 0  # the latest in `source`
    cost = 0  # of the recording so far
    escapes = 0  # how often code ran that the hooks cannot see into
    busy = False  # in the recorder, which an interrupt must not leave half changed
    held_interrupt: Step | None = None  # is offered each moment at which the recorder is not busy

    def __init__(self, recorder: Recorder, listener: Listener, source: str, strict: bool) -> None:
        self.recorder, self.listener, self.source, self.strict = recorder, listener, source, strict
        self.postponed: list[Step] = []  # what may raise once it is not busy
        self.kept: list[object] = []  # objects that the user's code has dropped, and that may have finalisers

    def with_recorder(self, place: Place | None, action: Callable[..., Any], *args: Any) -> Any:
        """Does something to the recorder, with interrupts held back until it is over."""
        if place is not None:
            self.recorder.place = self.site(place)
        was_busy, self.busy = self.busy, True
        try:
            return action(*args)
        finally:
            self.busy = was_busy
            while self.postponed and not was_busy:
                self.postponed.pop()()
            if self.held_interrupt and not was_busy:
                self.held_interrupt()

    def when_free(self, action: Step) -> None:
        """Does something that may raise, as soon as the recorder is not in the middle of its work."""
        if self.busy:
            self.postponed.append(action)
        else:
            action()

    def site(self, place: Place) -> Site:
        if place.source is self.source:
            self.line = place.line
        return Site(self.line, place)

    def fall_back(self, place: Place, reason: str) -> None:
        self.listener.fall_back(self.site(place), reason)

    def tally(self) -> Tally:
        return Tally(self.recorder.work, self.cost, self.listener.launches, self.listener.graphs)

    # Before code that the hooks cannot see into

    def flush(self) -> None:
        self.escapes += 1
        self.flush_pending()

    def flush_pending(self) -> None:
        if self.recorder.nodes:
            self.with_recorder(None, self.recorder.flush)

    def number_in(self, array: Any) -> Any:
        """The element of an array with no axes. A number cannot be filled late."""
        self.flush_pending()
        self.recorder.peeks += 1
        return array[()]

    def foreign(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Step:
        self.flush()
        return partial(function, *args, **kwargs) if callable(function) else partial(operator.call, function)

    def flushed(self, value: Any) -> Any:
        self.flush()
        return value

    def read(self, value: Any) -> Any:
        """For a value that Python itself is about to look into."""
        if type(value) not in ATOMS and not harmless.is_inert(value):
            self.flush()
        return value

    def tested(self, value: Any) -> Any:
        return value if type(value) in CONTAINERS else self.read(value)

    def unpacked(self, value: Any, depth: int = 1) -> Any:
        if harmless.can_unpack(value, depth):
            return value
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            self.fill([value])
        else:
            self.flush()
        return value

    def fill(self, arrays: Iterable[Any]) -> None:
        """Comes before Python reads their elements. Most are small and filled, so the work around them stays fused."""
        self.escapes += 1
        with suppress(UnfilledError):
            if not self.recorder.nodes or all(map(self.recorder.memory.is_filled, arrays)):
                return
        self.flush_pending()

    # Before a finaliser

    def keep(self, value: object) -> None:
        if type(value) not in WITHOUT_FINALISER and not harmless.has_no_finaliser(value):
            self.kept.append(value)

    def release(self) -> None:
        """Ends a statement by letting go of what was kept. Only the last reference to an object runs its finaliser."""
        while self.kept:
            if sys.getrefcount(self.kept[-1]) <= 2 and harmless.may_finalise(self.kept[-1]):
                self.flush_pending()
            self.kept.pop()
        if self.recorder.nodes > LARGEST_GRAPH:
            self.flush_pending()

    def leave(self) -> None:
        """Comes before an entered function drops its local variables."""
        if self.recorder.nodes:
            for value in list(sys._getframe(1).f_locals.values()):
                if type(value) not in WITHOUT_FINALISER and (
                    hasattr(type(value), "__del__")
                    or (sys.getrefcount(value) <= _HELD_BY_ONE_VARIABLE and harmless.may_finalise(value))
                ):
                    self.flush_pending()
        self.release()
