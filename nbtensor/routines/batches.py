"""Spreads a NumPy function over threads, where it does the same to each row or matrix of a C-contiguous array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtensor.routines.native import Array
from nbtensor.routines.threads import SHARE, for_each, shares

_SIDE_BY_SIDE = 16  # rows; fewer would leave a transform's vectors part empty, or share cache lines


def along(function: Callable[..., Array], array: Array, axis: int, takes_out: bool = False) -> Array:
    """For a function that works along one axis. It is given parts that are cut along the longest of the others."""
    others = [each for each in range(array.ndim) if each != range(array.ndim)[axis]]
    across = next(
        (each for each in others if array.shape[each] >= _SIDE_BY_SIDE), max(others, key=array.shape.__getitem__)
    )
    count, before = array.shape[across], (slice(None),) * across
    corner = function(array[tuple(slice(1 if each in others else None) for each in range(array.ndim))])
    out = np.empty([(array if each in others else corner).shape[each] for each in range(array.ndim)], corner.dtype)

    def work(cut: slice) -> None:
        if takes_out:
            function(array[*before, cut], out=out[*before, cut])
        else:
            out[*before, cut] = function(array[*before, cut])

    fewest = max(SHARE, _SIDE_BY_SIDE * array.shape[axis] * (count >= 4 * _SIDE_BY_SIDE))
    for_each(work, shares(count, array.size, fewest))
    return out


def stacked(function: Callable[..., Any], stacks: Sequence[Array]) -> Any:
    """For a function of stacks of matrices, which gives an array or a named tuple of them."""
    count, parts = len(stacks[0]), dict[int, Any]()
    cuts = shares(count, stacks[0].size, SHARE // 4)
    for_each(lambda cut: parts.setdefault(cut.start, function(*(stack[cut] for stack in stacks))), cuts)
    results = [parts[cut.start] for cut in cuts]
    if type(results[0]) is np.ndarray:
        return np.concatenate(results)
    joined = map(np.concatenate, zip(*results, strict=True))
    return results[0]._make(joined) if hasattr(results[0], "_make") else tuple(joined)
