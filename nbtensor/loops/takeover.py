"""Runs the passes that recording has handed back, each in the way that is fastest so far.

There are three ways: as written, natively, and under hooks that record nothing, so that inner loops can go native.
"""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from itertools import chain, islice
from time import perf_counter
from types import FrameType, FunctionType
from typing import Any, cast
from weakref import WeakSet

import numpy as np

from nbtensor.capture.arrays import sizes
from nbtensor.capture.bystander import Bystander
from nbtensor.capture.functions import has_loop
from nbtensor.capture.listener import Listener
from nbtensor.capture.loops import callbacks
from nbtensor.capture.loops.written import Broke, HandBack, Returned, Written
from nbtensor.capture.pending import Pending
from nbtensor.capture.places import Site
from nbtensor.capture.syntax import this_thread
from nbtensor.loops import calls_as_loops, headers, homes, iterators, resuming
from nbtensor.loops.definitions import Outcome
from nbtensor.loops.histories import WORTH_COMPILING, history_of
from nbtensor.loops.native import Native
from nbtensor.loops.reports import Loop
from nbtensor.loops.shared import Shared
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import NONE, UNSET, is_users
from nbtensor.loops.values.numbers import KINDS
from nbtensor.loops.values.tuples import Tuple

__tracebackhide__ = True

_CHUNK_SECONDS = 0.001
_MEASURABLE = 0.0003  # seconds; a shorter time says little about the passes to come
_HEAVY = 0.002  # seconds for one pass, which hooks then hardly slow down
_WORTH_COMPILING_TWICE = 0.5  # seconds, which is about what compiling a nest of array statements takes
_WORTH_COMPILING_UNASKED = 0.3  # seconds; under `%uop_auto` a cell may never run again
_LONGEST_PAUSE = 0.1  # seconds in one run, after which no more loops are translated for later ones
_SETTLING = 64  # passes in Python, within which variables may yet come to fit the code that there is
_MOST_EAGER = 8  # attempts
_FIRST_BATCH, _LARGEST_BATCH = 1 << 10, 1 << 16


