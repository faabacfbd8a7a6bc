"""Scatter, selection, order, quantiles, sets, draws and library calls give NumPy's bits, errors and warnings."""

import re
import warnings

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import nbtensor
from benchmarks.table import call_of
from nbtensor.capture.calls.routines.entry import ROUTINES
from tests.notebook import assert_same_as_plain, run
from tools.list_coverage import entries

# With several tasks, and enough elements for threads. `x` has no ties; `t` has little else.
SETUP = """
n = 70_001
x, w, u = rng.normal(size=(3, n))
f, t, k = x.astype("f4"), np.round(x * 2) + 0.0, rng.integers(0, 50, n)
holed, mask, wide = np.where(u > 1.5, np.nan, x), u > 0, rng.integers(-2**62, 2**62, n)
zeros, small, none = np.round(x), k.astype("i1") - 20, np.zeros(0)
grid, cube = x[1:].reshape(700, 100), f[1:].reshape(7, 100, 100)
gappy = np.where(cube > 1, np.nan, cube)
gappy[0] = 1
edges, out, table = np.sort(rng.normal(size=33)), np.ones(50), np.ones((50, 3), "f4")
"""
LONG = "big = rng.normal(size=600_003); tied = np.round(big * 3) + 0.0"

# For each group, calls that are done by us. F stands for each of the functions that the name lists.
OURS = {
    "histogram": """
        F(x * 2 + 1, 300, (-1, 2.5)); F(holed, edges); F(f, 7, density=True); F(small, [-3, 0, 0, 29])
        F(t, np.arange(-4, 5)); F(x[mask], 5, weights=k[mask])
    """,
    "histogram2d": """
        F(holed[mask], k[mask], (4, 5), [(-1, 1), (0, 49)], weights=w[mask])
        F(f, t, [edges, 3], density=True)
    """,
    "histogramdd": "F(x[2:].reshape(-1, 3), 4); F([k, small, k], (2, 3, [0, 9, 49]))",
    "bincount": "F(k); F(k * 2000, w); F(small + 20, f, 99); F(mask, k); F(k[::-2].astype('u2'), minlength=1 << 17)",
    "add.at maximum.at subtract.at": """
        F(out, k - 25, x * 2); F(out, k, 1); F(table, small, x[:, None]); F(table, (k, k % 3), f)
        F(table[:, 1], k, 0.1)
        F(table.T, (slice(None), k), w); F(wide, k, small); F(x, k, x); F(np.zeros(50), k, x)
    """,
    "multiply.at minimum.at": "F(out, k, 1 + x / 99); F(small, k, k)",
    "bitwise_xor.at bitwise_or.at logical_and.at": "F(mask, k, x > -3)",
    "operator.setitem": """
        F(out, k - 1, x); F(table, k + 0, [1, 2, 3]); F(grid, (k, -k), 5); F(cube, (k % 7, ..., k), f[:, None])
        F(x, mask, w[mask] + u[: mask.sum()]); F(grid, mask[:700], grid[: mask[:700].sum()].copy())
    """,
    "put": "F(grid, k * 9, x); F(out, k, 2)",
    "put_along_axis": "F(grid, k[1:].reshape(700, 100), w[:100], 1)",
    "add.reduceat maximum.reduceat": "F(big, np.flatnonzero(big > 2)); F(cube, [1, 3]); F(small, np.arange(0, n, 7))",
    "operator.getitem": """
        F(x * 2, mask); F(small, u > 3); F(grid, mask[:700]); F(cube, mask[:7]); F(x, x > 9)
        F(x[1:].view(complex), mask[:35000]); F(f[2:].reshape(-1, 3), mask[: n // 3]); F(x[::-1], mask)
    """,
    "compress extract": "F(mask, x); F(k % 2, f)",
    "nonzero flatnonzero where argwhere": "F(mask); F(holed > 3); F(cube > 0); F(k[1:].reshape(700, -1).T); F(x > 9)",
    "repeat": "F(x, k % 4); F(small[:999], k[:999]); F(grid, k[1:] % 2)",
    "sort": """
        F(gappy, 0); F(holed[1:].reshape(-1, 5)); F(big); F(tied, kind='stable'); F(holed); F(wide)
        F(grid, 0); F(gappy, 1); F(grid, None)
    """,
    "ndarray.sort": "F(big); F(f)",
    "argsort": """
        F(x); F(wide); F(t, kind="stable"); F(holed, stable=True); F(zeros, kind="stable"); F(f, kind="mergesort")
        F(grid); F(np.round(cube), 1); F(np.r_[1 + x * 1e-14, 1e300, -np.inf], stable=True); F(wide.view("u8"))
        F(np.r_[x[:700], holed[701:], t[1:], zeros[1:]].reshape(-1, 20)); F(f[1:].reshape(10, -1, 2), stable=True)
    """,
    "lexsort": """
        F((x, k)); F((k, holed, mask)); F([wide, t, small, zeros]); F(k[1:].reshape(2, -1)); F([mask & False])
        F((x, wide // 2**61 * 2**61, t))
    """,
    "partition argpartition": "F(grid, 7); F(gappy, [2, -1], 1)",
    "median nanmedian": """
        F(x); F(holed); F(big); F(tied); F(k); F(f[1:]); F(cube, 0); F(gappy, 0); F(grid, 0); F(grid, 1, keepdims=True)
        F(cube, (0, 2)); F(grid.T, 1); F(np.where(big > 3, np.nan, big)); F(x[1:].reshape(-1, 4), -1)
    """,
    "percentile nanpercentile": """
        F(x, 30); F(big, [0, 1, 50, 99.99]); F(tied, range(0, 101, 5)); F(f, 12.5); F(f, [12.5]); F(holed, [5, 95])
        F(k, 33, method="nearest"); F(gappy[:, 0], 20, 0); F(gappy[:, :2].copy(), [10, 90], 0)
        F(grid, (25, 75), 0, keepdims=True)
    """,
    "quantile nanquantile": "F(big, 0.999, method='hazen'); F(grid, np.linspace(0, 1, 4), 1); F(small, 1); F(f, 0.3)",
    "unique": """
        F(k); F(t, True, True, True); F(small, True, True, True); F(wide, return_counts=True); F(cube, False, True)
        F(k[2:].reshape(-1, 3) % 4, True, True, True, 0); F(wide.view("u8") >> 60 | 1 << 63, True, True)
    """,
    "union1d intersect1d setdiff1d": "F(k, k[:9] * 3); F(grid, x[::2]); F(wide, wide[:1])",
    "isin": "F(k, [3, 7, -1]); F(small * 2, k[:9], invert=True); F(wide, wide[:99]); F(holed, holed[:50]); F(t, 2)",
    "polyfit": "F(x, w, 1); F(k, f, 5)",
    "linalg.det linalg.slogdet linalg.cholesky": "F(grid.reshape(-1, 20, 20) + 20 * np.eye(20))",
    "linalg.inv linalg.svd linalg.qr linalg.pinv linalg.svdvals": "F(grid.reshape(-1, 5, 5))",
    "linalg.eigh linalg.eigvalsh": "F(grid.reshape(-1, 7, 2, 2) + 20 * np.eye(2))",
    "linalg.solve": "F(grid.reshape(-1, 5, 5), w[:14000].reshape(-1, 5, 1))",
    "fft.fft fft.ifft fft.rfft fft.irfft": "F(big[3:].reshape(600, -1)); F(cube, 64, 1, 'ortho')",
    "fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn": """
        F(cube); F(grid, (64, 32), (0, 1))
    """,
}
# Calls that NumPy refuses, warns of, or does itself.
NUMPYS = """
    np.histogram(holed); np.histogram(x, edges[::-1]); np.histogram(x, 0); np.histogram(none); np.histogram(x, "auto")
    np.histogram(x, 3, (8, 9), True); np.histogram(x, edges, weights=holed); np.histogram(x, weights=w[1:])
    np.histogram2d(x, w[1:]); np.histogramdd(cube); np.bincount(k - 1); np.bincount(x); np.bincount(k, w[1:])
    np.add.at(out, k + 1, x); np.add.at(out, k - 51, x); np.add.at(k, k, x); np.add.at(out, k, x[1:])
    np.add.at(out, x, 1); np.maximum.at(out, k, holed)
    np.add.at(out, k, 1e308); np.add.at(table, (k, 0), 3e38); np.negative.at(out, k); np.add.at(out, k[:0], 1)
    np.add.at(np.broadcast_to(out, 50), k, 1); np.add.at(x, mask, 1); np.add.at(out[::-1], k, x)
    operator.setitem(out, k + 1, 0); operator.setitem(small, k + 0, 300); operator.setitem(x, mask, w[:9])
    operator.setitem(k, k + 0, holed); np.put(out, k + 1, x); np.add.reduceat(x, k); np.add.reduceat(x, [n])
    x[mask[1:]]; grid[:, mask[:100]]; np.compress(mask, grid); np.repeat(x, k - 1); np.repeat(x, k[1:])
    np.sort(zeros); np.sort(x, 1); np.sort(x, kind="best"); np.sort(x + 1j); np.sort(grid.T); np.argsort(t)
    np.argsort(holed); np.argsort(np.r_[x, x[0]]); np.lexsort((x, k[1:])); np.partition(x, 9); np.partition(grid, 100)
    np.median(none); np.median(zeros); np.median(x, 1); np.median(mask); np.median(cube.T, 1); np.nanmedian(x * np.nan)
    np.nanmedian(np.where(cube > 0, np.nan, cube), 0); np.quantile(x, 2); np.quantile(x, 0.5, method="best")
    np.percentile(np.where(mask, np.inf, x), 90); np.unique(holed); np.unique(zeros); np.unique(mask); np.isin(x, [])
    np.isin(np.array(3), k); np.isin(wide, wide[:99] + 0.0)
    np.polyfit(k % 2, x, 3); np.polyfit(holed, x, 1); np.polyfit(f, x, 2); np.polyfit(x * 1e200, x, 2)
    np.choose(k, [x, w]); np.ravel_multi_index((k, k - 1), (50, 50))
    np.linalg.inv(np.zeros((9000, 2, 2))); np.linalg.eigvals(cube[:, :9, :9]); np.fft.fft(x); np.fft.fft(grid, 0)
    np.searchsorted(x[:99], w); np.searchsorted(np.sort(holed), w); np.searchsorted(edges, x, "up")
    np.digitize(x, edges[::-1]); np.interp(x, w[:9], u[:9]); np.interp(x, edges, edges * np.inf); np.interp(x, edges, w)
    rng.normal(0, -1, n); rng.integers(5, 5, n); rng.normal(x, 1); rng.normal(0, x); rng.integers(0, 9, n, "i1")
    rng.random(-n); rng.normal(x, 1, n - 1); rng.normal(grid, 1, 100); rng.integers(0, 1 << 31, n, np.int16)
    rng.choice(3, n, p=[0.5, 0.2, 0.2]); rng.uniform(0, np.inf, n); rng.choice(n, 999, False); rng.random(n, size=n)
"""
DRAWS = """
    random(); standard_normal(); standard_exponential(); standard_cauchy(); uniform(-1, high=2); normal(3, 0.1)
    exponential(2); random(dtype=np.float32); standard_normal(dtype=np.float32); integers(0, 9); integers(1, 3 << 30)
    integers(-1, 3 << 61, endpoint=True); standard_gamma(0.5); gamma(2, 3); poisson(3); poisson(200); poisson(0)
    chisquare(3); rayleigh(); weibull(2); pareto(2); power(2); standard_t(4); geometric(0.2); zipf(1.3); lognormal()
    beta(2, 0.5); binomial(100, 0.4); negative_binomial(3, 0.5); laplace(); logistic(); gumbel(); vonmises(0, 1)
    normal(edges[:3, None], 2); uniform(high=edges[:3, None]); exponential(edges[:3, None])
    integers(7, dtype='i4'); integers(7, 8); wald(1, 2); f(3, 4); triangular(0, 1, 3); choice(7)
    choice(edges); choice([5, 6, 7, 8], p=[0.1, 0, 0.9, 0])
"""


