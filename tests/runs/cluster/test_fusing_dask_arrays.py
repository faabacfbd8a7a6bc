"""Dask arrays under `jit` and `%%uop`, computed in this process."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.base import tokenize
from dask.callbacks import Callback

import nbtensor
from nbtensor.runs.cluster.formula import Formula
from tests.notebook import assert_close, run

rng = np.random.default_rng(0)
A, B, ROW = rng.normal(5, 1, (60, 24)), rng.random((60, 24)), rng.random(24)
UNEVEN, OTHER, WHOLE_ROWS = ((40, 20), (20, 4)), ((40, 20), 24), (30, 24)


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def fused_calls(monkeypatch):
    calls, original = [], Formula.__call__
    monkeypatch.setattr(Formula, "__call__", lambda self, *blocks: calls.append(self) or original(self, *blocks))
    return calls


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def updated(a, b, row):
    total = a * 2
    total += b
    return total


FUSED = {
    "broadcasting": lambda a, b, row: np.where(a > 5, np.sqrt(a) * row, -b),
    "dasks-own-functions": lambda a, b, row: da.exp(-abs(a)).clip(0, 0.01).astype("f4") + 1,
    "in-place": updated,
    "rmse": lambda a, b, row: np.sqrt(np.mean((a - b) ** 2)),
    "sum-of-columns": lambda a, b, row: (a * b).sum(axis=0, split_every=2),
    "count": lambda a, b, row: (a > 5).sum(dtype=np.int16),
    "extremes": lambda a, b, row: np.max(a - b, axis=-1, keepdims=True) - a.min(),
    "any": lambda a, b, row: (a > 7).any(axis=1),
    "spread": lambda a, b, row: (a + 1e6).std(axis=0, ddof=1),
    "variance": lambda a, b, row: np.var(a.astype(np.float32)),
    "folded-axis-meets-blocks": lambda a, b, row: a - b.sum(axis=1, keepdims=True),
    "folded-axis-meets-another-length": lambda a, b, row: b.mean(axis=1, keepdims=True) * row[:5],
}


@pytest.mark.parametrize("function", FUSED.values(), ids=FUSED)
def test_result_is_lazy_and_agrees_with_dask(function):
    arguments = da.from_array(A, UNEVEN), da.from_array(B, OTHER), ROW
    with Callback(start=lambda _: pytest.fail("something was computed unasked")):
        ours = nbtensor.jit(function, strict=True)(*arguments)
    theirs = function(*arguments)
    assert (type(ours), ours.dtype, ours.chunks) == (da.Array, theirs.dtype, theirs.chunks)
    got, want = ours.compute(), theirs.compute()
    assert type(got) is type(want)
    np.testing.assert_allclose(got, want, rtol=1e-6 if want.dtype == "f4" else 1e-9, strict=True)


@pytest.mark.parametrize("function", [softmax, lambda x: (np.sin(x) * x).sum()])
def test_each_block_is_one_fused_call(function, fused_calls):
    result = nbtensor.jit(function)(da.from_array(A, WHOLE_ROWS))
    run = nbtensor.last_run()
    assert_close(np.asarray(result.compute()), np.asarray(function(A)))
    assert len(fused_calls) == 2
    assert nbtensor.last_run() is run
    assert "fused for Dask" in str(run)


def test_what_does_not_fit_is_left_to_dask_and_listed():
    def function(x):
        scaled = x[:, 2:].T.rechunk(10) * 2
        return np.cumsum(scaled, axis=0) + scaled.argmax()

    x = da.from_array(A, UNEVEN)
    assert_close(nbtensor.jit(function)(x).compute(), function(x).compute())
    found = [(line - function.__code__.co_firstlineno, reason) for line, reason in nbtensor.last_run().fallbacks]
    assert [(line, reason.partition(",")[0]) for line, reason in found] == [
        (2, "left to Dask: cumsum"),
        (2, "left to Dask: argmax"),
    ]
    with pytest.raises(nbtensor.FallbackError, match="left to Dask"):
        nbtensor.jit(function, strict=True)(x)


def test_unknown_lengths_and_empty_blocks_agree():
    def function(x):
        kept = np.log(x[x > 6.5]) * 2
        return kept.sum(), kept.mean(), (x.rechunk(((0, 1440),)) + 1).max()

    x = da.from_array(A.ravel(), 720)
    assert_close(np.array(dask.compute(*nbtensor.jit(function)(x))), np.array(dask.compute(*function(x))))


def test_dask_reports_the_users_mistakes():
    with pytest.raises(ValueError, match="broadcast"):
        nbtensor.jit(lambda x: x + ROW[:5])(da.from_array(A, UNEVEN))


def test_cell_keeps_the_values_that_its_operands_had():
    setup = "import dask.array as da\nx, w = da.ones(10, chunks=5), np.arange(10.0)"
    cell = "%%uop --quiet\nscale = w * 2\ny = x * scale\nz = y + 1\nscale += 100\nx[0] = 7\ny[1] = -1\nlast = y - z + x"
    names = run(cell, setup).names
    assert names["z"].compute().tolist() == list(range(1, 20, 2))
    assert names["last"].compute().tolist() == [6, -3, *[0] * 8]


def test_persisted_blocks_are_not_computed_again(fused_calls):
    result = nbtensor.jit(lambda x: (x * 2).persist() + 1)(da.from_array(A, WHOLE_ROWS))
    assert_close(result.compute(), A * 2 + 1)
    assert [len(formula.steps) for formula in fused_calls] == [1] * 4


def test_jit_function_works_on_blocks_and_in_xarray():
    fast = nbtensor.jit(softmax, strict=True)
    blocks = da.from_array(A, WHOLE_ROWS)
    assert_close(blocks.map_blocks(fast, dtype=float).compute(), softmax(A))
    labelled = xr.apply_ufunc(fast, xr.DataArray(blocks), dask="parallelized", output_dtypes=[float])
    assert_close(labelled.values, softmax(A))


def test_tokens_tell_functions_and_settings_apart():
    token = tokenize(nbtensor.jit(softmax), ensure_deterministic=True)
    assert token == tokenize(nbtensor.jit(softmax))
    assert token not in (tokenize(nbtensor.jit(updated)), tokenize(nbtensor.jit(softmax, strict=True)))


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", ["mean", "var", "std", "sum", "max", "any", "nansum", "argmin"])
def test_masked_blocks_behind_a_plain_meta_count_as_masked(name, axis):
    def function(x):
        return getattr(np, name)(x * 2 + 1, axis=axis)

    blocks = [np.ma.masked_greater(A[:30], 5.5), A[30:50], np.ma.masked_less(A[50:], 4)]
    x = da.concatenate([da.from_delayed(dask.delayed(block), block.shape, float) for block in blocks])
    got, want = nbtensor.jit(function)(x).compute(), function(x).compute()
    assert type(got) is type(want)
    assert_close(np.ma.filled(got, 0), np.ma.filled(want, 0))
