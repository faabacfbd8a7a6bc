"""A `jit` call that skips its Python still does what the plain function would, whatever has changed since the last."""

import collections
import functools
import gc
import math
import types
import warnings
import weakref

import numpy as np
import pytest

import nbtensor
from nbtensor.capture.hooks import Hooks
from tests.notebook import assert_close

SCALE, WEIGHTS, OPTIONS, LOG = 2.0, np.arange(8.0), {"by": [1.0]}, []
CONFIG = types.SimpleNamespace(gain=3.0)


def ramp(start=1.0):
    return np.arange(start, start + 8)


@pytest.fixture
def recorded(monkeypatch):
    """Counts the operations that go through the recorder."""
    calls, apply = [], Hooks.apply
    monkeypatch.setattr(Hooks, "apply", lambda *args: calls.append(None) or apply(*args))
    return calls


def warm(function, *args, **kwargs):
    fast = nbtensor.jit(function)
    for _ in range(3):
        fast(*args, **kwargs)
    return fast


def helper(v, by=1.0, *, more=0.0):
    return v * by + more


def reads_everything(x):
    return helper(x) * SCALE + WEIGHTS * OPTIONS["by"][0] + np.abs(x) * CONFIG.gain + abs(x)


@pytest.mark.parametrize(
    "function",
    [
        reads_everything,
        lambda x: np.sqrt(np.mean((x - 1) ** 2)) / len(x),
        lambda x: (x[1:] - x[:-1], x, 2, (x * np.float32(math.pi),)),
        lambda x: x.reshape(2, 4).T * 2,
        lambda x: {"z": [(x - x.max()) / (x.min() + 0.5)]},
    ],
)
def test_a_repeated_call_records_nothing_and_reads_new_values(function, recorded):
    fast = warm(function, ramp())
    recorded.clear()
    x = ramp(-3.0) ** 3
    np.testing.assert_equal(fast(x), function(x))
    assert not recorded
    assert nbtensor.last_run().kernels[0].lines


@pytest.mark.parametrize(
    ("holder", "name", "value"),
    [
        (globals(), "SCALE", -0.5),
        (globals(), "WEIGHTS", np.ones(1)),
        (globals(), "WEIGHTS", np.arange(8.0)[::-1]),
        (globals(), "helper", lambda v: v - 1),
        (globals(), "abs", np.negative),
        (OPTIONS, "by", [7.0]),
        (CONFIG, "gain", 4),
        (np, "abs", np.square),
        (helper, "__defaults__", (5.0,)),
        (helper, "__kwdefaults__", {"more": 9.0}),
        (helper, "__code__", (lambda v, by, *, more: v - by).__code__),
    ],
)
def test_a_change_in_the_surroundings_is_seen(monkeypatch, holder, name, value):
    fast, before = warm(reads_everything, ramp()), reads_everything(ramp())
    (monkeypatch.setitem if type(holder) is dict else monkeypatch.setattr)(holder, name, value)
    assert not np.array_equal(reads_everything(ramp()), before)
    assert_close(fast(ramp()), reads_everything(ramp()))


def test_a_change_in_a_closure_or_an_object_is_seen():
    class Model:
        gain = 2.0

        def __init__(self, bias):
            self.bias = bias

        @nbtensor.jit
        def __call__(self, x):
            return x * self.gain + self.bias + shift

    shift = 0.0
    for bias, Model.gain, shift in [(ramp(), 2.0, 0.0)] * 3 + [(ramp(5), 2.0, 0.0), (1.0, 3.0, 0.0), (1.0, 3.0, 1.0)]:
        assert_close(Model(bias)(ramp()), ramp() * Model.gain + bias + shift)


@pytest.mark.parametrize("number", [-0.0, 0, False, np.float32(0), 1j, ramp()])
def test_numbers_that_compare_equal_are_told_apart(number):
    x = np.arange(8, dtype=np.int8)
    got, want = warm(lambda x, k: x * k, x, 0.0)(x, number), x * number
    assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_floats_that_keep_changing_need_no_recording(recorded):
    def step(x, t, *, dt):
        x += np.maximum(x * 2.0 * math.cos(t), t) * (dt / 2)

    fast, ours, theirs = nbtensor.jit(step), ramp(), ramp()
    for number, t in enumerate([2.0, 2.0, 2.0, 1.0, 2.0, 3.0, 0.0, -4.0]):
        recorded.clear()
        fast(ours, t, dt=np.float64(number + 1))
        step(theirs, t, dt=np.float64(number + 1))
    assert np.array_equal(ours, theirs)
    assert not recorded


