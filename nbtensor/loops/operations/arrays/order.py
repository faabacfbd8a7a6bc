"""Operations that rest on the order of an array's values."""

from __future__ import annotations

import bisect
import operator

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, TRUE, Slot, all_of, choose, routine, unsigned, when, word
from nbtensor.loops.operations.arrays import filling
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import ELEMENTS, Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import Number, number
from nbtensor.loops.values.text import Text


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


@does(np.median)
def _median(a: Array | Formula, /) -> Value:
    if a.dtype != np.float64:
        raise UnsupportedError("median")
    require(((size := a.size) > 0) & (size < 1 << 39))
    copy = filling.aside(a)
    require(_is_tame(copy.data, size))
    here().spend(size * 8)
    return number(_middle(copy.data, size), TRUE)


def _at(data: UOp, index: UOp) -> UOp:
    return code.load(DOUBLE, data, index * 8, ELEMENTS)


@routine("apart")
def _is_tame(data: UOp, size: UOp) -> UOp:
    result = Slot(TRUE)
    with code.counting(size) as index:
        result.set(result.get() & (abs(_at(data, index)) < 1e300))
    return result.get()


@routine("apart")
def _middle(data: UOp, size: UOp) -> UOp:
    """Narrows in on the upper middle by partitions, which are free of branches."""
    low, high, wanted, chance = Slot(0), Slot(size), size >> 1, Slot(size)

    def to_front(relation: object, pivot: UOp) -> UOp:
        end = Slot(low.get())
        with code.counting(high.get(), low.get()) as index:
            value, at = _at(data, index), end.get()
            code.store(_at(data, at), data, index * 8, ELEMENTS)
            code.store(value, data, at * 8, ELEMENTS)
            end.set(at + word(value < pivot if relation is operator.lt else value <= pivot))
        return end.get()

    with code.block(repeats=True) as narrowing:
        chance.set(chance.get() * 6364136223846793005 + 1)
        pivot = _at(data, low.get() + word((unsigned(chance.get()) >> 40) * unsigned(high.get() - low.get()) >> 24))
        smaller = to_front(operator.lt, pivot)
        with when(smaller.eq(low.get())):  # only then can equal values stop the progress
            low.set(to_front(operator.le, pivot))
            code.jump(narrowing, wanted < low.get())
        high.set(choose(wanted < smaller, smaller, high.get()))
        low.set(choose(wanted < smaller, low.get(), low.get().maximum(smaller)))
    upper, lower = _at(data, wanted), Slot(_at(data, code.NULL))
    with code.counting(wanted) as index:
        lower.set(choose(_at(data, index) > lower.get(), _at(data, index), lower.get()))
    return choose((size & 1).eq(0), (lower.get() + upper) / 2, upper) + 0.0
