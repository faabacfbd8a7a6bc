"""Reductions across blocks: each block is reduced inside its fused task, and Dask's tree does the rest."""

from __future__ import annotations

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array import reductions as dasks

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
        wide = np.promote_types(dtype, np.float32)
        total = compiled(np.sum, of, axis=axes, keepdims=True, dtype=wide)
        ours, stages = applied(_sums, applied(np.size, of), total), (dasks.mean_combine, dasks.mean_agg)
        theirs = applied(dasks.mean_chunk, of, axis=axes, keepdims=True, dtype=wide)
    elif name in ("var", "std") and dtype.kind == "f" and of.dtype.kind != "c":
        wide = np.dtype(float)
        mean, spread = (compiled(each, of, axis=axes, keepdims=True, dtype=float) for each in (np.mean, np.var))
        ours = applied(_moments, applied(np.size, of), mean, spread)
        stages = dasks.moment_combine, partial(dasks.moment_agg, ddof=options.get("ddof", 0))
        theirs = applied(dasks.moment_chunk, of, axis=axes, keepdims=True, dtype=wide)
    else:
        raise UnsupportedError("it is not fused across blocks for this dtype")
    blocks = ours.as_array(settings, shrunk=axes, otherwise=theirs)
    meta = np.empty((0,) * blocks.ndim, wide)
    merged = da.reduction(
        blocks, _itself, stages[1], combine=stages[0], dtype=wide, meta=meta, concatenate=False, **tree
    )
    return (da.sqrt(merged) if name == "std" else merged).astype(dtype)


# What Dask's own first stage gives for a block. Only in a plain array does every element count.


def _sums(size: int, total: Array) -> dict[str, Array]:
    return {"n": np.full(total.shape, size // max(total.size, 1)), "total": total}


def _moments(size: int, mean: Array, variance: Array) -> dict[str, Array]:
    count = size // max(mean.size, 1)
    return {"n": np.full(mean.shape, count), "total": mean * count, "M": variance[..., None] * count}


def _itself(block: Any, axis: Any, keepdims: bool) -> Any:
    return block
