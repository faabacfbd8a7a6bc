"""Operators of many kinds give what NumPy gives, on every device, and join the work around them."""

import numpy as np
import pytest

import nbtensor
from nbtensor import ovl
from nbtensor.ovl import stdops
from tests import notebook
from tests.ovl import examples
from tests.ovl.examples import EXAMPLES, escape_time, positive_row_sum, row_scan, sparse_product, stencil

rng = np.random.default_rng(0)


def kernels():
    run = nbtensor.last_run()
    assert not run.fallbacks
    return run.kernels


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_what_numpy_gives(device, name):
    operator, arguments, gives = EXAMPLES[name]
    for got, wanted in zip(ovl.evaluate(operator(*arguments), device), gives(*arguments), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    assert nbtensor.last_run().device.startswith(device)
    assert kernels()


@pytest.mark.parametrize("target", ["cpp", "opencl", "opencl:0:as-gpu"])
def test_large_grids_are_shared_among_threads(target):
    x, plane = rng.normal(size=(1203, 1001)), (np.linspace(-2, 1, 301), np.linspace(-1, 1, 203))
    blurred, running, _, counts = ovl.evaluate([stencil(x), row_scan(x), escape_time(*plane)], target)
    np.testing.assert_array_equal(blurred, examples.blurred(x)[0])
    np.testing.assert_array_equal(running, np.cumsum(x, 1))
    np.testing.assert_array_equal(counts, examples.escaped(*plane)[0])


def test_inputs_may_have_any_strides():
    grid = rng.normal(size=(12, 20))
    records = np.zeros(grid.shape, "i1,f8")
    records["f1"] = grid
    for x in (grid.T, grid[::-2, ::3], np.broadcast_to(grid[0], (5, 20)), grid.astype(">f8"), records["f1"]):
        np.testing.assert_array_equal(ovl.evaluate(row_scan(x))[0], np.cumsum(x, 1))


def test_an_operator_is_lazy_and_reads_its_inputs_when_it_runs():
    x = np.zeros((2, 3))
    total = positive_row_sum(x, gain=1.0)
    x += 1
    assert ovl.evaluate([total[0]])[0].tolist() == [3, 3]
    x.shape = (3, 2)
    with pytest.raises(ValueError, match="changed its shape"):
        ovl.evaluate(total)


def test_an_operator_is_traced_again_when_what_it_reads_has_changed():
    weights, traces = [1.0, 2.0], iter(range(9))

    def scaled(scale):
        @ovl.operator()
        def apply(x):
            out, here = ovl.output_like(x), ovl.position_in(x.shape)
            out[here] = x[here] * scale()
            return out

        return lambda: ovl.evaluate(apply(np.ones(1)))[0][0]

    by_list, by_turn, by_chance = (
        scaled(lambda: weights[0]),
        scaled(lambda: next(traces)),
        scaled(lambda: np.random.rand()),
    )
    assert by_list() == 1
    weights[0] = 5.0
    assert [by_list(), by_turn(), by_turn()] == [5, 0, 1]
    assert by_chance() != by_chance()
    jitted = nbtensor.jit(scaled(lambda: weights[1]))
    for weights[1] in range(5):
        assert jitted() == weights[1]


def test_operators_fuse_with_the_numpy_code_around_them(device):
    @nbtensor.jit(device=device, strict=True)
    def work(x):
        (sums,) = ovl.evaluate(positive_row_sum(stencil(x * 2 - 1)[0] + x * 0))
        return (sums + 1).max()

    x = rng.integers(-9, 9, (40, 50)).astype(float)
    assert work(x) == (np.maximum(examples.blurred(x * 2 - 1)[0], 0).sum(1) * 2 + 1).max()
    assert len(kernels()) == 1


def test_a_scan_computes_its_input_as_it_goes_and_never_overwrites_it():
    @nbtensor.jit(strict=True)
    def work(x):
        x[:] = ovl.evaluate(row_scan(x[:, ::-1] + 1)[0])[0]

    x = rng.integers(0, 9, (30, 30))
    wanted = np.cumsum(x[:, ::-1] + 1, 1)
    work(x)
    np.testing.assert_array_equal(x, wanted)


def test_a_constant_or_a_global_that_is_still_unfilled_is_filled_before_tracing():
    cell = """
        weights = x * 3
        @ovl.operator()
        def weighted(x, more=()):
            out, here = ovl.output_like(x), ovl.position_in(x.shape)
            out[here] = x[here] * weights[1] + sum(more)
            return out
        weights = x * 4
        (y,) = ovl.evaluate(weighted(x))
        (z,) = ovl.evaluate(weighted(x, more=x + 1))
    """
    notebook.assert_same_as_plain(cell.replace("\n        ", "\n"), "from nbtensor import ovl\nx = np.arange(4.0)")


def test_the_explorer_shows_and_checks_an_operator(tmp_path):
    setup = "from nbtensor import ovl\nfrom tests.ovl.examples import escape_time\nx = np.linspace(-2, 1, 50)"
    cell = "%%uop --quiet --strict --check\ncounts = ovl.evaluate(escape_time(x, x / 2))[0] + 1"
    assert notebook.run(cell, setup).error is None
    run = nbtensor.last_run()
    (kernel,) = run.kernels
    assert (kernel.name, kernel.lines) == ("custom_1", (2,))
    assert [difference.name for difference in run.differences] == ["counts"]
    assert ": break" in kernel.render("loops")
    assert all(kernel.render(form) for form in ("llvm", "asm", "opencl", "mlir"))
    run.save(page := tmp_path / "run.html")
    assert "escape_time" in page.read_text()


@pytest.mark.parametrize(("level", "count"), [(3, 1), (0, 3)])
def test_operators_merge_from_level_three(level, count):
    x = rng.normal(size=(6, 7))
    first = stdops.neg(x)
    outputs, times = ovl.profile([first * first + x, first], "cpp", 4, level)
    np.testing.assert_array_equal(outputs, [x * x + x, -x])
    assert [each.shape for each in times.values()] == [(4,)] * count
    assert all((each > 0).all() for each in times.values())


def test_a_long_chain_of_operators_runs():
    total = one = np.ones(3)
    for _ in range(1100):
        total = stdops.add(total, one)
    assert ovl.evaluate(total)[0].tolist() == [1101] * 3


def test_checks_are_dropped_where_bounds_prove_them_needless():
    checked = {name for name, (operator, arguments, _) in EXAMPLES.items() if operator(*arguments).kernel.checks}
    assert checked == {"sparse_product", "row_histograms", "positives_first", "bisection", "inverse_permutation"}


@pytest.mark.parametrize("column", [30, -1, 2**15 - 1])
def test_an_index_out_of_range_raises_at_its_line_and_loses_nothing(device, column):
    starts, columns, weights, x = EXAMPLES["sparse_product"][1]
    columns, kept = columns.copy(), []
    columns[-1] = column

    @nbtensor.jit(device=device)
    def work():
        kept.append(x + 1)
        ovl.evaluate(sparse_product(starts, columns, weights, x))
        kept.append("too far")

    with pytest.raises(
        IndexError, match=r"sparse_product: .* axis 0, of length 30, in reading x at line \d+, .*\[40\]"
    ):
        work()
    np.testing.assert_array_equal(kept, [x + 1])


def test_a_write_out_of_range_raises_and_lands_nowhere(device):
    with pytest.raises(IndexError, match="in writing output 0"):
        ovl.evaluate(examples.inverse_permutation(np.array([0, 2**40, -(2**62), 3] * 9)), device)
