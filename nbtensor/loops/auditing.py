"""What a loop gains, and whether its native code is right. The user's Python still runs just once.

Under a flag, native code rehearses some passes. All that it changed is put back, and then Python does the same passes.
Otherwise, Python's time is estimated from the passes that it did before the loop was compiled.
"""

from __future__ import annotations

import io
import random
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from time import perf_counter
from types import FunctionType, ModuleType
from typing import Any, Protocol

import numpy as np

from nbtensor.capture.clock import OURS
from nbtensor.capture.ledger import Work
from nbtensor.capture.syntax import unheard
from nbtensor.loops import homes, iterators, lulls, snapshots
from nbtensor.loops.entries import Entry
from nbtensor.loops.histories import History
from nbtensor.loops.reports import Loop
from nbtensor.loops.shared import Shared
from nbtensor.loops.translation.loops import PASSES
from nbtensor.loops.versions import Version

__tracebackhide__ = True

AUDIT_SECONDS = 3.0  # for each loop; its remaining passes are taken to gain as these did
_GROWTH = 16
_MOST_SAMPLES = 32
SAMPLE_SECONDS = 0.002  # that Python must have spent on a loop, once, for an estimate
_PIECES, _BETWEEN_WAITS = 16, 0.015  # of one stretch; seconds
_MOST_REHEARSALS = 5  # of one stretch
_BRIEF, _SETTLING, _LONG = 0.003, 0.15, 0.4  # seconds
_MEASURABLE = 2e-4  # seconds of native code
CLOCKS = (time.time, time.perf_counter, time.monotonic)
_SEEDED = (np.random.default_rng, np.random.RandomState, random.Random)


class Execution(Protocol):
    """Of one loop."""

    scope: FunctionType
    items: Iterator[Any]
    muted: dict[Version, set[int]]
    has_run: bool

    def report_for(self, version: Version) -> Loop: ...


class Rehearsal(Entry):
    """An entry that leaves no trace, but for `left`: what each variable held when it stopped."""

    passes = 0  # that it finished
    is_whole = is_refused = False  # it stopped between passes; it could not begin
    seconds = 0.0  # with the copying before and after
    keep: Callable[[Entry], None] | None = None  # what a run with no flag spends on its view, which the verdict counts

    def __init__(
        self, version: Version, owner: FunctionType, items: Iterator[Any], muted: set[int], most_passes: int
    ) -> None:
        super().__init__(version, owner, items, set(muted))
        self.most_passes = most_passes
        self.undoing: list[Callable[[], object]] = []
        self.watched: dict[str, homes.Home] = {}
        self.left: dict[str, list[Any]] = {}
        self.returned: list[Any] = []  # by a recursive function
        self.saving = 0.0

    def is_arranged_as_before(self) -> bool:
        began, fits = perf_counter(), super().is_arranged_as_before()
        if fits:
            try:
                self.save()
            except (snapshots.CannotSaveError, MemoryError):
                self.is_refused = True
                return False
            self.watched = {home.name: home for home in self.homes if re.fullmatch(r"(?!given\d|turn$)\w+", home.name)}
            self.callers[:] = [self.call] * len(self.callers)  # type: ignore[list-item]
        self.saving = perf_counter() - began
        return fits

    def save(self) -> None:
        if self.keep:
            self.keep(self)
        values = [home.get() for home in self.homes]
        self.undoing = snapshots.saved([*self.kept, *self.inputs, *self.held, *values])
        self.undoing += map(_restorer, self.homes, values)

    @staticmethod
    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """These are the only calls of native code that reach beyond the data."""
        is_unseeded = function in _SEEDED and all(each is None for each in (*args, *kwargs.values()))
        if is_unseeded or function in CLOCKS:
            raise ValueError("Python would get another result")  # which ends the rehearsal
        is_seen = function is print or type(getattr(function, "__self__", None)).__module__.startswith("tqdm.")
        return None if is_seen else function(*args, **kwargs)

    def rehearse(self, last: object, is_call: bool) -> None:
        """`last` is the statement that stands between two passes."""
        began = perf_counter()
        try:
            with unheard():
                self.run(lambda _: None)
            self.seconds = perf_counter() - began - self.saving
            if self.stops and not self.error:
                point = self.stops[0].point
                self.is_whole = len(self.stops) == 1 and (point.is_return or point.statement is last)
                self.passes = self[PASSES] - (not self.is_whole)
                self.returned = list(self.stops[0].waiting) if self.is_whole and is_call else []
                self.left, self.returned = self.contents() if self.is_whole else {}, []
        finally:
            for step in self.undoing:
                step()
            self.undoing = []
        if self.error and not isinstance(self.error, Exception):  # an interrupt
            raise self.error

    def contents(self) -> dict[str, list[Any]]:
        values = {name: home.get() for name, home in self.watched.items()}
        values |= zip(["the result"], self.returned, strict=False)
        return {
            name: snapshots.content_of(value)
            for name, value in values.items()
            if value is not homes.NOTHING and not callable(value) and type(value) is not ModuleType
        }


