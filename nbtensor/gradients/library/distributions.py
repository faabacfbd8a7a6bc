"""The densities of `scipy.stats`. Each says whether its parameters are valid, where it lives, and its logarithm."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbtensor.gradients.library import linear_algebra
from nbtensor.gradients.library.entries import Call, Formula, finds
from nbtensor.gradients.library.special import betaln, log, special
from nbtensor.table.late import found_at
from nbtensor.table.reductions import reduced
from nbtensor.table.value import Scalar, Value, as_value, call

_LOG_ROOT_TAU = math.log(math.tau) / 2
_ALWAYS = Scalar(True)

gammaln, xlogy, xlog1py = (partial(special, name) for name in ("gammaln", "xlogy", "xlog1py"))
exp, log1p = partial(call, np.exp), partial(call, np.log1p)


class Density(NamedTuple):
    logarithm: Value
    is_inside: Value = _ALWAYS
    is_valid: Value = _ALWAYS


def _is_whole(x: Value) -> Value:
    return (x >= 0) & call(np.floor, x).eq(x) & (x < math.inf)


def _log_choose(n: Value, k: Value) -> Value:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _student(x: Value, df: Value) -> Density:
    is_normal = df.eq(math.inf)
    nu = is_normal.where(1, df)
    finite = -betaln(nu * 0.5, as_value(0.5)) - 0.5 * log(nu) - (nu + 1) * 0.5 * log1p(x * x / nu)
    return Density(is_normal.where(-0.5 * x * x - _LOG_ROOT_TAU, finite), is_valid=df > 0)


def _truncated_normal(x: Value, a: Value, b: Value) -> Density:
    """The mass is taken in the left tail, where its logarithm is accurate."""
    low, high = (a > 0).where(-b, a), special("log_ndtr", (a > 0).where(-a, b))
    share = low.eq(-math.inf).where(0, exp(special("log_ndtr", low) - high))
    return Density(-0.5 * x * x - _LOG_ROOT_TAU - high - log1p(-share), (x >= a) & (x <= b), a < b)


CONTINUOUS: dict[str, Callable[..., Density]] = {
    "norm": lambda x: Density(-0.5 * x * x - _LOG_ROOT_TAU),
    "t": _student,
    "cauchy": lambda x: Density(-math.log(math.pi) - log1p(x * x)),
    "laplace": lambda x: Density(-abs(x) - math.log(2)),
    "logistic": lambda x: Density(special("log_expit", x) + special("log_expit", -x)),
    "gumbel_r": lambda x: Density(-x - exp(-x)),
    "skewnorm": lambda x, a: Density(math.log(2) - 0.5 * x * x - _LOG_ROOT_TAU + special("log_ndtr", a * x)),
    "truncnorm": _truncated_normal,
    "uniform": lambda x: Density(as_value(0.0), (x >= 0) & (x <= 1)),
    "expon": lambda x: Density(-x, x >= 0),
    "halfnorm": lambda x: Density(math.log(2) - 0.5 * x * x - _LOG_ROOT_TAU, x >= 0),
    "halfcauchy": lambda x: Density(math.log(2 / math.pi) - log1p(x * x), x >= 0),
    "lognorm": lambda x, s: Density(-0.5 * call(np.square, log(x) / s) - log(s * x) - _LOG_ROOT_TAU, x > 0, s > 0),
    "gamma": lambda x, a: Density(xlogy(a - 1, x) - x - gammaln(a), x >= 0, a > 0),
    "invgamma": lambda x, a: Density(-(a + 1) * log(x) - gammaln(a) - 1 / x, x > 0, a > 0),
    "chi2": lambda x, df: Density(
        xlogy(df / 2 - 1, x) - x / 2 - gammaln(df / 2) - df * (math.log(2) / 2), x >= 0, df > 0
    ),
    "beta": lambda x, a, b: Density(
        xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b), (x >= 0) & (x <= 1), (a > 0) & (b > 0)
    ),
    "weibull_min": lambda x, c: Density(log(c) + xlogy(c - 1, x) - call(np.power, x, c), x >= 0, c > 0),
    "pareto": lambda x, b: Density(log(b) - (b + 1) * log(x), x >= 1, b > 0),
}
DISCRETE: dict[str, Callable[..., Density]] = {
    "poisson": lambda k, mu: Density(xlogy(k, mu) - gammaln(k + 1) - mu, is_valid=mu >= 0),
    "bernoulli": lambda k, p: Density(xlogy(k, p) + xlog1py(1 - k, -p), k <= 1, (p >= 0) & (p <= 1)),
    "binom": lambda k, n, p: Density(
        _log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p), k <= n, _is_whole(n) & (p >= 0) & (p <= 1)
    ),
    "nbinom": lambda k, n, p: Density(
        gammaln(n + k) - gammaln(k + 1) - gammaln(n) + n * log(p) + xlog1py(k, -p),
        is_valid=(n > 0) & (p > 0) & (p <= 1),
    ),
    "geom": lambda k, p: Density(xlog1py(k - 1, -p) + log(p), k >= 1, (p > 0) & (p <= 1)),
    "betabinom": lambda k, n, a, b: Density(
        _log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b), k <= n, _is_whole(n) & (a > 0) & (b > 0)
    ),
}
# The logarithms of the distribution function and of the survival function, which censored data need.
TAILS: dict[str, Callable[..., tuple[Value, Value]]] = {
    "norm": lambda x: (special("log_ndtr", x), special("log_ndtr", -x)),
    "logistic": lambda x: (special("log_expit", x), special("log_expit", -x)),
    "lognorm": lambda x, s: (special("log_ndtr", log(x) / s), special("log_ndtr", -log(x) / s)),
    "expon": lambda x: (log(-call(np.expm1, -x)), -x),
    "weibull_min": lambda x, c: (log(-call(np.expm1, -call(np.power, x, c))), -call(np.power, x, c)),
}


def _only_where(condition: Value, value: Value, otherwise: float) -> Value:
    return value if condition is _ALWAYS else condition.where(value, otherwise)


def _formula(name: str, method: str) -> Formula:
    density = CONTINUOUS.get(name) or DISCRETE[name]
    names, moves = list(inspect.signature(density).parameters), ["loc", "scale"][: 1 + (name in CONTINUOUS)]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(each, kind, annotation="Value") for each in names]
        + [inspect.Parameter(each, kind, default=None, annotation="Value") for each in moves]
    )

    def build(*args: Value, **kwargs: Value) -> Value:
        given = {key: value.cast(float) for key, value in signature.bind(*args, **kwargs).arguments.items()}
        (x, *shapes), loc, scale = (given[each] for each in names), given.get("loc"), given.get("scale")
        x = x - loc if loc else x
        x = x / scale if scale else x
        result, is_inside, is_valid = density(x, *shapes)
        if method.endswith(("pdf", "pmf")):
            is_inside = is_inside & _is_whole(x) if name in DISCRETE else is_inside
            result = _only_where(is_inside, result - log(scale) if scale else result, -math.inf)
        else:
            is_upper, is_inside = method.endswith("sf"), is_inside if is_inside is _ALWAYS else x > 0
            result = _only_where(is_inside, TAILS[name](x, *shapes)[is_upper], 0 if is_upper else -math.inf)
        is_valid = is_valid & (scale > 0) if scale else is_valid
        result = _only_where(is_valid if is_inside is _ALWAYS else is_valid & x.eq(x), result, math.nan)
        result = result.expand(np.broadcast_shapes(*(value.shape for value in given.values())))
        return result if method.startswith("log") else exp(result)

    vars(build)["__signature__"] = signature
    return Formula(build)


def _enter(base: str, method: str, names: Mapping[str, object]) -> None:
    formulas = {name: _formula(name, method) for name in names}

    @finds(f"scipy.stats:{base}.{method}")
    def of_distribution(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call | None:
        name = type(args[0]).__name__.removesuffix("_gen") if args else ""
        is_known = name in formulas and type(args[0]) is type(found_at(f"scipy.stats:{name}"))
        return Call(formulas[name], args[1:], kwargs) if is_known else None

    @finds(*(f"scipy.stats._distn_infrastructure:{each}_frozen.{method}" for each in ("rv", base)))
    def of_frozen(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call | None:
        if len(args) != 2 or kwargs:
            return None
        return of_distribution((args[0].dist, args[1], *args[0].args), args[0].kwds)


for _prefix in ("log", ""):
    _enter("rv_continuous", f"{_prefix}pdf", CONTINUOUS)
    _enter("rv_discrete", f"{_prefix}pmf", DISCRETE)
    _enter("rv_continuous", f"{_prefix}cdf", TAILS)
    _enter("rv_continuous", f"{_prefix}sf", TAILS)


def _multivariate_normal(x: Value, mean: Value | None = None, cov: Value | None = None) -> Value:
    cov = (cov or as_value(1.0)).cast(float)
    length = mean.size if mean else cov.shape[0] if cov.ndim else 1
    if cov.shape not in ((), (length,), (length, length)) or (length > 1 and x.shape[-1:] != (length,)):
        raise ValueError("the shapes do not agree")
    rows = x.cast(float).reshape((x.size // length, length))
    rows = rows - mean.flat() if mean else rows
    if cov.ndim == 2:
        squares, log_determinant = linear_algebra.gaussian_terms(cov, rows)
    else:
        squares = reduced(np.add, rows * rows / cov, 1)
        log_determinant = reduced(np.add, log(cov).expand((length,)), None)
    leading = x.shape[:-1] if length > 1 else x.shape
    return (-0.5 * (squares + log_determinant) - length * _LOG_ROOT_TAU).reshape(n for n in leading if n > 1)


_MULTIVARIATE_NORMAL = Formula(_multivariate_normal)


@finds("scipy.stats._multivariate:multivariate_normal_gen.logpdf")
def of_multivariate_normal(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
    return Call(_MULTIVARIATE_NORMAL, args[1:], kwargs)
