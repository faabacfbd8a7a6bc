"""Times one contender on one workload, in a process of its own, and prints the figures as JSON."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.contenders import call_for
from benchmarks.suites import EVERY_WORKLOAD

FEWEST_RUNS, MOST_RUNS = 5, 200
TOLERANCES = {np.dtype(np.float32): 2e-5, np.dtype(np.float64): 1e-10}
_STATUS = Path("/proc/self/status")


def measure(contender, workload, seconds):
    function, draw_arguments = EVERY_WORKLOAD[workload]
    arguments = draw_arguments(np.random.default_rng(0))
    call = call_for(contender, function, arguments)
    memory_before = _memory("RssAnon")
    first, warm = _seconds(call), []
    if _STATUS.exists():
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    while len(warm) < FEWEST_RUNS or (sum(warm) < seconds and len(warm) < MOST_RUNS):
        warm.append(_seconds(call))
    growth = _memory("VmHWM") - _memory("RssFile") - memory_before

    results, expected = _arrays(call()), _arrays(function(*draw_arguments(np.random.default_rng(0))))
    if not all(agrees(*pair) for pair in zip(results, expected, strict=True)):
        return {"failure": "wrong"}
    input_bytes, result_bytes = (sum(np.asarray(each).nbytes for each in group) for group in (arguments, expected))
    return {
        "first": first,
        "warm": warm,
        "bytes": input_bytes + result_bytes,
        "peak_bytes": input_bytes + growth if _STATUS.exists() else None,
    }


def agrees(result, expected):
    """Integers must be equal. Floats may differ by a small part of the largest value, as regrouped sums do."""
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return False
    tolerance = TOLERANCES.get(expected.dtype)
    if tolerance is None:
        return np.array_equal(result, expected)
    return np.allclose(result, expected, tolerance, tolerance * np.nanmax(np.abs(expected)), equal_nan=True)


def _arrays(result):
    return [np.asarray(each) for each in (result if isinstance(result, tuple) else [result])]


def _seconds(call):
    """Freeing the result is part of the cost."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", _STATUS.read_text())[1]) if _STATUS.exists() else 0


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], float(sys.argv[3]))))
