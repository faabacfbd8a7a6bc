"""What `grad` makes of a function: its arguments, its Python, and work that does not compile."""

import collections
import copy
import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import scipy.optimize

import nbtensor
from nbtensor import FallbackError, detach, grad, ovl, value_and_grad
from tests.gradients.differences import assert_gradient_holds
from tests.notebook import run

X = np.array([0.3, -1.2, 0.7, 2.0])


def squares(x):
    return (x * x).sum()


def test_numbers_give_numbers_and_nest():
    value, slope = value_and_grad(np.sin)(1)
    assert (type(value), type(slope)) == (np.float64, np.float64)
    assert (value, slope) == pytest.approx((math.sin(1), math.cos(1)))
    assert grad(grad(grad(lambda x: x**4)))(2.0) == 48


def test_an_inner_gradient_does_not_take_an_outer_variable_for_its_own():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(3.0) == 1
    assert grad(lambda x: sum(grad(lambda y: x * y * y)(x) for _ in "ab"))(3.0) == 24


def test_argnums_choose_among_the_arguments():
    def function(a, b, scale, *, shift):
        return (a * a * b).sum() * scale + shift

    assert np.array_equal(grad(function)(X, X, 2, shift=1), 4 * X * X)
    for_b, for_scale = grad(function, (1, -1))(X, X, 2.0, shift=1)
    assert np.array_equal(for_b, 2 * X * X)
    assert for_scale == pytest.approx((X**3).sum())


def test_a_gradient_has_the_form_of_its_argument():
    class Layer(NamedTuple):
        weights: np.ndarray
        bias: float

    parameters = {"layers": [Layer(X, 2.0)], "unused": np.ones(2, "f4"), "none": None, "empty": np.ones(0)}
    found = grad(lambda p: squares(p["layers"][0].weights) * p["layers"][0].bias)(parameters)
    assert np.array_equal(found["layers"][0].weights, 4 * X)
    assert found["layers"][0].bias == pytest.approx(squares(X))
    assert (found["unused"].tolist(), found["unused"].dtype) == ([0, 0], "f4")
    assert (found["none"], found["empty"].shape) == (None, (0,))


def test_the_standard_kinds_of_dict_keep_their_kind():
    found = grad(lambda p: squares(p["w"]) + p["missing"])(collections.defaultdict(float, w=X))
    assert (type(found), found["w"].tolist()) == (collections.defaultdict, (2 * X).tolist())
    assert type(grad(lambda p: squares(p["w"]))(collections.OrderedDict(w=X))) is collections.OrderedDict


@pytest.mark.parametrize("x", [X[::-1], X.astype(">f8"), np.broadcast_to(X, (2, 4)), np.outer(X, X + 1).T])
def test_any_layout_serves(x):
    assert np.array_equal(grad(squares)(x), 2 * x)


def test_detach_stops_the_gradient_and_keeps_the_value():
    value, gradient = value_and_grad(lambda x: (x * np.sort(detach(x))).sum())(X)
    assert value == pytest.approx((X * np.sort(X)).sum())
    assert np.array_equal(gradient, np.sort(X))
    assert detach(X) is X


def unpacking(v):
    a, b, *rest = v
    return (1 - a) ** 2 + 100 * (b - a**2) ** 2 + max(rest) + sum(each * each for each in v)


def branching(x):
    while np.linalg.norm(x) > 0.1:
        x = x * 0.6 if x.sum() > 0.5 else np.sin(x) / 2
    assert isinstance(x, np.ndarray)
    assert isinstance(x.sum(), float)
    return x[int(x.argmax())] * len(x) + len(f"{x[0]:.0f} {x.shape}"[-4:])


def long_loop(x):
    total = best = 0.0
    for step in range(300):
        x = x + 0.01 * np.sin(np.roll(x, 1) + step)
        total += x[0]
        best = total if step == 5 else best
    return total + best


def changing_constants(x):
    total, scale = 0, np.random.default_rng(0).random(4)
    for step in range(3):
        total = total + (x * scale).sum() ** 2
        scale[step] = 7
        np.random.default_rng(step).shuffle(scale)
    return total


def by_way_of_integers(x):
    chosen = np.zeros(4)
    chosen[np.argsort(x)[:2]] = 1
    chosen[3] = x[0]
    return (copy.deepcopy(x)[np.argsort(x)] * chosen).sum() + np.floor(x + 0.5).sum() + x[np.nonzero(x > 0)].sum()


def overwriting_the_argument(x):
    x *= x
    return x.sum()


def writing_through_flat(x):
    gram = np.outer(X, X) * 2
    before = x @ gram @ x
    gram.flat[::5] += 100
    gram += 1
    return before + x @ gram @ x


def drawing_in_place(x):
    rows, noise, rng = np.outer(X, X + 1) * 2, np.empty(4), np.random.default_rng(0)
    rng.shuffle(rows)
    np.random.RandomState(1).shuffle(rows)
    rng.random(out=noise)
    noise += x
    return (rows @ x) @ noise


def slicing_at_a_computed_bound(x):
    return (x[np.argmin(x) :] ** 2).sum() + x[: (x > 0).sum()].prod()


class Lease:
    def __init__(self):
        ELSEWHERE[:] = 2

    def __del__(self):
        ELSEWHERE[:] = 0


