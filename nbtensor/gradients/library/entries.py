"""Finds the tape's own entry for a function. Entries go by name, since SciPy may not have been imported."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nbtensor.capture.calls.defined import Silent, Weighed
from nbtensor.capture.calls.entry import Entry
from nbtensor.capture.recorder import Recorder
from nbtensor.table.definition import Decorated, Definition, Function
from nbtensor.table.late import ByPath


class Call(NamedTuple):
    entry: Entry
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


Finder = Callable[[tuple[Any, ...], Mapping[str, Any]], Call | None]

_FINDERS = ByPath[Finder]()


class Formula(Silent):
    """`finish` puts several results together."""

    def __init__(self, build: Function, finish: Callable[..., Any] = lambda results, args, kwargs: results) -> None:
        super().__init__(Definition(build, build, asks_numpy=False, needs_arrays=False))
        self.finish = finish

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self.finish(super().run(recorder, args, kwargs), args, kwargs)

    def recipe(self, recorder: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Weighed:
        weighed = super().recipe(recorder, args, kwargs)
        values = tuple(result.value for result in weighed[0].results)
        recorder.run_routines(values)  # now, so that errors come from this line
        return weighed


def finds(*paths: str) -> Callable[[Finder], Finder]:
    def register(finder: Finder) -> Finder:
        for path in paths:
            _FINDERS[path] = finder
        return finder

    return register


def formula(*paths: str, **options: Any) -> Callable[[Decorated], Decorated]:
    """As `defines` does for the table."""

    def register(build: Decorated) -> Decorated:
        entry = Formula(build, **options)
        finds(*paths)(lambda args, kwargs: Call(entry, args, kwargs))
        return build

    return register


def call_of(function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call | None:
    return finder(args, kwargs) if (finder := _FINDERS.get(function)) else None
