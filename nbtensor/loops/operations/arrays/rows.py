"""Arrays that are made of nested lists, tuples and ranges: by `np.array`, or for a function that takes arrays."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbtensor.capture.expressions import IN_PLACE
from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import FALSE, NULL, TRUE, Slot, all_of, equal
from nbtensor.loops.operations.arrays import composing, filling, layouts
from nbtensor.loops.operations.arrays.casts import kind_named
from nbtensor.loops.operations.arrays.operators import UFUNCS
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import new_array
from nbtensor.loops.values.arrays import Array, Shape
from nbtensor.loops.values.base import Mixed, Value
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import KINDS, WIDE, Scalar, number
from nbtensor.loops.values.options import split
from nbtensor.loops.values.tuples import Made, Tuple

_DEEPEST = 6
_OF_ONE = (
    "all amax amin any argmax argmin argsort argwhere array_split average bincount clip count_nonzero cumprod cumsum "
    "diag diff flatnonzero flip full_like max mean median min nanmean nansum nonzero ones_like percentile prod ptp "
    "quantile ravel repeat reshape roll round sort std sum tile trace transpose unique var zeros_like"
)
_OF_TWO = (
    "allclose append array_equal convolve corrcoef correlate cov cross delete digitize dot inner isclose isin kron "
    "outer polyfit polyval searchsorted take tensordot trapezoid vdot"
)
_OPERATORS = {*UFUNCS, *IN_PLACE.values(), operator.matmul}
# How many arguments NumPy makes arrays of, from the first on. A method's owner counts.
_LEADING: dict[Any, int] = {
    **{getattr(np, name): count for count, names in ((1, _OF_ONE), (2, _OF_TWO)) for name in names.split()},
    **dict.fromkeys((np.linalg.norm, np.linalg.inv, np.linalg.det, np.linalg.cholesky, np.fft.fft), 1),
    **dict.fromkeys((np.linalg.solve, np.ndarray.dot, np.ufunc.reduce, *_OPERATORS), 2),
    **dict.fromkeys((np.where, np.interp, np.ufunc.outer, np.ufunc.reduceat), 3),
    **{getattr(np.random.Generator, name): 3 for name in ("normal", "uniform", "multinomial", "multivariate_normal")},
    np.random.Generator.dirichlet: 2,
    np.ix_: _DEEPEST,
    np.meshgrid: _DEEPEST,
}


def leading(function: Any) -> int:
    return function.nin if type(function) is np.ufunc else isinstance(function, Hashable) and _LEADING.get(function, 0)


def are_rows(value: Value) -> bool:
    return isinstance(value, Tuple | List) or (isinstance(value, Made) and value.maker is range)


def call_on_arrays(
    function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> tuple[Any, list[Value], dict[str, Value]]:
    """The same call without rows. An operator becomes its ufunc, as NumPy's short cuts are for arrays alone."""
    count, weights = leading(function), {name: value for name, value in kwargs.items() if name == "weights"}
    asked = args[: 1 if count and function in IN_PLACE.values() else count]
    is_numpys = count and (function not in _OPERATORS or any(isinstance(each, Array) for each in asked))
    if not (is_numpys and any(map(are_rows, (*args[:count], *weights.values()))) and here().may_assume()):
        raise UnsupportedError("these arguments")
    given = [*map(as_array, args[:count]), *args[count:]]
    return UFUNCS.get(function, function), given, {**kwargs, **{name: as_array(each) for name, each in weights.items()}}


def as_array(value: Value) -> Value:
    """If it is rows."""
    if isinstance(value, Made) and value.maker is range:
        require(natively(len, value).value > 0)  # type: ignore[attr-defined]
        return natively(np.arange, *value.items).computed()
    return from_rows(value) if isinstance(value, Tuple | List) else value


@does(np.array, np.asarray)
def _of_range(steps: Made, /) -> Value:
    if steps.maker is not range:
        raise UnsupportedError("an array of these items")
    return as_array(steps)


