"""What likelihoods are made of. Each case is held to the plain function's differences, to second order."""

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.linalg as sl
from scipy import special, stats

from nbtensor import FallbackError, grad, hessian, value_and_grad
from nbtensor.gradients.library.distributions import CONTINUOUS, DISCRETE, TAILS
from nbtensor.gradients.tape import Tape
from tests.gradients.differences import assert_holds_to_second_order

pytestmark = pytest.mark.usefixtures("uncompiled")

rng = np.random.default_rng(0)
X, WEIGHTS = rng.uniform(0.1, 0.9, (3, 3)), rng.uniform(0.5, 1.5, 100)
EYE, GROUPS = np.eye(3), np.array([2, 0, 2, -1])


def weighted(*results):
    return sum([np.sin(np.ravel(each) * WEIGHTS[: np.size(each)]).sum() for each in results])


def at_zero(x):
    """Each of these has a special case there."""
    z = 1 + 1j * x[0]
    return (
        np.sinc(x) + np.logaddexp(x, 0) + np.hypot(x, 1) + abs(x) ** 2 + np.linalg.norm(x) ** 2 + (x + 2) ** x,
        special.expit(x) + special.log_expit(x) + special.log_ndtr(x) + special.expit(x - 800),
        special.xlogy(x, x + 2) + special.xlog1py(x, x) + special.logit(x + 0.5),
        (np.log(z) + np.sqrt(z) + np.exp(z)).imag + x[1] ** np.arange(3) + abs(z - 1) ** 2,
    )


def scattered(x):
    sums, written = np.zeros((3, 3)), x * x
    np.add.at(sums, GROUPS, x[GROUPS] ** 2)
    np.subtract.at(sums, ([0, 0], [1, 1]), x[0, 0])
    written[GROUPS, [0, 1, 0, 2]] = np.exp(x.ravel()[:4])
    written[:, [0, 0]] += x[:, 1:]
    return sums, written, np.bincount([1, 4, 1], x[0] * x[1], minlength=6)


def triangles(x):
    factor = sl.cho_factor(x + 3 * EYE)
    return (
        sl.cho_solve(factor, x[0]) + sl.solve_triangular(x + EYE, x[1], "T", lower=True),
        np.linalg.cholesky(x + 3 * EYE) + sl.cholesky(x @ x.T + EYE) + sl.solve_triangular(x + EYE, x),
    )


def stacks(x):
    stack = np.stack([x, x.T * x]) + 3 * EYE
    return np.linalg.solve(stack, x) + np.linalg.cholesky(stack) + np.linalg.inv(stack), np.linalg.slogdet(stack)[1]


