"""A capture does no harm: when the compiler fails, when a cell is very long, and when it is run a thousand times."""

import gc
import signal
import sys

import numpy as np
import pytest

import nbtensor
from nbtensor.backends.cpu.device import CpuDevice
from nbtensor.capture.dispatch import Dispatcher
from tests.notebook import assert_close, assert_same_as_plain, run, shell

SETUP = "x = np.arange(1000.0)"
CELL = "y = np.sqrt(x) + 1\nx += y\ntotal = x.sum()"


def broken(*_):
    raise AssertionError("a fault of ours")


@pytest.mark.parametrize(("stage", "method"), [(CpuDevice, "prepare"), (Dispatcher, "apply")])
def test_numpy_takes_over_from_a_failing_compiler_unless_strict(monkeypatch, stage, method):
    want = run(CELL, SETUP).names
    monkeypatch.setattr(stage, method, broken)
    with pytest.warns(RuntimeWarning, match="a fault of ours.*ran in NumPy"):
        got = run(f"%%uop --quiet\n{CELL}", SETUP).names
    for name in ("x", "y", "total"):
        assert_close(got[name], want[name])
    assert "failed to compile" in nbtensor.last_run().fallbacks[0].reason
    error = run(f"%%uop --quiet --strict\n{CELL}", SETUP).error
    assert (type(error), type(error.__cause__)) == (nbtensor.FallbackError, AssertionError)


@pytest.mark.parametrize("statement", ["x = x + 3", "x += 3"])
def test_a_long_cell_is_cut_into_graphs_that_repeat(statement, monkeypatch):
    monkeypatch.setattr("nbtensor.capture.hooks.LARGEST_GRAPH", 50)
    assert_same_as_plain("\n".join([statement] * 430), "x = np.arange(1000)", "--strict")
    graphs = nbtensor.last_run().graph.src
    assert 1 < len(graphs) <= 3


def test_the_users_own_handler_of_interrupts_stays():
    previous = signal.getsignal(signal.SIGINT)
    try:
        run("%%uop --quiet\ny = x * 2", SETUP)
        assert signal.getsignal(signal.SIGINT) is previous
        run("%%uop --quiet\nimport signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)")
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, previous)


def test_memory_does_not_grow_from_run_to_run():
    run("", SETUP)
    fast, x = nbtensor.jit(lambda x, k: x * k / x.max()), np.arange(9.0)

    def blocks_after(runs):
        for number in range(runs):
            shell().run_cell_magic("uop", "--quiet", "y = x * 2\ntop = np.sort(y).max()")
            fast(x, number + 0.5)
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(50)
    assert blocks_after(1000) - before < 500