def each(text):
    return re.split(r"; |\n\s*", text.strip())


def setup_for(cell):
    return f"import operator\n{SETUP}\n{LONG if re.search('big|tied', cell) else ''}"


@pytest.mark.parametrize(("name", "calls"), [(name, text) for names, text in OURS.items() for name in names.split()])
def test_routine_gives_numpys_bits(name, calls):
    name = name if name.startswith("operator") else f"np.{name}"
    calls = [call.replace("F(", f"{name}(", 1) for call in each(calls)]
    cell = "\n".join(f"r{number} = {call}" for number, call in enumerate(calls))
    assert assert_same_as_plain(cell, setup_for(cell), "--strict").error is None
    ours = {routine.line - 2 for routine in nbtensor.last_run().routines if routine.by != "NumPy's routine"}
    assert [call for number, call in enumerate(calls) if number not in ours] == []


@pytest.mark.parametrize("call", each(NUMPYS))
def test_what_is_left_to_numpy_ends_as_it_does_there(call):
    assert_same_as_plain(f"r = {call}", setup_for(call), "--compile")
    assert not [fallback for fallback in nbtensor.last_run().fallbacks if "failed to compile" in fallback.reason]


@pytest.mark.parametrize("call", each(DRAWS))
def test_a_draw_has_numpys_values_and_leaves_its_state(call):
    cell = f"r = rng.{call[:-1]}{'' if call.endswith('()') else ', '}size=(3, 90_001))"
    assert assert_same_as_plain(cell, "edges = rng.random(33); rng.integers(9)").error is None
    assert [routine.by != "NumPy's routine" for routine in nbtensor.last_run().routines] == [True]


