"""A loop as the user wrote it, and what recording asks of the compiler that takes it over."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Protocol

from nbtensor.capture.places import Place, Site


@dataclass(frozen=True)
class Written:
    """Equal for every form of the code that holds the loop, and for every run of the same text."""

    place: Place
    position: tuple[int, int]
    node: ast.For | ast.While = field(compare=False)


class Once(ast.For):
    """Runs its body one time, so that `break` and `continue` in it have something to leave."""


class Takeover(Protocol):
    """One execution of a loop. It is told of it at the start, and is given the passes that are not recorded."""

    def is_expected(self) -> bool:
        """Whether it is known that recording would only hand the loop back."""

    def can_do_without_numpy(self) -> bool: ...

    def rest(self, site: Site, reason: str | None, was_recorded: bool) -> Iterable[Any]:
        """The items for the loop as written. It does passes of its own between them."""


class Compiler(Protocol):
    ending: Any  # how the latest loop ended, if not by running out: a `Broke`, a `Returned` or an error
    is_eager: bool  # the user has asked to see code, however little it gains

    def begin(self, loop: Written, scope: FunctionType, items: Iterator[Any]) -> Takeover:
        """The scope is a function that sees the loop's variables."""

    def end_while(self) -> None: ...

    def call(self, site: Site, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def is_expected(self, function: FunctionType, args: tuple[Any, ...]) -> bool: ...


class Broke:
    pass


@dataclass
class Returned:
    value: Any
