"""SciPy's functions give SciPy's results, on threads or as kernels."""

import pytest

import nbtensor
from nbtensor.routines import THREADS
from tests.notebook import assert_same_as_plain
from tools.list_coverage import entries

SETUP = """
import scipy
from scipy import stats
x = rng.normal(size=(300, 40)); x[3, :4] = np.nan, np.inf, -np.inf, 0
u, rows = rng.random(x.shape), rng.random((300, 1)) + 1
whole, image = np.arange(1, 41), (u * 255).astype("u1")
"""
ON_THREADS = {name: entry for name, entry in entries().items() if entry.section.endswith("scipy_calls")}
FILTERS = {
    "gaussian_filter": ["F(x, 1.4)", "F(image, (3, 0), mode='mirror')", "F(u.T.copy().T, 2, order=1, truncate=6)"],
    "gaussian_laplace": ["F(u, 2, truncate=7)"],
    "gaussian_gradient_magnitude": ["F(u, 2, mode='constant', cval=3)"],
    "median_filter": ["F(u, 4)", "F(image, footprint=np.ones((7, 1)))"],
    "convolve": ["F(x, u[:6, :3])"],
    "correlate": ["F(image, [[1], [2], [0], [1], [3]], mode='nearest')"],
}


@pytest.fixture(autouse=True)
def many_pieces(monkeypatch):
    monkeypatch.setattr("nbtensor.routines.batches.SHARE", 1000)
    monkeypatch.setattr("nbtensor.routines.threads.shares.__defaults__", (1000,))


def calls_of(name):
    short = name.rpartition(".")[2]
    if "ndimage" in name:
        return [call.replace("F(", f"{name}(") for call in FILTERS.get(short, ["F(x)", "F(image, mode='constant')"])]
    if "stats" in name:
        return [f"stats.gamma.{short}(u, rows, scale=2)", f"stats.expon(0.1, scale=3).{short}(u * 0.9)"]
    return [f"{name}({'whole, ' * (ON_THREADS[name].function.nin - 1)}u)"]


@pytest.mark.parametrize("module", ["special", "stats", "ndimage"])
def test_pieces_on_threads_have_scipys_bits(module):
    calls = [call for name in ON_THREADS if module in name for call in calls_of(name)]
    cell = "\n".join(f"r{number} = {call}" for number, call in enumerate(calls))
    assert assert_same_as_plain(cell, SETUP, "--strict").error is None
    assert [routine.by for routine in nbtensor.last_run().routines] == [THREADS] * len(calls)


@pytest.mark.parametrize(
    "call",
    [
        "scipy.ndimage.gaussian_filter(u, 2, mode='wrap'), scipy.ndimage.gaussian_filter(u, 40)",
        "scipy.ndimage.convolve(u, u[:5, :3], origin=2), scipy.ndimage.sobel(u, output='f4')",
        "scipy.ndimage.median_filter(u)",
        "scipy.special.j0(x.T), scipy.special.j1(x, u), stats.rayleigh.cdf(u), stats.norm.cdf(0.5)",
        "scipy.special.jv(u, u[1:])",
        "stats.t.cdf(u)",
        "stats.norm.pdf(u, 0, 1, 2)",
        "0\nwith scipy.special.errstate(all='raise'): scipy.special.ndtri(u + 1)",
    ],
)
def test_what_is_left_to_scipy_ends_as_it_does_there(call):
    assert_same_as_plain(f"r = {call}", SETUP, "--compile")
    assert nbtensor.last_run().fallbacks == []


def test_a_scale_in_single_precision_gives_scipys_density():
    assert_same_as_plain("r = stats.norm.logpdf(x, 0, abs(x).astype('f4'))", SETUP, "--compile", rounds=["r"])


def test_the_normal_distribution_is_fused():
    cell = """
r = stats.norm.cdf(x * 9), stats.norm.sf(image.T, 99, scale=30), stats.norm.pdf(0.5, x, rows - 1.5)
s = stats.norm(1, 2).logpdf(x.astype("f4")), stats.norm.pdf(x, scale=-1)
"""
    assert assert_same_as_plain(cell, SETUP, "--strict", rounds=["r", "s"]).error is None
    assert nbtensor.last_run().routines == []
