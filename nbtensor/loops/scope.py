"""What values and operations may ask of the statement that is being compiled."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from nbtensor.ir import UOp

if TYPE_CHECKING:
    from nbtensor.loops.checks import Checks
    from nbtensor.loops.values.base import Value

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

    def effect(self) -> None:
        """Comes before anything that must not be done twice. No exit may follow within the same operation."""

    def repeatable_effect(self) -> None:
        """Comes before a store to an element of an array."""

    def checked_ahead(self, index: UOp, length: UOp) -> UOp | None:
        """The index counted from the start, if the loop can check it for many passes at once."""

    def arm(self) -> AbstractContextManager[None]:
        """Surrounds code that runs on a condition. If Python must do that code, only this arm exits."""

    def own(self, array: UOp) -> None:
        """Takes over a reference, until the end of the statement."""

    def spend(self, work: UOp | int) -> None:
        """Counts toward the next look at interrupts, in units of about a nanosecond."""

    def remembered(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """One object for this place in the source, however often it is compiled."""

    def within(self, key: Hashable, work: Callable[[], Made]) -> Made:
        """Makes one place in the source count as several."""

    def compute_waiting(self, all_of_them: bool = False) -> None:
        """Computes the formulas that wait for this operation to end, or all, with its own operands."""

    def note_array_work(self) -> None: ...

    def note_narrow(self) -> None:
        """An exit from here may mean that the statement needs 128 bits."""

    def form(self, cls: type, keys: tuple[str, ...] = ()) -> Any: ...

    def consume(self, consumer: str, items: Value, extra: Value) -> Value:
        """Gives the expression its value, which is what `sum` or one of its kin makes of the items."""

    def constant(self, thing: object) -> Value:
        """A Python object that never changes."""

    def fetched(self, fetch: Callable[..., Any], holder: object, *keys: Hashable) -> Value:
        """What `fetch(holder, *keys)` gives on entry."""

    def kind_of(self, things: Sequence[Any]) -> Value: ...

    def call(self, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value], instead: Any = None) -> Value:
        """Calls a function of the user's, whose result is that of the expression unless another is given."""

    def call_model(self, model: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value | None:
        """None if the model does not take such arguments, or would need Python."""

    def step(
        self, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value], kind: Value, is_final: bool = True
    ) -> Value:
        """Has Python make a call that gives the expression its value, which is probably of that kind."""


current: ContextVar[Scope] = ContextVar("scope")
here = current.get


def require(condition: UOp) -> None:
    if not condition.lowest:
        here().leave_if(~condition if condition.highest else condition.like(True))
