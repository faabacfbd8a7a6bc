"""Python's syntax and control flow around array work: it does what it always did, and what can fuse does."""

import pytest

import nbtensor
from nbtensor.capture.hooks import Hooks
from tests.notebook import assert_same_as_plain

SETUP = """
import math
x, small = rng.random(300_000), rng.random(6)
class Lease:
    def __init__(self, a): self.a = a
    def __del__(self): self.a[:] = 0
def holds_a_lease(v):
    held = [Lease(v)]
    return v * 2
def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
"""

ONE_KERNEL = {
    "scalar-constructors": "y = x * 2\ny = y * np.float32(2) + np.uint32(5) * math.sqrt(2) / np.sqrt(np.pi)",
    "coefficients-in-an-array": "y = x\nfor n, c in enumerate(small):\n    y = y * x + c",
    "unpacked-parameters": "y = x * 2\na, b = small[:2]\ny = y * a + b",
    "labels-and-tests": "out, y = {}, x * 2\nif not out:\n    out[f'y{1:02}'] = y + 1",
    "sum-of-a-generator": "y = sum(x * i + j for i in range(3) for j in range(4) if i != j)",
    "nested-comprehension": "y = [x * i + j for i in range(2) for j in range(2)]",
    "global-in-a-loop": "for i in range(5):\n    global y\n    y = x * i",
}

ODD = {
    "operators-on-lists-of-arrays": "a, b, c = [x[:1] * 2] == [x[:1] * 2], [x * 2] * 3, (x[:1] * 2,) < (x[:1] * 3,)",
    "sum-of-mixed-terms": "y = sum(v * 1 for v in [x, 2.5, x * 2, 3])\nz = sum(v * 0.1 for v in range(99))",
    "sum-handed-back": "y = sum(small * i + j for i in range(9) for j in range(9))",
    "sum-of-ones-own": "sum = list\ny = x * 2\nfirst = sum(y[i] * 2 for i in range(3))",
    "closures-in-a-comprehension": "ys = [f() for f in [lambda: small * i for i in range(9)]]",
    "walrus-in-a-comprehension": "ys = {i: (y := small * i)[0] for i in range(9) if i % 2}",
    "loop-over-a-vector-that-changes": "y = small * 2\nseen = []\nfor v in y:\n    y += 1\n    seen.append(v)",
    "unpacking-a-pending-vector": "a, b = small[:2] * 2\nrows = [p * q for p, q in (small * 2).reshape(3, 2)]",
    "finaliser-inside-a-local-list": "y = holds_a_lease(x)",
}


@pytest.mark.parametrize("cell", ONE_KERNEL.values(), ids=ONE_KERNEL)
def test_python_between_array_operations_does_not_split_the_work(cell):
    assert_same_as_plain(cell, SETUP)
    (part,) = nbtensor.last_run()._parts.values()
    assert (part.runs, nbtensor.last_run().fallbacks) == (1, [])


@pytest.mark.parametrize("cell", ODD.values(), ids=ODD)
def test_odd_cell_does_what_it_does_without_the_magic(cell):
    assert assert_same_as_plain(cell, SETUP).error is None


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("for i in range(50):\n    small = small * 0.9", "too little work"),
        ("means = [x[: 290_000 + i].sum() + (x * 2)[0] for i in range(50)]", "keep changing shape"),
    ],
)
def test_a_loop_that_would_not_repay_compiling_goes_back_to_numpy(cell, reason):
    assert_same_as_plain(cell, SETUP, rounds=["means"])
    assert nbtensor.last_run().loops or reason in nbtensor.last_run().fallbacks[0].reason


def test_scalar_python_soon_stops_going_through_the_hooks(monkeypatch):
    steps, plainly = [], Hooks.plainly
    monkeypatch.setattr(Hooks, "plainly", lambda *args: steps.append(None) or plainly(*args))
    assert_same_as_plain("n = fibonacci(18) + sum(i < j for i in range(99) for j in range(99))\nwhile n: n -= 1", SETUP)
    assert 0 < len(steps) < 200
    assert not nbtensor.last_run().fallbacks


def test_a_scalar_in_each_pass_does_not_make_a_graph_for_each():
    assert_same_as_plain("tops = []\nfor i in range(30):\n    x = x + 1\n    tops.append(x.max())", SETUP, "--strict")
    assert len(nbtensor.last_run()._parts) <= 4
