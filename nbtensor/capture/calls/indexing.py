"""Takes a subscript apart: NumPy makes the view that its slices select, and the rest is recorded."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array, address
from nbtensor.capture.calls.arguments import INTEGERS, NUMBERS, SEQUENCES, holds_array, is_plain
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.entry import handler, leave_long_lists, record
from nbtensor.capture.calls.selections import selected, whole_behind
from nbtensor.capture.recorder import Recorder
from nbtensor.table.indexing import ASSIGN, GATHER
from nbtensor.table.unsupported import UnsupportedError, attempt

_ASSIGN, _GATHER = Defined(ASSIGN), Defined(GATHER)
_WHOLE = slice(None)
_BOUNDS = INTEGERS | {type(None)}


def is_basic(key: Any) -> bool:
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            if not (type(item.start) in _BOUNDS and type(item.stop) in _BOUNDS and type(item.step) in _BOUNDS):
                return False
        elif type(item) not in _BOUNDS and item is not ...:
            return False
    return True


def _led_by_mask(array: Array, key: Any) -> tuple[Array, Array] | None:
    """For a mask that only basic indices follow: the view that those select, and the mask."""
    mask, *rest = key if type(key) is tuple and key else (key,)
    if type(mask) is not np.ndarray or mask.dtype.kind != "b" or not mask.ndim or not is_basic(tuple(rest)):
        return None
    if mask.shape != array.shape[: mask.ndim]:
        raise UnsupportedError("the mask does not fit the array", False)
    return _view(array, (*[_WHOLE] * mask.ndim, *rest)) if rest else array, mask


def _view(array: Array, key: Any) -> Array:
    """What a basic subscript selects, as an array even if that is one element."""
    key = key if type(key) is tuple else (key,)
    view: Array = attempt(array.__getitem__, key if ... in key else (*key, ...))
    return view


@handler(operator.getitem)
def getitem(recorder: Recorder, array: Any, key: Any) -> Any:
    if type(array) is not np.ndarray:
        raise UnsupportedError("it is not a plain array", False)
    if type(key) is str:
        return attempt(array.__getitem__, key)
    if masked := _led_by_mask(array, key):
        array, mask = masked
        if not recorder.defers_scalars:
            return selected(recorder, array, mask)
        key = np.nonzero(recorder.contents_of(mask))  # a gradient needs the elements themselves
    if not is_basic(key):
        leave_long_lists(recorder, key if type(key) is tuple else (key,))
        view, indices = split(array, key)
        if any(index is not None and np.asarray(index).dtype.kind == "b" for index in indices):
            raise UnsupportedError("the size of what a mask selects depends on its values")
        return _GATHER.run(recorder, (view, indices), {})
    picked = attempt(array.__getitem__, key)
    if type(picked) is np.ndarray:
        return picked
    if recorder.memory.is_filled(array):
        return picked
    if recorder.defers_scalars:
        return record(recorder, np.ndarray.copy, _view(array, key))
    raise UnsupportedError("an element is needed now", False)


def split(array: Array, key: Any) -> tuple[Array, list[Any]]:
    """The view that the slices of a subscript select, and for each of its axes an index or None.

    A mask stands for all its axes. Beside an array, an integer is an index too: that decides where the axes go.
    """
    items = [_index(item) for item in (key if type(key) is tuple else (key,))]
    widths = [item.ndim if type(item) is np.ndarray and item.dtype.kind == "b" else 1 for item in items]
    unnamed = array.ndim - sum(width for item, width in zip(items, widths, strict=True) if not _is_axis_free(item))
    slices: list[Any] = []
    indices: list[Any] = []
    for item, width in zip(items, widths, strict=True):
        if (item is ... and unnamed <= 0 and 0 < len(indices) < array.ndim) or not width:
            raise UnsupportedError("an index selects no axis")
        is_index = type(item) is np.ndarray or type(item) in INTEGERS
        slices += [_WHOLE] * width if is_index else [item]
        indices += [None] * unnamed if item is ... else [item if is_index else None]
    return attempt(array.__getitem__, tuple(slices)), indices


def _is_axis_free(item: Any) -> bool:
    return item is None or item is ...


def _index(item: Any) -> Any:
    if type(item) is np.ndarray or (type(item) is not tuple and is_basic(item)):
        return item
    if type(item) in (*SEQUENCES, range) and is_plain(item):
        return attempt(np.array, item)
    raise UnsupportedError(f"an index is a {type(item).__name__}")


@handler(operator.setitem)
def setitem(recorder: Recorder, array: Any, key: Any, source: Any) -> None:
    if type(array) is not np.ndarray:
        raise UnsupportedError("it is not a plain array", False)
    leave_long_lists(recorder, (*key, source) if type(key) is tuple else (key, source))
    if type(key) is str:
        _assign(recorder, attempt(array.__getitem__, key), source)
    elif is_basic(key):
        target = _view(array, key)
        if not target.ndim and type(source) not in NUMBERS and (type(source) is not np.ndarray or source.ndim):
            raise UnsupportedError("one element is given a sequence", False)
        _assign(recorder, target, source)
    elif type(source) is np.ndarray and source.ndim and (masked := _led_by_mask(array, key)):
        target, mask = masked
        where = mask[(..., *[None] * (target.ndim - mask.ndim))]
        _assign(recorder, target, _spread_over(recorder, target, mask, source), where)
    else:
        _assign_through_mask(recorder, *split(array, key), source)


def _spread_over(recorder: Recorder, array: Array, mask: Array, source: Array) -> Any:
    """An array that broadcasts to the whole target, and has the source's values where the mask holds."""
    row_axes = array.ndim - mask.ndim
    if source.ndim <= row_axes:
        return source
    if source.ndim == row_axes + 1 and (whole := whole_behind(recorder, source, mask)) is not None:
        return whole
    if recorder.defers_scalars and source.ndim == row_axes + 1:
        ranks = np.cumsum(recorder.contents_of(mask)).reshape(mask.shape)
        if ranks.flat[-1] == len(source):
            return record(recorder, np.take, source, ranks - 1, 0, mode="clip")
    raise UnsupportedError("assignment through a mask is compiled for values that the same mask selected")


