"""What the magics do with the text of a cell, and what they say when it or their flags are wrong."""

import traceback

import numpy as np
import pytest
from IPython.core.error import UsageError

import nbtensor
from tests.notebook import run, run_next

SETUP = "x = np.arange(10.0)"


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        ("%%uop --stirct\ny = x", "Did you mean --strict?"),
        ("%%uop opencl\ny = x", "Did you mean --device opencl?"),
        ("%%uop --device cpuu\ny = x", "Did you mean 'cpu'?"),
        ("%%uop --device\ny = x", "needs a value"),
        ("%%uop --quiet=1\ny = x", "takes no value"),
        ("%uop --quiet", "needs a statement"),
    ],
)
def test_a_mistake_says_what_to_write_and_runs_nothing(cell, advice):
    outcome = run(cell, SETUP)
    assert isinstance(outcome.error, UsageError)
    assert advice in str(outcome.error)
    assert "y" not in outcome.names


def test_lines_count_as_in_the_editor():
    run("%%uop --quiet\n\n\ny = x * 2\nz = np.unwrap(y)", SETUP)
    assert [kernel.lines for kernel in nbtensor.last_run().kernels] == [(4,)]
    assert [fallback.line for fallback in nbtensor.last_run().fallbacks] == [5]
    assert run_next("%%uop\n\ny = (1 +\n").error.lineno == 3


def test_a_traceback_has_the_users_frames_and_none_of_ours():
    error = run("%%uop --quiet\ny = [fails(x * n) for n in range(9)]", f"{SETUP}\ndef fails(v): return v[10]").error
    frames = traceback.extract_tb(error.__traceback__)
    assert (frames[-1].name, frames[-1].line) == ("fails", "def fails(v): return v[10]")
    assert not [frame for frame in frames if f"{nbtensor.__path__[0]}/" in frame.filename]


def test_strict_stops_at_the_line_and_keeps_what_came_before():
    outcome = run("%%uop --quiet --strict\ny = x * 2\nz = np.unwrap(y)", SETUP)
    assert isinstance(outcome.error, nbtensor.FallbackError)
    assert str(outcome.error).startswith("line 3")
    assert "z" not in outcome.names
    assert outcome.names["y"].tolist() == list(range(0, 20, 2))


def test_line_magic_sees_a_functions_variables_and_leaves_braces_alone():
    outcome = run("def f(v):\n    r = %uop --quiet {'k': v * 2}\n    return r\nf(x)", SETUP)
    assert outcome.value["k"].tolist() == list(range(0, 20, 2))


def test_a_cell_too_deep_to_rewrite_still_runs():
    outcome = run(f"%%uop --quiet\ny = x{' + 1' * 600}", SETUP)
    assert np.array_equal(outcome.names["y"], np.arange(10.0) + 600)
    last = nbtensor.last_run()  # how deep a tree may be depends on the version of Python
    assert last.kernels or "too deeply" in last.fallbacks[0].reason