def finalising_on_return(x):
    _lease = Lease()
    return (x * ELSEWHERE).sum()


def finalising_on_the_way(x):
    lease = Lease()
    scaled = x * ELSEWHERE
    del lease
    return scaled.sum()


@pytest.mark.parametrize(
    "function",
    [
        *(unpacking, branching, long_loop, changing_constants, by_way_of_integers, overwriting_the_argument),
        *(writing_through_flat, drawing_in_place, slicing_at_a_computed_bound),
        *(finalising_on_return, finalising_on_the_way),
    ],
)
def test_ordinary_python_is_differentiated(function):
    x = X.copy()
    assert_gradient_holds(function, x, strict=function in (unpacking, branching, long_loop))
    assert np.array_equal(x, X)


def test_a_long_loop_shares_its_kernels():
    grad(long_loop)(X)
    assert len(nbtensor.last_run().kernels) < 40


def test_a_function_needs_no_source():
    function = eval("lambda x: np.log(np.exp(X * x).sum()) + nbtensor.math.erf(x).mean() + (X @ x) ** 2")
    assert_gradient_holds(function, X)


def test_arrays_that_outlive_the_function_keep_their_values(capsys):
    log = []

    def function(x):
        log.append(np.exp(x))
        print(x.max())
        return log[-1].sum()

    grad(function)(X)
    assert capsys.readouterr().out == "2.0\n"
    np.testing.assert_allclose(log[0] + 1, np.exp(X) + 1)


def writes_elsewhere(x):
    ELSEWHERE[0] = x[0]


def sorts_in_place(x):
    y = x * 2
    y.sort()


ELSEWHERE = np.zeros(4)


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (lambda x: np.sort(x)[0], 0),
        (lambda x: np.fft.fft(x).real[0], 0),
        (lambda x: math.exp(x[0]), 0),
        (lambda x: x.sum().item(), 0),
        (lambda x: sum(np.median(x) for _ in "a"), 0),
        (lambda x: scipy.optimize.rosen(x), 0),
        (lambda x: pickle.loads(pickle.dumps(x)).sum(), 0),
        (writes_elsewhere, 1),
        (sorts_in_place, 2),
    ],
)
def test_a_fallback_on_the_path_is_an_error_that_names_its_line(function, line):
    with pytest.raises(FallbackError, match=f"^line {function.__code__.co_firstlineno + line} of "):
        grad(function)(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(np.sin)(X), TypeError, "one real number"),
        (lambda: grad(lambda x: (x.sum(), 1))(X), TypeError, "gave a tuple"),
        (lambda: grad(squares)(np.arange(3)), TypeError, "floats, not int64"),
        (lambda: grad(squares)(np.ma.array(X, mask=X < 0)), TypeError, "not a MaskedArray"),
        (lambda: grad(squares)(collections.Counter(a=1.0)), TypeError, "Counter cannot be taken apart"),
        (lambda: grad(lambda x: np.random.default_rng(0).shuffle(x))(X), FallbackError, "`shuffle` would run in NumPy"),
        (lambda: grad(squares, 1)(X), TypeError, "argnums is 1"),
        (lambda: grad(squares(X)), TypeError, "takes a function"),
        (lambda: grad(lambda x: (x + np.ones(3)).sum())(X), ValueError, "could not be broadcast"),
        (lambda: grad(lambda x: x[[0, 4]].sum())(X), IndexError, "out of bounds"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_gradient_drives_scipys_optimiser_and_pickles():
    function = pickle.loads(pickle.dumps(value_and_grad(squares)))
    assert abs(scipy.optimize.minimize(function, X, jac=True).x).max() < 1e-6


def test_in_a_cell_the_gradient_fuses_with_the_update(device):
    setup = "import nbtensor\nw = rng.random(100)\nbefore = w.copy()\ndef loss(w): return np.sin(w).sum()"
    outcome = run(f"%%uop --quiet --strict --device {device}\nw -= 0.1 * nbtensor.grad(loss)(w)", setup)
    assert outcome.error is None
    np.testing.assert_allclose(outcome.names["w"], outcome.names["before"] - 0.1 * np.cos(outcome.names["before"]))
    assert len(nbtensor.last_run().kernels) == 1


def test_an_operator_is_differentiated_by_its_own_gradient(device):
    @ovl.operator()
    def row_sums_of_cubes(x):
        out, row = ovl.output([x.shape[0]], x.dtype), ovl.position_in(x.shape[0])[0]
        total = ovl.variable(0, x.dtype)
        for column in ovl.arange(x.shape[1]):
            total <<= total + x[row, column] * x[row, column] * x[row, column]
        out[row] = total
        return out

    def function(x):
        return np.sin(ovl.evaluate([row_sums_of_cubes(x * 0.5)])[0]).sum()

    with pytest.raises(FallbackError, match=f"line {function.__code__.co_firstlineno + 1} .* has no @gradient"):
        grad(function)(np.outer(X, X))

    @ovl.gradient(row_sums_of_cubes)
    @ovl.operator()
    def slopes(x, incoming):
        out, at = ovl.output_like(x), ovl.position_in(x.shape)
        out[at] = 3 * x[at] * x[at] * incoming[at[0]]
        return out

    assert_gradient_holds(function, np.outer(X, X), device)
