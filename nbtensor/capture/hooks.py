"""What rewritten code calls. Each hook records, or finds the step harmless, or flushes and lets Python go ahead.

A hook that returns an `Action` leaves the call to the user's own frame, so an action must be written in C.
"""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nbtensor.capture import detached, finalisers, functions, harmless, mapping, sources
from nbtensor.capture.arrays import temporaries
from nbtensor.capture.declined import TOO_SMALL, Declined
from nbtensor.capture.formulas import is_formula
from nbtensor.capture.harmless import ATOMS, CONTAINERS
from nbtensor.capture.listener import Listener
from nbtensor.capture.loops import callbacks
from nbtensor.capture.loops.names import Comprehension
from nbtensor.capture.loops.recorded import ForeignPasses, Loops, Passes
from nbtensor.capture.loops.written import Compiler, Returned, Written
from nbtensor.capture.pending import Action, Pending
from nbtensor.capture.places import Place
from nbtensor.capture.tally import OPERATION_COST, PLAIN_STEP_COST, Tally

__tracebackhide__ = True

Destination = tuple[Callable[..., Any], Any, Any]  # setitem or setattr, the holder and the key
# Gives the lazy result of a call that the recorder declined, or else the reason that then stands.
OnDask = Callable[[Any, tuple[Any, ...], dict[str, Any], Declined], Any]

LARGEST_GRAPH = 1000  # operations; cutting straight code here keeps compile time linear
SMALL_CALLS = 16  # calls in a row with little work between them, before a function is no longer entered
PYTHONS_OWN = ATOMS | CONTAINERS
NO_KEYWORDS: dict[str, Any] = {}


class Capturable:
    """A callable that decides for itself how it joins a running capture."""

    depends_on: tuple[str, ...] = ()  # the attributes that decide what `join` does, if that can be said

    @property
    def inner(self) -> Any:
        """The function that a compiled loop may call in its place, if there is one."""

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        raise NotImplementedError


