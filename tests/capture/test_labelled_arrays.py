"""Work on xarray's objects compiles, and gives xarray's own result."""

import numpy as np
import pytest
import xarray as xr

import nbtensor
from tests.notebook import assert_same_as_plain

SETUP = """
import xarray as xr
dims, shape = ("time", "lat", "lon"), (6, 4, 5)
ds = xr.Dataset(
    {
        "t": (dims, rng.uniform(260, 310, shape).astype("f4"), {"units": "K", "source": "model"}),
        "q": (dims, rng.uniform(0, 1, shape), {"units": "1", "source": "model"}),
        "n": (("lon", "lat"), rng.integers(9, size=(5, 4))),
    },
    {"time": np.arange(6).astype("M8[D]"), "lat": [-60.0, -20, 20, 60], "height": 2},
    {"title": "weather"},
)
ds.coords["area"] = dims[1:], rng.random((4, 5))
ds.t[:, 1, 2] = ds.t[3, 0, 0] = np.nan
bare = rng.random(shape)
"""
COMPILED = {
    "arithmetic": (
        "c = ds.t - 273.15; a = 2 / c ** 2 + ds['q'] * ds.n; b = -abs(ds.n) // 2 % 3; d = ~(c > 0) & (ds.q < 0.5)"
    ),
    "division by zero is silent": "a = ds.q / (ds.n - ds.n)",
    "ufuncs warn": "a = np.sqrt(ds.q - 0.5); b = np.maximum(ds.t, ds.q); c = np.clip(ds.q, 0.2, 0.7)",
    "bare arrays and coordinates": "a = (bare + 1) * ds.q - bare * 2; b = (ds.q * ds.lat * ds.area).values + 1",
    "where": (
        "a = ds.t.where(ds.q > 0.5); b = xr.where(ds.n > 3, ds.q, 0); "
        "c = np.where(a.isnull(), 1, bare); d = a.fillna(ds.q)"
    ),
    "folds": "c = ds.t + 1; a = [c.mean('time'), c.sum('lon'), c.max('time'), c.min(), np.mean(c), c.count('time')]",
    "spreads": (
        "a = [ds.t.std('time'), ds.t.var('time', ddof=1), ds.q.mean('lon', skipna=False), (ds.n > 1).all('lat')]"
    ),
    "anomalies": "a = ds.t - ds.t.mean('time', keep_attrs=False); b = ds.q.cumsum('lon').astype('f4').round(1)",
    "alignment": (
        "c = ds.q * 2; a = c[1:] - c.isel(time=slice(4)); b = c.sel(lat=20.0).transpose() + c.diff('lon').T[0]"
    ),
    "in place": "c = same = ds.q * 2; c += ds.n; ds['q'] *= c; total = 0; total += c",
    "a whole dataset": "a = ds * 2 - ds.max('lat')",
    "options": "with xr.set_options(keep_attrs=False):\n    a = ds.t - 1\nds['a'] = a * 2",
}
LEFT_TO_XARRAY = {
    "other methods": (
        "c = ds.t * 2; a = c.median('lon'), c.rolling(time=2).mean(), c.where(lambda x: x > 560, drop=True)"
    ),
    "dates and text": "a = ds.time - ds.time[0]; b = (ds.n + 1).astype(str); c = ds.n * 2 == 'a'",
    "a coordinate is overwritten": "c = ds.q.copy(); area = ds.area.values; area += 1; a = c + ds.q",
    "the target gains coordinates": "c = ds.q.drop_vars('area') + 1; c += ds.q; bare += ds.q",
    "chunks": "a = (ds.q.chunk(time=2) * (ds.q + 1)).compute()",
    "an error": "a = ds.q * 2; b = a + ds.q.isel(lon=slice(2))",
}


@pytest.mark.parametrize("name", COMPILED)
def test_it_compiles(name, uncompiled):
    assert assert_same_as_plain(COMPILED[name], SETUP, rounds=["a"] if name == "spreads" else []).error is None
    assert (bool(uncompiled), nbtensor.last_run().fallbacks) == (True, [])


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("name", LEFT_TO_XARRAY)
def test_the_rest_is_left_to_xarray(name):
    assert (assert_same_as_plain(LEFT_TO_XARRAY[name], SETUP).error is not None) == (name == "an error")


def test_a_formula_is_one_kernel_that_stores_only_its_result_and_is_never_stale():
    def formula(ds):
        celsius = ds.t - 273.15
        celsius = np.sqrt(celsius * celsius + ds["q"])
        return celsius.where(ds.q > 0.5)

    fast, rng = nbtensor.jit(formula), np.random.default_rng(0)
    ds = xr.Dataset({name: ("x", rng.random(50)) for name in "tq"}, {"x": np.arange(50)})
    for _ in range(4):
        xr.testing.assert_identical(fast(ds), formula(ds))
        assert (len(nbtensor.last_run().kernels), len(nbtensor.last_run().graph.src)) == (1, 1)
        ds["t"] = ds.t + 1
