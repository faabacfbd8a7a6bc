"""Under a flag, native code rehearses a loop and Python then does it, once."""

import pytest

import nbtensor
from nbtensor.loops import auditing, histories, spreading
from nbtensor.runs import verdict
from nbtensor.runs.measuring import INPUTS, comparing, progress
from tests import notebook

SETUP = """import os, random, collections
random.seed(1); np.random.seed(1)
class Body:
    def __init__(self):
        self.x = 0.5
first = Body()
a, seen, queue = np.zeros(50), {1}, collections.deque([1])
def fib(n):
    a[0] += 1
    return n if n < 2 else fib(n - 1) + fib(n - 2)
"""
CELLS = {
    "draws": "for i in range(400):\n    a[i % 50] += rng.normal() + np.random.rand() + random.random()",
    "containers": "out, counts = [], collections.Counter()\nfor i in range(400):\n"
    "    out.append(i); counts[i % 7] += 1; queue.append(queue.popleft() + i); first.x += i",
    "printing": "for i in range(400):\n    a[0] += i\n    if i % 100 == 0:\n        print(i)",
    "exits": "log = []\nfor i in range(400):\n    a[0] += i\n    if i % 190 == 189:\n        log.append(os.getpid())",
    "while": "def f(n):\n    steps = 0\n    while True:\n        n = n // 2 if n % 2 == 0 else 3 * n + 1\n"
    "        steps += 1\n        if n == 1:\n            return steps\nsteps = f(27)",
    "nest": "for i in range(30):\n    for j in range(i):\n        a[j] += i * 0.1\n    if i == 25:\n        break",
}


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_a_checked_loop_has_each_effect_once_and_is_equal(cell):
    notebook.assert_same_as_plain(cell, SETUP, "--check")
    run = nbtensor.last_run()
    assert sum(loop.audited_passes for loop in run.loops) > 10
    assert verdict.agreement(run.differences).text == "equal to NumPy"


def test_a_loop_that_has_gone_back_to_python_is_checked_all_the_same():
    notebook.run(cell := "%%uop --quiet --check\nfor i in range(300):\n    a[1] += i", SETUP)
    for loop in nbtensor.last_run()._loops:
        histories.history_of(loop).debt = 99.0
    notebook.run(cell, SETUP)
    assert nbtensor.last_run().loops[0].audited_passes > 200


def test_a_recursive_function_is_checked_on_its_result():
    notebook.assert_same_as_plain(
        "total = 0\nfor n in [12] * 30:\n    with np.errstate(): total += fib(n)", SETUP, "--check"
    )


def test_a_set_is_never_put_back_as_its_order_could_change():
    cell = "for i in range(400):\n    seen.add(i * 37 % 101); seen.discard(i % 50)\norder = list(seen)"
    notebook.assert_same_as_plain(cell, SETUP, "--check")
    assert [loop.audited_passes for loop in nbtensor.last_run().loops] in ([], [0])


def test_a_generator_that_the_loop_seeds_by_chance_is_no_difference():
    notebook.run("%%uop --quiet --check\nfor i in range(99):\n    a[0] += np.random.default_rng().random()", SETUP)
    assert all(each.agrees for each in nbtensor.last_run().differences)


def test_native_code_that_is_wrong_is_found_out(monkeypatch):
    give_back = auditing.Rehearsal.give_back

    def spoilt(entry, frames):
        notebook.shell().user_ns["a"][7] += 0.5
        return give_back(entry, frames)

    monkeypatch.setattr(auditing.Rehearsal, "give_back", spoilt)
    notebook.assert_same_as_plain(CELLS["draws"], SETUP, "--check")
    assert verdict.agreement(nbtensor.last_run().differences).text == "DIFFERS from NumPy by 0.5 in a, line 2"


def test_a_loop_beyond_the_budget_goes_on_natively(monkeypatch):
    monkeypatch.setattr(auditing, "AUDIT_SECONDS", 1e-9)
    notebook.assert_same_as_plain("s = 0\nfor i in range(100_000):\n    s += i", "", "--check")
    (loop,) = nbtensor.last_run().loops
    assert 0 < loop.audited_passes < 99_000 < loop.passes
    assert loop.plain_seconds > 0


def test_with_no_flag_python_is_timed_on_some_passes_and_the_verdict_is_an_estimate(monkeypatch):
    monkeypatch.setattr(auditing, "SAMPLE_SECONDS", 0.002)
    notebook.run("%%uop\nt = 0\nfor i in range(3_000_000):\n    t += i % 7")
    (loop,) = (run := nbtensor.last_run()).loops
    found = comparing.benchmark(INPUTS[run].workload(run), progress.silent)
    assert (loop.audited_passes, found.doubt) == (0, "an estimated")
    assert loop.plain_seconds != loop.seconds


def test_passes_that_would_run_on_threads_are_rehearsed_on_them(monkeypatch):
    for name, value in {"thread_limit": lambda: 2, "LEAST_SECONDS": 0, "_SECONDS_A_BYTE": 0}.items():
        monkeypatch.setattr(spreading, name, value)
    notebook.assert_same_as_plain("for i in range(50):\n    a[i] += i * 0.1", SETUP, "--check")
    (loop,) = (run := nbtensor.last_run()).loops
    assert (loop.threads, loop.audited_passes, verdict.agreement(run.differences).tone) == (2, loop.passes, "good")
