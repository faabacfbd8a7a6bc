"""What Python can do without running unknown code, reading an array or changing one.

Each answer errs towards "no", which only costs a flush.
"""

from __future__ import annotations

import math
import operator
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from nbtensor.capture.finalisers import INERT, may_run
from nbtensor.capture.labelled import is_labelled, is_of_pandas, is_only_found, is_only_found_in_pandas

NUMBERS: frozenset[type] = frozenset(
    {bool, int, float, complex, *(np.dtype(code).type for code in "?bhilqBHILQefdgFDG")}
)
ATOMS: frozenset[type] = NUMBERS | {str, bytes, range, type(None), type(...)}
CONTAINERS: frozenset[type] = frozenset({list, tuple, dict})
_BOUNDS = frozenset((int, type(None)))
FEW = 16  # larger containers are not searched
ABSENT = object()

_VIEWS: tuple[Iterable[Any], ...] = ({}.keys(), {}.values(), {}.items())
_NUMPYS_TUPLES = frozenset(type(each(np.eye(1))) for each in (np.linalg.slogdet, np.linalg.eigh))
STEADY_ITERABLES = CONTAINERS | _NUMPYS_TUPLES | {range, str, *map(type, _VIEWS)}
_EMPTY: tuple[Iterable[Any], ...] = ([], reversed([]), (), range(0), "", *_VIEWS)
STEADY_ITERATORS = frozenset(type(iter(each)) for each in _EMPTY)


ON_ATOMS = frozenset(
    {abs, divmod, max, min, pow, range, round, slice, str, sum}
    | NUMBERS
    | {function for function in vars(math).values() if callable(function)}
)
NUMPYS_UFUNCS = frozenset(function for function in vars(np).values() if type(function) is np.ufunc)
ON_ITERABLES = frozenset({enumerate, list, reversed, tuple, zip})
GENERIC_GETTERS = tuple(kind.__getattribute__ for kind in (object, SimpleNamespace, tuple, list, dict, float, int))
GENERIC_SETTERS = (object.__setattr__, SimpleNamespace.__setattr__)
PLAIN_DESCRIPTORS = frozenset(
    {FunctionType, MethodDescriptorType, MemberDescriptorType, staticmethod, type(vars(namedtuple("T", "a"))["a"])}
)


class Deferring:
    """Work that is only described so far. Its operators, and iterating over it, read no array."""


def is_inert(value: object, depth: int = 3) -> bool:
    """Whether it is made only of numbers and text, so that nothing done to it can reach an array."""
    kind = type(value)
    if kind in ATOMS:
        return True
    if type(value) is slice:
        return all(type(part) in ATOMS for part in (value.start, value.stop, value.step))
    if type(value) is tuple or type(value) is list:
        return depth > 0 and len(value) <= FEW and all(is_inert(item, depth - 1) for item in value)
    return False


def is_slicing(key: Any) -> bool:
    """Whether it gives a view of any array, and so reads no element."""
    has_slice = False
    for item in key if type(key) is tuple else (key,):
        if (
            type(item) is slice
            and type(item.start) in _BOUNDS
            and type(item.stop) in _BOUNDS
            and type(item.step) in _BOUNDS
        ) or item is ...:
            has_slice = True
        elif type(item) not in _BOUNDS:
            return False
    return has_slice


def can_unpack(value: Any, depth: int = 1) -> bool:
    """Whether it can be iterated over, and its items too, to that depth. The rows of an array are only views."""
    if not depth:
        return True
    if type(value) is np.ndarray:
        return value.ndim > depth
    if type(value) not in STEADY_ITERABLES:
        return depth == 1 and issubclass(type(value), Deferring)
    return depth == 1 or (len(value) <= FEW and all(type(v) in ATOMS or can_unpack(v, depth - 1) for v in value))


def vectors_read(iterable: Any) -> list[Any] | None:
    """The arrays whose elements a loop over it reads, or None if stepping through it may run unknown code."""
    if type(iterable) in STEADY_ITERATORS or can_unpack(iterable):
        return []
    if type(iterable) is np.ndarray:
        return [iterable]
    if type(iterable) not in (enumerate, zip, reversed, _RowIterator):
        return None
    each = [vectors_read(inner) for inner in iterable.__reduce__()[1] if type(inner) is not int]
    return (
        None if any(vectors is None for vectors in each) else [vector for vectors in each for vector in vectors or ()]
    )


