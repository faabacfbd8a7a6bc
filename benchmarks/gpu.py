"""Time the workloads on a GPU, with its transfers and its kernels apart, beside NumPy, `cpu` and CuPy."""

import argparse
import time
from collections import Counter
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean, median

import numpy as np

import nbtensor
from benchmarks import workloads
from benchmarks.contenders import module_with
from benchmarks.measure import agrees
from benchmarks.suites import WORKLOADS

FEWEST_RUNS, MOST_RUNS, SECONDS = 3, 50, 0.25


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=workloads.WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--cupy", action="store_true", help="also time CuPy, which must be installed")
    options = parser.parse_args()
    if options.cupy and not find_spec("cupy"):
        parser.error("CuPy is not installed")
    rows = []
    for name in options.workloads:
        rows.append(row := measure(*WORKLOADS[name], options.device, options.cupy))
        if len(rows) == 1:
            print(f"| Workload (ms) | {' | '.join(row)} |\n|---|{'--:|' * len(row)}")
        print(f"| {name} | {' | '.join(map(_milliseconds, row.values()))} |", flush=True)
    means = (geometric_mean(max(row[column], 1e-9) for row in rows) for column in rows[0])
    print(f"| Geometric mean | {' | '.join(map(_milliseconds, means))} |")


def measure(function, draw_arguments, device, with_cupy):
    arguments = draw_arguments(np.random.default_rng(0))
    on_device = _call(device, function, arguments)
    first, result = _timed(on_device)
    assert not nbtensor.last_run()._remarks, nbtensor.last_run()
    assert agrees(result, "expected", {"expected": function(*arguments)}), function.__name__
    row = {"NumPy": _warm(partial(function, *arguments)), "cpu": _warm(_call("cpu", function, arguments))}
    row[device] = _warm(on_device)
    shares = [_shares(function, arguments, device) for _ in range(5)]
    row["transfers"] = median(each["upload"] + each["download"] for each in shares)
    row["kernels"] = median(each["kernel"] for each in shares)
    return row | (_cupy(function, arguments) if with_cupy else {}) | {"first call": first}


def _call(device, function, arguments):
    return partial(nbtensor.jit(function, device=device, strict=True), *arguments)


def _shares(function, arguments, device):
    """The seconds of each kind of event. A run keeps those of each graph's first launch."""
    _call(device, function, arguments)()
    seconds = Counter()
    for part in nbtensor.last_run()._parts.values():
        for event in part.events:
            seconds[event.kind] += event.seconds * part.runs
    return seconds


def _cupy(function, arguments):
    """The same source with CuPy as `np`: from NumPy's arrays to NumPy's, and with all arrays kept on the GPU."""
    import cupy

    ported, placed = module_with(function, np=cupy)[function.__name__], [cupy.asarray(each) for each in arguments]
    return {
        "CuPy": _warm(lambda: cupy.asnumpy(ported(*map(cupy.asarray, arguments)))),
        "CuPy, resident": _warm(lambda: (ported(*placed), cupy.cuda.runtime.deviceSynchronize())),
    }


def _warm(call):
    call()
    times = []
    while len(times) < FEWEST_RUNS or (sum(times) < SECONDS and len(times) < MOST_RUNS):
        times.append(_timed(call)[0])
    return median(times)


def _timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _milliseconds(seconds):
    return np.format_float_positional(1000 * seconds, 3, fractional=False, trim="-")


if __name__ == "__main__":
    main()
