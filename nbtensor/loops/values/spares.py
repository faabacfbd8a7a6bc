"""Where native code gets a large array that its pool lacks. New pages would take longer than most work on them.

An array that was put in a container is found dead only at an exit. It then serves the next entry of the same loop.
"""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from nbtensor.backends.cpu.recycling import recycled_if_large

LARGE = 1 << 15  # bytes


class Spares:
    def __init__(self) -> None:
        self.arrays: defaultdict[tuple[Any, ...], list[Any]] = defaultdict(list)

    def take(self, dtype: np.dtype[Any], size: int, *shape: int) -> Any:
        found = self.arrays.get((dtype, shape))
        return found.pop() if found else recycled_if_large(size, np.empty, shape, dtype)

    def replace_by(self, dropped: list[Any]) -> None:
        """By those that nothing else holds. It empties the list."""
        arrays = {id(each): each for each in dropped if type(each) is np.ndarray and each.nbytes > LARGE}
        dropped.clear()
        self.arrays.clear()
        arrays[0] = np.empty(0)  # whose count shows what holding one here amounts to
        counts = {key: sys.getrefcount(array) for key, array in arrays.items()}
        for key, array in arrays.items():
            is_plain = array.base is None and array.flags.writeable and not weakref.getweakrefcount(array)
            if key and counts[key] == counts[0] and is_plain and _has_usual_strides(array):
                self.arrays[array.dtype, array.shape].append(array)


def _has_usual_strides(array: Any) -> bool:
    spans = (length * stride for length, stride in zip(array.shape[1:], array.strides[1:], strict=True))
    return bool(array.flags.owndata and array.strides == (*spans, array.itemsize) and not array.dtype.metadata)
