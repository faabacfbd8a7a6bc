"""SciPy's normal distribution, whose own methods spend most of their time on their arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbtensor.loops.models import models

_NAME = "scipy.stats._continuous_distns.norm_gen"  # by which it is known without an import
_ROOT = float(np.sqrt(2 * np.pi))


@models(f"{_NAME}.cdf")
def _below(_: Any, x: float | int, loc: float | int = 0, scale: float | int = 1) -> Any:
    import scipy

    z = (np.float64(x) - loc) / scale
    assert scale > 0 and math.isfinite(z) and isinstance(loc + scale, (int, float))
    return scipy.special.ndtr(z)


@models(f"{_NAME}.pdf")
def _density(_: Any, x: float | int, loc: float | int = 0, scale: float | int = 1) -> Any:
    z = (np.float64(x) - loc) / scale
    assert scale > 0 and math.isfinite(z) and isinstance(loc + scale, (int, float))
    return np.exp(-(z * z) / 2.0) / _ROOT / scale
