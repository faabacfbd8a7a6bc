"""NumPy's statistics, and its counts of values."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.loops.models import models
from nbtensor.loops.restated.arrays import Array


@models(np.ptp)
def _range(a: Array, /, axis: Any = None) -> Any:
    return a.max(axis) - a.min(axis)


@models(np.average)
def _average(a: Array, /, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return a.mean(axis)
    assert weights.dtype == np.float64 and (a.dtype == np.float64 or a.dtype == np.float32 or a.dtype == np.int64)
    if a.ndim == weights.ndim:
        assert a.shape == weights.shape and (weights.sum(axis) != 0).all()
        return (a * weights).sum(axis) / weights.sum(axis)
    assert a.ndim == 2 and axis is not None and a.shape[axis] == len(weights) and weights.sum() != 0
    return (a * (weights[:, None] if axis in (0, -2) else weights)).sum(axis) / weights.sum()


@models(np.nansum)
def _sum_of_numbers(a: Array, /, axis: Any = None) -> Any:
    assert a.dtype == np.float64
    numbers = np.array(a)
    numbers[np.isnan(a)] = 0
    return numbers.sum(axis)


@models(np.nanmean)
def _mean_of_numbers(a: Array, /, axis: Any = None) -> Any:
    count = (~np.isnan(a)).sum(axis)
    assert (count > 0).all()
    return np.nansum(a, axis) / count


@models(np.count_nonzero)
def _count(a: Array, /, axis: int) -> Any:
    return (a != 0).sum(axis)


@models(np.cov)
def _covariance(m: Array, y: Any = None) -> Any:
    assert m.ndim == (2 if y is None else 1)
    rows = np.array(m) if y is None else np.array([m, y])
    assert rows.dtype == np.float64 or rows.dtype == np.int64
    rows = np.asarray(rows, np.float64)
    assert len(rows) > 1 and rows.shape[1] > 1
    rows -= rows.mean(axis=1)[:, None]
    moments = rows @ rows.T
    moments *= 1 / (rows.shape[1] - 1)
    return moments


@models(np.cov)
def _covariance_of_columns(m: Array, *, rowvar: bool) -> Any:
    assert not rowvar and m.ndim == 2 and len(m) > 1
    return np.cov(m.T)


@models(np.corrcoef)
def _correlation(x: Array, y: Any = None, /) -> Any:
    moments = np.cov(x, y)
    spread = np.sqrt(moments.ravel()[:: len(moments) + 1])
    return np.clip(moments / spread[:, None] / spread, -1.0, 1.0)


@models(np.digitize)
def _bin_of(x: Any, bins: Array, /) -> Any:
    assert len(bins) > 1 and bins[0] < bins[-1] and (bins[:-1] <= bins[1:]).all()
    return np.searchsorted(bins, x, "right")


@models(np.histogram)
def _in_equal_bins(a: Array, /, bins: int = 10, range: Any = None) -> Any:
    assert a.dtype == np.float64 and bins > 1
    low, high = (a.min(), a.max()) if range is None else range
    assert isinstance(low + high, (int, float)) and 1e-9 * (abs(low) + abs(high)) * bins < high - low < 1e15
    edges, counts = np.linspace(low, high, bins + 1), np.zeros(bins, np.int64)
    for x in a.ravel():
        if low <= x <= high:
            at = min(int((x - low) / (high - low) * bins), bins - 1)
            counts[min(at - int(x < edges[at]) + int(x >= edges[at + 1]), bins - 1)] += 1
    return counts, edges


@models(np.histogram)
def _between_edges(a: Array, /, bins: Array) -> Any:
    assert a.dtype == bins.dtype == np.float64 and bins.ndim == 1 and len(bins) > 1 and (bins[:-1] < bins[1:]).all()
    values, counts = a.ravel(), np.zeros(len(bins) + 1, np.int64)
    for at in np.searchsorted(bins, values, "right") - (values == bins[-1]):
        counts[at] += 1
    return counts[1:-1].copy(), bins


@models()
def _rising(a: Array, /) -> Any:
    """Of values that are distinct just if they are unequal."""
    rising = np.sort(a.ravel())
    if isinstance(rising[0], np.floating):
        assert rising[-1] == rising[-1] and not np.signbit(rising[rising == 0]).any()
    return rising


@models(np.unique)
def _distinct(a: Array, /) -> Any:
    rising = _rising(a)
    return np.concatenate((rising[:1], rising[1:][rising[1:] != rising[:-1]]))


@models(np.unique)
def _counted(a: Array, /, *, return_counts: bool) -> Any:
    assert return_counts
    rising = _rising(a)
    starts = np.concatenate((np.zeros(1, np.intp), np.flatnonzero(rising[1:] != rising[:-1]) + 1))
    return rising[starts], np.concatenate((starts[1:], np.full(1, len(rising)))) - starts


@models(np.unique)
def _numbered(a: Array, /, *, return_inverse: bool) -> Any:
    assert return_inverse and a.ndim == 1
    values = np.unique(a)
    return values, np.searchsorted(values, a)


@models(np.setdiff1d)
def _only_in_first(first: Array, second: Array, /) -> Any:
    values = np.unique(first)
    return values[~np.isin(values, second)]


@models(np.isin)
def _are_among(element: Array, test_elements: Array, /) -> Any:
    assert test_elements.ndim == 1 and element.dtype == test_elements.dtype
    items = element.ravel()
    if len(test_elements) < 16:
        return (test_elements[:, None] == items).any(axis=0).reshape(element.shape)
    rising = np.sort(test_elements)
    return (rising[np.minimum(np.searchsorted(rising, items), len(rising) - 1)] == items).reshape(element.shape)


@models(np.median)
def _medians(a: Array, /, axis: int) -> Any:
    assert a.ndim == 2 and -2 <= axis < 2
    if axis % 2:
        return np.array([np.median(row) for row in a])
    return np.array([np.median(column) for column in a.T])


@models(np.percentile)
def _percentiles(a: Array, q: list[Any] | tuple[Any, ...] | Array, /) -> Any:
    shares = np.asarray(q)
    assert shares.ndim == 1 and len(shares) < 10
    return np.array([np.percentile(a, each) for each in shares])


@models(np.quantile)
def _quantiles(a: Array, q: list[Any] | tuple[Any, ...] | Array, /) -> Any:
    shares = np.asarray(q)
    assert shares.ndim == 1 and len(shares) < 10
    return np.array([np.quantile(a, each) for each in shares])


@models(np.nanmedian)
def _median_of_numbers(a: Array, /) -> Any:
    return np.median(a[~np.isnan(a)])


@models(np.nanmax)
def _largest_number(a: Array, /) -> Any:
    return a[~np.isnan(a)].max()


@models(np.nanmin)
def _least_number(a: Array, /) -> Any:
    return a[~np.isnan(a)].min()


@models(np.nanvar)
def _variance_of_numbers(a: Array, /, *, ddof: int = 0) -> Any:
    assert a.ndim == 1 and (~np.isnan(a)).sum() > ddof
    gaps = np.where(np.isnan(a), 0.0, a - np.nanmean(a))
    return (gaps * gaps).sum() / ((~np.isnan(a)).sum() - ddof)


@models(np.nanstd)
def _spread_of_numbers(a: Array, /, *, ddof: int = 0) -> Any:
    return np.sqrt(np.nanvar(a, ddof=ddof))


@models(np.nanargmax)
def _place_of_largest_number(a: Array, /) -> Any:
    assert a.dtype == np.float64 and not np.isnan(a).all()
    return np.where(np.isnan(a), -np.inf, a).argmax()


@models(np.nanargmin)
def _place_of_least_number(a: Array, /) -> Any:
    assert a.dtype == np.float64 and not np.isnan(a).all()
    return np.where(np.isnan(a), np.inf, a).argmin()
