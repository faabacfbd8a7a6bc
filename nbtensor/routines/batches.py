"""Spreads a library's function over threads, where it does the same to each element, row or matrix of an array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtensor.backends.cpu.limits import thread_limit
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


def by_element(function: Callable[..., Array], operands: Sequence[Any]) -> Array:
    """For an elementwise function of numbers and C-contiguous arrays, which broadcast together."""
    shape = whole = np.broadcast_shapes(*map(np.shape, operands))
    if all(np.shape(each) in (shape, ()) for each in operands):
        operands, shape = [each.reshape(-1) if np.ndim(each) else each for each in operands], (math.prod(shape),)

    def on(cut: slice) -> Array:
        return function(*(each[cut] if np.ndim(each) == len(shape) and len(each) > 1 else each for each in operands))

    with np.errstate(all="raise", under="ignore"):
        out = np.empty(whole, on(slice(1)).dtype)
    for_each(lambda cut: np.copyto(out.reshape(shape)[cut], on(cut), "no"), shares(shape[0], out.size))
    return out


def in_bands(function: Callable[[Array], Array], image: Array, reach: int) -> Array:
    """For a filter that gives an array like the image, and looks no further than so many rows."""
    out = np.empty(image.shape, image.dtype)

    def work(cut: slice) -> None:
        first = max(cut.start - reach, 0)
        band = function(image[first : cut.stop + reach])
        np.copyto(out[cut], band[cut.start - first : cut.stop - first], "no")

    bands = min(len(image) // (32 * reach), image.size // (2 * SHARE)) // thread_limit()
    for_each(work, shares(len(image), max(bands, 1) * thread_limit(), 1))
    return out
