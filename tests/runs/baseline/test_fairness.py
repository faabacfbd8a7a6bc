"""The yardstick gives NumPy's results, and is charged for no more than the plain cell does."""

import itertools
import tracemalloc

import numpy as np
import pytest

import nbtensor
from nbtensor.runs.baseline import Baseline
from nbtensor.runs.baseline import replay as baseline
from nbtensor.runs.measuring import INPUTS, replay
from tests import notebook

SETUP = "x = rng.random((300, 400)); at = rng.integers(-300, 300, 500)"


def workload(cell):
    names = notebook.run(f"%%uop\n{cell}", SETUP).names
    run = nbtensor.last_run()
    return INPUTS[run].workload(run), names


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "expression",
    [
        "2 * x + 3 * x * x - 1",
        "x @ x.T",
        "np.einsum('ij,kj->ki', x, x[:50])",
        "x.min(axis=0)",
        "x.argmin(axis=1)",
        "(x > 0.5).sum(axis=0)",
        "(x > 0.5) * x",
        "np.clip(x, 0.2, 0.8)",
        "np.isfinite(x)",
        "x[at]",
        "np.convolve(x.ravel(), x[0], 'valid')",
        "np.roll(x, 3, axis=0)",
        "x[:, None, :3] - x[None, :, :3]",
    ],
)
def test_it_gives_numpys_bits_with_no_more_temporaries(expression):
    work, names = workload(f"y = {expression}")
    case = work.cases[-1]
    yardstick, code = Baseline(case.part.graph, case.part.sites), compile(expression, "", "eval")
    (result,) = yardstick.run(case.inputs, case.scalars).values()
    if "einsum" in expression or "@" in expression:
        np.testing.assert_allclose(np.sort(result, None), np.sort(eval(code, names), None))
    else:
        np.testing.assert_array_equal(result.ravel(), eval(code, names).ravel())
    ours, plain = peak_bytes(lambda: yardstick.run(case.inputs, case.scalars)), peak_bytes(lambda: eval(code, names))
    assert ours <= plain + 100_000


@pytest.mark.parametrize(
    ("cell", "calls"),
    [
        ("y = np.exp(x.T[1:] + x[0, :300])", 2),
        ("t = x + 1\ny = t / t.max()\ndel t", 3),
        ("y = x[at + 0]", 2),
        ("y = x * 2\nfor _ in range(3):\n    y = np.sort(y * x)", 4),
    ],
    ids=["views are free", "work that a scalar repeats", "a check of indices", "each pass of a loop"],
)
def test_numpy_is_charged_once_for_each_call(cell, calls, monkeypatch):
    trial, ticks, timed = replay.in_numpy(workload(cell)[0]), itertools.count(), Baseline._timed

    def without_freeing(self, node, function, *operands):
        is_freeing = getattr(function, "__name__", "") == "__delitem__"
        return function(*operands) if is_freeing else timed(self, node, function, *operands)

    monkeypatch.setattr(baseline, "perf_counter", lambda: next(ticks))
    monkeypatch.setattr(Baseline, "_timed", without_freeing)
    assert trial() == calls
