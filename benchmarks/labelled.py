"""Time formulas on xarray's objects and on their bare arrays, with and without `jit`, by turns.

    python -m benchmarks.labelled [DAYS] [--processor-time]

A gain is the plain time over the compiled one. Results are compared with xarray's.
"""

import sys
import time

import numpy as np
import xarray as xr

import nbtensor

GRID, ROUNDS = (180, 360), 5
CLOCK = time.process_time if "--processor-time" in sys.argv else time.perf_counter  # for one core of a busy machine


def humidex(t, q, p):
    celsius = t - 273.15
    vapour = q * p / (0.622 + 0.378 * q)
    saturated = 611.2 * np.exp(17.67 * celsius / (celsius + 243.5))
    return celsius + 0.5555 * (vapour / 100 - 10) * np.minimum(vapour / saturated, 1)


def hot_days(t, q, p):
    theta = t * (1e5 / p) ** 0.286
    if isinstance(t, np.ndarray):
        return np.nanmean(np.where(q > 0.01, theta - 273.15, np.nan), axis=0)
    return (theta - 273.15).where(q > 0.01).mean("time")


def anomalies(t, q, p):
    if isinstance(t, np.ndarray):
        return (t - np.nanmean(t, axis=0)) / np.nanstd(t, axis=0)
    return (t - t.mean("time")) / t.std("time")


def dataset(days):
    rng, dims, shape = np.random.default_rng(0), ("time", "lat", "lon"), (days, *GRID)
    ranges = {"t": (260, 310), "q": (0, 0.02), "p": (9e4, 1.05e5)}
    variables = {name: (dims, rng.uniform(*limits, shape), {"source": "model"}) for name, limits in ranges.items()}
    return xr.Dataset(variables, {dim: np.arange(length) for dim, length in zip(dims, shape, strict=True)})


def milliseconds(function, arguments):
    began = CLOCK()
    function(*arguments)
    return 1000 * (CLOCK() - began)


def main(days=120):
    labelled = list(dataset(days).values())
    bare = [each.data for each in labelled]
    print("| Formula, ms | NumPy | Compiled | xarray | Compiled | Share of the gain |\n|---|--:|--:|--:|--:|--:|")
    for formula in (humidex, hot_days, anomalies):
        xr.testing.assert_allclose(nbtensor.jit(formula)(*labelled), formula(*labelled), rtol=1e-10, atol=1e-10)
        calls = [(each, arguments) for arguments in (bare, labelled) for each in (formula, nbtensor.jit(formula))]
        times = np.median([[milliseconds(*call) for call in calls] for _ in range(ROUNDS + 1)][1:], axis=0)
        share = (times[2] / times[3]) / (times[0] / times[1])
        print(f"| {formula.__name__} | {' | '.join(f'{each:.1f}' for each in times)} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, filter(str.isdigit, sys.argv[1:])))
