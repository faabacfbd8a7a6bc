"""NumPy's norms, small products, and functions of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.loops.models import models
from nbtensor.loops.restated.arrays import Array


@models(np.linalg.norm)
def _norm(x: Array, /, ord: Any = None, axis: Any = None) -> Any:
    assert x.dtype == np.float64 or x.dtype == np.complex128 or x.dtype == np.float32 or x.dtype == np.complex64
    if ord is None:
        assert x.dtype == np.complex128 or x.dtype == np.complex64
        if axis is not None:
            return np.sqrt((x.conj() * x).real.sum(axis))
        flat = x.ravel() if x.ndim == 1 else np.ravel(x, "K")
        return np.sqrt(flat.real.dot(flat.real) + flat.imag.dot(flat.imag))
    if isinstance(ord, str):
        assert ord == "fro" and x.ndim == 2 and axis is None
        return np.linalg.norm(x)
    assert ord == 1 or ord == np.inf or ord == 2
    if x.ndim == 2 and axis is None:
        if ord == 2:
            return np.linalg.svd(x, compute_uv=False).max()
        return abs(x).sum(0).max() if ord == 1 else abs(x).sum(1).max()
    assert x.ndim == 1 or isinstance(axis, int)
    if ord == 2:
        return np.linalg.norm(x, axis=axis)
    return abs(x).sum(axis) if ord == 1 else abs(x).max(axis)


@models(np.cross)
def _cross(a: Array, b: Array, /) -> Any:
    assert a.shape[-1] == b.shape[-1] == 3 and a.dtype == b.dtype and (a.dtype == np.float64 or a.dtype == np.float32)
    (a0, a1, a2), (b0, b1, b2) = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    return np.stack((a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0), axis=-1)


@models(np.kron)
def _kronecker(a: Array, b: Array, /) -> Any:
    if a.ndim == b.ndim == 1:
        return (a[:, None] * b[None]).reshape(-1)
    assert a.ndim == b.ndim == 2
    return (a[:, None, :, None] * b[None, :, None, :]).reshape(len(a) * len(b), -1)


@models(np.linalg.matrix_power)
def _power(a: Array, n: int, /) -> Any:
    assert a.ndim == 2 and n > 1
    if n == 3:
        return a @ a @ a
    while n % 2 == 0:
        a, n = a @ a, n // 2
    result = a
    while n > 1:
        a, n = a @ a, n // 2
        if n % 2:
            result = result @ a
    return result


@models(np.linalg.pinv)
def _pseudoinverse(a: Array, /) -> Any:
    assert a.dtype == np.float64
    left, values, right = np.linalg.svd(a, full_matrices=False)
    is_large = values > 1e-15 * values[0]
    return right.T @ ((is_large / np.where(is_large, values, 1.0))[:, None] * left.T)
