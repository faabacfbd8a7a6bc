"""The quicker twins of NumPy's inner loops give its very bits, also at the edges."""

import pytest
import threadpoolctl

from nbtensor.loops import threads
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


@pytest.mark.parametrize("kind", ["float", "np.float32"])
def test_tanh_in_every_interval_and_of_every_length(kind):
    setup = f"x = rng.normal(size=(12, 4003)) * 10.0 ** rng.integers(-3, 3, 4003); x[:4, :14] = x[-1, :14] = {EDGES}"
    setup += f"; x[x == 1e200] = np.finfo({kind}).max; x = x.astype({kind})"
    assert_native_and_exact("np.tanh(x[i]), np.tanh(x[i, : 3 * i]), np.tanh(x[i, ::2])", setup)


def test_expit():
    setup = f"from scipy.special import expit; x = rng.normal(size=(12, 1203)) * 9; x[:4, :14] = {EDGES}"
    assert_native_and_exact("expit(x[i]), expit(-x[i, : i + 3])", setup)


def test_logarithms_and_powers():
    setup = "x = abs(rng.normal(size=(12, 4001))) * 10.0 ** rng.integers(-30, 30, 4001)"
    setup += f"; near = 1 + x / (x + 99) - x[0] % 0.01; x[-2, :14] = x[-1, :14] = {EDGES}; x[-2] *= -1"
    body = "np.log(x[i]), np.log(near[i]), x[i] ** 3, x[i] ** -1.5, x[i] ** -0.5"
    assert_native_and_exact(body + ", (-near[i]) ** -3, near[i] ** 14, near[i] ** 2.5", setup)


def test_powers_of_any_exponent():
    setup = "x, y = rng.random((12, 4001)) * 10.0 ** rng.integers(-9, 9, 4001), rng.normal(size=(12, 4001)) * 4"
    setup += f"; x[-1, :196], y[-1, :196] = np.repeat({EDGES}, 14), np.tile({EDGES}, 14); x[-2, 600:] *= -1"
    assert_native_and_exact("x[i] ** y[i], x[i] ** (i / 4 - 1.25), 10 ** y[i], (1 + x[i] % 0.01) ** (y[i] * 9)", setup)


@pytest.mark.parametrize("divisor", ["0", "complex(np.nan, 0)", "complex(1, np.nan)", "complex(1e308, 1.7e308)"])
def test_a_complex_quotient_warns_as_numpys_does(divisor):
    cell = "for i in range(9):\n    q = z[0] / z[i]"
    assert assert_exact(cell, [f"z = np.full((9, 3), 2 + 1j); z[7, 1] = {divisor}"]).loops


def test_complex_products_quotients_and_magnitudes():
    setup = f"z = np.empty((12, 196), complex); z.real, z.imag = rng.normal(size=(2, 12, 196)); e = {EDGES}"
    setup += "; z.real[-1], z.imag[-1] = np.repeat(e, 14), np.tile(e, 14)"
    body = "z[i] * z[0], z[i] ** 2, abs(z[i]), z[i, ::-3] * (2 + 0.3j), z[i] / z[0], z[i] / 3, z[i, ::5, None] / z[i]"
    assert_native_and_exact(body, setup)
    assert_native_and_exact(
        "z[i] ** 3, z[i] ** 4, z[i] ** 7, z[i] ** 16, z[i].astype('F') ** 5, z[i] ** (i % 4 + 2)", setup
    )


@pytest.mark.parametrize("kind", ["float", "np.float32", "complex", "np.complex64"])
def test_tiny_products(kind):
    turn = 0.8 + 0.3j if "complex" in kind else 1
    setup = f"made = lambda *shape: (rng.normal(size=(12, *shape)) * {turn}).astype({kind})"
    setup += "\nA, B, v, w = made(3, 3), made(2, 7), made(3), made(7); A[-1, 0, 0], v[-2] = np.inf, -0.0; del made"
    body = "A[i] @ A[i - 1], A[i] @ A[i].T, A[i].T @ v[i], v[i] @ v[i], B[i] @ w[i], w[i] @ B[i].T, A[i:] @ A[i]"
    assert_native_and_exact(body, setup)


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_tiny_products_of_zeros_and_of_numbers_that_underflow_keep_their_signs(size):
    setup = f"A, B = rng.choice([0.0, -0.0, 1.5, -1.5], (2, 12, 40, {size}, {size}), p=[0.35, 0.35, 0.15, 0.15])"
    setup += "\nA[9:] *= 1e-200; B[9:] *= 1e-200; Z = np.stack([A, B], -1).view(complex)[..., 0]"
    assert_native_and_exact("Z[i] @ Z[i - 1], Z[i] @ Z[i].conj().mT, A[i] @ B[i], A[i] @ B[i, 0, 0]", setup)


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_products_of_vectors_are_parted_as_blas_parts_them(parts):
    setup = "x, y = rng.normal(size=(2, 12, 40_001)); x[10, 30_000], y[11, 5] = np.nan, np.inf"
    body = "x[i, : 7 * i] @ y[i, : 7 * i], x[i, : 9995 + i].dot(y[i, : 9995 + i]), np.vdot(x[i, i:], y[i, i:])"
    with threadpoolctl.threadpool_limits(parts):
        assert_native_and_exact(body + ", np.linalg.norm(x[i])", setup)


