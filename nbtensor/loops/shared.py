"""What the loops of one capture share: where their time has gone, and what is to be told of them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Protocol

from nbtensor.capture.listener import Listener
from nbtensor.capture.pending import Pending
from nbtensor.loops.entries import Entry
from nbtensor.loops.histories import History
from nbtensor.loops.reports import Loop


class Spent(NamedTuple):
    """Seconds."""

    in_python: float = 0.0
    natively: float = 0.0
    compiling: float = 0.0

    def since(self, before: Spent) -> Spent:
        return self.plus(-before.in_python, -before.natively, -before.compiling)

    def plus(self, in_python: float = 0.0, natively: float = 0.0, compiling: float = 0.0) -> Spent:
        return Spent(self.in_python + in_python, self.natively + natively, self.compiling + compiling)


class Keeper(Protocol):
    """Keeps what loops are entered with, for a view's buttons."""

    def begin(self, history: History, entry: Entry) -> None:
        """The entry has all its inputs."""

    def end(self, entry: Entry, passes: int, seconds: float) -> None:
        """It has finished so many passes."""


@dataclass(eq=False)
class Shared:
    pending: Pending
    listener: Listener
    reports: dict[Hashable, Loop]
    is_eager: bool  # the user has asked to see code, however little it gains
    keeper: Keeper | None = None
    serial: int = field(default_factory=count().__next__)
    spent: Spent = field(default_factory=Spent)
    pause: float = 0.0  # seconds of compiling that only later runs gain by
    chunk: list[tuple[()]] = field(default_factory=list)  # the passes that a `while` loop was last given
