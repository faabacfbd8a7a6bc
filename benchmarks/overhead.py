"""Time what a warm `jit` call and a warm `%%uop --quiet` cell cost beyond the plain ones, mostly on tiny arrays."""

import statistics
import time
from functools import partial

import numpy as np

import nbtensor
from benchmarks.no_harm import quiet_shell
from benchmarks.workloads import arithmetic, black_scholes, gelu, rmse, softmax

ROUNDS, CALLS = 40, 50


def add(a, b):
    return a + b


def scaled_by_its_sum(a):
    return a / a.sum()


def axpy(a, b, factor):
    return factor * a + b


def log_likelihood(x, mean, spread):
    return np.sum(-0.5 * ((x - mean) / spread) ** 2 - np.log(spread) - 0.5 * np.log(2 * np.pi))


def on_new_lengths(function, samples):
    """The median microseconds of a call."""

    def timed(sample):
        start = time.perf_counter()
        function(sample, 0.1, 1.3)
        return (time.perf_counter() - start) * 1e6

    return statistics.median(map(timed, samples))


def microseconds(*calls):
    """The median time of each call. They take turns, so that a change in the machine's load reaches them all."""

    def timed(call):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        return (time.perf_counter() - start) / CALLS * 1e6

    rounds = [[timed(call) for call in calls] for _ in range(ROUNDS + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def main():
    rng, shell = np.random.default_rng(0), quiet_shell()
    a, b, c = (rng.uniform(1, 2, 64) for _ in range(3))
    table = rng.random((8, 8))
    functions = {
        "a + b": (add, lambda f: f(a, b)),
        "arithmetic": (arithmetic, lambda f: f(a, b, c)),
        "rmse": (rmse, lambda f: f(a, b)),
        "gelu": (gelu, lambda f: f(a)),
        "softmax": (softmax, lambda f: f(table)),
        "black_scholes": (black_scholes, lambda f: f(a, b, c)),
        "a new number each time": (axpy, lambda f: f(a, b, time.time())),
        "a / a.sum()": (scaled_by_its_sum, lambda f: f(a)),
    }
    print("| Call | Plain, µs | nbtensor, µs | Overhead, µs |\n|---|--:|--:|--:|")
    for name, (function, call) in functions.items():
        plain, ours = microseconds(partial(call, function), partial(call, nbtensor.jit(function)))
        print(f"| `jit`: {name} | {plain:.0f} | {ours:.0f} | {ours - plain:.0f} |")
    samples = [rng.normal(size=length) for length in rng.choice(range(50_000, 60_000), 100, replace=False)]
    plain, ours = (on_new_lengths(each, samples) for each in (log_likelihood, nbtensor.jit(log_likelihood)))
    print(f"| `jit`: a new length of 50,000 to 60,000 each time | {plain:.0f} | {ours:.0f} | {ours - plain:.0f} |")
    shell.push({"np": np, "a": a, "b": b, "c": c, "table": table})
    cells = {
        "a + b": "d = a + b",
        "arithmetic": "d = 2.0 * a + 3.0 * b * c - a * a + 0.5",
        "softmax": "e = np.exp(table - table.max(axis=1, keepdims=True))\np = e / e.sum(axis=1, keepdims=True)",
    }
    for name, cell in cells.items():
        plain, ours = microseconds(partial(shell.run_cell, cell), partial(shell.run_cell, f"%%uop --quiet\n{cell}"))
        print(f"| `%%uop --quiet`: {name} | {plain:.0f} | {ours:.0f} | {ours - plain:.0f} |")


if __name__ == "__main__":
    main()
