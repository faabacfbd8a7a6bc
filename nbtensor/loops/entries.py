"""One entry into native code: hands it the inputs, and afterwards gives Python back its variables."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds microseconds to each call
import ctypes
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from signal import SIGINT
from time import perf_counter
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from nbtensor.capture import sources
from nbtensor.capture.arrays import error_state
from nbtensor.loops import cpython, homes, spreading, threads
from nbtensor.loops.checks import TO_MUTE
from nbtensor.loops.code import Word
from nbtensor.loops.definitions import Point
from nbtensor.loops.homes import NOTHING
from nbtensor.loops.operations.arrays import faults
from nbtensor.loops.translation import calls, functions, handover, loops
from nbtensor.loops.values import allocation, exposed, heap, pool
from nbtensor.loops.values.arrays import ARRAY_ROOM
from nbtensor.loops.values.known import MATCHER
from nbtensor.loops.versions import Version, likeness

__tracebackhide__ = True

_GLANCE_SECONDS = 0.02  # between two looks at what other threads are doing
_MOST_GARBAGE = 1 << 28  # bytes that may gather, if the exits that free them take long
_LONGEST_STAY = 0.25  # seconds; then it exits between two passes, so that a progress bar moves


class Stop(NamedTuple):
    """Where one native function stopped."""

    point: Point
    owner: FunctionType
    waiting: tuple[Any, ...]
    variables: dict[str, Any]


class _Misfit:
    """Of no kind that any code was compiled for."""


class Entry:
    loading_seconds = 0.0
    threads = 1
    core_seconds = 0.0  # spent in the loop, without the copying before and after
    stops: list[Stop]  # innermost first; none if the inputs did not fit
    most_passes = sys.maxsize
    error: BaseException | None = None
    observer: Callable[[Entry], None] | None = None  # sees it once it has all its inputs
    results: tuple[Any, ...] = ()  # what a library call gave, if that was unexpected

    def __init__(self, version: Version, owner: FunctionType, items: Iterator[Any], muted: set[int]) -> None:
        self.version, self.context = version, version.context.from_buffer_copy(version.first_context)
        self.fetched, self.began, self.muted = 0, perf_counter(), muted
        self.held: list[Any] = [owner, [items], *version.held[2:]]
        self[cpython.place_of(0)] = id(owner)
        self.kept: list[Any] = []
        self.inputs: list[Any] = []
        self.frames: list[Any] = []
        self.spares: list[Any] = []
        self.callers: list[FunctionType] = []
        self.signals: list[int] = []
        for offset in muted:
            ctypes.c_uint8.from_buffer(self.context, offset).value = 1

    def __getitem__(self, word: Word) -> int:
        return self.context[self.version.words[word]] if word in self.version.words else 0

    def __setitem__(self, word: Word, value: int) -> None:
        if word in self.version.words:
            self.context[self.version.words[word]] = value

    def run(self, after: Callable[[int], None]) -> None:
        """`after` is told how many passes began. An interrupt waits until then, when every variable is whole again."""
        frames, results, chunks, collects = self.frames, list[Any](), list[Any](), gc.isenabled()
        objects: dict[Word, Any] = {
            cpython.KEPT: self.kept,
            heap.CHUNKS: chunks,
            heap.COPIES: {},
            handover.FRAMES: frames,
            cpython.RESULT: results,
            handover.POLL: self.poll,
            calls.CALLERS: self.callers,
            pool.POOL: pool.empty(),
            pool.SPARES: self.spares,
            allocation.SCRATCH: {},
            exposed.ROWS: exposed.ROWS in self.version.words and WeakValueDictionary(),
            functions.FETCH: self.fetch,
            MATCHER: self.match,
        }
        for word, thing in objects.items():
            self[word] = id(thing)
        self[loops.MOST_PASSES], self[threads.IS_ALONE] = self.most_passes, not self.version.pacing.shares
        self[cpython.FUEL], self[cpython.GARBAGE_LIMIT] = handover.FULL_TANK, self.version.garbage
        self[ARRAY_ROOM] = self.version.array_room
        if functions.DEPTH_LEFT in self.version.words:
            self[functions.DEPTH_LEFT] = sys.getrecursionlimit() - sum(1 for _ in _stack_of(sys._getframe()))
        if faults.RAISES in self.version.words:
            self[faults.RAISES] = not error_state.is_deferrable()
        self.is_watched = self.version.has_containers and _others_run_users_code()
        self.handler = _signal.getsignal(SIGINT)
        is_heard = callable(self.handler) and threading.current_thread() is threading.main_thread()
        if is_heard:
            _signal.signal(SIGINT, self.hear)
        try:
            self.version.enter(self.context)
            self.stops = self.give_back(frames) if frames else []
            after(self[loops.PASSES])
        finally:
            if is_heard:
                _signal.signal(SIGINT, self.handler)
            if collects:
                gc.enable()
            self.inputs.clear()
            self.kept.clear()
            heap.give_back(chunks)
        self.take(results)
        copying = self.loading_seconds + perf_counter() - self.began
        if copying > self.core_seconds / 4 and self[cpython.GARBAGE] > self[cpython.GARBAGE_LIMIT]:
            self.version.garbage = min(4 * self.version.garbage, _MOST_GARBAGE)
        if copying > self.core_seconds / 4 and self[ARRAY_ROOM] < 0:
            self.version.array_room = min(2 * self.version.array_room, _MOST_GARBAGE)

    def take(self, results: list[Any]) -> None:
        if results and type(results[0]) is tuple:
            self.results = results[0]
        elif results:
            self.error = results[0]
            if (first := self.error.__traceback__) and first.tb_frame.f_code.co_code == _CALLER.co_code:
                self.error.__traceback__ = first.tb_next
        if self[functions.DEPTH_LEFT] < 0 and len(self.stops) > 1:
            self.error = RecursionError("maximum recursion depth exceeded")
        try:
            while self.signals:
                self.handler(self.signals.pop(), None)
        except BaseException as error:
            self.error = error.with_traceback(None)

    def give_back(self, frames: list[Any]) -> list[Stop]:
        version, stops = self.version, []
        for route, value in zip(version.shared, frames.pop(), strict=True):
            self.homes[route].set(value)
        for number, waiting, values in frames:
            point = version.points[number]
            stops.append(Stop(point, self.held[point.owner], waiting, dict(zip(point.variables, values, strict=True))))
        point, owner, _, variables = stops[-1]
        for name in [name for name in variables if name not in point.definition.own and not name.startswith("#")]:
            if (value := variables.pop(name)) is not NOTHING or name in version.deletable:
                homes.home_of(owner, name).set(value)
        return stops

    @property
    def culprit(self) -> Point:
        """Where the exit began. That may be in a function which has had no effect, and so has no stop."""
        return self.version.points[first - 1] if (first := self[handover.FIRST_POINT]) else self.stops[0].point

    @property
    def to_mute(self) -> int | None:
        return address - ctypes.addressof(self.context) if (address := self[TO_MUTE]) else None

    # What native code calls

    def fetch(self, number: int) -> Any:
        found: Any = _Misfit
        if number < 0:
            elapsed, self.began = (now := perf_counter()) - self.began, now
            self.glanced = self.polled = now
            self.loading_seconds, self.core_seconds = (
                (elapsed, 0.0) if number == functions.BEGINNING else (self.loading_seconds, elapsed)
            )
            if number == functions.ENDING:
                gc.disable()  # it would walk the new objects over and over
                if self.threads == 1 and self[loops.PASSES]:
                    self.version.spreading.seconds_a_pass = elapsed / self[loops.PASSES]
            else:
                self.begin()
            return None
        for (fetch, holder, keys), index in self.version.inputs[self.fetched : number + 1]:
            try:
                found = fetch(self.held[holder], *keys)
            except Exception:
                return _Misfit
            if index is not None and found is not self.held[index]:  # such inputs are checked before the next other
                self.match(index, found)
                if found is not self.held[index]:
                    return _Misfit
        self.fetched = number + 1
        if number == len(self.version.inputs):
            if not self.is_arranged_as_before():
                return _Misfit
            return self.observer and self.observer(self)
        self.inputs.append(found)
        return found

    def begin(self) -> None:
        for permit in self.version.permits.granted(self.context) if self.version.permits else ():
            self[permit] = 1
        if self.version.changes and not self.is_watched:
            self[loops.PASSES], self.threads = spreading.spread(self, self.version.changes)

    def take_batch(self) -> bool:
        columns = zip(*(values for _, _, values in reversed(self.frames)), strict=True)
        latest = [next((each for each in column if each is not NOTHING), NOTHING) for column in columns]
        self.give_back([(self.frames[-1][0], (), latest), ()])
        self.frames.clear()
        if self.poll():
            self[cpython.IS_DUE] = 1
        return bool(self[cpython.IS_DUE])

    def is_arranged_as_before(self) -> bool:
        version, held = self.version, self.held
        if any(held[index] is None for index in version.likenesses):
            return False
        self.homes = [homes.home_of(held[owner], name) for owner, name in version.routes]
        first: dict[Any, int] = {}
        for owner, name, line in version.step_lines:
            self.callers.append(
                FunctionType(_caller(held[owner].__code__.co_filename, name, line), held[owner].__globals__)
            )
        return version.sharing == [first.setdefault(home.key, number) for number, home in enumerate(self.homes)]

    def match(self, index: int, thing: Any) -> None:
        is_free = self.held[index] is None and not any(each is thing for each in self.held)
        if is_free and index in self.version.likenesses and likeness(thing) == self.version.likenesses[index]:
            self.held[index], self[cpython.place_of(index)] = thing, id(thing)

    def poll(self) -> bool:
        now = perf_counter()
        if work := self[threads.SHAREABLE_WORK]:
            self.version.pacing.note(now - self.polled, work)
            self[threads.SHAREABLE_WORK], self[threads.IS_ALONE], self.polled = 0, not self.version.pacing.shares, now
        if now - self.glanced > _GLANCE_SECONDS:
            self.glanced = now
            if self.is_watched or _others_run_users_code():
                return True
            if now - self.began > max(_LONGEST_STAY, 50 * self.loading_seconds):
                self[cpython.IS_DUE] = 1
        return bool(self.signals)

    def hear(self, number: int, where: FrameType | None) -> None:
        if self[calls.IS_IN_STEP]:
            self.handler(number, where)
        else:
            self.signals.append(number)


def _others_run_users_code() -> bool:
    """Such a thread may be waiting for a variable to change, or be changing one."""
    own = threading.get_ident()
    stacks = (_stack_of(top) for thread, top in sys._current_frames().items() if thread != own)
    return any(sources.is_users_file(each.f_code.co_filename) for stack in stacks for each in stack)


def _stack_of(frame: FrameType | None) -> Iterator[FrameType]:
    """`walk_stack` would look up each one's line."""
    while frame:
        yield frame
        frame = frame.f_back


_CALLER = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__


@lru_cache(maxsize=1024)
def _caller(filename: str, name: str, line: int) -> CodeType:
    return _CALLER.replace(co_filename=filename, co_name=name, co_firstlineno=line)
