"""Updates in place, which warn and fail as NumPy's do: those of low rank, and those through a mask."""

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


MASKED = """
for i in range(9):
    m = rng.random(x.shape) < shares[i]
    x[m] += v[m] * scale[i]
    z[m] = z[m] ** 2 / 9 + x[m] - z[m] * z[m].real * 0
    narrow[m] = (v[m] > x[m]) * scale[i]
    counts[m] -= counts[m] // 3
    x.T[m.T] *= np.sqrt(abs(v.T[m.T]))
    inner = m[1:]
    v[1:][inner] = v[:-1][inner] * 0.5
    signs[m] = ~signs[m]
    m[m] = signs[m]
    half = x[m] * 0.5
    x[m] = half + 1
"""


@pytest.mark.parametrize("action", ["always", "error"])
def test_stores_through_a_mask_fault_only_for_its_elements(action, monkeypatch):
    skip_optimising(monkeypatch)
    setup = """
x, v = rng.normal(size=(2, 3, 150)).copy(); z, narrow, signs = x + 1j * v, x.astype(np.float32), x > 0
counts, scale, shares = rng.integers(-99, 99, x.shape), np.ones(9), [0.5, 1, 0, 0.02, 0.99, 0.5, 0.5, 1, 0.1]
"""
    changes = "scale[2], v[1, 7] = np.inf, 0", "scale[6] = 1e300; v[:, ::9] = 1e10", "v = x[::-1]"
    run = assert_exact(MASKED, [setup + each for each in (*changes, "")], action=action)
    assert run.loops[0].passes > 7 and not run.loops[0].exits


def test_a_store_through_a_mask_stays_native_if_its_arrays_share_memory():
    cell = "for i in range(9):\n    m = x < i\n    x[m] = x[m] + v[m] * back[m]"
    (loop,) = assert_exact(cell, ["x, v = rng.normal(size=(200, 2)).T; back = x[::-1]"]).loops
    assert not loop.exits


@pytest.mark.parametrize("kind", ["complex", "np.complex64"])
def test_a_complex_product_of_one_element_is_rounded_as_numpy_does_it(kind, monkeypatch):
    skip_optimising(monkeypatch)
    cell = """
for i in range(24):
    part, m = slice(i, i + 1 + i // 20), np.arange(30) == i
    a[part] *= w[part]
    b[m] *= w[m]
    c[part] **= 2
    np.multiply(d[part], w[part], out=d[part] if i % 2 else e[part])
    f[part] = (f[None, part] * w[part])[0] + f[part] * w[part]
    g[part] = np.outer(g[part], w[part])[0] + np.kron(g[part], w[i : i + 1]) + g[None, part].astype('F') * w[i]
    e[None, part] += g[None, part].astype('F') * w[None, part]
"""
    setup = f"a, b, c, d, e, f, g, w = (rng.normal(size=(8, 30)) + 1j * rng.normal(size=(8, 30))).astype({kind})"
    assert assert_exact(cell, [setup]).loops[0].passes > 20
