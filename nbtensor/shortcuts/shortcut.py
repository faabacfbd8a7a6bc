"""One launch that can be repeated: where each of its buffers lies, and how the call's result is put together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nbtensor.capture.arrays.memory import Array, address
from nbtensor.capture.batch import Batch
from nbtensor.shortcuts.checks import Checks, UnrepeatableError

Getter = Callable[[list[Any]], Any]  # takes a value from the objects of a call


class Window(NamedTuple):
    """A flat span of the memory of an array, which is the one at `position` among a call's objects."""

    position: int
    offset: int  # from the array's first element
    size: int
    typestr: str

    def on(self, objects: list[Any]) -> Array:
        return np.asarray(_Memory(objects[self.position], self))


class _Memory:
    def __init__(self, array: Array, window: Window) -> None:
        self.array = array
        data = address(array) + window.offset, not array.flags.writeable
        self.__array_interface__ = {"data": data, "shape": (window.size,), "typestr": window.typestr, "version": 3}


class Shortcut(NamedTuple):
    """A call's objects are those that the checks find, then the fresh arrays, then the numbers of the epilogue."""

    checks: Checks
    overlaps: Sequence[tuple[int, int]]  # pairs of arrays that must share no memory, because one is overwritten
    fresh: Sequence[tuple[tuple[int, ...], np.dtype[Any], tuple[int, ...]]]  # shapes, dtypes and strides
    batch: Batch  # without its arrays
    buffers: Sequence[Getter]
    owners: Sequence[int]  # for each slot, the position of the array that holds it
    epilogue: Sequence[Getter]  # arithmetic on the number that the launch gave
    result: Getter

    def fit(self, roots: tuple[Any, ...]) -> list[Any] | None:
        if (found := self.checks.passed(roots)) is not None:
            for first, second in self.overlaps:
                if np.may_share_memory(found[first], found[second]):
                    return None
        return found

    def take(self, objects: list[Any], launch: Callable[[Batch], None]) -> Any:
        """The call's result. Raises UnrepeatableError if the function itself must deal with an odd number."""
        for shape, dtype, strides in self.fresh:
            objects.append(np.ndarray(shape, dtype, None, 0, strides))
        graph, _, scalars, _, fresh, places = self.batch
        originals = [objects[position] for position in self.owners]
        launch(Batch(graph, [get(objects) for get in self.buffers], scalars, originals, fresh, places))
        if self.epilogue:
            self._finish(objects)
        return self.result(objects)

    def _finish(self, objects: list[Any]) -> None:
        try:
            with np.errstate(all="raise"):
                for step in self.epilogue:
                    objects.append(step(objects))
        except (ArithmeticError, ValueError, TypeError):
            raise UnrepeatableError from None


def window_on(span: Array, arrays: dict[int, Array]) -> Window:
    """Where the span lies in one of some arrays, which are given by position and do not overlap."""
    start = address(span)
    for position, array in arrays.items():
        lowest, end = byte_bounds(array)
        if lowest <= start and start + span.nbytes <= end:
            return Window(position, start - address(array), math.prod(span.shape), span.dtype.str)
    raise UnrepeatableError
