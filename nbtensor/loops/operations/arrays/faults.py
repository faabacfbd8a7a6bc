"""Floating-point faults of array work, which the processor's flags show. Python then does the work again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nbtensor import system
from nbtensor.ir import DType, UOp, dtypes
from nbtensor.loops import checks, code, threads
from nbtensor.loops.code import FALSE, INT, NULL, TRUE, Slot, Word, all_of, not_, routine, when, word
from nbtensor.loops.operations.arrays.layouts import long_axes
from nbtensor.loops.scope import here
from nbtensor.loops.values.arrays import ELEMENTS, Array

RAISES = Word("raises")  # set if a fault would do more than warn, so that it must come before any store
_ALL = UOp.const(sum(system.FAULT_FLAGS), INT)
_SMALL_RESULT, _SMALL_WORK = 64, 4096  # elements


@contextmanager
def watched(
    may_fault: bool = True,
    shown_by: Array | None = None,
    work: UOp = NULL,
    *,
    may_mute: bool = True,
    is_fused: bool = False,
    undo: Callable[[], None] | None = None,
) -> Iterator[None]:
    """The work must be harmless to do again, once it has been undone.

    An array shows its faults if each would leave an infinity or a NaN there. If the array and the work are small,
    looking at it is quicker than looking at the flags, and only if it holds such a value is the work done again.
    """
    here().checks.settle()
    here().note_array_work()
    if not may_fault:
        yield
        return
    row, muted = _as_row(shown_by) if shown_by else None, checks.flags()
    if is_fused:
        here().note_fused(muted)
    is_small = all_of(row[2] <= _SMALL_RESULT, work <= _SMALL_WORK) if row else FALSE
    goes_by_values = Slot(is_small)
    with when(not_(is_small)):
        clear()
    with code.block(repeats=bool(is_small.highest)) as done:  # at most twice: by the values, and then by the flags
        yield
        if row and is_small.highest:
            with when(goes_by_values.get()):
                code.jump(done, _are_finite(*row))
        is_heard = _is_heard(muted, goes_by_values.get()) if may_mute else _raised().ne(0)
        code.jump(done, not_(goes_by_values.get() | is_heard))
        if undo:
            undo()
        here().leave_if(is_heard)
        goes_by_values.set(FALSE)


def _as_row(array: Array) -> tuple[DType, UOp, UOp, UOp] | None:
    """The type, address, count and step of its floats, if they are evenly spaced."""
    long, dtype = long_axes(array.shape), array.element.dtype
    if dtype.is_float and array.is_gapless:
        return (
            dtype,
            array.data,
            code.times(array.size, word(array.dtype.itemsize // dtype.itemsize)),
            word(dtype.itemsize),
        )
    return (
        (dtype, array.data, array.size, array.strides[long[0]]) if array.dtype.kind == "f" and len(long) == 1 else None
    )


def _are_finite(dtype: DType, data: UOp, count: UOp, step: UOp) -> UOp:
    if code.fixed(count) == 1:
        return code.is_finite(code.load(dtype, data, 0, ELEMENTS))
    return _is_all_finite(dtype, data, count, code.fixed(step) or step)


@routine("apart", lambda *_: TRUE)
def _is_all_finite(dtype: DType, data: UOp, count: UOp, step: code.Int) -> UOp:
    bits = dtypes.of(f"int{dtype.bits}")
    found = Slot(UOp.const(0, bits))
    with code.counting(count) as index:
        value = code.load(dtype, data, index * step, ELEMENTS)
        found.set(found.get() | (value - value).bitcast(bits))
    return found.get().eq(0)


def has_any() -> UOp:
    return code.call(INT, "fetestexcept", _ALL).ne(0)


def _raised() -> UOp:
    return code.call(INT, "fetestexcept", _ALL) | threads.RAISED.get().cast(INT)


@routine("apart", code.nothing)
def clear() -> None:
    threads.RAISED.set(0)
    with when(has_any(), is_rare=True):  # testing is much faster than clearing
        code.call(INT, "feclearexcept", _ALL)


@routine("apart", lambda *_: TRUE)
def _is_heard(muted: UOp, is_stale: UOp) -> UOp:
    """Flags that may be older than the work are only cleared."""
    result = Slot(FALSE)
    with when(is_stale, is_rare=True):
        clear()
    with when((raised := _raised()).ne(0), is_rare=True):
        for index, flag in enumerate(system.FAULT_FLAGS):
            result.set(result.get() | checks.is_heard(muted + index, (raised & flag).ne(0)))
    return result.get()
