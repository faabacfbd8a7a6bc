"""Hooks that watch a call while they record it, and afterwards say how to repeat it, if that can be done."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from itertools import combinations
from types import BuiltinMethodType
from typing import Any

import numpy as np

from nbtensor.capture.batch import Batch
from nbtensor.capture.harmless import ATOMS, CONTAINERS, NUMBERS
from nbtensor.capture.hooks import Hooks, Step
from nbtensor.capture.places import Place
from nbtensor.capture.table.entry import TABLE
from nbtensor.capture.table.rule import Rule
from nbtensor.shortcuts.checks import Survey, UnrepeatableError
from nbtensor.shortcuts.shortcut import Getter, Shortcut, window_on

_FIXED_ATTRIBUTES: tuple[type, ...] = (*ATOMS, *CONTAINERS, np.ufunc, np.dtype)


class Witness(Hooks):
    """A number that a reduction gave is *late*: it will differ next time, so only plain arithmetic may depend on it.

    Anything else that a shortcut could not repeat counts as an escape.
    """

    def begin(self, roots: tuple[Any, ...]) -> None:
        self.batch: Batch | None = None
        self.late: list[Any] = []
        self.steps: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []  # what gave each late number but the first
        self.launch, self.recorder.launch = self.recorder.launch, self.watch_launch
        self.survey: Survey | None = None
        try:
            self.survey = Survey(roots, self.is_users)
        except UnrepeatableError:
            self.escapes += 1

    def let_go(self) -> None:
        self.survey, self.batch, self.recorder.launch = None, None, self.launch

    def watch_launch(self, batch: Batch) -> None:
        self.escapes += self.batch is not None
        self.batch = None if self.escapes else batch
        self.launch(batch)

    def is_late(self, value: Any) -> bool:
        """Whether it is or holds a late number."""
        if type(value) is slice:
            value = value.start, value.stop, value.step
        if type(value) is tuple or type(value) is list:
            return len(value) > len(self.late) + 16 or any(type(v) in CONTAINERS or self.is_late(v) for v in value)
        return any(value is number for number in self.late)

    # Hooks

    def flush(self) -> None:
        super().flush()
        self.let_go()  # unknown code can tell whether an array is still held

    def read(self, value: Any) -> Any:
        self.escapes += bool(self.late) and self.is_late(value)
        return super().read(value)

    def record(self, place: Place, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        self.escapes += bool(self.late) and function is not getattr and function is not len
        step = super().record(place, function, args, kwargs)
        if self.escapes or self.recorder.peeks == len(self.late[:1]):
            return step
        result = step()
        self.late += [result] * isinstance(result, np.number)  # an array would be kept alive, and so be stored
        self.escapes += not (self.recorder.peeks == 1 and isinstance(result, np.number) and _is_one_rule(function))
        return [result].pop

    def plainly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Step:
        if self.survey and not self.escapes:
            try:
                if self.late and any(map(self.is_late, (*args[function is operator.getitem :], *kwargs.values()))):
                    return [self.late_result(function, args, kwargs)].pop
                if function is getattr and not isinstance(args[0], _FIXED_ATTRIBUTES):
                    self.survey.attribute(*args)
            except (UnrepeatableError, ArithmeticError, ValueError, TypeError):
                self.escapes += 1
        return super().plainly(function, *args, **kwargs)

    def late_result(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Late numbers are known by identity, so each must be a new object, as a float is and a small int is not."""
        is_method = type(getattr(function, "__self__", None)) in CONTAINERS
        if kwargs or is_method or not all(type(arg) in NUMBERS for arg in args):
            raise UnrepeatableError
        with np.errstate(all="raise"):
            result = function(*args)
        if not isinstance(result, float | np.number) or any(result is arg for arg in args):
            raise UnrepeatableError
        self.late.append(result)
        self.steps.append((function, args))
        return result

    # Afterwards

    def shortcut(self, result: Any) -> Shortcut:
        """How to repeat the call that gave this result. Raises UnrepeatableError if it cannot be done."""
        survey, batch = self.survey, self.batch
        if self.escapes or survey is None or batch is None or self.recorder.peeks != len(self.late[:1]):
            raise UnrepeatableError
        fresh = [batch.originals[slot] for slot in sorted(batch.fresh)]
        objects = [*survey.found, *fresh, *self.late]
        positions = {id(value): position for position, value in reversed(list(enumerate(objects)))}
        arrays = {
            position: objects[position] for position in positions.values() if type(objects[position]) is np.ndarray
        }
        if any(np.may_share_memory(*pair) for pair in combinations(arrays.values(), 2)):
            raise UnrepeatableError

        built: set[int] = set()

        def getter(value: Any) -> Getter:
            if type(value) is tuple:
                return partial(_applied, lambda *items: items, tuple(map(getter, value)))
            if id(value) in positions:
                return operator.itemgetter(positions[id(value)])
            if type(value) in (list, dict) and id(value) not in built:  # the call made it, and it turns up once
                built.add(id(value))
                if type(value) is list:
                    return partial(_applied, lambda *items: [*items], tuple(map(getter, value)))
                return partial(_applied, lambda *pairs: dict(pairs), tuple(map(getter, [*value.items()])))
            if type(value) not in ATOMS:
                raise UnrepeatableError
            return lambda _: value

        windows = [window_on(span, arrays) for span in batch.arrays]
        owners = [window.position for window in windows]
        overwritten = {owners[store.src[0].slot] for store in batch.graph.src if store.src[0].slot not in batch.fresh}
        numbers = [positions[id(array)] for array in fresh if not array.ndim]
        if not all(array.flags.owndata for array in (*fresh, *map(arrays.__getitem__, overwritten))):
            raise UnrepeatableError
        if (overwritten and self.steps) or (self.late and len(numbers) != 1):
            raise UnrepeatableError
        epilogue: list[Getter] = [partial(_number_at, *numbers)] if self.late else []
        return Shortcut(
            survey.checks(),
            [(one, other) for one in overwritten for other in arrays if one != other < len(survey.found)],
            [(array.shape, array.dtype, array.strides) for array in fresh],
            batch._replace(arrays=(), originals=()),
            [getter(span) if id(span) in positions else at.on for span, at in zip(batch.arrays, windows, strict=True)],
            owners,
            epilogue + [partial(_applied, function, tuple(map(getter, args))) for function, args in self.steps],
            getter(result),
        )


def _is_one_rule(function: Any) -> bool:
    """Whether its result comes straight from the kernel. Other entries of the table may go on to alter theirs."""
    if type(function) is BuiltinMethodType:
        function = getattr(type(function.__self__), function.__name__, None)
    return isinstance(TABLE.get(id(function)), Rule)


def _applied(function: Callable[..., Any], getters: tuple[Getter, ...], objects: list[Any]) -> Any:
    return function(*[get(objects) for get in getters])


def _number_at(position: int, objects: list[Any]) -> Any:
    return objects[position][()]
