"""SciPy's normal distribution, whose own methods spend most of their time on their arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.loops.models import models
from nbtensor.loops.restated.arrays import Array

_NAME = "scipy.stats._continuous_distns.norm_gen"  # by which it is known without an import
_ROOT = float(np.sqrt(2 * np.pi))
_LOG_ROOT = float(np.log(_ROOT))


@models()
def _is_wide(value: Any) -> Any:
    """SciPy makes arrays of Python's numbers, which then do not take on a narrower type."""
    return isinstance(value, (int, float)) or value.dtype == np.float64 or value.dtype == np.int64


@models()
def _standard(x: Any, loc: Any, scale: Any) -> Any:
    """An array is in C's order, as SciPy's results are."""
    assert _is_wide(x) and _is_wide(loc) and _is_wide(scale) and np.all(scale > 0)
    z = (np.float64(x - loc) if isinstance(x - loc, (int, float)) else x - loc) / scale
    assert np.all(abs(z) < 1e100)
    return np.ascontiguousarray(z) if isinstance(z, np.ndarray) else z


@models(f"{_NAME}.cdf")
def _below(_: Any, x: float | int | Array, loc: float | int | Array = 0, scale: float | int | Array = 1) -> Any:
    import scipy

    return scipy.special.ndtr(_standard(x, loc, scale))


@models(f"{_NAME}.pdf")
def _density(_: Any, x: float | int | Array, loc: float | int | Array = 0, scale: float | int | Array = 1) -> Any:
    z = _standard(x, loc, scale)
    return np.exp(-(z * z) / 2.0) / _ROOT / scale


@models(f"{_NAME}.logpdf")
def _log_density(_: Any, x: float | int | Array, loc: float | int | Array = 0, scale: float | int | Array = 1) -> Any:
    z = _standard(x, loc, scale)
    return -(z * z) / 2.0 - _LOG_ROOT - np.log(scale)
