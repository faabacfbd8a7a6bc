import numpy as np
import pytest

import nbtensor


@nbtensor.jit(strict=True)
def divided(a, b):
    return a // b, a % b, np.fmod(a, b)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_quotients_are_exact_at_every_size_and_beside_every_multiple(dtype):
    generator, limits = np.random.default_rng(0), np.iinfo(dtype)

    def of_every_size():
        whole = generator.integers(limits.min, limits.max, 50_000, dtype, endpoint=True)
        return whole >> generator.integers(0, limits.bits, 50_000, dtype)

    edges = np.array([limits.min, limits.min + 1, -1, 0, 1, 2, limits.max - 1, limits.max], object)
    edges = edges[edges >= limits.min].astype(dtype)
    b = np.concatenate([np.tile(of_every_size(), 4), np.tile(edges, len(edges))])
    multiples = of_every_size() // b[:50_000] * b[:50_000]
    a = np.concatenate([of_every_size(), multiples, multiples - 1, multiples + 1, np.repeat(edges, len(edges))])
    for ours, numpys in zip(divided(a, b), divided.__wrapped__(a, b), strict=True):
        np.testing.assert_array_equal(ours, numpys, strict=True)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_one_divisor_for_a_whole_array_is_exact_beside_its_largest_multiples(dtype):
    generator, limits = np.random.default_rng(0), np.iinfo(dtype)
    drawn = generator.integers(limits.min, limits.max, 300, dtype, endpoint=True)
    edges = np.array([limits.min, limits.min + 1, 0, 1, 2, 3, limits.max // 2 + 1, limits.max - 1, limits.max], dtype)
    for b in (*edges, *~edges, *(drawn[:60] >> generator.integers(0, limits.bits, 60, dtype))):
        multiples = np.concatenate([drawn, edges]) // b * b
        a = np.concatenate([drawn, edges, multiples, multiples - 1, multiples + 1])
        for ours, numpys in zip(divided(a, b), divided.__wrapped__(a, b), strict=True):
            np.testing.assert_array_equal(ours, numpys, strict=True)


@nbtensor.jit(strict=True)
def converted(whole, real):
    return whole.astype(float), whole.astype(np.float32), real.astype(int), real.astype(np.float32).astype(int)


@pytest.mark.parametrize("bits", [4, 24, 29, 30, 31, 32, 53])
def test_int64_is_exact_where_whole_vectors_are_small_and_beside_the_limit_of_that(bits):
    generator = np.random.default_rng(bits)
    edges = np.repeat([sign * (1 << bits) + step for sign in (-1, 1) for step in (-1, 0, 1)], 64)
    a = np.concatenate([generator.integers(-1 << bits, 1 << bits, 2000), edges])
    for b in (a[::-1] >> bits // 2 | 1, np.int64(-1), np.int64(7), a | 1):
        for ours, numpys in zip(divided(a, b), divided.__wrapped__(a, b), strict=True):
            np.testing.assert_array_equal(ours, numpys, strict=True)
    real = a + generator.uniform(-1, 1, a.size)
    for ours, numpys in zip(converted(a, real), converted.__wrapped__(a, real), strict=True):
        np.testing.assert_array_equal(ours, numpys, strict=True)
