"""What is measured: a run's graphs together with inputs for them, and the ways in which they can be compiled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from nbtensor.backends import CannotRun
from nbtensor.backends.cpu import recycling
from nbtensor.ir import UOp
from nbtensor.ir.evaluate import Array
from nbtensor.runs.check import spared
from nbtensor.runs.figures import Variant
from nbtensor.runs.measuring.loops import Keeper
from nbtensor.runs.measuring.routines import Call
from nbtensor.runs.parts import Part
from nbtensor.runs.run import Run


class CannotMeasure(Exception):  # noqa: N818
    """Its message tells the user why, and what to do."""


@contextmanager
def explained() -> Iterator[None]:
    """Turns the ways in which a replay can fail through nobody's fault into messages."""
    try:
        yield
    except MemoryError as error:
        raise CannotMeasure(f"There is not enough memory to replay this cell. {error}") from None
    except (CannotRun, NotImplementedError, IndexError) as error:
        raise CannotMeasure(f"This cell cannot be replayed: {error}") from None


class Case(NamedTuple):
    """One graph of the run, and what to run it on."""

    part: Part
    inputs: Sequence[Array | None]  # by slot, and never written; None where the graph fills a new array
    scalars: Sequence[Any]

    def private_inputs(self) -> list[Array | None]:
        return spared(self.part.graph, self.inputs)

    def with_results(self, arrays: Sequence[Array | None]) -> list[Array]:
        """The arrays, with new memory in the places of the results."""
        buffers = {store.src[0].slot: store.src[0] for store in self.part.graph.src}
        return [_new(buffers[slot]) if array is None else array for slot, array in enumerate(arrays)]


def _new(buffer: UOp) -> Array:
    """A large result gets the memory of a dead one, as it does when the cell runs again."""
    size, dtype = buffer.size, buffer.dtype.numpy
    return (
        recycling.recycled(np.empty, size, dtype) if size * dtype.itemsize in recycling.SIZES else np.empty(size, dtype)
    )


class Workload(NamedTuple):
    """It holds arrays, so drop it after use."""

    run: Run
    cases: Sequence[Case]
    calls: Sequence[Call] = ()
    keeper: Keeper | None = None  # for a button; a flag has measured the loops as they ran
    changed: Sequence[str] = ()  # the variables among the inputs that no longer hold what the run read
    unvouched: Sequence[str] = ()  # and those that may not: the run overwrote them, or they were too large to sum
    has_stand_ins: bool = False  # for inputs that are gone

    @property
    def variant(self) -> Variant:
        """The one that the run used."""
        return Variant(self.run.device, self.run._options.schedule)
