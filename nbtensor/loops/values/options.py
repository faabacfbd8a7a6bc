"""Paths that part by the option that a value holds, and meet again with one value."""

from __future__ import annotations

from collections.abc import Callable

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import FALSE, TRUE, Slot, when
from nbtensor.loops.scope import UnreachedError, here
from nbtensor.loops.values.base import Mixed, Register, Value, join


class Merge:
    """The value that whichever of several paths ran has given."""

    def __init__(self) -> None:
        self.register, self.values = Register(), list[Value]()

    def put(self, value: Value) -> None:
        self.register.set(value)
        self.values.append(value)

    def get(self) -> Value:
        if not self.values:
            raise UnreachedError
        return self.values[0] if len(self.values) == 1 else self.register.get(join(*self.values))


def split(value: Value, work: Callable[[Value], Value], *, keeps_operands: bool = False) -> Value:
    """Does the work for whichever option the value holds. Only that arm exits, if Python must do it.

    The formulas among the operation's operands are computed first, unless the work sees to them.
    """
    if not isinstance(value, Mixed):
        return work(value)
    here().compute_waiting(all_of_them=not keeps_operands)
    here().checks.settle()
    here().note_test(value.tag)
    result = Merge()
    with code.block() as done:
        for option in value.among:
            with when(TRUE if option is value.among[-1] else value.holds(option)), here().arm():
                given = work(option).computed()
                here().checks.settle()
                result.put(given)
                code.jump(done)
    if not value.among:
        here().leave_if(TRUE)
    return result.get()


def ask(value: Value, question: Callable[[Value], UOp]) -> UOp:
    """The answer for whichever option the value holds. It must not exit."""
    if not isinstance(value, Mixed):
        return question(value)
    result = None
    for option in value.among:
        with when(value.holds(option)):
            answer = question(option)
            result = result or Slot(answer.dtype)
            result.set(answer)
    return result.get() if result else FALSE
