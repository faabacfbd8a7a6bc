"""Complex arithmetic in kernels has NumPy's bits, which an iteration would otherwise amplify."""

import pytest

import nbtensor
from tests.notebook import assert_same_as_plain


@pytest.mark.parametrize("kind", ["np.complex64", "complex"])
def test_products_quotients_and_whole_powers(kind, device):
    setup = f"a, b = (rng.normal(size=(2, 5000)) + 1j * rng.normal(size=(2, 5000))).astype({kind})"
    cell = "found = a * b + a, a**2, (0.3 + 2j) * a, a * b.real, a / b, a**3, a**7, a**-2, a**2.0, np.power(a, 2)"
    cell += "\nb **= 2"
    assert_same_as_plain(cell, setup, f"--compile --device {device}")
    assert nbtensor.last_run().kernels
