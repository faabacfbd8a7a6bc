"""Time fused work against plain Dask on one local cluster, then stream a data set larger than its memory through it."""

import argparse
import statistics
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import nbtensor
from benchmarks.workloads import black_scholes, haversine, rmse

BLOCK = 4_000_000  # elements
MEMORY_LIMIT = 1_000_000_000  # bytes, for each worker


def mean_distance(a, b):
    return haversine(a, b, b, a * 0.5).mean()


def portfolio_value(a, b):
    return black_scholes(5 + 25 * a, 1 + 99 * b, 0.25 + 9 * a * b).sum()


def polynomial_spread(a, b):
    return (2.0 * a + 3.0 * b * a - a * a + 0.5).std()


def timed(function, arrays):
    """Building the graph is part of the cost."""
    start = time.perf_counter()
    value = function(*arrays).compute()
    return time.perf_counter() - start, value


def compare(name, function, arrays, repeats):
    runs = [[timed(each, arrays) for each in (function, nbtensor.jit(function, strict=True))] for _ in range(repeats)]
    (_, want), (_, got) = runs[-1]
    np.testing.assert_allclose(got, want, rtol=1e-10)
    plain, ours = (statistics.median(seconds for seconds, _ in column) for column in zip(*runs, strict=True))
    print(f"| {name} | {sum(a.nbytes for a in arrays) / 1e9:.2f} | {plain:.2f} | {ours:.2f} | {plain / ours:.1f} |")


def random_pair(blocks):
    return [da.random.default_rng(seed).random(blocks * BLOCK, chunks=BLOCK) for seed in (1, 2)]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    cluster = LocalCluster(
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit=MEMORY_LIMIT,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        print(f"{options.workers} workers, each with one thread and {MEMORY_LIMIT / 1e9:.0f} GB\n")
        print("| Work | Data, GB | Dask, s | With nbtensor, s | Speed-up |\n|---|--:|--:|--:|--:|")
        held = client.persist(random_pair(4 * options.workers))
        wait(held)
        for function in (rmse, polynomial_spread, mean_distance, portfolio_value):
            compare(function.__name__, function, held, options.repeats)
        del held
        twice_the_memory = 2 * options.workers * MEMORY_LIMIT // (16 * BLOCK) + 1
        compare("mean_distance, on data drawn block by block", mean_distance, random_pair(twice_the_memory), 1)


if __name__ == "__main__":
    main()
