"""Operations that rest on the order of an array's values."""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from nbtensor.ir import DType, UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import DOUBLE, TRUE, Slot, all_of, choose, unsigned, when, word
from nbtensor.loops.operations.arrays import composing, filling, layouts
from nbtensor.loops.operations.arrays.elementwise import applied, require_of_all
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.arrays.sweeps import Walk, sweep
from nbtensor.loops.operations.promotion import converted
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import ELEMENTS, Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import KINDS, Number, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Tuple

_MOST_IN_A_NETWORK = 25
_NEAR = 6
_CHECKED_FOR_A_KEY, _CHECKED_ANYWAY = 500, 1 << 20  # elements; seeing that more are sorted would take too long


@does(np.searchsorted, np.ndarray.searchsorted)
def _search(a: Array, v: Number, side: Text | None = None) -> Value:
    which = side.literal if side else "left"
    if a.ndim > 1 or a.element.dtype.bits < 64 or which not in ("left", "right"):
        raise UnsupportedError("searchsorted")
    require(all_of(v.value.eq(v.value), a.shape[0] > 0))
    last = a.read((a.shape[0] - 1) * a.strides[0]).components[0]
    require(last.eq(last))
    found = natively(bisect.bisect_left if which == "left" else bisect.bisect_right, a, v.whose(TRUE))
    assert isinstance(found, Number)
    return found.whose(TRUE)


@dataclass(frozen=True)
class _Bisection:
    """For each key of a row, in the sorted vector whose address, length and stride are given. It is not empty.

    Keys often rise, so each is first looked for just after the last.
    """

    dtype: DType
    is_right: bool

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (target, keys), (data, length, stride) = walks, given
        items, place, earlier = Walk(data, stride), Slot(0), Slot(UOp.const(self.dtype.limits[0], self.dtype))
        with code.counting(count) as index:
            key, first = code.load(self.dtype, keys.data, index * keys.step, ELEMENTS), place.get()
            is_before, is_near = partial(_is_before, items, key, self.is_right), Slot(code.FALSE)
            with when(~is_before((first + _NEAR).minimum(length - 1)).cast(code.BOOL) & (key >= earlier.get())):
                is_near.set(TRUE)
                place.set(first + sum(is_before((first + step).minimum(length - 1)) for step in range(_NEAR)))
            with when(~is_near.get()):
                place.set(place_among(items, length, key, self.is_right))
            earlier.set(key)
            code.store(place.get(), target.data, index * target.step, "positions")


def _is_before(items: Walk, key: UOp, is_right: bool, at: UOp) -> UOp:
    item = code.load(key.dtype, items.data, at * items.step, ELEMENTS)
    return word(~(key < item if is_right else key <= item))  # a NaN comes last


def place_among(items: Walk, length: UOp, key: UOp, is_right: bool) -> UOp:
    is_before = partial(_is_before, items, key, is_right)
    low, left = Slot(0), Slot(length)
    with code.block(repeats=True) as halving:
        code.jump(halving, left.get() < 2)
        low.set(low.get() + (-is_before(low.get() + (half := left.get() >> 1) - 1) & half))
        left.set(left.get() - half)
    return low.get() + is_before(low.get())


@does(np.searchsorted, np.ndarray.searchsorted)
def _search_all(a: Array | Formula, v: Array | Formula, side: Text | None = None) -> Value:
    """What NumPy finds in a vector that is not sorted depends on its version."""
    which, kind = side.literal if side else "left", KINDS[np.result_type(a.dtype, v.dtype).type]
    if a.ndim > 1 or not isinstance(kind, Number) or kind.dtype.is_bool or which not in ("left", "right"):
        raise UnsupportedError("searchsorted")
    table, keys = (filling.in_memory(composing.cast_array(each, kind)) for each in (a, v))
    require(((length := table.shape[0]) > 1) & (length < keys.size * _CHECKED_FOR_A_KEY + _CHECKED_ANYWAY))
    require_of_all(operator.le, table.part_of(0, 0, length - 1), table.part_of(0, 1, length - 1))
    row, given = _Bisection(kind.dtype, which == "right"), (table.data, length, table.strides[0])
    return filling.deferred(
        KINDS[np.int64], v.shape, lambda target: sweep(row, v.shape, target.axes, [target, keys], given, cost=150)
    )


