"""A button replays a compiled loop alone, on copies, and nothing shows that it did."""

import gc
import pickle
import random
import weakref

import numpy as np
import pytest

import nbtensor
from nbtensor.loops import auditing, histories
from nbtensor.runs import verdict
from nbtensor.runs.measuring import INPUTS, Request, carry_out, progress
from nbtensor.runs.measuring.loops import keeping, replaying
from nbtensor_widgets import outputs
from tests import notebook

SETUP = """import os, abc, enum, random, functools, dataclasses, collections
Pair, Side = collections.namedtuple("Pair", "a b"), enum.Enum("Side", "LEFT RIGHT")
class Thing(abc.ABC):
    made = 0
    def step(self):
        Thing.made += 1
@dataclasses.dataclass
class Walker(Thing):
    x: float = 0.0
    side: Side = Side.LEFT
    def step(self):
        super().step()
        self.x += random.random() + Pair(np.random.rand(), 0).a + rng.normal() + (self.side is Side.LEFT)
        log.append(half(len(log) % 8))
@functools.cache
def half(n):
    return 0 if n < 2 else 1 + half(n - 2)
def noise():
    import random
    return random.random()
walker, log, a, n, seen = Walker(), [], np.zeros(50), 400, {1}
"""
CHECK, BENCH = Request(check=True), Request(bench=True)
SUM = "t = 0.0\nfor i in range(400):\n    t += big[i]"


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(outputs, "shows_html", lambda: False)
    monkeypatch.setattr(replaying, "TURNS", 1)
    monkeypatch.setattr(histories.History, "note_entry", lambda *_: None)  # or a short loop would go back to Python


def pressed(request, listener=progress.silent):
    run = nbtensor.last_run()
    return carry_out(request, INPUTS[run].workload(run, for_timing=True, with_loops=True), listener)


def agreement():
    return verdict.agreement(nbtensor.last_run().differences).text


def test_the_buttons_cover_a_loop_and_leave_no_trace(capfd):
    loop = "while n:\n    n -= 1; walker.step(); tail[n % 40] += noise(); seen.add(n * 37); print(a[10])"
    names = notebook.run(f"%%uop --compile\ntail = a[10:]\n{loop}\nlog.append('end')", SETUP).names

    def state():
        drawing, now = (names["rng"], np.random.get_state(), random.getstate()), notebook.shell().user_ns
        objects = names["walker"].x, names["Thing"].made, tuple(names["half"].cache_info())
        return pickle.dumps([objects, drawing, [now[name] for name in ("log", "a", "n", "seen")]])

    before = state()
    assert pressed(CHECK._replace(bench=True)) == []
    assert {"n", "tail", "walker", "seen", "log", "made"} <= {each.name for each in nbtensor.last_run().differences}
    assert (agreement(), nbtensor.last_run()._loop_times[-1].audited_passes > 300) == ("equal to NumPy", True)
    assert (state(), capfd.readouterr().out) == (before, "")


@pytest.mark.parametrize(
    "cell",
    [
        "def f(k):\n    for i, x in enumerate(a):\n        k += i\n        if k > 900:\n            return k\nk = f(0)",
        "def fib(k):\n    return k if k < 2 else fib(k - 1) + fib(k - 2)\nk = fib(14)",
        "def pairs():\n    yield from range(300)\nk = 0\nfor i in pairs():\n    k += i",
        "import time, tqdm\nbar = tqdm.tqdm()\nfor i in tqdm.trange(300):\n    bar.update(); a[0] = time.time()",
    ],
    ids=["in a function", "recursion", "generator", "progress and a clock"],
)
def test_each_form_of_loop_is_replayed(cell, monkeypatch):
    monkeypatch.setattr(histories.History, "is_worth_compiling", lambda history, _: not history.attempts)
    for _ in range(2):
        notebook.run(f"%%uop\n{cell}", "a = np.ones(50)")
    assert (pressed(CHECK), agreement()) == ([], "equal to NumPy")


def test_the_check_is_of_the_values_that_the_loop_began_with_and_can_fail(monkeypatch):
    notebook.run(f"%%uop --compile\n{SUM}", "big = np.ones(400)")
    notebook.run_next("del big")
    give_back = auditing.Rehearsal.give_back

    def spoilt(entry, frames):
        entry.held[0].__globals__["big"][7] *= 1.5
        return give_back(entry, frames)

    monkeypatch.setattr(auditing.Rehearsal, "give_back", spoilt)
    assert (pressed(CHECK), agreement()) == ([], "DIFFERS from NumPy by 0.5 in big, line 3")


def test_a_statement_that_was_not_compiled_never_runs_again(monkeypatch, tmp_path):
    setup = (
        f"import os\na = np.zeros(2)\ndef f(i):\n    if i == 300 or a[1]:\n        os.mkdir({str(tmp_path / 'f')!r})"
    )
    notebook.run("%%uop --compile\nfor i in range(400):\n    a[0] += i\n    f(i)", setup)
    (tmp_path / "f").rmdir()
    assert (pressed(CHECK), agreement()) == ([], "equal to NumPy")
    runner = replaying.Plain.runner

    def astray(plain, scope):
        scope.__globals__["a"][1] = 1
        return runner(plain, scope)

    monkeypatch.setattr(replaying.Plain, "runner", astray)
    assert "cannot be replayed" in pressed(CHECK)[0]
    assert list(tmp_path.iterdir()) == []


def test_a_large_array_is_found_again_by_name_and_not_kept():
    names = notebook.run(f"%%uop --compile\n{SUM}", "big = np.ones(1_000_000)").names
    assert (pressed(CHECK), agreement()) == ([], "equal to NumPy")
    big = weakref.ref(names.pop("big"))
    notebook.run_next("big = np.ones(400)")
    gc.collect(1)
    assert (big(), "reads `big`, which is gone or no longer fits" in pressed(CHECK)[0]) == (None, True)


def test_a_loop_that_has_used_up_a_large_input_is_not_timed_on_nothing():
    notebook.run("%%uop --compile\nt = 0.0\nwhile work:\n    t += work.pop()", "work = [1.0] * 20_000")
    (problem,) = pressed(BENCH)
    assert problem == "The loop in line 3 does other work on the present values of `work`. Run the cell with `--bench`."


def test_nothing_is_kept_without_a_view_or_for_long(monkeypatch):
    monkeypatch.setattr(keeping, "_latest", {})
    monkeypatch.setattr(keeping, "MOST_KEPT", 0)
    notebook.run(f"%%uop --compile --quiet\n{SUM}", "big = np.ones(400)")
    assert "had no copy kept" in pressed(CHECK)[0]
    notebook.run(f"%%uop --compile\n{SUM}", "big = np.ones(400)")
    assert "has lost its copy to later cells" in pressed(CHECK)[0]


def test_check_says_if_it_covered_a_loop_but_not_the_kernels():
    notebook.run(f"%%uop --compile\n{SUM}\ny = np.array(x.tolist()) * 2", "big, x = np.ones(400), np.ones(20_000)")
    assert (pressed(CHECK)[0].startswith("The kernels were not checked"), agreement()) == (True, "equal to NumPy")


def test_a_replay_can_be_stopped():
    def stop(_, what):
        if "replaying" in what:
            raise KeyboardInterrupt

    notebook.run(f"%%uop --compile\n{SUM}", "big = np.ones(400)")
    with pytest.raises(KeyboardInterrupt):
        pressed(CHECK, stop)
