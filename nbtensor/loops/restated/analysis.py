"""NumPy's integrals, differences, transforms, interpolation and fits."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.loops.models import models
from nbtensor.loops.restated.arrays import Array


@models(np.trapezoid)
def _area(y: Array, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    assert -y.ndim <= axis < y.ndim < 3 and (x.ndim == 1 if x is not None else isinstance(dx, (int, float)))
    if y.ndim == 2 and axis % 2 == 0:
        return ((dx if x is None else np.diff(x)[:, None]) * (y[1:] + y[:-1]) / 2.0).sum(0)
    return ((dx if x is None else np.diff(x)) * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


@models()
def _slope(f: Any, spacing: Any, axis: Any) -> Any:
    assert (f.dtype == np.float64 or f.dtype == np.float32) and f.shape[axis] > 1
    result = np.empty_like(f)
    values, slopes = np.swapaxes(f, -1, axis), np.swapaxes(result, -1, axis)
    if isinstance(spacing, np.ndarray):
        assert spacing.dtype == np.float64 and spacing.shape == (f.shape[axis],)
        gaps = np.diff(spacing)
        first, last, is_even = gaps[0], gaps[-1], (gaps == gaps[0]).all()
        if not is_even:
            left, right = gaps[:-1], gaps[1:]
            slopes[..., 1:-1] = (
                -right / (left * (left + right)) * values[..., :-2]
                + (right - left) / (left * right) * values[..., 1:-1]
                + left / (right * (left + right)) * values[..., 2:]
            )
    else:
        assert isinstance(spacing, (int, float))
        first, last, is_even = spacing, spacing, True
    if is_even:
        slopes[..., 1:-1] = (values[..., 2:] - values[..., :-2]) / (2.0 * first)
    slopes[..., :1] = (values[..., 1:2] - values[..., :1]) / first
    slopes[..., -1:] = (values[..., -1:] - values[..., -2:-1]) / last
    return result


@models(np.gradient)
def _gradient(f: Array, /, *spacings: Any, axis: Any = None) -> Any:
    if axis is not None or f.ndim == 1:
        assert len(spacings) < 2
        return _slope(f, spacings[0] if spacings else 1.0, axis=0 if axis is None else axis)
    assert f.ndim < 4 and len(spacings) in (0, 1, f.ndim)
    assert len(spacings) != 1 or not isinstance(spacings[0], np.ndarray)
    each = spacings if len(spacings) > 1 else (spacings[0],) * 3 if spacings else (1.0,) * 3
    if f.ndim == 2:
        return _slope(f, each[0], 0), _slope(f, each[1], 1)
    return _slope(f, each[0], 0), _slope(f, each[1], 1), _slope(f, each[2], 2)


@models(np.diff)
def _difference(a: Array, /, *, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    assert (prepend is None) != (append is None)
    more = append if prepend is None else prepend
    more = np.atleast_1d(more) if a.ndim == 1 else more
    assert more.ndim == a.ndim
    return np.diff(np.concatenate((a, more) if prepend is None else (more, a), axis=axis), axis=axis)


@models(np.fft.fftn)
def _whole_transform(a: Array, /) -> Any:
    assert 1 < a.ndim < 4
    return np.fft.fft2(a) if a.ndim == 2 else np.fft.fft(np.fft.fft2(a), axis=0)


@models(np.fft.ifftn)
def _whole_inverse_transform(a: Array, /) -> Any:
    assert 1 < a.ndim < 4
    return np.fft.ifft2(a) if a.ndim == 2 else np.fft.ifft(np.fft.ifft2(a), axis=0)


@models(np.fft.fft2)
def _transform(a: Array, /, *, norm: Any = None) -> Any:
    assert a.ndim > 1
    return np.fft.fft(np.fft.fft(a, norm=norm), axis=-2, norm=norm)


@models(np.fft.ifft2)
def _inverse_transform(a: Array, /, *, norm: Any = None) -> Any:
    assert a.ndim > 1
    return np.fft.ifft(np.fft.ifft(a, norm=norm), axis=-2, norm=norm)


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
    assert xp.ndim == fp.ndim == 1 and 1 < len(xp) == len(fp) < 10_000
    xp, fp = np.asarray(xp, np.float64), np.asarray(fp, np.float64)
    assert (xp[:-1] < xp[1:]).all()
    at = min(max(int(np.searchsorted(xp, x, "right")) - 1, 0), len(xp) - 2)
    inner = (fp[at + 1] - fp[at]) / (xp[at + 1] - xp[at]) * (x - xp[at]) + fp[at]
    assert np.isfinite(inner)
    return fp[-1] if x >= xp[-1] else fp[at] if x <= xp[at] else inner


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
