"""What values and operations may ask of the statement that is being compiled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol, TypeVar

from nbtensor.ir import UOp, dtypes
from nbtensor.loops.checks import Checks

Made = TypeVar("Made")


class UnsupportedError(Exception):
    """Python must do the statement. The message names the construct."""


class UnreachedError(Exception):
    """The code that has just been written always exits."""


class Scope(Protocol):
    checks: Checks
    width: int  # 1 if products of Python's integers are likely to pass 64 bits here, and 2 if sums are too

    def leave_if(self, condition: UOp) -> None:
        """Python does all that the statement has left to do since its last effect."""

    def raise_if(self, condition: UOp, error: type[Exception]) -> None:
        """An exit, unless a handler of this function can be reached natively."""

    def effect(self) -> None:
        """Comes before anything that must not be done twice. No exit may follow within the same operation."""

    def refuse_to_repeat(self) -> None:
        """Comes before what a strip of passes could not undo, or that would hide its faults."""

    def note_test(self, condition: UOp) -> None:
        """Comes before arms that it chooses between."""

    def element(self, array: Any, offset: UOp) -> Any:
        """Like `array.read`, but the value may still be in a register."""

    def set_element(self, array: Any, offset: UOp, components: Sequence[UOp]) -> None:
        """An effect, which a strip of passes may be able to undo."""

    def checked_ahead(self, index: UOp, length: UOp) -> UOp | None:
        """The index counted from the start, if the loop can check it for many passes at once."""

    def arm(self) -> AbstractContextManager[None]:
        """Surrounds code that runs on a condition. If Python must do that code, only this arm exits."""

    def own(self, array: UOp) -> None:
        """Takes over a reference, until the end of the statement."""

    def own_new(self, array: UOp) -> None:
        """Likewise, for one that has just been made."""

    def has_made(self, value: Any) -> bool:
        """Whether it is an array that an exit would drop, so that storing to it is no effect."""

    def is_named(self, value: Any) -> bool:
        """Whether an earlier statement of the group has given that formula or array to a variable."""

    def line(self) -> int:
        """What listings call the statement's line."""

    def own_references(self, array: UOp) -> UOp:
        """How many references to it this statement has taken over."""

    def next_scratch(self) -> int:
        """The number of a piece of scratch memory that this statement has not used."""

    def spend(self, work: UOp | int) -> None:
        """Counts toward the next look at interrupts, in units of about a nanosecond."""

    def remembered(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """One object for this place in the source, however often it is compiled."""

    def within(self, key: Hashable, work: Callable[[], Made]) -> Made:
        """Makes one place in the source count as several."""

    def compute_waiting(self, all_of_them: bool = False) -> None:
        """Computes the formulas that wait for this operation to end, or all, with its own operands."""

    def is_unconditional(self) -> bool:
        """Whether the code under way runs whenever the rest of the statement does."""

    def note_array_work(self) -> None: ...

    def note_heavy_call(self) -> None: ...

    def may_stretch(self) -> bool:
        """Whether any axis may be broadcast, and not only one whose length is fixed at one."""

    def guess(self) -> AbstractContextManager[bool]:
        """Surrounds the first of two ways to do an operation. Gives false if that has kept exiting."""

    def may_fuse(self) -> bool:
        """Once fused arithmetic has had a fault, each operation is kept apart, so that each is muted on its own."""

    def note_fused(self, muted: UOp) -> None:
        """These bytes stand for the faults of several operations."""

    def has_read_arrays(self) -> bool:
        """Whether the work that an exit would have Python do again may have read any array so far."""

    def note_narrow(self) -> None:
        """An exit from here may mean that the statement needs 128 bits."""

    def may_assume(self) -> bool:
        """Whether an operation may exit for values that Python could take in a call. Not if it has kept doing so."""

    def families_under(self, key: Any) -> Collection[Hashable]:
        """Those of the arrays that the loop's inputs have under that key."""

    def form(self, cls: type, keys: tuple[str, ...] = ()) -> Any: ...


current: ContextVar[Scope] = ContextVar("scope")
here = current.get


def require(condition: UOp) -> None:
    if not condition.lowest:
        here().leave_if(~condition if condition.highest else condition.like(True))


def require_or_raise(condition: UOp, error: type[Exception]) -> None:
    """For a condition without which Python is sure to raise that."""
    if not condition.lowest:
        here().raise_if(~condition if condition.highest else condition.like(True), error)


def leave() -> NoReturn:
    """For what is sure to raise."""
    here().leave_if(UOp.const(True, dtypes.bool_))
    raise UnreachedError


@contextmanager
def set_to(variable: ContextVar[Made], value: Made) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
