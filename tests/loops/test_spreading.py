"""Independent passes run on threads, and leave just what they would have left one by one."""

import pytest

from nbtensor.loops import pacing, spreading
from nbtensor.loops.translation import handover
from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

SETUP = "x, out = rng.random(60), np.zeros((60, 3)); view = out[::-1]; held = [out]"
SETUP += """
tiny, wide, tall, gap = np.ones((2, 2)), np.zeros((3, 60)), np.zeros((70, 3)), 4
found, others = [], []; same = [found]
def f(v): return np.exp(v) / v
def scale(row, by): row *= by
"""


@pytest.fixture(autouse=True)
def eager_threads(monkeypatch):
    skip_optimising(monkeypatch)
    monkeypatch.setattr(spreading, "thread_limit", lambda: 2)
    monkeypatch.setattr(spreading, "LEAST_SECONDS", 0)
    monkeypatch.setattr(spreading, "_SECONDS_A_BYTE", 0)
    monkeypatch.setattr(pacing.Pacing, "shares", True)


def threads_of(body, head="for i, v in enumerate(x):", setup=SETUP):
    return max(loop.threads for loop in assert_exact(f"{head}\n    {body}", [SETUP, setup]).loops)


def test_variables_come_from_the_last_pass_that_assigned_them():
    assert threads_of("for j in range(3):\n        out[i, j] += f(v + j)\n    if v < 0.1: rare = i") == 2


SPREAD = {
    "arrays of its own": "w = x * v; w[1:] -= w[:-1]; out[i] = w.max(), w @ w, np.linalg.det(tiny * v + np.eye(2))",
    "a column": "wide[:, i] = np.cumsum(x[:3] * v)",
    "a shifted row": "tall[i + gap, 1:] += v",
    "a view in a function": "scale(out[i], v); row = out[i]; row += 1",
    "lists of its own": "terms = [v * k for k in range(3)]; terms.append(i); out[i, 0] = sum(terms)",
    "appends": "if v > 0.3: found.append((i, x[:4] * v))\n    others.append([v, i])",
    "draws": "pick = rng.integers(0, 60, 9); noise = np.random.normal(size=9); others.append((x[pick] + noise).std())",
}


@pytest.mark.parametrize("body", SPREAD.values(), ids=SPREAD)
def test_passes_with_array_statements_are_spread(body):
    assert threads_of(body) == 2


def test_the_rows_that_a_loop_goes_through_are_its_passes_own():
    assert threads_of("row += v; row /= row.sum()", "for v, row in zip(x, out):") == 2


def test_a_comprehension_is_spread():
    assert max(each.threads for each in assert_exact("r = [f(x + v).sum() for v in x]", [SETUP] * 2).loops) == 2


@pytest.mark.parametrize("fault", ["x[41] = 0", "x[41] = np.nan"], ids=["a warning", "an error"])
def test_all_beyond_a_fault_is_as_python_leaves_it(fault, monkeypatch):
    outcomes, run = [], spreading._Team.run_batch
    monkeypatch.setattr(spreading._Team, "run_batch", lambda *args: outcomes.append(run(*args)) or outcomes[-1])
    body = "noise = rng.random(2); found.append(noise + i); out[i][1:] += f(x[i] * tiny[0]) + int(x[i])"
    threads_of(body, "for i in range(59, 2, -1):", f"{SETUP}\n{fault}")
    assert set(outcomes) == {True, False}


def test_passes_that_outlast_their_fuel_are_spread_all_the_same(monkeypatch):
    monkeypatch.setattr(spreading, "_TASK_SECONDS", 1e-4)
    monkeypatch.setattr(handover, "FULL_TANK", 64)
    assert threads_of("w = x + v\n    for k in range(200): w = w * 0.5 + k\n    found.append(w)") == 2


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
        "w = x * v if i % 2 else tiny[0]; scale(w, 1.5); out[i] = w[0]",
        "found.append(v + len(found))",
        "found.append(v + len(same[0]))",
        "tall[i + gap] = tall[i, 0] + v",
    ],
)
def test_passes_that_may_depend_on_one_another_run_in_turn(body):
    assert threads_of(body) == 1


def test_passes_that_read_an_arrays_bytes_run_in_turn():
    cell = "for i in range(1, 60):\n    view[i] = data[i - 1] + int(np.exp(x).sum()) % 3"
    setup = "x, data = rng.random(9), bytearray(60); view = np.frombuffer(data, np.uint8)"
    assert max(loop.threads for loop in assert_exact(cell, [setup] * 2).loops) == 1
