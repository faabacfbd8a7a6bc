"""Complex arithmetic in kernels has NumPy's bits, which an iteration would otherwise amplify."""

import numpy as np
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


LARGE = "a, b = rng.normal(size=(2, 400_000)) + 1j * rng.normal(size=(2, 400_000)); a, b = a / abs(a), b / abs(b)"


@pytest.mark.parametrize("kind", ["np.complex64", "complex"])
def test_factors_are_exchanged_where_numpy_reuses_a_temporary(kind, device):
    cell = """
A = a.reshape(400, -1)
def made(): return b + 1
def kept(): return b
named = b + 1
exchanged = a * (b + 1), (0.3 + 2j) * (b + 1), a * made(), a * np.fft.fft(b), a[::-1] * -b, a[::-1] ** 2
views = a * np.roll(A, 1).ravel(), A * np.roll(A, 1), a * np.tile(b[:100], 4000), np.tile(b[:100], 4000) * (b + 1)
narrower = (a + 1).astype("F") * -b
others = a * named, a * kept(), (a + 1) * (b + 1), a[0] * (b + 1), a * (b + 1)[::-1], a[:999] * (b[:999] + 1)
broadcast, by_name = a[:1] * (b + 1), np.multiply(a, b + 1)
"""
    assert_same_as_plain(cell, f"{LARGE}\na, b = a.astype({kind}), b.astype({kind})", f"--device {device}")
    assert nbtensor.last_run().kernels


@pytest.mark.parametrize("passes", [3, 40])
def test_time_steps_exchange_factors_too(passes):
    cell = f"for step in range({passes}):\n    a[1:] = b[1:] * (a[1:] - a[:-1]) * 0.5"
    for _ in range(2):
        assert_same_as_plain(cell, LARGE)
        assert nbtensor.last_run().kernels


def test_a_gradient_passes_through_a_product_with_a_reversed_complex64_array():
    def loss(x):
        z = (x + 1j).astype(np.complex64)
        return (z[::-1] * z).real.sum()

    x = np.linspace(0, 1, 40_000)
    np.testing.assert_allclose(nbtensor.grad(loss)(x), 2 * x[::-1], rtol=1e-6)
