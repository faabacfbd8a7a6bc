"""A listing calls each buffer by the user's name for it, and its indices are true of that array."""

import numpy as np
import pytest

import nbtensor
from tests import notebook


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        ("h = rng.random((5, 7))", "y = h[1:-1, 2:] - h[2:, 1:-1]"),
        ("h = np.arange(12.0).reshape(3, 4)", "y = -h.T[::-1]"),
        ("g, h = rng.random((2, 9))", "y = h[3:] * g[:-3] - h[::-1][:6]"),
        ("g, h = rng.random((9, 2)).T", "y = h[:-1] - g[1:]"),
    ],
)
def test_the_loops_of_views_run_as_python_on_the_named_arrays(setup, cell):
    names = notebook.run(f"%%uop --quiet --schedule none\n{cell}", setup).names
    memory = {name: memory_from(array) for name, array in names.items() if name in ("g", "h")}
    exec(nbtensor.last_run().kernels[0].render("loops"), memory | {"y": (y := np.zeros(names["y"].size))})
    np.testing.assert_array_equal(y, names["y"].ravel("K"))


def memory_from(array):
    lowest, highest = np.lib.array_utils.byte_bounds(array)
    return np.lib.stride_tricks.as_strided(array, [(highest - lowest) // array.itemsize], [array.itemsize])
