"""The quicker twins of NumPy's inner loops give its very bits, also at the edges."""

import pytest

from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

EDGES = "[0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e-200, 1e200, -720.0, -800.0, 709.5, 1.0, np.pi, 1e6]"


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    skip_optimising(monkeypatch)


def assert_native_and_exact(body, setup):
    cell = f"found = []\nfor i in range(12):\n    found.append(({body}))"
    loop = min(assert_exact(cell, [setup], action="ignore").loops, key=lambda each: each.line)
    assert loop.passes - loop.exits.total() > 3


def test_maths_functions():
    setup = f"x = rng.normal(size=(12, 1203)) * 10.0 ** rng.integers(-9, 3, 1203); x[:4, :14] = x[-1, :14] = {EDGES}"
    assert_native_and_exact("np.exp(x[i]), np.sin(x[i]), np.cos(x[i]), np.exp(x[i] / 9 + x[0, ::-1] * 1j)", setup)


def test_logarithms_and_powers():
    setup = "x = abs(rng.normal(size=(12, 4001))) * 10.0 ** rng.integers(-30, 30, 4001)"
    setup += f"; near = 1 + x / (x + 99) - x[0] % 0.01; x[-2, :14] = x[-1, :14] = {EDGES}; x[-2] *= -1"
    body = "np.log(x[i]), np.log(near[i]), x[i] ** 3, x[i] ** -1.5, x[i] ** -0.5"
    assert_native_and_exact(body + ", (-near[i]) ** -3, near[i] ** 14, near[i] ** 2.5", setup)


@pytest.mark.parametrize("divisor", ["0", "complex(np.nan, 0)", "complex(1, np.nan)", "complex(1e308, 1.7e308)"])
def test_a_complex_quotient_warns_as_numpys_does(divisor):
    cell = "for i in range(9):\n    q = z[0] / z[i]"
    assert assert_exact(cell, [f"z = np.full((9, 3), 2 + 1j); z[7, 1] = {divisor}"]).loops


def test_complex_products_quotients_and_magnitudes():
    setup = f"z = np.empty((12, 196), complex); z.real, z.imag = rng.normal(size=(2, 12, 196)); e = {EDGES}"
    setup += "; z.real[-1], z.imag[-1] = np.repeat(e, 14), np.tile(e, 14)"
    body = "z[i] * z[0], z[i] ** 2, abs(z[i]), z[i, ::-3] * (2 + 0.3j), z[i] / z[0], z[i] / 3, z[i, ::5, None] / z[i]"
    assert_native_and_exact(body, setup)


@pytest.mark.parametrize("kind", ["float", "np.float32", "complex"])
def test_tiny_products(kind):
    turn = 0.8 + 0.3j if kind == "complex" else 1
    setup = f"made = lambda *shape: (rng.normal(size=(12, *shape)) * {turn}).astype({kind})"
    setup += "\nA, B, v, w = made(3, 3), made(2, 7), made(3), made(7); A[-1, 0, 0], v[-2] = np.inf, -0.0; del made"
    body = "A[i] @ A[i - 1], A[i] @ A[i].T, A[i].T @ v[i], v[i] @ v[i], B[i] @ w[i], w[i] @ B[i].T, A[i:] @ A[i]"
    assert_native_and_exact(body, setup)


def test_sums_of_every_length():
    setup = "x = rng.normal(size=(12, 40_000)); y = x.astype(np.float32)"
    assert_native_and_exact("x[i, :i].sum(), x[i, : 23 * i].sum(), x[i].sum(), y[i, i:].sum(), x[:, :i].sum(1)", setup)
