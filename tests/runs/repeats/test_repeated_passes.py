"""A loop over large arrays gives the plain cell's results, whether its passes are repeated by a script or not."""

import signal
import threading
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest

import nbtensor
from nbtensor.backends.opencl.residence import OpenclResidence
from nbtensor.backends.opencl.transfers import Transfers
from nbtensor.runs import repeats
from tests.notebook import assert_same_as_plain, run

GRIDS = "u, v = rng.random((2, 96, 96)).copy(); u, v = u.copy(), v.copy(); x = rng.random(9000)\n"


def cases():
    for text in Path(__file__).with_name("loops.cells").read_text().split("# %% ")[1:]:
        title, _, body = text.partition("\n")
        setup, _, cell = f"\n{body}".partition("\n# --\n")
        yield pytest.param(setup, cell, title.split()[1:], id=title.split()[0])


@pytest.fixture
def repeated(monkeypatch):
    """The passes that scripts have done, run by run."""
    counts, passes = [], repeats.Repeats.passes

    def counted(*args):
        counts.append((found := passes(*args)).passes)
        return found

    monkeypatch.setattr(repeats.Repeats, "passes", counted)
    monkeypatch.setattr(repeats, "LEAST_GAIN", 0)
    return counts


@pytest.mark.parametrize(("setup", "cell", "marks"), list(cases()))
def test_a_loop_does_what_it_does_without_the_magic(repeated, setup, cell, marks):
    rounds = [each for mark in marks if mark.startswith("rounds=") for each in mark.removeprefix("rounds=").split(",")]
    outcome = assert_same_as_plain(cell, GRIDS + setup, rounds=rounds, action="default")
    assert (outcome.error is not None) == ("raises" in marks)
    assert (sum(repeated) >= 5) != ("refused" in marks)


def test_more_passes_take_no_more_memory_and_no_more_kernels():
    cell = "%%uop --quiet\nfor i in range({}):\n    new = u + 0.1 * np.roll(u, 1, 0)\n    u = new / new.max()"

    def peak(passes):
        tracemalloc.start()
        try:
            assert run(cell.format(passes), GRIDS).error is None
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    run(cell.format(200), GRIDS)
    assert peak(2000) < 1.1 * peak(200)
    assert [part.runs for part in nbtensor.last_run()._parts.values()] == [200]
    assert nbtensor.last_run().compiles == 0


def test_an_interrupt_leaves_the_variables_after_a_whole_pass(repeated, monkeypatch):
    listen = repeats.Launching.listen

    def listen_and_interrupt(launching):
        listen(launching)
        if len(repeated) == 1:
            threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()

    monkeypatch.setattr(repeats.Launching, "listen", listen_and_interrupt)
    outcome = run("%%uop --quiet\nfor n in range(10**9):\n    old = u * 1\n    u += 1", "u = np.zeros(9000)")
    n, u, old = (outcome.names[name] for name in ("n", "u", "old"))
    assert type(outcome.error) is KeyboardInterrupt
    assert ({*u}, {*old}) == ({n + 1}, {n})


def test_a_jit_function_with_a_repeated_loop_sees_new_arguments(repeated):
    def smooth(a):
        for _ in range(8):
            a = 0.5 * (a + np.roll(a, 1))
        return a

    fast = nbtensor.jit(smooth)
    with warnings.catch_warnings(action="default"):
        for seed in range(4):
            a = np.random.default_rng(seed).random(9000)
            assert np.array_equal(fast(a), smooth(a))
    assert repeated == [8] * 4


def test_arrays_stay_on_an_opencl_device_and_its_faults_are_heard(repeated, monkeypatch):
    monkeypatch.setattr(OpenclResidence, "launch_cost", 0)
    uploads, upload = [], Transfers.upload
    monkeypatch.setattr(Transfers, "upload", lambda *args: uploads.append(upload(*args)))
    cell = "for i in range(40):\n    v[1:] = u[:-1] / (30.0 - i)\n    u, v = v, u"
    assert_same_as_plain(cell, GRIDS, "--device opencl", action="default")
    assert (repeated, len(uploads)) == ([30, 9], 4)
