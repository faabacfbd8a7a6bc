"""The gradient of every differentiable operation agrees with finite differences."""

import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import nbtensor
import nbtensor.math
from nbtensor.table.real_numbers import REAL
from tests.gradients.differences import assert_gradient_holds, differences

rng = np.random.default_rng(0)
X = rng.uniform(0.1, 0.9, (4, 6))
WEIGHTS = rng.uniform(0.5, 1.5, 5000)
MATRIX, ROWS = rng.normal(size=(6, 7)), np.array([3, 0, 0, -1, 2])
ON_FLOATS = [ufunc for ufunc in REAL if {"d->d", "dd->d", "d->dd", "dd->dd", "d->di"} & set(ufunc.types)]
SPECIAL = [scipy.special.erf, scipy.special.erfc, scipy.special.expit, scipy.special.ndtr]


def weighted(result):
    """One number in which each element counts differently."""
    return (result.ravel() * WEIGHTS[: result.size]).sum()


def of_ufunc(ufunc):
    def function(x):
        results = ufunc(*(x + (ufunc is np.arccosh), x[::-1] - 0.04)[: ufunc.nin])
        return weighted(results[0] + 2 * results[1] if ufunc.nout > 1 else results)

    return function


@pytest.mark.parametrize("ufunc", ON_FLOATS + SPECIAL, ids=lambda ufunc: ufunc.__name__)
def test_ufunc(ufunc):
    assert_gradient_holds(of_ufunc(ufunc), X)


def test_all_ufuncs_on_opencl():
    functions = [of_ufunc(ufunc) for ufunc in ON_FLOATS + SPECIAL]
    assert_gradient_holds(lambda x: sum([function(x) for function in functions]), X[:2, :1], "opencl")


def pasted(x):
    y = np.zeros((6, 8))
    y[1:5, 1:7] = x
    y[0] = x[0, 0]
    y[::2, ::3] *= x[:3, :3]
    y[y > 0.7] = 0.3
    return y


def masked(x):
    y = x * 2
    y[x > 0.5] = np.exp(x[x > 0.5])
    y[x[:, 0] > 0.3] *= x[0]
    return y * x[x < 0.4].mean()


def updated(x):
    y = np.empty_like(x)
    np.multiply(x, x, out=y)
    y[1:] += y[:-1]
    row = y[2]
    row *= x[0]
    first = y[0, 0]
    y[0, 0] = 5
    np.exp(x, out=y, where=x > 0.6)
    return y * first


OPERATIONS = {
    "broadcast": lambda x: x[:, None] * x[0] / x[:, :1],
    "constant powers": lambda x: x**3 + x**-1.5 + x**0 + x**0.3 + 2**x + (x - 1) ** 2 + (x - 1) ** 70,
    "views": lambda x: x.T[::-1, 1:].reshape(3, 6)[:, ::2] + x.diagonal()[:3],
    "overlapping windows": lambda x: sliding_window_view(x, (2, 3)) ** 2,
    "long overlapping windows": lambda x: sliding_window_view(np.tile(x.ravel(), 3), 35) ** 2,
    "sums": lambda x: x.sum(0) * x.mean() + x.var(0, ddof=1) + x.std(1)[0] + np.average(x, 0, x[:, 0]),
    "extremes": lambda x: x.max(0) * x.min() + np.ptp(x, 0) + np.clip(x[0], 0.3, x[1]),
    "products": lambda x: x.prod(0) + (x + 0.5).prod() + (x - X * (X > 0.8)).prod(1)[:, None],
    "running sums": lambda x: x.cumsum(1) * x.cumsum().reshape(4, 6),
    "running products": lambda x: x.cumprod(0) + (x - X * (X > 0.8)).cumprod(1),
    "running extremes": lambda x: np.maximum.accumulate(x, 1) * np.minimum.accumulate(x, 0),
    "norms": lambda x: np.linalg.norm(x, axis=0) + np.linalg.norm(x, 3, axis=0) + np.linalg.norm(x),
    "matrix products": lambda x: np.tanh(x @ MATRIX) @ MATRIX.T @ x.T + x @ x[0],
    "einsum": lambda x: np.einsum("ij,kj,kl->il", x, x, x) + np.trace(x[:, :4]) + np.outer(x[:, 0], x[1]),
    "joining": lambda x: np.concatenate([x, np.stack([x[0], x[1] ** 2])]) * np.roll(x, 2).sum(0),
    "padding": lambda x: np.pad(x, 1) * np.pad(x, 1, "reflect") + np.pad(x, 1, "edge"),
    "repeating": lambda x: np.tile(x, 2) * np.repeat(np.triu(x), 2, 1),
    "arrays of arrays": lambda x: np.array([np.asarray(x)[0, 0] * x[1, 1], 2.0, x.sum()]) * np.full(3, x[2, 2]),
    "gathering": lambda x: x[ROWS] * x[ROWS, ROWS][:, None] + np.take(x, [1, 1, 0, 2, 2, 2], 1)[0],
    "gathering by value": lambda x: np.take_along_axis(x, x.argmax(1, keepdims=True), 1),
    "writes": pasted,
    "masks": masked,
    "filters": lambda x: np.convolve(x[0], x[1, :3], "same") + np.gradient(x)[1] + np.logaddexp.accumulate(x, 1),
    "writes in place": updated,
    "unused NaNs": lambda x: np.where(x > 0.5, (x - 0.5) * np.log(x - 0.5) + np.sqrt(x - 0.5), x),
    "skipped NaNs": lambda x: np.nanmean((x * np.where(X > 0.7, np.nan, 1)) ** 2, 1) + np.nanmax(x),
    "complex numbers": lambda x: abs(np.exp(1j * x).sum(0) / (x[0] + 2j)) + np.angle(np.sqrt(x[1] - 1j * x[2])),
    "others": lambda x: np.sinc(x) + np.polyval(x[0], x) + np.ldexp(x, 3) + np.diff(x).sum() + np.trapezoid(x[0]),
    "maths dialect": lambda x: nbtensor.math.fma(x, nbtensor.math.rsqrt(x), nbtensor.math.erf(x, fastmath="nnan")),
}
ON_OPENCL = ("overlapping windows", "extremes", "running products", "matrix products", "gathering", "writes")


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("name", "on"), [*((n, "cpu") for n in OPERATIONS), *((n, "opencl") for n in ON_OPENCL)])
def test_operation(name, on):
    operation = OPERATIONS[name]
    assert_gradient_holds(lambda x: weighted(operation(x)), X, on)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "name", ["constant powers", "products", "running products", "matrix products", "gathering", "unused NaNs", "writes"]
)
def test_second_derivative(name):
    operation = OPERATIONS[name]
    first = nbtensor.grad(lambda x: weighted(operation(x) ** 2))
    second = nbtensor.grad(lambda x: weighted(first(x)))(X)
    np.testing.assert_allclose(second, differences(lambda x: weighted(first(x)), X), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 1e-2), ("f4", 1e-5)])
def test_a_gradient_has_its_arguments_dtype(dtype, tolerance):
    def function(x):
        return np.where(x > 0.5, np.sin(x), x * x).max(0).sum() + x.mean()

    x = X.astype(dtype)
    gradient = nbtensor.grad(function)(x)
    assert gradient.dtype == dtype
    np.testing.assert_allclose(gradient, differences(function, x), rtol=tolerance)


def test_ties_share_the_gradient():
    assert nbtensor.grad(np.max)(np.array([2.0, 1, 2])).tolist() == [0.5, 0, 0.5]
    assert nbtensor.grad(lambda x: np.maximum(x, 0) + abs(x))(0.0) == 0.5
