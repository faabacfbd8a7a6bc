"""What a flush hands to a device: one tensor graph, and the memory and numbers that it runs on."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from nbtensor.ir import UOp


class Batch(NamedTuple):
    """It holds the user's arrays, so drop it once it has run. `graph` and `places` hold none, and may be kept."""

    graph: UOp
    arrays: Sequence[NDArray[Any]]  # by buffer slot: flat spans of memory, as `Executable.run` wants them
    scalars: Sequence[Any]  # by variable slot
    originals: Sequence[NDArray[Any]]  # by buffer slot: the user's array that the span belongs to
    fresh: frozenset[int]  # the slots that are filled for the first time; any other that is stored is overwritten
    places: Callable[[], Mapping[UOp, Hashable]]  # for the graph's nodes, `Recorder.place` when each was recorded
    numbers: Sequence[Any] = ()  # the user's own objects that the scalars were converted from
    may_stop: bool = False  # it fills only arrays that the statement under way has made