def _restorer(home: homes.Home, value: Any) -> Callable[[], None]:
    return lambda: home.set(value)


@cache
def seconds_to_step_a_bar() -> float:
    """A real entry steps its progress bar past each item that it has done, and a rehearsal must not."""
    began = perf_counter()
    deque(sys.modules["tqdm"].tqdm(range(steps := 50_000), file=io.StringIO()), 0)
    return (perf_counter() - began) / steps


class Books:
    """Keeps the account of one execution of a loop."""

    rehearsal: Rehearsal | None = None  # whose passes Python must do next
    stretch = 1  # passes to rehearse
    early = 0  # passes before it went native, if a later run will do them natively
    passes, work = 0, Work()  # since then
    entering = 0.0  # the seconds of a rehearsal outside its loop; one entry would have done for them all
    followed_at = 0.0  # the user's seconds, when Python had just followed one
    waited = 0.0  # for a quiet machine, while it did so
    is_call = has_begun = is_refused = is_sampling = False

    def __init__(self, shared: Shared, history: History) -> None:
        self.shared, self.history = shared, history
        self.clock, self.ledger = shared.pending.clock, (ledger := shared.pending.ledger)
        self.loops_at_start, self.plain_at_start = ledger.loops.copy(), ledger.plain
        self.at_start = self.clock.users_seconds(), shared.spent.in_python
        self.later_cost = shared.pending.cost - ledger.warming_cost
        if ledger.is_audited and history.loop not in shared.reports:
            history.debt = 0.0  # or Python might do it all, and nothing would be checked

    def rehearse(self, native: Execution, version: Version) -> bool:
        """Whether there is now a rehearsal for Python to follow."""
        if self.followed_at:  # a run with no flag does not come round again
            self.ledger.enter(self.history.loop, Work(warming=self.clock.users_seconds() - self.followed_at))
            self.followed_at = 0.0
        if not self.ledger.is_audited or self.is_refused:
            return False
        if (report := self.shared.reports.get(self.history.loop)) and report._audit_seconds > AUDIT_SECONDS:
            return False
        account, began, most, measuring = self.clock.charge(OURS), perf_counter(), self.stretch, self.ledger.measuring
        try:
            waited = self.wait()
            while most and not self.rehearsal:
                rehearsal = self.rehearsed(native, version, most)
                if rehearsal.passes and rehearsal.is_whole:
                    self.rehearsal, self.stretch = rehearsal, most * _GROWTH if most == self.stretch else self.stretch
                self.is_refused = rehearsal.is_refused
                most = min(rehearsal.passes, most - 1)  # up to the pass that has an exit
        except MemoryError:
            self.is_refused = True
        finally:
            self.ledger.measuring = measuring + (seconds := perf_counter() - began)
            self.clock.charge(account)
        if report or self.rehearsal:
            native.report_for(version)._audit_seconds += seconds - waited
        return self.rehearsal is not None

    def rehearsed(self, native: Execution, version: Version, most: int) -> Rehearsal:
        """The first finds the caches cold and its threads untried, and BLAS's may be spinning from Python's passes."""
        began = perf_counter()
        for count in range(1, _MOST_REHEARSALS + 1):
            rehearsal = Rehearsal(version, native.scope, native.items, native.muted.get(version, set()), most)
            if (keeper := self.shared.keeper) and self.history.loop not in self.ledger.keeping:
                rehearsal.keep = partial(keeper.begin, self.history)
            rehearsal.rehearse(self.history.definition.body[-1], self.is_call)
            is_warm = count > 1 and (rehearsal.seconds < _BRIEF or perf_counter() - began > _SETTLING)
            if is_warm or not (rehearsal.is_whole and rehearsal.passes) or perf_counter() - began > _LONG:
                break
        return rehearsal

    @contextmanager
    def following(self, native: Execution) -> Iterator[Rehearsal]:
        """Surrounds Python's doing of the passes that were rehearsed."""
        rehearsal, self.rehearsal, history = self.rehearsal, None, self.history
        assert rehearsal is not None
        self.begin()
        has_bar = iterators.shows_progress(native.items)
        account, began, self.waited = self.clock.charge(OURS), perf_counter(), 0.0
        try:
            yield rehearsal
        finally:
            plain = perf_counter() - began - self.waited
            report, core = native.report_for(rehearsal.version), rehearsal.core_seconds
            left, ours = rehearsal.contents(), rehearsal.left
            for name in left | ours:
                self.shared.listener.compare(name, report.line, ours.get(name, []), left.get(name, []))
            seconds, self.entering = rehearsal.seconds - self.entering, rehearsal.seconds - core
            seconds += rehearsal.passes * seconds_to_step_a_bar() if has_bar else 0.0
            self.enter(report, rehearsal.passes, core, Work(plain, seconds))
            history.note_plain(plain, rehearsal.passes)
            history.note_entry(core, core, rehearsal.passes)
            report._audited = report._audited[0] + core, report._audited[1] + plain
            if report._audited[0] > _MEASURABLE:
                history.gain = report._audited[1] / report._audited[0]
            if plain > AUDIT_SECONDS / _GROWTH:
                self.stretch = 2 * rehearsal.passes
            native.has_run, report.threads = True, max(report.threads, rehearsal.threads)
            report.audited_passes += rehearsal.passes
            report._audit_seconds += perf_counter() - began - self.waited
            self.ledger.measuring += perf_counter() - began - seconds
            self.followed_at = self.clock.users_seconds()
            self.clock.charge(account)

    def pieces(self, passes: int) -> Iterator[int]:
        """Of those that Python follows. Between them it may wait for a quiet machine."""
        size, due = -(-passes // _PIECES), perf_counter() + _BETWEEN_WAITS
        for done in range(0, passes, size):
            if perf_counter() > due:
                self.waited += self.wait()
                due = perf_counter() + _BETWEEN_WAITS
            yield min(size, passes - done)

    def wait(self) -> float:
        began, self.ledger.patience = perf_counter(), lulls.wait(self.ledger.patience)
        return perf_counter() - began

    def lacks_sample(self) -> bool:
        """Whether Python should do a few more passes. Long ones are estimated from their inner loops instead."""
        history, is_hurried = self.history, self.shared.is_eager and not self.ledger.is_audited
        if history.plain[0] < SAMPLE_SECONDS and not (self.has_begun or is_hurried or self.is_call):
            history.samples += 1
            inner = self.ledger.plain - self.plain_at_start
            is_light = inner <= SAMPLE_SECONDS and history.seconds_a_pass < 4 * SAMPLE_SECONDS
            self.is_sampling = is_light and history.samples < _MOST_SAMPLES
        return self.is_sampling

    def begin(self) -> None:
        """A later run will begin with native code, so the passes until now were only warming up."""
        if self.early and not self.has_begun:
            ledger, (users, in_python) = self.ledger, self.at_start
            seconds = ledger.plain - self.plain_at_start + self.shared.spent.in_python - in_python
            if self.history.plain[0] < SAMPLE_SECONDS < seconds:
                self.history.note_plain(seconds, self.early)
            ledger.warming_cost = self.shared.pending.cost - self.later_cost
            ledger.loops = self.loops_at_start
            ledger.enter(self.history.loop, Work(warming=self.clock.users_seconds() - users))
        self.has_begun = True

    def note_entry(self, report: Loop, passes: int, seconds: float, core_seconds: float) -> None:
        self.begin()
        gain, (sampled, sampled_passes) = self.history.gain, self.history.plain
        plain = (core_seconds * gain or passes * sampled / max(sampled_passes, 1)) or seconds
        if self.entering:
            self.ledger.measuring += seconds - core_seconds
            seconds, self.entering = core_seconds, 0.0
        self.enter(report, passes, core_seconds, Work(plain, seconds, 0 if self.ledger.is_audited and gain else plain))

    def enter(self, report: Loop, passes: int, core_seconds: float, work: Work) -> None:
        self.ledger.enter(self.history.loop, work)
        self.ledger.native[report.line] += work.warm
        report.passes += passes
        report.seconds += work.warm
        report.plain_seconds += work.plain
        report._core_seconds += core_seconds
        self.passes, self.work = self.passes + passes, self.work.plus(work)

    def close(self) -> None:
        """The early passes are taken to be like the others."""
        if self.passes and self.early:
            self.ledger.enter(self.history.loop, Work(*(each * self.early / self.passes for each in self.work)))