def test_remainders_of_any_word():
    setup = "k = np.r_[rng.integers(-2**63, 2**63 - 1, 500) >> rng.integers(0, 14, 500), -2**63, 2**63 - 1, 0]"
    setup += "; n = [1, 2, 3, 998244353, 2**49 - 1, 2**49, 2**49 + 1, 2**62, -7, 10**9 + 7, 2**32, 65537]"
    assert_native_and_exact("k % n[i], (k // n[i] * n[i] - 1) % n[i]", setup)


def test_remainders_and_shifts_by_a_variable():
    setup = "k = rng.integers(-(2**49), 2**49, (12, 99)) >> rng.integers(0, 49, 99); k[9:, 0] = 2**62, -(2**63), 2**50"
    setup += "; n = [1, 2, 3, 64, 1000, 2**31, 2**49 + 1, 2**50, -7, 63, 5, 7]; u = k.astype(np.uint8)"
    assert_native_and_exact("k[i] % n[i], k[i] << n[i], k[i] >> n[i], u[i] >> i, u[i] << i", setup)


def test_sums_of_every_length():
    setup = "x = rng.normal(size=(12, 40_000)); y = x.astype(np.float32)"
    assert_native_and_exact("x[i, :i].sum(), x[i, : 23 * i].sum(), x[i].sum(), y[i, i:].sum(), x[:, :i].sum(1)", setup)


def test_powers_of_zeros_keep_their_signs():
    setup = "x = np.resize([0.0, -0.0, 1.5, -2.5, 0.0], 40)"
    assert assert_exact("for i in range(7):\n    r = x**3, x**4, abs(x) ** 2.5", [setup]).loops


def test_filters_of_any_length_in_each_mode():
    setup = f"x, w = rng.normal(size=(2, 300)); y = x.copy(); y[100:114] = {EDGES}; k = rng.integers(-9, 9, 30)"
    body = "np.correlate(x[: 40 + i], w[: 3 * i + 1]), np.correlate(y, w[: 5 * i + 1], 'same'), "
    body += "np.convolve(x[:20], w[: i + 14]), np.convolve(x[i::-1], w[:4], 'same'), "
    body += "np.convolve(k, [0.5, -1], mode='valid'), np.correlate(x, x, 'full')"
    assert_native_and_exact(body, setup)


@pytest.mark.parametrize("kind", ["float", "np.float32"])
def test_extremes_of_rows_of_any_length(kind):
    setup = f"x = rng.normal(size=(30, 260)).astype({kind}); x[range(20), rng.integers(0, 40, 20)] = np.nan"
    body = "x[:, : 3 * i + 1].max(axis=1), x[:, : 22 * i + 9].min(axis=1), (-x[i + 12, : 20 * i + 1]).max()"
    assert_native_and_exact(body, setup)


def test_dot_takes_any_slices_of_a_matrix():
    setup = "A, B = rng.normal(size=(2, 12, 12)); x = B[0].copy()"
    body = "np.dot(A[i:, :i], x[:i]), np.dot(x[:i], A[:i, i:]), A[:, : i + 1].T.dot(x), np.dot(x, A[:, :i:-1])"
    body += ", np.dot(A[i:, : 12 - i % 2], A[i:, : 12 - i % 2].T), np.dot(A.T[i:, :i], B[:i, i:])"
    (loop,) = assert_exact(f"found = []\nfor i in range(12):\n    found.append(({body}))", [setup]).loops
    assert not loop.exits