_RowIterator = type(iter(np.empty(0)))


def can_operate(function: Callable[..., Any], operands: tuple[Any, ...]) -> bool:
    """For an operator, a subscript or a store to one."""
    first = operands[0]
    if issubclass(type(first), Deferring):
        return all(issubclass(type(each), Deferring) or type(each) is np.ndarray or is_inert(each) for each in operands)
    if type(first) in _NUMPYS_TUPLES and function is operator.getitem:
        return is_inert(operands[1])
    if type(first) in CONTAINERS:
        if function is operator.getitem:
            return is_inert(operands[1])
        if function is operator.setitem:
            return _can_replace(first, operands[1])
        if function in (operator.add, operator.iadd) and type(first) is type(operands[1]):
            return True
        if function is operator.mul and type(operands[1]) is int:
            return True
    return all(map(is_inert, operands))


def _can_replace(container: Any, key: Any) -> bool:
    if type(container) is dict:
        return is_inert(key, depth=0) and not may_run(container.get(key))
    return type(key) is int and -len(container) <= key < len(container) and not may_run(container[key])


def can_call(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    """For the few built-in functions and methods that turn up between array operations."""
    if type(function) is np.ufunc:
        return not kwargs and all(type(arg) in NUMBERS for arg in args) and function in NUMPYS_UFUNCS
    if type(function) is not BuiltinFunctionType and type(function) is not type:
        return False
    holder = getattr(function, "__self__", None)
    if type(holder) is list:
        return function.__name__ == "append"
    if type(holder) is dict:
        return function.__name__ in ("get", "items", "keys", "values") and is_inert(args[:1])
    if not all(map(is_inert, kwargs.values())):
        return False
    if function in ON_ATOMS:
        return all(map(is_inert, args))
    if function in ON_ITERABLES:
        each = [vectors_read(arg) for arg in args if type(arg) is not int]
        return all(vectors is not None and not (vectors and function in (list, tuple)) for vectors in each)
    if function is type:
        return len(args) == 1
    if function is isinstance and len(args) == 2:
        return type(args[0]) in {*INERT, *CONTAINERS, np.ndarray, slice, FunctionType} and _are_plain_classes(args[1])
    return function is len and all(type(arg) in STEADY_ITERABLES for arg in args)


def _are_plain_classes(classes: object) -> bool:
    each: Iterable[object] = classes if type(classes) is tuple else (classes,)
    return all(type(kind) is type for kind in each)


def class_attribute(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if (found := base.__dict__.get(name, ABSENT)) is not ABSENT:
            return found
    return ABSENT


def has_generic_lookup(holder: object) -> bool:
    return type(holder).__getattribute__ in GENERIC_GETTERS


def can_get(holder: object, name: str) -> bool:
    """Whether the attribute is simply there, with no property or `__getattr__` in the way."""
    kind = type(holder)
    if kind is ModuleType:
        return name in holder.__dict__
    if kind is np.ufunc or kind in NUMBERS or isinstance(kind, type(np.dtype)):
        return True
    if type(holder) is type:
        return (found := class_attribute(holder, name)) is not ABSENT and _is_plain(found)
    if not has_generic_lookup(holder) or class_attribute(kind, "__getattr__") is not ABSENT:
        if is_of_pandas(holder):
            return is_only_found_in_pandas(holder, name)
        return is_labelled(holder) and is_only_found(holder, name)
    return _is_plain(class_attribute(kind, name))


def can_set(holder: object, name: str) -> bool:
    if type(holder).__setattr__ not in GENERIC_SETTERS or not can_get(holder, name):
        return False
    return not may_run(getattr(holder, name, None))


def _is_plain(attribute: object) -> bool:
    kind = type(attribute)
    return kind in PLAIN_DESCRIPTORS or not (hasattr(kind, "__get__") or hasattr(kind, "__set__"))
