"""Turns what a witness saw into a shortcut, by finding each array and number among the objects of the call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nbtensor.backends.cpu import recycling
from nbtensor.capture.arrays.memory import Array, address
from nbtensor.capture.batch import Batch
from nbtensor.capture.harmless import ABSENT, ATOMS, is_inert
from nbtensor.runs.shortcuts.checks import Survey, UnrepeatableError, form_of
from nbtensor.runs.shortcuts.shortcut import Arithmetic, Getter, Launch, OnHost, Shortcut, Step, Viewing, forms_of

_LARGEST_FLOATS = (float(np.finfo(np.float16).max), float(np.finfo(np.float32).max), math.inf)


class Calculation(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    result: Any


class HostCall(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Array, ...]
    results: tuple[Array, ...]


Event = Batch | Calculation | HostCall


class Writer:
    """Raises UnrepeatableError at anything that it cannot find."""

    def __init__(self, survey: Survey, late: Sequence[Any]) -> None:
        self.survey, self.late = survey, set(map(id, late))
        self.count, self.positions = len(survey.found), dict(survey.positions)
        self.inputs = {at: survey.found[at] for at in self.positions.values() if type(survey.found[at]) is np.ndarray}
        self.arrays = dict(self.inputs)
        self.overwritten: set[int] = set()  # among the inputs
        self.steps: list[Step] = []
        self.containers: set[int] = set()  # the ids of those that the call made

    def shortcut(self, events: Sequence[Event], result: Any) -> Shortcut:
        if any(np.may_share_memory(*pair) for pair in combinations(self.inputs.values(), 2)):
            raise UnrepeatableError
        if not any(isinstance(event, Batch) for event in events):
            raise UnrepeatableError
        for event in events:
            self.steps.append(self.step(event))
        getter = self.getter(result)
        overlaps = [(one, other) for one in self.overwritten for other in self.inputs if one != other]
        return Shortcut(self.survey.checks(), overlaps, self.steps, getter)

    def add(self, made: Any) -> None:
        if self.overwritten:  # if a step then met an odd number, the function could not start afresh
            raise UnrepeatableError
        if type(made) is np.ndarray:
            self.arrays[self.count] = made
        self.positions[id(made)] = self.count
        self.count += 1

    def step(self, event: Event) -> Step:
        if isinstance(event, Batch):
            return self.launch(event)
        operands = [*map(self.getter, event.operands)]
        if isinstance(event, Calculation):
            self.add(event.result)
            return Arithmetic(event.function, operands, type(event.result))
        if self.overwritten:
            raise UnrepeatableError
        for result in event.results:
            self.add(result)
        return OnHost(event.function, operands, forms_of(event.results))

    def launch(self, batch: Batch) -> Launch:
        fresh = [batch.originals[slot] for slot in sorted(batch.fresh)]
        if self.overwritten:
            raise UnrepeatableError
        for array in fresh:
            self.add(array)
        owners, buffers = zip(*map(self.buffer, batch.arrays), strict=True)
        stored = {owners[store.src[0].slot] for store in batch.graph.src}
        if not all(self.arrays[at].flags.owndata for at in stored):
            raise UnrepeatableError
        self.overwritten = stored & self.inputs.keys()
        variables = [(slot, self.variable(each)) for slot, each in enumerate(batch.numbers) if id(each) in self.late]
        is_large = any(array.nbytes in recycling.SIZES for array in fresh)
        allocate = partial(recycling.recycled, np.ndarray) if is_large else np.ndarray
        bare = batch._replace(arrays=(), originals=(), numbers=())
        return Launch(bare, forms_of(fresh), buffers, owners, variables, allocate)

    def buffer(self, span: Array) -> tuple[int, Getter]:
        """The position of the array that the span lies in, and how to get the span."""
        if (at := self.positions.get(id(span))) in self.arrays:
            return at, itemgetter(at)
        at, offset = self.holder_of(span)
        return at, partial(_span, at, offset, span.size, span.dtype.str)

    def holder_of(self, part: Array) -> tuple[int, int]:
        """The position of the array that it lies in, and the bytes from that one's first element to its own."""
        first, last = byte_bounds(part)
        for at, array in self.arrays.items():
            lowest, end = byte_bounds(array)
            if lowest <= first and last <= end:
                return at, address(part) - address(array)
        raise UnrepeatableError

    def variable(self, number: Any) -> Getter:
        """The graph for a Python float rests on which of the narrower types could hold it."""
        fitting = (largest for largest in _LARGEST_FLOATS if not largest < abs(number) < math.inf)
        return partial(_up_to, next(fitting) if type(number) is float else math.inf, self.positions[id(number)])

    def getter(self, value: Any) -> Getter:
        kind = type(value)
        if kind is not tuple and id(value) in self.positions:
            return itemgetter(self.positions[id(value)])
        if kind in ATOMS or value is ABSENT or (kind is slice and self.is_fixed(value)):
            return lambda _: value
        if kind is np.ndarray:
            return self.view(value)
        if kind is not tuple and (kind not in (list, dict) or id(value) in self.containers):
            raise UnrepeatableError
        self.containers.add(id(value))
        return partial(_built, kind, [*map(self.getter, [*value.items()] if kind is dict else value)])

    def is_fixed(self, part: slice) -> bool:
        return is_inert(part) and self.late.isdisjoint(map(id, (part.start, part.stop, part.step)))

    def view(self, array: Array) -> Getter:
        """A step makes it, as several names may share it."""
        step = Viewing(*self.holder_of(array), array.shape, array.dtype, array.strides)
        try:
            made = step.of(self.arrays[step.holder])
        except (TypeError, ValueError):
            raise UnrepeatableError from None
        if made.base is not array.base or form_of(made) != form_of(array):
            raise UnrepeatableError
        self.steps.append(step)
        self.positions[id(array)], self.count = self.count, self.count + 1
        return itemgetter(self.count - 1)


class _Memory:
    def __init__(self, array: Array, start: int, size: int, typestr: str) -> None:
        self.array, data = array, (start, not array.flags.writeable)
        self.__array_interface__ = {"data": data, "shape": (size,), "typestr": typestr, "version": 3}


def _span(position: int, offset: int, size: int, typestr: str, objects: list[Any]) -> Array:
    return np.asarray(_Memory(array := objects[position], address(array) + offset, size, typestr))


def _up_to(largest: float, position: int, objects: list[Any]) -> float:
    if largest < abs(number := float(objects[position])) < math.inf:
        raise UnrepeatableError
    return number


def _built(kind: type, getters: Sequence[Getter], objects: list[Any]) -> Any:
    return kind([get(objects) for get in getters])