class LoopCompiler:
    ending: Any = None

    def __init__(self, pending: Pending, listener: Listener, reports: dict[Hashable, Loop], is_eager: bool) -> None:
        self.shared = Shared(pending, listener, reports, is_eager)
        self.descents: dict[Written, int] = {}  # the tally when the recording of a recursion began
        self.undecided: WeakSet[Takeover] = WeakSet()  # those whose passes are being recorded
        self.running: WeakSet[Takeover] = WeakSet()  # and those that have been handed back

    def begin(self, loop: Written, scope: FunctionType, items: Iterator[Any]) -> Takeover:
        self.undecided.add(takeover := Takeover(self, loop, scope, items))
        is_foreign = (
            isinstance(loop.node, ast.For) and not takeover.length and not self.shared.pending.ledger.is_audited
        )
        if (
            is_foreign
            and headers.can_be_repeated(cast(ast.For, loop.node).iter, scope)
            and not iterators.is_known(items)
        ):
            takeover.whole = Takeover(self, headers.whole(loop), scope, iter(((),)))
        return takeover

    def end_while(self) -> None:
        self.shared.chunk.clear()

    def is_expected(self, function: FunctionType, args: tuple[Any, ...]) -> bool:
        history = history_of(calls_as_loops.loop_for(function.__code__, len(args), ()))
        is_expected = bool(history.versions) and _large_shapes(enumerate(args)) in history.unrecorded_with
        if not is_expected:
            self.descents.setdefault(history.loop, self.shared.pending.cost)
        return is_expected

    def call(self, site: Site, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inner = callbacks.called_by(function, kwargs)
        loop = calls_as_loops.loop_for(inner.__code__, len(args), tuple(kwargs))
        scope = calls_as_loops.scope_for(loop, function, inner, (*args, *kwargs.values()))
        takeover = Takeover(self, loop, scope, iter(range(1)))
        if (cost := self.descents.pop(loop, None)) is not None:
            self.shared.pending.ledger.warming_cost += self.shared.pending.cost - cost
        takeover.native.site, books = site, takeover.native.books
        books.is_call, fullness = True, sum(map(_shows_its_kind, args))
        takeover.history.fullest = max(takeover.history.fullest, fullness)
        takeover.is_typical = fullness == takeover.history.fullest
        takeover.history.unrecorded_with.add(_large_shapes(enumerate(args)))
        if isinstance(outcome := takeover.natively(), Returned):
            return outcome.value
        if books.rehearsal:
            with books.following(takeover.native) as rehearsal:
                rehearsal.returned = [function(*args, **kwargs)]
                return rehearsal.returned[0]
        began = perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            takeover.note_python(perf_counter() - began, 1)
            takeover.history.note_plain(takeover.seconds, 1)

    def unrecorded(self, work: Callable[..., Any], *args: Any) -> Any:
        hooks, this_thread.hooks = this_thread.hooks, Bystander(self.shared.pending, self.shared.listener, self)
        try:
            return work(*args)
        finally:
            this_thread.hooks = hooks


class Takeover:
    passes = 0  # in Python
    seconds = seconds_a_pass = 0.0
    retry_at = 1  # the pass at which code that did not fit is tried again
    heavy_losses = 0  # passes under hooks that gained nothing by it
    can_compile = True
    is_awaited = False  # a loop inside it is worth compiling, and has left that to this one
    is_typical = True  # unlike the last call of a recursion, which may be given empty lists
    is_mostly_numpy = has_own_bits = False
    source: Iterator[Any] | None = None  # where the items come from, if native code is given them in batches
    batch = _FIRST_BATCH
    whole: Takeover | None = None  # of the loop with its header, if its iterator is not one that native code can take

    def __init__(self, compiler: LoopCompiler, loop: Written, scope: FunctionType, items: Iterator[Any]) -> None:
        self.compiler, self.shared, self.history = compiler, compiler.shared, history_of(loop)
        self.native = Native(self.shared, self.history, scope, items, compiler.unrecorded)
        self.at_start, self.length = self.shared.spent, iterators.items_left(items)
        values = {name: homes.own_value(scope, name) for name in self.history.mentioned}
        inputs = {name: values[name] for name in self.history.inputs}
        self.shapes, self.calls_loop = _large_shapes(inputs.items()), any(map(_has_loop, inputs.values()))
        kinds = {name: kind for name, value in values.items() if (kind := _plain_kind(value))}
        self.history.note_start(self.shared.serial, kinds)
        self.history.share_results(self.shared.pending.source)
        # With another number of passes, NumPy's work might go to kernels, which have bits of their own.
        self.extent = self.shapes, self.length
        # A loop around it counts the work of its first passes, so each run must do those once.
        is_inner = bool(compiler.undecided)
        self.unrecorded_extents = self.history.unrecorded_in_run if is_inner else self.history.unrecorded_with

    @property
    def passes_done(self) -> int:
        return self.length - iterators.items_left(self.native.items)

    def is_expected(self) -> bool:
        history, whole = self.history, self.whole and self.whole.history
        is_due = history.can_be_native.get(self.shapes, False)  # which does not wait for the clock
        is_due |= history.has_code or bool(whole and (whole.versions or whole.is_worth_compiling(0)))
        is_unrecorded = self.shapes in history.unrecorded_with or self.extent in self.unrecorded_extents
        return is_due and is_unrecorded and self.extent not in history.recorded_with

    def is_nest(self) -> bool:
        return self.calls_loop or self.history.is_long_nest

    def note_own_bits(self) -> None:
        self.history.recorded_with.add(self.extent)

    def can_do_without_numpy(self) -> bool:
        return self.native.can_do_without_numpy()

    def can_be_native(self, site: Site) -> bool:
        self.native.site, answers = site, self.history.can_be_native
        if self.shapes not in answers:
            answers[self.shapes] = self.native.can_finish_passes(compiles_if_so=not self.new_loops_around())
            for each in self.new_loops_around():
                each.is_awaited |= answers[self.shapes]
        return answers[self.shapes]

    def rest(self, handed: HandBack) -> Iterable[Any]:
        self.native.site = handed.site
        self.is_mostly_numpy, self.has_own_bits = handed.is_mostly_numpy, handed.has_own_bits
        self.compiler.undecided.discard(self)
        if handed.has_begun and handed.has_own_bits:
            self.note_own_bits()
        elif handed.has_begun and handed.is_mostly_numpy:
            self.unrecorded_extents.add(self.extent)
        elif handed.has_begun:
            self.history.unrecorded_with.add(self.shapes)
        return chain.from_iterable(self.chunks(handed))

    def chunks(self, handed: HandBack) -> Iterator[Iterable[Any]]:
        """Each is some items for the loop as written."""
        self.look_at(sys._getframe(1))
        spent, size, books = self.shared.spent.since(self.at_start), 1, self.native.books
        self.seconds_a_pass = spent.in_python / max(self.passes_done, 1)
        self.history.seconds_a_pass = self.seconds_a_pass or self.history.seconds_a_pass
        is_heavy = spent.natively > 0 or self.seconds_a_pass > _HEAVY
        whole = None if handed.has_begun else self.whole
        self.compiler.running.add(self)
        try:
            while True:
                self.shared.pending.reach(self.native.site.place)
                outcome, whole = (whole and self.with_header(whole)) or self.natively(), None
                if books.rehearsal:
                    with books.following(self.native) as rehearsal:
                        for passes in books.pieces(rehearsal.passes):
                            if (outcome := (yield from self.as_written(passes))) is not Outcome.NEXT:
                                break
                if outcome is None and is_heavy and not books.is_sampling and self.may_be_heavy():
                    outcome = self.heavy_pass()
                if outcome is None:
                    began = perf_counter()
                    try:
                        outcome = yield from self.as_written(size)
                    finally:
                        self.note_python(seconds := perf_counter() - began, size)
                    if outcome is Outcome.NEXT and (not self.length or iterators.items_left(self.native.items)):
                        self.history.note_plain(seconds, size)  # it was a whole chunk
                    is_heavy = size == 1 and seconds > _HEAVY
                    size = (
                        size * 4
                        if seconds < _CHUNK_SECONDS
                        else max(size // 2, 1)
                        if seconds > 8 * _CHUNK_SECONDS
                        else size
                    )
                if outcome is not Outcome.NEXT and not (outcome is Outcome.ENDED and self.next_batch()):
                    self.compiler.ending = (
                        {Outcome.BROKE: Broke, Outcome.ENDED: None}[outcome]
                        if isinstance(outcome, Outcome)
                        else outcome
                    )
                    return
        except StopIteration as error:  # the user's own, which must not end the loop in silence
            self.compiler.ending = error
        finally:
            self.compiler.running.discard(self)
            books.close()
            if self.whole and self.passes:
                self.whole.history.note_python(self.seconds)
                self.whole.history.note_plain(self.seconds, 1)
            self.report(handed.reason)

    def look_at(self, frame: FrameType) -> None:
        native, node = self.native, self.history.loop.node
        native.own = frame.f_code.co_cellvars
        self.can_compile = bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED) or frame.f_locals is frame.f_globals
        if isinstance(node, ast.For) and iterators.can_read_ahead(native.items, node.iter):
            self.source = native.items
            self.next_batch()

    def next_batch(self) -> bool:
        batch, self.batch = list(islice(self.source or (), self.batch)), min(4 * self.batch, _LARGEST_BATCH)
        self.native.items = iter(batch)
        return bool(batch)

    # In Python

    def as_written(self, size: int) -> Generator[Iterable[Any], None, Outcome]:
        if isinstance(self.history.loop.node, ast.While):
            self.shared.chunk = chunk = [()] * size
            yield chunk
            return Outcome.NEXT if chunk else Outcome.ENDED
        if not (first := list(islice(self.native.items, 1))):
            return Outcome.ENDED
        yield first
        first.clear()
        yield islice(self.native.items, size - 1)
        return Outcome.NEXT

    def note_python(self, seconds: float, passes: int) -> None:
        self.passes, self.seconds = self.passes + passes, self.seconds + seconds
        self.shared.spent = self.shared.spent.plus(in_python=seconds)
        self.history.note_python(seconds)
        if seconds > _MEASURABLE:
            self.seconds_a_pass = self.history.seconds_a_pass = seconds / passes

    def may_be_heavy(self) -> bool:
        """While its own code is coming, no inner loop is worth compiling. But some may be native already."""
        is_coming = not all(version.is_ready() for version in self.history.versions)
        may_gain = not is_coming or self.shared.spent.since(self.at_start).natively > 0
        return self.can_compile and may_gain and self.heavy_losses < 3 and self.history.may_reach_loops

    def heavy_pass(self) -> Any:
        if not (item := list(islice(self.native.items, 1))):
            return Outcome.ENDED
        before, began = self.shared.spent, perf_counter()
        outcome = self.native.as_loops_own(resuming.whole_pass, self.history.definition, self.native.scope, item.pop())
        inner = self.shared.spent.since(before)
        seconds = perf_counter() - began - inner.compiling
        self.shared.spent = self.shared.spent.plus(in_python=-inner.in_python)
        self.note_python(seconds - inner.natively, 1)
        self.heavy_losses += not inner.natively and inner.in_python < 0.9 * seconds
        return outcome

    # Natively

    def natively(self) -> Any:
        native, history = self.native, self.history
        if not self.can_compile:
            return None
        if native.misfits and self.passes >= self.retry_at:
            native.misfits, self.retry_at = set(), 2 * self.passes + 1
            if (outcome := self.entered()) is not None or not native.misfits:
                return outcome
        is_settling = self.passes < _SETTLING and self.seconds < (WORTH_COMPILING if self.passes < 4 else _HEAVY)
        if self.is_typical and (history.is_outdated or not native.fitting) and not (native.misfits and is_settling):
            self.consider_compiling()
        return self.entered()

    def entered(self) -> Any:
        native = self.native
        if not native.has_run:
            early = self.passes_done if self.length and not self.source else self.passes
            native.books.early = 0 if self.has_own_bits else early
        native.books.is_sampling = False
        return native.run()

    def with_header(self, whole: Takeover) -> Any:
        """How the loop ended, unless it is yet to begin."""
        if whole.history.is_running or not self.can_compile:
            return None
        whole.native.site, whole.native.own, whole.native.books.is_call = self.native.site, self.native.own, True
        whole.history.is_running = True
        try:
            outcome = whole.natively()
        finally:
            whole.history.is_running = False
        self.native.has_run = whole.native.has_run
        return None if outcome is Outcome.NEXT else outcome

    def consider_compiling(self) -> None:
        history, is_counted = self.history, self.length > 0
        to_come = self.seconds_a_pass * iterators.items_left(self.native.items) if is_counted else 2 * self.seconds
        if is_counted and not iterators.items_left(self.native.items):  # an iterator that has run out shows no kinds
            return
        if history.may_stop_early and self.seconds_a_pass < _HEAVY:
            to_come = min(to_come, 4 * self.seconds)
        if self.shared.pending.recorder.sizes.least and history.seconds_in_python + to_come < _WORTH_COMPILING_UNASKED:
            return
        if self.shared.is_eager and not history.obstacle and history.attempts < _MOST_EAGER:
            self.native.compile(aside=False)
        elif history.seconds_in_python + to_come < _WORTH_COMPILING_TWICE and self.is_in_loop_to_compile():
            pass
        elif history.is_worth_compiling(to_come) or (self.is_awaited and not history.attempts):
            self.native.compile(aside=self.is_mostly_numpy)  # NumPy goes on meanwhile, and lets go of Python's lock
        elif history.is_worth_compiling_for_later(self.seconds + to_come) and self.shared.pause < _LONGEST_PAUSE:
            before = self.shared.spent
            self.native.compile_for_later()
            self.shared.pause += self.shared.spent.since(before).compiling

    def is_in_loop_to_compile(self) -> bool:
        """Whether one around it is about to be compiled, with this one in it, for the first time or again."""
        is_outdated = any(each is not self and each.history.is_outdated for each in self.compiler.running)
        return is_outdated or bool(self.new_loops_around())

    def new_loops_around(self) -> list[Takeover]:
        """Those that may yet be compiled: after their first pass, or if they are long, after their third."""
        others = (each for each in self.compiler.undecided if each is not self and each.length > 1)
        return [
            each for each in others if not each.history.versions and each.passes_done <= (3 if each.length > 5 else 1)
        ]

    def report(self, reason: str | None) -> None:
        native, obstacle = self.native, (self.whole and self.whole.history.obstacle) or self.history.obstacle
        if native.has_run or self.shared.pending.strict:
            return
        if obstacle and self.seconds > _HEAVY:
            self.shared.listener.fall_back(
                native.site, f"the loop ran in Python, because of {obstacle[1]} in line {obstacle[0]}"
            )
        elif reason:
            self.shared.listener.fall_back(native.site, f"the rest of the loop ran in NumPy: {reason}")


def _plain_kind(value: Any) -> Value | None:
    """Of what a variable may hold before the first pass gives it its real value, as `(np.inf, None)` for a best."""
    if type(value) is tuple and len(value) < 8:
        items = tuple(kind for each in value if type(each) is not tuple and (kind := _plain_kind(each)))
        return Tuple(items) if 0 < len(items) == len(value) else None
    return NONE if value is None else UNSET if value is UNSET.thing else KINDS.get(type(value))


def _has_loop(value: Any) -> bool:
    return type(value) is FunctionType and is_users(value) and has_loop(value.__code__)


def _shows_its_kind(value: Any) -> bool:
    return value is not None and (type(value) not in (list, tuple, dict, set) or len(value) > 0)


def _large_shapes(named: Iterable[tuple[Hashable, Any]]) -> Hashable:
    return frozenset((name, each.shape) for name, each in named if type(each) is np.ndarray and each.size > sizes.SMALL)
