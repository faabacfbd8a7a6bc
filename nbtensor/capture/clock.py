"""Where the time of captured code goes. It is only ever shown: no decision may rest on it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Literal

from nbtensor.capture.syntax import this_thread

Worker = Literal["Python", "library", "native", "nbtensor"]
Account = tuple[int, Worker, str]  # a line, who works for it, and the reason if that is a fallback

OURS: Account = 0, "nbtensor", ""  # recording, compiling, and kernels, whose lines only their graphs know


class Clock:
    """Each moment is charged to one account. A loop that is not recorded is charged to its first line."""

    def __init__(self) -> None:
        self.seconds: dict[Account, float] = {}
        self.account = OURS
        self.began = self.since = perf_counter()

    def charge(self, account: Account) -> Account:
        """From now on. Gives the account that it leaves."""
        left, now = self.account, perf_counter()
        self.seconds[left] = self.seconds.get(left, 0.0) + now - self.since
        self.account, self.since = account, now
        return left

    def users_seconds(self) -> float:
        """So far, in Python and in libraries."""
        self.charge(self.account)
        return self.since - self.began - self.seconds.get(OURS, 0.0)

    def blame(self, reason: str) -> None:
        if self.account is not OURS:
            self.charge((*self.account[:2], reason))


@contextmanager
def rewriting() -> Iterator[None]:
    """Decorates work on the user's syntax, which only a first run does, and which is no line's time."""
    clock = this_thread.hooks.pending.clock if this_thread.hooks else Clock()
    account = clock.charge(OURS)
    try:
        yield
    finally:
        clock.charge(account)
