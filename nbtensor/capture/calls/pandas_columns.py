"""Operators and ufuncs on numeric columns that share an index.

The result is an ordinary `Series` around a pending array. Taking a column out of a `DataFrame` needs no flush.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbtensor.capture.calls.arguments import NUMBERS, SEQUENCES
from nbtensor.capture.calls.entry import ENTRIES, Entry
from nbtensor.capture.calls.ufuncs import InPlace, Ufunc
from nbtensor.capture.recorder import Recorder
from nbtensor.table.pieces import MOST_PIECES
from nbtensor.table.unsupported import UnsupportedError, attempt
from nbtensor.table.value import PART_TYPES

# pandas has rules of its own for these on integers: it gives infinity where NumPy's integers give zero, for one.
_DIFFERENT = frozenset((np.floor_divide, np.remainder, np.divmod, np.left_shift, np.right_shift))
_ON_VALUES = frozenset((np.where, np.select, np.interp, np.digitize, np.convolve, np.correlate, np.cov, np.corrcoef))
_LOGICAL = frozenset((np.bitwise_and, np.bitwise_or, np.bitwise_xor))

# These take a column as they would its values, and give an array.
_BLIND = frozenset(
    id(getattr(np, name))
    for name in [
        "where",
        "array",
        "asarray",
        "stack",
        "column_stack",
        "vstack",
        "hstack",
        "concatenate",
        "dot",
        "outer",
        "einsum",
        "average",
    ]
)


def involves_pandas(args: tuple[Any, ...]) -> bool:
    """Among the arguments, or among the first items of one."""
    if (pandas := sys.modules.get("pandas")) is None:
        return False
    kinds = {getattr(pandas, "Series", None), getattr(pandas, "DataFrame", None)}
    groups = (args, *(arg[:MOST_PIECES] for arg in args[:MOST_PIECES] if type(arg) in SEQUENCES))
    return any(not kinds.isdisjoint(map(type, group)) for group in groups)


def is_column(item: object) -> bool:
    return type(item) is getattr(sys.modules.get("pandas"), "Series", None)


def without_labels(item: Any, depth: int = 2) -> Any:
    """The item, or a short list of them, with its values in the place of each column."""
    if depth and type(item) in SEQUENCES and len(item) <= MOST_PIECES:
        return type(item)(without_labels(member, depth - 1) for member in item)
    return _values(item) if is_column(item) else item


def run_on_columns(entry: Entry, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    pandas, function = sys.modules["pandas"], entry.function
    if function is operator.getitem and type(args[0]) is pandas.DataFrame and type(args[1]) is str:
        return attempt(operator.getitem, *args)
    is_subscript = function in (operator.getitem, operator.setitem) and type(args[0]) is np.ndarray
    if (
        (function in _ON_VALUES and len(args) > 1)
        or is_subscript
        or (id(function) in _BLIND and recorder.defers_scalars)
    ):
        return entry.run(recorder, without_labels(args), {key: without_labels(item) for key, item in kwargs.items()})
    if recorder.defers_scalars and not kwargs and (result := _for_gradient(entry, recorder, *args)) is not None:
        return result
    columns = [arg for arg in args if is_column(arg)]
    if not isinstance(entry, Ufunc) or kwargs or not columns or len(args) != entry.ufunc.nin:
        raise UnsupportedError("of pandas, only arithmetic on columns is compiled", isinstance(entry, Ufunc))
    index, name = shared_index(recorder, columns), columns[0].name
    if any(column.attrs or type(column.name) not in (str, int, type(None)) for column in columns):
        raise UnsupportedError("a column has attributes, or a name that is not plain")
    operands = without_labels(args)
    _require_numpys_meaning(entry.ufunc, operands, len(index))
    values = entry.run(recorder, operands, kwargs)
    name = name if all(column.name == name for column in columns) else None
    shares_index = entry.ufunc.nin == 2 and not isinstance(entry.function, np.ufunc)  # as pandas' binary operators do
    return pandas.Series(values, index=index if shares_index else index.view(), name=name, copy=False)


def _for_gradient(entry: Entry, recorder: Recorder, first: Any = None, second: Any = None, *others: Any) -> Any:
    """What else a gradient passes through. Nothing that pandas looks at is pending then. None if it is not here."""
    pandas, function = sys.modules["pandas"], entry.function
    columns = [each for each in (first, second) if is_column(each)]
    if function in (operator.matmul, np.matmul) and type(first) is pandas.DataFrame and np.ndim(second) == 1:
        if not columns and all(isinstance(dtype, np.dtype) for dtype in first.dtypes):
            return pandas.Series(entry.run(recorder, (first.to_numpy(), second), {}), first.index, copy=False)
    elif function in (operator.matmul, np.matmul) and columns:
        shared_index(recorder, columns)
        return entry.run(recorder, without_labels((first, second)), {})
    elif isinstance(entry, InPlace) and type(first) in NUMBERS:
        return run_on_columns(ENTRIES[id(entry.plain)], recorder, (first, second), {})
    elif isinstance(entry, InPlace) and type(first) is np.ndarray and columns and first.shape == second.shape:
        return pandas.Series(entry.run(recorder, (first, _values(second)), {}), second.index, None, second.name, False)
    elif function is operator.getitem and is_column(first) and _is_mask(mask := without_labels(second)):
        index = attempt(shared_index(recorder, columns).__getitem__, recorder.contents_of(mask))
        return pandas.Series(entry.run(recorder, (_values(first), mask), {}), index, None, first.name, False)
    return None


def _is_mask(key: Any) -> bool:
    return type(key) is np.ndarray and key.dtype.kind == "b"


def shared_index(recorder: Recorder, columns: list[Any]) -> Any:
    index, *others = (column.index for column in columns)
    for other in others:
        if not (other.is_(index) or _same_range(other, index) or (recorder.defers_scalars and other.equals(index))):
            raise UnsupportedError("the columns do not share one index")
    return index


def _same_range(first: Any, second: Any) -> bool:
    are_ranges = type(first) is type(second) is sys.modules["pandas"].RangeIndex
    return are_ranges and bool(first.identical(second))


def _values(operand: Any) -> Any:
    if (
        not isinstance(operand.dtype, np.dtype)
        or operand.dtype.kind not in "biuf"
        or not operand.flags.allows_duplicate_labels
    ):
        raise UnsupportedError(f"a column of {operand.dtype} is not compiled")
    return operand.values


def _require_numpys_meaning(ufunc: np.ufunc, operands: tuple[Any, ...], length: int) -> None:
    if any(type(operand) is np.ndarray and operand.dtype not in PART_TYPES for operand in operands):
        raise UnsupportedError("an operand does not hold numbers")
    arrays = [operand for operand in operands if type(operand) is np.ndarray and operand.ndim]
    numbers = [operand for operand in operands if type(operand) in NUMBERS]
    numbers += [operand.dtype.type(1) for operand in operands if type(operand) is np.ndarray and not operand.ndim]
    if len(arrays) + len(numbers) < len(operands) or any(array.shape != (length,) for array in arrays):
        raise UnsupportedError("an operand is neither a number nor as long as the column")
    kinds = {np.asarray(operand).dtype.kind for operand in operands}
    on_bools = ufunc in (*_LOGICAL, np.invert, np.multiply, np.equal, np.not_equal) or "b" not in kinds
    is_strong = any(  # pandas makes a Python number of it, which may promote otherwise
        isinstance(number, np.generic) and np.result_type(array, number) != np.result_type(array, number.item())
        for number in numbers
        for array in arrays
    )
    if (
        (ufunc in _DIFFERENT and "f" not in kinds)
        or ufunc.nout > 1
        or not on_bools
        or is_strong
        or (ufunc in _LOGICAL and kinds != {"b"})
    ):
        raise UnsupportedError("pandas has rules of its own for this operation")
