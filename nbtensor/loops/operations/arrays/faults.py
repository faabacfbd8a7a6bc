"""Floating-point faults of array work, which the processor's flags show. Python then does the work again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nbtensor import system
from nbtensor.ir import UOp
from nbtensor.loops import checks, code, threads
from nbtensor.loops.code import FALSE, INT, TRUE, Slot, Word, routine, when
from nbtensor.loops.scope import here

RAISES = Word("raises")  # set if a fault would do more than warn, so that it must come before any store
_ALL = UOp.const(sum(system.FAULT_FLAGS), INT)


@contextmanager
def watched(may_fault: bool = True, *, may_mute: bool = True, undo: Callable[[], None] | None = None) -> Iterator[None]:
    """The work must be harmless to do again, once it has been undone."""
    here().checks.settle()
    here().note_array_work()
    if may_fault:
        clear()
    yield
    if may_fault:
        is_heard = _is_heard(checks.flags()) if may_mute else _raised().ne(0)
        if undo:
            with when(is_heard, is_rare=True):
                undo()
        here().leave_if(is_heard)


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
def _is_heard(muted: UOp) -> UOp:
    result = Slot(FALSE)
    with when((raised := _raised()).ne(0), is_rare=True):
        for index, flag in enumerate(system.FAULT_FLAGS):
            result.set(result.get() | checks.is_heard(muted + index, (raised & flag).ne(0)))
    return result.get()
