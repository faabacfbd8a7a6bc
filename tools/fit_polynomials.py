"""Derives the polynomials of the maths functions: `python tools/fit_polynomials.py` rewrites coefficients.py.

Each is the minimax fit under a weight that turns its error into the relative error of the function that uses it.
Coefficients are rounded one at a time, lowest first, so that the later ones can make up for the rounding.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp, mpf

mp.prec = 256
OUTPUT = Path(__file__).parents[1] / "nbtensor/codegen/maths/coefficients.py"
HEADER = '''"""Polynomials, lowest power first, by the width of the float. Written by tools/fit_polynomials.py.

Beside each stands the most that it adds to its function's relative error, in units of the float's rounding error.
"""

Polynomial = dict[int, tuple[float, ...]]
'''


class Fit(NamedTuple):
    """`exact(x)` is computed as `known(x) + factor(x) * polynomial(variable(x))`, for x in the span."""

    formula: str
    exact: Callable[[Any], Any]
    known: Callable[[Any], Any]
    factor: Callable[[Any], Any]
    variable: Callable[[Any], Any]
    span: tuple[float, float]
    terms: tuple[int, int]  # for float32 and float64
    scale: Callable[[Any], Any] | None = None  # what errors are measured against, if not the exact value
    float32_span: tuple[float, float] | None = None


def power(exponent: int) -> Callable[[Any], Any]:
    return lambda x: x**exponent


def odd(name: str, exact: Callable[[Any], Any], reach: float, terms: tuple[int, int]) -> Fit:
    return Fit(f"{name} x = x + x^3 P(x^2)", exact, power(1), power(3), power(2), (0, reach), terms)


def even(name: str, exact: Callable[[Any], Any], reach: float, terms: tuple[int, int]) -> Fit:
    return Fit(f"{name} x = 1 + x^2 P(x^2)", exact, power(0), power(2), power(2), (0, reach), terms)


ZERO, ONE, X, SQUARE = (lambda x: mpf(0)), power(0), power(1), power(2)
HALF_LN2, EIGHTH_TURN, LOG_RATIO = 0.3467, 0.7925, 0.1716
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)
FITS = {
    "EXP": Fit("exp x = 1 + x P(x)", mp.exp, ONE, X, X, (-HALF_LN2, HALF_LN2), (5, 11)),
    "EXP2": Fit("2^x = 1 + x P(x)", lambda x: 2**x, ONE, X, X, (-0.5, 0.5), (6, 11)),
    "EXPM1": Fit("exp x - 1 = x + x^2 P(x)", mp.expm1, X, SQUARE, X, (-HALF_LN2, HALF_LN2), (5, 11)),
    "SINH": odd("sinh", mp.sinh, HALF_LN2, (2, 5)),
    "COSH": even("cosh", mp.cosh, HALF_LN2, (3, 5)),
    "TANH": odd("tanh", mp.tanh, 0.625, (5, 11)),
    "LOG1P": Fit("log(1 + x) = x + x^2 P(x)", mp.log1p, X, SQUARE, X, (-0.293, 0.4143), (8, 0)),
    "ARCTANH": odd("arctanh", mp.atanh, LOG_RATIO, (0, 7)),
    "ARCTANH_TAIL": Fit(
        "arctanh x = x + x^3 / 3 + x^5 P(x^2)",
        *(mp.atanh, lambda x: x + x**3 / 3, power(5), SQUARE, (0, LOG_RATIO), (3, 7)),
    ),
    "CBRT": Fit(
        "cbrt(1 + x) = P(x), to half the digits", lambda x: mp.cbrt(1 + x), ZERO, ONE, X, (-0.293, 0.4143), (5, 10)
    ),
    "SIN": odd("sin", mp.sin, EIGHTH_TURN, (3, 6)),
    "COS": even("cos", mp.cos, EIGHTH_TURN, (4, 7)),
    "ARCSIN": odd("arcsin", mp.asin, 0.5, (5, 12)),
    "ARCTAN": odd("arctan", mp.atan, 0.5, (5, 12)),
    "ERF": Fit(
        "-log erfc x = x + x P(x)",
        *(lambda x: -mp.log(mp.erfc(x)), X, X, X, (0, 6), (8, 23)),
        scale=lambda x: mp.erf(x) / mp.erfc(x),
        float32_span=(0, 4),
    ),
    "ERFC": Fit(
        "(1 + 2x) exp(x^2) erfc x = 1 + P((x - 3) / (x + 3))",
        *(
            lambda x: (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x),
            ONE,
            ONE,
            lambda x: (x - 3) / (x + 3),
            (0, 27.5),
            (10, 23),
        ),
        float32_span=(0, 10.5),
    ),
    "GAMMALN": Fit("gammaln(2 + x) = x P(x)", lambda x: mp.loggamma(2 + x), ZERO, X, X, (-0.5, 0.5), (0, 18)),
    "DIGAMMA": Fit(
        "digamma(3/2 + x) = (3/2 + x - its root) P(x)",
        *(lambda x: mp.digamma(1.5 + x), ZERO, lambda x: 1.5 + x - DIGAMMA_ROOT, X, (-0.5, 0.5), (0, 22)),
    ),
    "SINPI": Fit("sin(pi x) = x P(x^2)", mp.sinpi, ZERO, X, SQUARE, (0, 0.5), (0, 9)),
}


def minimax(basis: Any, values: Any) -> Any:
    """The mix of the basis's columns that is nearest to the values at its worst point, by Lawson's reweighting."""
    weights = np.ones(len(values))
    for _ in range(100):
        root = np.sqrt(weights / weights.max()) + 1e-6
        mix = np.linalg.lstsq(basis * root[:, None], values * root)[0]
        weights = root**2 * np.abs(values - basis @ mix)
    return mix


def solve(fit: Fit, terms: int, dtype: type[np.floating[Any]]) -> tuple[list[float], float]:
    """The coefficients, and the largest weighted error that they leave."""
    low, high = fit.float32_span if dtype is np.float32 and fit.float32_span else fit.span
    points = [low + (high - low) * mp.sin(mp.pi * (n + 0.5) / 800) ** 2 for n in range(400)]
    scale = np.array([(fit.scale or fit.exact)(x) for x in points])
    residual = np.array([fit.exact(x) - fit.known(x) for x in points]) / scale
    columns = [np.array([fit.factor(x) * fit.variable(x) ** n for x in points]) / scale for n in range(terms)]

    # Made orthonormal from the highest power down, the first of any tail of the basis alone holds its lowest power.
    basis: list[Any] = []
    for column in reversed(columns):
        column = column - sum(unit * (unit @ column) for unit in basis)
        basis.insert(0, column / mp.sqrt(column @ column))

    coefficients = []
    for n, column in enumerate(columns):
        unexplained = residual - sum(unit * (unit @ residual) for unit in basis[n:])
        nudge = minimax(np.array(basis[n:], float).T, unexplained.astype(float))[0]
        coefficients.append(float(dtype(float((basis[n] @ residual + nudge) / (basis[n] @ column)))))
        residual = residual - column * coefficients[-1]
    return coefficients, float(max(abs(residual)) / np.finfo(dtype).epsneg.item())


def main() -> None:
    lines = [HEADER]
    for name, fit in FITS.items():
        lines += [f"# {fit.formula}", f"{name}: Polynomial = {{"]
        for terms, dtype in zip(fit.terms, (np.float32, np.float64), strict=True):
            if terms:
                coefficients, error = solve(fit, terms, dtype)
                digits = ", ".join(str(dtype(each)) for each in coefficients)
                lines += [f"    # {error:.2g}", f"    {np.finfo(dtype).bits}: ({digits}),"]
                print(f"{name:14}{dtype.__name__:9}{terms:3} terms, error {error:.2g}")
        lines += ["}", ""]
    OUTPUT.write_text("\n".join(lines))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", OUTPUT], check=True)


if __name__ == "__main__":
    main()