@pytest.mark.parametrize(
    "function",
    [lambda x, k: x * k if k > 2 else -x, lambda x, k: x**k, lambda x, k: x * k**0.5, lambda x, k: x.astype("f4") * k],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_float_that_decides_more_than_a_value_is_heeded(function):
    fast = nbtensor.jit(function)
    for k in (0.3, 0.7, 1.1, 2.0, 4.0, -1.0, 1e300, math.nan):
        assert_close(fast(ramp(), k), function(ramp(), k))


def test_arguments_that_come_to_share_memory():
    def add_into(target, source):
        target += source[::-1]
        return target * 1

    for choose in (lambda a: (a, a), lambda a: (a, a[::1]), lambda a: (a, a + 1)):
        for fast in (
            warm(add_into, ramp(), ramp()),
            warm(add_into, *choose(ramp())),
            warm(add_into, ramp(), ramp()[:]),
        ):
            ours, theirs = ramp(), ramp()
            assert_close(fast(*choose(ours)), add_into(*choose(theirs)))
            assert_close(ours, theirs)
    same = ramp()
    assert_close(warm(lambda a, b: a - b, same, same)(ramp(3), ramp()), np.full(8, 2.0))
    same.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fast(same, ramp()[:])


def logs(x):
    LOG.append(1)
    return x * 2


def counts(x):
    global SCALE
    SCALE += 1
    return x * SCALE


def test_side_effects_happen_on_every_call(monkeypatch, capsys):
    monkeypatch.setitem(globals(), "LOG", [])
    monkeypatch.setitem(globals(), "SCALE", 0)
    warm(logs, ramp())
    assert_close(warm(counts, ramp())(ramp()), ramp() * 4)
    warm(lambda x: print(end=".") or x * 2, ramp())
    steps = iter(range(9))
    warm(lambda x: [x * n for n, _ in zip(steps, [0], strict=False)], ramp())
    assert (LOG, capsys.readouterr().out, next(steps)) == ([1] * 3, "...", 6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 1.0 if x.sum() > 0 else -1.0,
        lambda x: max(x.sum(), 0.0),
        lambda x: "abcdefgh"[x.argmax()],
        lambda x: (x.sum(),) > (0,),
        lambda x: int(x.sum()),
        lambda x: x * x[0],
        lambda x: x ** x.max(),
        lambda x: np.linspace(0, x.sum(), 3),
        lambda x: x * [x.sum()],
        lambda x: [v * 2 for v in x],
    ],
)
def test_what_depends_on_values_is_worked_out_again(function):
    np.testing.assert_equal(warm(function, ramp())(-ramp()), function(-ramp()))


def test_faults_are_reported_as_without_the_shortcut():
    root = warm(lambda x: math.sqrt(x.sum()), ramp())
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        root(-ramp())
    inverse = warm(lambda x: 1 / x, ramp())
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        inverse(ramp(0.0))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        inverse(ramp(0.0))
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        inverse(ramp(0.0))


def test_no_argument_is_kept_alive():
    Pair = collections.namedtuple("Pair", "a b")
    x = ramp()
    arguments = [(types.SimpleNamespace(a=x), lambda v, x=x: v + x), (Pair(x, x), functools.partial(np.add, x))]
    fast, watch = nbtensor.jit(lambda holder, change: change(holder.a * 2)), weakref.ref(x)
    gc.disable()
    try:
        results = [fast(*each) for each in arguments * 3]
        del x, arguments
        assert watch() is None
    finally:
        gc.enable()
    assert_close(np.array(results), np.array([ramp() * 3] * 6))


def test_a_gradient_step_whose_loss_has_local_variables_records_nothing(recorded):
    def loss(layers, x):
        for weights, bias in layers:
            x = np.tanh(x * weights + bias)
        return x.sum()

    def step(layers, x):
        return nbtensor.value_and_grad(loss)(layers, x)

    fast = warm(step, [(ramp(), ramp())], ramp())
    recorded.clear()
    weights, bias, x = ramp() / 9, ramp(-4.0) / 5, ramp(2.0) / 7
    value, [(by_weights, by_bias)] = fast([(weights, bias)], x)
    assert not recorded
    assert value == pytest.approx(loss([(weights, bias)], x))
    np.testing.assert_allclose(by_bias, 1 / np.cosh(x * weights + bias) ** 2)
    np.testing.assert_allclose(by_weights, x * by_bias)
