"""An update of low rank keeps no old values, and still warns and fails as NumPy's does."""

import pytest

from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

CELL = """
for i in range(12):
    A[i:, 1:] -= 2 * np.outer(u[i, i:], v[i, 1:])
    B += u[i, :, None] * u[i, :, None] * scale[i] - v[i]
    A[1:] += A[0] * scale[i]
    counts += counts[0] * i
"""


@pytest.mark.parametrize("action", ["always", "error"])
@pytest.mark.parametrize("kind", ["float", "np.float32", "complex"])
def test_large_operands_and_large_targets(kind, action, monkeypatch):
    skip_optimising(monkeypatch)
    setup = f"A, B, u, v = rng.normal(size=(4, 14, 14)).astype({kind}); scale, most = u[13], np.finfo(A.dtype).max\n"
    setup += "counts = np.ones((14, 14), int)\n"
    changes = (
        "A[5, 5], B[1, 1], B[2, 2] = np.inf, np.nan, most",
        "u[8, 9] = v[8, 3] = most**0.5 * 2",
        "A[11] = B[...] = most; v[8] = -most / 2**20",
        "A[11] = -np.inf; u[9, 11] = np.inf; scale[10] = np.nan",
    )
    assert assert_exact(CELL, [setup + each for each in changes], action=action).loops
