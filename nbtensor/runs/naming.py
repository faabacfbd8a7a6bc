"""Finds the user's variable behind each buffer of a batch, so that graphs and listings can call it by that name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nbtensor.capture.arrays.memory import address, owner_of
from nbtensor.capture.batch import Batch
from nbtensor.ir.evaluate import Array


class Within(NamedTuple):
    """Where a buffer lies."""

    name: str
    start: int = 0  # in elements, from the variable's lowest address


def variables_of(batch: Batch, variables: Iterable[tuple[str, object]]) -> dict[int, Within]:
    """By slot. A view with no name of its own goes by that of the smallest array that holds it."""
    named = {id(value): (name, value) for name, value in variables if type(value) is np.ndarray}
    found = {}
    for slot, array in enumerate(batch.originals):
        if id(array) in named:
            found[slot] = Within(named[id(array)][0])
        elif array.base is not None and (holders := list(_holders(array, batch.arrays[slot], named.values()))):
            found[slot] = min(holders)[1]
    return found


def _holders(view: Array, span: Array, named: Iterable[tuple[str, Array]]) -> Iterator[tuple[int, Within]]:
    """Each with its size. The columns of a table lie between the same bounds, and are told apart by their steps."""
    owner, start = owner_of(view), address(span)
    for name, array in named:
        if owner_of(array) is owner:
            lowest, highest = byte_bounds(array)
            step = 1 if array.flags.forc else min(filter(None, map(abs, array.strides)), default=1)
            if lowest <= start <= highest - span.nbytes and (start - lowest) % step == 0:
                yield array.size, Within(name, (start - lowest) // span.itemsize)
