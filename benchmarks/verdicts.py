"""The verdict against a stopwatch: `python -m benchmarks.verdicts [GROUP_OR_PART_OF_NAME ...]`.

The stopwatch gives the ratio of the median times of the whole cell, which runs plainly and under the magic by turns.
`--bench` is given to the first run, and the Benchmark button is pressed after a later one that has no flag.
"""

import contextlib
import io
import sys
from statistics import median
from time import perf_counter

from IPython.core.interactiveshell import InteractiveShell

import nbtensor
from benchmarks.suites import GROUPS
from nbtensor.runs.measuring import INPUTS, progress, studies

TURNS = 3
WITHIN = 0.25


def seconds(shell, program, header=""):
    setup = f"import numpy as np\nrng = np.random.default_rng(0)\n{program.setup}"
    shell.run_cell(setup, silent=True).raise_error()
    with contextlib.redirect_stdout(io.StringIO()):
        began = perf_counter()
        shell.run_cell(header + program.cell).raise_error()
        return perf_counter() - began


def by_flag(shell, program):
    seconds(shell, program, "%%uop --quiet --bench\n")
    return nbtensor.last_run().benchmark


def by_button(shell, program):
    seconds(shell, program, "%%uop --quiet\n")
    run = nbtensor.last_run()
    studies.carry_out(studies.Request(bench=True), INPUTS[run].workload(run, for_timing=True), progress.silent)
    return run.benchmark


def stopwatch(shell, program):
    plain, ours = [], []
    for _ in range(TURNS):
        plain.append(seconds(shell, program))
        ours += [seconds(shell, program, "%%uop --quiet\n") for _ in range(3)][1:]
    return median(plain) / median(ours)


def main(wanted):
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "nbtensor")
    studies._sweep = studies._roofline = lambda *_: None  # the verdict rests on neither
    print(f"{'':36}Stopwatch        --bench          Button")
    errors = []
    for group, programs in GROUPS.items():
        for name, program in programs.items():
            if any(part == group or (part in name and part not in GROUPS) for part in wanted):
                first, truth = by_flag(shell, program), stopwatch(shell, program)
                found = [(each.cell_speedup, "~" * bool(each.doubt)) for each in (first, by_button(shell, program))]
                errors.append([abs(ratio / truth - 1) for ratio, _ in found])
                cells = (f"{ratio:8.2f}{doubt:1} {ratio / truth - 1:+5.0%}" for ratio, doubt in found)
                print(f"{name:36}{truth:9.2f}", *cells, flush=True)
    for title, column in zip(("--bench", "The button"), zip(*errors, strict=True), strict=False):
        near = sum(error <= WITHIN for error in column)
        print(f"{title}: {near} of {len(column)} within {WITHIN:.0%}, median error {median(column):.0%}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["scalar", "slices", "pipelines"])
