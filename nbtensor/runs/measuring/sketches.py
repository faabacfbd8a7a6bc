"""A few of an array's values, from which a stand-in can be made to be timed in its place."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nbtensor.ir.evaluate import Array


class Sketch(NamedTuple):
    values: Array
    shape: tuple[int, ...]

    @staticmethod
    def of(array: Array, count: int) -> Sketch:
        step = array.size // count | 1  # odd, as rows seldom are
        return Sketch((array.reshape(-1) if array.flags.c_contiguous else array.flat)[::step].copy(), array.shape)

    def drawn(self, seed: int) -> Array:
        """Only values that the array held, so that any of them is a valid index."""
        return np.random.default_rng(seed).choice(self.values, self.shape)

    def spread(self, seed: int) -> Any:
        """With values between those too, and sorted if they were. A sort or a search would feel either."""
        values, size = self.values, int(np.prod(self.shape))
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            return self.drawn(seed)
        last, ordered = len(values) - 1, np.sort(values)
        places = (
            np.linspace(0, last, size) if (values == ordered).all() else np.random.default_rng(seed).random(size) * last
        )
        below = np.minimum(places.astype(int), last - 1)
        found = ordered[below] + (places - below) * np.diff(ordered.astype(float))[below]
        return (found if values.dtype.kind == "f" else found.round()).astype(values.dtype).reshape(self.shape)
