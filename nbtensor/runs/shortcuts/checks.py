"""Describes all that a call can reach without running unknown code, so that another call can be compared with it.

Objects are known by the route to them, as in "item 0 of the arguments". No check holds one that may own an array.
"""

from __future__ import annotations

import dis
import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice, pairwise
from operator import attrgetter, is_, itemgetter, methodcaller
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.harmless import (
    ABSENT,
    ATOMS,
    CONTAINERS,
    Deferring,
    can_get,
    class_attribute,
    has_generic_lookup,
    is_inert,
)
from nbtensor.capture.hooks import Capturable
from nbtensor.capture.syntax import nested_code

Function = Callable[[Any], Any]

MOST_CHECKS = 256
_TOLD_BY_VALUE = ATOMS - {complex, np.complex64, np.complex128, np.clongdouble, range}
_CONSTANTS = (type, ModuleType, FunctionType, np.ufunc, np.dtype, type(np.sum))
_FIXED_ATTRIBUTES = ATOMS | CONTAINERS | {np.ufunc}  # but not their subclasses
_HEAP_TYPE = 1 << 9


class UnrepeatableError(Exception):
    """The call depends on more than the checks can tell, or does more than a shortcut could."""


class Check(NamedTuple):
    holder: int  # its position among the objects found so far
    get: Function
    describe: Function
    expected: Any


class Checks(NamedTuple):
    each: tuple[Check, ...]
    mutables: tuple[int, ...]  # the positions of the objects whose identity matters
    sharing: list[int]  # for each of them, the first that is the same object
    constants: tuple[object, ...]  # kept alive, so that no other object takes their `id`

    def passed(self, roots: tuple[Any, ...]) -> list[Any] | None:
        """The objects found on the way, if every check holds."""
        found: list[Any] = [roots]
        try:
            for holder, get, describe, expected in self.each:
                if describe(value := get(found[holder])) != expected:
                    return None
                found.append(value)
        except AttributeError:
            return None
        return found if _sharing(found, self.mutables) == self.sharing else None


class Survey:
    """Builds the checks, from the roots outwards. Raises UnrepeatableError at an object that it cannot describe."""

    def __init__(self, roots: tuple[Any, ...], is_entered: Callable[[FunctionType], bool], free: list[Any]) -> None:
        """The `free` floats may have other values next time."""
        self.is_entered, self.free = is_entered, set(map(id, free))
        self.found: list[Any] = [roots]
        self.positions: dict[int, int] = {}  # by id
        self.each: list[Check] = []
        self.mutables: list[int] = []
        self.constants: list[object] = []
        self.attributes: set[tuple[int, str]] = set()
        self.functions: set[int] = set()  # the ids of those that were looked into
        self.inner_code: set[CodeType] = set()  # of the functions that they may define
        self.asks_identity = False
        for number in range(len(roots)):
            self.add(0, itemgetter(number))

    def checks(self) -> Checks:
        """Only for a call that left everything as it found it."""
        everything = (at for at, value in enumerate(self.found) if type(value) is not MethodType)
        mutables = tuple(everything if self.asks_identity else self.mutables)
        checks = Checks(tuple(self.each), mutables, _sharing(self.found, mutables), tuple(self.constants))
        now = checks.passed(self.found[0])
        if now is None or not all(is_(now[position], self.found[position]) for position in mutables):
            raise UnrepeatableError
        return checks

    def is_new(self, value: object) -> bool:
        """Whether the call made it. All that the call could reach beforehand has been found."""
        return id(value) not in self.positions

    def covers(self, function: FunctionType) -> bool:
        """Whether the checks describe all the variables that it reads."""
        return function.__code__ in self.inner_code if self.is_new(function) else id(function) in self.functions

    def note_code(self, code: CodeType) -> None:
        """For code that the call may run."""
        self.inner_code.update(islice(nested_code(code), 1, None))
        self.asks_identity |= _asks_identity(code)
        if self.asks_identity and self.free:  # those are copies
            raise UnrepeatableError

    def attribute(self, holder: Any, name: str) -> None:
        if type(holder) in _FIXED_ATTRIBUTES or (issubclass(type(holder), np.dtype) and holder.names is None):
            return
        position, get = self.positions.get(id(holder)), partial(_stored_attribute, name)
        if position is None or get(holder) is ABSENT:
            raise UnrepeatableError
        if (position, name) not in self.attributes:
            self.attributes.add((position, name))
            self.add(position, get)

    def add(self, holder: int, get: Function, describe: Function | None = None) -> int:
        value, position = get(self.found[holder]), len(self.found)
        if position > MOST_CHECKS:
            raise UnrepeatableError
        describe = describe or self._describer(value)
        self.each.append(Check(holder, get, describe, describe(value)))
        self.found.append(value)
        is_new = self.positions.setdefault(id(value), position) == position
        if describe is id:
            self.constants.append(value)
        elif type(value) in (tuple, MethodType):
            self._look_inside(position, value)
        elif describe not in (_atom, finite_float, _in_its_file):
            self.mutables.append(position)
            if is_new:
                self._look_inside(position, value)
        return position

    def _describer(self, value: Any) -> Function:
        kind = type(value)
        if kind is np.ndarray:
            return form_of
        if id(value) in self.free:
            return finite_float
        if kind in ATOMS or (kind is slice and is_inert(value)):
            return _atom
        if kind in (tuple, list) or (kind is dict and all(type(key) in (str, int) for key in value)):
            return _extent
        if kind is MethodType or (kind is FunctionType and self.is_entered(value)):
            return type
        if issubclass(kind, _CONSTANTS) or value is ABSENT or _is_module_builtin(value):
            return id
        is_plain = has_generic_lookup(value) and class_attribute(kind, "__getattr__") is ABSENT
        is_plain = is_plain and not issubclass(kind, Deferring)
        if is_plain and (kind.__flags__ & _HEAP_TYPE or kind is SimpleNamespace) and not hasattr(kind, "__array__"):
            return type
        raise UnrepeatableError

    def _look_inside(self, position: int, value: Any) -> None:
        kind = type(value)
        if kind in (tuple, list, dict):
            for key in value if kind is dict else range(len(value)):
                self.add(position, itemgetter(key))
        elif kind is MethodType:
            self.add(position, attrgetter("__func__"))
            self.add(position, attrgetter("__self__"))
        elif kind is FunctionType:
            self._look_inside_function(position, value)
        elif issubclass(kind, Capturable):
            for name in value.depends_on:
                self.add(position, attrgetter(name))

    def _look_inside_function(self, position: int, function: FunctionType) -> None:
        self.functions.add(id(function))
        self.note_code(function.__code__)
        self.add(position, attrgetter("__code__"), _in_its_file)
        if function.__defaults__:  # any that are added later can only mend a call that failed
            self.add(position, attrgetter("__defaults__"))
        if function.__kwdefaults__:
            self.add(position, attrgetter("__kwdefaults__"))
        for number in range(len(function.__closure__ or ())):
            self.add(position, partial(_in_closure, number))
        if names := _global_names(function.__code__):
            namespace = self.add(position, attrgetter("__globals__"), id)
        for name in names:
            if self.found[self.add(namespace, get := methodcaller("get", name, ABSENT))] is ABSENT:
                self.add(self.add(position, attrgetter("__builtins__"), id), get)


