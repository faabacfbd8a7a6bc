"""What a function under `grad` holds in place of an array that was computed inside it.

A capture's arrays are real, so code that it cannot see into reads them unnoticed. That would lose a gradient in
silence. These objects bring every use of their values to the tape, from whatever code it comes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.finalisers import INERT
from nbtensor.table.ufuncs import OPERATORS

Function = Callable[..., Any]

# By id, each method of `Traced`, with a function that turns its arguments into the call that it stands for.
FORWARDED: dict[int, Callable[..., tuple[Function, tuple[Any, ...]]]] = {}


class Caller(Protocol):
    @property
    def is_open(self) -> bool: ...

    def call(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any: ...


class Traced:
    __slots__ = ("_array", "_tape")
    __hash__ = None  # type: ignore[assignment]
    __pandas_priority__ = 3500  # above a `Series`, which then leaves operators to us

    def __init__(self, array: Array, tape: Caller) -> None:
        self._array, self._tape = array, tape

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` answers as it does without `grad`."""
        return np.ndarray if self._array.ndim else self._array.dtype.type

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._tape.call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Function, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._tape.call(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._tape.call(exported, (self,), {}), dtype, copy=copy)

    def __iter__(self) -> Iterator[Any]:
        return (self._tape.call(operator.getitem, (self, at), {}) for at in range(len(self._array)))

    def __deepcopy__(self, _: object) -> Any:
        return self._tape.call(np.copy, (self,), {})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)


def exported(array: Any) -> Array:
    """The values, for code that wants a real array. A write to that would be lost, so it is refused."""
    copy = np.array(array)
    copy.flags.writeable = False
    return copy


def _forwarder(translate: Callable[..., tuple[Function, tuple[Any, ...]]]) -> Function:
    def method(self: Traced, /, *args: Any, **kwargs: Any) -> Any:
        return self._tape.call(*translate(self, *args), kwargs)

    FORWARDED[id(method)] = translate
    return method


def _method(function: Function) -> Function:
    return _forwarder(lambda *args: (function, args))


def _reflected(function: Function) -> Function:
    return _forwarder(lambda self, other: (function, (other, self)))


def _attribute(name: str) -> property:
    return property(lambda self: self._tape.call(getattr, (self, name), {}))


def operators() -> Iterator[tuple[str, object]]:
    for name in (*OPERATORS, "matmul", "getitem", "setitem", "contains", "index"):
        bare = name.rstrip("_")
        yield f"__{bare}__", _method(getattr(operator, name))
        if hasattr(operator, f"i{bare}"):
            yield f"__i{bare}__", _method(getattr(operator, f"i{bare}"))
            yield f"__r{bare}__", _reflected(getattr(operator, name))
    for builtin in (bool, int, float, complex, len, repr, str, format, round, divmod):
        yield f"__{builtin.__name__}__", _method(builtin)


def _members() -> Iterator[tuple[str, object]]:
    yield from operators()
    yield "__copy__", _method(np.copy)
    for name, member in vars(np.ndarray).items():
        if not name.startswith("_"):
            yield name, _method(member) if callable(member) else _attribute(name)


for _name, _member in _members():
    setattr(Traced, _name, _member)
INERT.add(Traced)
