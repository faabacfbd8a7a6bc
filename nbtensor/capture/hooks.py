"""What rewritten code calls. Each hook records, or finds the step harmless, or flushes and lets Python go ahead.

The rule that all of them keep: nothing is pending while code runs that has not been rewritten.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Protocol

import numpy as np

from nbtensor.capture import functions, harmless
from nbtensor.capture.declined import Declined
from nbtensor.capture.harmless import ATOMS, WITHOUT_FINALISER
from nbtensor.capture.loops import ForeignPasses, Passes, Tally
from nbtensor.capture.places import Place, Site
from nbtensor.capture.recorder import Recorder

Step = Callable[[], Any]  # written in C, so that the user's frame is the caller of whatever it runs
Target = tuple[Callable[..., Any], Any, Any]  # setitem or setattr, the holder and the key

LARGEST_GRAPH = 400  # operations; cutting straight code here keeps compile time linear
SMALL_CALLS = 16  # calls in a row with little work between them, before a function is no longer entered
NO_KEYWORDS: dict[str, Any] = {}


class Listener(Protocol):
    """The run that the hooks report to."""

    launches: int
    graphs: int
    device_name: str

    def fall_back(self, site: Site, reason: str) -> None: ...

    def fail(self, error: Exception) -> None:
        """Takes note of a fault in nbtensor itself."""


class Capturable:
    """A callable that decides for itself how it joins a running capture."""

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        raise NotImplementedError


class Hooks:
    def __init__(self, recorder: Recorder, listener: Listener, source: str, strict: bool) -> None:
        self.recorder, self.listener, self.source, self.strict = recorder, listener, source, strict
        self.line = 0  # the latest in `source`
        self.operations = 0
        self.busy = False  # in the recorder, which an interrupt must not leave half changed
        self.postponed: list[Step] = []  # what may raise once it is not
        self.kept: list[object] = []  # objects that the user's code has dropped, and that may have finalisers
        self.packages: set[str] = set()  # installed ones whose functions are entered all the same
        self.calls: dict[int, tuple[int, Tally]] = {}  # by code: the small calls in a row, and the tally at the last
        self.target: Target | None = None
        self.remaining: Iterator[Any] | None = None
        self.stopping = False
        self.escapes = 0  # how often code ran that the hooks cannot see into
        self.witness: list[tuple[Any, ...]] | None = None  # if wanted: each function entered and attribute read

    # Operations

    def operate(self, place: Place, function: Callable[..., Any], *operands: Any) -> Step:
        first = type(operands[0])
        if first is not np.ndarray and (
            (first in ATOMS and type(operands[-1]) in ATOMS) or harmless.can_operate(function, operands)
        ):
            return partial(function, *operands)
        return self.record(place, function, operands, NO_KEYWORDS)

    def attribute(self, place: Place, holder: Any, name: str) -> Step:
        if type(holder) is np.ndarray:
            return self.record(place, getattr, (holder, name), NO_KEYWORDS)
        if (type(holder) is ModuleType and name in holder.__dict__) or harmless.can_get(holder, name):
            if self.witness is not None:
                self.witness.append((holder, name))
            return partial(getattr, holder, name)
        found = harmless.class_attribute(type(holder), name)
        if type(found) is property and harmless.has_generic_lookup(holder) and not hasattr(type(holder), "__getattr__"):
            return self.call(place, found.fget, holder) if found.fget else self.foreign(getattr, holder, name)
        return self.foreign(getattr, holder, name)

    def call(self, place: Place, function: Any, /, *args: Any, **kwargs: Any) -> Step:
        kind = type(function)
        if kind is MethodType and not self.recorder.knows(function):
            return self.call(place, function.__func__, function.__self__, *args, **kwargs)
        if kind is FunctionType and self.is_users(function):
            return self.enter(place, function, args, kwargs)
        if issubclass(kind, Capturable):
            step: Step = function.join(self, place, args, kwargs)
            return step
        if kind is partial:
            self.escapes += 1  # its keywords can be changed
            return self.call(place, function.func, *function.args, *args, **(function.keywords | kwargs))
        if harmless.can_call(function, args, kwargs):
            return partial(function, *args, **kwargs)
        if type(method := harmless.class_attribute(kind, "__call__")) is FunctionType and self.is_users(method):
            return self.enter(place, method, (function, *args), kwargs)
        if isinstance(method, Capturable):
            return method.join(self, place, (function, *args), kwargs)
        return self.record(place, function, args, kwargs)

    def record(self, place: Place, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        try:
            result = self.with_recorder(place, self.apply, function, args, kwargs)
        finally:
            self.operations += 1
        if type(result) is not Declined:
            return [result].pop
        step = self.foreign(function, *args, **kwargs)
        if result.is_fallback:
            self.fall_back(place, result.reason)
        return step

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self.recorder.apply(function, args, kwargs)
        except MemoryError:
            raise
        except Exception as error:
            self.listener.fail(error)
            return Declined("recording failed", is_fallback=False)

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

    def when_free(self, action: Step) -> None:
        """Does something that may raise, as soon as the recorder is not in the middle of its work."""
        if self.busy:
            self.postponed.append(action)
        else:
            action()

    def foreign(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Step:
        self.flush()
        return partial(function, *args, **kwargs) if callable(function) else partial(operator.call, function)

    def site(self, place: Place) -> Site:
        if place.source is self.source:
            self.line = place.line
        return Site(self.line, place)

    def fall_back(self, place: Place, reason: str) -> None:
        self.listener.fall_back(self.site(place), reason)

    def tally(self) -> Tally:
        return Tally(self.recorder.work, self.operations, self.listener.launches, self.listener.graphs)

    # Flushing

    def flush(self) -> None:
        """Comes before any code that the hooks cannot see into."""
        self.escapes += 1
        self.flush_pending()

    def flush_pending(self) -> None:
        if self.recorder.nodes:
            self.with_recorder(None, self.recorder.flush)

    def flushed(self, value: Any) -> Any:
        self.flush()
        return value

    def read(self, value: Any) -> Any:
        if type(value) not in ATOMS and not harmless.is_inert(value):
            self.flush()
        return value

    def unpacked(self, value: Any, depth: int = 1) -> Any:
        if not harmless.can_unpack(value, depth):
            self.flush()
        return value

    # Assignment

    def keep(self, value: object) -> None:
        if type(value) not in WITHOUT_FINALISER and not harmless.has_no_finaliser(value):
            self.kept.append(value)

    def release(self) -> None:
        """Lets go of what was kept. Only the last reference to an object can run its finaliser."""
        while self.kept:
            if sys.getrefcount(self.kept[-1]) <= 2:
                self.flush_pending()
            self.kept.pop()
        if self.recorder.nodes > LARGEST_GRAPH:
            self.flush_pending()

    def store(self, place: Place, value: Any, setter: Callable[..., Any], holder: Any, key: Any) -> Step:
        if setter is not setattr:
            return self.operate(place, setter, holder, key, value)
        self.escapes += 1
        if harmless.can_set(holder, key):
            return partial(setattr, holder, key, value)
        return self.foreign(setattr, holder, key, value)

    def slot(self, place: Place, *target: Any) -> Slot:
        return Slot(lambda value: self.store(place, value, *target)())

    def note_target(self, setter: Callable[..., Any], holder: Any, key: Any) -> Target:
        """Begins `holder[key] += ...`, whose parts are evaluated once. `read_target` always comes next."""
        self.target = setter, holder, key
        return self.target

    def read_target(self, place: Place) -> Step:
        assert self.target is not None
        (setter, holder, key), self.target = self.target, None
        if setter is setattr:
            return self.attribute(place, holder, key)
        return self.operate(place, operator.getitem, holder, key)

    def update(self, place: Place, target: Target, value: Any) -> Step:
        return self.store(place, value, *target)

    # Functions

    def is_users(self, function: FunctionType) -> bool:
        return not functions.is_installed(function) or str(function.__module__).partition(".")[0] in self.packages

    def enter(self, place: Place, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        self.site(place)
        if not self.strict and not self.repays_entering(function.__code__):
            reason = "its calls do too little work to repay recording"
        elif isinstance(twin := functions.entered(function), str):
            reason = twin
        else:
            if self.witness is not None:
                self.witness.append((function,))
            return partial(twin, *args, **kwargs)
        self.flush()
        takes_arrays = any(type(arg) is np.ndarray for arg in (*args, *kwargs.values()))
        if takes_arrays and not function.__code__.co_flags & functions.SUSPENDS:
            self.fall_back(place, f"{function.__name__}() ran in NumPy: {reason}")
        return partial(function, *args, **kwargs)

    def repays_entering(self, code: CodeType) -> bool:
        now = self.tally()
        small_calls, before = self.calls.get(id(code), (0, now))
        small_calls = 0 if now.repays(before) else small_calls + 1
        self.calls[id(code)] = small_calls, now
        return small_calls <= SMALL_CALLS

    def is_listening(self) -> bool:
        return True

    def leave(self) -> None:
        """Comes before an entered function drops its local variables."""
        if self.recorder.nodes:
            kinds = set(map(type, sys._getframe(1).f_locals.values())) - WITHOUT_FINALISER
            if any(hasattr(kind, "__del__") for kind in kinds):
                self.flush_pending()
        self.release()

    # Loops

    def passes(self, place: Place, iterable: Iterable[Any], depth: int) -> Passes:
        if harmless.can_step(iterable):
            return Passes(self, place, iter(iterable), depth)
        self.flush()
        return ForeignPasses(self, place, iter(iterable), depth)

    def rest(self) -> Iterable[Any]:
        remaining, self.remaining = self.remaining, None
        return () if remaining is None else remaining

    def joined(self, first: Any, rest: Any) -> Any:
        """The two halves of a comprehension as one."""
        self.release()
        if type(first) is dict:
            return first | rest if rest else first
        rest[:0] = first
        return rest

    def turns(self, place: Place) -> Passes:
        """The passes of a `while` loop, which go on until `stop`."""
        return Passes(self, place, repeat(()))

    def stop(self) -> None:
        self.stopping = True

    def handed_back(self) -> bool:
        return self.rest() != ()


class Slot:
    """Stands for an item or an attribute among several targets of one assignment."""

    def __init__(self, store: Callable[[Any], None]) -> None:
        self.store = store

    value = property(fset=lambda self, value: self.store(value))
