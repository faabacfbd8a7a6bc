"""Keeps what a view's loops were entered with, so that a button can replay them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from time import perf_counter
from types import ModuleType
from typing import Any

from nbtensor.capture.ledger import Ledger
from nbtensor.capture.loops.written import Written
from nbtensor.loops import iterators
from nbtensor.loops.entries import Entry
from nbtensor.loops.histories import History
from nbtensor.loops.versions import Version
from nbtensor.runs.measuring.loops.copying import Copy, Room, TooLargeError

ROOM = Room(array_bytes=4 << 20, container_bytes=48 << 10, objects=200)  # each takes about a millisecond to copy
MOST_LOOPS = 8  # of one run
MOST_ENTRIES = 3  # of one loop, until one is long, or ends the loop and can be timed
MOST_KEPT = 16  # of all runs
_MEASURABLE, _LONG = 2e-4, 0.01  # seconds


@dataclass(eq=False)
class Start:
    """What one entry began with, and how it went."""

    loop: Written
    version: Version
    last: object  # the statement that stands between two passes
    copy: Copy | None  # of the owners of its variables and then of its inputs; None once later runs need the room
    muted: set[int]  # it grows as the run goes on
    has_bar: bool  # its items come through a progress bar, which the copy lacks
    passes: int = 0  # that it finished
    is_last: bool = False  # the loop ended with it
    seconds: float = 0.0
    core_seconds: float = 0.0


_latest: dict[Hashable, Start] = {}  # by the cell and the loop, oldest first


def owners_in(version: Version) -> list[int]:
    """The places in `held` of the loop's scope, and of the user's functions and classes."""
    return [0, *version.likenesses]


class Keeper:
    """That of one run."""

    def __init__(self, source: str, ledger: Ledger, variables: Mapping[str, Any]) -> None:
        self.source, self.ledger, self.variables = source, ledger, variables
        self.starts, self.problems = dict[Hashable, Start](), dict[Hashable, str]()
        self.entries_left: dict[Hashable, int] = {}
        self.begun: tuple[int, Start] | None = None  # with the identity of its entry
        self.array_bytes, self.compiling = ROOM.array_bytes, 0.0

    def begin(self, history: History, entry: Entry) -> None:
        began, loop, self.begun = perf_counter(), history.loop, None
        if not (left := self.entries_left.get(loop, MOST_ENTRIES * (len(self.entries_left) < MOST_LOOPS))):
            return
        self.entries_left[loop] = left - 1
        if self.ledger.compiling > self.compiling:  # beside which no copy is felt
            self.array_bytes, self.compiling = ROOM.array_bytes, self.ledger.compiling
        if loop not in self.starts and (earlier := _latest.pop((self.source, loop), None)):
            earlier.copy = None
        try:
            copy = self.copy(entry)
        except (TooLargeError, MemoryError):
            self.entries_left[loop], self.problems[loop] = 0, "has too much data for the view to keep a copy"
        except Exception:  # the cell must go on
            self.entries_left[loop], self.problems[loop] = 0, "has data that cannot be copied"
        else:
            last, has_bar = history.definition.body[-1], iterators.shows_progress(entry.held[1][0])
            self.begun = id(entry), Start(loop, entry.version, last, copy, entry.muted, has_bar)
        self.ledger.keeping[loop] += (seconds := perf_counter() - began)
        self.ledger.measuring += seconds

    def copy(self, entry: Entry) -> Copy:
        held, read = entry.held, defaultdict[ModuleType, list[str]](list)
        for (fetch, holder, keys), _ in entry.version.inputs:
            if fetch is getattr and type(held[holder]) is ModuleType:
                read[held[holder]].append(str(keys[0]))
        things = [*(held[index] for index in owners_in(entry.version)), *entry.inputs, held[1][0]]
        copy = Copy(things, ROOM._replace(array_bytes=self.array_bytes), self.variables, entry.homes, read)
        self.array_bytes -= copy.array_bytes
        return copy

    def end(self, entry: Entry, passes: int, seconds: float) -> None:
        begun, self.begun = self.begun, None
        if not (begun and begun[0] == id(entry) and passes):
            return
        start, is_last = begun[1], entry.stops[0].point.is_return
        start.passes, start.is_last, start.seconds, start.core_seconds = passes, is_last, seconds, entry.core_seconds
        if start.core_seconds >= self.starts.get(loop := start.loop, start).core_seconds:
            self.starts[loop] = _latest[self.source, loop] = start
        if start.core_seconds > (_MEASURABLE if is_last else _LONG):
            self.entries_left[loop] = 0
        if len(_latest) > MOST_KEPT:
            _latest.pop(next(iter(_latest))).copy = None

    def start_of(self, loop: Hashable) -> Start | str:
        """Or else why it has none."""
        usual = "needs Python in its first passes" if loop in self.entries_left else "had no copy kept of its data"
        return self.starts.get(loop) or self.problems.get(loop, usual)

    @property
    def names(self) -> list[str]:
        """Of the variables that a replay would find again."""
        return [name for start in self.starts.values() if start.copy for name in start.copy.names]