def test_every_routine_is_tested():
    tested = {name.rpartition(".")[2] for names in OURS for name in names.split()} | set(re.findall(r"(\w+)\(", DRAWS))
    numpys = [each for each in ROUTINES.values() if not each.section.endswith("scipy_calls")]
    ours = {each.function.__name__ for each in numpys if each.handle.__name__ != "_as_it_is"}
    assert ours <= tested | {"searchsorted", "digitize", "interp"}


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "u8", "f2", "f4", "c8", ">i4"])
def test_every_dtype(dtype):
    cell = """
r = np.sort(a), np.argsort(a, stable=True), np.unique(a, True, True, True), a[a > 9], np.isin(a, a[:3]), np.nonzero(a)
s = np.median(a), np.median(a.reshape(5, -1), 0), np.searchsorted(np.sort(a[:9]), a)
np.maximum.at(a, k, a[::-1])
a[k - 1] = a * a
if a.dtype.kind != "c":
    h = np.histogram(a, 5)
"""
    setup = f"k = rng.integers(0, 11, 500); a = rng.integers(0, 11, 500).astype('{dtype}')"
    assert assert_same_as_plain(cell, setup, "--compile").error is None


def test_a_weighted_histogram_has_the_same_bits_on_any_number_of_threads():
    cell, setup = "h = np.histogram(x, 9, weights=x * x)[0]", "x = rng.normal(size=300_000)"
    usual = assert_same_as_plain(cell, setup, rounds=["h"]).names["h"]
    with threadpool_limits(1, "nbtensor"):
        assert run(f"%%uop --quiet\n{cell}", setup).names["h"].tobytes() == usual.tobytes()


