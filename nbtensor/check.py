"""Compares what the kernels computed with what NumPy computes from the same inputs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbtensor.capture.batch import Batch
from nbtensor.ir.evaluate import values_of

# By item size, as a share of the value plus the array's largest: a sum that cancels may lose all its own digits.
TOLERANCE = {2: 2e-3, 4: 1e-5, 8: 1e-11}


class Difference(NamedTuple):
    """How far one result is from NumPy's, at its worst."""

    name: str | None
    line: int | None
    absolute: float
    ulps: float  # units in the last place of NumPy's value; for integers, the same as `absolute`
    agrees: bool

    def worst_with(self, other: Difference) -> Difference:
        absolute, ulps = max(self.absolute, other.absolute), max(self.ulps, other.ulps)
        return self._replace(absolute=absolute, ulps=ulps, agrees=self.agrees and other.agrees)


def expected_results(batch: Batch) -> dict[int, NDArray[Any]]:
    """NumPy's value for each slot that the batch stores to, in private memory. Ask before the batch runs."""
    with np.errstate(all="ignore"):
        values = values_of([store.src[1] for store in batch.graph.src], batch.arrays, batch.scalars)
    return {store.src[0].slot: value.flatten() for store, value in zip(batch.graph.src, values, strict=True)}


def measure(got: NDArray[Any], want: NDArray[Any]) -> tuple[float, float, bool]:
    """The largest absolute and ULP differences, and whether rounding explains them."""
    got = got.reshape(-1)
    differs = (got != want) & ((got == got) | (want == want))
    if not differs.any():
        return 0.0, 0.0, True
    ours, theirs = got[differs], want[differs]
    if want.dtype.kind != "f":
        gap = float((np.maximum(ours, theirs).astype(np.uint64) - np.minimum(ours, theirs).astype(np.uint64)).max())
        return gap, gap, False
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return np.inf, np.inf, False
    with np.errstate(all="ignore"):
        gaps, sizes = np.abs(ours.astype(float) - theirs), np.abs(theirs)
        largest = float(np.abs(want[np.isfinite(want)]).max())
        agrees = (gaps <= TOLERANCE[want.itemsize] * (sizes.astype(float) + largest)).all()
        return float(gaps.max()), float((gaps / np.spacing(sizes)).max()), bool(agrees)
