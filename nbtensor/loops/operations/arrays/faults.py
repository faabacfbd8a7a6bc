"""Floating-point faults of array work, which the processor's flags show. The work must be harmless to do again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nbtensor import system
from nbtensor.ir import UOp
from nbtensor.loops import checks, code
from nbtensor.loops.code import FALSE, INT, TRUE, Slot, Word, routine, when
from nbtensor.loops.scope import here

RAISES = Word("raises")  # set if a fault would do more than warn, so that it must come before any store
_ALL = UOp.const(sum(system.FAULT_FLAGS), INT)


@contextmanager
def watched(*, may_mute: bool = True) -> Iterator[None]:
    here().checks.settle()
    here().note_array_work()
    clear()
    yield
    with when((raised := code.call(INT, "fetestexcept", _ALL)).ne(0), is_rare=True):
        here().leave_if(_is_heard(checks.flags(), raised) if may_mute else TRUE)


def has_any() -> UOp:
    return code.call(INT, "fetestexcept", _ALL).ne(0)


@routine("apart", code.nothing)
def clear() -> None:
    with when(code.call(INT, "fetestexcept", _ALL).ne(0), is_rare=True):  # testing is much faster than clearing
        code.call(INT, "feclearexcept", _ALL)


@routine("cold", lambda *_: TRUE)
def _is_heard(muted: UOp, raised: UOp) -> UOp:
    result = Slot(FALSE)
    for index, flag in enumerate(system.FAULT_FLAGS):
        result.set(result.get() | checks.is_heard(muted + index, (raised & flag).ne(0)))
    return result.get()
