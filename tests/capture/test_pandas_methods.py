"""The methods of a column give what pandas gives."""

import warnings

import numpy as np
import pandas as pd
import pytest

import nbtensor
from nbtensor.table.columns import METHODS
from tests.notebook import run

SETUP = """
import pandas as pd
x = np.round(rng.normal(size=300), 1)
holed = np.where(x > 1, np.nan, x); holed[0] = np.nan
frame = pd.DataFrame({"x": x, "holed": holed, "k": rng.integers(-9, 9, 300), "flag": x > 0}, np.arange(300)[::-1] * 2)
s, k, flag, plain = frame.holed, frame.k, frame.flag, pd.Series(x)
wild = pd.Series(np.r_[x, np.inf, -np.inf, -0.0, 1e308, 1e308], name=7)
"""
COMPILED = """
    s.sum() s.min() s.max() s.mean() s.var() s.std(ddof=0) k.sum() k.min() k.max() k.mean() k.std() flag.sum()
    s.cumsum() k.cumsum() flag.cumsum() (s+1).cumprod() s.cummin() k.cummax() wild.abs() k.abs() s.isna() s.isnull()
    s.notna() wild.notnull() s.fillna(3) s.fillna(value=s.mean()) s.where(flag) s.where(s>0,frame.x) s.mask(x>0,other=2)
    wild.clip(0,1) s.clip(1,-0.5) s.clip(upper=0.25) s.clip(np.nan,0) k.between(-1,2.5) s.between(-1,0)
    (s/7).round(2) k.astype(float) flag.astype(int) s.astype(np.float32) s.shift() s.shift(-7) wild.diff() s.diff(-2)
    wild.pct_change() s.pct_change(3) (s+3).median() (s+3).quantile() (s+3).quantile([0.9,0.25]) s[flag] k[x>0]
    plain[plain>0] plain[plain>9] plain[plain<9] plain[np.arange(300)%2==0] (s*2).to_numpy()+1
    flag.mean() wild.round() np.select([s>0,k>0],[s,k],2) (frame.x*frame.holed).values+1
"""
LEFT = """
    (s*np.nan).sum() (s*np.nan).mean() (s*np.nan).max() (s*np.nan).median() wild.sum() wild.std() s[:2].std()
    s.sum(skipna=False) s.mean(1) k.clip(0.5,2) k.shift() s.shift(0) s.shift(300) s.shift(1,fill_value=0) s.astype(int)
    s.astype("Float64").sum() s.where(k) s.where(flag[::-1]) s.where(flag,True) s.where(flag,flag) s.fillna(plain)
    s.fillna(x) s.fillna("a") s.clip(frame.x) s.between(0,1,"left") s.quantile(2.0) s.quantile(1) k.median()
    s.between(frame.x,0)
    s[flag[:9]] s[x[:9]>0] frame.abs() frame.mean() frame[flag] frame.absent s.astype(np.float32).mean() s.round(1.5)
"""


def assert_same(call, flags):
    cell = f"r = {call}"
    with warnings.catch_warnings(action="ignore"):
        plain, ours = (run(text, SETUP) for text in (cell, f"%%uop --quiet {flags}\n{cell}"))
    assert repr(ours.error) == repr(plain.error)
    got, want = (outcome.names.get("r") for outcome in (ours, plain))
    assert type(got) is type(want)
    is_exact = not any(name in call for name in ("sum", "mean", "var", "std", "cumprod"))
    if type(want) is pd.Series:
        pd.testing.assert_series_equal(got, want, check_index_type=True, check_exact=is_exact)
        if want.dtype == float:
            assert np.array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0])) or not is_exact
    elif type(want) is pd.DataFrame:
        pd.testing.assert_frame_equal(got, want)
    elif want is not None:
        np.testing.assert_allclose(got, want, rtol=0 if is_exact else 1e-6 if "32" in call else 1e-12, strict=True)


@pytest.mark.parametrize("call", COMPILED.split())
def test_a_method_is_recorded_and_gives_what_pandas_does(call, uncompiled):
    assert_same(call, "--compile")
    assert uncompiled or [each for each in nbtensor.last_run().routines if each.by != "NumPy's routine"]


@pytest.mark.parametrize("call", LEFT.split())
def test_what_is_left_to_pandas_ends_as_it_does_there(call, uncompiled):
    assert_same(call, "--compile")
    assert not [each for each in nbtensor.last_run().fallbacks if "failed to compile" in each.reason]


def test_every_method_is_tested():
    assert [name for name in METHODS if f".{name}(" not in COMPILED] == []


def test_columns_that_go_by_attribute_fuse_with_their_methods():
    assert_same("(frame.x.clip(0, 1) * 2 + frame.holed.fillna(0).abs() - frame.k).sum()", "--strict")
    assert len(nbtensor.last_run().kernels) == 1


@pytest.mark.parametrize("made", ["s.cumsum()", "s.fillna(0)", "s.shift()", "-s", "abs(s)", "np.maximum(s, s)", "s+1"])
def test_naming_the_index_of_a_result_reaches_the_column_only_where_it_does_in_pandas(made):
    cell = f"r = {made}\nr.index.name = 'new'\nname = s.index.name"
    assert run(f"%%uop --quiet\n{cell}", SETUP).names["name"] == run(cell, SETUP).names["name"]
