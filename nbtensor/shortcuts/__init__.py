"""Repeats a `jit` call without running its Python, when nothing that the Python looked at has changed.

Recording costs some microseconds an operation, which is most of a small call. So a witness watches a call, and if all
it did was launch one graph, the next call that passes the same checks launches that graph on its own arrays.
"""

from __future__ import annotations

from typing import Any

from nbtensor.capture.arrays.error_state import is_deferrable
from nbtensor.shortcuts.shortcut import Shortcut

MOST_KEPT = 4
PATIENCE = 8  # calls in a row that were watched to no avail, after which only one in RETRY is
RETRY = 64


class Shortcuts:
    """Those of one function."""

    def __init__(self) -> None:
        self._kept: tuple[Shortcut, ...] = ()
        self._misses = 0

    def find(self, roots: tuple[Any, ...]) -> tuple[Shortcut, list[Any]] | None:
        """One that fits the function, its arguments and its keywords, with the objects that it is to run on."""
        for shortcut in self._kept:
            if (found := shortcut.fit(roots)) is not None and is_deferrable():
                self._misses = 0
                return shortcut, found
        self._misses += 1
        return None

    def is_worth_watching(self) -> bool:
        return self._misses <= PATIENCE or self._misses % RETRY == 0

    def keep(self, shortcut: Shortcut) -> None:
        self._kept = (shortcut, *self._kept[: MOST_KEPT - 1])
