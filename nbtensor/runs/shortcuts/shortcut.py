"""A call as a list of steps that can be taken again: launches, and the host's work between them.

The steps work on a list of objects. It starts with those that the checks find, and each step appends what it makes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.batch import Batch
from nbtensor.runs.shortcuts.checks import Checks, UnrepeatableError

__tracebackhide__ = True

Getter = Callable[[list[Any]], Any]  # gives a value from the objects
Forms = list[tuple[tuple[int, ...], np.dtype[Any], tuple[int, ...]]]  # shapes, dtypes and strides


class Launch(NamedTuple):
    batch: Batch  # without its arrays
    fresh: Forms
    buffers: Sequence[Getter]
    owners: Sequence[int]  # for each buffer, the position of the array that holds it
    variables: Sequence[tuple[int, Getter]]  # the slots of the scalars that change
    allocate: Callable[..., Any]  # takes what `np.ndarray` does

    def take(self, objects: list[Any], launch: Callable[[Batch], None]) -> None:
        for shape, dtype, strides in self.fresh:
            objects.append(self.allocate(shape, dtype, None, 0, strides))
        batch, arrays = self.batch, [get(objects) for get in self.buffers]
        scalars = [*batch.scalars]
        for slot, get in self.variables:
            scalars[slot] = get(objects)
        launch(Batch(batch.graph, arrays, scalars, [objects[at] for at in self.owners], batch.fresh, batch.places))


class Arithmetic(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[Getter]
    kind: type  # of the result

    def take(self, objects: list[Any], _: object) -> None:
        objects.append(number := quietly(self.function, [get(objects) for get in self.operands]))
        if type(number) is not self.kind:
            raise UnrepeatableError


class OnHost(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[Getter]
    results: Forms

    def take(self, objects: list[Any], _: object) -> None:
        results = list(map(np.asarray, quietly(self.function, [get(objects) for get in self.operands])))
        if forms_of(results) != self.results:
            raise UnrepeatableError
        objects += results


class Viewing(NamedTuple):
    holder: int  # the position of a contiguous array
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]

    def of(self, array: Any) -> Any:
        return np.ndarray(self.shape, self.dtype, array, self.offset, self.strides)

    def take(self, objects: list[Any], _: object) -> None:
        objects.append(self.of(objects[self.holder]))


Step = Launch | Arithmetic | OnHost | Viewing


def forms_of(arrays: Sequence[Any]) -> Forms:
    return [(array.shape, array.dtype, array.strides) for array in arrays]


class Shortcut(NamedTuple):
    checks: Checks
    overlaps: Sequence[tuple[int, int]]  # pairs of arrays that must share no memory, because one is overwritten
    steps: Sequence[Step]
    result: Getter

    def fit(self, roots: tuple[Any, ...]) -> list[Any] | None:
        if (found := self.checks.passed(roots)) is not None:
            for first, second in self.overlaps:
                if np.may_share_memory(found[first], found[second]):
                    return None
        return found

    def take(self, objects: list[Any], launch: Callable[[Batch], None]) -> Any:
        """The call's result. At an odd number it raises UnrepeatableError, before any argument has been changed."""
        for step in self.steps:
            step.take(objects, launch)
        return self.result(objects)


@np.errstate(all="raise")  # in half the time of a `with`
def quietly(function: Callable[..., Any], numbers: Sequence[Any]) -> Any:
    """What would warn or raise is left for the function to do, from its own line."""
    try:
        return function(*numbers)
    except (ArithmeticError, ValueError, TypeError):
        raise UnrepeatableError from None
