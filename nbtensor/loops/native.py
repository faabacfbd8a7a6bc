"""The native passes of one execution of a loop: compiles it, enters it, and has Python finish what an exit leaves."""

from __future__ import annotations

import ast
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import perf_counter
from types import FunctionType
from typing import Any

import numpy as np

from nbtensor.capture.arrays import error_state
from nbtensor.capture.clock import OURS
from nbtensor.capture.loops.written import Returned
from nbtensor.capture.places import Site
from nbtensor.loops import calls_as_loops, iterators, resuming
from nbtensor.loops.auditing import Books
from nbtensor.loops.definitions import Outcome
from nbtensor.loops.entries import Entry
from nbtensor.loops.histories import History
from nbtensor.loops.operations.arrays.faults import FAULTS
from nbtensor.loops.operations.arrays.layouts import MAY_STRETCH
from nbtensor.loops.reports import Loop
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.shared import Shared
from nbtensor.loops.threads import MOST_USED
from nbtensor.loops.translation.exits import FAILED_GUESS
from nbtensor.loops.translation.loops import PASSES
from nbtensor.loops.translation.unit import Lessons
from nbtensor.loops.versions import Translation, Version

__tracebackhide__ = True


class Native:
    site: Site
    own: tuple[str, ...] = ()  # the variables that are local to the loop's function
    has_run = False
    must_wait = False  # Python must take the next item, if only to find that there is none

    def __init__(
        self,
        shared: Shared,
        history: History,
        scope: FunctionType,
        items: Iterator[Any],
        unrecorded: Callable[..., Any],
    ) -> None:
        """`unrecorded` makes a call under hooks that record nothing."""
        self.unrecorded = unrecorded
        self.shared, self.history, self.scope, self.items = shared, history, scope, items
        self.muted: dict[Version, set[int]] = {}
        self.misfits: set[Version] = set()
        self.books, self.spares = Books(shared, history), list[Any]()

    @property
    def fitting(self) -> list[Version]:
        return [version for version in self.history.versions if version not in self.misfits]

    def translation(self, lessons: Lessons, is_probe: bool = False) -> Translation:
        return Translation(self.history.definition, self.scope, self.items, lessons, is_probe)

    def can_do_without_numpy(self) -> bool:
        with _leaving_no_cycles(), suppress(UnsupportedError):
            return self.translation(self.history.lessons).needs_no_numpy
        return False

    def compile(self, *, aside: bool) -> None:
        """Aside, Python goes on meanwhile. That is not done if BLAS's threads would wait for the one that compiles."""
        self.add_version(lambda found: aside and not found.calls_blas)
        self.history.begun_in = self.shared.serial

    def compile_for_later(self) -> None:
        self.add_version(lambda _: True)

    def add_version(self, is_aside: Callable[[Translation], bool]) -> None:
        self.history.lessons.fixes_lengths &= not self.misfits
        self.history.note_attempt()
        with self.compiling():
            if found := self.attempted(self.history.lessons):
                self.history.add(version := Version(found, aside := is_aside(found)))
                if not aside:
                    self.report_for(version)._is_new |= version.library.is_new
            del found

    def can_finish_passes(self, *, compiles_if_so: bool) -> bool:
        """The answer rests on no earlier run."""
        history, answer = self.history, False
        is_probe = not compiles_if_so or bool(history.versions)
        with self.compiling():
            found = self.attempted(Lessons(first_kinds=history.lessons.first_kinds), is_probe)
            answer = bool(found and found.unit.completes_passes)
            if found and answer and not is_probe:
                history.note_attempt()
                history.add(Version(found, aside=not (self.shared.is_eager or found.calls_blas)))
                history.begun_in = self.shared.serial
            del found
        return answer

    @contextmanager
    def compiling(self) -> Iterator[None]:
        began, pending = perf_counter(), self.shared.pending
        account = pending.clock.charge(OURS)
        with _leaving_no_cycles():
            try:
                yield
            except RuntimeError as error:  # LLVM has refused the code
                self.history.versions = [each for each in self.history.versions if each.library.is_compiled]
                self.give_up(error)
        self.shared.spent = self.shared.spent.plus(compiling=(seconds := perf_counter() - began))
        pending.ledger.compiling += seconds
        pending.clock.charge(account)

    def attempted(self, lessons: Lessons, is_probe: bool = False) -> Translation | None:
        history = self.history
        try:
            translation = self.translation(lessons, is_probe)
            if translation.unit.completes_passes or not translation.obstacles:
                return translation
            history.obstacle = translation.obstacles[0]
        except UnsupportedError as error:
            history.obstacle = history.loop.place.line, str(error)
        except Exception as error:
            self.give_up(error)
        return None

    def give_up(self, error: Exception) -> None:
        self.history.obstacle = self.history.loop.place.line, "a bug in nbtensor"
        self.shared.pending.recorder.place = self.site
        self.shared.listener.fail(error)

    def run(self) -> Any:
        """The outcome of the last pass that it began, or None if Python should do the next."""
        must_wait, self.must_wait = self.must_wait, False
        if must_wait or self.history.debt or not (fitting := self.fitting) or np.geterr()["under"] != "ignore":
            return None
        node, begun_in = self.history.loop.node, self.history.begun_in
        if begun_in not in (None, self.shared.serial) and not fitting[0].is_ready():
            with self.compiling():
                _ = fitting[0].library.addresses
        for version in self.fitting if self.shared.is_eager else filter(Version.is_ready, self.fitting):
            if self.books.rehearse(self, version) or self.books.lacks_sample():
                return None
            began, clock, ledger = perf_counter(), self.shared.pending.clock, self.shared.pending.ledger
            entry = Entry(version, self.scope, self.items, self.muted.setdefault(version, set()))
            is_private = isinstance(node, ast.For) and iterators.is_private(self.items, node.iter)
            entry.spares = self.spares
            if self.shared.keeper:
                entry.observer = partial(self.shared.keeper.begin, self.history)
            account, measuring = clock.charge(OURS), ledger.measuring
            try:
                entry.run(partial(self.skip, is_private))
            finally:
                clock.charge(account)
            if entry.stops:
                return self.after(entry, began + ledger.measuring - measuring)
            if entry.error:
                raise entry.error
            self.misfits.add(version)
        return None

    def skip(self, is_private: bool, passes: int) -> None:
        if isinstance(self.history.loop.node, ast.For):
            self.items = iterators.advanced(self.items, passes, is_private)

    def after(self, entry: Entry, began: float) -> Any:
        shared, history, passes, point = self.shared, self.history, entry[PASSES], entry.stops[0].point
        shared.spent, report, self.has_run = (
            shared.spent.plus(natively=entry.core_seconds),
            self.report_for(entry.version),
            True,
        )
        report.threads = max(report.threads, entry.threads)
        report.sweep_threads = max(report.sweep_threads, entry[MOST_USED])
        self.books.note_entry(report, passes, seconds := perf_counter() - began, entry.core_seconds)
        if entry[MAY_STRETCH] and not history.lessons.stretches:
            history.stretch()
        elif (offset := entry.to_mute) is None or point.bet_of:
            history.note_failed_guess(entry.version.guesses.get(entry[FAILED_GUESS]), entry.core_seconds, passes)
            history.learn(point, entry.results)
            if entry.culprit is not point:
                history.learn(entry.culprit, ())
        elif error_state.is_deferrable() and error_state.filter_action() != "always":
            self.mute(entry.version, offset)
        is_between_passes = point.statement is history.definition.body[-1] and not point.is_return and not entry.error
        finished = max(passes - (not (point.is_return or is_between_passes)), 0)
        if shared.keeper:
            shared.keeper.end(entry, finished, seconds)
        if not (point.is_return or is_between_passes):
            report._exits[*entry.culprit.place, entry.culprit.reason or _reason(entry)] += 1
        before = shared.spent
        # A call that has had no effect is simply made again, by whoever asked for it.
        is_undone = (
            calls_as_loops.is_call(history.loop)
            and len(entry.stops) == 1
            and not (point.done or point.is_return or entry.error)
        )
        outcome = Outcome.NEXT if is_between_passes or is_undone else self.finish_pass(entry)
        self.must_wait = outcome is Outcome.NEXT and (point.is_return or not passes)
        # The first exit at a point also writes the Python that goes on from there.
        seconds = perf_counter() - began - sum(shared.spent.since(before))
        history.note_entry(
            seconds if point in entry.version.left_at else entry.core_seconds, entry.core_seconds, finished
        )
        entry.version.left_at.add(point)
        return outcome

    def mute(self, version: Version, offset: int) -> None:
        statement = version.fused_faults.get(offset - offset % 8)
        if statement and np.geterr().get(FAULTS[offset % 8]) != "ignore":
            self.history.unfuse(statement)
        else:
            self.muted[version].add(offset)

    def finish_pass(self, entry: Entry) -> Any:
        *inner, root = entry.stops
        results, error = entry.results, entry.error
        for stop in entry.stops:
            resuming.position_iterators(stop.point, stop.variables)
        for point, owner, waiting, variables in inner:
            try:
                results = (self.unrecorded(resuming.resume, point, owner, waiting + results, variables, error),)
                error = None
            except BaseException as raised:
                results, error = (), raised
        if not root.point.is_return:
            return self.as_loops_own(
                resuming.resume, root.point, root.owner, root.waiting + results, root.variables, error
            )
        if error:
            raise error
        return _as_outcome(root.waiting[0])

    def as_loops_own(self, work: Callable[..., Any], *args: Any) -> Any:
        """For part of a pass, which sees the local variables of the loop's function as outer ones."""
        return _as_outcome(resuming.with_own_variables(self.own, self.unrecorded, work, *args))

    def report_for(self, version: Version) -> Loop:
        reports, key = self.shared.reports, self.history.loop
        report = reports[key] = reports.get(key) or Loop(self.site, version)
        report._version = version
        return report


@contextmanager
def _leaving_no_cycles() -> Iterator[None]:
    """A translation is full of cycles, which would keep the user's objects alive. So they stay young, and are freed."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        if was_enabled:
            gc.enable()


def _as_outcome(result: Any) -> Any:
    return result if isinstance(result, Outcome) else Returned(result)


def _reason(entry: Entry) -> str:
    if entry.error:
        return type(entry.error).__name__
    if entry.to_mute is not None:
        return "a warning"
    return "a result of another type" if entry.results else "a check failed"
