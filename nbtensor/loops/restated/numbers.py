"""Functions of `math`, and the inverse that `pow` gives."""

from __future__ import annotations

import math
from typing import Any

from nbtensor.loops.models import models


@models(math.factorial)
def _factorial(n: int, /) -> Any:
    assert 0 <= n <= 20
    result = 1
    for factor in range(2, n + 1):
        result *= factor
    return result


@models(math.comb)
def _choices(n: int, k: int, /) -> Any:
    assert n >= 0 and k >= 0
    result = int(k <= n)
    for taken in range(min(k, n - k)):
        result = result * (n - taken) // (taken + 1)
    return result


@models(math.lcm)
def _least_multiple(a: int, b: int, /) -> Any:
    return abs(a // math.gcd(a, b) * b) if a and b else 0


@models(math.dist)
def _distance(p: tuple[Any, ...], q: tuple[Any, ...], /) -> Any:
    assert len(p) == len(q) == 2
    assert math.isfinite(p[0]) and math.isfinite(p[1]) and math.isfinite(q[0]) and math.isfinite(q[1])
    return math.hypot(float(p[0]) - float(q[0]), float(p[1]) - float(q[1]))


@models(math.isclose)
def _is_close(a: Any, b: Any, /, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    assert math.isfinite(a) and math.isfinite(b) and rel_tol >= 0 and abs_tol >= 0
    gap = abs(float(a) - float(b))
    return gap <= float(rel_tol) * max(abs(float(a)), abs(float(b))) or gap <= float(abs_tol)


@models(float.is_integer)
def _is_whole(x: float, /) -> Any:
    return math.isfinite(x) and math.fmod(x, 1.0) == 0


@models(pow)
def _inverse(base: int, exponent: int, modulus: int, /) -> Any:
    assert exponent == -1 and 1 < modulus < 2**62
    larger, smaller, earlier, factor = modulus, base % modulus, 0, 1
    while smaller > 1:
        larger, smaller, earlier, factor = smaller, larger % smaller, factor, earlier - larger // smaller * factor
    assert smaller == 1
    return factor % modulus
