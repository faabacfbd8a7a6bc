"""A loop as the user wrote it, and what recording asks of those that take it over."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple, Protocol

from nbtensor.capture.places import Place, Site


@dataclass(frozen=True)
class Written:
    """Equal for every form of the code that holds the loop, and for every run of the same text."""

    place: Place
    position: tuple[int, ...]
    node: ast.For | ast.While = field(compare=False)


class Once(ast.For):
    """Runs its body one time, so that `break` and `continue` in it have something to leave."""


class HandBack(NamedTuple):
    site: Site
    reason: str | None = None  # why its array work is not recorded, if it has any
    has_own_bits: bool = True  # the recorded passes may differ from NumPy, so a later run must record them too
    is_mostly_numpy: bool = False  # its time goes to the elements of arrays, not to Python
    has_begun: bool = False  # an item has been taken


class Takeover(Protocol):
    """One execution of a loop. It is told of it at the start, and is given the passes that are not recorded."""

    def is_expected(self) -> bool:
        """Whether it is known that recording would only hand the loop back."""

    def note_own_bits(self) -> None:
        """It was recorded to its end, and native code might have given other bits."""

    def is_nest(self) -> bool:
        """Whether it holds a program with loops of its own, as one over a few cases does."""

    def can_do_without_numpy(self) -> bool: ...

    def can_be_native(self, site: Site) -> bool:
        """If so, it is being compiled, or waits for the loop around it to be."""

    def rest(self, handed: HandBack) -> Iterable[Any]:
        """The items for the loop as written. It does passes of its own between them."""


class Compiler(Protocol):
    ending: Any  # how the latest loop ended, if not by running out: a `Broke`, a `Returned` or an error

    def begin(self, loop: Written, scope: FunctionType, items: Iterator[Any]) -> Takeover:
        """The scope is a function that sees the loop's variables."""

    def end_while(self) -> None: ...

    def unrecorded(self, work: Callable[..., Any], *args: Any) -> Any:
        """Makes a call under hooks that record nothing."""

    def call(self, site: Site, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def is_expected(self, function: FunctionType, args: tuple[Any, ...]) -> bool: ...


END = object()  # in place of an item


class Offer(NamedTuple):
    """The passes of a loop from this one on."""

    loop: Written
    scope: FunctionType
    item: Any
    items: Iterator[Any]  # those that follow
    vectors: Sequence[Any]  # taking an item reads an element of each
    work: int  # of the pass before
    may_go_native: bool  # no pass has run, and native code may yet prove the better route


class Repeated(NamedTuple):
    passes: int
    item: Any  # that of the next pass
    gain: int | None  # of recording one pass, over leaving it to NumPy; None if all are best recorded
    suits_native_code: bool = False  # so none has been done


Repeat = Callable[[Offer], Repeated | None]  # does as many as it can without their Python


class Broke:
    pass


@dataclass
class Returned:
    value: Any
