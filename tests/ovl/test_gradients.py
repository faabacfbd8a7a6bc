"""An operator's `@gradient` serves `nbtensor.grad` and TensorFlow."""

import subprocess
import sys

import numpy as np
import pytest

import nbtensor
from nbtensor import ovl
from nbtensor.ovl import stdops
from tests.gradients.differences import assert_holds_to_second_order

rng = np.random.default_rng(0)


def squaring():
    @ovl.operator()
    def square(x, gain=1.0):
        out, here = ovl.output_like(x), ovl.position_in(x.shape)
        out[here] = x[here] * x[here] * gain
        return out

    return square


square = squaring()


@ovl.gradient(square)
@ovl.operator()
def square_gradient(x, dy, gain=1.0):
    dx, here = ovl.output_like(x), ovl.position_in(x.shape)
    dx[here] = 2 * x[here] * dy[here] * gain
    return dx


def lazy_network(x, scale):
    left, _, right = stdops.split(stdops.concat(square(x, gain=0.5), x, x, concat_dim=1), split_dim=1, num_split=3)
    return stdops.sigmoid(left * scale) / stdops.tanh(right) - -left + x


def plain_network(xp, x, scale):
    return 1 / (1 + xp.exp(-0.5 * x * x * scale)) / xp.tanh(x) + 0.5 * x * x + x


X, SCALE = rng.uniform(1, 2, (30, 20)), np.array([0.7])


def test_grad_uses_the_operators_gradients(device):
    def slopes(network):
        return nbtensor.jit(nbtensor.grad(lambda x, s: network(x, s).sum(), (0, 1)), device=device)(X, SCALE)

    got = slopes(lambda x, scale: ovl.evaluate(lazy_network(x, scale))[0])
    for each, wanted in zip(got, slopes(lambda x, scale: plain_network(np, x, scale)), strict=True):
        np.testing.assert_allclose(each, wanted, rtol=1e-12)


def test_a_gradient_is_checked_when_its_operator_is_called():
    wrong, declining = squaring(), squaring()
    ovl.gradient(wrong)(lambda x, dy, gain: stdops.concat(x, dy, concat_dim=0))
    with pytest.raises(TypeError, match=r"must give \[float64\[3\]\]"):
        wrong(np.ones(3))
    with pytest.raises(ValueError, match="has a gradient already"):
        ovl.gradient(wrong)(square_gradient)
    with pytest.raises(TypeError, match="takes an operator"):
        ovl.gradient(np.sin)
    ovl.gradient(declining)(lambda x, dy, gain: None)
    assert ovl.evaluate(declining(np.full(1, 3.0)))[0] == 9
    with pytest.raises(Exception, match="square"):
        nbtensor.grad(lambda x: ovl.evaluate(declining(x))[0].sum())(np.ones(3))


def weighting(total):
    """All rows share the weights. `total` gives their gradient from the terms, in one way or another."""

    @ovl.operator()
    def weighted(x, w):
        y, (row, column) = ovl.output_like(x), ovl.position_in(x.shape)
        y[row, column] = x[row, column] * w[column]
        return y

    ovl.gradient(weighted)(lambda x, w, dy: (weighted(dy, w), total(x, dy)))
    return weighted


TOTALS = {
    "operators": lambda x, dy: stdops.sum(stdops.mul(x, dy), axis=0),
    "evaluated outputs": lambda x, dy: ovl.evaluate(stdops.mul(x, dy), "cpp")[0].sum(axis=0),
    "evaluated inputs": lambda x, dy: np.einsum("ij,ij->j", *ovl.evaluate([x, dy])),
}


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("name", TOTALS)
def test_the_gradient_of_a_shared_input_is_a_sum_to_second_order(name):
    weighted, x = weighting(TOTALS[name]), X[:3, :2]
    assert np.array_equal(ovl.evaluate(weighted(x, x[0]))[0], x * x[0])
    assert_holds_to_second_order(lambda x: np.sin(ovl.evaluate(weighted(x, x[0] ** 2))[0]).sum(), x)


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (1, False), ((-1, 0), True)])
def test_sums_along_axes(axis, keepdims):
    terms = rng.integers(-9, 9, (3, 300, 2)).astype(float)
    wanted = terms.sum(axis, keepdims=keepdims)

    def squares(terms):
        (total,) = ovl.evaluate(stdops.sum(terms, axis, keepdims))
        return (total * total).sum(), total

    slope, total = nbtensor.grad(squares, has_aux=True)(terms)
    np.testing.assert_array_equal(total, wanted, strict=True)
    assert (slope == 2 * terms.sum(axis, keepdims=True)).all()


def check_tensorflow():
    import tensorflow as tf

    def slopes(network, x, scale):
        with tf.GradientTape() as tape:
            tape.watch(scale)
            y = network(x, scale)
            assert y.shape == X.shape
            loss = tf.reduce_sum(y * y)
        return y, *tape.gradient(loss, [x, scale])

    def with_operators(x, scale):
        return slopes(lambda *given: ovl.as_tensorflow(lazy_network(*given)), x, scale)

    x, scale = tf.Variable(X), tf.constant(SCALE)
    wanted = slopes(lambda *given: plain_network(tf, *given), x, scale)
    for function in (with_operators, tf.function(with_operators)):
        for got, want in zip(function(x, scale), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-12)

    def of_shared_input(weighted):
        return tf.function(lambda w: slopes(lambda x, w: ovl.as_tensorflow(weighted(x, w)), x, w)[2])(tf.constant(X[0]))

    for total in TOTALS.values():
        np.testing.assert_allclose(of_shared_input(weighting(total)), (2 * X * X * X[0]).sum(axis=0), rtol=1e-12)

    both = ovl.as_tensorflow(stdops.split(np.arange(4), split_dim=0, num_split=2))
    assert [each.numpy().tolist() for each in both] == [[0, 1], [2, 3]]
    with pytest.raises(LookupError, match="square has no gradient"):
        slopes(lambda x, _: ovl.as_tensorflow(squaring()(x)), x, scale)
    with pytest.raises(TypeError, match="use as_tensorflow"):
        ovl.evaluate(square(x))
    with pytest.raises(TypeError, match="shape"):
        tf.function(lambda x: square(x), autograph=False).get_concrete_function(tf.TensorSpec([None]))


def test_tensorflow_runs_operators_and_their_gradients_eagerly_and_in_a_graph():
    """In a process of its own, because TensorFlow starts threads and stays loaded."""
    code = "from tests.ovl.test_gradients import check_tensorflow; check_tensorflow()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "AutoGraph" not in done.stderr
