"""Indices and slices along one axis, as Python reads them."""

from __future__ import annotations

from collections.abc import Callable

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import LENGTHS, Slot, all_of, choose, equal, not_, unsigned, word
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.scope import UnsupportedError, here, require, require_or_raise
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.numbers import Number, number
from nbtensor.loops.values.options import split
from nbtensor.loops.values.tuples import Made


def is_slice(value: Value) -> bool:
    return isinstance(value, Made) and value.maker is slice


def is_of_one(key: Value) -> bool:
    """Whether it is written as `i:i + 1`, `:1` or `-1:`."""
    if (
        not isinstance(key, Made)
        or key.items[2] != NONE
        or not all(isinstance(each, Number) or each == NONE for each in key.items)
    ):
        return False
    start, stop = (each.value if isinstance(each, Number) else word(0) for each in key.items[:2])
    return start.dtype is stop.dtype and (stop is start + 1 or code.fixed(stop - start) == 1)


def checked(index: UOp, length: UOp) -> UOp:
    """Counted from the start, and in range."""
    known = code.module().writer.checked
    if (index, length) not in known:
        ahead = here().checked_ahead(index, length)
        known[index, length] = _checked_here(index, length) if ahead is None else ahead
    return known[index, length]


def _checked_here(index: UOp, length: UOp) -> UOp:
    if index.highest < 0:
        index += length
    elif index.lowest < 0:  # a branch, so that the usual index does not wait for the test
        found = Slot(index)
        with code.when(unsigned(index) >= unsigned(length), is_rare=True):
            require_or_raise(all_of(index < 0, index + length >= 0), IndexError)
            found.set(index + length)
        return code.bounded(found.get(), 0, length.highest - 1)
    require_or_raise(unsigned(index) < unsigned(length), IndexError)
    return code.bounded(index, 0, length.highest - 1)


def resolved(key: Value, length: UOp) -> tuple[UOp, UOp, UOp]:
    """The first index of a slice, how many it selects, and its step."""
    if not isinstance(key, Made) or key.maker is not slice:
        raise UnsupportedError(f"{key} as an index")
    start, stop, step = key.items[0], key.items[1], _given(key.items[2], word(1))
    require(all_of(not_(equal(step, 0)), step > -LENGTHS[1], step < LENGTHS[1]))
    step, is_back = code.bounded(step, -LENGTHS[1], LENGTHS[1]), step < 0
    lowest, highest = choose(is_back, -1, 0), choose(is_back, length - 1, length)

    def within(bound: UOp) -> UOp:
        return choose(bound < 0, (bound + length).maximum(lowest), bound.minimum(highest))

    def clamped(bound: Value, default: UOp) -> UOp:
        return default if bound == NONE else code.bounded(_given(bound, default, within), -1, length.highest)

    first, end = clamped(start, choose(is_back, highest, lowest)), clamped(stop, choose(is_back, lowest, highest))
    span, stride = choose(is_back, first - end, end - first).maximum(0), choose(is_back, -step, step)
    count = span if code.fixed(stride) == 1 else (span + stride - 1).alu(Ops.IDIV, stride.maximum(1))
    return first, length if start == stop == NONE and code.fixed(stride) == 1 else count, step


def _given(part: Value, default: UOp, change: Callable[[UOp], UOp] = word) -> UOp:
    return as_index(split(part, lambda option: number(default if option == NONE else change(as_index(option)))))