@pytest.mark.parametrize("layout", ["a", "np.asfortranarray(a)", "a[::-1]", "a[:, ::2]"])
def test_a_matrix_times_a_vector_has_the_same_bits_in_parts(layout):
    setup = f"a, x = rng.normal(size=(403, 900)), rng.normal(size=1800); a[5, 7] = np.inf; a = {layout}"
    body = "a[i:, 3 * i :] @ x[3 * i : a.shape[1]], x[: 2 * (403 - i) : 2] @ a[i:, : -31 * i - 1], np.dot(a.T, a[:, i])"
    assert_native_and_exact(body, setup)


def test_a_nan_in_a_long_product_does_not_make_a_borrowed_thread_wait_for_itself(monkeypatch):
    monkeypatch.setattr(threads, "_LARGE", 0)
    with threadpoolctl.threadpool_limits(2):
        assert_native_and_exact(
            "a @ a, x[i:] @ x[i:]", "a, x = rng.random((200, 200)), rng.random(60_000); x[-5] = np.nan"
        )


def test_a_square_and_a_higher_power_each_warn_by_their_own_name():
    cell = "for i in [1] * 9 + [2, 2, 3]:\n    y = x**i"
    assert assert_exact(cell, ["x = np.full(20, 1e200)"], action="default").loops


@pytest.mark.parametrize(
    "exponents", ["[0.5, -1.0, 2.0, 1.0, 0.0, 1.5]", "[2, -1, 1, 0, 3]", "np.array([0.5, -1, 2, 3])"]
)
def test_the_exponents_that_numpy_treats_apart_need_no_exit(exponents):
    setup = f"x, powers = rng.random(70) * 9, {exponents}; x[:2] = np.inf, 1e-9"
    assert_native_and_exact("x ** powers[i % len(powers)], (x + 1) ** -1.0, x ** powers[0] / 2", setup)


def test_each_special_exponent_warns_as_numpy_does():
    cell = "for p in [1.0] * 9 + [0.5, 1.5, -1.0, -2.0, 2.0, 3.0] * 2:\n    y = x**p"
    assert assert_exact(cell, ["x = np.array([1e200, -0.0, -np.inf, -2] * 5)"], action="default").loops


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "complex64", "complex128"])
def test_special_exponents_of_every_type_give_numpys_bits(dtype):
    setup = f"x = rng.normal(size=20) * 3; x = (x + 1j * x[::-1] if 'c' in '{dtype}' else abs(x)).astype('{dtype}')"
    cell = """
found = []
for i in range(15):
    k, p = i % 4, i % 6 / 2
    found.append((x**k, x**p, x ** np.float64(p), x ** np.int64(k), x ** -p, x**0, x**1, x**2, x**2.0, x**0.5, x**-1.0))
"""
    assert assert_exact(cell, [setup], action="ignore").loops


@pytest.mark.parametrize("source", ["rng", "np.random"])
def test_many_choices_from_a_pool_are_numpys(source):
    body = f"{source}.choice([-1, 1], 301 + i), {source}.choice(pool[::-2], (i, 40)), {source}.choice(pool[:1], 3)"
    assert_native_and_exact(f"{body}, {source}.random()", "pool = rng.random(9).astype('f4')")


def test_threads_share_a_long_stack_of_tiny_products(monkeypatch):
    monkeypatch.setattr(threads, "_LARGE", 0)
    setup = "a, b = rng.normal(size=(2, 9000, 3, 3)); a[77, 1, 1] = np.inf; z = a[:, :2, :2] + 1j * b[:, :2, :2]"
    assert_native_and_exact("a[i:] @ b[i:], a[i:] @ a[i:].transpose(0, 2, 1), z[i:] @ z[0], a[i:] @ b[0, i % 3]", setup)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float64", "complex128"])
def test_runs_of_any_length_are_repeated(dtype):
    setup = f"x, counts = (rng.random(60) * 9).astype('{dtype}'), rng.integers(0, 4, 60); counts[[3, 58]] = 20, 9"
    assert_native_and_exact(
        "np.repeat(x[i:], counts[i:] * i), x[::-2].repeat(counts[::2]), x[:i].repeat(counts[:i])", setup
    )


@pytest.mark.parametrize("side", ["left", "right"])
def test_keys_that_mostly_rise_are_found_near_the_last(side):
    setup = "table = np.sort(rng.integers(0, 90, 200)) * 1.0; keys = np.arange(-5, 99, 0.5); keys[[9, 70]] = np.nan, 3"
    body = f"np.searchsorted(table[: 2 + 18 * i], keys[:: i + 1], '{side}'), table.searchsorted(keys[::-1], '{side}')"
    assert_native_and_exact(body, setup)
