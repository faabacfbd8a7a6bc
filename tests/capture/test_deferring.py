"""Filling arrays late changes no error, loses no variable to an interrupt, and holds on to little memory."""

import signal
import threading
import tracemalloc

import numpy as np
import pytest

from nbtensor.backends.cpu.executable import CpuExecutable
from nbtensor.capture import interrupts, recorder
from nbtensor.capture.arrays import orphans
from nbtensor.runs import repeats
from tests.notebook import assert_same_as_plain, run

LONG = "x = np.arange(1_000_000.0); d = 'before'; rows = []; table = {}\ndef gaps(v): return v[:, None] - v"
ENDLESS = "np.sin(x[:, None] * x[:20_000]).sum(axis=1)"


@pytest.mark.parametrize(
    "statement",
    [
        "d = np.abs(x[:, None] - x)",
        "d = gaps(x).T",
        "d, e = 1, [gaps(x)]",
        "rows.append(gaps(x))",
        "table['d'] = gaps(x)",
        "rows += [gaps(x)]",
        "d = (lambda named: 1)(gaps(x))",
        "for d in gaps(x): break",
        "print(gaps(x))",
    ],
)
def test_an_array_too_large_for_numpy_raises_before_it_gets_a_name(statement):
    assert isinstance(assert_same_as_plain(f"y = x + 1\n{statement}\nx *= 2", LONG).error, MemoryError)


@pytest.mark.parametrize(
    "cell",
    [
        "try:\n    d = gaps(x).max()\nexcept MemoryError:\n    d = 'in pieces'",
        "import contextlib\nwith contextlib.suppress(MemoryError):\n    d = (x[:, None] - x).max()",
    ],
)
def test_a_handler_hears_even_of_a_temporary(cell):
    assert assert_same_as_plain(cell, LONG).error is None


def test_a_temporary_too_large_for_numpy_is_fused_away():
    outcome = run("%%uop --quiet\nd = gaps(x)[:, :3].sum(axis=1)", LONG)
    assert np.array_equal(outcome.names["d"], 3 * np.arange(1e6) - 3)


@pytest.fixture
def interrupted(monkeypatch):
    """Sends an interrupt during that launch of a cell."""
    launch = CpuExecutable.run

    def arrange(number):
        left = iter(range(number - 1, -(10**9), -1))

        def launch_and_interrupt(*args):
            if next(left) == 0:
                threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
            return launch(*args)

        monkeypatch.setattr(CpuExecutable, "run", launch_and_interrupt)

    monkeypatch.setattr(interrupts, "GRACE_SECONDS", 0.02)
    return arrange


@pytest.mark.parametrize("statement", [f"d = {ENDLESS}", f"d = {ENDLESS}.sum()", f"y += {ENDLESS}", "d = whole(x)"])
def test_an_interrupt_stops_a_long_statement_and_keeps_those_before_it(interrupted, statement):
    function = (
        "def whole(v):\n    head = v[:12_000]\n    wide = head[:, None] * head\n"
        "    deep = np.sin(np.sin(np.sin(wide)))\n"
        "    return np.sin(deep[:, :, None] * head[:200]).sum(axis=(1, 2))"
    )
    interrupted(1)
    outcome = run(f"%%uop --quiet\ny = x * 2\nx += 1\n{statement}\nlater = 1", f"{LONG}\n{function}")
    names = outcome.names
    assert (type(outcome.error), names["d"], "later" in names) == (KeyboardInterrupt, "before", False)
    assert np.array_equal(names["y"], 2 * np.arange(1e6))
    assert np.array_equal(names["x"], np.arange(1e6) + 1)


@pytest.mark.parametrize("step", ["u = u + 1", "u += 1"])
def test_an_interrupted_loop_leaves_every_name_at_one_statement(interrupted, monkeypatch, step):
    monkeypatch.setattr(recorder, "LONGEST", 10**8)
    monkeypatch.setattr(repeats, "MOST_FAILURES", 0)
    interrupted(2)
    loop = f"for n in range(10**9):\n    {step}\n    w = np.sin(np.exp(np.cos(w)) + u) * 0 + u"
    outcome = run(f"%%uop --quiet\n{loop}", "u, w = np.zeros(600_000), np.zeros(600_000)")
    n, (u,), (w,) = outcome.names["n"], np.unique(outcome.names["u"]), np.unique(outcome.names["w"])
    assert type(outcome.error) is KeyboardInterrupt
    assert 0 < n < 1000
    assert (u - n, w - n) in [(0, 0), (1, 0), (1, 1)]


def test_the_work_of_a_try_block_is_interrupted_inside_it(interrupted):
    interrupted(1)
    cell = f"%%uop --quiet\ntry:\n    y = x * 2\n    d = {ENDLESS}\nexcept KeyboardInterrupt:\n    seen = float(y[-1])"
    assert run(cell, "x = np.arange(20_000.0); d = None").names["seen"] == 39_998


@pytest.mark.parametrize(
    "cell",
    [
        "for i in range(30):\n    t = np.empty(n); t[::2] = i; t[1::2] = x[::2]; acc += t[::-1]",
        "for i in range(len(many)):\n    many[i] = many[i] + 1",
    ],
)
def test_pending_work_holds_little_more_memory_than_numpy(monkeypatch, cell):
    monkeypatch.setattr(orphans, "ALLOWANCE", 1 << 20)
    setup = "n = 100_000; x, acc = np.ones(n), np.zeros(n); many = [np.ones(n) for _ in range(20 * {})]"

    def peak(head):
        """The arrays of the set-up count too, and compiling does not."""
        assert run(head + cell, setup.format("many" in cell)).error is None
        tracemalloc.start()
        try:
            run(head + cell, setup.format("many" in cell))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak("%%uop --quiet --strict\n") <= 1.5 * peak("") + 4 * orphans.ALLOWANCE
