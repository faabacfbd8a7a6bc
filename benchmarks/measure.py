"""Times one contender on one program, in a process of its own, and prints the figures as JSON."""

import copy
import json
import re
import sys
import time
from pathlib import Path

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from benchmarks.contenders import runner_for
from benchmarks.suites import PROGRAMS

PRELUDE = "import numpy as np\nrng = np.random.default_rng(0)\n"
FEWEST_RUNS, MOST_RUNS = 3, 200
TOLERANCES = {np.dtype(np.float32): 2e-5, np.dtype(np.float64): 1e-9, np.dtype(complex): 1e-9}
STATISTICAL = "~"  # begins the name of a result that rests on other random numbers, and need agree only to 5%
_STATUS = Path("/proc/self/status")


def measure(contender, name, seconds):
    program = PROGRAMS[name]
    shell = InteractiveShell.instance(config=Config(HistoryManager=Config(enabled=False)))
    shell.run_cell(PRELUDE + program.setup).raise_error()
    given = dict(shell.user_ns)
    if (run := runner_for(contender, name, program, shell)) is None:
        return None

    def reset():
        shell.user_ns.clear()
        shell.user_ns.update(given)
        if program.function is None:  # the cell may have changed its inputs
            shell.run_cell(PRELUDE + program.setup).raise_error()

    def timed():
        reset()
        start = time.perf_counter()
        _held = run()
        return time.perf_counter() - start

    memory_before = _memory("RssAnon")
    first, warm = timed(), []
    if _STATUS.exists():
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    deadline = time.perf_counter() + seconds
    while len(warm) < FEWEST_RUNS or (time.perf_counter() < deadline and len(warm) < MOST_RUNS):
        warm.append(timed())
    figures = {"first": first, "warm": warm}
    growth = _memory("VmHWM") - _memory("RssFile") - memory_before

    reset()
    results = copy.deepcopy(run())
    if contender != "numpy":
        shell.user_ns.clear()
        shell.user_ns.update(given)
        shell.run_cell(PRELUDE + program.setup).raise_error()
        shell.run_cell(program.cell).raise_error()
        if wrong := [key for key in results if not agrees(results[key], key, shell.user_ns)]:
            return {"failure": f"wrong {wrong[0]}"}
    if program.function is not None and _STATUS.exists():
        input_bytes = sum(each.nbytes for each in given["args"])
        arrays = results["result"] if isinstance(results["result"], tuple) else [results["result"]]
        figures |= {
            "bytes": input_bytes + sum(np.asarray(each).nbytes for each in arrays),
            "peak_bytes": input_bytes + growth,
        }
    return figures


def agrees(result, expression, variables):
    """Integers must be equal. Floats may differ by a small part of the largest value, as regrouped sums do."""
    if isinstance(result, tuple):
        return all(agrees(each, f"{expression}[{number}]", variables) for number, each in enumerate(result))
    result, expected = np.asarray(result), np.asarray(eval(expression.removeprefix(STATISTICAL), variables))
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return False
    if expression.startswith(STATISTICAL):
        return np.allclose(result, expected, 0.05, 0)
    if (tolerance := TOLERANCES.get(expected.dtype)) is None:
        return np.array_equal(result, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(result, expected, tolerance, tolerance * largest, equal_nan=True)


def _memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", _STATUS.read_text())[1]) if _STATUS.exists() else 0


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], float(sys.argv[3]))))
