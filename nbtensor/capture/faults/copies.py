"""Keeps the old contents of the arrays that a launch overwrites, in case a fault has to be traced through them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nbtensor.backends.arena import Arena, aligned
from nbtensor.ir.evaluate import Array
from nbtensor.routines.threads import for_each

PIECE = 1 << 20  # bytes that one thread copies

_arena = Arena()


@contextmanager
def copied(arrays: Sequence[Array], slots: Collection[int]) -> Iterator[list[Array]]:
    """The same arrays, but for those slots. Large copies go to pages that are in use already, on every thread."""
    if (size := sum(aligned(arrays[slot].nbytes) for slot in slots)) <= PIECE:
        yield [array.copy() if slot in slots else array for slot, array in enumerate(arrays)]
        return
    memory, kept, start, pieces = _arena.borrow(size), list(arrays), 0, list[tuple[Array, Array]]()
    for slot in slots:
        old = arrays[slot].reshape(-1).view(np.uint8)
        new = memory[start : start + old.size]
        pieces += ((new[at : at + PIECE], old[at : at + PIECE]) for at in range(0, old.size, PIECE))
        kept[slot], start = new.view(arrays[slot].dtype).reshape(arrays[slot].shape), start + aligned(old.size)
    for_each(lambda piece: np.copyto(*piece), pieces)
    yield kept
    _arena.give_back(memory)