def finite_float(value: Any) -> Any:
    """Its type, if it is one. `np.nan` and `np.inf` may be told by their identity."""
    return type(value) in (float, np.float64, np.float32) and math.isfinite(value) and type(value)


def form_of(value: Any) -> Any:
    return type(value) is np.ndarray and (value.shape, value.strides, value.dtype, value.flags.num)


def _atom(value: Any) -> Any:
    """Some values are equal and yet differ, as 0.0 and -0.0 do."""
    if (kind := type(value)) in _TOLD_BY_VALUE and value:
        return kind, value
    return (kind in ATOMS or (kind is slice and is_inert(value))) and (kind, repr(value))


def _in_its_file(code: CodeType) -> Any:
    """A cell that runs again defines its functions anew."""
    return code, code.co_filename


def _extent(value: Any) -> Any:
    kind = type(value)
    return (kind, len(value)) if kind is tuple or kind is list else kind is dict and [*value]


def _sharing(found: list[Any], mutables: tuple[int, ...]) -> list[int]:
    identities = [id(found[position]) for position in mutables]
    return [*map(identities.index, identities)]


def _is_module_builtin(value: Any) -> bool:
    """Any other built-in function is a method, and holds its object."""
    return type(value) is BuiltinFunctionType and type(value.__self__) in (ModuleType, type(None))


def _stored_attribute(name: str, holder: object) -> Any:
    """A check must not run a property that a class has gained since."""
    if type(holder) is ModuleType:
        return holder.__dict__.get(name, ABSENT)
    return getattr(holder, name, ABSENT) if can_get(holder, name) else ABSENT


def _in_closure(number: int, function: Any) -> Any:
    try:
        return function.__closure__[number].cell_contents
    except ValueError:
        return ABSENT


@lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.argval for each in _instructions(code) if each.opname == "LOAD_GLOBAL"))


@lru_cache(maxsize=1024)
def _asks_identity(code: CodeType) -> bool:
    """Whether `is` may tell apart two numbers, strings or tuples that are equal."""
    return any(each.opname == "IS_OP" and last.opname != "LOAD_CONST" for last, each in pairwise(_instructions(code)))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    return (each for inner in nested_code(code) for each in dis.get_instructions(inner))
