"""What is remembered of a loop from one execution to the next, and so when compiling it is worth the wait.

Native code gives the same bits as Python, so here the clock may decide.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from nbtensor.capture.loops import names
from nbtensor.capture.loops.written import Written
from nbtensor.loops import calls_as_loops, definitions
from nbtensor.loops.definitions import Definition, Point
from nbtensor.loops.translation.unit import Lessons
from nbtensor.loops.values import arrays
from nbtensor.loops.values.base import Value
from nbtensor.loops.versions import Version

WORTH_COMPILING = 0.05  # seconds in Python, spent and to come
WORTH_COMPILING_FOR_LATER = 0.001  # in one run of a cell that is likely to run again
MOST_VERSIONS = 6
_MOST_ODD_RESULTS = 4
_USUAL_PATIENCE = 3  # exits of one sort that teach nothing
_SHORT_NEST = 4  # statements, as of the taps of a filter
_FIRST_CREDIT, _MOST_CREDIT = 0.001, 0.01  # seconds that exits may lose
_BRIEF = 3e-4  # seconds between exits, which then cost more than calls into Python would
_PENALTY = 20  # seconds in Python for each that was lost beyond that


@dataclass(eq=False)
class History:
    loop: Written
    versions: list[Version] = field(default_factory=list)
    lessons: Lessons = field(default_factory=Lessons)
    surprises: Counter[Point] = field(default_factory=Counter)
    failures: Counter[ast.AST] = field(default_factory=Counter)  # of each operation's guess
    odd_results: Counter[ast.AST] = field(default_factory=Counter)  # that each library call has given
    unrecorded_with: set[Hashable] = field(default_factory=set)  # shapes, and passes, where recording changed nothing
    unrecorded_in_run: set[Hashable] = field(default_factory=set)  # likewise, within a loop that was being recorded
    recorded_with: set[Hashable] = field(default_factory=set)  # shapes and passes with which kernels did some of it
    can_be_native: dict[Hashable, bool] = field(default_factory=dict)  # by the shapes of the large arrays
    obstacle: tuple[int, str] | None = None
    attempts: int = 0
    fullest: int = 0  # the most arguments of one call that were neither empty nor None
    is_running: bool = False  # as the one pass that holds a loop over a generator
    is_outdated: bool = False  # it has learnt something since it was last compiled
    seconds_in_python: float = 0.0  # since the last attempt
    seconds_a_pass: float = 0.0  # in Python
    run: int = -1  # the serial number of the latest capture that reached it
    begun_in: int | None = None  # that of the one that found it worth compiling; a later one waits for the code
    seconds_in_run: float = 0.0  # in Python
    seconds_in_last_run: float = 0.0
    plain: tuple[float, int] = 0.0, 0  # seconds and passes with no inner loop native; this and `gain` are only shown
    samples: int = 0  # chunks that Python was given only to be timed
    gain: float = 0.0  # Python's time over native code's, if a flag has measured that
    credit: float = _FIRST_CREDIT
    debt: float = 0.0  # seconds that it must spend in Python before it is entered again

    @cached_property
    def definition(self) -> Definition:
        return definitions.of_loop(
            self.loop.node, self.loop.place.source, self.loop.place.function, calls_as_loops.is_call(self.loop)
        )

    @cached_property
    def mentioned(self) -> list[str]:
        return list(names.mentioned([self.loop.node]))

    @cached_property
    def inputs(self) -> set[str]:
        return set(self.mentioned) - names.overwritten(self.loop.node)

    @cached_property
    def may_stop_early(self) -> bool:
        return any(isinstance(each, ast.Break | ast.Return) for each in names.in_scope(self.loop.node.body))

    @cached_property
    def is_long_nest(self) -> bool:
        statements = [each for each in names.in_scope(self.loop.node.body) if isinstance(each, ast.stmt)]
        return len(statements) > _SHORT_NEST and any(isinstance(each, ast.For | ast.While) for each in statements)

    @cached_property
    def may_reach_loops(self) -> bool:
        leading_on = ast.For | ast.While | ast.comprehension | ast.Call
        node = self.loop.node
        return any(isinstance(each, leading_on) for each in names.in_scope(node.body)) and not names.needs_frame([node])

    @property
    def has_code(self) -> bool:
        """That is ready, or that a run would wait for."""
        return any(self.begun_in is not None or version.is_ready() for version in self.versions)

    def is_worth_compiling(self, seconds_to_come: float) -> bool:
        limit = WORTH_COMPILING * 2.0 ** max(self.attempts - 1, 0)
        return self.seconds_in_python > 8 * limit if self.obstacle else self.seconds_in_python + seconds_to_come > limit

    def is_worth_compiling_for_later(self, seconds: float) -> bool:
        """If it has run before, or the cell's other loops are native already. The seconds are this execution's."""
        seconds = max(seconds * (self.loop.place.source in _compiled_sources), self.seconds_in_last_run)
        return not self.attempts and seconds > WORTH_COMPILING_FOR_LATER

    def note_start(self, run: int, kinds: dict[str, Value]) -> None:
        if run != self.run:
            self.run, self.seconds_in_last_run, self.seconds_in_run = run, self.seconds_in_run, 0.0
            self.unrecorded_in_run.clear()
        self.lessons.first_kinds |= kinds

    def share_results(self, cell: str) -> None:
        """What a call has given in one loop of a cell need not surprise the loops around it and inside it."""
        if (shared := _results_in(cell)) is not self.lessons.results:
            for call, samples in self.lessons.results.items():
                shared.setdefault(call, samples)
            self.lessons.results = shared

    def note_attempt(self) -> None:
        self.attempts, self.seconds_in_python, self.is_outdated = self.attempts + 1, 0.0, False

    def add(self, version: Version) -> None:
        self.versions, self.obstacle = [version, *self.versions[: MOST_VERSIONS - 1]], None
        self.credit, self.debt = _FIRST_CREDIT, 0.0
        _compiled_sources[self.loop.place.source] = self

    def note_python(self, seconds: float) -> None:
        self.seconds_in_python += seconds
        self.seconds_in_run += seconds
        self.debt = max(self.debt - seconds, 0.0)

    def note_plain(self, seconds: float, passes: int) -> None:
        self.plain = self.plain[0] + seconds, self.plain[1] + passes

    def note_entry(self, seconds: float, core_seconds: float, passes: int) -> None:
        self.seconds_in_python += (seconds - core_seconds) * self.is_outdated
        # Passes may have grown since Python was timed. But what is brief may be all steps, which gain nothing.
        presumed = 8 * core_seconds * (core_seconds > 3 * _BRIEF or not self.seconds_a_pass)
        self.credit = min(self.credit + max(passes * self.seconds_a_pass, presumed) - seconds, _MOST_CREDIT)
        if self.credit < 0:
            self.debt, self.credit = -self.credit * _PENALTY, 0.0

    def unfuse(self, statement: ast.stmt) -> None:
        self.is_outdated |= statement not in self.lessons.unfused
        self.lessons.unfused.add(statement)

    def stretch(self) -> None:
        self.is_outdated, self.lessons.stretches = True, True

    def note_failed_guess(self, node: ast.AST | None, core_seconds: float, passes: int) -> None:
        """An operation is to be done the other way if it keeps exiting, within a pass or soon after each entry."""
        if node and (passes <= 1 or core_seconds < _BRIEF):
            self.failures[node] += 1
            if self.failures[node] > (_USUAL_PATIENCE if core_seconds < _BRIEF else 1):
                self.is_outdated |= node not in self.lessons.wrong_guesses
                self.lessons.wrong_guesses.add(node)

    def learn(self, point: Point, results: tuple[Any, ...]) -> None:
        if point.bet_of:
            self.lessons.lost_bets.add(point.bet_of)
            self.is_outdated = True
        elif results and point.awaited and self.odd_results[point.awaited] < _MOST_ODD_RESULTS:
            samples, sample = self.lessons.results.setdefault(point.awaited, []), _miniature(results[0])
            if not self.is_outdated or _outline(sample) not in map(_outline, samples):
                samples.append(sample)
                self.odd_results[point.awaited] += 1
            self.is_outdated = True
        elif lesson := self.lesson_of(point):
            self.surprises[point] += 1
            if self.surprises[point] > _USUAL_PATIENCE:
                lesson[0].add(point.statement)
                self.is_outdated = True

    def lesson_of(self, point: Point) -> list[set[ast.stmt]]:
        """What its statement may be added to, if exits keep coming from there."""
        lessons = ((point.has_assumed, self.lessons.unassuming), (point.may_overflow, self.lessons.wide))
        return [lesson for applies, lesson in lessons if applies and point.statement not in lesson]


_compiled_sources: WeakValueDictionary[str, History] = WeakValueDictionary()
history_of = lru_cache(maxsize=512)(History)


@lru_cache(maxsize=512)
def _results_in(cell: str) -> dict[ast.AST, list[Any]]:
    return {}


def _miniature(thing: Any) -> Any:
    """Something small of the same kind."""
    if type(thing) is np.ndarray:
        return arrays.miniature(thing)
    if type(thing) is tuple or type(thing) is list:
        return type(thing)(map(_miniature, thing[:64]))
    return thing[:1] if type(thing) in (str, bytes) else thing


def _outline(miniature: Any) -> object:
    if type(miniature) in (tuple, list):
        return type(miniature), *map(_outline, miniature)
    return (miniature.dtype, miniature.shape, miniature.strides) if type(miniature) is np.ndarray else type(miniature)
