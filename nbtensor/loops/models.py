"""Library functions, restated in Python that the loop compiler can take, with the same arithmetic in the same order.

They never run as Python. If one exits, the real function is called, so each may check whatever it likes with `assert`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Model = TypeVar("Model", bound=Callable[..., Any])

MODELS: dict[object, list[Any]] = {}


def models(*functions: object) -> Callable[[Model], Model]:
    def enter(model: Model) -> Model:
        for function in functions:
            MODELS.setdefault(function, []).append(model)
        return model

    return enter


@models(sorted)
def _sorted_by(items: Any, /, *, key: Any, reverse: Any = False) -> Any:
    copy = list(items)
    order = [(key(item), -index if reverse else index) for index, item in enumerate(copy)]
    order.sort()
    if reverse:
        order.reverse()
    return [copy[abs(index)] for _, index in order]


@models(np.isclose)
def _is_close(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08) -> Any:
    assert np.asarray(b).dtype == np.float64 and np.isfinite(a).all() and np.isfinite(b).all()
    return abs(a - b) <= atol + rtol * abs(b)


@models(np.allclose)
def _all_close(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08) -> Any:
    return bool(np.isclose(a, b, rtol, atol).all())


@models(np.corrcoef)
def _correlation(x: Any, y: Any, /) -> Any:
    assert x.ndim == 1 and x.dtype == np.float64 and len(x) > 1
    rows = np.array([x, y])
    rows -= rows.mean(axis=1)[:, None]
    moments = rows @ rows.T
    moments *= 1 / (len(x) - 1)
    spread = np.sqrt(np.array([moments[0, 0], moments[1, 1]]))
    return np.clip(moments / spread[:, None] / spread, -1.0, 1.0)


@models(np.polyval)
def _polynomial(p: Any, x: Any, /) -> Any:
    assert p.ndim == 1 and p.dtype == np.float64
    y = np.zeros_like(x) if isinstance(x, np.ndarray) else np.float64(0)
    for coefficient in p:
        y = y * x + coefficient
    return y


@models(np.linspace)
def _evenly_spaced(start: Any, stop: Any, num: Any = 50) -> Any:
    step = (np.float64(stop) - np.float64(start)) / (num - 1)
    assert num > 1 and step != 0 and isinstance(start + stop, (int, float))
    values = np.arange(num) * step + start
    values[-1] = stop
    return values


@models(np.real)
def _real(value: Any, /) -> Any:
    return value.real


@models(np.imag)
def _imaginary(value: Any, /) -> Any:
    return value.imag


@models(np.angle)
def _angle(z: Any, /) -> Any:
    assert isinstance(z, complex) or z.dtype == np.complex128
    return np.arctan2(z.imag, z.real)


@models(np.shape)
def _shape(a: Any, /) -> Any:
    return a.shape


@models(np.append)
def _append(a: Any, value: Any, /) -> Any:
    assert a.ndim == 1
    return np.concatenate((a, np.array([value]).ravel()))


@models(np.clip)
def _clip_one_side(a: Any, low: Any, high: Any, /) -> Any:
    assert a.dtype == np.float64 and (low is None) != (high is None)
    return np.maximum(a, low) if high is None else np.minimum(a, high)


@models(np.diag)
def _diagonal_matrix(v: Any, /) -> Any:
    assert v.ndim == 1
    result = np.zeros((len(v), len(v)), v.dtype)
    for index in range(len(v)):
        result[index, index] = v[index]
    return result
