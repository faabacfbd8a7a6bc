"""Methods of pandas. From pandas 3 on, these are fused for a column of bool, int64 or float64:

`sum`, `mean`, `var`, `std`, `min`, `max`, `cumsum`, `cumprod`, `cummin`, `cummax`, `abs`, `isna`, `notna`, `fillna`,
`where`, `mask`, `clip`, `between`, `round`, `astype`, `shift`, `diff`, `pct_change`

They give no floating-point warnings. `median`, `quantile` and what a mask selects from a column are routines. Anything
else is pandas' to do, and is no fallback.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import SEQUENCES, is_dtype, is_plain
from nbtensor.capture.calls.defined import Silent
from nbtensor.capture.calls.entry import Entry, Handler, record
from nbtensor.capture.calls.pandas_columns import is_column, shared_index, without_labels
from nbtensor.capture.calls.routines.entry import NumpysTurnError, Routine, require_filled
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.picking import picked, positions
from nbtensor.table.columns import METHODS
from nbtensor.table.definition import Definition, Function
from nbtensor.table.unsupported import UnsupportedError

_DTYPES = frozenset(map(np.dtype, (bool, np.int64, np.float64)))
_NUMBERS = frozenset((int, float, np.int64, np.float64))
_DEFINED = {name: Silent(Definition(build, build, asks_numpy=False)) for name, (_, build) in METHODS.items()}


class OfColumn(Entry):
    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        column, name = args[0], self.function.__name__
        if recorder.sizes.is_small(len(column)) or not _is_plain(column):
            raise UnsupportedError("it is pandas' to do", False)
        if self.function is operator.getitem:
            return _SELECTED.run(recorder, args, kwargs)
        if name in _HANDLES:
            return Handler(self.function, _HANDLES[name]).run(recorder, args, kwargs)
        if column.dtype.kind not in METHODS[name][0]:
            raise UnsupportedError("it is not compiled for this dtype", False)
        named = {key: _bare(recorder, column, arg) for key, arg in kwargs.items()}
        result = _DEFINED[name].run(recorder, tuple(_bare(recorder, column, arg) for arg in args), named)
        if type(result) is np.ndarray:
            return _like(column, result, column.index.view())  # or naming one index would name both
        if not np.isfinite(result):
            raise UnsupportedError("pandas has rules of its own for a column with too few numbers", False)
        return result


def pandas_entry(function: Function, args: tuple[Any, ...]) -> Entry | None:
    if not (args and is_column(args[0])) or int(sys.modules["pandas"].__version__.partition(".")[0]) < 3:
        return None
    if function is operator.getitem:
        is_mask = (is_column(args[1]) or type(args[1]) is np.ndarray) and args[1].dtype is np.dtype(bool)
        return OfColumn(function, __name__) if is_mask else None
    name = function.__name__ if type(function) is FunctionType else ""
    is_method = name in METHODS or name in _HANDLES
    return OfColumn(function, __name__) if is_method and getattr(type(args[0]), name) is function else None


def _is_plain(column: Any) -> bool:
    is_numeric = isinstance(column.dtype, np.dtype) and column.dtype in _DTYPES
    return is_numeric and not column.attrs and column.flags.allows_duplicate_labels


def _like(column: Any, values: Array, index: Any) -> Any:
    return type(column)(values, index=index, name=column.name, copy=False)


def _bare(recorder: Recorder, column: Any, item: Any) -> Any:
    """An argument as a definition takes it. What pandas would align, or change a dtype for, is left to it."""
    if is_column(item) and _is_plain(item):
        shared_index(recorder, [column, item])
        item = item.values
    is_values = type(item) is np.ndarray and item.shape == column.shape and item.dtype in (bool, column.dtype)
    if is_values or is_dtype(item) or (type(item) in _NUMBERS and not 2**53 < abs(item) < np.inf):
        return item
    raise UnsupportedError("pandas has rules of its own for this argument", False)


def _to_numpy(recorder: Recorder, column: Any) -> Any:
    return column.to_numpy()


def _median(recorder: Recorder, column: Any) -> Any:
    return _of_numbers(recorder, np.nanmedian, column)


def _quantile(recorder: Recorder, column: Any, q: Any = 0.5) -> Any:
    if not is_plain([q]) or {*map(type, q if type(q) in SEQUENCES else [q])} != {float}:
        raise UnsupportedError("the quantiles are not floats", False)
    found = _of_numbers(recorder, np.nanquantile, column, q)
    return _like(column, found, sys.modules["pandas"].Index(q, dtype=float)) if np.ndim(q) else found


def _of_numbers(recorder: Recorder, function: Function, column: Any, *args: Any) -> Any:
    if column.dtype != float:
        raise UnsupportedError("it is compiled for float64", False)
    return record(recorder, function, column.values, *args)


def _selected(recorder: Recorder, column: Any, key: Any) -> Any:
    if is_column(key):
        shared_index(recorder, [column, key])
    if key.shape != column.shape or not _is_plain(column) or column.index.nlevels > 1:
        raise NumpysTurnError
    require_filled(recorder, values := column.values, mask := without_labels(key))
    return _like(column, picked(values, mask), column.index.take(positions(mask)))


_HANDLES: dict[str, Function] = {"to_numpy": _to_numpy, "median": _median, "quantile": _quantile}
_SELECTED = Routine(operator.getitem, _selected, size=lambda column, _: len(column), fewest=1 << 18)
