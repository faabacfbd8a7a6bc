"""What a script does with late numbers, random draws and stores, when it runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.declined import Declined
from nbtensor.runs.repeats.script import MismatchError, UntraceableError, require

_LARGEST_FLOATS = (float(np.finfo(np.float16).max), float(np.finfo(np.float32).max), math.inf)
_INT32 = range(-(1 << 31), 1 << 31)
_NARROW = tuple(map(np.dtype, (np.float16, np.float32, np.complex64)))


def is_narrow(value: Any) -> bool:
    """Whether a Python float and a float64 would give different types beside it."""
    return isinstance(value, np.ndarray | np.generic) and value.dtype in _NARROW


def variable_for(number: Any, is_beside_narrow: bool) -> tuple[Any, Callable[[Any], Any]]:
    """A new object to record in place of a late number, and the check that the graph is right for another."""
    kind = type(number)
    if kind in (float, np.float64) and not is_beside_narrow:
        return np.float64(0.75), _float
    if kind is float:
        largest = next(each for each in _LARGEST_FLOATS if not each < abs(number) < math.inf)
        return min(largest, 1e300) * 0.99, partial(_float_up_to, largest)
    if kind is int:
        return _INT32.start + 0, _int
    if issubclass(kind, np.integer | np.floating):
        return kind(-1 if issubclass(kind, np.signedinteger) else 1), partial(_of_type, kind)
    raise UntraceableError


def _float(number: Any) -> Any:
    if type(number) is not float and type(number) is not np.float64:
        raise MismatchError
    return number


def _float_up_to(largest: float, number: Any) -> Any:
    require(type(number) is float and not largest < abs(number) < math.inf)
    return number


def _int(number: Any) -> Any:
    require(type(number) is int and number in _INT32)
    return number


def _of_type(kind: type, number: Any) -> Any:
    require(type(number) is kind)
    return number


def converted(dtype: np.dtype[Any], number: Any) -> Any:
    """As an array of that dtype would hold it."""
    require(dtype.kind == "c" or not isinstance(number, complex | np.complexfloating))
    held = np.empty(1, dtype)
    held[0] = number
    return held[0]


def staged(target: Array, key: Any, value: Any) -> tuple[Array, Any, Any]:
    """A store that has met all its errors, and has not yet been made."""
    require(target.flags.writeable and (target.dtype.kind == "c" or np.asarray(value).dtype.kind != "c"))
    if type(place := target[key]) is not np.ndarray:
        require(not np.ndim(value))
        return target, key, converted(target.dtype, value)
    copy = np.empty(place.shape, place.dtype)
    copy[...] = value
    return target, key, copy


def commit(store: tuple[Array, Any, Any]) -> None:
    target, key, value = store
    target[key] = value


def is_compiled_method(function: Any) -> bool:
    is_method = type(function) in (BuiltinMethodType, MethodType)
    return is_method and type(function.__self__) in (list, np.random.Generator, np.random.RandomState)


def drawn(keywords: Sequence[str], launching: Any, place: Hashable, method: Callable[..., Any], *values: Any) -> Any:
    """Outside a trace, a long draw is left to the routines, which share it among threads."""
    positional = len(values) - len(keywords)
    args, kwargs = values[:positional], dict(zip(keywords, values[positional:], strict=True))
    if launching is not None and type(found := launching.by_routine(place, method, args, kwargs)) is not Declined:
        return found
    return method(*args, **kwargs)


def state_of(generator: Any) -> Any:
    return generator.bit_generator.state if type(generator) is np.random.Generator else generator.get_state(False)


def restore(generator: Any, state: Any) -> None:
    if type(generator) is np.random.Generator:
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


@contextmanager
def undoing_draws(generators: Sequence[Any]) -> Iterator[None]:
    states = [*map(state_of, generators)]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            restore(generator, state)
