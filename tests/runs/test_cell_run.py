"""A cell that skips its Python still does what the plain cell would, whatever has changed since its last run."""

import warnings

import numpy as np
import pytest

import nbtensor
from nbtensor.capture.hooks import Hooks
from tests.notebook import assert_same_as_plain, run, run_next

SETUP = """
x, dz, at = rng.random((6, 5)), rng.random(5), rng.integers(0, 5, 7)
gain, log, wanted = 2.0, [], True
def scaled(a):
    return a * gain
"""
REPEATED = {
    "function": "y = scaled(x) + 1\ny * 2",
    "definition": "import math\ndef area(r):\n    return math.pi * r**2\ny = area(x)",
    "in place": "x[1:-1] += x[2:] * gain",
    "rebinding": "x = x * 2 - dz",
    "views": "y = x + 1\nrow, first = y[2, ::-1], x[0]\nsame, inner = row, slice(1, -1)",
    "element": "y = x / (dz[0] + 1)",
    "gather": "y = dz[at] + 1",
    "maximum": "top = x.max()\ny = x / top",
    "loop": "y = x * 1\nfor k in range(3):\n    y = y * k + x\ndel k",
    "branch": "y = x * 3\nif wanted:\n    extra = 3",
    "list": "terms = [1, 2, 3, 4, 5]\ny = x * np.array(terms)\nterms[0] = 7",
    "warning": "y = 1 / (x - x)",
}
CHANGES = [
    "x = x.astype(np.float32)",
    "x = x.T.copy().T",
    "x.flags.writeable = False",
    "dz = x[0]",
    "dz[0] = -1",
    "at[3] = 5",
    "gain = 3.5",
    "scaled = lambda a: a - 1",
    "wanted, extra = False, 5",
    "del x",
    "np.seterr(divide='raise')",
]


@pytest.fixture
def recorded(monkeypatch):
    calls, apply = [], Hooks.apply
    monkeypatch.setattr(Hooks, "apply", lambda *args: calls.append(None) or apply(*args))
    return calls


def warm(cell, setup=SETUP):
    with warnings.catch_warnings(action="ignore"):
        for _ in range(2):
            run("x[...], dz[...] = 0.5, 0.25", setup)
            assert run_next(f"%%uop --quiet \n{cell}").error is None


@pytest.mark.parametrize("cell", REPEATED.values(), ids=REPEATED)
def test_a_third_run_records_nothing_and_reads_new_values(cell, recorded):
    warm(cell)
    recorded.clear()
    assert_same_as_plain(cell, SETUP, action="default")
    assert not recorded


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_around_it_is_heeded(change):
    cell = "y = scaled(x) / (dz[0] + 1) + dz[at][:5]\nif wanted:\n    extra = 3\nx[1:] += 1"
    warm(cell)
    with np.errstate():
        assert_same_as_plain(cell, SETUP + change, action="default")


@pytest.mark.parametrize(
    "effect",
    ["print(gain)", "log.append(gain)", "size: int = 3", "y = x * rng.random()", "def new(): pass", "dz[0] += 1"],
)
def test_a_cell_with_another_effect_runs_its_python_each_time(effect):
    warm(cell := f"z = x * 2\n{effect}")
    assert_same_as_plain(cell, SETUP, action="default")


def test_small_work_beside_large_is_done_again_on_the_new_values(small_work_left_to_numpy, recorded):
    setup = "x, dz = rng.random((2000, 5)), rng.random(5)"
    cell = "ramp, weights = np.linspace(0, 1, 5), np.array([1, 2, 3, 2, 1])\ndepth = np.cumsum(dz[::-1])[::-1] + ramp\n"
    warm(cell := cell + "y = x * depth / dz.sum() * weights - np.array([0.5] * 5)", setup)
    recorded.clear()
    assert_same_as_plain(cell, setup, action="default")
    assert not recorded


def test_a_value_that_it_replaces_is_finalised_as_the_plain_cell_would():
    cell = "y = x * 2\nold = None"
    warm(cell)
    setup = SETUP + "class Old:\n    def __del__(self):\n        log.append(('old' in globals(), y.sum()))\nold = Old()"
    assert_same_as_plain(cell, setup, action="default")


def test_the_explorer_still_names_the_arrays():
    run(cell := "%%uop --quiet\ny = x[1:] * 2", SETUP)
    first = [part.variables for part in nbtensor.last_run()._parts.values()]
    for _ in range(2):
        run_next(cell)
    assert [part.variables for part in nbtensor.last_run()._parts.values()] == first
    assert {each.name for each in first[0].values()} == {"x", "y"}
