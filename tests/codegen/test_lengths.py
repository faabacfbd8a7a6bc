"""One kernel serves arrays of any long length."""

import numpy as np
import pytest

import nbtensor
from nbtensor import backends
from nbtensor.backends.cpu.device import CpuDevice
from nbtensor.codegen import lower
from nbtensor.codegen.program import Options
from nbtensor.codegen.render import opencl
from nbtensor.ir import UOp
from nbtensor.runs.listings import TYPICAL_GPU
from tests.backends.opencl.devices import GPU, limited
from tests.graphs import Graph, RandomGraph, total


def stepped(x):
    y = x.copy()
    for _ in range(2):
        y[1:-1] = 0.5 * (y[2:] + y[:-2])
    return y


def scaled_in_place(x):
    x *= 0.5
    x += 1
    return x


FORMULAS = {
    "map": ((), lambda x: np.exp(x) * 2 + x),
    "mean": ((), lambda x: np.mean((x - 0.25) ** 2)),
    "spread": ((), lambda x: x.astype(np.float32).std(ddof=1)),
    "argmax": ((), lambda x: np.argmax(x * (1 - x))),
    "bytes": ((), lambda x: (x * 255).astype(np.uint8) // 3),
    "in place": ((), scaled_in_place),
    "stencil": ((), stepped),
    "ends": ((), lambda x: (y := x * 3)[::-1] - y[-1] + np.roll(y, 2) * np.arange(len(x))),
    "joined": ((), lambda x: np.concatenate([x + 1, np.diff(x * x)])),
    "spaced": ((), lambda x: np.linspace(0, 1, len(x)) * x),
    "running": ((), lambda x: np.cumsum(x * 2)),
    "gather": ((), lambda x: x[(x * (len(x) - 1)).astype(int)] + 1),
    "stacked": ((), lambda x: np.stack([x, x * x, 1 - x])),
    "rows": ((40,), lambda x: (e := np.exp(x)) / e.sum(axis=1, keepdims=True)),
    "columns": ((20,), lambda x: (x - x.mean(axis=0)) / x.std(axis=0)),
    "short rows": ((3,), lambda x: x / np.sqrt((x * x).sum(axis=1, keepdims=True))),
    "grid": ((70,), stepped),
    "by a vector": ((12,), lambda x: x.T @ np.tanh(x @ x[0])),
}


ON_OPENCL = [("opencl", "stencil"), ("opencl", "rows"), (GPU, "in place"), (GPU, "columns"), (GPU, "by a vector")]


@pytest.mark.parametrize(("device", "name"), [*(("cpu", name) for name in FORMULAS), *ON_OPENCL])
def test_other_lengths_compile_nothing_and_give_numpys_results(device, name):
    row, formula = FORMULAS[name]
    compiled, rng = nbtensor.jit(formula, strict=True, device=device), np.random.default_rng(0)
    for number, length in enumerate((9001, 70_003 if not row else 20_011, 8192)):
        x = rng.random((length, *row))
        np.testing.assert_allclose(compiled(x.copy()), formula(x), rtol=1e-6 if name == "spread" else 1e-11, atol=1e-12)
        assert number == 0 or nbtensor.last_run().compiles == 0


def test_lengths_around_the_shortest_that_is_open_and_down_to_none():
    def formula(x):
        return x * x + 1, (x * 3).sum()

    compiled = nbtensor.jit(formula)
    for length in (0, 1, 2, 1023, 1024, 1025, 1055):
        x = np.arange(length, dtype=np.int32)
        np.testing.assert_equal(compiled(x), formula(x))


def test_all_pairs_of_two_arrays_take_both_lengths():
    def formula(x, y):
        return np.abs(x[:, None] - y).sum(axis=1)

    compiled, rng = nbtensor.jit(formula, strict=True), np.random.default_rng(0)
    for number, lengths in enumerate([(300, 700), (1201, 257)]):
        x, y = map(rng.random, lengths)
        np.testing.assert_allclose(compiled(x, y), formula(x, y), rtol=1e-13)
        assert number == 0 or nbtensor.last_run().compiles == 0


def test_a_gpu_counts_in_32_bits_until_the_lengths_outgrow_them():
    def source(length):
        x, y = (UOp.buffer(slot, length, np.float32) for slot in (1, 2))
        pairs = x.reshape((length, 1)).expand((length, length)) - y.expand((length, length))
        position = UOp.iota(length * length).reshape(pairs.shape).cast(pairs.dtype)
        graph = Graph().store(total(pairs * position, 1), into=UOp.buffer(0, length, np.float32))
        return opencl.render(lower.lower(graph.plan.launches[0].body, TYPICAL_GPU, Options())).text

    assert "const int task" in source(30_000)
    assert "const long task" in source(70_000)


def test_a_long_sum_is_as_accurate_as_numpys():
    x = np.full(20_000_003, 0.1, np.float32)
    summed = nbtensor.jit(lambda x: (x * 1).sum(), strict=True)
    summed(x[:5000])
    assert summed(x) == pytest.approx(x.sum(dtype=np.float64), rel=6e-7)


@pytest.mark.parametrize("fresh", [lambda: CpuDevice("fresh", backends.find("cpu").machine), limited])
def test_the_bits_of_a_sum_do_not_depend_on_the_lengths_before_it(fresh):
    def last_sum(*lengths):
        lower._for_any_length.cache_clear()
        device = fresh()
        for length in lengths:
            graph, arrays = Graph(), [np.sin(np.arange(length)), np.empty(1)]
            device.prepare(graph.store(total(graph.input(length), 0)).sink, Options())[0].run(arrays, [])
        return arrays[1].tobytes()

    assert last_sum(123_457) == last_sum(1_000_000, 123_457) == last_sum(2048, 123_457)


class LongRandomGraph(RandomGraph):
    LENGTHS = (1, 3, 12, 33, 128, 257, 1024, 4099, 40_000)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_long_axes_keep_their_values(seed):
    LongRandomGraph(seed).check()


def test_the_listing_names_the_length_and_runs_as_python():
    x = np.arange(5001.0)
    nbtensor.jit(lambda x: x + x, strict=True)(x)
    listing, result = nbtensor.last_run().kernels[0].render("loops"), np.zeros(5001)
    assert listing.startswith("length = 5001")
    exec(listing, {"x": x, "buffer0": result, "tasks": range, "lanes": range, "unrolled": range, "minimum": min})
    np.testing.assert_array_equal(result, x + x)
