"""A dry run measures a cell's loops after the fact, and nothing shows that it took place."""

import pickle

import numpy as np
import psutil
import pytest

import nbtensor
from nbtensor.runs import verdict
from nbtensor.runs.measuring import INPUTS, Request, carry_out, packing, progress
from tests import notebook

SETUP = """import os, sys, random, functools, dataclasses, collections, scipy.stats
Pair, norm = collections.namedtuple("Pair", "a b"), scipy.stats.norm
@dataclasses.dataclass
class Walker:
    x: float = 0.0
    def step(self):
        self.x += random.random() + Pair(np.random.rand(), 0).a + rng.normal()
        log.append(half(len(log) % 8))
@functools.cache
def half(n):
    return 0 if n < 2 else 1 + half(n - 2)
def note(text):
    with open(path, "a") as file:
        file.write(text)
walker, log, a, n, seen, lines = Walker(), [], np.zeros(50), 400, {1}, (line for line in "ab")
"""


def pressed(request, listener=progress.silent):
    run = nbtensor.last_run()
    return carry_out(request, INPUTS[run].workload(run, for_timing=True), listener)


def test_check_covers_a_loop_and_leaves_no_trace(tmp_path, capfd):
    loop = "while n:\n    n -= 1; walker.step(); a[n % 50] += n; seen.add(n * 37)"
    cell = f"%%uop --quiet --compile\nnote('once')\n{loop}\nprint('end')"
    names = notebook.run(cell, f"{SETUP}path = {str(tmp_path / 'log')!r}").names

    def state():
        drawing = names["rng"], np.random.get_state(), names["random"].getstate()
        return pickle.dumps([vars(names["walker"]), names["log"], names["a"], drawing])

    before = state()
    assert pressed(Request(check=True)) == []
    differences = nbtensor.last_run().differences
    assert {"n", "a", "walker", "seen"} <= {each.name for each in differences}
    assert verdict.agreement(differences).text == "equal to NumPy"
    assert (state(), (tmp_path / "log").read_text(), capfd.readouterr().out) == (before, "once", "")


def test_benchmark_times_the_whole_cell_and_compare_its_loops():
    notebook.run("%%uop --quiet --compile\nt = 0\nfor i in range(3000):\n    t += i % 7")
    assert pressed(Request(bench=True)) == []
    run = nbtensor.last_run()
    assert (run.benchmark.is_stopwatch, run.benchmark.doubt, run._loop_times[0].audited_passes > 0) == (True, "", True)


def test_a_loop_that_may_have_effects_is_only_estimated_and_says_so():
    notebook.run("%%uop --quiet --compile\nfor i in range(400):\n    a[0] += i\n    if i == 300: os.getpid()", SETUP)
    (problem,) = pressed(Request(check=True, bench=True))
    assert problem.startswith("Line 2 is not run a second time, as it rests on `os`")
    assert (nbtensor.last_run().differences, nbtensor.last_run().benchmark.is_stopwatch) == (None, False)


def test_a_write_that_the_text_does_not_show_is_refused(tmp_path):
    cell = "%%uop --quiet --compile\nfor i in range(400):\n    a[0] += i\ngetattr(a, 'to' + 'file')(path)"
    notebook.run(cell, f"{SETUP}path = {str(tmp_path / 'a')!r}")
    (tmp_path / "a").unlink()
    assert "PermissionError" in pressed(Request(check=True))[0]
    assert list(tmp_path.iterdir()) == []


def test_an_input_that_no_longer_fits_is_named():
    notebook.run("%%uop --quiet --compile\nt = 0\nfor i in range(400):\n    t += big[i]", "big = np.ones(9000)")
    notebook.run_next("big = np.ones(400)")
    assert "`big` no longer fits" in pressed(Request(check=True))[0]


def test_a_loop_that_has_used_up_its_input_is_not_timed_on_nothing():
    notebook.run("%%uop --quiet --compile\nwhile work:\n    a[0] += work.pop()", f"{SETUP}work = [1.0] * 400")
    assert "little to do" in pressed(Request(bench=True))[0]


def test_stopping_ends_the_process():
    def stop(_, what):
        if "copies" in what:
            raise KeyboardInterrupt

    notebook.run("%%uop --quiet --compile\nfor i in range(400):\n    a[0] += i", SETUP)
    before = psutil.Process().children()
    with pytest.raises(KeyboardInterrupt):
        pressed(Request(check=True), stop)
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("walker.step(); hist = norm.cdf(a); import scipy.signal", None),
        ("for lines in range(3): pass", None),
        ("note('x')", "`note`"),
        ("next(lines)", "`lines`"),
        ("import sqlite3", "`sqlite3`"),
        ("np.save('a', a)", "`save`"),
        ("get_ipython().system('ls')", "`get_ipython`"),
        ("def f():\n    import os", "`os`"),
        ("await f()", "`await`"),
    ],
)
def test_only_statements_that_compute_are_packed(statement, reason):
    notebook.run("pass", SETUP)
    cell = packing.packed(statement, range(9), notebook.shell().user_ns, {}, has_run=True)
    assert list(cell.left_out.values()) == [reason] * bool(reason)
