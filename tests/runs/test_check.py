import numpy as np
import pytest

import nbtensor
from nbtensor.backends.cpu.executable import CpuExecutable
from nbtensor.runs.check import distance
from tests import notebook


def test_each_result_is_reported_with_its_real_distance_from_numpy(device):
    names = notebook.run(
        f"%%uop --quiet --check --device {device}\na = x + 1\nb = np.exp(x)", "x = rng.random(999)"
    ).names
    want = np.exp(names["x"])
    gaps = np.abs(names["b"] - want)
    exact, rounded = nbtensor.last_run().differences
    assert exact == ("a", 2, 0, 0, True)
    assert rounded == ("b", 3, gaps.max(), (gaps / np.spacing(want)).max(), True)


def test_a_wrong_kernel_is_called_wrong(monkeypatch):
    run = CpuExecutable.run

    def miscompiled(self, arrays, scalars):
        events = run(self, arrays, scalars)
        arrays[self.plan.graph.src[0].src[0].slot][7] += 0.5
        return events

    monkeypatch.setattr(CpuExecutable, "run", miscompiled)
    notebook.run("%%uop --quiet --check\ny = x * 2", "x = np.ones(99)")
    assert "DIFFERS from NumPy by 0.5 in y, line 2" in str(nbtensor.last_run())


def test_a_sum_that_is_more_accurate_than_numpys_agrees():
    notebook.run("%%uop --quiet --check\ny = x.sum(axis=0)", "x = np.full((500_000, 2), 0.1, 'f4')")
    (difference,) = nbtensor.last_run().differences
    assert difference.absolute > 10
    assert difference.agrees


@pytest.mark.parametrize(
    ("got", "want", "expected"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], (0, 0, True)),
        ([1 + 2**-51], [1.0], (2**-51, 2, True)),
        ([np.nan], [1.0], (np.inf, np.inf, False)),
        ([2**62 + 1], [2**62], (1, 1, False)),
        ([True], [False], (1, 1, False)),
    ],
)
def test_distance(got, want, expected):
    assert distance(np.array(got), np.array(want)) == expected
