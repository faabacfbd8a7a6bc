"""Finds the tape's own entry for a function. Entries go by name, since SciPy may not have been imported."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import reduce
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.calls.defined import Defined, Weighed
from nbtensor.capture.calls.entry import Entry, at_site
from nbtensor.capture.places import SilentSite
from nbtensor.capture.recorder import Recorder
from nbtensor.table.definition import Decorated, Definition, Function


class Call(NamedTuple):
    entry: Entry
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


Finder = Callable[[tuple[Any, ...], Mapping[str, Any]], Call | None]

_FINDERS: defaultdict[str, dict[str, Finder]] = defaultdict(dict)  # by the function's own name, then by its path
_NAMED = frozenset((FunctionType, BuiltinFunctionType, MethodDescriptorType, np.ufunc, type(np.sum)))


class Formula(Defined):
    """It gives no floating-point warning, as its library gives none. `finish` puts several results together."""

    def __init__(self, build: Function, finish: Callable[..., Any] = lambda results, args, kwargs: results) -> None:
        super().__init__(Definition(build, build, asks_numpy=False, needs_arrays=False))
        self.finish = finish

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        with at_site(recorder, SilentSite):
            return self.finish(super().run(recorder, args, kwargs), args, kwargs)

    def recipe(self, recorder: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Weighed:
        weighed = super().recipe(recorder, args, kwargs)
        values = tuple(result.value for result in weighed[0].results)
        recorder.run_routines(values)  # now, so that errors come from this line
        return weighed


def finds(*paths: str) -> Callable[[Finder], Finder]:
    """A path is a module and a name in it, as in "scipy.stats:rv_continuous.logpdf"."""

    def register(finder: Finder) -> Finder:
        for path in paths:
            _FINDERS[path.replace(":", ".").rpartition(".")[2]][path] = finder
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
    if type(function) in _NAMED and function.__name__ in _FINDERS:
        for path, finder in _FINDERS[function.__name__].items():
            if found_at(path) is function:
                return finder(args, kwargs)
    return None


def found_at(path: str) -> Any:
    module, _, names = path.partition(":")
    return reduce(lambda holder, name: getattr(holder, name, None), names.split("."), sys.modules.get(module))
