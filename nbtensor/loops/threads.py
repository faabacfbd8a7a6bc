"""Spreads the parts of one piece of native work over the thread pool.

A task is a routine of a block's address, the number of its part, and how many parts there are. The caller may have
Python's lock, so a task must not touch Python, and must not write to the context.
"""

from __future__ import annotations

from collections.abc import Callable

from nbtensor import system
from nbtensor.backends.cpu.borrowing import lender
from nbtensor.backends.cpu.pool import MOST_THREADS, pool
from nbtensor.ir import Ops, UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import INT, NULL, WORD, Slot, Word, when, word
from nbtensor.loops.routines import a_word, nothing, routine

RAISED = Word("raised")  # the fault flags that were taken from the threads, and so are not up in the processor
WORK_FOR_A_THREAD = 25_000  # in tenths of a nanosecond, for each that joins the caller
_WORK_IN_A_PART = 200_000  # a thread with more has several parts, which others can take over
_MOST_PARTS = 8  # for each thread
MOST_USED = Word("most threads used")
SHAREABLE_WORK = Word("shareable work")  # since Python last looked
IS_ALONE = Word("is alone")  # only large work is to be shared for now
BY_BLAS = Word("by BLAS")  # set once it has had work that it shares among threads of its own
_LARGE = 4_000_000  # work that is always shared
_SPREAD, _THREADS, _LENDER, _LENT = _STAFF = Word("spread"), Word("threads"), Word("lender"), Word("lent")


def run(task: UOp, block: UOp, work: UOp, parts: code.Int = 0) -> None:
    """With no number of parts, it chooses one that suits the work."""
    run_parts(task, block, work, word(parts))


@routine("glue", nothing)
def run_parts(task: UOp, block: UOp, work: UOp, wanted_parts: UOp) -> None:
    with code.block() as done:
        with when(is_enough := work >= WORK_FOR_A_THREAD):
            SHAREABLE_WORK.set(SHAREABLE_WORK.get() + work)
        with when((work >= _LARGE) | (is_enough & IS_ALONE.get().eq(0))):
            with when(_THREADS.get().eq(0), is_rare=True):
                _THREADS.set(1)
                ask(_staff, *_STAFF)
            with when((threads := _THREADS.get().minimum(work.alu(Ops.IDIV, word(WORK_FOR_A_THREAD)) + 1)) > 1):
                each = work.alu(Ops.IDIV, threads * _WORK_IN_A_PART).maximum(1).minimum(_MOST_PARTS)
                parts = code.choose(wanted_parts > 0, wanted_parts, threads * each)
                given = code.stacked(task, code.module().writer.context, block, parts)
                used, whose = _borrowed_if_awake(threads.minimum(parts))
                flags = code.call(WORD, _SPREAD.get(), given, used, sum(system.FAULT_FLAGS), whose)
                MOST_USED.set(MOST_USED.get().maximum(used))
                RAISED.set(RAISED.get() | flags)
                code.jump(done)
        with code.counting(parts := wanted_parts.maximum(1)) as part:
            code.call_own([], task, block, part, parts)


def _borrowed_if_awake(wanted: UOp) -> tuple[UOp, UOp]:
    """How many threads to use, and their lender. A task must give BLAS no work that it would share."""
    used, whose = Slot(wanted), Slot(NULL)
    with when(BY_BLAS.get().ne(0) & _LENDER.get().ne(0)):
        lent = word(code.load(INT, _LENT.get(), 0, "lent"))
        with when(lent > 1):
            used.set(wanted.minimum(lent))
            whose.set(_LENDER.get())
    return used.get(), whose.get()


def _staff() -> tuple[int, ...]:
    return pool().spread, pool().staffed(MOST_THREADS), *lender()


@routine("cold", nothing)
def ask(function: Callable[[], tuple[int, ...]], *words: Word) -> None:
    """Gives the words what Python answers. If it is interrupted, they stay as they were."""
    with cpython.locked(), when((answer := cpython.call_for_memory(function)).ne(0)):
        for index, each in enumerate(words):
            each.set(cpython.api("PyLong_AsLongLong", cpython.tuple_item(answer, index)))
        cpython.decref(answer)


def share(length: UOp, part: UOp, parts: UOp, unit: int = 1) -> tuple[UOp, UOp]:
    """Where a part starts, which is a multiple of the unit, and how long it is. The unit is a power of two."""
    first, count = Slot(NULL), Slot(length)
    with when(parts > 1, is_rare=True):
        start, stop = (_border(length, each, parts, word(unit)) for each in (part, part + 1))
        first.set(start)
        count.set(stop - start)
    return first.get(), count.get()


@routine("apart", a_word)
def _border(length: UOp, part: UOp, parts: UOp, unit: UOp) -> UOp:
    return code.choose(part < parts, (length * part).alu(Ops.IDIV, parts) & -unit, length)
