"""Where the time went. Naps are the work, as only they take a known time at least."""

import pytest

import nbtensor
from nbtensor.runs import advice
from tests import notebook

SETUP = """from time import sleep, perf_counter
x = rng.random(50_000)
def spin(seconds):
    end = perf_counter() + seconds
    yield from iter(lambda: perf_counter() < end, False)
"""


def timed(cell):
    assert notebook.run(f"%%uop --quiet\n{cell}", SETUP).error is None
    return {each.line: each for each in nbtensor.last_run().times}


def test_each_line_has_its_time_and_who_spent_it():
    times = timed("y = x * 2\nsleep(0.02)\nclass Slow:\n    [*spin(0.03)]\nsleep(0.01)")
    assert [times[line].ran for line in (3, 4, 6)] == ["library", "Python", "library"]
    assert all(times[line].seconds >= least for line, least in [(3, 0.02), (4, 0.03), (6, 0.01)])
    assert 0 < sum(each.share for each in times.values()) <= 1 + 1e-9


def test_a_kernels_time_goes_to_its_own_lines_and_not_to_the_one_that_ends_it():
    timed("a = np.exp(x)\nb = a + 1\nstr(b)")
    (part,) = nbtensor.last_run()._parts.values()
    part.seconds = 900.0
    times = {each.line: (round(each.seconds), each.ran) for each in nbtensor.last_run().times}
    assert times == {2: (800, "native"), 3: (100, "native"), 4: (0, "library")}


def test_a_function_of_the_cell_has_its_own_lines_and_another_is_its_callers():
    notebook.run("def earlier():\n    sleep(0.02)", SETUP)
    notebook.run_next("%%uop --quiet\ndef own():\n    sleep(0.02)\nown()\nearlier()")
    assert {3, 5} <= {each.line for each in nbtensor.last_run().times if each.seconds >= 0.02}


def test_the_obstacle_is_the_costliest_line_that_did_not_compile():
    timed("y = x * 2\ns = np.vectorize(sleep, otypes=[object])(np.ma.array([0.3])), np.ma.array(x) + 1")
    found = advice.costliest_obstacle(nbtensor.last_run())
    assert (found.line, "np.where" in found.advice) == (3, True)


@pytest.mark.parametrize(
    ("code", "reason", "word"),
    [
        ("out = np.append(out, y)", "", "list"),
        ("out = np.append(a, y)", "", None),
        ("total = sum(x)", "", "NumPy's method"),
        ("total = np.sum(x)", "", None),
        ("y = m * 2", "an operand is a matrix, not a plain array", "np.asarray"),
    ],
)
def test_advice_is_given_only_where_it_fits(code, reason, word):
    assert word in advice.instead(code, reason) if word else not advice.instead(code, reason)