@does(np.fromiter)
def _from_numbers(items: Tuple | List, /, dtype: Value) -> Value:
    if (array := from_rows(items, dtype)).ndim > 1:
        raise UnsupportedError("an array of these items")
    return array


@does(np.array, np.asarray)
def from_rows(rows: Tuple | List, /, dtype: Value | None = None) -> Array:
    """A list that is written out in the call arrives as a tuple."""
    places = list(_places(rows, _DEEPEST))
    kind = kind_named(dtype) if dtype else kind_for([each for options in places for each in options])
    certain = [options[0] for options in places if len(options) == 1]
    is_sure = dtype or (certain and kind == kind_for(certain))
    layouts.require_room(shape := _shape_of(rows))
    filler = _Filler(new_array(np.dtype(kind.cls), shape), Slot(TRUE if is_sure else FALSE))
    filler.put(rows, NULL, 0)
    require(TRUE if is_sure else filler.has_widest.get())
    return filler.array


def kind_for(kinds: Sequence[Scalar]) -> Scalar:
    """That of an array of such numbers."""
    return KINDS[np.result_type(*(np.dtype(each.cls) for each in kinds)).type]


def _places(rows: Value, depth: int) -> Iterator[list[Scalar]]:
    """For each place that holds numbers, the kinds that they may have."""
    inner = rows.items if isinstance(rows, Tuple) else (rows.items.kind,) if isinstance(rows, List) else ()
    kinds = [each.element if isinstance(each, Array) else each for each in rows.options]
    if inner and depth and rows.cls is not deque:
        for each in inner:
            yield from _places(each, depth - 1)
    elif kinds and all(isinstance(each, Scalar) and each.dtype is not WIDE for each in kinds):
        yield [each for each in kinds if isinstance(each, Scalar)]
    else:
        raise UnsupportedError("an array of these items")


def _shape_of(rows: Value) -> Shape:
    """As its first items have it."""
    if isinstance(rows, List):
        require(rows.length > 0)
        return rows.length, *_shape_of(rows.read(NULL))
    if isinstance(rows, Tuple):
        return rows.length, *_shape_of(rows.items[0])
    lengths = split(rows, lambda each: Tuple(tuple(map(number, each.shape if isinstance(each, Array) else ()))))
    if not isinstance(lengths, Tuple):
        raise UnsupportedError("an array of these items")
    return tuple(map(as_index, lengths.items))


class _Filler:
    def __init__(self, array: Array, has_widest: Slot) -> None:
        self.array, self.has_widest = array, has_widest  # if the items were all narrower, so would the array be

    def put(self, item: Value, offset: UOp, axis: int) -> None:
        array, shape = self.array, self.array.shape[axis:]
        if isinstance(item, Tuple | List) and shape:
            require(equal(item.length, shape[0]))
            for index, each in _numbered(item):
                self.put(each, offset + index * array.strides[axis], axis + 1)
        elif isinstance(item, Array) and item.ndim == len(shape):
            require(all_of(*map(equal, item.shape, shape)))
            filling.fill(array.view(offset, shape, array.strides[axis:]), self.converted(item))
        elif shape and isinstance(item, Mixed):
            split(item, lambda option: self.put(option, offset, axis) or NONE)  # type: ignore[func-returns-value]
        elif not shape and all(isinstance(each, Scalar) for each in item.options):
            array.write(offset, split(item, self.converted).components)  # type: ignore[attr-defined]
        else:
            raise UnsupportedError("an array of these items")

    def converted(self, item: Any) -> Any:
        if layouts.kind_of(item).family == self.array.element.family:
            self.has_widest.set(TRUE)
        return composing.cast(item, self.array.element)


def _numbered(rows: Tuple | List) -> Iterator[tuple[code.Int, Value]]:
    """The code that is written for an item runs for it, or for all the items of a list."""
    if isinstance(rows, Tuple):
        yield from enumerate(rows.items)
    else:
        here().checks.settle()
        with code.counting(length := rows.length) as index:
            yield index, rows.read(index)
            here().checks.settle()
        here().spend(length)
