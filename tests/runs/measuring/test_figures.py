"""The plain data behind the plots. How long things take is not tested, only what is made of the times."""

import signal
import sys
import weakref

import numpy as np
import pytest

import nbtensor
from nbtensor.runs import verdict
from nbtensor.runs.figures import Benchmark, Timing
from nbtensor.runs.measuring import INPUTS, comparing, flops_and_bytes, progress, replay, sweeping
from nbtensor.runs.measuring.resizing import Stretch
from nbtensor.runs.measuring.routines import Call
from nbtensor.runs.measuring.sketches import Sketch
from nbtensor.runs.measuring.timing import side_by_side
from tests import notebook
from tests.widgets.viewing import shown, tabs


def workload(cell, setup):
    notebook.run(f"%%uop\n{cell}", setup)
    run = nbtensor.last_run()
    return INPUTS[run].workload(run)


def test_bench_leaves_its_figures_on_the_run_and_plots_them():
    plots = tabs(shown("%%uop --bench\ny = x * 2 + 1", "x = rng.random(5000)")["text/html"])["Benchmark"]
    run = nbtensor.last_run()
    assert run.benchmark.speedup == np.median(run.benchmark.numpy.samples) / np.median(run.benchmark.ours.samples)
    sizes = [point.elements for point in run.sweep]
    assert sizes == sorted(set(sizes))
    assert sizes[0] < 5000 < sizes[-1]
    assert 5000 in sizes
    assert [load[:3] for load in run.roofline.kernels] == [("map_1", 2 * 5000, 16 * 5000)]
    assert set(run.roofline.flops_per_second) == {"float32", "float64"}
    cells, times, _, roofline = (plot.text for plot in plots.select("figure > svg"))
    assert verdict.duration(run.benchmark.numpy.median) in times
    assert verdict.duration(run.benchmark.plain_seconds) in cells
    assert "map_1" in roofline


def test_an_imitation_is_not_passed_off_as_numpy():
    work = workload("y = nbtensor.random.uniform(1, 99) * x", "import nbtensor.random; x = np.ones(99)")
    work.run.benchmark = comparing.benchmark(work, progress.silent, seconds=0)
    assert "than an imitation in NumPy" in work.run._line()


def test_a_matrix_product_counts_as_the_textbook_has_it():
    (case,) = workload("c = a @ b", "a, b = rng.random((20, 30)), rng.random((30, 40))").cases
    assert flops_and_bytes(*case.part.executable.plan.launches) == (2 * 20 * 30 * 40, 8 * (600 + 1200 + 800))


@pytest.mark.parametrize(
    "cell",
    [
        "y = np.exp(x - x.max(axis=1, keepdims=True))",
        "y = x.T @ x",
        "x[1:-1, 1:-1] = x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:]",
        "y = np.concatenate([x, x]) * np.arange(50)",
    ],
)
def test_a_resized_graph_does_what_the_cell_does_at_that_size(cell):
    work = workload(cell, "x = rng.random((200, 50))")
    case = sweeping._resized(work.cases[0], Stretch(200, 320))
    (result,) = replay.Baseline(case.part.graph).run(case.private_inputs(), case.scalars).values()
    names = {"np": np, "x": next(each for each in case.inputs if each is not None).reshape(320, 50).copy()}
    exec(cell, names)
    np.testing.assert_allclose(result.ravel(), names.get("y", names["x"]).ravel())


def test_contenders_take_turns_and_their_warm_up_does_not_count():
    order = []

    def trial(name):
        is_cold = order[-1:] != [name]
        order.append(name)
        return 100.0 if is_cold else 1.0

    timings = side_by_side([(name, lambda name=name: trial(name)) for name in "ab"], 600, lambda *_: None)
    assert [name for name, before in zip(order, [None, *order], strict=False) if name != before] == list("ababab")
    assert [set(timing.samples) for timing in timings] == [{1.0}, {1.0}]


