"""`np.vectorize` and `np.apply_along_axis` over the user's functions run as loops, and end as they do in NumPy."""

import pytest

import nbtensor
from tests.notebook import assert_same_as_plain

SETUP = """
x, k, m = rng.gamma(2, 200, (20, 30)), rng.integers(0, 9, (20, 30), "u1"), rng.random((300, 4))
seen = []
def tariff(kwh, rate=1):
    return 0 if kwh < 1 else 0.1 * kwh * rate if kwh < 100 else 10 + 0.2 * (kwh - 100)
def noting(value):
    seen.append(type(value).__name__)
    return value > 3
"""


@pytest.mark.parametrize(
    "call",
    [
        "np.vectorize(tariff)(x, k)",
        "np.vectorize(tariff, [int])(x, 2.5)",
        "np.vectorize(noting)(k)",
        "np.vectorize(lambda a, b, c: (a + b, c))(x, k, True)",
        "np.vectorize(lambda a: 'ab'[: a % 3])(k)",
        "np.vectorize(lambda a: 1 // (int(a) - 3))(k)",
        "np.apply_along_axis(lambda row: row.max() - row.min(), 1, m)",
        "np.apply_along_axis(lambda row: [row[0], row[1]], 0, m.T)",
        "np.apply_along_axis(lambda row: row[:2, None] > row, -2, m.T)",
        "np.apply_along_axis(lambda row: 1 if row[0] > 0.5 else 2.5, -1, m)",
    ],
)
def test_it_ends_as_in_numpy(call):
    assert_same_as_plain(f"r = {call}", SETUP)


def test_a_vectorized_function_is_compiled():
    assert_same_as_plain("r = np.vectorize(tariff)(x)", SETUP, "--compile")
    assert nbtensor.last_run().loops
