"""Operators and ufuncs on numeric columns that share an index.

The result is an ordinary `Series` around a pending array. Taking a column out of a `DataFrame` needs no flush.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbtensor.capture.arrays.recording import Recording
from nbtensor.capture.calls.arguments import NUMBERS
from nbtensor.capture.calls.entry import Entry
from nbtensor.capture.calls.ufuncs import Ufunc
from nbtensor.table.unsupported import UnsupportedError, attempt

# pandas has rules of its own for these on integers: it gives infinity where NumPy's integers give zero, for one.
_DIFFERENT = frozenset((np.floor_divide, np.remainder, np.divmod, np.left_shift, np.right_shift))
_LOGICAL = frozenset((np.bitwise_and, np.bitwise_or, np.bitwise_xor))


def involves_pandas(args: tuple[Any, ...]) -> bool:
    pandas = sys.modules.get("pandas")
    kinds = getattr(pandas, "Series", None), getattr(pandas, "DataFrame", None)
    return pandas is not None and not {*kinds}.isdisjoint(map(type, args))


def run_on_columns(entry: Entry, recording: Recording, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    pandas = sys.modules["pandas"]
    if entry.function is operator.getitem and type(args[0]) is pandas.DataFrame and type(args[1]) is str:
        return attempt(operator.getitem, *args)
    if entry.function is np.where and len(args) == 3:
        return entry.run(recording, tuple(_values(arg, pandas.Series) for arg in args), kwargs)
    columns = [arg for arg in args if type(arg) is pandas.Series]
    if not isinstance(entry, Ufunc) or kwargs or not columns or len(args) != entry.ufunc.nin:
        raise UnsupportedError("of pandas, only arithmetic on columns is compiled", isinstance(entry, Ufunc))
    index, name = columns[0].index, columns[0].name
    if any(not column.index.is_(index) and not _same_range(column.index, index) for column in columns):
        raise UnsupportedError("the columns do not share one index")
    if any(column.attrs or type(column.name) not in (str, int, type(None)) for column in columns):
        raise UnsupportedError("a column has attributes, or a name that is not plain")
    operands = tuple(_values(arg, pandas.Series) for arg in args)
    _require_numpys_meaning(entry.ufunc, operands, len(index))
    values = entry.run(recording, operands, kwargs)
    name = name if all(column.name == name for column in columns) else None
    return pandas.Series(values, index=index, name=name, copy=False)


def _same_range(first: Any, second: Any) -> bool:
    are_ranges = type(first) is type(second) is sys.modules["pandas"].RangeIndex
    return are_ranges and bool(first.identical(second))


def _values(operand: Any, series: Any) -> Any:
    if type(operand) is not series:
        return operand
    if (
        not isinstance(operand.dtype, np.dtype)
        or operand.dtype.kind not in "biuf"
        or not operand.flags.allows_duplicate_labels
    ):
        raise UnsupportedError(f"a column of {operand.dtype} is not compiled")
    return operand.values


def _require_numpys_meaning(ufunc: np.ufunc, operands: tuple[Any, ...], length: int) -> None:
    arrays = [operand for operand in operands if type(operand) is np.ndarray]
    numbers = [operand for operand in operands if type(operand) in NUMBERS]
    if len(arrays) + len(numbers) < len(operands) or any(array.shape != (length,) for array in arrays):
        raise UnsupportedError("an operand is neither a number nor as long as the column")
    kinds = {np.asarray(operand).dtype.kind for operand in operands}
    on_bools = ufunc in (*_LOGICAL, np.invert, np.multiply, np.equal, np.not_equal) or "b" not in kinds
    is_strong = any(isinstance(number, np.generic) for number in numbers) and any(a.dtype != "f8" for a in arrays)
    if (
        (ufunc in _DIFFERENT and "f" not in kinds)
        or ufunc.nout > 1
        or not on_bools
        or is_strong
        or (ufunc in _LOGICAL and kinds != {"b"})
    ):
        raise UnsupportedError("pandas has rules of its own for this operation")