CASES = {
    "gamma": lambda x: (special.gammaln(x * 20) / 9 + special.digamma(x + 1), special.betaln(x[0] * 40, x[1])),
    "tails": lambda x: (special.log_ndtr(x * 9 - 4), special.log_ndtr(x - 20.5) / 20),
    "sums of exponentials": lambda x: (
        special.logsumexp(np.where(EYE, -np.inf, x), axis=1) + special.logsumexp(x, 0, x * (1 - EYE)),
        special.softmax(x, axis=0) + special.log_softmax(x) + special.logsumexp(x),
    ),
    "scatter": scattered,
    "interp": lambda x: [np.interp(x.ravel() * 3, np.cumsum(x[0]) + 0.4, x[1] ** 2, right=x[2, 2])],
    "general matrices": lambda x: (
        np.linalg.solve(x + EYE, x[0]) + np.linalg.slogdet(x - 2 * EYE).logabsdet + np.linalg.det(x),
        np.linalg.inv(x + EYE) + sl.solve(x + 3 * EYE, x, assume_a="pos"),
    ),
    "triangles": triangles,
    "stacks": stacks,
    "eigenvalues": lambda x: (np.linalg.eigvalsh(x, "U"), np.linalg.eigh(x + np.diag([0, 2, 4])).eigenvectors ** 2),
    "several variables": lambda x: [stats.multivariate_normal.logpdf(x[:2], x[2], x @ x.T + EYE)],
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    assert_holds_to_second_order(lambda x: weighted(*CASES[name](x)), X)


def test_special_points():
    assert_holds_to_second_order(lambda x: weighted(*at_zero(x)), 0 * X[:2])


@pytest.mark.parametrize(
    ("function", "x", "slope", "curvature"),
    [
        (np.sinc, 0.0, 0, -(np.pi**2) / 3),
        (np.sinc, 1e-9, -1e-9 * np.pi**2 / 3, -(np.pi**2) / 3),
        (lambda y: special.xlogy(0, y), 0.0, 0, 0),
        (lambda mean: stats.poisson.logpmf(0, mean), 0.0, -1, 0),
        (lambda p: stats.binom.logpmf(0, 4, p), 0.0, -4, -4),
        (lambda p: stats.nbinom.logpmf(0, 3, p), 1.0, 3, -3),
        (lambda a: special.betaln(a, 1), 1.0, -1, 1),
        (lambda x: special.logsumexp([x, 0.0, -np.inf]), 0.0, 0.5, 0.25),
    ],
)
def test_edges_and_ties(function, x, slope, curvature):
    assert (grad(function)(x), grad(grad(function))(x)) == pytest.approx((slope, curvature), rel=1e-13, abs=0)


def test_cancelling_terms_keep_their_digits():
    assert value_and_grad(special.betaln)(1e12, 2.5) == pytest.approx(
        (float(mpmath.log(mpmath.beta(1e12, 2.5))), -2.5e-12), rel=1e-11, abs=0
    )
    assert grad(special.log_ndtr)(-1e5) == pytest.approx(1e5 + 1e-5, rel=1e-14)


def shapes_of(name, p):
    """Valid ones, made of two numbers between 0 and 1."""
    usual = [p[0] + 1, p[1] + 2][: getattr(stats, name).numargs]
    own = {"truncnorm": [-p[0], p[1] + 2], "binom": [5, p[0]], "nbinom": [p[1] + 2, p[0]], "betabinom": [5, *usual[:2]]}
    return (own | dict.fromkeys(("bernoulli", "geom"), p[:1])).get(name, usual)


@pytest.mark.parametrize("names", np.array_split([*CONTINUOUS, *DISCRETE], 4), ids=" ".join)
def test_distributions(names):
    def logarithms(p, x):
        return [
            getattr(stats, name).logpmf(x, *shapes_of(name, p))
            if name in DISCRETE
            else getattr(stats, name).logpdf(x, *shapes_of(name, p), p[2] - 0.5, scale=p[3] + 0.4 + (name == "beta"))
            for name in names
        ]

    def total(p, x):
        each = logarithms(p, x)
        return sum([np.where(np.isfinite(part), part, 0).sum() for part in each]), each

    p, x = np.array([0.3, 0.6, 0.45, 0.7]), np.array([-1, 0, 0.5, 1, 2, 7, np.nan])
    assert_holds_to_second_order(lambda p: total(p, x)[0], p)
    for q in (p, p - 2):
        np.testing.assert_allclose(grad(total, has_aux=True)(q, x)[1], logarithms(q, x), rtol=1e-12)


def test_tails_and_frozen_distributions():
    def total(p):
        frozen = [getattr(stats, name)(*shapes_of(name, p), loc=p[1] - 1) for name in TAILS]
        return sum([each.logcdf(0.7) + each.sf(np.array([-3, 1.2])).sum() for each in frozen]) + frozen[0].pdf(p[0])

    assert_holds_to_second_order(total, np.array([0.3, 0.6]))


def test_errors_are_the_librarys_own_and_come_from_their_line():
    def with_jitter(x):
        try:
            return np.linalg.cholesky(x).sum()
        except np.linalg.LinAlgError:
            return np.log(np.linalg.cholesky(x + 2 * EYE).diagonal()).sum()

    np.testing.assert_allclose(grad(with_jitter)(-EYE), EYE / 2)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        grad(lambda x: np.linalg.solve(x, X).sum())(np.ones((3, 3)))
    with pytest.raises(IndexError):
        grad(lambda x: np.add.at(x, [5], 1))(X)
    with pytest.raises(FallbackError):
        grad(stats.gumbel_l.logpdf)(0.5)


FRAME = pd.DataFrame(
    {"g": [0, 2, 1, 2, 0], "x": rng.normal(size=5), "n": [3, 0, 1, 4, 2], "y": [0.5, np.nan, 1.5, -1, 2]},
    index=[9, 4, 7, 1, 2],
)


def with_columns(p):
    mean = p[FRAME.g] + p[0] * FRAME["n"]
    mean += FRAME[["x", "n"]] @ p[1:]
    miss = FRAME.y - np.tanh(mean)
    counts = stats.poisson.logpmf(FRAME.n, np.exp(mean / 9)).sum() + np.bincount(FRAME.g, mean) @ p
    return (miss**2).sum() + miss.std() + np.std(miss) * np.mean(miss[FRAME.g > 0]) + counts + mean @ FRAME.x


def test_columns_are_data_and_keep_pandas_meaning():
    assert_holds_to_second_order(with_columns, X[0])
    _, column = grad(lambda p: (p.sum(), p[0] * FRAME.y), has_aux=True)(X[0])
    pd.testing.assert_series_equal(column, X[0, 0] * FRAME.y)


@pytest.mark.parametrize(
    "function",
    [lambda p: (p * FRAME.x + FRAME.x[::-1]).sum(), lambda p: (p * FRAME.x).median(), lambda p: (p * FRAME.x)[1]],
)
def test_what_only_pandas_can_do_is_refused(function):
    with pytest.raises(FallbackError):
        grad(function)(1.0)


def test_a_warm_gradient_is_replayed_and_still_checks_its_indices_and_its_matrix(monkeypatch):
    def loss(p, groups):
        covariance = X @ X.T + p[groups] * EYE
        return np.linalg.slogdet(covariance)[1] + sl.cho_solve(sl.cho_factor(covariance), p) @ p

    warm, groups = value_and_grad(loss), np.array([0, 2, 1])
    for _ in range(3):
        warm(X[0].copy(), groups)
    wanted = value_and_grad(loss)(X[1], groups - 1)
    with monkeypatch.context() as patch:
        patch.setattr(Tape, "__init__", None)
        np.testing.assert_equal(warm(X[1].copy(), groups - 1), wanted)
    with pytest.raises(IndexError):
        warm(X[0].copy(), groups + 1)
    with pytest.raises(np.linalg.LinAlgError):
        warm(X[0] - 9, groups)


def test_a_hessian_passes_through_routines_row_by_row():
    np.testing.assert_allclose(
        hessian(lambda d: np.linalg.slogdet(EYE * d)[1])(X[0]), np.diag(-1 / X[0] ** 2), atol=1e-14
    )
