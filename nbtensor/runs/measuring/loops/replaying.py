"""Replays one entry of a compiled loop, natively and in Python, each time on new copies of what it began with."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, repeat
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.syntax import unheard
from nbtensor.loops import calls_as_loops, cpython, snapshots
from nbtensor.loops.auditing import AUDIT_SECONDS, CLOCKS, Rehearsal
from nbtensor.runs import check
from nbtensor.runs.measuring.loops.copying import ChangedError, Copy
from nbtensor.runs.measuring.loops.keeping import Start, owners_in
from nbtensor.runs.measuring.loops.making import stopped_clock
from nbtensor.runs.measuring.loops.plain import Plain
from nbtensor.runs.measuring.progress import Progress

TURNS = 7
LONGEST_PASS = 0.25  # seconds natively; Python cannot be stopped within one
_CHUNK_SECONDS = 0.01
_BRIEF, _SETTLING = 0.008, 0.15  # seconds


class CannotReplayError(Exception):
    """Its message goes on from the words "The loop"."""


class Replayed(NamedTuple):
    """The seconds are those of the whole entry."""

    gain: float  # Python's time over `core_seconds`
    seconds: float
    core_seconds: float
    passes: int  # that Python did
    distances: dict[str, tuple[float, float, bool]]  # by variable


def replayed(start: Start, variables: Mapping[str, Any], progress: Progress, *, is_timed: bool) -> Replayed:
    if start.copy is None:
        raise CannotReplayError("has lost its copy to later cells")
    if start.core_seconds > LONGEST_PASS * start.passes:
        raise CannotReplayError("has passes that are too long to replay")
    began, turns = perf_counter(), list[Replayed]()

    def tell() -> None:
        progress((perf_counter() - began) / AUDIT_SECONDS, "replaying")

    replayer = _Replayer(start, start.copy, variables, tell)
    try:
        with np.errstate(all="ignore"), unheard():
            while not turns or (is_timed and len(turns) < TURNS and perf_counter() - began < AUDIT_SECONDS):
                turns.append(replayer.turn(AUDIT_SECONDS / (3 if is_timed else 1)))
    except ChangedError as error:
        raise CannotReplayError(f"reads `{error}`, which is gone or no longer fits") from None
    except MemoryError:
        raise CannotReplayError("has too much data to copy") from None
    turns.sort(key=lambda turn: turn.gain * turn.core_seconds)
    best = turns[len(turns) // 4]  # the lower quartile, as a busy machine slows Python the most
    seconds, core_seconds = median(turn.seconds for turn in turns), median(turn.core_seconds for turn in turns)
    return best._replace(gain=best.gain * best.core_seconds / core_seconds, seconds=seconds, core_seconds=core_seconds)


class _Replay(Rehearsal):
    """An entry on copies, which is given its inputs instead of fetching them."""

    def __init__(self, start: Start, copies: list[Any], most_passes: int) -> None:
        owners, self.items = owners_in(start.version), copies[-1]
        super().__init__(start.version, copies[0], self.items, start.muted, most_passes)
        for index, thing in zip(owners, copies, strict=False):
            self.held[index], self[cpython.place_of(index)] = thing, id(thing)
        self.given, self.patience = iter(copies[len(owners) :]), 1 + 8 * start.seconds
        self.fetched = len(self.version.inputs)

    def fetch(self, number: int) -> Any:
        if not 0 <= number < len(self.version.inputs):
            return super().fetch(number)
        self.inputs.append(found := next(self.given))
        return found

    @staticmethod
    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return Rehearsal.call(stopped_clock(function) if function in CLOCKS else function, *args, **kwargs)

    def save(self) -> None:
        """Nothing needs putting back."""

    def let_go(self) -> None:
        """Functions and their variables make cycles, and large copies must not wait for the collector."""
        self.held[0].__globals__.clear()

    def poll(self) -> bool:
        """No other thread can see its data, and no progress bar waits for it."""
        self.glanced = perf_counter()
        return super().poll() or self.glanced - self.began > self.patience


class _Replayer:
    def __init__(self, start: Start, copy: Copy, variables: Mapping[str, Any], tell: Callable[[], None]) -> None:
        self.start, self.copy, self.variables, self.tell = start, copy, variables, tell
        self.plain, self.is_call = Plain(start.loop, start.version), calls_as_loops.is_call(start.loop)

    def turn(self, most_seconds: float) -> Replayed:
        """Python does the passes that fit in the time. Native code does those too, and then all."""
        start = self.start
        whole = self.natively(sys.maxsize if start.is_last else start.passes)
        if whole.passes != start.passes:
            raise self.failure()
        plain_seconds, passes, left = self.in_python(most_seconds)
        part = self.natively(passes) if passes < start.passes else whole
        ours = part.left
        distances = {name: check.flat_distance(ours.get(name, []), left.get(name, [])) for name in left | ours}
        return Replayed(plain_seconds / part.core_seconds, whole.seconds, whole.core_seconds, passes, distances)

    def failure(self) -> CannotReplayError:
        names = ", ".join(f"`{name}`" for name in self.copy.names)
        return CannotReplayError(
            f"does other work on the present values of {names}" if names else "uses something that cannot be replayed"
        )

    def natively(self, most_passes: int) -> _Replay:
        """A brief one finds the caches as a cell does. Others go on until BLAS's threads have stopped spinning."""
        began = perf_counter()
        while True:
            self.tell()
            replay = _Replay(self.start, self.loaded(), most_passes)
            replay.rehearse(self.start.last, self.is_call)
            replay.let_go()
            if not replay.is_whole:
                raise self.failure()
            if replay.seconds < _BRIEF or perf_counter() - began > _SETTLING:
                return replay

    def in_python(self, most_seconds: float) -> tuple[float, int, dict[str, list[Any]]]:
        """Its seconds, its passes, and what it left in the variables."""
        copies, most = self.loaded(self.plain.function_code), self.start.passes
        if snapshots.rests_on_addresses(copies):
            raise self.failure()
        replay, passes = _Replay(self.start, copies, 0), most
        items = repeat(()) if isinstance(self.start.loop.node, ast.While) else replay.items
        replay.is_arranged_as_before()

        def chunks() -> Iterator[Iterable[Any]]:
            nonlocal passes
            done, size = 0, 1
            while done < most and (before := perf_counter()) - began < most_seconds:
                yield islice(items, size := min(size, most - done))
                done, size = done + size, size * (4 if perf_counter() - before < _CHUNK_SECONDS else 1)
                self.tell()
            passes = done

        try:
            run, began = self.plain.runner(copies[0]), perf_counter()
            result = run(chain.from_iterable(chunks()))
        except Exception:
            raise self.failure() from None
        seconds, replay.returned = perf_counter() - began, [result] * self.is_call
        left = replay.contents()
        replay.let_go()
        return seconds, passes, left

    def loaded(self, *edit: Any) -> Any:
        try:
            return self.copy.loaded(self.variables, *edit)
        except (ChangedError, MemoryError):
            raise
        except Exception:
            raise self.failure() from None
