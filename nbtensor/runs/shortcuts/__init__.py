"""Repeats a `jit` call or a cell without running its Python, when nothing that the Python looked at has changed.

Recording costs some microseconds an operation, which is most of a small call. So a witness watches a call, and if all
it did was launch graphs, the next call that passes the same checks launches those graphs on its own arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from nbtensor.capture.arrays.error_state import is_deferrable
from nbtensor.capture.batch import Batch
from nbtensor.capture.places import Place
from nbtensor.runs.launcher import Launcher
from nbtensor.runs.run import Run
from nbtensor.runs.settings import Settings
from nbtensor.runs.shortcuts.checks import UnrepeatableError
from nbtensor.runs.shortcuts.direct import as_in, is_direct, launch_directly
from nbtensor.runs.shortcuts.lengths import AnyLength
from nbtensor.runs.shortcuts.shortcut import Shortcut
from nbtensor.runs.shortcuts.small import SmallCalls

__tracebackhide__ = True

MOST_KEPT = 4
PATIENCE = 8  # misses in a row, after which only two calls in RETRY are watched
RETRY = 128


def taken(shortcut: Shortcut, objects: list[Any], launcher: Launcher) -> Any:
    try:
        return shortcut.take(objects, launcher.launch)
    except UnrepeatableError:
        launcher.pending.postponed.clear()  # the code will give those warnings itself
        raise


class Shortcuts:
    """Those of one function or cell."""

    def __init__(self) -> None:
        self._kept: tuple[Shortcut, ...] = ()
        self._direct: tuple[Shortcut, Run] | None = None  # the last one taken, if it needs no launcher, and its run
        self.small = SmallCalls()
        self.any_length = AnyLength()
        self.misses = 0  # the calls since one was last taken

    def find(self, roots: tuple[Any, ...]) -> tuple[Shortcut, list[Any]] | None:
        """One that fits the function, its arguments and its keywords, with the objects that it is to run on."""
        for shortcut in self._kept:
            if (found := shortcut.fit(roots)) is not None and is_deferrable():
                return shortcut, found
        return None

    def take(
        self, shortcut: Shortcut, objects: list[Any], place: Place, settings: Settings, launcher: Callable[[], Launcher]
    ) -> Any:
        """The call's result. It raises UnrepeatableError before any argument has been changed."""
        if (direct := self._direct) and direct[0] is shortcut:
            parts = direct[1]._parts

            def launch(batch: Batch) -> None:
                launch_directly(parts[batch.graph].executable, batch)

            with suppress(UnrepeatableError):
                return as_in(direct[1], settings, partial(shortcut.take, [*objects], launch))
        with launcher() as opened:
            result = opened.pending.with_recorder(place, taken, shortcut, objects, opened)
        self._direct = (shortcut, opened.run) if is_direct(shortcut.steps, opened.run) else None
        return result

    @property
    def is_worth_watching(self) -> bool:
        return self.misses <= PATIENCE or self.misses % RETRY < 2

    @property
    def floats_change(self) -> bool:
        """A function that branches on a float has a shortcut only for a fixed one, so both kinds are tried in turn."""
        return self.misses % 2 == 0

    def keep(self, shortcut: Shortcut) -> None:
        self._kept = (shortcut, *self._kept[: MOST_KEPT - 1])
