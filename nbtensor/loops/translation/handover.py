"""What native code does when it stops: it tells Python where, and gives it the variables."""

from __future__ import annotations

from typing import Protocol

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import INT, TRUE, Slot, Word, when
from nbtensor.loops.cpython import FUEL, GARBAGE_LIMIT
from nbtensor.loops.definitions import Definition
from nbtensor.loops.routines import a_word, nothing, routine
from nbtensor.loops.translation.temporaries import Temporaries
from nbtensor.loops.translation.variables import Variables
from nbtensor.loops.values import allocation, heap
from nbtensor.loops.values.base import Value, box

FRAMES = Word("frames")  # a list that gains, for each function that exits, its point, waiting values and variables
POLL = Word("poll")  # a function that lets signals and other threads in, and says whether to exit
_WAITING = Word("waiting")
FIRST_POINT = Word("first point")  # one more than the number of that at which the user's code began to leave
# In a task, which must not touch Python: where the loop's shadow is to be copied, its point, and the fuel in store
SAVED, POINT, TANKS = Word("saved"), Word("point"), Word("tanks")
FULL_TANK = 1 << 16


class Leaving(Protocol):
    """One native function."""

    definition: Definition
    variables: Variables
    temporaries: Temporaries

    @property
    def is_finished_by_python(self) -> bool: ...


@routine("cold", a_word)
def boxed_together(*values: Value) -> UOp:
    return cpython.new_tuple(*map(box, values))


@routine("cold", nothing)
def note_waiting(*values: Value) -> None:
    with when(SAVED.get().eq(0)):
        _WAITING.set(cpython.new_tuple(*map(box, values)))


@routine("cold", nothing)
def leave(frame: Leaving, address: UOp, point: UOp) -> None:
    is_saved = SAVED.get().ne(0) if frame.definition.loop else code.FALSE
    with when(code.not_(is_saved)):
        hand_over(frame, address, point)
    with when(is_saved):
        POINT.set(point)
        heap.copy(SAVED.get(), address, code.word(frame.variables.shadow.size))


@routine("cold", nothing)
def hand_over(frame: Leaving, address: UOp, point: UOp) -> None:
    shadow = frame.variables.shadow
    values = [shadow.read(address, name, kind) for name, kind in frame.variables.ever.items()]
    if frame.is_finished_by_python:
        with when(SAVED.get().eq(0)):
            _add_frame(point, cpython.new_tuple(*map(box, values)))
    for value in values:
        allocation.release(value)
    frame.temporaries.release_all(address)


@routine("cold")
def _add_frame(point: UOp, variables: UOp) -> None:
    with when(_WAITING.get().eq(0)):
        _WAITING.set(cpython.new_tuple())
    frame = cpython.new_tuple(cpython.new_int(point), _WAITING.get(), variables)
    _WAITING.set(0)
    cpython.api("PyList_Append", FRAMES.get(), frame, result=INT)
    cpython.decref(frame)


@routine("cold", lambda: TRUE)
def must_exit() -> UOp:
    FUEL.set(FULL_TANK)
    TANKS.set(tanks := TANKS.get() - 1)
    result = Slot(tanks < 0)
    with when(SAVED.get().eq(0)):
        cpython.decref(answer := cpython.call_python(POLL.get()))
        with when(answer.eq(0)):
            cpython.save_error()
        result.set(answer.ne(cpython.held(False)) | (cpython.GARBAGE.get() > GARBAGE_LIMIT.get() * 4))
    return result.get()