@pytest.mark.parametrize(
    ("cell", "kernels"),
    [
        ("np.add.at(out, k - 9, 0.1 * x * w - x); r = np.bincount(k, f * f * 0.3), np.bincount(k + 1, x + f)", 2),
        ("np.add.at(table[::-1][::-1, 1:], (k[1:].reshape(700, 100), 1), cube.reshape(700, 100) * 3)", 1),
        ("np.add.at(out, k, x * 1e308); r = np.bincount(k, w * 1e308)", None),
        ("np.add.at(out, k, x * w[::-1]); np.add.at(out, k, np.abs(x) * 1e306); np.add.at(out, k + 1, x * 2)", None),
        ("y = x * 2; x += 1; np.add.at(out, k, y * x); r = np.bincount(k, x * y)", None),
    ],
)
def test_cheap_weights_are_computed_as_they_are_added(cell, kernels, monkeypatch):
    monkeypatch.setattr("nbtensor.capture.calls.routines.entry.FEWEST_FOR_A_FORMULA", 1000)
    assert_same_as_plain(cell, SETUP, "--strict")
    if kernels:
        graphs = [part.graph for part in nbtensor.last_run()._parts.values()]
        assert [store.src[0].dtype.kind for graph in graphs for store in graph.src] == ["u"] * kernels


def test_a_scatter_comes_after_the_pending_work_that_reads_its_target():
    cell = "z = np.zeros(50); a = out * 2; b = z + 1; np.add.at(out, k, x); np.add.at(z, k, x); c = z + out; x.sort()"
    assert_same_as_plain(cell, SETUP, "--strict")


