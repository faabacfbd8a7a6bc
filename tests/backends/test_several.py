import signal
import threading
from collections import Counter

import numpy as np
import pytest

import nbtensor
from nbtensor import Ops, backends
from nbtensor.backends.cpu.executable import CpuExecutable
from nbtensor.backends.interrupts import run_interruptibly, run_together
from nbtensor.codegen.program import Options
from tests.graphs import Graph, RandomGraph
from tests.notebook import assert_same_as_plain

TWO, MIXED = "cpu,cpu", "cpu,opencl:as-gpu"


def standardised(x):
    centred = x - x.mean(axis=0)
    return centred / np.abs(centred).max(axis=0)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def diffused(x):
    u = x.copy()
    for _ in range(3):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def gram(x):
    return x @ x.T


def running(x):
    return np.cumsum(x.ravel() * 2)


def down_columns(x):
    return np.cumsum(x, axis=0)


def checked(function, device, shape):
    x = np.random.default_rng(0).random(shape)
    np.testing.assert_allclose(nbtensor.jit(function, device=device, strict=True)(x), function(x), rtol=1e-10)
    return nbtensor.last_run()


def ops_of(run):
    return Counter(node.op for node in run.graph.toposort())


def events_of(run):
    return [event for part in run._parts.values() for event in part.events]


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_give_numpys_answers(seed):
    RandomGraph(seed).check("cpu,cpu,cpu" if seed % 2 else TWO)


@pytest.mark.parametrize("shape", [(1, 5), (2, 1), (7, 3)])
@pytest.mark.parametrize("function", [softmax, diffused, gram, down_columns])
def test_uneven_and_tiny_sizes_work(function, shape):
    checked(function, "cpu,cpu,cpu", shape)


@pytest.mark.parametrize("function", [softmax, diffused])
def test_rows_and_stencils_need_no_exchange_and_each_device_gets_only_its_half(function):
    run = checked(function, MIXED, (101, 60))
    assert (ops_of(run)[Ops.MULTI], ops_of(run)[Ops.ALLREDUCE]) == (1, 0)
    halo = 3 if function is diffused else 0
    assert [(event.kind, event.size) for event in events_of(run) if event.kind != "kernel"] == [
        ("upload", (50 + halo) * 60 * 8),
        ("download", 50 * 60 * 8),
    ]
    assert {event.device for event in events_of(run)} == set(run.device.split(",", 1))
    assert {"__kernel" in kernel.source for kernel in run.kernels} == {False, True}
    assert all(kernel.lines for kernel in run.kernels)
    assert not run._remarks


def test_a_sum_across_the_split_is_all_reduced():
    run = checked(standardised, "cpu,opencl", (101, 7))
    assert ops_of(run)[Ops.ALLREDUCE] == 4
    assert {Ops.MULTI, Ops.MSTACK, Ops.COPY} <= ops_of(run).keys()


def test_a_device_uses_its_own_piece_of_what_is_exchanged():
    def work(x):
        sums = x.sum(axis=1)
        return sums * sums[::-1].cumsum()[0] + np.cumsum(x, axis=1)[:, -1]

    def shifted(x):
        return np.cumsum(x)[:-1] + x.ravel()[1:]

    checked(work, TWO, (90, 5))
    assert ops_of(checked(shifted, TWO, (90, 5)))[Ops.MSELECT] == 1


def test_a_running_total_is_split_along_another_axis_or_says_why_not():
    assert not checked(down_columns, TWO, (9, 5))._remarks
    run = checked(running, "cpu,opencl", (9, 5))
    assert "each element of a running total needs the one before it, so it ran on cpu alone" in str(run)
    assert f"line {running.__code__.co_firstlineno + 1}: " in str(run)
    assert {event.device for event in events_of(run)} == {"cpu"}


@pytest.mark.parametrize(
    "cell",
    ["x[1:] += x[:-1]", "x[:] = x[::-1] * 2", "x -= x.mean()", "x[3] = x.sum(); y = x * 2", "x[7] += 1"],
)
def test_writes_in_place_wait_until_every_device_has_read(cell):
    assert_same_as_plain(cell, "x = rng.random(1001)", f"--device {TWO}")


def test_the_pieces_run_at_the_same_time(monkeypatch):
    both_have_begun, run = threading.Barrier(2, timeout=60), CpuExecutable.run
    monkeypatch.setattr(CpuExecutable, "run", lambda *arguments: (both_have_begun.wait(), run(*arguments))[1])
    graph = Graph()
    graph.store(graph.input(9) * 2).check(TWO)


def test_an_interrupt_cancels_the_work_of_every_device():
    started, cancelled = threading.Event(), threading.Event()

    def interrupted():
        started.wait()
        signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        run_together([interrupted, lambda: run_interruptibly(lambda: (started.set(), cancelled.wait()), cancelled.set)])
    assert cancelled.wait(60)


def test_a_schedule_reaches_the_kernel_that_it_names():
    graph = Graph()
    graph.store(graph.input(64) * 2)
    executable, _ = backends.find("cpu,opencl").prepare(graph.sink, Options("map_2: local i 8"))
    first, second = (binary.program.schedule for binary in executable.binaries)
    assert first.startswith("lanes")
    assert second == "local i 8"


def test_two_opencl_devices_share_the_work(python):
    code = """
        import numpy as np, nbtensor
        def work(x):
            return x / x.sum()
        first, second = (device.name for device in nbtensor.devices()[1:3])
        x = np.arange(1001.0)
        assert np.array_equal(nbtensor.jit(work, device=f"{first}, {second}", strict=True)(x), work(x))
        parts = nbtensor.last_run()._parts.values()
        print({event.device for part in parts for event in part.events} == {first, second})
    """
    assert python(code, POCL_DEVICES="pthread pthread") == "True\n"
