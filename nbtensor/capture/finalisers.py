"""Whether letting go of some objects may run code that reads an array: a `__del__`, or a weak reference's callback."""

from __future__ import annotations

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import filterfalse, islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from nbtensor.capture import sources
from nbtensor.capture.labelled import held_by, is_labelled

MOST_SEARCHED = 100  # objects

# They lead to nothing, or outlive the cell. `grad` adds its stand-ins.
INERT: set[type] = {bool, int, float, complex, str, bytes, range, type(None), type(...), type, ModuleType, np.ufunc}
INERT |= {np.dtype(code).type for code in "?bhilqBHILQefdgFDG"}

_SIZED = frozenset((list, tuple, dict, set, frozenset))
_UNKNOWN = object()


def may_run(value: object) -> bool:
    """Errs towards yes, which only costs a flush."""
    return not _is_bare(value) and any(True for _ in _behind([value]))


def has_users(values: Iterable[object]) -> bool:
    """Whether one that the user wrote is in sight."""
    others = [*filterfalse(_is_bare, values)]
    return bool(others) and any(map(is_users, _behind(others)))


def held_only_by(values: list[object]) -> list[object]:
    """Those of a frame's variables that go when it does. The list must be a fresh one of `f_locals`."""
    values.append(object())  # it shows how many references this function adds
    counts = Counter(map(id, values))
    beyond = [sys.getrefcount(value) - _FOR_EACH_VARIABLE * counts[id(value)] for value in values]
    return [value for value, extra in zip(values, beyond, strict=True) if extra < beyond[-1] + _FOR_EACH_VARIABLE]


_FOR_EACH_VARIABLE = 3 if sys.version_info < (3, 13) else 2  # itself, the list, and `f_locals` where that is a copy


def _is_bare(value: object) -> bool:
    if type(value) is not np.ndarray:
        return type(value) in INERT
    if value.dtype.hasobject or (weakref.getweakrefcount(value) and any(_callbacks(value))):
        return False
    return value.base is None or (type(value.base) is np.ndarray and _is_bare(value.base))


def _callbacks(value: object) -> Iterator[object]:
    references = weakref.getweakrefs(value)
    return (each.__callback__ if isinstance(each, weakref.ref) else _UNKNOWN for each in references)


def _behind(values: Iterable[object]) -> Iterator[object]:
    """The finalisers of the objects and of all that they hold, with `_UNKNOWN` where the search gives up."""
    waiting: list[Any] = [*values]
    seen: set[int] = set()
    while waiting:
        value = waiting.pop()
        kind = type(value)
        if kind in INERT or id(value) in seen or issubclass(kind, type | np.dtype):
            continue
        if len(seen) == MOST_SEARCHED:
            yield _UNKNOWN
            return
        seen.add(id(value))
        yield from filter(None, _callbacks(value))
        if kind in _SIZED and len(value) > MOST_SEARCHED:
            yield _UNKNOWN
            waiting += islice(value.values() if kind is dict else value, 4)
        elif is_labelled(value):
            waiting += held_by(value)
        elif kind is FunctionType:  # but not its globals
            waiting += value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__
        else:
            if (method := getattr(kind, "__del__", None)) is not None:
                yield method
            waiting += gc.get_referents(value)
            if issubclass(kind, np.ndarray):
                waiting.append(np.ndarray.base.__get__(value))
                if np.ndarray.dtype.__get__(value).hasobject:
                    yield _UNKNOWN


def is_users(finaliser: object) -> bool:
    if type(finaliser) is weakref.finalize and (state := finaliser.peek()):
        finaliser = state[1]
    function = getattr(finaliser, "__func__", finaliser)
    return type(function) is FunctionType and not sources.is_installed(function)
