"""What the recorder does for each function. Besides the table's, there are views, and handlers that work on arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbtensor.capture.arrays.recording import Recording
from nbtensor.capture.calls.arguments import holds_array, holds_long_list, is_plain, is_short
from nbtensor.capture.places import Site
from nbtensor.table.definition import Decorated, Function
from nbtensor.table.unsupported import UnsupportedError, attempt, require_fit

ENTRIES: dict[int, Entry] = {}  # by the function's id, so that looking up a user's object runs none of its code


class Entry:
    """What the recorder does for one function. `limits` says, for docs/coverage.md, what is left to NumPy."""

    def __init__(self, function: Function, section: str, limits: str = "") -> None:
        self.function, self.section, self.limits = function, section, limits

    def register(self) -> None:
        ENTRIES[id(self.function)] = self

    def run(self, recording: Recording, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """The call's result. Raises UnsupportedError or UnfilledError before it has changed any array."""
        raise NotImplementedError


class View(Entry):
    """A function that looks at its first argument's shape and strides, but never at its elements."""

    def run(self, recording: Recording, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if not (args and type(args[0]) is np.ndarray):
            return without_arrays(recording, self.function, args, kwargs)
        if not (is_plain(args[1:]) and is_plain(kwargs.values())):
            raise UnsupportedError("an option is not a plain number", False)
        return attempt(self.function, *args, **kwargs)


class Handler(Entry):
    """A function of the recording and the call's own arguments."""

    def __init__(self, function: Function, handle: Function, limits: str = "") -> None:
        super().__init__(function, handle.__module__, limits)
        self.handle, self.signature = handle, inspect.signature(handle)

    def run(self, recording: Recording, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        try:
            return self.handle(recording, *args, **kwargs)
        except TypeError:
            require_fit(self.signature, (recording, *args), kwargs)
            raise


def handler(*functions: Function, limits: str = "") -> Callable[[Decorated], Decorated]:
    def register(handle: Decorated) -> Decorated:
        for function in functions:
            Handler(function, handle, limits).register()
        return handle

    return register


def record(recording: Recording, function: Function, *args: Any, **kwargs: Any) -> Any:
    """One step of a handler: another function that has an entry."""
    return ENTRIES[id(function)].run(recording, args, kwargs)


@contextmanager
def at_site(recording: Recording, kind: type[Site]) -> Iterator[None]:
    """The kind of site says which faults of the work that is recorded meanwhile give warnings."""
    if isinstance(site := recording.place, Site):
        recording.place = kind(*site)
    try:
        yield
    finally:
        recording.place = site


def leave_long_lists(recording: Recording, items: Iterable[Any]) -> None:
    if not (recording.strict or recording.defers_scalars) and holds_long_list(items):
        raise UnsupportedError("most of its work is converting a long list")


def without_arrays(recording: Recording, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """A call on plain numbers needs no flush. One that would warn is declined, to warn from the user's line."""
    if not (is_short(args) and is_plain(args) and is_plain(kwargs.values())):
        is_array = holds_array(args)
        raise UnsupportedError("an operand is not a plain array" if is_array else "no operand is an array", is_array)
    if not recording.nodes:
        raise UnsupportedError("no operand is an array", False)
    with np.errstate(all="raise"):
        return attempt(function, *args, **kwargs)
