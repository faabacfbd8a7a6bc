"""How an operation reaches past its own function: to Python's objects, the user's functions, and libraries."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from nbtensor.loops.definitions import Definition
from nbtensor.loops.values.base import Value


class Caller(Protocol):
    def enter(self, definition: Definition, owner: Any, arguments: Mapping[str, Value]) -> Value:
        """Calls the definition, which sees the owner's outer variables."""

    def consume(self, consumer: str, items: Value, extra: Value) -> Value:
        """Gives the expression its value, which is what `sum` or one of its kin makes of the items."""

    def fetched(self, fetch: Callable[..., Any], holder: object, *keys: Hashable) -> Value:
        """What `fetch(holder, *keys)` gives on entry."""

    def variable(self, cls: type, name: str) -> Value: ...

    def set_variable(self, cls: type, name: str, value: Value) -> None: ...

    def constant(self, text: str) -> Value: ...

    def kind_of(self, things: Sequence[Any]) -> Value: ...

    def call(self, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value], instead: Any = None) -> Value:
        """Calls a function of the user's, whose result is that of the expression unless another is given."""

    def call_model(self, model: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value | None:
        """None if the model does not take such arguments, or would need Python."""

    def step(
        self, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value], kind: Value, is_final: bool = True
    ) -> Value:
        """Has Python make a call that gives the expression its value, which is probably of that kind."""


current: ContextVar[Caller] = ContextVar("caller")
caller = current.get
