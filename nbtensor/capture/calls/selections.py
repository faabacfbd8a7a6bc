"""What a mask selects. `x[m]` is kept as all of x beside the mask, so no kernel depends on how much is selected.

Elementwise functions of such selections, their reductions, their histograms and `y[m] = ...` are compiled. For any
other use, a routine picks the elements out.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array, Selection
from nbtensor.capture.calls.arguments import INTEGERS, NUMBERS, is_dtype
from nbtensor.capture.calls.entry import Entry, record
from nbtensor.capture.calls.ufuncs import InPlace, Ufunc
from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.recorder import Recorder
from nbtensor.ir.dtypes import FROM_NUMPY
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value

SPARSEST = 12  # with fewer than one element in so many selected, the work on just those is the lesser
SPARSEST_IN_A_LOOP = 6  # where NumPy does that work, with nothing to plan

_ELEMENTWISE = {id(f) for f in (np.where, np.clip, np.round, np.ndarray.astype, np.ndarray.copy, np.ndarray.clip)}
_REDUCTIONS = {
    id(getattr(home, name)): name
    for home in (np, np.ndarray)
    for name in ("sum", "prod", "mean", "var", "std", "max", "min", "any", "all")
}


def selected(recorder: Recorder, array: Array, mask: Array) -> Array:
    recorder.detours += array.size
    recorder.sizes.admit(array.size)
    is_first = all(other.array() is None for other in recorder.memory.selections.values())
    if is_first and not recorder.memory.is_filled(mask):  # a later one would force the earlier to be picked out
        raise UnfilledError
    whole, mask = recorder.value_of(array), recorder.contents_of(mask)
    if not (count := int(np.count_nonzero(mask))):
        raise UnsupportedError("the mask selects nothing", False)
    is_sparse = count * (SPARSEST_IN_A_LOOP if recorder.sizes.is_in_loop else SPARSEST) < mask.size
    if is_sparse := is_sparse and not recorder.strict:
        recorder.sizes.note_subset(count * (array.size // mask.size))
    if array.ndim > mask.ndim + 1 or is_sparse:
        raise UnsupportedError("the mask selects few elements, or whole blocks")
    recorder.work += whole.size
    return recorder.select(whole, mask, count)


def whole_behind(recorder: Recorder, source: Any, mask: Array) -> Array | None:
    """If the source is a selection by a mask equal to this one, the array that it selects from."""
    selection = recorder.memory.selection_of(source)
    if selection is None or not _are_equal(selection.mask, recorder.contents_of(mask)):
        return None
    return recorder.array_of(selection.whole)


def wholes_of(recorder: Recorder, arrays: Sequence[Array]) -> tuple[Array | None, list[Value]]:
    """If one mask selected the elements of them all, that mask and what it selects from. Otherwise their own values."""
    found = [each for each in map(recorder.memory.selection_of, arrays) if each is not None]
    if len(found) == len(arrays) and all(_are_alike(found[0], each) for each in found):
        mask = found[0].mask
        if mask.shape == found[0].whole.shape and recorder.memory.is_filled(mask):
            return mask, [each.whole for each in found]
    return None, [*map(recorder.value_of, arrays)]


def run_on_selections(entry: Entry, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Does the work on the wholes instead. Raises UnfilledError if that would not give the same."""
    found = {id(arg): selection for arg in args if (selection := recorder.memory.selection_of(arg)) is not None}
    first = next(iter(found.values()), None)
    if first is None or any(not _are_alike(first, other) for other in found.values()):
        raise UnfilledError
    row_axes = first.whole.ndim - first.mask.ndim
    if not all(_spans_no_rows(item, row_axes) for item in (*args, *kwargs.values()) if id(item) not in found):
        raise UnfilledError
    if any(type(item) is np.ndarray and item.size > first.whole.shape[-1] for item in args if id(item) not in found):
        raise UnfilledError  # it would widen the rows
    if any(id(item) in found for item in kwargs.values()) or {"out", "where"} & kwargs.keys():
        raise UnfilledError
    if (name := _REDUCTIONS.get(id(entry.function))) and id(args[0]) in found:
        return _reduced(recorder, name, first, *args[1:], **kwargs)
    is_update = isinstance(entry, InPlace) and entry.function is not operator.imatmul
    is_ufunc = isinstance(entry, Ufunc) and len(args) == entry.ufunc.nin and entry.ufunc.nout == 1
    if not (is_ufunc or id(entry.function) in _ELEMENTWISE or (is_update and id(args[0]) in found)):
        raise UnfilledError
    wholes = {key: recorder.array_of(selection.whole) for key, selection in found.items()}
    result = entry.run(recorder, tuple(wholes.get(id(arg), arg) for arg in args), kwargs)
    for key, whole in wholes.items():
        if result is whole:
            found[key].whole = recorder.value_of(whole)
            return found[key].array()
    return recorder.select(recorder.value_of(result), first.mask, first.count, first.place)


def _are_equal(first: Array, second: Array) -> bool:
    return first is second or np.array_equal(first, second)


def _are_alike(first: Selection, second: Selection) -> bool:
    return first.whole.shape == second.whole.shape and _are_equal(first.mask, second.mask)


def _spans_no_rows(item: Any, row_axes: int) -> bool:
    """Whether it is the same for every selected element or row."""
    if type(item) is np.ndarray:
        return item.ndim <= row_axes
    return type(item) in NUMBERS or item is None or type(item) is str or is_dtype(item)


def _reduced(recorder: Recorder, name: str, selection: Selection, axis: Any = None, *more: Any, **options: Any) -> Any:
    whole, mask = selection.whole, selection.mask
    is_across = axis is None or (type(axis) in INTEGERS and axis == 0)
    is_real = whole.dtype in FROM_NUMPY and whole.dtype != np.float16
    if more or not (is_across and is_real) or options.keys() - {"ddof"} or options.get("ddof", 0) >= selection.count:
        raise UnfilledError
    if not recorder.memory.is_filled(mask):  # it has been written to since
        raise UnfilledError
    if name in ("max", "min"):
        options["initial"] = whole.dtype.type(FROM_NUMPY[whole.dtype].limits[name == "min"])
    axes = None if axis is None else tuple(range(mask.ndim))
    where = mask if mask.ndim == whole.ndim else mask[..., None]
    return record(recorder, getattr(np, name), recorder.array_of(whole), axes, where=where, **options)
