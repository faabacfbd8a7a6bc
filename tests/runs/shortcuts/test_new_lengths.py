"""A `jit` call on vectors of a new length is repeated without its Python, unless the length could matter to it."""

import numpy as np
import pytest

import nbtensor
from nbtensor.runs.shortcuts.lengths import AnyLength

LENGTHS = (10_000, 12_345, 9000, 9001, 70_001, 10_000, 16_384)
TABLE = np.linspace(0, 1, 12_345)


def normal(x, y, sigma):
    z = (x - y) / sigma
    return -0.5 * np.sum(z**2) - len(x) * np.log(sigma) - x.shape[0] / 2


def centred(x, y, sigma):
    return x - x.mean() + np.where(y > 0.5, y, sigma)


def beside_a_table(x, y, sigma):
    return (x * y).sum() / -x.size, TABLE * sigma


REPEATED = [normal, centred, beside_a_table]
RUN_AFRESH = {
    "a slice": lambda x, y, sigma: (x[:20_000] * sigma).sum(),
    "a branch": lambda x, y, sigma: (x * sigma).sum() if len(x) < 20_000 else (x - y).sum(),
    "parity": lambda x, y, sigma: (x * sigma).sum() + len(x) % 2,
    "a ramp": lambda x, y, sigma: (x * np.arange(len(x))).sum(),
    "bytes": lambda x, y, sigma: (x * sigma).sum() / x.nbytes,
    "a temporary's length": lambda x, y, sigma: (x * sigma).sum() / len(x + y),
}


@pytest.fixture
def taken(monkeypatch):
    calls, take = [], AnyLength.take
    monkeypatch.setattr(AnyLength, "take", lambda *args: (take(*args), calls.append(1))[0])
    return calls


def warmed(function):
    compiled, rng = nbtensor.jit(function), np.random.default_rng(0)
    for length in LENGTHS:
        args = rng.random(length), rng.random(length), 1 + rng.random()
        results = (each if type(each) is tuple else [each] for each in (compiled(*args), function(*args)))
        for ours, theirs in zip(*results, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14, strict=True)
    return compiled


@pytest.mark.parametrize("function", REPEATED)
def test_a_new_length_is_repeated_with_the_bits_of_a_first_call(function, taken):
    compiled, args = warmed(function), (*(np.random.default_rng(n).random(33_333) for n in (1, 2)), 1.5)
    taken.clear()
    np.testing.assert_equal(compiled(*args), nbtensor.jit(function)(*args))
    assert taken


@pytest.mark.parametrize("name", RUN_AFRESH)
def test_a_call_that_may_depend_on_its_length_runs_afresh(name, taken):
    warmed(RUN_AFRESH[name])
    assert not taken


def test_unequal_lengths_and_faults_still_speak_as_numpy_does():
    compiled = warmed(normal)
    with pytest.raises(ValueError, match="broadcast"):
        compiled(np.ones(20_000), np.ones(20_001), 1.5)
    with pytest.warns(RuntimeWarning, match="overflow encountered"):
        assert compiled(np.full(20_002, 1e200), np.ones(20_002), 1.5) == -np.inf
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        compiled(np.full(20_003, 1e200), np.ones(20_003), 1.5)
    with np.errstate(under="raise"), pytest.raises(FloatingPointError, match="underflow"):
        compiled(np.full(20_004, 1e-200), np.zeros(20_004), 1.5)
