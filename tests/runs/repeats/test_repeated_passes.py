"""A loop over large arrays gives the plain cell's results, whether its passes are repeated by a script or not."""

import gc
import os
import random
import signal
import threading
import tracemalloc
import warnings
import weakref
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import nbtensor
from nbtensor.backends.opencl.residence import OpenclResidence
from nbtensor.backends.opencl.transfers import Transfers
from nbtensor.ir import Ops
from nbtensor.runs import repeats
from nbtensor.runs.repeats import launching, tracing
from nbtensor.runs.repeats.chains import Chains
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
    run(cell.format(2000), GRIDS)
    assert nbtensor.last_run().compiles == 0
    assert peak(2000) < 1.1 * peak(200)
    assert [part.runs for part in nbtensor.last_run()._parts.values()] == [200]


def test_a_cell_that_runs_again_is_traced_again_only_if_it_would_differ(repeated, monkeypatch):
    traces, outcome = [], tracing._outcome
    monkeypatch.setattr(tracing, "_outcome", lambda *args: traces.append(1) or outcome(*args))
    setup = GRIDS + "def mixed(a):\n    return rate * a + np.roll(a, 3)\nrate = "
    for rate, count in (("0.5", 1), ("0.5", 1), ("0.25", 2)):
        result = assert_same_as_plain("for again in range(11):\n    x = mixed(x)", setup + rate, action="default")
        assert len(traces) == count
    kept = weakref.ref(result.names["x"]), weakref.ref(result.names["mixed"])
    del result
    run("")
    gc.collect()
    assert [each() for each in kept] == [None, None]
    assert repeated == [11] * 3


def test_no_python_runs_between_passes_that_are_alike(repeated, monkeypatch):
    calls, end = [], Chains.end
    monkeypatch.setattr(Chains, "end", lambda chains: calls.append(len(chains.queue)) or end(chains))
    assert_same_as_plain("for i in range(1000):\n    x = 0.5 * (x + np.roll(x, 1))", GRIDS, action="default")
    assert repeated == [1000]
    assert sum(calls) < 120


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
    monkeypatch.setattr(Transfers, "upload", lambda *args: uploads.append(upload(*args) or args[1].size))
    cell = "for i in range(40):\n    v[1:] = u[:-1] / (30.0 - i)\n    u, v = v, u"
    assert_same_as_plain(cell, GRIDS, "--device opencl", action="default")
    assert (repeated, uploads.count(96 * 96 * 8)) == ([30, 9], 6)  # on three entries, as the first chain broke


def test_what_no_pass_changes_is_computed_once():
    cell = "for t in range(300):\n    u = u * 0.5 + t * np.sqrt(v + 1)"
    assert_same_as_plain(cell, GRIDS, action="default")
    runs = {
        part.runs: Ops.SQRT in {node.op for node in graph.toposort()}
        for graph, part in nbtensor.last_run()._parts.items()
    }
    assert runs == {1: True, 300: False}


STATEMENTS = """
{a} = {b} * 0.5 + i
{a} += {b} * 0.25
{a}, {b} = {b}, {a}
{a} = {b}
{a} = {b}.copy()
{a}[1:] = {b}[:-1] - {a}[1:] * 0.5
{a}[::2] *= -0.5
{a}[:-3] += {a}[3:]
{a}[::-1] = {b}
{a}[0] = {b}[-1] + s
{a}[7] += s
{a} = np.roll({b}, 2) / (steady + 1)
{a} = np.where({b} > s, {a}, 0.5)
{a}[{b} > 2] = 1
{a} = {b} + rng.random(9000)
{a} = {b} - table[i]
table[i] = {b}
row = {b}[5:]
temporary = {a} - {b}
s = min(abs({b}[3]), 2.0) + 0.5
s = {b}.max() / 8
log.append({b})
log.append((s, {b}[1]))
box["held"], {a} = {a}, box["held"]
if i % 7 == 5: {a} = {b} + 1
if {b}[0] > 50: break
if i == 9: print({a}[2])
""".strip().split("\n")


SEEDS = range(int(os.environ.get("NBTENSOR_RANDOM_LOOPS", "12")))


@pytest.mark.parametrize(("device", "seed"), [*product(["cpu"], SEEDS), *product(["opencl:as-gpu"], SEEDS[::4])])
def test_a_random_loop_does_what_it_does_without_the_magic(repeated, monkeypatch, device, seed):
    monkeypatch.setattr(OpenclResidence, "launch_cost", 0)
    choose = random.Random(seed)
    lines = [choose.choice(STATEMENTS).format(a=choose.choice("abc"), b=choose.choice("abc")) for _ in range(5)]
    setup = "a, b, c, steady = (rng.random(9000) for _ in range(4)); s, log, table = 0.5, [], np.ones((14, 9000))"
    setup += "\nbox = {'held': a + 1}; before = a, b, c[3:], box['held']"
    assert_same_as_plain("\n    ".join(["for i in range(14):", *lines]), setup, f"--device {device}", action="default")


def test_what_a_mask_leaves_out_sets_off_no_search_for_faults(repeated, monkeypatch):
    monkeypatch.setattr(launching.Launching, "look_for_faults", lambda *_: pytest.fail("a flag was raised"))
    cell = "for i in range(40):\n    u = np.sin(u) + v\n    far = u > 1.5\n    v[far] = np.log2(np.log(u[far])) / 9"
    assert_same_as_plain(cell, GRIDS, rounds=["u", "v"], action="default")
    assert sum(repeated) > 30
