"""NumPy's statistics, differences, norms and small products."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.loops.models import models
from nbtensor.loops.restated.arrays import Array


@models(np.ptp)
def _range(a: Array, /, axis: Any = None) -> Any:
    return a.max(axis) - a.min(axis)


@models(np.average)
def _average(a: Array, /, axis: Any = None, *, weights: Any) -> Any:
    assert a.dtype == weights.dtype == np.float64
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
def _correlation(x: Array, y: Array, /) -> Any:
    moments = np.cov(x, y)
    spread = np.sqrt(np.array([moments[0, 0], moments[1, 1]]))
    return np.clip(moments / spread[:, None] / spread, -1.0, 1.0)


@models(np.trapezoid)
def _area(y: Array, x: Any = None, dx: Any = 1.0) -> Any:
    assert y.ndim == 1 and (x.ndim == 1 if x is not None else isinstance(dx, (int, float)))
    return ((dx if x is None else np.diff(x)) * (y[1:] + y[:-1]) / 2.0).sum()


def _slope(f: Any, spacing: Any, axis: Any) -> Any:
    assert f.dtype == np.float64 and isinstance(spacing, (int, float)) and f.shape[axis] > 1
    result = np.empty_like(f)
    values, slopes = np.swapaxes(f, 0, axis), np.swapaxes(result, 0, axis)
    slopes[1:-1] = (values[2:] - values[:-2]) / (2.0 * spacing)
    slopes[0] = (values[1] - values[0]) / spacing
    slopes[-1] = (values[-1] - values[-2]) / spacing
    return result


models(_slope)(_slope)


@models(np.gradient)
def _gradient(f: Array, spacing: Any = 1.0, second: Any = None, /, *, axis: Any = None) -> Any:
    if axis is not None or f.ndim == 1:
        assert second is None
        return _slope(f, spacing, 0) if axis is None else _slope(f, spacing, axis=axis)
    assert f.ndim == 2
    return _slope(f, spacing, 0), _slope(f, spacing if second is None else second, 1)


@models(np.diff)
def _difference(a: Array, /, n: int) -> Any:
    assert n > 0
    a = np.diff(a)
    for _ in range(n - 1):
        a = np.diff(a)
    return a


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


@models(np.unique)
def _distinct(a: Array, /) -> Any:
    assert (a.dtype == np.int64 or a.dtype == np.float64) and a.size > 0
    rising = np.sort(a.ravel())
    assert a.dtype == np.int64 or (rising[-1] == rising[-1] and not np.signbit(rising[rising == 0]).any())
    return np.concatenate((rising[:1], rising[1:][rising[1:] != rising[:-1]]))


@models(np.fft.fft2)
def _transform(a: Array, /) -> Any:
    assert a.ndim > 1
    return np.fft.fft(np.fft.fft(a), axis=-2)


@models(np.fft.ifft2)
def _inverse_transform(a: Array, /) -> Any:
    assert a.ndim > 1
    return np.fft.ifft(np.fft.ifft(a), axis=-2)


@models(np.fft.rfft2)
def _real_transform(a: Array, /) -> Any:
    assert a.ndim > 1
    return np.fft.fft(np.fft.rfft(a), axis=-2)


@models(np.fft.irfft2)
def _inverse_real_transform(a: Array, /, s: Any = None) -> Any:
    assert a.ndim > 1
    if s is None:
        return np.fft.irfft(np.fft.ifft(a, axis=-2))
    rows, columns = s
    return np.fft.irfft(np.fft.ifft(a, rows, -2), columns)


@models(np.interp)
def _interpolated(x: int | float, xp: Array, fp: Array, /) -> Any:
    assert xp.ndim == fp.ndim == 1 and 1 < len(xp) == len(fp) < 10_000 and xp.dtype == fp.dtype == np.float64
    assert (xp[:-1] < xp[1:]).all()
    at = min(max(int(np.searchsorted(xp, x, "right")) - 1, 0), len(xp) - 2)
    inner = (fp[at + 1] - fp[at]) / (xp[at + 1] - xp[at]) * (x - xp[at]) + fp[at]
    assert np.isfinite(inner)
    return fp[-1] if x >= xp[-1] else fp[at] if x <= xp[at] else inner


@models(np.interp)
def _all_interpolated(x: Array, xp: Array, fp: Array, /, left: Any = None, right: Any = None) -> Any:
    """Evenly spaced points need no search."""
    assert xp.ndim == fp.ndim == 1 and 1 < len(xp) == len(fp) < 100 * x.size and fp.dtype == np.float64
    points, result = xp.astype(np.float64), np.empty(x.shape)
    first, last, flat, slopes = points[0], points[-1], result.ravel(), np.diff(fp) / np.diff(points)
    assert (points[:-1] < points[1:]).all() and 1e-100 < last - first < 1e100 and (abs(slopes) < 1e100).all()
    below, above = np.float64(fp[0] if left is None else left), np.float64(fp[-1] if right is None else right)
    density = len(slopes) / (last - first)
    for index, sought in enumerate(x.astype(np.float64).ravel()):
        if first <= sought < last:
            at = min(int((sought - first) * density), len(slopes) - 1)
            if not points[at] <= sought < points[at + 1]:
                at = int(np.searchsorted(points, sought, "right")) - 1
            flat[index] = fp[at] if sought == points[at] else slopes[at] * (sought - points[at]) + fp[at]
        else:
            flat[index] = below if sought < first else above if sought > last else fp[-1] if sought == last else sought
    return result


@models(np.polyfit)
def _fitted(x: Array, y: Array, deg: int) -> Any:
    points, values = x + 0.0, y + 0.0
    assert x.ndim == y.ndim == 1 and points.dtype == values.dtype == np.float64 and 0 < deg < len(x)
    powers = np.ones((len(x), deg + 1))
    for column in range(deg, 0, -1):
        powers[:, column - 1] = powers[:, column] * points
    sizes = np.sqrt((powers * powers).sum(axis=0))
    solution, _, rank, _ = np.linalg.lstsq(powers / sizes, values, len(x) * 2.0**-52)
    assert rank > deg
    return solution / sizes


@models(np.linalg.norm)
def _norm(x: Array, /, ord: Any = None, axis: Any = None) -> Any:
    assert x.dtype == np.float64 or x.dtype == np.complex128
    if x.dtype == np.complex128 and ord is None and axis is None:
        assert x.ndim == 1
        flat = x.ravel()
        return np.sqrt(flat.real.dot(flat.real) + flat.imag.dot(flat.imag))
    assert ord is not None
    if isinstance(ord, str):
        assert ord == "fro" and x.ndim == 2 and axis is None
        return np.linalg.norm(x)
    assert x.ndim == 1 or axis is not None
    if ord == 2:
        return np.linalg.norm(x, axis=axis)
    if ord == 1:
        return abs(x).sum(axis)
    assert ord == np.inf
    return abs(x).max(axis)


@models(np.cross)
def _cross(a: Array, b: Array, /) -> Any:
    assert a.shape[-1] == b.shape[-1] == 3 and a.dtype == b.dtype == np.float64
    first = a[..., 1] * b[..., 2] - a[..., 2] * b[..., 1]
    second = a[..., 2] * b[..., 0] - a[..., 0] * b[..., 2]
    return np.stack((first, second, a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]), axis=-1)


@models(np.kron)
def _kronecker(a: Array, b: Array, /) -> Any:
    if a.ndim == b.ndim == 1:
        return (a[:, None] * b).reshape(-1)
    assert a.ndim == b.ndim == 2
    return (a[:, None, :, None] * b[None, :, None, :]).reshape(len(a) * len(b), -1)
