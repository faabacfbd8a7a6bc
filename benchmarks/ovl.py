"""Time a stencil, a row scan and an escape-time loop in OVL, beside the same loops under numba's prange.

    python -m benchmarks.ovl [CONTENDER ...]

Each contender has a process of its own, and its results are checked against NumPy's. Every call allocates its result.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

CONTENDERS = ("numba", "cpu", "opencl")
SECONDS, LIMIT = 1.0, 256
SIDES = (2000, 4000)  # glibc reuses the memory of the first one's results, and maps the second's afresh


def cases():
    rng = np.random.default_rng(0)
    grids = [rng.random((side, side)) for side in SIDES]
    plane = np.linspace(-2, 0.6, 1000), np.linspace(-1.2, 1.2, 800)
    on_grids = [(f"{name} {len(grid)}²", name, [grid]) for name in ("stencil", "row_scan") for grid in grids]
    return [*on_grids, ("escape_time 800 x 1000", "escape_time", plane)]


def in_numpy():
    def stencil(u):
        out = u.copy()
        out[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return out

    def escape_time(real, imaginary):
        x, y, counts = np.zeros((3, len(imaginary), len(real)))
        for _ in range(LIMIT):
            inside = x * x + y * y <= 4
            x, y = np.where(inside, x * x - y * y + real, x), np.where(inside, 2 * x * y + imaginary[:, None], y)
            counts += inside
        return counts

    return {"stencil": stencil, "row_scan": partial(np.cumsum, axis=1), "escape_time": escape_time}


def in_ovl(device):
    from nbtensor import ovl

    @ovl.operator()
    def stencil(u):
        out, (rows, columns) = ovl.output_like(u), u.shape
        i, j = ovl.position_in(u.shape)
        with ovl.if_(ovl.logical_and(ovl.logical_and(i > 0, i < rows - 1), ovl.logical_and(j > 0, j < columns - 1))):
            out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        with ovl.else_():
            out[i, j] = u[i, j]
        return out

    @ovl.operator()
    def row_scan(x):
        out, (row,) = ovl.output_like(x), ovl.position_in(x.shape[0])
        total = ovl.variable(0, x.dtype)
        for column in ovl.arange(x.shape[1]):
            total += x[row, column]
            out[row, column] = total
        return out

    @ovl.operator()
    def escape_time(real, imaginary):
        counts = ovl.output([imaginary.size, real.size], ovl.int32)
        i, j = ovl.position_in(counts.shape)
        x, y, count = ovl.variable(0, real.dtype), ovl.variable(0, real.dtype), ovl.variable(0, ovl.int32)
        for _ in ovl.arange(LIMIT):
            with ovl.if_(x * x + y * y <= 4):
                x, y = x * x - y * y + real[j], 2 * x * y + imaginary[i]
                count += 1
        counts[i, j] = count
        return counts

    def run(operator, *arrays):
        return ovl.evaluate(operator(*arrays), device)[0]

    return {operator.__name__: partial(run, operator) for operator in (stencil, row_scan, escape_time)}


def in_numba():
    """As a numba user would write them: the stencil's edges apart, and the escape loop with a break."""
    from numba import njit, prange

    def stencil(u):
        out, (rows, columns) = np.empty_like(u), u.shape
        out[0], out[-1] = u[0], u[-1]
        for i in prange(1, rows - 1):
            out[i, 0], out[i, -1] = u[i, 0], u[i, -1]
            for j in range(1, columns - 1):
                out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        return out

    def row_scan(x):
        out = np.empty_like(x)
        for row in prange(x.shape[0]):
            total = 0.0
            for column in range(x.shape[1]):
                total += x[row, column]
                out[row, column] = total
        return out

    def escape_time(real, imaginary):
        counts = np.empty((len(imaginary), len(real)), np.int32)
        for i in prange(len(imaginary)):
            for j in range(len(real)):
                x, y, count = 0.0, 0.0, 0
                while count < LIMIT and x * x + y * y <= 4:
                    x, y = x * x - y * y + real[j], 2 * x * y + imaginary[i]
                    count += 1
                counts[i, j] = count
        return counts

    return {loop.__name__: njit(parallel=True)(loop) for loop in (stencil, row_scan, escape_time)}


def measure(contender):
    """For each loop, the seconds of the first call and the median of the later ones."""
    functions, figures = in_numba() if contender == "numba" else in_ovl(contender), {}
    for title, name, arrays in cases():
        function, reference, times = functions[name], in_numpy()[name], []
        while len(times) < 6 or sum(times[1:]) < SECONDS:
            start = time.perf_counter()
            function(*arrays)
            times.append(time.perf_counter() - start)
        np.testing.assert_array_equal(function(*arrays), reference(*arrays))
        figures[title] = times[0], statistics.median(times[1:])
    return figures


def main(contenders):
    from benchmarks.__main__ import CACHES, ROOT

    figures = {}
    for each in contenders:
        command = [sys.executable, "-m", "benchmarks.ovl", "--measure", each]
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | dict.fromkeys(CACHES, cache)
            figures[each] = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    print("Warm milliseconds, with the first call in brackets.\n")
    print(f"| Loop | {' | '.join(contenders)} |\n|---|{'---|' * len(contenders)}")
    for name in figures[contenders[0]]:
        cells = (f"{1000 * warm:.1f} ({1000 * first:,.0f})" for first, warm in (row[name] for row in figures.values()))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        main(sys.argv[1:] or CONTENDERS)
