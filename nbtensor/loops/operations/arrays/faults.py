"""Floating-point faults of array work, which the processor's flags show. Python then does the work again."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nbtensor import system
from nbtensor.ir import UOp
from nbtensor.loops import checks, code, hushing, threads
from nbtensor.loops.code import INT, NULL, Slot, Word, all_of, when, word
from nbtensor.loops.operations.arrays import lanes
from nbtensor.loops.routines import a_word, nothing, routine
from nbtensor.loops.scope import here
from nbtensor.loops.values.arrays import Array

RAISES = Word("raises")  # set if a fault would do more than warn, so that it must come before any store
FAULTS = "invalid", "divide", "over"  # as NumPy calls the flags
_ALL = UOp.const(sum(system.FAULT_FLAGS), INT)
_TINY, _SHORT_WORK = 16, 4096  # elements
ONLY_ONCE = word(1 << 20)  # as much work as is never done twice
_SILENT, _STALE, _HEARD = range(3)


@contextmanager
def watched(
    work: UOp,
    may_fault: bool = True,
    shown_by: Array | None = None,
    *,
    may_mute: bool = True,
    is_fused: bool = False,
    undo: Callable[[], None] | None = None,
) -> Iterator[None]:
    """The work must be harmless to do again, once it has been undone.

    An array shows its faults if each would leave an infinity or a NaN there. Looking at a tiny one is quicker than
    looking at the flags. Those are cleared only before long work. Short work is done again if they may be older.
    """
    here().checks.settle()
    here().note_array_work()
    if not may_fault:
        yield
        return
    muted, is_short = checks.flags(), all_of(work <= _SHORT_WORK)
    ignored = sum(flag for flag, name in zip(system.FAULT_FLAGS, FAULTS, strict=True) if hushing.is_ignored(name))
    if is_fused:
        here().note_fused(muted)
    may_be_stale = code.stacked(word(is_short))  # in memory, or LLVM would write the work out twice
    if not is_short.lowest:
        _clear_unless(is_short)
    with code.block(repeats=True) as done:
        yield
        if shown_by and shown_by.dtype.kind in "fc" and 0 < math.prod(each or 0 for each in shown_by.lengths) <= _TINY:
            code.jump(done, are_finite(_floats_of(shown_by)))
        code.jump(done, (outcome := _outcome(muted, may_be_stale, may_mute, ignored * may_mute)).eq(_SILENT))
        if undo:
            undo()
        here().leave_if(outcome.eq(_HEARD))


def _floats_of(array: Array) -> list[UOp]:
    dtype = array.element.dtype
    if array.is_gapless:
        offsets = range(0, math.prod(each or 0 for each in array.lengths) * array.dtype.itemsize, dtype.itemsize)
        return [lanes.loaded(dtype, array.data, each) for each in lanes.in_vectors(offsets, dtype)]
    indices = itertools.product(*(range(length or 0) for length in array.lengths))
    places = (sum(map(code.times, map(word, index), array.strides), start=NULL) for index in indices)
    return [part for place in places for part in array.read(place).components]


def are_finite(values: Sequence[UOp]) -> UOp:
    """By their bits, which raises no flag: one more than the highest exponent reaches the sign."""
    return ~lanes.is_any_negative(lanes.magnitude(each) + (1 << np.finfo(each.dtype.numpy).nmant) for each in values)


def is_finite(element: UOp | tuple[UOp, ...]) -> UOp:
    return are_finite([element] if isinstance(element, UOp) else element)


def has_any() -> UOp:
    return code.call(INT, "fetestexcept", _ALL).ne(0)


def _raised() -> UOp:
    return code.call(INT, "fetestexcept", _ALL) | threads.RAISED.get().cast(INT)


@routine("apart", nothing)
def clear() -> None:
    threads.RAISED.set(0)
    with when(has_any(), is_rare=True):  # testing is much faster than clearing
        code.call(INT, "feclearexcept", _ALL)


@routine("apart", nothing)
def _clear_unless(is_short: UOp) -> None:
    with when(~is_short):
        clear()


@routine("apart", a_word)
def _outcome(muted: UOp, place: UOp, may_mute: bool, ignored: int) -> UOp:
    result = Slot(_SILENT)
    with when((raised := _raised()).ne(0), is_rare=True):
        may_be_stale = code.load(code.WORD, place, 0, "stack").ne(0)
        code.store(0, place, 0, "stack")
        for index, flag in enumerate(system.FAULT_FLAGS):
            is_up = (raised & (flag & ~ignored)).ne(0)
            with when(checks.is_heard(muted + index, is_up) if may_mute else is_up):
                result.set(code.choose(may_be_stale, _STALE, _HEARD))
        with when(may_be_stale):
            checks.TO_MUTE.set(0)
        clear()
    return result.get()