def test_a_histogram_of_a_selection_is_fused_and_said_to_run_on_the_cpu(device):
    assert_same_as_plain("h = np.histogram((x * 2)[mask], 9, (0, 1))", SETUP, f"--strict --device {device}")
    found = nbtensor.last_run()
    assert (len(found.kernels), found.routines) == (1, [(2, "histogram", "native code")])
    assert ("1 routine on cpu" in str(found)) == (device != "cpu")


def test_a_jit_call_that_ran_a_routine_is_not_replayed():
    fast = nbtensor.jit(lambda x, counts: np.repeat(x, counts))
    for counts in np.random.default_rng(0).integers(0, 3, (5, 70_000)):
        np.testing.assert_array_equal(fast(np.arange(70_000), counts), np.repeat(np.arange(70_000), counts))


def test_pandas_columns_count_as_arrays():
    setup = f"import pandas as pd\n{SETUP}\ns, g = pd.Series(x), pd.Series(k)"
    cell = "r = np.histogram(s * 2), np.median(s), np.bincount(g, weights=s), np.unique(g), np.digitize(s, edges)"
    assert_same_as_plain(cell, setup, "--strict")


def test_a_memmap_compiles_as_a_plain_array_does(tmp_path):
    setup = f"m = np.memmap({str(tmp_path / 'data')!r}, 'f4', 'w+', shape=(200, 100)); m[:] = rng.random(m.shape)"
    cell = """
a = m * 2 + m[::-1]
m += 1
b = (m[1:] - m[:-1]).max(axis=0), m.max(), np.where(m > 1.5, m, 0), np.histogram(m), m[m > 1.9], m[[3, 1]], m[2]
m[5:] = a[5:]
c = np.min(m, 1), np.median(m)
"""
    assert_same_as_plain(cell, setup, "--strict")
    assert_same_as_plain(
        "r = m.copy(), m.astype(float), np.sort(m), m.cumsum(0), np.median(m, 0), m.T, m.round()", setup
    )


VECTORS = {
    "even": "np.linspace(-2, 2, 70)",
    "tied, with infinite ends": "np.r_[-np.inf, np.sort(t[:300]), np.inf]",
    "geometric": "np.r_[0, np.sort(np.exp(w[:999] * 9))]",
    "all alike": "np.ones(99)",
    "huge": "np.linspace(-1.7, 1.7, 99) * 1e308",
    "integers": "np.sort(wide[:99])",
    "out of order": "w[:99]",
    "with a NaN": "np.sort(holed[:99])",
}


@pytest.mark.parametrize("name", VECTORS)
def test_a_search_in_a_long_vector_gives_numpys_bits(name):
    setup = f"""{SETUP}
v = {VECTORS[name]}
heights = np.where(u[: v.size] > 1, np.inf, np.where(u[: v.size] < -1.5, np.nan, t[: v.size]))
sought = np.r_[holed * 2, np.sort(np.exp(x * 9)), np.sort(x), v, np.nextafter(v, 0), np.inf, -np.inf, -0.0]
"""
    cell = """
a = np.searchsorted(v, sought), v.searchsorted(sought[::-1], "right"), np.searchsorted(v, np.r_[wide, wide[:99] + 1])
b = np.interp(sought, v, heights), np.interp(grid.T, v, np.arange(v.size), left=7, right=-1)
c = np.digitize(sought, v), np.digitize(f, v, right=True)
"""
    assert_same_as_plain(cell, setup)
    assert {routine.by == "NumPy's routine" for routine in nbtensor.last_run().routines} == {name in [*VECTORS][-2:]}


def test_searches_and_long_filters_are_kernels_on_every_device(device):
    cell = "r = np.searchsorted(edges, x), np.interp(x, edges, edges * 2); c = np.convolve(x, edges), np.cov(x, w)"
    assert_same_as_plain(cell, SETUP, f"--strict --device {device}", rounds=["c"])
    assert nbtensor.last_run().routines == []


def test_the_benchmark_of_the_table_has_a_call_for_every_entry():
    with warnings.catch_warnings(action="ignore"):
        assert [name for name, entry in entries().items() if call_of(name, entry.function) is None] == []


@pytest.mark.usefixtures("small_work_left_to_numpy")
def test_small_work_beside_a_routine_does_not_make_a_jit_call_small():
    fast, runs = nbtensor.jit(lambda x, y: (np.median(x), y * 2)), set()
    for _ in range(4):
        fast(np.arange(70_000.0), np.ones(3))
        runs.add(nbtensor.last_run())
    assert len(runs) == 4
