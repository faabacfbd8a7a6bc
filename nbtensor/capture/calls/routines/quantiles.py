"""Medians and quantiles. A routine finds the elements of the few ranks that matter, and NumPy interpolates.

Short axes go through a sorting network, many columns at a time. A long vector is narrowed down by a sample.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.routines.entry import NumpysTurnError, Routine, filled, quietly, require_plain
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.ordering import has_negative_zero
from nbtensor.routines.picking import picked
from nbtensor.routines.ranks import ranked
from nbtensor.table.unsupported import attempt

MOST_QUANTILES = 1024

Pick = Callable[[Sequence[int]], Array]  # gives the rows of those ranks
Summary = Callable[[Pick, int, tuple[int, ...], np.dtype[Any]], Any]  # of rows of a shape, and so many of them


class _Unsorted(np.ndarray[Any, Any]):
    """Has no contents until NumPy partitions it, and then only at the ranks that NumPy asked for."""

    pick: Any

    def __array_finalize__(self, parent: Any) -> None:
        self.pick = getattr(parent, "pick", None)

    def partition(self, kth: Any, axis: Any = -1, *_: Any, **__: Any) -> None:
        rows = np.moveaxis(np.asarray(self), axis, 0)
        ranks = sorted({int(rank) % len(rows) for rank in np.ravel(kth)})
        rows[ranks] = self.pick.pop()(ranks).reshape(len(ranks), *rows.shape[1:])


def _median(pick: Pick, length: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    middle = sorted({(length - 1) // 2, length // 2})
    rows = pick(sorted({*middle, length - 1}) if dtype.kind == "f" else middle)
    mean = rows[: len(middle)].mean(axis=0)
    if dtype.kind == "f":
        np.copyto(mean, np.nan, where=np.isnan(rows[-1]))
    return mean.reshape(shape)


def _quantiles(
    function: Any, q: Any, method: str, pick: Pick, length: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Any:
    rows = np.empty((length, *shape), dtype).view(_Unsorted)
    rows.pick = waiting = [pick]
    result = np.asarray(function(rows, q, axis=0, overwrite_input=True, method=method))
    if waiting:
        raise RuntimeError("NumPy did not partition the array")
    return result


def _summarised(recorder: Recorder, summary: Summary, skips_nan: bool, a: Any, axis: Any, keepdims: Any) -> Any:
    require_plain(axis, keepdims)
    a = filled(recorder, a, "iuf")
    axes = attempt(normalize_axis_tuple, range(a.ndim) if axis is None else axis, a.ndim)
    shape = tuple(length for each, length in enumerate(a.shape) if each not in axes)
    if not axes or (len(shape) > 1 and not a.flags.c_contiguous):  # NumPy's result would be in another order
        raise NumpysTurnError
    if skips_nan and shape and a.dtype.kind != "f":  # likewise
        raise NumpysTurnError
    columns = np.moveaxis(a, axes, range(len(axes))).reshape(-1, math.prod(shape)) if shape else a.ravel("K")[:, None]

    def pick(ranks: Sequence[int], of: Array = columns) -> Array:
        rows = ranked(of, ranks)
        if a.dtype.kind == "f" and not rows.all() and has_negative_zero(of):
            raise NumpysTurnError
        return rows

    with np.errstate(all="raise", under="ignore"):
        if skips_nan and a.dtype.kind == "f":
            result = _of_numbers(summary, pick, columns, shape)
        else:
            result = summary(pick, len(columns), shape, a.dtype)
    if keepdims:
        result = np.expand_dims(result, [result.ndim - len(shape) + each for each in axes])
    return result if result.ndim else result[()]


def _of_numbers(summary: Summary, pick: Any, columns: Array, shape: tuple[int, ...]) -> Any:
    """Columns with equally many numbers are summed up together. NumPy's result has the quantiles innermost."""
    is_number = columns == columns
    if not shape:
        if not (numbers := columns if is_number.all() else picked(columns, is_number[:, 0])).size:
            raise NumpysTurnError
        return summary(partial(pick, of=numbers), len(numbers), shape, columns.dtype)
    counts = is_number.sum(axis=0, dtype=np.min_scalar_type(len(columns)))
    lengths = np.flatnonzero(np.bincount(counts)).tolist()
    if not lengths[0]:  # NumPy warns of a column with no number
        raise NumpysTurnError
    rows, out = pick(range(len(columns))) if len(lengths) > 1 else None, None
    for length in lengths:
        chosen = np.flatnonzero(counts == length)
        of_chosen = pick if rows is None else partial(_at, rows, chosen)
        part = summary(of_chosen, length, chosen.shape, columns.dtype)
        out = np.empty((counts.size, *part.shape[:-1]), part.dtype) if out is None else out
        out[chosen] = np.moveaxis(part, -1, 0)
    assert out is not None
    return np.moveaxis(out.reshape(*shape, *out.shape[1:]), range(len(shape)), range(-len(shape), 0))


def _at(rows: Array, columns: Array, ranks: Sequence[int]) -> Array:
    return np.asarray(rows[np.array(ranks)[:, None], columns])


def _enter_median(function: Any, skips_nan: bool) -> None:
    def median(recorder: Recorder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        return _summarised(recorder, _median, skips_nan, a, axis, keepdims)

    Routine(function, median, "`out`; `overwrite_input`", fewest=1 << 14, unlabels=True).register()


def _enter_quantiles(function: Any, plain: Any) -> None:
    def quantiles(
        recorder: Recorder, a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
    ) -> Any:
        require_plain(method, filled(recorder, q).ndim)
        if np.ndim(q) > 1 or np.size(q) > MOST_QUANTILES:
            raise NumpysTurnError
        quietly(plain, np.ones(2), q, method=method)
        return _summarised(recorder, partial(_quantiles, plain, q, method), function is not plain, a, axis, keepdims)

    Routine(function, quantiles, "`out`; `overwrite_input`; `weights`", fewest=1 << 15, unlabels=True).register()


_enter_median(np.median, skips_nan=False)
_enter_median(np.nanmedian, skips_nan=True)
for _plain, _skipping in ((np.quantile, np.nanquantile), (np.percentile, np.nanpercentile)):
    _enter_quantiles(_plain, _plain)
    _enter_quantiles(_skipping, _plain)
