"""Repeats a `jit` call on vectors of a new length, which would take longer to record and plan than NumPy takes to do.

Two calls of different lengths are watched. If their Python never learnt the length, except as a number to calculate
with, and both ran the same machine code, then that code serves any length, and the two calls show which of its
arguments grow. Each graph must be one kernel over vectors, as a call that was recorded afresh would make it too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np

from nbtensor.backends.cpu.executable import CpuExecutable
from nbtensor.capture.arrays import sizes
from nbtensor.capture.calls.ufuncs import InPlace, Ufunc
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place
from nbtensor.codegen.lengths import FEWEST_ELEMENTS
from nbtensor.runs.parts import Part
from nbtensor.runs.run import Run
from nbtensor.runs.settings import Settings
from nbtensor.runs.shortcuts.checks import Checks, UnrepeatableError, form_of
from nbtensor.runs.shortcuts.direct import as_in, is_direct, launch_directly
from nbtensor.runs.shortcuts.shortcut import Arithmetic, Launch, Shortcut, quietly
from nbtensor.runs.shortcuts.witness import Witness
from nbtensor.runs.shortcuts.writing import Calculation

__tracebackhide__ = True

LONGEST = 1 << 22  # elements; beside more, recording costs little
MOST_WATCHED = 6  # calls
LARGEST_SHARED_INT = 256  # Python keeps one object for each up to this

Step = Callable[[list[Any], int], None]  # is given the objects, and by how much the length has grown

_METHODS = frozenset(("sum", "mean", "max", "min", "prod", "astype", "clip", "copy"))
_BLIND_TO_LENGTH = frozenset(
    {np.sum, np.mean, np.max, np.min, np.prod, np.clip, np.where, np.asarray}
    | {getattr(np.ndarray, name) for name in _METHODS}
)
_LENGTH_FROM: dict[str, Callable[[Any], Any]] = {"size": lambda size: size, "shape": operator.itemgetter(0)}


class LengthWitness(Witness):
    """It gives up at any operation that is not listed as the same at every length. A length itself is a late number."""

    def record(
        self, place: Place, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Action:
        entry, _ = self.pending.dispatcher.entry_of(function, args)
        name = args[1] if function is getattr else "size" if function is len else None
        if name in _LENGTH_FROM and type(args[0]) is np.ndarray and args[0].ndim == 1:
            result = super().record(place, function, args, kwargs)()
            self.require((length := _LENGTH_FROM[name](result)) > LARGEST_SHARED_INT)
            self.note(Calculation(len, args[:1], length))
            return [result].pop
        is_elementwise = isinstance(entry, Ufunc | InPlace) and not entry.ufunc.signature
        self.require(is_elementwise or name in _METHODS or (entry is not None and entry.function in _BLIND_TO_LENGTH))
        return super().record(place, function, args, kwargs)

    def plainly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Action:
        self.require(np.ndarray not in map(type, (*args, *kwargs.values())))
        return super().plainly(function, *args, **kwargs)

    def is_own_object(self, number: Any) -> bool:
        return super().is_own_object(number) or (type(number) is int and abs(number) > LARGEST_SHARED_INT)


class _Watched(NamedTuple):
    length: int
    shortcut: Shortcut
    parts: Sequence[Part]  # one for each launch
    run: Run


class AnyLength:
    """What is known of one function."""

    def __init__(self) -> None:
        self._last_length = self._watches = 0
        self._first: _Watched | None = None
        self._second: _Watched | None = None
        self._checks: Checks | None = None
        self._vectors: list[int] = []  # the positions, among the objects of a call, of those that have the length
        self._steps: list[Step] = []
        self.floats_change = True

    def fit(self, roots: tuple[Any, ...]) -> list[Any] | None:
        """The objects of a call that can be repeated. Any fault but an underflow will raise a flag."""
        return self._found(roots) if self._second and np.geterr()["under"] == "ignore" else None

    def wants_to_watch(self, roots: tuple[Any, ...]) -> bool:
        _, args, kwargs = roots
        vectors = (len(each) for each in (*args, *kwargs.values()) if type(each) is np.ndarray and each.ndim == 1)
        last, self._last_length = self._last_length, max(vectors, default=0)
        if not (last and last != self._last_length and _is_long(self._last_length)) or self._watches >= MOST_WATCHED:
            return False
        if self._found(roots) is None:
            self._first = self._second = self._checks = None
        self.floats_change = self.floats_change if self._first else self._watches % 2 == 0
        self._watches += 1
        return True

    def learn(self, shortcut: Shortcut, run: Run) -> None:
        launches = [step for step in shortcut.steps if not isinstance(step, Arithmetic)]
        if shortcut.overlaps or not launches or not all(_is_plain(step, run) for step in launches):
            return
        parts = [run._parts[step.batch.graph] for step in launches if isinstance(step, Launch)]
        watched = _Watched(self._last_length, shortcut, parts, run)
        if self._first and _are_alike(self._first, watched):
            self._second, self._steps = watched, [*_steps_of(self._first, watched)]
            return
        each, wanted = list(shortcut.checks.each), (watched.length,)
        self._vectors = [at for at, (*_, how, form) in enumerate(each, 1) if how is form_of and form[0] == wanted]
        for at in self._vectors:
            each[at - 1] = each[at - 1]._replace(describe=_form_but_length, expected=each[at - 1].expected[1:])
        self._first, self._second, self._checks = watched, None, shortcut.checks._replace(each=tuple(each))

    def take(self, objects: list[Any], settings: Settings) -> Any:
        """The call's result. At a raised flag it raises UnrepeatableError. It changes no argument, even then."""
        assert self._second
        return as_in(self._second.run, settings, partial(self._taken, objects))

    def _taken(self, objects: list[Any]) -> Any:
        assert self._first
        growth = len(objects[self._vectors[0]]) - self._first.length
        for step in self._steps:
            step(objects, growth)
        return self._first.shortcut.result(objects)

    def _found(self, roots: tuple[Any, ...]) -> list[Any] | None:
        if self._checks is None or (found := self._checks.passed(roots)) is None:
            return None
        lengths = {len(found[at]) for at in self._vectors}
        return found if len(lengths) == 1 and _is_long(lengths.pop()) else None