@dataclass(frozen=True)
class _Sorting:
    """For each element of a row, along a contiguous axis. It is given its length, and where to note a failure."""

    dtype: DType
    name: str

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        length, failure = given
        with code.counting(count) as index:
            starts = [each.data + index * each.step for each in walks]
            with code.counting(length if len(starts) > 1 else 0) as at:
                code.store(at, starts[0], at * 8, "positions")
            with when(cpython.array_function(self.dtype.numpy, self.name, *starts[::-1], length).ne(0), is_rare=True):
                code.store(1, failure, 0, "stack")


@does(np.sort, np.argsort, np.ndarray.argsort)
def _sort(function: Any, a: Array | Formula, /, axis: Number | None = None, kind: Text | None = None) -> Formula:
    (along,), is_plain = axes_of(axis or number(-1), a.ndim), a.ndim == 1 or a.order == c_order(a.ndim)
    if is_plain and along < a.ndim - 1:
        found = _sort(function, filling.aside(_swapped(filling.in_memory(a), along)), None, kind)
        return composing.joined(filling.unchanged, found.element, [_swapped(filling.in_memory(found), along)])
    if not is_plain or a.dtype.kind not in "iuf" or (kind and kind.literal not in ("stable", "mergesort")):
        raise UnsupportedError("this sort")
    is_indirect, name = function is not np.sort, "stable " * bool(kind) + function.__name__

    def job(target: Array) -> None:
        if is_indirect:
            arrays = [target, a if isinstance(a, Array) and a.gapless else filling.aside(a)]
        else:
            filling.fill((arrays := [target])[0], a)
        starts, failure = [each.permuted(range(a.ndim - 1) or [None]) for each in arrays], code.stacked(0)
        row, length = _Sorting(a.element.dtype, name), a.shape[-1]
        sweep(row, starts[0].shape, c_order(starts[0].ndim), starts, (length, failure), cost=length * 100)
        require(code.load(code.WORD, failure, 0, "stack").eq(0))

    require(a.size > 0)
    return filling.deferred(KINDS[np.int64] if is_indirect else a.element, a.shape, job)


def _swapped(a: Array, axis: int) -> Array:
    """With the last one."""
    return a.permuted([{axis: a.ndim - 1, a.ndim - 1: axis}.get(each, each) for each in range(a.ndim)])


def _tame_copy(a: Array | Formula) -> Array:
    if a.dtype != np.float64:
        raise UnsupportedError("the order of this type")
    require(((size := a.size) > 0) & (size < 1 << 39))
    require(_is_tame((copy := filling.aside(a)).data, size))
    here().spend(size)
    return copy


@does(np.median)
def _median(a: Array | Formula, /) -> Value:
    copy = _tame_copy(composing.cast_array(a, KINDS[np.float64]) if a.dtype.kind in "iu" else a)
    lower, upper = _neighbours(copy.data, copy.size, copy.size >> 1)
    return number(choose((copy.size & 1).eq(0), (lower + upper) / 2, upper) + 0.0, TRUE)


