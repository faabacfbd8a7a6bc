"""Sums the distances between all pairs of 70,000 values, for which NumPy would need two temporaries of 39 GB."""

import resource
import time

import numpy as np

import nbtensor


@nbtensor.jit(strict=True)
def total_distances(a):
    return np.abs(a[:, None] - a[None, :]).sum(axis=1)


if __name__ == "__main__":
    a = np.random.default_rng(0).random(70_000)
    start = time.perf_counter()
    totals = total_distances(a)
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(totals[::700], np.abs(a[::700, None] - a).sum(axis=1), rtol=1e-13)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{seconds:.2f} s, and the process never held more than {peak:.0f} MiB")