def _is_long(length: int) -> bool:
    return max(sizes.SMALL, FEWEST_ELEMENTS) < length <= LONGEST


def _form_but_length(value: Any) -> Any:
    return (form := form_of(value)) and form[1:]


def _is_plain(step: object, run: Run) -> bool:
    """Whether it is one kernel on whole vectors, which needs no launcher."""
    return (
        isinstance(step, Launch)
        and is_direct([step], run)
        and len(run._parts[step.batch.graph].executable.binaries) == 1
        and all(type(get) is operator.itemgetter for get in step.buffers)
        and all(len(node.shape) <= 1 for node in step.batch.graph.toposort())
    )


def _are_alike(first: _Watched, second: _Watched) -> bool:
    """Whether they differ only in numbers that grew as the length did."""
    if [*map(type, first.shortcut.steps)] != [*map(type, second.shortcut.steps)] or first.length == second.length:
        return False
    for one, other in zip(first.parts, second.parts, strict=True):
        (binary,), (twin,) = one.executable.binaries, other.executable.binaries
        if binary.source.text != twin.source.text:
            return False
        growths = {twin.program.lengths[slot] - length for slot, length in binary.program.lengths.items()}
        if not growths <= {0, second.length - first.length}:
            return False
    return True


def _steps_of(first: _Watched, second: _Watched) -> Iterator[Step]:
    parts = zip(first.parts, second.parts, strict=True)
    pairs = zip(first.shortcut.steps, second.shortcut.steps, strict=True)
    for is_arithmetic, group in groupby(pairs, lambda pair: isinstance(pair[0], Arithmetic)):
        if is_arithmetic:
            yield partial(_calculate, [cast(Arithmetic, step) for step, _ in group])
        else:
            yield from (_growing(cast(Launch, step), cast(Launch, twin), *next(parts)) for step, twin in group)


def _calculate(steps: Sequence[Arithmetic], objects: list[Any], _: int) -> None:
    quietly(_calculate_each, (steps, objects))


def _calculate_each(steps: Sequence[Arithmetic], objects: list[Any]) -> None:
    for function, operands, kind in steps:
        objects.append(number := function(*[get(objects) for get in operands]))
        if type(number) is not kind:
            raise UnrepeatableError


def _growing(step: Launch, twin: Launch, part: Part, other: Part) -> Step:
    executable = cast(CpuExecutable, part.executable)
    own, others = executable.binaries[0].program.lengths, other.executable.binaries[0].program.lengths
    lengths = [(slot, length, length != others[slot]) for slot, length in own.items()]
    grows = [one != another for one, another in zip(step.fresh, twin.fresh, strict=True)]

    def take(objects: list[Any], growth: int) -> None:
        grown, now = step, {slot: length + growth * is_growing for slot, length, is_growing in lengths}
        if any(grows):
            forms = zip(step.fresh, grows, strict=True)
            grown = step._replace(fresh=[((f[0][0] + growth,), *f[1:]) if is_growing else f for f, is_growing in forms])
        grown.take(objects, partial(launch_directly, executable.with_lengths(now) if now else executable))

    return take
