"""Lends arrays to a library for one call, as stand-ins that record whatever it does with them.

If it wants their elements, or work that does not compile, the call is given up.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NoReturn

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import SEQUENCES, holds_array
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.entry import Entry, at_site
from nbtensor.capture.places import SilentSite, Site
from nbtensor.capture.recorder import Recorder
from nbtensor.table.definition import TABLE, Definition, Function, Guarded
from nbtensor.table.ufuncs import OPERATORS
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value


def _with_nan_for_empty_slices(function: Function) -> Entry:
    definition = TABLE[id(function)]

    @wraps(definition.build)
    def build(*args: Any, **kwargs: Any) -> Value:
        built: Value | Guarded = definition.build(*args, **kwargs)
        if isinstance(built, Value):
            return built
        return built.refused.reshape(built.result.shape).where(math.nan, built.result)

    return Defined(Definition(function, build, probe=definition.probe))


# NumPy warns of a slice that holds only NaN. xarray silences that, so there is no need to look for one.
_QUIET = {
    id(fold): _with_nan_for_empty_slices(fold) for fold in (np.nanmean, np.nanvar, np.nanstd, np.nanmin, np.nanmax)
}


class Loan:
    """Leaving it takes the arrays back, so that a cycle among the library's objects keeps no temporary alive."""

    def __init__(self, recorder: Recorder, entry_for: Callable[[object], Entry | None]) -> None:
        self.recorder, self.entry_for = recorder, entry_for
        self.users_handling: Any = np.geterr()
        self.stand_ins: list[Lent] = []

    def __enter__(self) -> Loan:
        return self

    def __exit__(self, *_: object) -> None:
        while self.stand_ins:
            del self.stand_ins.pop().array

    def lent(self, item: Any) -> Any:
        if type(item) is np.ndarray:
            self.stand_ins.append(item := Lent(item, self))
        return tuple(map(self.lent, item)) if type(item) is tuple else item

    def call(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        args = bare(args)
        named = {name: bare(item) for name, item in kwargs.items() if item is not None or name not in ("dtype", "out")}
        if function is np.result_type:
            return function(*args)
        if (entry := _QUIET.get(id(function)) or self.entry_for(function)) is None:
            raise UnsupportedError(f"`{function.__name__}` is not among the compiled functions", holds_array(args))
        is_silent = id(function) in _QUIET or np.geterr() != self.users_handling
        # Earlier work may be launched from here, and its faults are the user's to hear of.
        with at_site(self.recorder, SilentSite if is_silent else Site), np.errstate(**self.users_handling):
            return self.lent(entry.run(self.recorder, args, named))


def bare(item: Any) -> Any:
    if type(item) in SEQUENCES:
        return type(item)(map(bare, item))
    return item.array if type(item) is Lent else item


class Lent:
    __slots__ = ("_loan", "array")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, array: Array, loan: Loan) -> None:
        self.array, self._loan = array, loan

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            raise UnsupportedError(f"`{ufunc.__name__}.{method}` is not compiled here")
        return NotImplemented if any(map(_wraps_arrays, args)) else self._loan.call(ufunc, args, kwargs)

    def __array_function__(self, function: Function, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._loan.call(function, args, kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError("xarray needs the elements themselves")

    __bool__ = __float__ = __index__ = __iter__ = __array__


def _wraps_arrays(item: object) -> bool:
    return type(item) not in (Lent, np.ndarray) and hasattr(type(item), "__array_ufunc__")


def _method(function: Function) -> Function:
    def method(self: Lent, /, *args: Any, **kwargs: Any) -> Any:
        if any(map(_wraps_arrays, args)):  # it has the first say, and comes back with what it wraps
            return OPERATORS[function.__name__](self, *args)
        return self._loan.call(function, (self, *args), kwargs)

    return method


def _reflected(function: Function) -> Function:
    return lambda self, other: self._loan.call(function, (other, self), {})


def _attribute(name: str) -> property:
    return property(lambda self: self._loan.call(getattr, (self, name), {}))


for _name in (*OPERATORS, "getitem"):
    _stem = _name.rstrip("_")
    setattr(Lent, f"__{_stem}__", _method(getattr(operator, _name)))
    if hasattr(operator, f"i{_stem}"):
        setattr(Lent, f"__i{_stem}__", _method(getattr(operator, f"i{_stem}")))
        setattr(Lent, f"__r{_stem}__", _reflected(getattr(operator, _name)))
for _name in ("astype", "copy", "clip", "round", "conj", "conjugate", "reshape", "transpose", "squeeze"):
    setattr(Lent, _name, _method(getattr(np.ndarray, _name)))
for _name in ("shape", "ndim", "size", "dtype"):
    setattr(Lent, _name, property(operator.attrgetter(f"array.{_name}")))
for _name in ("real", "imag", "T"):
    setattr(Lent, _name, _attribute(_name))
