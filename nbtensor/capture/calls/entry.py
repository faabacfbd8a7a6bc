"""What the recorder does for each function. Besides the table's, there are views, and handlers that work on arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbtensor.capture.calls.arguments import holds_array, holds_long_list, is_plain, is_short
from nbtensor.capture.places import Site
from nbtensor.capture.recorder import Recorder
from nbtensor.table.definition import Decorated, Function
from nbtensor.table.unsupported import UnsupportedError, attempt, require_fit

ENTRIES: dict[int, Entry] = {}  # by the function's id, so that looking up a user's object runs none of its code


class Entry:
    """What the recorder does for one function. `limits` says, for docs/coverage.md, what is left to NumPy."""

    def __init__(self, function: Function, section: str, limits: str = "") -> None:
        self.function, self.section, self.limits = function, section, limits

    def register(self) -> None:
        ENTRIES[id(self.function)] = self

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """The call's result. Raises UnsupportedError or UnfilledError before it has changed any array."""
        raise NotImplementedError


class View(Entry):
    """A function that looks at its first argument's shape and strides, but never at its elements."""

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if not (args and type(args[0]) is np.ndarray):
            return without_arrays(recorder, self.function, args, kwargs)
        if not (is_plain(args[1:]) and is_plain(kwargs.values())):
            raise UnsupportedError("an option is not a plain number", False)
        return attempt(self.function, *args, **kwargs)


class Handler(Entry):
    """A function of the recorder and the call's own arguments."""

    def __init__(self, function: Function, handle: Function, limits: str = "") -> None:
        super().__init__(function, handle.__module__, limits)
        self.handle, self.signature = handle, inspect.signature(handle)

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        try:
            return self.handle(recorder, *args, **kwargs)
        except TypeError:
            require_fit(self.signature, (recorder, *args), kwargs)
            raise


def handler(*functions: Function, limits: str = "") -> Callable[[Decorated], Decorated]:
    def register(handle: Decorated) -> Decorated:
        for function in functions:
            Handler(function, handle, limits).register()
        return handle

    return register


def record(recorder: Recorder, function: Function, *args: Any, **kwargs: Any) -> Any:
    """One step of a handler: another function that has an entry."""
    return ENTRIES[id(function)].run(recorder, args, kwargs)


@contextmanager
def at_site(recorder: Recorder, kind: type[Site]) -> Iterator[None]:
    """The kind of site says which faults of the work that is recorded meanwhile give warnings."""
    if isinstance(site := recorder.place, Site):
        recorder.place = kind(*site)
    try:
        yield
    finally:
        recorder.place = site


def leave_long_lists(recorder: Recorder, items: Iterable[Any]) -> None:
    if not (recorder.strict or recorder.defers_scalars) and holds_long_list(items):
        raise UnsupportedError("most of its work is converting a long list")


def without_arrays(recorder: Recorder, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """A call on plain numbers needs no flush. One that would warn is declined, to warn from the user's line."""
    if not (is_short(args) and is_plain(args) and is_plain(kwargs.values())):
        is_array = holds_array(args)
        raise UnsupportedError("an operand is not a plain array" if is_array else "no operand is an array", is_array)
    if not recorder.nodes:
        raise UnsupportedError("no operand is an array", False)
    with np.errstate(all="raise"):
        return attempt(function, *args, **kwargs)
