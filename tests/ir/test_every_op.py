"""Each op is at work in some real run: it is in a graph, a pass or a firing that the explorer can show of that run."""

import numpy as np
import pytest

import nbtensor
from nbtensor import Ops, UOp, uops
from nbtensor.runs.listings import planning_rewrites
from tests import notebook
from tools import list_ops

SETUP = """
import nbtensor
from nbtensor import Ops, UOp, uops
from tests.ovl.examples import EXAMPLES

x, square, n = rng.random(300) + 1, rng.random((64, 64), np.float32), rng.integers(1, 99, 300)

def many_passes(x):
    for _ in range(60):
        x = np.sin(x) * 1.1
    return x.sum()

@uops.kernel
def squared(x):
    out, i = uops.output(x.shape, x.dtype), UOp.range("i", x.shape[0])
    product = UOp(Ops.CUSTOM, x.dtype, [x[i].load()], "fmul double {0}, {0}")
    return out[i].store(UOp(Ops.CUSTOMI, x.dtype, [product], "fneg double {0}")).end(i)
"""
CELLS = [
    ("", "y = np.exp2(-x) + np.log2(x) * np.sin(x) - np.sqrt(x) / np.reciprocal(x) + np.trunc(x) ** x"),
    ("", "y = np.where((n < 9) | (n == 50) & (n != 3), n << 1 ^ n >> 2, np.fmod(n, 7) + n // 3)"),
    ("", "y = np.pad(square.T[::-1], 1).max(axis=0) + np.arange(66)"),
    ("", "y = x * 2\ny[1:] = nbtensor.random.uniform(7, 299)"),
    ("", "y = square @ square"),
    ("", "y = square + square.T"),
    ("", "y = squared(x)"),
    ("--schedule 'keep j'", "e = np.exp(square)\ny = e / e.sum(axis=1, keepdims=True)\ndel e"),
    ("", "y = x[n].cumsum()[::2] <= 99"),
    ("", "y = square\nfor k in range(1, 13):\n    y = np.minimum(y, y[:, k, None] + y[k])"),
    ("", "y = nbtensor.grad(lambda x: (x.cumprod() * nbtensor.detach(x)).sum())(x[:9])"),
    ("", "y = nbtensor.grad(many_passes)(x)"),
    ("", "y = nbtensor.ovl.evaluate(EXAMPLES['bisection'][0](*EXAMPLES['bisection'][1]))"),
    ("--device opencl:as-gpu", "y = x + 1"),
    ("--device cpu,opencl", "y = x.cumsum()[:-1] + x[1:]"),
    ("--device opencl:as-gpu", "y = square.reshape(4, -1).sum(axis=1)"),
    ("--device cpu,opencl", "y = square - square.sum(axis=0)"),
]


def ops_in(run):
    steps = [step for kernel in run.kernels for step in kernel._rewrites()]
    steps += [step for graph in run._parts for step in planning_rewrites(graph, run._options)]
    changes = [*steps, *(firing for step in steps for firing in step.firings)]
    graphs = [run.graph, *(graph for change in changes for graph in (change.before, change.after))]
    return {node.op for node in UOp.sink(*graphs).toposort()}


def test_every_op_occurs_in_a_run():
    seen = set()
    for flags, cell in CELLS:
        notebook.assert_same_as_plain(cell, SETUP, f"--strict {flags}", rounds=["y"])
        seen |= ops_in(nbtensor.last_run())
    assert set(Ops) - seen == {Ops.ENCDEC, Ops.REWRITE_ERROR}


def test_a_video_decoder_is_refused_with_the_reason():
    @uops.kernel
    def decode(x):
        out, i = uops.output(x.shape, x.dtype), UOp.range("i", x.shape[0])
        return out[i].store(UOp(Ops.ENCDEC, x.dtype, [x[i].load()])).end(i)

    with pytest.raises(uops.VerificationError, match=r"ENCDEC.*hardware video decoder"):
        decode(np.zeros(4, np.uint8))


def test_the_trace_of_a_run_marks_a_rule_that_raised():
    uops.use_rules(uops.rule(Ops.SQRT)(lambda root: root.src[1]))
    try:
        with pytest.warns(RuntimeWarning, match="IndexError"):
            nbtensor.math.sqrt(np.ones(5))
    finally:
        uops.use_rules()
    assert Ops.REWRITE_ERROR in ops_in(nbtensor.last_run())


def test_the_page_of_ops_is_up_to_date():
    assert list_ops.PAGE.read_text() == list_ops.page(), "run `python tools/list_ops.py`"
