"""Hooks that watch a call while they record it, and give up at anything that `safe.py` does not list."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from nbtensor.capture import harmless
from nbtensor.capture.arrays.memory import owner_of
from nbtensor.capture.batch import Batch
from nbtensor.capture.calls.arguments import holds_array, operand
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.entry import ENTRIES, Entry
from nbtensor.capture.calls.ufuncs import InPlace
from nbtensor.capture.dispatch import unbound
from nbtensor.capture.harmless import ATOMS, CONTAINERS, FEW, NUMBERS
from nbtensor.capture.hooks import Capturable, Hooks
from nbtensor.capture.loops.written import Written
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place
from nbtensor.runs.shortcuts import safe
from nbtensor.runs.shortcuts.checks import Survey, UnrepeatableError, finite_float
from nbtensor.runs.shortcuts.shortcut import Shortcut, quietly
from nbtensor.runs.shortcuts.writing import Calculation, Event, HostCall, Writer

__tracebackhide__ = True

MOST_EVENTS = 64
MOST_BYTES_HELD = 1 << 24  # a shortcut frees no array before its end, and large work has little to gain from one

_ONLY_ELEMENT = operator.itemgetter(())


class Witness(Hooks):
    """A *late* number may differ next time: a reduction gave it, or it is an argument that was seen to change.

    Only arithmetic and kernels may depend on one. It is known by its identity, so each must be an object of its own.
    """

    survey: Survey | None = None  # None once it has given up
    late: list[Any] = []  # noqa: RUF012 (it is replaced before it grows)
    was_stepped = False  # NumPy did the latest operation, as a step

    def begin(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], floats_change: bool) -> Any:
        """Gives the arguments and keywords to make the call with."""
        given, free = (args, kwargs), list[Any]()

        def freed(argument: Any) -> Any:
            if not (floats_change and finite_float(argument)):
                return argument
            free.append(argument * 1)  # a copy, as the argument may also be one of the function's constants
            return free[-1]

        args, kwargs = tuple(map(freed, args)), {name: freed(arg) for name, arg in kwargs.items()}
        self.watch((function, args, kwargs), free=free)
        return (args, kwargs) if self.survey else given

    def watch(self, roots: tuple[Any, ...], codes: Iterable[CodeType] = (), free: Iterable[Any] = ()) -> None:
        """The code that it is about to see reaches only what the roots lead to. `codes` are those of no function."""
        self.events: list[Event] = []
        self.late = [*free]
        self.bytes_held, recorder = 0, self.pending.recorder
        self.launch, recorder.launch = recorder.launch, self.watch_launch
        recorder.on_guard = self.watch_guard
        with suppress(UnrepeatableError):
            self.survey = survey = Survey(roots, self.is_users, self.late)
            for code in codes:
                survey.note_code(code)

    def shortcut(self, result: Any) -> Shortcut:
        """How to repeat the call that gave this result. Raises UnrepeatableError if it cannot be done."""
        if self.survey is None or self.loops.repeats or self.pending.recorder.routines:
            raise UnrepeatableError
        return Writer(self.survey, self.late).shortcut(self.events, result)

    def give_up(self) -> None:
        """It lets go of the call's objects, as unknown code can tell whether one is still held."""
        self.survey, self.events, self.late = None, [], []

    def end(self) -> None:
        self.give_up()
        self.pending.recorder.launch, self.pending.recorder.on_guard = self.launch, None

    def require(self, is_safe: bool) -> None:
        if not is_safe:
            self.give_up()

    def watch_launch(self, batch: Batch) -> None:
        self.require(self.bytes_held <= MOST_BYTES_HELD)
        self.bytes_held += sum(batch.arrays[slot].nbytes for slot in batch.fresh)
        self.note(batch)
        self.launch(batch)

    def watch_guard(self, refused: Any) -> None:
        self.require(not refused)
        self.note(HostCall(_unless_refused, (refused,), ()))

    def note(self, event: Event) -> None:
        self.require(len(self.events) < MOST_EVENTS)
        if self.survey:
            self.events.append(event)
            if type(event) is Calculation:
                self.late.append(event.result)

    def is_late(self, value: Any, depth: int = 3) -> bool:
        """Whether it is a late number, or may hold one."""
        if not self.late:
            return False
        if type(value) is slice:
            value = value.start, value.stop, value.step
        if type(value) not in CONTAINERS:
            return any(value is number for number in self.late)
        items = value.values() if type(value) is dict else value
        return not depth or len(items) > FEW or any(self.is_late(item, depth - 1) for item in items)

    # The hooks that are safe for some arguments

    def read(self, value: Any) -> Any:
        self.require(not self.is_late(value))
        return super().read(value)

    def unpacked(self, value: Any, depth: int = 1) -> Any:
        self.require(harmless.can_unpack(value, depth))
        return super().unpacked(value, depth)

    def passes(self, loop: Written, scope: FunctionType, iterable: Iterable[Any], depth: int) -> Iterator[Any]:
        self.require(harmless.vectors_read(iterable) == [])
        return super().passes(loop, scope, iterable, depth)

    def rest(self) -> Iterable[Any]:
        self.require(self.loops.remaining is None)
        return super().rest()

    def enter(self, place: Place, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        if self.survey:
            self.require(self.survey.covers(function) and safe.changes_only_its_own_variables(function.__code__))
        return super().enter(place, function, args, kwargs)

    def join(self, place: Place, function: Capturable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        self.require(bool(function.depends_on))
        return super().join(place, function, args, kwargs)

    def number_in(self, array: Any) -> Any:
        number = super().number_in(array)
        self.note(Calculation(_ONLY_ELEMENT, (array,), number))
        return number

    def on_host(self, function: Callable[..., Iterable[Any]], arrays: Iterable[Any]) -> list[Any]:
        results = super().on_host(function, arrays := tuple(arrays))
        self.bytes_held += sum(result.nbytes for result in results)
        self.note(HostCall(function, arrays, tuple(results)))
        return results

    def record(
        self, place: Place, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Action:
        if not self.survey:
            return super().record(place, function, args, kwargs)
        entry, given = self.pending.dispatcher.entry_of(function, args)
        entry = ENTRIES[id(entry.ufunc)] if isinstance(entry, InPlace) else entry
        is_constant = safe.makes_constant(function, args, kwargs) and not self.is_late((args, kwargs), depth=5)
        self.require(is_constant or (entry is not None and self.is_recordable(entry, given, kwargs)))
        before, self.was_stepped = len(self.events), False
        action = super().record(place, function, args, kwargs)
        if not self.survey or entry is None or self.was_stepped:
            return action
        result, events = action(), pairwise([*self.events[before:], None])
        batches = [event for event, user in events if type(event) is Batch and type(user) is not HostCall]
        is_element = function is operator.getitem and issubclass(type(result), np.number)
        is_made = is_constant and type(result) is np.ndarray and self.pending.recorder.memory.block_of(result) is None
        if not batches and (is_element or is_made):
            self.note_call(function, args, kwargs, result)
        elif not batches or (type(result) is np.ndarray and not self.pending.recorder.memory.is_filled(result)):
            is_several = isinstance(entry, Defined) and isinstance(result, tuple) and _is_array(result[0])
            self.require(safe.tells_form(entry) or is_several or _is_arrays(result) or not holds_array(given))
        else:
            cells = [each.originals[slot] for each in batches for slot in each.fresh if not each.originals[slot].ndim]
            # A handler may go on to alter what the kernel gave.
            self.require(isinstance(entry, Defined) and len(cells) == 1 and issubclass(type(result), np.number))
            self.note(Calculation(_ONLY_ELEMENT, tuple(cells), result))
        return [result].pop

    def leave_to_numpy(
        self, place: Place, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Action:
        return self.as_step(super().leave_to_numpy(place, function, args, kwargs), function, args, kwargs)

    def foreign(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Action:
        if not (self.survey and safe.makes_constant(function, args, kwargs)):
            self.give_up()
            return super().foreign(function, *args, **kwargs)
        self.pending.flush()
        return self.as_step(partial(function, *args, **kwargs), function, args, kwargs)

    def as_step(self, action: Action, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        """Small work that NumPy does is a step of its own."""
        function, args = unbound(function, args)
        self.require(safe.makes_constant(function, args, kwargs) or safe.is_quiet_in_numpy(function, args, kwargs))
        try:
            if self.survey:
                self.note_call(function, args, kwargs, result := quietly(action, ()))
                self.was_stepped = True
                return [result].pop
        except UnrepeatableError:
            self.give_up()
        return action

    def note_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        if safe.makes_constant(function, args, kwargs):  # a list may be changed afterwards
            function, args, kwargs = partial(function, *deepcopy(args), **deepcopy(kwargs)), (), {}
        if issubclass(type(result), np.number):
            self.note(Calculation(partial(function, **kwargs), args, result))
        elif type(result) is np.ndarray and id(owner_of(result)) not in (id(owner_of(a)) for a in args if _is_array(a)):
            self.note(HostCall(partial(_alone, partial(function, **kwargs)), args, (result,)))
            self.bytes_held += result.nbytes
        else:
            self.give_up()

    def is_recordable(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """A late number must become a variable of a kernel."""
        readers = dict(enumerate(entry.positional if isinstance(entry, Defined) and holds_array(args) else ()))
        settings = [arg for at, arg in enumerate(args) if readers.get(at) is not operand or not _is_float(arg)]
        is_listed = safe.tells_form(entry) or safe.is_blind(entry, args)
        return is_listed and not any(map(self.is_late, (*settings, *kwargs.values())))

    def plainly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Action:
        try:
            if survey := self.survey:
                if any(map(self.is_late, (*args[function is operator.getitem :], *kwargs.values()))):
                    return [self.calculated(function, args, kwargs)].pop
                if function is getattr:
                    survey.attribute(*args)
                elif not safe.is_plain_call(function, args, survey.is_new):
                    self.give_up()
                elif args and all(type(arg) in ATOMS for arg in args):
                    quietly(partial(function, **kwargs), args)  # a warning is an effect
        except UnrepeatableError:
            self.give_up()
        return super().plainly(function, *args, **kwargs)

    def calculated(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs or not all(type(arg) in NUMBERS for arg in args) or not safe.is_arithmetic(function):
            raise UnrepeatableError
        result = quietly(function, args)
        if not self.is_own_object(result) or any(result is arg for arg in args):
            raise UnrepeatableError
        self.note(Calculation(function, args, result))
        return result

    def is_own_object(self, number: Any) -> bool:
        return isinstance(number, float | np.number)


def _unlisted(name: str) -> property:
    """It gives up when the hook is looked up, so no frame comes between the hook and the user's."""

    def get(witness: Witness) -> Any:
        witness.give_up()
        return getattr(super(Witness, witness), name)

    return property(get)


# So a hook that is new, or that nobody has thought about, is never replayed.
for _name in dir(Hooks):
    if callable(getattr(Hooks, _name)) and _name not in {*safe.HOOKS, *vars(Witness), *dir(object)}:
        setattr(Witness, _name, _unlisted(_name))


def _unless_refused(refused: Any) -> tuple[()]:
    if refused:
        raise UnrepeatableError
    return ()


def _alone(function: Callable[..., Any], *args: Any) -> list[Any]:
    return [function(*args)]


def _is_float(value: Any) -> bool:
    return issubclass(type(value), float | np.floating)


def _is_array(value: Any) -> bool:
    """Under `grad`, the stand-in for a number passes for one to `isinstance`."""
    return hasattr(type(value), "__array_function__")


def _is_arrays(result: Any) -> bool:
    return result is None or all(map(_is_array, result if type(result) in (tuple, list) else [result]))
