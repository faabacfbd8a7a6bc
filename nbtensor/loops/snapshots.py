"""Saves all the data that a loop can reach, to put it back in place or to compare it."""

from __future__ import annotations

import gc
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import BuiltinMethodType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import is_freely_writable
from nbtensor.capture.harmless import class_attribute
from nbtensor.loops.values.scanning import is_plain_class

_NUMBERS = (int, float, complex, np.generic, str, bytes, type(None))
_TABLES = (dict, defaultdict, Counter, OrderedDict)
DRAWING = (np.random.Generator, np.random.RandomState, random.Random)
_UNSET, _BY_ADDRESS = object(), vars(object)["__hash__"]


class CannotSaveError(Exception):
    """Something could not be put back exactly."""


def reached(roots: Iterable[Any]) -> Iterator[Any]:
    """Every number that is met, and each other object once, in an order that rests only on the data."""
    waiting, seen = list(roots)[::-1], dict[int, Any]()
    while waiting:
        if isinstance(thing := waiting.pop(), _NUMBERS):
            yield thing
        elif id(thing) not in seen:
            yield seen.setdefault(id(thing), thing)
            waiting += reversed(_parts(thing))


def _parts(thing: Any) -> list[Any]:
    kind = type(thing)
    if kind in _TABLES:
        return [each for pair in thing.items() for each in pair]
    if kind in (list, set, frozenset, deque) or issubclass(kind, tuple):
        return list(thing)
    if kind in (MethodType, BuiltinMethodType):
        return [thing.__self__]
    if kind.__module__ == "builtins" and hasattr(kind, "__next__"):
        return gc.get_referents(thing)
    if _is_record(thing):
        return list(fields_of(thing).values())
    return []


def fields_of(record: Any) -> dict[str, Any]:
    slots = {name: getattr(record, name, _UNSET) for name in _slots(type(record))}
    return getattr(record, "__dict__", {}) | {name: value for name, value in slots.items() if value is not _UNSET}


def rests_on_addresses(roots: Iterable[Any]) -> bool:
    """Whether two copies of it could differ in the order of a set."""
    sets = (each for each in reached(roots) if type(each) in (set, frozenset))
    return any(_is_record(each) and class_attribute(type(each), "__hash__") is _BY_ADDRESS for each in reached(sets))


def _is_record(thing: Any) -> bool:
    return not isinstance(thing, type) and is_plain_class(type(thing))


def _slots(kind: type) -> list[str]:
    if not hasattr(kind, "__slots__"):
        return []
    return [name for base in kind.__mro__ for name, each in vars(base).items() if type(each) is MemberDescriptorType]


def saved(roots: Iterable[Any]) -> list[Callable[[], object]]:
    """The steps that put it all back. The order of a set's items rests on all that was ever done to it."""
    steps: list[Callable[[], object]] = []
    for thing in reached([*roots, np.random.random, random.random]):
        kind = type(thing)
        if kind is np.ndarray:
            steps += [partial(np.copyto, thing, thing.copy())] if is_freely_writable(thing) else []
        elif kind in (list, bytearray):
            steps.append(partial(thing.__setitem__, slice(None), thing.copy()))
        elif kind is set:
            if thing or sys.getsizeof(thing) > sys.getsizeof(set()):
                raise CannotSaveError
            steps.append(thing.clear)
        elif kind in (*_TABLES, deque):
            steps.append(partial(_refill, thing, thing.copy()))
        elif kind in DRAWING:
            steps.append(partial(set_state, thing, state_of(thing)))
        elif _is_record(thing):
            steps += [partial(_refill, vars(thing), vars(thing).copy())] if hasattr(thing, "__dict__") else []
            steps += (partial(_set_slot, thing, name, getattr(thing, name, _UNSET)) for name in _slots(kind))
    return steps


def _refill(table: Any, content: Any) -> None:
    """One that has not changed is left alone, as it may be what some loop is going through."""
    if len(table) == len(content) and all(a is b for a, b in zip(table, content, strict=True)):
        if isinstance(table, dict):
            dict.update(table, content)
        return
    table.clear()
    (table.extend if type(table) is deque else table.update)(content)


def _set_slot(record: Any, name: str, value: Any) -> None:
    if value is not _UNSET:
        object.__setattr__(record, name, value)
    elif hasattr(record, name):
        object.__delattr__(record, name)


def state_of(source: Any) -> Any:
    if type(source) is np.random.Generator:
        return source.bit_generator.state
    return source.getstate() if type(source) is random.Random else source.get_state(legacy=False)


def set_state(source: Any, state: Any) -> None:
    if type(source) is np.random.Generator:
        source.bit_generator.state = state
    else:
        (source.setstate if type(source) is random.Random else source.set_state)(state)


def content_of(value: Any) -> list[Any]:
    """A flat copy, in which all but numbers and arrays are there by the names of their types."""
    found: list[Any] = []
    for thing in reached([value]):
        kind = type(thing)
        if kind in DRAWING:
            found += content_of(state_of(thing))
        else:
            is_memory = kind in (np.ndarray, bytearray)
            found.append(thing if isinstance(thing, _NUMBERS) else thing.copy() if is_memory else kind.__qualname__)
    return found
