"""NumPy's own Python for a series is compiled, and keeps its bits."""

import pytest

import nbtensor
from tests.notebook import assert_same_as_plain

SETUP = "from numpy import polynomial as P\nx, c = rng.random(1 << 18), rng.random(6)"


@pytest.mark.parametrize(
    "series", ["P.legendre.legval(x * 2 - 1, c)", "P.Chebyshev(c, domain=[0, 3])(x)", "np.poly1d(c)(x)"]
)
def test_a_series_on_a_large_array_runs_in_kernels(series, small_work_left_to_numpy):
    assert_same_as_plain(f"y = {series}", SETUP, action="default")
    assert nbtensor.last_run().kernels
    assert not nbtensor.last_run().fallbacks


def test_leading_axes_are_added_on_request():
    assert_same_as_plain("y = np.array(x.T * 2, ndmin=4) + 1\nz = np.array(x, ndmin=3, copy=None)", "x = np.eye(3, 4)")
    assert not nbtensor.last_run().fallbacks