@pytest.mark.parametrize(
    ("ours", "numpy", "uncompiled", "overhead", "words"),
    [
        (0.01, 0.04, 0, 0, "4.0X faster than plain NumPy · compiling is repaid after 4 runs · 4.0X"),
        (0.01, 0.04, 0.02, 0.01, "1.50X faster than plain NumPy · compiling is repaid after 6 runs · 4.0X"),
        (0.01, 0.04, 2, 0, "1.01X as fast as plain NumPy · 4.0X"),
        (1e-4, 4e-4, 0, 0.0019, "5.0X slower than plain NumPy · 4.0X"),
    ],
)
def test_the_verdict_is_the_whole_cells(ours, numpy, uncompiled, overhead, words):
    run = workload("y = x * 2", "x = np.ones(4)").run
    run.benchmark = Benchmark("cpu", Timing((ours,)), Timing((numpy,)), 0.11, uncompiled, overhead)
    line = run._line().replace("\N{MULTIPLICATION SIGN}", "X")
    assert line.endswith(f"no fallbacks · {words} on the compiled work alone")


def test_both_sides_pay_for_the_cells_python_which_runs_once():
    work = workload("y = x * 2; naps.append(time.sleep(0.05))", "import time; x, naps = np.ones(99), []")
    found = comparing.benchmark(work, progress.silent, seconds=0)
    assert min(found.plain_seconds - found.numpy.median, found.cell_seconds - found.ours.median) >= 0.045
    assert notebook.run_next("naps").value == [None]


def test_an_input_that_is_gone_is_timed_on_its_own_values_and_the_verdict_says_about():
    notebook.run("%%uop\ny = np.array(x.tolist()) * 2", "x = rng.integers(5, 9, 20_000)")
    work = INPUTS[run := nbtensor.last_run()].workload(run, for_timing=True)
    (stand_in,) = (each for each in work.cases[0].inputs if each is not None)
    assert (stand_in.size, set(stand_in)) == (20_000, {5, 6, 7, 8})
    assert verdict.cell_speed(comparing.benchmark(work, progress.silent, seconds=0)).text.startswith("an estimated ")


def test_a_routine_is_timed_against_numpy_on_private_arguments(monkeypatch):
    names = notebook.run("%%uop\nz = rng.normal(size=600_000)\nz.sort()\nz[::2] = 0").names
    work, before = (
        INPUTS[run := nbtensor.last_run()].workload(run),
        (names["z"].copy(), str(names["rng"].bit_generator.state)),
    )
    timed = []
    monkeypatch.setattr(Call, "in_numpy", lambda call, own=Call.in_numpy: timed.append(call.function) or own(call))
    assert comparing.benchmark(work, progress.silent, seconds=0).doubt == "an estimated"
    assert {each.__name__ for each in timed} == {"normal", "sort"}
    assert ((names["z"] == before[0]).all(), str(names["rng"].bit_generator.state)) == (True, before[1])
    assert nbtensor.last_run() is run


def test_a_stand_in_is_as_sorted_and_as_varied_as_its_array():
    rng = np.random.default_rng(0)
    for array in (rng.normal(size=50_000), np.sort(rng.integers(0, 10**6, 50_000)), rng.integers(0, 5, (250, 200))):
        made = Sketch.of(array, 512).spread(1)
        assert (made.shape, made.dtype) == (array.shape, array.dtype)
        assert array.min() <= made.min() < made.max() <= array.max()
        assert (np.diff(made.ravel()) >= 0).all() == (np.diff(array.ravel()) >= 0).all()
        assert len(np.unique(made)) == pytest.approx(len(np.unique(array)), rel=0.1)


def test_an_interrupt_that_python_drops_still_ends_the_measuring_and_prints_nothing(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (dropped := []).append)
    with progress.heeding_interrupts(progress.silent) as listener:
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
        weakref.finalize(set(), int, "no number")
        with pytest.raises(KeyboardInterrupt):
            listener(0.5, "timing")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert [each.exc_type for each in dropped] == [ValueError]