class Hooks:
    destination: Destination | None = None
    is_wary = False  # an object with a finaliser of the user's may go where no hook sees it, so nothing is left pending

    def __init__(self, pending: Pending, listener: Listener, compiler: Compiler, on_dask: OnDask | None = None) -> None:
        self.pending, self.listener, self.on_dask = pending, listener, on_dask
        self.loops = Loops(pending, listener, compiler)
        self.packages: set[str] = set()  # installed ones whose functions are entered all the same
        self.calls: dict[int, tuple[int, Tally]] = {}  # by code: the small calls in a row, and the tally at the last

    def reach(self, place: Place) -> None:
        self.pending.reach(place)

    # Operations

    def operate(self, place: Place, function: Callable[..., Any], *operands: Any) -> Action:
        if function is operator.mul:
            operands = temporaries.as_multiplied(operands)
        first, last = type(operands[0]), type(operands[-1])
        if first is not np.ndarray:
            if first is list and function is operator.iadd:
                self.pending.settle()
            if (first in ATOMS and last in ATOMS) or harmless.can_operate(function, operands):
                return self.plainly(function, *operands)
            if first in PYTHONS_OWN and last in PYTHONS_OWN:  # to Python's operators, a list of arrays is no array
                return self.foreign(function, *operands)
        elif (
            function is operator.getitem
            and harmless.is_slicing(operands[1])
            and not self.pending.recorder.defers_scalars
        ):
            return self.plainly(function, *operands)
        return self.record(place, function, operands, NO_KEYWORDS)

    def attribute(self, place: Place, holder: Any, name: str) -> Action:
        if type(holder) is np.ndarray or type(holder) is self.pending.dispatcher.stand_in:
            return self.record(place, getattr, (holder, name), NO_KEYWORDS)
        if (type(holder) is ModuleType and name in holder.__dict__) or harmless.can_get(holder, name):
            return self.plainly(getattr, holder, name)
        return self.computed_attribute(place, holder, name)

    def computed_attribute(self, place: Place, holder: Any, name: str) -> Action:
        found = harmless.class_attribute(type(holder), name)
        if type(found) is property and harmless.has_generic_lookup(holder) and not hasattr(type(holder), "__getattr__"):
            return self.call(place, found.fget, holder) if found.fget else self.foreign(getattr, holder, name)
        return self.foreign(getattr, holder, name)

    def call(self, place: Place, function: Any, /, *args: Any, **kwargs: Any) -> Action:
        kind = type(function)
        if kind is MethodType and not self.pending.dispatcher.knows(function):
            return self.call(place, function.__func__, function.__self__, *args, **kwargs)
        if kind is FunctionType and (self.is_users(function) or is_formula(function, args)):
            return self.enter(place, function, args, kwargs)
        if (kind is FunctionType or kind is type or kind is callbacks.CACHED or "key" in kwargs) and (
            action := self.for_inner_loops(place, function, args, kwargs)
        ):
            return action
        if issubclass(kind, Capturable):
            return self.join(place, function, args, kwargs)
        if kind is partial:
            return self.redirect(place, function.func, (*function.args, *args), function.keywords | kwargs)
        if harmless.can_call(function, args, kwargs):
            if type(getattr(function, "__self__", None)) is list:
                self.pending.settle()
            return self.plainly(function, *args, **kwargs)
        is_mapping = (kind is np.vectorize or function is np.apply_along_axis) and not kwargs
        if is_mapping and (loop := mapping.as_loop(function, args, self.is_users)):
            return self.enter(place, loop[0], loop[1:], {})
        if kind is type and hasattr(function, "__del__"):
            self.is_wary |= finalisers.is_users(function.__del__)
        method = harmless.class_attribute(kind, "__call__")
        is_entered = type(method) is FunctionType and (self.is_users(method) or is_formula(method, args))
        if is_entered or isinstance(method, Capturable):
            return self.redirect(place, method, (function, *args), kwargs)
        return self.record(place, function, args, kwargs)

    def redirect(self, place: Place, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        """Calls the function that was found inside a callable object."""
        return self.call(place, function, *args, **kwargs)

    def join(self, place: Place, function: Capturable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        return function.join(self, place, args, kwargs)

    def plainly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Action:
        """A step that is harmless beside unfilled arrays."""
        self.pending.cost += PLAIN_STEP_COST
        return partial(function, *args, **kwargs)

    def record(
        self, place: Place, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Action:
        if self.pending.recorder.nodes > 2 * LARGEST_GRAPH:  # no statement has ended in a way that allows a cut
            self.pending.flush()
        self.pending.cost += OPERATION_COST
        result = self.pending.with_recorder(place, self.apply, function, args, kwargs)
        if type(result) is not Declined:
            if self.is_wary:
                self.flush()
            return [result].pop
        if result is TOO_SMALL:
            return self.leave_to_numpy(place, function, args, kwargs)
        action = self.foreign(self.pending.dispatcher.unrecorded(function, args, kwargs), *args, **kwargs)
        if self.on_dask and "dask.array" in sys.modules:
            result = self.on_dask(function, args, kwargs, result)
            if type(result) is not Declined:
                return [result].pop
        if result.is_fallback:
            self.fall_back(place, result.reason)
        return action

    def leave_to_numpy(
        self, place: Place, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Action:
        if self.pending.recorder.nodes:
            self.pending.flush()
        return partial(function, *args, **kwargs)

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self.pending.dispatcher.apply(function, args, kwargs)
        except MemoryError:
            raise
        except Exception as error:
            self.listener.fail(error)
            return Declined("recording failed", is_fallback=False)

    def fall_back(self, place: Place, reason: str) -> None:
        self.listener.fall_back(self.pending.site(place), reason)

    def number_in(self, array: Any) -> Any:
        """The element of an array with no axes. A number cannot be filled late."""
        self.pending.flush()
        return array[()]

    def on_host(self, function: Callable[..., Iterable[Any]], arrays: Iterable[Any]) -> list[Any]:
        """The new arrays that a function gives, which rests on these filled ones alone and has no effect."""
        return list(map(np.asarray, function(*arrays)))

    # Before code that the hooks cannot see into

    def flush(self) -> None:
        self.pending.flush()

    def foreign(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Action:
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
        return self.filled(value) if type(value) is np.ndarray and value.dtype.kind in "biufc" else self.flushed(value)

    def filled(self, array: Any) -> Any:
        self.pending.fill([array])
        return array

    # Before a finaliser

    def beware_of(self, values: Iterable[object]) -> None:
        """For objects that may have no name, such as arguments."""
        if not self.is_wary and finalisers.has_users(values):
            self.is_wary = True
            self.flush()

    def keep(self, value: object) -> None:
        if type(value) not in ATOMS and (type(value) is not np.ndarray or finalisers.may_run(value)):
            self.pending.kept.append(value)

    def release(self) -> None:
        """Ends a statement by letting go of what was kept. Only the last reference to an object runs its finaliser."""
        kept = self.pending.kept
        while kept:
            if sys.getrefcount(kept[-1]) <= 2 and self.pending.recorder.nodes and finalisers.may_run(kept[-1]):
                self.pending.flush()
            kept.pop()
        if self.pending.recorder.nodes > LARGEST_GRAPH:
            self.pending.flush()

    def leave(self) -> None:
        """Comes before an entered function drops its local variables."""
        variables = [*sys._getframe(1).f_locals.values()] if self.pending.recorder.nodes else None
        if variables and any(map(finalisers.may_run, finalisers.held_only_by(variables))):
            self.pending.flush()
        del variables
        self.release()

    # Assignment

    def settled(self, value: Any, is_local: bool) -> Any:
        """Comes between a statement's work and the binding of any name."""
        self.pending.settle(is_local)
        return value

    def store(self, place: Place, value: Any, setter: Callable[..., Any], holder: Any, key: Any) -> Action:
        if type(holder) is not np.ndarray:
            self.pending.settle()
        if setter is not setattr:
            return self.operate(place, setter, holder, key, value)
        return self.store_attribute(holder, key, value)

    def store_attribute(self, holder: Any, key: str, value: Any) -> Action:
        if harmless.can_set(holder, key):
            return partial(setattr, holder, key, value)
        return self.foreign(setattr, holder, key, value)

    def slot(self, place: Place, *destination: Any) -> Slot:
        return Slot(lambda value: self.store(place, value, *destination))

    def note_target(self, setter: Callable[..., Any], holder: Any, key: Any) -> Destination:
        """Begins `holder[key] += ...`, whose parts are evaluated once. `read_target` always comes next."""
        self.destination = setter, holder, key
        return self.destination

    def read_target(self, place: Place) -> Action:
        assert self.destination is not None
        (setter, holder, key), self.destination = self.destination, None
        if setter is setattr:
            return self.attribute(place, holder, key)
        return self.operate(place, operator.getitem, holder, key)

    def update(self, place: Place, destination: Destination, value: Any) -> Action:
        return self.store(place, value, *destination)

    # Functions

    def is_users(self, function: FunctionType) -> bool:
        return not sources.is_installed(function) or str(function.__module__).partition(".")[0] in self.packages

    def enter(self, place: Place, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        self.pending.reach(place)
        self.pending.settle(is_local=True)
        self.pending.cost += OPERATION_COST
        is_recursive = functions.is_recursive(function.__code__) and self.pending.recorder.sizes.is_applied
        if not self.pending.strict and not self.repays_entering(function.__code__):
            reason = "its calls do too little work to repay recording"
            if is_recursive:
                return self.foreign(self.loops.compiler.call, self.pending.site(place), function, args, kwargs)
        elif is_recursive and self.loops.compiler.is_expected(function, args):
            return self.foreign(self.loops.compiler.call, self.pending.site(place), function, args, kwargs)
        elif isinstance(twin := functions.entered(function), str):
            reason = twin
        else:
            self.beware_of((*args, *kwargs.values()))
            return partial(twin, *args, **kwargs)
        self.flush()
        takes_arrays = any(type(arg) is np.ndarray for arg in (*args, *kwargs.values()))
        if takes_arrays and not function.__code__.co_flags & functions.SUSPENDS:
            self.fall_back(place, f"{function.__name__}() ran in NumPy: {reason}")
        return partial(function, *args, **kwargs)

    def for_inner_loops(
        self, place: Place, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Action | None:
        """For a solver, a cache, a search by key or a class, through which a function of the user's is called."""
        if type(function) is type:
            return self.for_initialiser(function, args, kwargs)
        is_solver = type(function) is FunctionType and callbacks.is_solver(function, kwargs)
        inner: Any = next(iter(args), None) if is_solver else callbacks.called_by(function, kwargs)
        is_ours = type(inner) is FunctionType and inner is not function and self.is_users(inner)
        if not is_ours or self.pending.strict or not self.leads_to_loop(inner):
            return None
        if is_solver and not isinstance(twin := functions.entered(inner), str):
            watched = callbacks.watched(inner, twin, self.loops.compiler.unrecorded)
            return self.foreign(function, watched, *args[1:], **kwargs)
        if is_solver or (type(function) is callbacks.CACHED and not functions.is_recursive(inner.__code__)):
            return None
        return self.foreign(self.loops.compiler.call, self.pending.site(place), function, args, kwargs)

    def for_initialiser(self, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action | None:
        inner = callbacks.initialiser_of(cls)
        if not (inner and self.is_users(inner) and self.leads_to_loop(inner, cls)) or self.pending.strict:
            return None
        if isinstance(twin := functions.entered(inner), str):
            return None
        return self.foreign(self.loops.compiler.unrecorded, partial(callbacks.made, cls, twin, args, kwargs))

    def leads_to_loop(self, function: FunctionType, owner: type = object, depth: int = 3) -> bool:
        """The owner is the class whose methods it may call."""
        names = function.__code__.co_names if depth else ()
        called = (function.__globals__.get(name, harmless.class_attribute(owner, name)) for name in names)
        return functions.has_loop(function.__code__) or any(
            type(each) is FunctionType and self.is_users(each) and self.leads_to_loop(each, owner, depth - 1)
            for each in called
        )

    def repays_entering(self, code: CodeType) -> bool:
        now = Tally.of(self.pending, self.listener)
        small_calls, before = self.calls.get(id(code), (0, now))
        small_calls = 0 if now.repays(before) else small_calls + 1
        self.calls[id(code)] = small_calls, now
        return small_calls <= SMALL_CALLS

    def is_listening(self) -> bool:
        return True

    # Loops

    def passes(self, loop: Written, scope: FunctionType, iterable: Iterable[Any], depth: int) -> Iterator[Any]:
        """The items for the recorded form of a loop, which unpacks each to that depth."""
        items = self.items_to_record(loop, scope, iterable)
        return map(self.unpacked, items, repeat(depth)) if depth else items

    def turns(self, loop: Written, scope: FunctionType) -> Iterator[Any]:
        """The passes of a `while` loop, which go on until `stop`."""
        return self.items_to_record(loop, scope, None)

    def items_to_record(self, loop: Written, scope: FunctionType, iterable: Any) -> Iterator[Any]:
        if isinstance(loop.node, ast.While):
            return Passes(self.loops, loop, scope, repeat(()))
        self.pending.settle(is_local=loop.place.function is not None)
        self.beware_of([iterable])
        if (vectors := harmless.vectors_read(iterable)) is not None:
            return Passes(self.loops, loop, scope, iter(iterable), vectors)
        return ForeignPasses(self.loops, loop, scope, iter(self.flushed(iterable)))

    def stop(self) -> None:
        self.loops.stopping = True

    def rest(self) -> Iterable[Any]:
        remaining, self.loops.remaining = self.loops.remaining, None
        return () if remaining is None else remaining

    def stop_rest(self) -> None:
        self.loops.compiler.end_while()

    def ran_out(self) -> bool:
        ending = self.loops.compiler.ending
        if type(ending) is not Returned:
            self.loops.compiler.ending = None
        if isinstance(ending, StopIteration):
            raise ending
        return ending is None

    def has_returned(self) -> bool:
        return self.loops.compiler.ending is not None

    def returned(self) -> Any:
        ending, self.loops.compiler.ending = self.loops.compiler.ending, None
        return ending.value

    def comprehension(
        self, place: Place, node: Comprehension, consumer: str, scope: FunctionType, *args: Any
    ) -> Action:
        self.pending.site(place)
        return partial(
            detached.beside(scope, detached.comprehension(node, consumer, place.source, scope.__code__.co_freevars)),
            *args,
        )

    def is_same(self, first: object, second: object) -> bool:
        return first is second


class Slot:
    """Stands for an item or an attribute among several targets of one assignment.

    Its action too must be called from the user's frame, or a warning would name ours. `contains` does that in C:
    it shows us the value, and then asks for the truth of our answer.
    """

    def __init__(self, action_for: Callable[[Any], Action]) -> None:
        self.action_for = action_for

    def __contains__(self, value: Any) -> Slot:
        self.action = self.action_for(value)
        return self

    __bool__ = property(lambda self: partial(any, map(operator.call, [self.action])))
    value = property(fset=operator.contains)  # type: ignore[arg-type]