def _assign_through_mask(recorder: Recorder, view: Array, indices: list[Any], source: Any) -> None:
    (axis, mask), *others = [(axis, index) for axis, index in enumerate(indices) if type(index) is np.ndarray]
    if mask.dtype.kind != "b" or others:
        raise UnsupportedError("assignment through an array of integers is not compiled")
    if type(source) not in NUMBERS and (type(source) is not np.ndarray or source.ndim):
        raise UnsupportedError("assignment of several values through a mask is not compiled")
    key = [_WHOLE if index is None or index is mask else index for index in indices]
    key[axis : axis + 1] = [_WHOLE] * mask.ndim
    axis -= sum(index is not None for index in indices[:axis])
    target = _view(view, tuple(key))
    if target.shape[axis : axis + mask.ndim] != mask.shape:
        raise UnsupportedError("the mask does not fit the array", False)
    _assign(recorder, target, source, mask[(..., *[None] * (target.ndim - axis - mask.ndim))])


def _assign(recorder: Recorder, target: Array, source: Any, where: Any = None) -> None:
    if not target.flags.writeable:
        raise UnsupportedError("the target is read-only", False)
    if type(source) is np.ndarray:
        if where is None and _form(source) == _form(target):
            return  # the second half of `a[key] += b`
        is_uneven = target.ndim == 1 and (source.strides[-1:], source.dtype) != (target.strides, target.dtype)
        if is_uneven and source.ndim and np.may_share_memory(source, target):
            raise UnsupportedError("NumPy does not buffer a copy between overlapping vectors of unequal strides")
    elif type(source) in NUMBERS or (is_plain([source]) and not holds_array([source])):
        source = converted(source, target.dtype)
    if where is None and recorder.is_plain_copy(target, source):
        raise UnsupportedError("a copy computes nothing", False)
    _ASSIGN.run(recorder, (source, where), {"out": target})


def _form(array: Array) -> tuple[Any, ...]:
    return array.shape, array.strides, array.dtype, address(array)


def converted(source: Any, dtype: np.dtype[Any]) -> Any:
    """Numbers as the target would hold them. NumPy converts them by other rules than it casts arrays by."""
    if dtype.kind not in "biufc" or (dtype.kind != "c" and attempt(np.iscomplexobj, source)):
        raise UnsupportedError(f"the value is not compiled as a {dtype}", False)
    if type(source) is dtype.type or (type(source) is float and dtype.char == "d"):
        return source
    held = np.empty(attempt(np.shape, source), dtype)
    with np.errstate(all="raise"):
        attempt(held.__setitem__, ..., source)
    return held[()]


@handler(np.ndarray.fill)
def fill(recorder: Recorder, array: Any, value: Any) -> None:
    if type(array) is not np.ndarray or type(value) not in NUMBERS:
        raise UnsupportedError("it is compiled for a plain array and a number")
    _assign(recorder, array, value)


@handler(np.fill_diagonal, limits="several values; `wrap`; other than two axes")
def fill_diagonal(recorder: Recorder, a: Any, val: Any) -> None:
    if type(a) is not np.ndarray or a.ndim != 2 or type(val) not in NUMBERS:
        raise UnsupportedError("it is compiled for a matrix and a number")
    if recorder.memory.is_filled(a) and not recorder.defers_scalars:
        raise UnsupportedError("a copy computes nothing", False)
    _assign(recorder, a, val, record(recorder, np.eye, *a.shape, dtype=bool))


@handler(np.copyto)
def copyto(recorder: Recorder, dst: Any, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    is_masked = type(where) is np.ndarray and where.dtype.kind == "b"
    if type(dst) is not np.ndarray or type(src) not in (np.ndarray, *NUMBERS) or not (is_masked or where is None):
        raise UnsupportedError("it is compiled for plain arrays and numbers")
    with np.errstate(all="raise"):
        example = np.ones(1, src.dtype) if type(src) is np.ndarray else src
        if np.iscomplexobj(example) and dst.dtype.kind != "c":
            raise UnsupportedError("the cast discards imaginary parts")
        attempt(np.copyto, np.empty(1, dst.dtype), example, casting)
    _assign(recorder, dst, src, where)
