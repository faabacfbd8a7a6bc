"""Operators, ufuncs, `where`, reductions and selections on a `DataArray` or `Dataset` whose data is NumPy's.

xarray's own code runs, on stand-ins for the data. So alignment, dims, coords, names and attrs are its own.
[Labelled arrays](xarray.md) lists the methods.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import filterfalse
from types import FunctionType
from typing import Any

import numpy as np

from nbtensor.capture.arrays.error_state import require_deferrable
from nbtensor.capture.arrays.sizes import TooSmallError
from nbtensor.capture.calls.arguments import NUMBERS, SEQUENCES, is_plain, is_short
from nbtensor.capture.calls.entry import Entry, record
from nbtensor.capture.calls.lent import Lent, Loan, bare
from nbtensor.capture.calls.ufuncs import InPlace, Ufunc
from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.labelled import is_index, is_labelled, is_loaded, variables_of
from nbtensor.capture.recorder import Recorder
from nbtensor.table.definition import Function
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import PART_TYPES

_FOLDS = "sum prod mean var std min max any all cumsum cumprod clip round"
COMPUTING = (*_FOLDS.split(), "count", "where", "fillna", "isnull", "notnull", "astype", "diff")
SELECTING = ("isel", "sel", "transpose", "squeeze", "rename", "assign_attrs")
_NUMPYS = frozenset(id(getattr(np, name)) for name in (*_FOLDS.split(), "where"))


class OnLabelled(Entry):
    """A call with a labelled array among its arguments. `entry_for` serves what xarray then does with the data."""

    def __init__(self, function: Function, entry_for: Callable[[object], Entry | None], selects: bool) -> None:
        super().__init__(function, __name__)
        self.entry_for, self.selects = entry_for, selects

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        given, bare_entry = (*args, *kwargs.values()), self.entry_for(self.function)
        if recorder.defers_scalars:
            raise UnsupportedError("xarray is not differentiated", not self.selects)
        if self.selects and not recorder.nodes:
            raise UnsupportedError("nothing is pending", False)
        if self.function is operator.getitem and type(args[1]) is str:
            return _given_up_at_errors(self.function, args, kwargs)
        if not self.selects and recorder.sizes.is_small(_size_together(given)):
            recorder.sizes.left += 1
            raise TooSmallError
        if not all(map(_is_option, given[1:] if self.selects else filterfalse(_is_operand, given))):
            raise UnsupportedError("an argument is not a plain array, number or label", not self.selects)
        if kwargs.get("out") is not None or (isinstance(bare_entry, Ufunc) and len(args) != bare_entry.ufunc.nin):
            raise UnsupportedError("it is not compiled for xarray with `out`")
        if is_in_place := isinstance(bare_entry, InPlace) and type(args[0]) not in NUMBERS:
            _require_same_labels_afterwards(*args)
        for item in filter(is_labelled, given):
            _require_plain_data(recorder, item, may_load=not (self.selects or is_in_place))
        if self.function in (np.where, np.clip):  # NumPy drops the labels, and `clip` gives the first one's back
            values = record(recorder, self.function, *map(_data, args), **{key: _data(kwargs[key]) for key in kwargs})
            is_wrapped = self.function is np.clip and is_labelled(args[0])
            return _given_up_at_errors(args[0].__array_wrap__, [values], {}) if is_wrapped else values
        require_deferrable()
        with Loan(recorder, self.entry_for) as loan:
            lent, named = [_lent(loan, each) for each in args], {key: _lent(loan, kwargs[key]) for key in kwargs}
            result = _given_up_at_errors(self.function, lent, named)
            return args[0] if result is lent[0] else _taken_back(result)


def labelled_entry(
    function: Function, args: tuple[Any, ...], entry_for: Callable[[object], Entry | None]
) -> Entry | None:
    if (xarray := sys.modules.get("xarray")) is None or not any(map(is_labelled, args[:3])):
        return None
    selects = is_labelled(args[0]) if function is operator.getitem else _is_method(function, args[0], SELECTING)
    is_listed = id(function) in _NUMPYS or function is xarray.where or _is_method(function, args[0], COMPUTING)
    if selects or is_listed or isinstance(entry_for(function), Ufunc | InPlace):
        return OnLabelled(function, entry_for, selects)
    return None


def _is_method(function: Function, holder: Any, names: tuple[str, ...]) -> bool:
    name = function.__name__ if type(function) is FunctionType else ""
    return name in names and is_labelled(holder) and getattr(type(holder), name) is function


def _is_operand(item: Any) -> bool:
    return type(item) is np.ndarray or is_labelled(item)


def _is_option(item: Any) -> bool:
    items = [*item, *item.values()] if type(item) is dict else [item]
    return is_short(items) and is_plain(items)


def _size_together(given: tuple[Any, ...]) -> int:
    lengths = {dim: length for each in filter(is_labelled, given) for dim, length in each.sizes.items()}
    return max(math.prod(lengths.values()), *(each.size for each in given if type(each) is np.ndarray), 1)


def _data(item: Any) -> Any:
    return item.data if type(item) is sys.modules["xarray"].DataArray else item


def _require_plain_data(recorder: Recorder, item: Any, may_load: bool) -> None:
    """xarray looks at the elements of coordinates, so those must be filled."""
    for variable in variables_of(item).values():
        if variable.chunks is not None or not (may_load or is_loaded(variable)):
            raise UnsupportedError("its data is not in memory", may_load)
        data = _given_up_at_errors(getattr, (variable, "data"), {})
        if type(data) is not np.ndarray or data.dtype not in PART_TYPES:
            raise UnsupportedError("its data is not a plain array of numbers", may_load)
    if recorder.nodes and not all(map(recorder.memory.is_filled, _coordinates(item))):
        raise UnfilledError


def _coordinates(item: Any) -> Iterator[Any]:
    for variable in item.coords.variables.values():
        if not is_index(variable) and is_loaded(variable) and type(data := variable.data) is np.ndarray:
            yield data


def _require_same_labels_afterwards(target: Any, other: Any) -> None:
    """The work is done on a shallow copy of the target, which shares only its elements."""
    if type(target) is not sys.modules["xarray"].DataArray or is_index(target.variable):
        raise UnsupportedError("the target is not a DataArray with data of its own")
    if is_labelled(other) and not set(other.coords) <= set(target.coords):
        raise UnsupportedError("the target gains coordinates")


def _lent(loan: Loan, item: Any) -> Any:
    if not is_labelled(item):
        return loan.lent(item) if type(item) is np.ndarray else item
    if type(item) is sys.modules["xarray"].Dataset:
        return item.copy(deep=False, data={name: loan.lent(each.data) for name, each in variables_of(item).items()})
    if is_index(item.variable):
        return item
    return item._replace(item.variable.copy(deep=False, data=loan.lent(item.data)))  # `copy` would rebuild the indexes


def _taken_back(result: Any) -> Any:
    if type(result) in SEQUENCES:
        return type(result)(map(_taken_back, result))
    for variable in variables_of(result).values() if is_labelled(result) else ():
        if type(variable.data) is Lent:
            variable.data = bare(variable.data)
    return bare(result)


def _given_up_at_errors(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The user's own call is left to fail in the same way."""
    try:
        return function(*args, **kwargs)
    except (UnsupportedError, UnfilledError, TooSmallError, MemoryError):
        raise
    except Exception as error:
        raise UnsupportedError(f"xarray refuses it: {error}", False) from None
