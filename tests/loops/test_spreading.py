"""Independent passes run on threads, and leave just what they would have left one by one."""

import pytest

from nbtensor.loops import spreading
from tests.loops.exact import assert_exact

SETUP = "x, out = rng.random(60), np.zeros((60, 3)); view = out[::-1]; held = [out]"
SETUP += "\ntiny = np.ones((2, 2))\ndef f(v): return np.exp(v) / v"


@pytest.fixture(autouse=True)
def eager_threads(monkeypatch):
    monkeypatch.setattr(spreading, "thread_limit", lambda: 2)
    monkeypatch.setattr(spreading, "LEAST_SECONDS", 0)
    monkeypatch.setattr(spreading, "_SECONDS_A_BYTE", 0)


def threads_of(body, head="for i, v in enumerate(x):", setup=SETUP):
    return max(loop.threads for loop in assert_exact(f"{head}\n    {body}", [SETUP, setup]).loops)


def test_variables_come_from_the_last_pass_that_assigned_them():
    assert threads_of("for j in range(3):\n        out[i, j] += f(v + j)\n    if v < 0.1: rare = i") == 2


@pytest.mark.parametrize("fault", ["x[41] = 0", "x[41] = np.nan"], ids=["a warning", "an error"])
def test_rows_beyond_a_fault_are_as_python_leaves_them(fault, monkeypatch):
    outcomes, run = [], spreading._run
    monkeypatch.setattr(spreading, "_run", lambda *args: outcomes.append(run(*args)) or outcomes[-1])
    threads_of("out[i][1] += f(x[i]) + int(x[i])", "for i in range(59, 2, -1):", f"{SETUP}\n{fault}")
    assert set(outcomes) == {True, False}


@pytest.mark.parametrize(
    "body",
    [
        "out[i, 0] = out[i - 1, 0] + v",
        "out[i, 0] = view[i, 0] + v",
        "out[i, 0] = held[0][i - 1, 0] + v",
        "out[i, 0] = sum(out[k, 0] for k in range(i))",
        "out[i, 0] = rng.random()",
        "row = tiny[i % 2]; row += v; out[i, 0] = row[0]",
        "out[i, 0] = last = v + (last if i else 0)",
    ],
)
def test_passes_that_may_depend_on_one_another_run_in_turn(body):
    assert threads_of(body) == 1
