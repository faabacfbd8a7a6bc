"""Runs the passes that recording has handed back, each in the way that is fastest so far.

There are three ways: as written, natively, and under hooks that record nothing, so that inner loops can go native.
"""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, count, islice
from operator import length_hint
from time import perf_counter
from types import FrameType, FunctionType
from typing import Any
from weakref import WeakSet

import numpy as np

from nbtensor.capture.arrays import error_state
from nbtensor.capture.arrays.sizes import SMALL
from nbtensor.capture.bystander import Bystander
from nbtensor.capture.listener import Listener
from nbtensor.capture.loops import names
from nbtensor.capture.loops.written import Broke, Returned, Written
from nbtensor.capture.pending import Pending
from nbtensor.capture.places import Site
from nbtensor.capture.syntax import this_thread
from nbtensor.loops import calls_as_loops, homes, iterators, resuming
from nbtensor.loops.definitions import Outcome
from nbtensor.loops.entries import Entry
from nbtensor.loops.histories import History, history_of
from nbtensor.loops.reports import Loop
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.translation.functions import PASSES
from nbtensor.loops.values.numbers import KINDS
from nbtensor.loops.versions import Translation, Version

__tracebackhide__ = True

_CHUNK_SECONDS = 0.001
_MEASURABLE = 0.0003  # seconds; a shorter time says little about the passes to come
_HEAVY = 0.002  # seconds for one pass, which hooks then hardly slow down
_WORTH_COMPILING_TWICE = 0.2  # seconds
_NO_ITEM = object()
_runs = count()


