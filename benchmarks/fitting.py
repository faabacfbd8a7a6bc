"""Time the value and gradient of two likelihoods, and one Hessian, as an optimiser calls them: beside JAX, by turns.

    python -m benchmarks.fitting [--processor-time]

It needs JAX in the same environment. Both get NumPy parameters and give NumPy results, and the results are compared.
"""

import os
import statistics
import sys
import tempfile
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.special

from benchmarks.__main__ import CACHES, HANDICAPS

ROUNDS, CALLS = 3, 11
CLOCK = time.process_time if "--processor-time" in sys.argv else time.perf_counter  # for one core of a busy machine


def counts_model(xp, sp, rows, columns=4, groups=30):
    """A negative-binomial regression with group effects, which has 35 parameters."""
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(rows, columns)), rng.integers(groups, size=rows)
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + 0.3 * x[:, 0]))).astype(float)
    x, group, y = map(xp.asarray, (x, group, y))

    def loss(p):
        slopes, effects, r = p[:columns], p[columns:-1], xp.exp(p[-1])
        mean = xp.exp(x @ slopes + effects[group])
        choices = sp.special.gammaln(y + r) - sp.special.gammaln(r) - sp.special.gammaln(y + 1)
        return (effects**2).sum() / 2 - (choices + r * xp.log(r / (r + mean)) + y * xp.log(mean / (r + mean))).sum()

    return loss, rng.normal(0, 0.1, columns + groups + 1)


def process_model(xp, sp, points):
    """The marginal likelihood of a Gaussian process, with a length for each of three axes."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, (points, 3))
    x, y = xp.asarray(x), xp.asarray(np.sin(x).sum(axis=1) + rng.normal(0, 0.1, points))

    def loss(p):
        scaled = x / xp.exp(p[:3])
        distances = ((scaled[:, None] - scaled[None]) ** 2).sum(axis=-1)
        root = xp.linalg.cholesky(xp.exp(p[3] - distances / 2) + xp.exp(p[4]) * xp.eye(points))
        return y @ sp.linalg.cho_solve((root, True), y) / 2 + xp.log(xp.diag(root)).sum()

    return loss, np.array([0.1, 0.2, 0.3, 0, -3])


JOBS = {
    **{f"Regression, {n:,} rows": (partial(counts_model, rows=n), "value_and_grad") for n in (2000, 20_000, 200_000)},
    "Its Hessian, 20,000 rows": (partial(counts_model, rows=20_000), "hessian"),
    **{f"Gaussian process, {n} points": (partial(process_model, points=n), "value_and_grad") for n in (50, 200, 500)},
}


def calls_for(model, derivative):
    import jax
    import jax.scipy.linalg
    import jax.scipy.special

    import nbtensor

    jax.config.update("jax_enable_x64", True)
    (ours, start), (theirs, _) = model(np, scipy), model(jax.numpy, jax.scipy)
    ours, theirs = getattr(nbtensor, derivative)(ours), jax.jit(getattr(jax, derivative)(theirs))
    return start, {"nbtensor": ours, "JAX": lambda p: jax.device_get(theirs(p))}


def timed(call, p):
    began = CLOCK()
    result = call(p)
    return SimpleNamespace(ms=1000 * (CLOCK() - began), result=result)


def main():
    print("| Milliseconds, warm (first call) | nbtensor | JAX |\n|---|--:|--:|")
    for name, job in JOBS.items():
        start, calls = calls_for(*job)
        firsts, times = {each: timed(call, start) for each, call in calls.items()}, {each: [] for each in calls}
        for pair in zip(*(first.result for first in firsts.values()), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-7, atol=1e-7)
        for _ in range(ROUNDS):
            for each, call in calls.items():
                time.sleep(0.2)  # for the other's threads to stop spinning
                times[each] += (timed(call, start + step / 1000).ms for step in range(CALLS))
        cells = (f"{statistics.median(times[each]):.3g} ({firsts[each].ms:.0f})" for each in calls)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if handicaps := [name for name in HANDICAPS if name in os.environ]:
        raise SystemExit(f"Unset {' and '.join(handicaps)}, which slow BLAS.")
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= dict.fromkeys(CACHES, cache)
        main()
