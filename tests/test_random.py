"""nbtensor.random gives Random123's stream, the same everywhere, and never has to store it."""

import resource

import numpy as np
import pytest
import scipy.stats

import nbtensor
from nbtensor import random


def block(counter, key):
    """Threefry-2x32-20 on Python's integers, one round at a time."""
    keys = [key % 2**32, key >> 32]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = (counter + keys[0]) % 2**32, ((counter >> 32) + keys[1]) % 2**32
    for round_ in range(20):
        rotation, group = (13, 15, 26, 6, 17, 29, 16, 24)[round_ % 8], round_ // 4 + 1
        a = (a + b) % 2**32
        b = (b << rotation | b >> 32 - rotation) % 2**32 ^ a
        if round_ % 4 == 3:
            a, b = (a + keys[group % 3]) % 2**32, (b + keys[(group + 1) % 3] + group) % 2**32
    return a | b << 32


def test_threefry_gives_the_known_answers_for_numbers_and_arrays():
    counter, key, answer = 0x85A308D3_243F6A88, 0x03707344_13198A2E, 0x483DF7A0_C4923A9C
    assert random.threefry(counter, key) == block(counter, key) == answer
    assert random.threefry(np.arange(3), 2**64 - 1).tolist() == [block(n, 2**64 - 1) for n in range(3)]


def test_uniform_bits_are_those_of_the_stream_on_every_device(device):
    @nbtensor.jit(device=device, strict=True)
    def draw(seed):
        return random.uniform(seed, (700, 300)), random.uniform(seed, 210_000, np.float32)

    for seed in (0, 2**64 - 5):
        doubles, singles = draw(seed)
        blocks = [block(n, seed) for n in range(0, 210_000, 997)]
        assert doubles.ravel()[::997].tolist() == [(word >> 12) / 2**52 for word in blocks]
        assert singles[::997].tolist() == [(word >> 41) / 2**23 for word in blocks]
    assert nbtensor.last_run().compiles == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_numbers_follow_the_normal_distribution(device, dtype):
    @nbtensor.jit(device=device, strict=True)
    def draw(means):
        return random.normal(7, (100_000, 2), means, 3.0, dtype)

    draws = draw(np.array([-5, 5]))
    assert draws.dtype == dtype
    assert scipy.stats.kstest(((draws - [-5, 5]) / 3).ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(draws.T)[0, 1]) < 0.01


def test_defaults_and_shapes():
    assert random.normal(1, 5).tolist() == random.normal(seed=1, shape=[5], mean=0, std=1, dtype=float).tolist()
    assert type(random.uniform(1, ())) is np.float64
    assert random.uniform(1, ()) == random.uniform(np.int8(1), 3)[0]
    assert random.normal(1, (0, 3)).shape == (0, 3)


def test_split_seeds_give_unrelated_numbers():
    seeds = random.split(42, 3)
    assert seeds.tolist() == [block(2**63 + n, 42) for n in range(3)]
    assert random.split(42).tolist() == seeds[:2].tolist()
    correlations = np.corrcoef([random.uniform(seed, 100_000) for seed in (42, *seeds)])
    np.testing.assert_allclose(correlations, np.eye(4), atol=0.015)


def test_a_billion_draws_are_never_stored():
    @nbtensor.jit(strict=True)
    def estimate_pi(seed, count):
        first, second = random.split(seed)
        return 4 * np.mean(random.uniform(first, count, "f4") ** 2 + random.uniform(second, count, "f4") ** 2 < 1)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert estimate_pi(0, 10**9) == pytest.approx(np.pi, abs=2e-4)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000  # kB; the bools alone would be 1 GB


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.uniform(-1, 3), ValueError, "seed must be from 0"),
        (lambda: random.uniform(0.5, 3), TypeError, "seed must be one integer"),
        (lambda: random.uniform(0, -3), ValueError, "shape"),
        (lambda: random.uniform(0, 3, int), TypeError, "float32 or float64"),
        (lambda: random.normal(0, 3, std=-1), ValueError, "negative"),
        (lambda: random.normal(0, 3, mean=np.ones((2, 3))), ValueError, "broadcast"),
        (lambda: random.threefry(np.ones(3), 0), TypeError, "integers"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
