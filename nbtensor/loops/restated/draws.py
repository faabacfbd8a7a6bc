"""Draws that are made of simpler ones. Where `random` has plain source for one, that is compiled as it stands."""

from __future__ import annotations

import math
import random
from typing import Any

import numpy as np

from nbtensor.loops.restated.marks import with_effects

__tracebackhide__ = True

New, Old, Plain = np.random.Generator, np.random.RandomState, random.Random

for _name in "choices uniform triangular normalvariate lognormvariate gammavariate betavariate paretovariate".split():  # noqa: SIM905
    with_effects()(getattr(Plain, _name))


@with_effects(Plain.sample)
def _sample(source: Any, population: list[Any] | range | tuple | str, k: int | np.signedinteger) -> Any:  # type: ignore[type-arg]
    assert 0 <= k <= len(population) and k <= 1365
    count, chosen = len(population), []
    if count <= 21 + (0 if k <= 5 else 64 if k <= 21 else 256 if k <= 85 else 1024 if k <= 341 else 4096):
        left = list(range(count))
        for last in range(count - 1, count - 1 - k, -1):
            at = source.randrange(last + 1)
            chosen.append(left[at])
            left[at] = left[last]
    while len(chosen) < k:
        at = source.randrange(count)
        if at not in chosen:
            chosen.append(at)
    return [population[at] for at in chosen]


@with_effects(Plain.randrange)
def _in_steps(source: Any, start: int, stop: int, step: int, /) -> Any:
    assert len(range(start, stop, step)) > 0
    return start + step * source.randrange(len(range(start, stop, step)))


@with_effects(Old.lognormal)
def _lognormal(source: Any, mean: Any = 0.0, sigma: Any = 1.0) -> Any:
    assert math.fabs(mean) < 100 and 0 < math.fabs(sigma) < 50 and sigma > 0
    return math.exp(source.normal(mean, sigma))


@with_effects(Old.binomial)
def _binomial(source: Any, n: int | np.signedinteger, p: int | float) -> Any:
    assert 0 <= n < 2**31 and 0 <= p <= 1
    trials, odds = int(n), float(p) if p <= 0.5 else 1.0 - float(p)
    drawn = _by_inversion(source, trials, odds) if odds * trials <= 30 else _by_rejection(source, trials, odds)
    return drawn if p <= 0.5 else trials - drawn


@with_effects()
def _by_inversion(source: Any, n: int, p: float) -> int:
    q = 1.0 - p
    first, bound = math.exp(n * math.log(q)), int(min(float(n), n * p + 10.0 * math.sqrt(n * p * q + 1)))
    drawn, mass, left = 0, first, source.random()
    while left > mass:
        drawn += 1
        if drawn > bound:
            drawn, mass, left = 0, first, source.random()
        else:
            left, mass = left - mass, (n - drawn + 1) * p * mass / (drawn * q)
    return drawn


@with_effects()
def _by_rejection(source: Any, n: int, p: float) -> int:
    """Kachitvichyanukul and Schmeiser's method: a triangle, two parallelograms and two tails cover the density."""
    q, peak = 1.0 - p, n * p + p
    mode, variance = math.floor(peak), n * p * q
    reach = math.floor(2.195 * math.sqrt(variance) - 4.6 * q) + 0.5
    middle, height = mode + 0.5, 0.134 + 20.5 / (15.3 + mode)
    left, right = middle - reach, middle + reach
    left_rate, right_rate = (peak - left) / (peak - left * p), (right - peak) / (right * q)
    left_rate, right_rate = left_rate * (1.0 + left_rate / 2.0), right_rate * (1.0 + right_rate / 2.0)
    body = reach * (1.0 + 2.0 * height)
    with_left = body + height / left_rate
    while True:
        u, v = source.random() * (with_left + height / right_rate), source.random()
        if u <= reach:
            return math.floor(middle - reach * v + u)  # type: ignore[no-any-return]
        if u <= body:
            x = left + (u - reach) / height
            drawn, v = math.floor(x), v * height + 1.0 - abs(mode - x + 0.5) / reach
            if v > 1.0:
                continue
        elif v == 0:
            continue
        elif u <= with_left:
            drawn, v = math.floor(left + math.log(v) / left_rate), v * (u - body) * left_rate
        else:
            drawn, v = math.floor(right - math.log(v) / right_rate), v * (u - with_left) * right_rate
        if 0 <= drawn <= n and _is_under_density(n, p, mode, drawn, v):
            return drawn  # type: ignore[no-any-return]


@with_effects()
def _is_under_density(n: int, p: float, mode: int, drawn: int, v: float) -> bool:
    q, gap = 1.0 - p, abs(drawn - mode)
    variance = n * p * q
    if not 20 < gap < variance / 2.0 - 1:
        ratio, density = p / q, 1.0
        for k in range(mode + 1, drawn + 1):
            density *= ratio * (n + 1) / k - ratio
        for k in range(drawn + 1, mode + 1):
            density /= ratio * (n + 1) / k - ratio
        return v <= density
    margin = gap / variance * ((gap * (gap / 3.0 + 0.625) + 0.16666666666666666) / variance + 0.5)
    guess, level = -gap * gap / (2 * variance), math.log(v) if v > 0 else -math.inf
    if not guess - margin <= level <= guess + margin:
        return level < guess
    above, at_mode, beyond_mode, beyond = drawn + 1.0, mode + 1.0, n + 1.0 - mode, n - drawn + 1.0
    exact = (mode + 0.5) * math.log(at_mode / above) + (n - mode + 0.5) * math.log(beyond_mode / beyond)
    exact += (drawn - mode) * math.log(beyond * p / (above * q))
    for x in (at_mode, beyond_mode, above, beyond):
        square = x * x
        exact += (13680.0 - (462.0 - (132.0 - (99.0 - 140.0 / square) / square) / square) / square) / x / 166320.0
    return level <= exact


@with_effects(New.choice)
def _different_by_floyd(source: Any, a: int, size: int, replace: Any = True) -> Any:
    assert not replace and 0 < size <= min(a, 200) and a < 2**31
    chosen = []
    for last in range(a - size, a):
        at = int(source.integers(last + 1))
        chosen.append(last if at in chosen else at)
    for last in range(size - 1, 0, -1):
        at = int(source.integers(last + 1))
        chosen[at], chosen[last] = chosen[last], chosen[at]
    return np.array(chosen)


@with_effects(Old.choice)
def _different(source: Any, a: int, size: int, replace: Any = True) -> Any:
    assert not replace and 0 <= size <= a and a > 0
    return source.permutation(a)[:size]


@with_effects(New.choice, Old.choice)
def _different_items(source: Any, a: list[Any] | np.ndarray, size: int, replace: Any = True) -> Any:
    assert not replace and 0 < size <= min(len(a), 200) and np.asarray(a).ndim == 1
    return np.asarray(a)[source.choice(len(a), size, False)]


@with_effects(New.permutation, Old.permutation)
def _permutation(source: Any, count: int, /) -> Any:
    order = np.arange(count)
    source.shuffle(order)
    return order


@with_effects(New.choice, Old.choice)
def _one_of(source: Any, options: tuple[Any, ...], /) -> Any:
    return source.choice(list(options))
