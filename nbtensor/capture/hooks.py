"""What rewritten code calls. Each hook records, or finds the step harmless, or flushes and lets Python go ahead."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, repeat
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nbtensor.capture import functions, harmless, sources
from nbtensor.capture.declined import Declined
from nbtensor.capture.flushing import LARGEST_GRAPH, OPERATION_COST, PLAIN_STEP_COST, Flushing, Listener, Tally
from nbtensor.capture.flushing import Step as Step
from nbtensor.capture.harmless import ATOMS, CONTAINERS
from nbtensor.capture.loops.recorded import ForeignPasses, Passes
from nbtensor.capture.places import Place
from nbtensor.capture.recorder import Recorder

__tracebackhide__ = True

Target = tuple[Callable[..., Any], Any, Any]  # setitem or setattr, the holder and the key

SMALL_CALLS = 16  # calls in a row with little work between them, before a function is no longer entered
PYTHONS_OWN = ATOMS | CONTAINERS
NO_KEYWORDS: dict[str, Any] = {}


class Capturable:
    """A callable that decides for itself how it joins a running capture."""

    depends_on: tuple[str, ...] = ()  # the attributes that decide what `join` does, if that can be said

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        raise NotImplementedError


class Hooks(Flushing):
    target: Target | None = None
    remaining: Iterator[Any] | None = None  # the items of the loop that was last handed back
    hand_backs = 0
    stopping = False  # the condition of a `while` loop has failed
    is_retreating = False  # every loop under way must hand its remaining passes back

    def __init__(self, recorder: Recorder, listener: Listener, source: str, strict: bool) -> None:
        super().__init__(recorder, listener, source, strict)
        self.packages: set[str] = set()  # installed ones whose functions are entered all the same
        self.calls: dict[int, tuple[int, Tally]] = {}  # by code: the small calls in a row, and the tally at the last

    # Operations

    def operate(self, place: Place, function: Callable[..., Any], *operands: Any) -> Step:
        first, last = type(operands[0]), type(operands[-1])
        if first is not np.ndarray:
            if (first in ATOMS and last in ATOMS) or harmless.can_operate(function, operands):
                return self.plainly(function, *operands)
            if first in PYTHONS_OWN and last in PYTHONS_OWN:  # to Python's operators, a list of arrays is no array
                return self.foreign(function, *operands)
        return self.record(place, function, operands, NO_KEYWORDS)

    def attribute(self, place: Place, holder: Any, name: str) -> Step:
        if type(holder) is np.ndarray or type(holder) is self.recorder.stand_in:
            return self.record(place, getattr, (holder, name), NO_KEYWORDS)
        if (type(holder) is ModuleType and name in holder.__dict__) or harmless.can_get(holder, name):
            return self.plainly(getattr, holder, name)
        found = harmless.class_attribute(type(holder), name)
        if type(found) is property and harmless.has_generic_lookup(holder) and not hasattr(type(holder), "__getattr__"):
            self.escapes += 1  # its class can be changed
            return self.call(place, found.fget, holder) if found.fget else self.foreign(getattr, holder, name)
        return self.foreign(getattr, holder, name)

    def call(self, place: Place, function: Any, /, *args: Any, **kwargs: Any) -> Step:
        kind = type(function)
        if kind is MethodType and not self.recorder.knows(function):
            return self.call(place, function.__func__, function.__self__, *args, **kwargs)
        if kind is FunctionType and self.is_users(function):
            return self.enter(place, function, args, kwargs)
        if issubclass(kind, Capturable):
            self.escapes += not function.depends_on
            step: Step = function.join(self, place, args, kwargs)
            return step
        if kind is partial:
            self.escapes += 1  # its keywords can be changed
            return self.call(place, function.func, *function.args, *args, **(function.keywords | kwargs))
        if harmless.can_call(function, args, kwargs):
            return self.plainly(function, *args, **kwargs)
        method = harmless.class_attribute(kind, "__call__")
        if (type(method) is FunctionType and self.is_users(method)) or isinstance(method, Capturable):
            self.escapes += 1  # its class can be changed
            return self.call(place, method, function, *args, **kwargs)
        return self.record(place, function, args, kwargs)

    def plainly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Step:
        """A step that is harmless beside unfilled arrays."""
        self.cost += PLAIN_STEP_COST
        return partial(function, *args, **kwargs)

    def record(self, place: Place, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        if self.recorder.nodes > 2 * LARGEST_GRAPH:  # no statement has ended in a way that allows a cut
            self.flush_pending()
        self.cost += OPERATION_COST
        result = self.with_recorder(place, self.apply, function, args, kwargs)
        if type(result) is not Declined:
            return [result].pop
        step = self.foreign(self.recorder.unrecorded(function, args, kwargs), *args, **kwargs)
        if "dask.array" in sys.modules:
            result = self.listener.on_dask(function, args, kwargs, result)
            if type(result) is not Declined:
                return [result].pop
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

    # Assignment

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
        return not sources.is_installed(function) or str(function.__module__).partition(".")[0] in self.packages

    def enter(self, place: Place, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        self.site(place)
        self.cost += OPERATION_COST
        if not self.strict and not self.repays_entering(function.__code__):
            reason = "its calls do too little work to repay recording"
        elif isinstance(twin := functions.entered(function), str):
            reason = twin
        else:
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

    # Loops

    def passes(self, place: Place, iterable: Iterable[Any], depth: int) -> Passes:
        if (vectors := harmless.vectors_read(iterable)) is not None:
            return Passes(self, place, iter(iterable), depth, vectors)
        self.flush()
        return ForeignPasses(self, place, iter(iterable), depth)

    def rest(self) -> Iterable[Any]:
        remaining, self.remaining = self.remaining, None
        return () if remaining is None else remaining

    def halves(self, place: Place, iterable: Iterable[Any], depth: int) -> Iterator[tuple[bool, Iterable[Any]]]:
        """For a loop of a comprehension: the items to record, and then those that were handed back."""
        rest = map(operator.call, [self.rest])  # not known until the recorded passes end
        return zip((True, False), chain([self.passes(place, iterable, depth)], rest), strict=True)

    def is_builtin_sum(self, function: object) -> bool:
        return function is sum

    def summed(self, place: Place, terms: Iterator[Any]) -> Any:
        """`sum` of a rewritten generator. Python's own takes over at a term that is not NumPy's, or not recorded."""
        total, hand_backs = 0, self.hand_backs
        for term in terms:
            if self.hand_backs > hand_backs or not isinstance(term, np.ndarray | np.generic):
                self.flush()
                self.is_retreating = True
                try:
                    return sum(chain([term], terms), total)
                finally:
                    self.is_retreating = False
            total = self.operate(place, operator.add, total, term)()
            del term  # or it would be stored
        return total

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
