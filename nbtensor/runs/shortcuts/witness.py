"""Hooks that watch a call while they record it. Whatever a shortcut could not repeat, they count as an escape."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import BuiltinMethodType
from typing import Any

import numpy as np

from nbtensor.capture.batch import Batch
from nbtensor.capture.calls.arguments import operand
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.entry import ENTRIES
from nbtensor.capture.calls.ufuncs import InPlace
from nbtensor.capture.harmless import ATOMS, CONTAINERS, FEW, NUMBERS
from nbtensor.capture.hooks import Hooks, Step
from nbtensor.capture.places import Place
from nbtensor.runs.shortcuts.checks import Survey, UnrepeatableError, finite_float
from nbtensor.runs.shortcuts.shortcut import Shortcut, quietly
from nbtensor.runs.shortcuts.writing import Calculation, Writer

__tracebackhide__ = True

MOST_EVENTS = 64
MOST_BYTES_HELD = 1 << 24  # a shortcut frees no array before its end, and large work has little to gain from one

_FIXED_ATTRIBUTES: tuple[type, ...] = (*ATOMS, *CONTAINERS, np.ufunc, np.dtype)
_ONLY_ELEMENT = operator.itemgetter(())


class Witness(Hooks):
    """A *late* number may differ next time: a reduction gave it, or it is an argument that was seen to change.

    Only arithmetic and kernels may depend on one. It is known by its identity, so each must be an object of its own.
    """

    def begin(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], floats_change: bool) -> Any:
        """Gives the arguments and keywords to make the call with."""
        self.events: list[Batch | Calculation] = []
        self.late: list[Any] = []
        self.survey: Survey | None = None
        self.bytes_held = self.explained_peeks = 0
        self.launch, self.recorder.launch = self.recorder.launch, self.watch_launch
        if floats_change:
            args, kwargs = tuple(map(self.freed, args)), {name: self.freed(arg) for name, arg in kwargs.items()}
        try:
            self.survey = Survey((function, args, kwargs), self.is_users, self.late)
        except UnrepeatableError:
            self.escapes += 1
        return args, kwargs

    def freed(self, argument: Any) -> Any:
        if not finite_float(argument):
            return argument
        self.late.append(argument * 1)  # a copy, as the argument may also be one of the function's constants
        return self.late[-1]

    def shortcut(self, result: Any) -> Shortcut:
        """How to repeat the call that gave this result. Raises UnrepeatableError if it cannot be done."""
        if self.escapes or self.survey is None or self.recorder.peeks != self.explained_peeks:
            raise UnrepeatableError
        return Writer(self.survey, self.late).shortcut(self.events, result)

    def let_go(self) -> None:
        self.survey, self.events, self.recorder.launch = None, [], self.launch

    def watch_launch(self, batch: Batch) -> None:
        self.escapes += self.bytes_held > MOST_BYTES_HELD
        self.bytes_held += sum(batch.arrays[slot].nbytes for slot in batch.fresh)
        self.note(batch)
        self.launch(batch)

    def note(self, event: Batch | Calculation) -> None:
        self.escapes += len(self.events) == MOST_EVENTS
        self.events = [] if self.escapes else [*self.events, event]
        if type(event) is Calculation and not self.escapes:
            self.late.append(event.result)

    def is_late(self, value: Any, depth: int = 3) -> bool:
        """Whether it is a late number, or may hold one."""
        if type(value) is slice:
            value = value.start, value.stop, value.step
        if type(value) not in CONTAINERS:
            return any(value is number for number in self.late)
        items = value.values() if type(value) is dict else value
        return not depth or len(items) > FEW or any(self.is_late(item, depth - 1) for item in items)

    # Hooks

    def flush(self) -> None:
        super().flush()
        self.let_go()  # unknown code can tell whether an array is still held

    def number_in(self, array: Any) -> Any:
        number = super().number_in(array)
        self.explained_peeks += 1
        self.note(Calculation(_ONLY_ELEMENT, (array,), number))
        return number

    def read(self, value: Any) -> Any:
        self.escapes += bool(self.late) and self.is_late(value)
        return super().read(value)

    def record(self, place: Place, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        if self.escapes:
            return super().record(place, function, args, kwargs)
        rule, skipped = _rule_of(function)
        if self.late:
            readers = dict(enumerate(rule.positional[skipped:] if rule else ()))
            settings = [arg for at, arg in enumerate(args) if readers.get(at) is not operand or not _is_float(arg)]
            self.escapes += any(map(self.is_late, (*settings, *kwargs.values())))
        events, step = len(self.events), super().record(place, function, args, kwargs)
        if self.escapes or self.recorder.peeks == self.explained_peeks:
            return step
        batches = [event for event in self.events[events:] if type(event) is Batch]
        cells = [each.originals[slot] for each in batches for slot in each.fresh if not each.originals[slot].ndim]
        result, self.explained_peeks = step(), self.explained_peeks + 1
        # Other entries of the table may go on to alter what the kernel gave.
        self.escapes += not (rule and len(cells) == 1 and isinstance(result, np.number))
        self.note(Calculation(_ONLY_ELEMENT, tuple(cells), result))
        return [result].pop

    def plainly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Step:
        if self.survey and not self.escapes:
            try:
                if self.late and any(map(self.is_late, (*args[function is operator.getitem :], *kwargs.values()))):
                    return [self.calculated(function, args, kwargs)].pop
                if function is getattr and not isinstance(args[0], _FIXED_ATTRIBUTES):
                    self.survey.attribute(*args)
            except UnrepeatableError:
                self.escapes += 1
        return super().plainly(function, *args, **kwargs)

    def calculated(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_method = type(getattr(function, "__self__", None)) in CONTAINERS
        if kwargs or is_method or not all(type(arg) in NUMBERS for arg in args):
            raise UnrepeatableError
        result = quietly(function, args)
        if not isinstance(result, float | np.number) or any(result is arg for arg in args):
            raise UnrepeatableError
        self.note(Calculation(function, args, result))
        return result


def _is_float(value: Any) -> bool:
    return issubclass(type(value), float | np.floating)


def _rule_of(function: Any) -> tuple[Defined | None, int]:
    """The rule that records the function, if one does, and how many of its arguments are bound to the function."""
    if is_bound := type(function) is BuiltinMethodType and type(function.__self__) in (np.ndarray, np.ufunc):
        function = getattr(type(function.__self__), function.__name__, None)
    entry = ENTRIES.get(id(function))
    entry = ENTRIES[id(entry.ufunc)] if isinstance(entry, InPlace) else entry
    return entry if isinstance(entry, Defined) else None, int(is_bound)
