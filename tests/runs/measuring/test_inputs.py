"""A replay's inputs: taken by a flag, or found again by a button."""

import gc
import tracemalloc

import numpy as np
import pytest

import nbtensor
from nbtensor.runs.measuring import INPUTS, CannotMeasure, replay
from tests import notebook

SETUP = "x = rng.random((100, 200))"


def replayed():
    """What the latest run's last graph gives when it is launched again."""
    run = nbtensor.last_run()
    case = INPUTS[run].workload(run).cases[-1]
    return replay.launch(case)[0][case.part.graph.src[-1].src[0].slot]


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        ("", "y = x * 2"),
        ("", "y = x[10:, ::-2] * 2"),
        ("d = {'k': x}; del x", "y = d['k'] * 2"),
        ("def f(): return x * 2", "y = f()"),
        ("", "y = np.sort(x[0]) * 2"),
        ("", "def f():\n    t = x * 2\n    print(t[0, 0])\n    return t + 1\ny = f()"),
    ],
    ids=["name", "view", "item", "a helper's global", "small and unnamed", "an earlier graph's result"],
)
def test_a_button_finds_the_inputs_again(setup, cell):
    names = notebook.run(f"%%uop\n{cell}", f"{SETUP}\n{setup}").names
    np.testing.assert_array_equal(replayed(), names["y"].ravel())


def test_a_button_takes_what_the_name_holds_now():
    names = notebook.run("%%uop\nx = x * 2", SETUP).names
    np.testing.assert_array_equal(replayed(), 2 * names["x"].ravel())


@pytest.mark.parametrize(
    ("cell", "change", "message"),
    [
        ("y = x * 2", "del x", "`x` is gone"),
        ("y = x * 2", "x = x[:5]", r"`x` no longer fits: it is now float64\[5, 200\], and was float64\[100, 200\]"),
        ("y = x * 2", "x = np.asfortranarray(x)", "in another order"),
        ("y = np.sort(x) * 2", "", "line 2 was in no variable.*--bench"),
    ],
)
def test_a_button_says_what_became_of_an_input(cell, change, message):
    notebook.run(f"%%uop\n{cell}", SETUP)
    notebook.run_next(change)
    with pytest.raises(CannotMeasure, match=message):
        replayed()


def test_flags_run_the_users_python_once_and_change_no_array():
    cell = "print('once')\nx += np.sort(x)\nx[1:] = x[:-1] * 2\ndraw = rng.random(3)"
    notebook.assert_same_as_plain(cell, SETUP, "--check --compare cpu 'cpu none' --tune=0.1")
    outcomes = nbtensor.last_run().comparison.outcomes
    assert [{each.absolute for each in outcome.differences} for outcome in outcomes] == [{0}, {0}]


@pytest.mark.parametrize(
    "cell",
    [
        "%%uop\ny = x * 2",
        "%%uop --check --compare cpu cpu\ny = x * 2",
        "%%uop --bench\ny = x * 2\nprint(y[0])\n1 / 0",
        "def f(a):\n    %uop a * 2\n    return a\ny = f(x)",
    ],
    ids=["view", "flags", "error", "in a function"],
)
def test_a_view_keeps_no_large_array_alive(cell):
    notebook.run(cell, "x = np.ones(2_000_000)")
    tracemalloc.start()
    try:
        notebook.run(cell, "x = np.ones(2_000_000)")
        kept = nbtensor.last_run()
        notebook.run_next("del x, y")
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 8_000_000
    finally:
        tracemalloc.stop()
    assert kept.kernels


def test_seeking_names_runs_no_code_of_the_users_and_passes_objects_with_no_dict():
    setup = "import asyncio\nclass Odd:\n    __dict__ = property(lambda _: 1 / 0)\n"
    setup += f"loop = asyncio.new_event_loop(); odd, future = Odd(), loop.create_future(); loop.close()\n{SETUP}"
    assert notebook.run("%%uop\ny = x * 2", setup).error is None
