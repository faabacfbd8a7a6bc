"""Runs many elementwise expressions as one graph, and makes inputs that are hard for them."""

import numpy as np

from nbtensor import backends
from nbtensor.codegen.program import Options
from nbtensor.ir import UOp


def graph_of(cases):
    """A graph and its arrays, for `{name: (function of UOps, *arrays)}`, and the array of each case's result."""
    arrays, stores, results, buffers = [], [], {}, {}

    def buffer(array):
        if id(array) not in buffers:
            buffers[id(array)] = UOp.buffer(len(arrays), array.size, array.dtype)
            arrays.append(array)
        return buffers[id(array)]

    for name, (build, *operands) in cases.items():
        value = build(*map(buffer, operands)).expand(operands[0].shape)
        results[name] = np.empty(value.size, value.dtype.numpy)
        stores.append(buffer(results[name]).store(value))
    return UOp.sink(*stores), arrays, results


def run(device, cases, fastmath=()):
    graph, arrays, results = graph_of(cases)
    backends.find(device).prepare(graph, Options(fastmath=frozenset(fastmath)))[0].run(arrays, [])
    return results


def named(name):
    return lambda first, *others: first.math(name, *others)


def edges(dtype):
    if np.dtype(dtype).kind != "f":
        info = np.iinfo(dtype)
        small = [0, 1, 2, 3, 7, info.bits - 1, info.bits, info.bits + 1, -1, -2, -7]
        return np.concatenate([np.array(small).astype(dtype), np.array([info.min, info.min + 1, info.max], dtype)])
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3, info.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, [dtype(np.nan)]])


def any_bits(dtype, count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


def spread(dtype, count=500, seed=0):
    """Ordinary numbers, those near one and near overflow, and every magnitude. NaNs are quiet."""
    rng, scattered = np.random.default_rng(seed), any_bits(dtype, count, seed)
    if np.dtype(dtype).kind != "f":
        return np.concatenate([scattered, scattered >> (any_bits(dtype, count, seed + 9) % np.iinfo(dtype).bits)])
    magnitudes = [1, 4, 30, 1.1 * np.finfo(dtype).maxexp, 2 ** rng.uniform(-60, 45, count)]
    near_one = 1 + rng.uniform(-1, 1, count) * 2 ** rng.uniform(-50, 0, count)
    ordinary = np.concatenate([near_one, *(rng.uniform(-1, 1, count) * each for each in magnitudes)]).astype(dtype)
    return rng.permutation(np.concatenate([ordinary, np.where(np.isnan(scattered), np.nan, scattered)]))


def pairs(dtype):
    """Two arrays in which each edge case meets every other."""
    special = edges(dtype)
    columns = np.repeat(special, len(special)), np.tile(special, len(special))
    return [np.concatenate([column, spread(dtype, seed=seed)]) for seed, column in enumerate(columns)]


def assert_within(ulps, got, wanted, label, *operands):
    """At most so many floats apart, with NaNs, infinities and the signs of zeros alike."""
    assert got.dtype == wanted.dtype, label
    if got.dtype.kind == "f":
        sizes = [np.abs(side).view(f"i{got.itemsize}").astype(np.int64) for side in (got, wanted)]
        close = (np.abs(sizes[0] - sizes[1]) <= ulps) & (np.signbit(got) == np.signbit(wanted))
        right = np.where(np.isfinite(wanted), close & np.isfinite(got), got == wanted) | np.isnan(got) & np.isnan(
            wanted
        )
    else:
        right = got == wanted
    wrong = [[array[at] for array in (*operands, got, wanted)] for at in np.flatnonzero(~right)[:3]]
    assert not wrong, f"{label}: {np.sum(~right)} are wrong; operands, result and right answer: {wrong}"
