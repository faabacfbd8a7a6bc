"""Reductions across blocks: each block is reduced inside its fused task, and Dask's tree does the rest."""

from __future__ import annotations

import math
from typing import Any

import dask.array as da
import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.runs.cluster.expressions import Expression, applied, compiled
from nbtensor.runs.settings import Settings
from nbtensor.table.unsupported import UnsupportedError

FOLDS = ("sum", "prod", "any", "all", "nansum", "nanprod")  # these have a value for an empty block
EXTREMES = ("min", "max", "amin", "amax")
WITHIN_A_BLOCK = ("argmin", "argmax", "nanmin", "nanmax", "nanmean", "nanvar", "nanstd")
NAMES = (*FOLDS, *EXTREMES, "mean", "var", "std", *WITHIN_A_BLOCK)


def across_blocks(
    name: str, of: Expression, array: Any, axes: tuple[int, ...], settings: Settings, fan_in: Any, **options: Any
) -> Any:
    """The reduction of `array`, whose expression is `of`, with its axes kept. They count from the end."""
    if name in WITHIN_A_BLOCK:
        raise UnsupportedError("it is fused only along axes that lie in one block")
    tree = {"axis": axes, "keepdims": True, "split_every": fan_in}
    dtype = compiled(getattr(np, name), of, axis=axes, keepdims=True, **options).dtype

    def partials(function: Any, **options: Any) -> Any:
        return compiled(function, of, axis=axes, keepdims=True, **options).as_array(settings, shrunk=axes)

    if name in FOLDS:
        second_stage = getattr(da, name.removeprefix("nan"))
        return second_stage(partials(getattr(np, name), **options), **tree, **options)
    if not all(length > 0 for axis in axes for length in array.chunks[axis]):
        raise UnsupportedError("some of its blocks may be empty")
    if name in EXTREMES:
        return getattr(da, name[-3:])(partials(getattr(np, name)), **tree)
    if name == "mean" and dtype.kind in "fc":
        total = da.sum(partials(np.sum, dtype=np.promote_types(dtype, np.float32)), **tree)
        return (total / math.prod(of.shape[axis] for axis in axes)).astype(dtype)
    if name in ("var", "std") and dtype.kind == "f" and of.dtype.kind != "c":
        mean, spread = (compiled(each, of, axis=axes, keepdims=True, dtype=float) for each in (np.mean, np.var))
        moments = applied(_moments, applied(np.size, of), mean, spread).as_array(settings, shrunk=axes, stacked=3)
        merged = da.reduction(moments, _merged, _merged, dtype=float, meta=da.utils.meta_from_array(moments), **tree)
        variance = merged[2] / da.maximum(merged[0] - options.get("ddof", 0), 0)
        return (variance if name == "var" else da.sqrt(variance)).astype(dtype)
    raise UnsupportedError("it is not fused across blocks for this dtype")


def _moments(size: int, mean: Array, variance: Array) -> Array:
    """The count, the mean and the sum of squared deviations."""
    count = size // max(mean.size, 1)
    return np.stack([np.full_like(mean, count), mean, variance * count])


def _merged(moments: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    """The moments of several groups as those of one."""
    if not moments.size:
        return moments
    counts, means, squares = moments[:, np.newaxis]
    count = counts.sum(axis, keepdims=keepdims)
    mean = (counts * means).sum(axis, keepdims=keepdims) / count
    return np.concatenate([count, mean, (squares + counts * (means - mean) ** 2).sum(axis, keepdims=keepdims)])