@does(np.median)
def _short_medians(a: Array | Formula, /, axis: Number | Tuple) -> Value:
    """By a network of comparisons, through which a NaN spreads."""
    axes, order = axes_of(axis, a.ndim), layouts.order_of(a)
    kept, count = [each for each in order if each not in axes], math.prod(a.shape[each].highest for each in axes)
    is_short = all(code.fixed(a.shape[each]) for each in axes) and count <= _MOST_IN_A_NETWORK
    if not (is_short and kept and kept == sorted(kept)) or a.dtype.kind not in "iuf":
        raise UnsupportedError("this median")
    kind = a.element if a.dtype.kind == "f" else KINDS[np.float64]
    parts = composing.parts_along(composing.cast_array(filling.in_memory(a), kind), axes, False)
    shape = tuple(a.shape[each] for each in kept)
    lower, upper = (
        filling.Elementwise(kind, shape, c_order(len(kept)), _of_rank(rank), (*parts,), False)
        for rank in ((len(parts) - 1) // 2, len(parts) // 2)
    )
    return upper if len(parts) % 2 else applied(np.divide, [applied(np.add, [lower, upper]), number(2)])


@cache
def _of_rank(rank: int) -> Callable[..., UOp]:
    def chosen(*values: UOp) -> UOp:
        rising = [*values]
        for low, high in _exchanges(len(values)):  # only those that lead to the rank are compiled
            rising[low], rising[high] = rising[low].minimum(rising[high]), rising[low].maximum(rising[high])
        return rising[rank] + 0.0  # NumPy takes a mean, which starts from zero

    return chosen


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's network, which merges sorted runs of 1, 2, 4 and so on."""
    for level in range((count - 1).bit_length()):
        for gap in (1 << each for each in range(level, -1, -1)):
            for low in range(gap % (1 << level), count - gap):
                is_in_one_merge = low >> level + 1 == low + gap >> level + 1
                if is_in_one_merge and bool(low & gap) == (gap < 1 << level):
                    yield low, low + gap


@does(np.quantile, np.percentile)
def _quantile(function: Any, a: Array | Formula, q: Number, /) -> Value:
    if q.dtype not in (DOUBLE, code.WORD):
        raise UnsupportedError("this quantile")
    share = converted(q, DOUBLE) / (100 if function is np.percentile else 1)
    place = (a.size - 1).cast(DOUBLE) * share
    require((share > 0) & (place < (a.size - 1).cast(DOUBLE)))
    copy, weight = _tame_copy(a), place - place.math("floor")
    lower, upper = _neighbours(copy.data, copy.size, word(place) + 1)
    found = choose(weight < 0.5, lower + (upper - lower) * weight, upper - (upper - lower) * (1 - weight))
    return number(found, TRUE)


def _at(data: UOp, index: UOp) -> UOp:
    return code.load(DOUBLE, data, index * 8, ELEMENTS)


@routine("apart")
def _is_tame(data: UOp, size: UOp) -> UOp:
    result = Slot(TRUE)
    with code.counting(size) as index:
        result.set(result.get() & (abs(_at(data, index)) < 1e300))
    return result.get()


@routine("apart")
def _neighbours(data: UOp, size: UOp, wanted: UOp) -> tuple[UOp, UOp]:
    """The value before that of a rank, and that one. It keeps those on one side of a pivot, with no branch for each."""
    count, rank, chance, dropped = Slot(size), Slot(wanted), Slot(size), Slot(UOp.const(-np.inf, DOUBLE))

    def picked() -> UOp:
        chance.set(chance.get() * 6364136223846793005 + 1)
        return _at(data, word((unsigned(chance.get()) >> 40) * unsigned(count.get()) >> 24))

    with code.block(repeats=True) as narrowing:
        first, second, third = picked(), picked(), picked()
        pivot = Slot(_larger(_smaller(first, second), _smaller(_larger(first, second), third)))
        smaller, not_larger, middle = Slot(0), Slot(0), pivot.get()
        with code.counting(count.get()) as index:
            smaller.set(smaller.get() + word(_at(data, index) < middle))
            not_larger.set(not_larger.get() + word(_at(data, index) <= middle))
        is_below = rank.get() < smaller.get()
        code.jump(narrowing, ~is_below & (rank.get() < not_larger.get()))
        dropped.set(choose(is_below, dropped.get(), middle))
        rank.set(rank.get() - choose(is_below, 0, not_larger.get()))
        end, sign = Slot(0), choose(is_below, UOp.const(1, DOUBLE), -1)
        with code.counting(count.get()) as index:
            code.store(value := _at(data, index), data, end.get() * 8, ELEMENTS)
            end.set(end.get() + word(value * sign < middle * sign))
        count.set(end.get())
    upper = pivot.get()
    with code.counting(count.get()) as index:
        dropped.set(choose(_at(data, index) < upper, _larger(_at(data, index), dropped.get()), dropped.get()))
    return choose(rank.get() > smaller.get(), upper, dropped.get()), upper


def _larger(first: UOp, second: UOp) -> UOp:
    """Of numbers that are not NaN."""
    return choose(first > second, first, second)


def _smaller(first: UOp, second: UOp) -> UOp:
    return choose(first < second, first, second)