class LoopCompiler:
    """What the loops of one capture share."""

    ending: Any = None
    in_python = in_native = compiling = 0.0  # seconds
    chunk: list[tuple[()]] | None = None  # the passes that a `while` loop was last given

    def __init__(self, pending: Pending, listener: Listener, reports: dict[Hashable, Loop], is_eager: bool) -> None:
        self.is_eager = is_eager
        self.undecided: WeakSet[Takeover] = WeakSet()  # those whose passes are being recorded
        self.pending, self.listener, self.reports, self.run = pending, listener, reports, next(_runs)

    def begin(self, loop: Written, scope: FunctionType, items: Iterator[Any]) -> Takeover:
        self.undecided.add(takeover := Takeover(self, history_of(loop), scope, items))
        return takeover

    def end_while(self) -> None:
        assert self.chunk is not None
        self.chunk.clear()

    def is_expected(self, function: FunctionType, args: tuple[Any, ...]) -> bool:
        loop = calls_as_loops.loop_for(function.__code__, len(args), ())
        return bool(history_of(loop).versions) and _large_shapes(args) in history_of(loop).unrecorded_with

    def call(self, site: Site, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        loop = calls_as_loops.loop_for(function.__code__, len(args), tuple(kwargs))
        scope = calls_as_loops.scope_for(loop, function, (*args, *kwargs.values()))
        takeover = Takeover(self, history_of(loop), scope, iter(range(1)))
        takeover.site, takeover.shapes = site, _large_shapes(args)
        takeover.history.unrecorded_with.add(takeover.shapes)
        if isinstance(outcome := takeover.natively_if_worthwhile(), Returned):
            return outcome.value
        began = perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            takeover.note_python(perf_counter() - began, 1)

    def unrecorded(self, work: Callable[..., Any], *args: Any) -> Any:
        hooks, this_thread.hooks = this_thread.hooks, Bystander(self.pending, self.listener, self)
        try:
            return work(*args)
        finally:
            this_thread.hooks = hooks


class Takeover:
    site: Site
    frame: FrameType | None = None
    passes = 0  # in Python
    seconds = 0.0  # that they took
    went_native = False

    def __init__(self, compiler: LoopCompiler, history: History, scope: FunctionType, items: Iterator[Any]) -> None:
        self.compiler, self.history, self.scope, self.items = compiler, history, scope, items
        self.at_start = compiler.in_python, compiler.in_native
        self.length = length_hint(items)
        self.muted: dict[Version, set[int]] = {}
        self.misfits: set[Version] = set()
        values = {name: homes.own_value(scope, name) for name in history.mentioned}
        self.shapes = _large_shapes(values.values())
        history.first_run = compiler.run if history.first_run is None else history.first_run
        for name, value in values.items():
            if type(value) in KINDS:
                history.lessons.classes[name] = type(value)

    @property
    def is_new(self) -> bool:
        return self.length - length_hint(self.items) < 4

    def is_expected(self) -> bool:
        return bool(self.history.versions) and self.shapes in self.history.unrecorded_with

    def can_do_without_numpy(self) -> bool:
        try:
            translation = Translation(self.history.definition, self.scope, self.items, self.history.lessons)
        except UnsupportedError:
            return False
        return not (translation.unit.has_array_work or translation.obstacles)

    def rest(self, site: Site, reason: str | None, was_recorded: bool) -> Iterable[Any]:
        self.site = site
        self.compiler.undecided.discard(self)
        if not was_recorded:
            self.history.unrecorded_with.add(self.shapes)
        return chain.from_iterable(self.chunks(reason))

    def chunks(self, reason: str | None) -> Iterator[Iterable[Any]]:
        """Each is some items for the loop as written."""
        compiler, frame = self.compiler, sys._getframe(1)
        self.own = frame.f_code.co_cellvars
        if not frame.f_code.co_flags & inspect.CO_OPTIMIZED and frame.f_locals is not frame.f_globals:
            self.history = History(
                self.history.loop, obstacle=(self.site.line, "variables that are not global"), attempts=1000
            )
        del frame
        done = max(self.length - length_hint(self.items), 1)
        self.seconds_a_pass = (compiler.in_python - self.at_start[0]) / done
        is_heavy, size = compiler.in_native > self.at_start[1] or self.seconds_a_pass > _HEAVY, 1
        try:
            while True:
                outcome = self.natively_if_worthwhile()
                if outcome is None and is_heavy:
                    outcome, is_heavy = self.heavy_pass()
                if outcome is None:
                    began = perf_counter()
                    try:
                        outcome = yield from self.as_written(size)
                    finally:
                        self.note_python(seconds := perf_counter() - began, size)
                    is_heavy = size == 1 and seconds > _HEAVY and self.may_be_heavy()
                    size = (
                        size * 4
                        if seconds < _CHUNK_SECONDS
                        else max(size // 2, 1)
                        if seconds > 8 * _CHUNK_SECONDS
                        else size
                    )
                if outcome is not Outcome.NEXT:
                    compiler.ending = (
                        Broke if outcome is Outcome.BROKE else None if outcome is Outcome.ENDED else outcome
                    )
                    return
        except StopIteration as error:  # the user's own, which must not end the loop in silence
            compiler.ending = error
        finally:
            self.report(reason)

    # In Python

    def as_written(self, size: int) -> Any:
        if isinstance(self.history.loop.node, ast.While):
            self.compiler.chunk = chunk = [()] * size
            yield chunk
            return Outcome.NEXT if chunk else Outcome.ENDED
        if not (first := list(islice(self.items, 1))):
            return Outcome.ENDED
        yield first
        first.clear()
        yield islice(self.items, size - 1)
        return Outcome.NEXT

    seconds_a_pass = 0.0
    heavy_losses = 0

    def note_python(self, seconds: float, passes: int) -> None:
        self.passes, self.seconds = self.passes + passes, self.seconds + seconds
        self.compiler.in_python += seconds
        self.history.note_python(seconds)
        if seconds > _MEASURABLE:
            self.seconds_a_pass = self.history.seconds_a_pass = seconds / passes

    def may_be_heavy(self) -> bool:
        node = self.history.loop.node
        leads_on = any(
            isinstance(each, ast.For | ast.While | ast.comprehension | ast.Call) for each in names.in_scope(node.body)
        )
        return leads_on and self.heavy_losses < 3 and not names.needs_frame([node]) and self.history.attempts < 1000

    def heavy_pass(self) -> tuple[Any, bool]:
        """Its outcome, and whether the next should be done in the same way."""
        if not self.may_be_heavy():
            return None, False
        if (item := next(self.items, _NO_ITEM)) is _NO_ITEM:
            return Outcome.ENDED, False
        compiler, began = self.compiler, perf_counter()
        before = compiler.in_python, compiler.in_native, compiler.compiling
        outcome = self.in_own_frame(resuming.whole_pass, self.history.definition, self.scope, item)
        in_inner_loops, in_native = compiler.in_python - before[0], compiler.in_native - before[1]
        seconds = perf_counter() - began - (compiler.compiling - before[2])
        compiler.in_python = before[0]
        self.note_python(seconds - in_native, 1)
        self.heavy_losses += not in_native and in_inner_loops < 0.9 * seconds
        return outcome, True

    def in_own_frame(self, work: Callable[..., Any], *args: Any) -> Any:
        """For the rest of a pass, which sees the variables of the loop's function as outer ones."""
        try:
            outcome = self.compiler.unrecorded(work, *args)
        except NameError as error:
            if error.name not in self.own or "free variable" not in str(error) or error.__traceback__ is None:
                raise
            message = f"cannot access local variable {error.name!r} where it is not associated with a value"
            raise UnboundLocalError(message).with_traceback(error.__traceback__) from error.__context__
        return outcome if isinstance(outcome, Outcome) else Returned(outcome)

    own: tuple[str, ...] = ()

    # Natively

    def natively_if_worthwhile(self) -> Any:
        """The outcome of the last pass, or None if Python should do the next."""
        history = self.history
        fitting = [version for version in history.versions if version not in self.misfits]
        if (history.is_outdated or not fitting or history.debt) and self.is_worth_compiling(bool(fitting)):
            fitting = self.compile() or fitting
        if not fitting or history.debt or self.must_wait or np.geterr()["under"] != "ignore":
            self.must_wait = False
            return None
        for version in fitting:
            if (outcome := self.enter(version)) is not None:
                return outcome
            if self.must_wait:
                self.must_wait = False
                return None
            self.misfits.add(version)
            self.retry_at = self.passes * 2 + 1
        return None

    must_wait = False  # Python must take the next item, if only to find that there is none
    retry_at = 0

    def is_worth_compiling(self, has_version: bool) -> bool:
        history = self.history
        if self.misfits and self.passes >= self.retry_at and self.passes < 64:  # the variables may have settled by now
            self.misfits.clear()
            return False
        if has_version and not history.is_outdated:
            return False
        if self.compiler.is_eager and not history.obstacle and history.attempts < 2 * MOST_EAGER:
            return True
        to_come = (
            self.seconds_a_pass * length_hint(self.items) if isinstance(history.loop.node, ast.For) else self.seconds
        )
        may_stop = any(isinstance(each, ast.Break | ast.Return) for each in names.in_scope(history.loop.node.body))
        if history.seconds_in_python + to_come < _WORTH_COMPILING_TWICE and any(
            each.length > 8 and each.is_new for each in self.compiler.undecided
        ):
            return False  # the loop around it is about to be compiled, with this one in it
        is_timed = self.seconds_a_pass > _HEAVY
        return history.is_worth_compiling(
            min(to_come, 4 * self.seconds) if may_stop and not is_timed else to_come, self.compiler.run
        )

    def compile(self) -> list[Version]:
        history, began = self.history, perf_counter()
        history.lessons.fixes_lengths &= not self.misfits
        history.note_attempt()
        try:
            translation = Translation(history.definition, self.scope, self.items, history.lessons)
            if not translation.unit.completes_passes and translation.obstacles:
                history.obstacle = translation.obstacles[0]
                return []
            history.add(version := Version(translation))
        except UnsupportedError as error:
            history.obstacle = history.loop.place.line, str(error)
            return []
        except Exception as error:
            history.obstacle = history.loop.place.line, "a bug in nbtensor"
            self.compiler.pending.recorder.place = self.site
            self.compiler.listener.fail(error)
            return []
        finally:
            self.compiler.compiling += (seconds := perf_counter() - began)
        report = self.report_for(version)
        report._compile_seconds, report._is_new = (
            report._compile_seconds + seconds,
            report._is_new or version.library.is_new,
        )
        return [version]

    def enter(self, version: Version) -> Any:
        compiler, began = self.compiler, perf_counter()
        entry = Entry(version, self.scope, self.items, self.muted.setdefault(version, set()))
        entry.run(self.skip)
        if not entry.stops:
            if entry.error:
                raise entry.error
            return None
        compiler.in_native += entry.core_seconds
        passes, report, point = entry[PASSES], self.report_for(version), entry.stops[0].point
        self.went_native, report.passes, report.seconds = (
            True,
            report.passes + passes,
            report.seconds + entry.core_seconds,
        )
        if (offset := entry.to_mute) is None:
            self.history.learn(point, entry.results)
        elif error_state.is_deferrable() and error_state.filter_action() != "always":
            self.muted[version].add(offset)
        is_between_passes = point.statement is self.history.definition.body[-1] and not entry.error
        if not (point.is_return or is_between_passes):
            report.exits[point.statement.lineno, point.reason or _reason(entry)] += 1
        before = compiler.in_native, compiler.in_python, compiler.compiling
        outcome = self.finish_pass(entry) if not is_between_passes or point.is_return else Outcome.NEXT
        self.must_wait = outcome is Outcome.NEXT and (point.is_return or not passes)
        inner = compiler.in_native - before[0] + compiler.in_python - before[1] + compiler.compiling - before[2]
        self.history.note_entry(perf_counter() - began - inner, entry.core_seconds, passes)
        return outcome

    def skip(self, passes: int) -> None:
        node = self.history.loop.node
        if isinstance(node, ast.For):
            self.items = iterators.advanced(self.items, passes, _is_private(self.items, node.iter))

    def finish_pass(self, entry: Entry) -> Any:
        *inner, (point, owner, waiting, variables) = entry.stops
        results, error = entry.results, entry.error
        for stop in inner:
            try:
                results, error = (
                    (
                        self.compiler.unrecorded(
                            resuming.resume, *stop[:2], (*stop.waiting, *results), stop.variables, error
                        ),
                    ),
                    None,
                )
            except BaseException as raised:
                results, error = (), raised
        if point.is_return and not error:
            return waiting[0] if isinstance(waiting[0], Outcome) else Returned(waiting[0])
        if point.is_return and error:
            raise error
        return self.in_own_frame(resuming.resume, point, owner, (*waiting, *results), variables, error)

    # What the user is told

    def report_for(self, version: Version) -> Loop:
        reports, key = self.compiler.reports, self.history.loop
        report = reports[key] = reports.get(key) or Loop(self.site, version)
        report._version = version
        return report

    def report(self, reason: str | None) -> None:
        history, listener = self.history, self.compiler.listener
        if self.compiler.pending.strict:
            return
        if history.obstacle and not self.went_native and self.seconds > _HEAVY:
            line, construct = history.obstacle
            listener.fall_back(self.site, f"the loop ran in Python, because of {construct} in line {line}")
        elif reason and not self.went_native:
            listener.fall_back(self.site, f"the rest of the loop ran in NumPy: {reason}")


MOST_EAGER = 4


def _reason(entry: Entry) -> str:
    if entry.error:
        return type(entry.error).__name__
    return (
        "a warning" if entry.to_mute is not None else "a result of another type" if entry.results else "a check failed"
    )


def _is_private(items: Iterator[Any], written: ast.expr) -> bool:
    """Whether each `enumerate` and `zip` in the iterator was made by the loop's own header."""
    maker, *pieces = iterators.taken_apart(items)
    if maker not in iterators.WRAPPERS:
        return maker is not None or not isinstance(written, ast.Name)
    if not (isinstance(written, ast.Call) and getattr(written.func, "id", "") == maker.__name__):
        return isinstance(written, ast.Name) and written.id.startswith(names.PRIVATE)
    return all(
        isinstance(piece, int) or _is_private(piece, arg) for piece, arg in zip(pieces, written.args, strict=False)
    )


def _large_shapes(values: Iterable[Any]) -> Hashable:
    return frozenset(value.shape for value in values if type(value) is np.ndarray and value.size > SMALL)
