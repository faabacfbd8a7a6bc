"""Kernels of raw UOps run on arrays, malformed ones are refused, and a user's rules fire where they can be seen."""

import numpy as np
import pytest

import nbtensor
from nbtensor import Ops, UOp, uops
from tests import notebook

rng = np.random.default_rng(0)


def on(device, function, *arrays):
    return nbtensor.jit(lambda *given: function(*given), device=device, strict=True)(*arrays)


@uops.kernel
def product(a, b):
    out = uops.output((a.shape[0], b.shape[1]), a.dtype)
    i, j, k = UOp.range("i", a.shape[0]), UOp.range("j", b.shape[1]), UOp.range("k", a.shape[1])
    return out[i, j].store((a[i, k].load() * b[k, j].load()).reduce(Ops.ADD, k)).end(i, j)


@uops.kernel
def scans_and_triangles(x):
    running, below = uops.output(x.shape, x.dtype), uops.output(x.shape[0], x.dtype)
    i, j = UOp.range("i", x.shape[0]), UOp.range("j", x.shape[1])
    k = UOp.range("k", i)
    scanned = running[i, j].store(UOp(Ops.SCAN, x.dtype, (x[i, j].load(), j), Ops.MAX)).end(j)
    return UOp.group([scanned, below[i].store(x[i, k].load().reduce(Ops.ADD, k))]).end(i)


@uops.kernel
def shifted(x, by=1, gated=True):
    out, i = uops.output(x.shape, x.dtype), UOp.range("i", x.shape[0])
    return out[i].store((x[i - by, i >= by] if gated else x[i - by]).load()).end(i)


@uops.kernel
def shares(x):
    out, i = uops.output(x.shape, x.dtype), UOp.range("i", x.shape[0])
    return out[i].store(x[i].load() / x[i].load().reduce(Ops.ADD, i)).end(i)


def test_a_kernel_fuses_with_the_numpy_code_around_it(device):
    a, b = rng.integers(-5, 5, (2, 40, 40)).astype(float)
    got = on(device, lambda a, b: np.maximum(product(-a, b.T), 0), a, b)
    np.testing.assert_array_equal(got, np.maximum(-a @ b.T, 0))
    assert [kernel.name for kernel in nbtensor.last_run().kernels] == ["custom_1"]


def test_scans_computed_extents_and_several_outputs(device):
    x = rng.integers(-99, 99, (37, 37))
    running, below = on(device, scans_and_triangles, x)
    np.testing.assert_array_equal(running, np.maximum.accumulate(x, 1))
    np.testing.assert_array_equal(below, np.tril(x, -1).sum(1))


def test_a_loop_may_be_folded_and_then_stored_along():
    for x in (np.arange(1.0, 200), np.array([3.0])):
        np.testing.assert_array_equal(shares(x), x / x.sum())


def test_an_access_is_checked_unless_its_gate_is_shut(device):
    x = np.arange(1, 41)
    assert on(device, lambda x: shifted(x, by=3), x).tolist() == [0, 0, 0, *range(1, 38)]
    with pytest.raises(IndexError, match=r"shifted: .* axis 0, of length 40, in reading input 0, .* at \[0\]"):
        on(device, lambda x: shifted(x, gated=False), x)


