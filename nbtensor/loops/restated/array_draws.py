"""Arrays of draws that are made one by one, in C's order, as NumPy makes them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.loops.models import models
from nbtensor.loops.restated.arrays import Array
from nbtensor.loops.restated.draws import New, Old
from nbtensor.loops.restated.marks import with_effects

__tracebackhide__ = True


@with_effects(New.normal, Old.normal)
def _normal(source: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    assert np.all(scale > 0) and (loc + scale).ndim == 1 and (loc + scale).dtype == np.float64
    result = np.ones_like(loc + scale)
    means, spreads = result * loc, result * scale
    for index in range(len(result)):
        result[index] = source.normal(means[index], spreads[index])
    return result


@with_effects(New.uniform, Old.uniform)
def _uniform(source: Any, low: Any, high: Any) -> Any:
    assert (
        (high - low).dtype == np.float64 and (high - low).ndim == 1 and ((high - low > 0) & (high - low < 1e300)).all()
    )
    result = np.ones_like(high - low)
    lows, highs = result * low, result * high
    for index in range(len(result)):
        result[index] = source.uniform(lows[index], highs[index])
    return result


@with_effects(New.poisson, Old.poisson)
def _poisson(source: Any, lam: Array) -> Any:
    assert ((lam >= 0) & (lam < 1e9)).all()
    result, rates = np.empty(lam.shape, np.int64), lam.ravel()
    flat = result.ravel()
    for index in range(len(rates)):
        flat[index] = source.poisson(rates[index])
    return result


@with_effects(New.binomial, Old.binomial)
def _binomial(source: Any, n: Any, p: Any) -> Any:
    assert (n + p).ndim == 1 and np.all(n >= 0) and np.all(n < 2**31) and np.all(p >= 0) and np.all(p <= 1)
    assert isinstance(n, int) or n.dtype == np.int64
    result = np.ones(len(n + p), np.int64)
    trials, odds = result * n, result * p
    for index in range(len(result)):
        result[index] = source.binomial(trials[index], float(odds[index]))
    return result


@with_effects(New.permutation, Old.permutation)
def _shuffled(source: Any, x: Array, /) -> Any:
    assert x.ndim == 1
    result = x.copy()
    source.shuffle(result)
    return result


@with_effects(New.choice, Old.choice)
def _weighted(source: Any, a: int | Array, size: int | tuple[int, ...], replace: Any = True, *, p: Any) -> Any:
    assert replace and (size if isinstance(size, int) else min(size)) > 0
    assert p.ndim == 1 and p.dtype == np.float64 and (isinstance(a, int) or a.ndim == 1)
    assert len(p) == (a if isinstance(a, int) else len(a)) and (p >= 0).all() and abs(p.sum() - 1) < 1e-9
    running = p.cumsum()
    chosen = np.searchsorted(running / running[-1], source.random(size), "right")
    return chosen if isinstance(a, int) else a[chosen]


@models()
def _is_covariance(cov: Array, mean: Array) -> Any:
    """Well within the tolerance beyond which NumPy warns."""
    assert mean.ndim == 1 and cov.shape == (len(mean), len(mean)) and mean.dtype == cov.dtype == np.float64
    _, spreads, directions = np.linalg.svd(cov)
    return (abs(directions.T * spreads @ directions - cov) < 1e-9 * (1 + abs(cov))).all() and np.isfinite(mean).all()


@with_effects(New.multivariate_normal)
def _correlated(source: Any, mean: Array, cov: Array, size: Any = None) -> Any:
    assert _is_covariance(cov, mean) and (size is None or (isinstance(size, int) and size > 0))
    directions, spreads, _ = np.linalg.svd(cov)
    drawn = mean + source.standard_normal((1 if size is None else size, len(mean))) @ (directions * np.sqrt(spreads)).T
    return drawn[0].copy() if size is None else drawn


@with_effects(Old.multivariate_normal)
def _correlated_as_of_old(source: Any, mean: Array, cov: Array, size: Any = None) -> Any:
    assert _is_covariance(cov, mean) and (size is None or (isinstance(size, int) and size > 0))
    _, spreads, directions = np.linalg.svd(cov)
    plain = source.standard_normal((1 if size is None else size, len(mean)))
    drawn = np.dot(plain, np.sqrt(spreads)[:, None] * directions) + mean
    return drawn[0].copy() if size is None else drawn


@with_effects(New.dirichlet)
def _shares(source: Any, alpha: Array, /) -> Any:
    """NumPy has another method if all are small."""
    assert alpha.ndim == 1 and alpha.dtype == np.float64 and alpha.min() > 0 and 0.1 <= alpha.max() < 1e100
    result, total = np.empty(len(alpha)), 0.0
    for index in range(len(alpha)):
        drawn = source.standard_gamma(alpha[index])
        result[index], total = drawn, total + drawn
    return result * (1 / total)
