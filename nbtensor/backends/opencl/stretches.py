"""Which bytes of the host's memory each buffer stands for.

Arrays that overlap, as `x[1:]` and `x[:-1]` do, get one buffer between them. Then their owner goes up once, and no two
buffers lie over the same memory, which OpenCL leaves undefined.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass
class Stretch:
    start: int
    end: int
    offsets: dict[int, int]  # for each slot that lies in it, how many of its own elements come before it
    is_shared: bool  # whether kernels reach it where it lies, or in a copy
    is_written: bool = False

    @property
    def slot(self) -> int:
        return next(iter(self.offsets))

    @property
    def memory(self) -> NDArray[np.uint8]:
        """It does not keep the arrays alive."""
        interface = {"data": (self.start, not self.is_written), "shape": (self.end - self.start,), "typestr": "|u1"}
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def stretches(arrays: Mapping[int, NDArray[Any]], written: Collection[int], unit: int | None) -> list[Stretch]:
    """The device shares only whole multiples of `unit` bytes with the host, or nothing if that is None.

    What is read is widened to whole units. What is written is not, lest a driver write old bytes over its neighbours.
    """
    joint, single = list[Stretch](), list[Stretch]()
    for address, slot in sorted((array.ctypes.data, slot) for slot, array in arrays.items()):
        size, end = arrays[slot].itemsize, address + arrays[slot].nbytes
        first, last = (address - address % unit, end + -end % unit) if unit else (address, end)
        overlaps = bool(joint) and first < joint[-1].end
        is_aligned = address % size == 0 and not (overlaps and joint[-1].start % size)
        if slot in written or not is_aligned:
            is_shared = bool(unit) and is_aligned and (first, last) == (address, end)
            single.append(Stretch(address, end, {slot: 0}, is_shared, is_written=slot in written))
            continue
        if not overlaps:
            joint.append(Stretch(first, last, {}, is_shared=bool(unit)))
        joint[-1].end = max(joint[-1].end, last)
        joint[-1].offsets[slot] = (address - joint[-1].start) // size
    return sorted([*joint, *single], key=lambda stretch: stretch.slot)
