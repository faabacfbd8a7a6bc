"""Runs NumPy's own routines on several threads. They let go of the interpreter's lock while they work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import TypeVar

import numpy as np

from nbtensor import system
from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.backends.cpu.pool import MOST_THREADS

Item = TypeVar("Item")

SHARE = 1 << 16  # elements; a thread takes longer to wake than fewer take to work on


def for_each(work: Callable[[Item], object], items: Sequence[Item]) -> None:
    """A floating-point fault raises FloatingPointError, as its warning could not come from the user's line."""
    waiting = list(reversed(items))

    def help_out() -> None:
        try:
            with np.errstate(all="raise", under="ignore"):
                while item := _taken(waiting):
                    work(*item)
        finally:
            waiting.clear()

    helpers = [_helpers().submit(help_out) for _ in range(min(thread_limit(), len(items)) - 1)]
    try:
        help_out()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def shares(count: int, elements: int, fewest: int = SHARE) -> list[slice]:
    """Cuts some items, which hold so many elements together, into runs that stay in a core's cache."""
    length = max(1, -(-fewest * count // max(elements, 1)))
    return [slice(start, start + length) for start in range(0, count, length)]


def _taken(waiting: list[Item]) -> tuple[Item] | None:
    with suppress(IndexError):
        return (waiting.pop(),)
    return None


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "nbtensor")


system.around_fork(after_in_child=_helpers.cache_clear)
