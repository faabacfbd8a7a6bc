"""The verdict against a stopwatch: `python -m benchmarks.verdicts [GROUP_OR_PART_OF_NAME ...]`.

The stopwatch times the whole cell plainly and under the magic by turns, and compares the lower quartiles. It takes half
its turns before the later verdicts and half after them, and the halves show how well it agrees with itself.
`--bench` is given with `--quiet`, and the button needs a view; each is held to a stopwatch on its own form of the cell.
"""

import contextlib
import copy
import io
import sys
from statistics import mean, median
from time import perf_counter
from types import ModuleType

import numpy as np
from IPython.core.interactiveshell import InteractiveShell

import nbtensor
from benchmarks.suites import GROUPS
from nbtensor.runs.measuring import INPUTS, progress, studies

TURNS = 5  # in each half
WITHIN = 0.25
SHOWN, QUIET = "%%uop", "%%uop --quiet"
COLUMNS = ("Its halves", "First --bench", "Later --bench", "Button")


class Sitting:
    """One program. Each run of its cell begins from the variables that the set-up made."""

    def __init__(self, shell, program):
        shell.reset(new_session=False)
        self.shell, self.cell, before = shell, program.cell, set(shell.user_ns)
        shell.run_cell(f"import numpy as np\nrng = np.random.default_rng(0)\n{program.setup}").raise_error()
        made = {name: shell.user_ns[name] for name in set(shell.user_ns) - before}
        self.variables = {name: value for name, value in made.items() if not isinstance(value, ModuleType)}

    def seconds(self, header=""):
        self.shell.user_ns.update(copy.deepcopy(self.variables))
        with contextlib.redirect_stdout(io.StringIO()):
            began = perf_counter()
            self.shell.run_cell(f"{header}\n{self.cell}").raise_error()
            return perf_counter() - began

    def by_flag(self):
        self.seconds(f"{QUIET} --bench")
        return nbtensor.last_run().benchmark

    def by_button(self):
        self.seconds(SHOWN)
        run = nbtensor.last_run()
        work = INPUTS[run].workload(run, for_timing=True, with_loops=True)
        for problem in studies.carry_out(studies.Request(bench=True), work, progress.silent):
            print(problem)
        return run.benchmark

    def turn(self):
        """Plain, quiet and shown. The run after the plain one does not count, as BLAS's threads may be spinning."""
        plain, _, *ours = (self.seconds(header) for header in ("", QUIET, QUIET, SHOWN, SHOWN, QUIET))
        return plain, mean(ours[::3]), mean(ours[1:3])

    def errors(self):
        """The stopwatch's ratio under --quiet, how far each of `COLUMNS` is from the stopwatch, and each turn is."""
        first, early = self.by_flag(), [self.turn() for _ in range(TURNS)]
        later, pressed, late = self.by_flag(), self.by_button(), [self.turn() for _ in range(TURNS)]
        (quiet, shown), halves = stopwatch(early + late), stopwatch(late)[0] / stopwatch(early)[0]
        ratios = halves, first.cell_speedup / quiet, later.cell_speedup / quiet, pressed.cell_speedup / shown
        return quiet, [ratio - 1 for ratio in ratios], [plain / ours / quiet - 1 for plain, ours, _ in early + late]


def stopwatch(turns):
    plain, quiet, shown = np.quantile(turns, 0.25, axis=0)
    return plain / quiet, plain / shown


def main(wanted):
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "nbtensor")
    shell.display_formatter.active_types = ["text/plain"]  # the view is one line, as it is in JupyterLab
    studies._sweep = studies._roofline = lambda *_: None  # the verdict rests on neither
    print(f"{'':36}Stopwatch", *(f"{title:>14}" for title in COLUMNS))
    rows, turns = [], []
    for group, programs in GROUPS.items():
        for name, program in programs.items():
            if any(part == group or (part in name and part not in GROUPS) for part in wanted):
                truth, errors, its_turns = Sitting(shell, program).errors()
                turns += map(abs, its_turns)
                print(f"{name:36}{truth:9.2f}", *(f"{error:+14.0%}" for error in errors), flush=True)
                rows.append(list(map(abs, errors)))
    for title, column in [("Single turns", turns), *zip(COLUMNS, zip(*rows, strict=True), strict=False)]:
        near = sum(error <= WITHIN for error in column)
        print(f"{title}: {near} of {len(column)} within {WITHIN:.0%}, median {median(column):.0%}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["scalar", "slices", "pipelines"])