def test_dividing_an_index_by_zero_does_no_harm():
    @uops.kernel
    def quotients(x):
        out, i = uops.output(x.shape, x.dtype), UOp.range("i", x.shape[0])
        return out[i].store(x[UOp.const(4) // i].load()).end(i)

    assert quotients(np.arange(10, 15)).tolist() == [10, 14, 12, 11, 11]


TEXT = {
    "cpu": ("fmul double {0}, {0}", "fsub double {0}, {1}", "fence seq_cst"),
    "opencl": ("{0} * {0}", "{0} - {1}", "mem_fence(CLK_GLOBAL_MEM_FENCE)"),
}


@uops.kernel
def with_text(x, language="cpu"):
    out, i = uops.output(x.shape, x.dtype), UOp.range("i", x.shape[0])
    squaring, subtracting, statement = TEXT[language]
    square = UOp(Ops.CUSTOM, x.dtype, [x[i].load() + 1], squaring)
    difference = UOp(Ops.CUSTOMI, x.dtype, [square, x[i].load() + 2], subtracting)
    return UOp.group([out[i].store(difference * 2), UOp(Ops.CUSTOM, arg=statement)]).end(i)


def test_target_text_reaches_the_device(device):
    x = np.arange(20.0)
    got = on(device, lambda x: with_text(x, language=device), x)
    np.testing.assert_array_equal(got, ((x + 1) ** 2 - (x + 2)) * 2)
    (kernel,) = nbtensor.last_run().kernels
    assert TEXT[device][2] in kernel.source
    assert "target_text(" in kernel.render("loops")


def test_text_in_the_wrong_language_is_refused_and_loses_nothing():
    kept = []

    def work(x):
        kept.append(x + 1)
        return with_text(x, language="opencl")

    with pytest.raises(uops.VerificationError, match="cpu refused the text in with_text, which must be LLVM IR"):
        nbtensor.jit(work)(np.arange(3.0))
    assert kept[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, out, i: out[i].store(x[i].load()), "leaves loops open: i"),
        (lambda x, out, i: out[i].store(x[i].load() + i).end(i), "mixes float64 and index"),
        (lambda x, out, i: out[i].store(i).end(i), "does not fit memory of float64"),
        (lambda x, out, i: out[i].store(x[i]).end(i), "needs a value to store"),
        (lambda x, out, i: out[i, i].store(x[i].load()).end(i), "an integer for each axis"),
        (lambda x, out, i: out[x[i].load()].store(x[i].load()).end(i), "an integer for each axis"),
        (lambda x, out, i: x[i].store(x[i].load()).end(i), "inputs are only read"),
        (lambda x, out, i: out[i].store(out[i].load()).end(i), "outputs are only written"),
        (lambda x, out, i: x[i].load().end(i), "needs effects"),
        (lambda x, out, i: out[i].store(x[i].load().math("system")).end(i), "is not a function of float64"),
        (lambda x, out, i: out[i].store(x[i].load().math("hypot")).end(i), "needs 2 sources"),
        (lambda x, out, i: out[i].store(x[i].load() << 1).end(i), "not defined for float64"),
        (lambda x, out, i: out[i].store(((i < 1) // (i < 0)).cast(x.dtype)).end(i), "not defined for bool"),
        (lambda x, out, i: out[i].store(x[i].load().contiguous()).end(i), "not something that a kernel"),
        (lambda x, out, i: out[i].store(UOp(Ops.CUSTOMI, x.dtype, [i], "{1}")).end(i), "stand for its sources"),
        (lambda x, out, i: out[i].store(x[i].load()).end(i, UOp.range("j", 0)), "at least one pass"),
        (lambda x, out, i: None, "return a UOp"),
    ],
)
def test_a_malformed_kernel_is_refused(body, message):
    @uops.kernel
    def malformed(x):
        return body(x, uops.output(x.shape, x.dtype), UOp.range("i", x.shape[0]))

    with pytest.raises(uops.VerificationError, match=message):
        malformed(np.ones(4))


@uops.rule(Ops.MATH)
def undo_exp(node):
    """The logarithm of an exponential is what went in."""
    inner = node.src[0]
    return inner.src[0] if (node.arg, inner.arg) == ("log", "exp") else None


@pytest.fixture
def use_rules():
    yield uops.use_rules
    uops.use_rules()


def test_a_rule_changes_what_runs_until_it_is_taken_away(use_rules):
    there_and_back, x = nbtensor.jit(lambda x: np.log(np.exp(x)) + 1), np.array([-1000.0, 0.0])
    with np.errstate(all="ignore"):
        before = [there_and_back(x).tolist() for _ in range(4)]
        use_rules(undo_exp)
        assert there_and_back(x).tolist() == [-999, 1]
        use_rules()
        assert there_and_back(x).tolist() == before[0] == [-np.inf, 1]


def test_a_rule_is_seen_firing(use_rules, tmp_path):
    use_rules(undo_exp)
    notebook.run("%%uop --quiet\ny = np.log(np.exp(x))\nz = y * 2\ndel y", "x = np.arange(5.0)")
    run = nbtensor.last_run()
    assert 3 in run.kernels[0].lines
    run.save(page := tmp_path / "run.html")
    assert "The logarithm of an exponential is what went in." in page.read_text()
    (firing,) = uops.rewrite(run.graph, undo_exp).firings
    assert (firing.rule, firing.before.arg, firing.after.op) == ("undo_exp", "log", Ops.BUFFER)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda node: 1 / 0, "ZeroDivisionError"),
        (lambda node: 1.0, "a UOp or None"),
        (lambda node: node.src[0].cast("f4"), "another type or shape"),
        (lambda node: UOp.buffer(9, node.size, node.dtype), "not something that a rule can add"),
        (lambda node: node.src[0].shrink([(2, 5)]), "reaches outside"),
    ],
)
def test_a_faulty_rule_is_left_out_and_marked_in_the_trace(use_rules, replacement, message):
    faulty = uops.rule(Ops.SQRT)(replacement)
    use_rules(faulty)
    with pytest.warns(RuntimeWarning, match=message):
        assert nbtensor.math.sqrt(np.array([1.0, 4, 9])).tolist() == [1, 2, 3]
    with pytest.warns(RuntimeWarning, match=message):
        rewriting = uops.rewrite(graph := nbtensor.last_run().graph, faulty)
    assert rewriting.graph is graph
    assert rewriting.firings[-1].after.op is Ops.REWRITE_ERROR
    assert message in repr(rewriting)


def test_rules_that_never_rest_are_stopped():
    swap = uops.rule(Ops.ADD)(lambda node: node.with_src(node.src[::-1]))
    with pytest.warns(RuntimeWarning, match="keep firing"):
        uops.rewrite(UOp.range("i", 4) + 1, swap)
