"""An operator's `@gradient` serves `nbtensor.grad` and TensorFlow."""

import subprocess
import sys

import numpy as np
import pytest

import nbtensor
from nbtensor import ovl
from nbtensor.ovl import stdops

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
