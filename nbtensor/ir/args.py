"""The structured arguments of nodes."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

Shape = tuple[int, ...]

LOOSE = "loose"  # the tag of an INDEX whose offset is clamped only for safety: what is read out of range goes unused
TAIL = "tail"  # the tag of a WHERE that picks its first value in every pass of a loop but the last
USUALLY_SMALL = "small"  # the tag of work on int64 that is quicker where every lane fits an int32
SHIELD = "shield"  # the tag of a WHERE that keeps an unused lane from raising a flag, and must not be optimised away
LENGTH = "length"  # the tag of a variable that stands for a length, or for an offset that follows from one


class Variable(NamedTuple):
    """DEFINE_VAR: the position of its value among a launch's scalars, and inclusive bounds if any are known."""

    slot: int
    bounds: tuple[int, int] | None = None


class Window(NamedTuple):
    """STRIDED and ASSIGN: position `p` of the window is element `offset + p . strides` of the flattened array."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def span(self) -> tuple[int, int]:
        """The lowest and the highest element that it touches."""
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(min(r, 0) for r in reaches), self.offset + sum(max(r, 0) for r in reaches)


class AxisKind(Enum):
    """How the passes of a loop are run."""

    LOOP = "loop"  # one after another
    THREAD = "thread"  # as tasks of the thread pool, or as work-groups
    LOCAL = "local"  # as the work-items of one group
    UPCAST = "lanes"  # as the lanes of a vector
    UNROLL = "unroll"  # as copies of the code


class Axis(NamedTuple):
    """RANGE: the name that schedules call it by, and how it runs."""

    name: str
    kind: AxisKind = AxisKind.LOOP


class Lanes(NamedTuple):
    """INDEX: an access to `width` elements that lie `stride` apart, starting at the offset."""

    width: int
    stride: int


class InOrder(NamedTuple):
    """The tag of a short float sum that adds as NumPy does: into `ways` running totals by turns, and then a tree.

    A REDUCE also says how many terms there are, and which loop they came from.
    """

    ways: int
    terms: int = 0
    loop: str = ""


class Ahead(NamedTuple):
    """The tag of a buffer, and later of its loads: the memory this far past each load is prefetched."""

    bytes: int


def row_major_strides(shape: Shape) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)
