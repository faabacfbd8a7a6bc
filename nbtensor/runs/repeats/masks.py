"""What a mask selects in a traced pass. Elementwise work on it is done on whole arrays, so no size depends on data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.harmless import NUMBERS, NUMPYS_UFUNCS, is_slicing
from nbtensor.runs.repeats.arrays import ArrayTrace
from nbtensor.runs.repeats.script import Late, UntraceableError

Record = Callable[[Any, tuple[Any, ...], Mapping[str, Any]], Any]

_ALL = slice(None)
_WITH_POLES = (np.log, np.log2, np.log10, np.sqrt, np.divide, np.power, operator.truediv, operator.pow)


@dataclass(eq=False)
class Selected:
    whole: Array
    mask: Array  # a copy
    axis: int  # the first that it stands for
    key: Hashable  # equal for equal masks, in arrays of one shape
    has_picked_columns: bool = False  # by a list, which gives NumPy's result another order in memory


class Masked(NamedTuple):
    """A subscript that has one mask, as a view and the mask for some of its axes."""

    view: Array
    mask: Array
    axis: int

    @staticmethod
    def of(array: Any, key: Any) -> Masked | None:
        keys = key if type(key) is tuple else (key,)
        places = [place for place, each in enumerate(keys) if not _is_plain(each)]
        if type(array) is not np.ndarray or len(places) != 1:
            return None
        before, (mask, *after) = keys[: places[0]], keys[places[0] :]
        advanced = [place for place, each in enumerate(keys) if type(each) is not slice]
        if type(mask) is not np.ndarray or mask.dtype.kind != "b" or advanced[-1] - advanced[0] >= len(advanced):
            return None
        view, axis = array[(*before, *[_ALL] * mask.ndim, *after, ...)], advanced[0]
        return Masked(view, mask, axis) if view.shape[axis : axis + mask.ndim] == mask.shape != () else None

    @property
    def spread(self) -> Array:
        return self.mask[(..., *[None] * (self.view.ndim - self.axis - self.mask.ndim))]

    def key(self, arrays: ArrayTrace) -> Hashable:
        arrays.open(arrays.owner(self.mask))
        return len(arrays.stages), arrays.value_of(self.mask), self.axis, self.view.shape


def selected(record: Record, arrays: ArrayTrace, masked: Masked) -> Selected:
    """The other elements become ones, at which few functions have a fault."""
    view = masked.view
    if view.dtype.kind == "c":  # so costly that NumPy does better on the few that are selected
        raise UntraceableError
    whole = record(np.where, (masked.spread, view, view.dtype.type(1)), {})
    return Selected(whole, record(np.ndarray.copy, (masked.mask,), {}), masked.axis, masked.key(arrays))


def with_columns_picked(record: Record, rows: Selected, key: Any) -> Selected:
    """As in `rows[:, [1, 0, 2]]`, where the columns only change places."""
    is_table = rows.axis == 0 and rows.whole.ndim == rows.mask.ndim + 1
    if not (is_table and type(key) is tuple and len(key) == 2 and type(key[0]) is slice and key[0] == _ALL):
        raise UntraceableError
    whole = record(operator.getitem, (rows.whole, (*[_ALL] * rows.mask.ndim, key[1])), {})
    if type(key[1]) not in (list, np.ndarray) or type(whole) is not np.ndarray or whole.shape != rows.whole.shape:
        raise UntraceableError
    return replace(rows, whole=whole, has_picked_columns=True)


def picked(axis: int, has_picked_columns: bool, whole: Array, mask: Array) -> Array:
    """What the user would have."""
    key: Any = (*[_ALL] * axis, mask)
    found: Array = whole[key]
    return np.ascontiguousarray(found)[:, np.arange(found.shape[1])] if has_picked_columns else found


def applied(record: Record, function: Any, args: tuple[Any, ...], is_operator: bool) -> Selected:
    first = next(each for each in args if type(each) is Selected)
    is_elementwise = is_operator or (function in NUMPYS_UFUNCS and not function.signature and function.nin == len(args))
    is_alike = (type(each) is Selected and each.key == first.key and not each.has_picked_columns for each in args)
    if not is_elementwise or not all(map(operator.or_, is_alike, map(_is_number, args))):
        raise UntraceableError
    refill = partial(_with_ones, record) if function in _WITH_POLES else operator.attrgetter("whole")
    whole = record(function, tuple(refill(each) if type(each) is Selected else each for each in args), {})
    if type(whole) is not np.ndarray:
        raise UntraceableError
    owners = (each for each in args if type(each) is Selected and each.whole is whole)  # one, after `+=`
    return next(owners, replace(first, whole=whole))


def _with_ones(record: Record, chosen: Selected) -> Array:
    """Earlier work may have made zeros of them, and each flag that those raised would set off a search."""
    spread = chosen.mask[(..., *[None] * (chosen.whole.ndim - chosen.axis - chosen.mask.ndim))]
    whole: Array = record(np.where, (spread, chosen.whole, chosen.whole.dtype.type(1)), {})
    return whole


def store(record: Record, arrays: ArrayTrace, target: Masked | None, source: Selected) -> None:
    if target is None or target.key(arrays) != source.key:
        raise UntraceableError
    record(np.copyto, (target.view, source.whole), {"where": target.spread, "casting": "unsafe"})


def _is_plain(key: Any) -> bool:
    """Whether it is an integer or a slice."""
    return key is not None and key is not ... and is_slicing((key, _ALL))


def _is_number(value: Any) -> bool:
    return type(value.example if type(value) is Late else value) in NUMBERS
