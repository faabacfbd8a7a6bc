"""Iterators, as generators. None can be given a name in native code, so each is used up where it is made."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from nbtensor.loops.models import models

__tracebackhide__ = True


@models(map)
def _map(function: Any, items: Any, /) -> Any:
    for item in items:
        yield function(item)


@models(map)
def _map_two(function: Any, first: Any, second: Any, /) -> Any:
    for one, other in zip(first, second):  # noqa: B905
        yield function(one, other)


@models(filter)
def _filter(function: Any, items: Any, /) -> Any:
    for item in items:
        if item if function is None else function(item):
            yield item


@models(enumerate)
def _enumerate(items: Any, start: int = 0, /) -> Any:
    for item in items:
        yield int(start), item
        start += 1


@models(itertools.chain)
def _chain(first: Any, second: Any, /) -> Any:
    yield from first
    yield from second


@models(itertools.islice)
def _first_ones(items: Any, stop: int, /) -> Any:
    if stop < 0:
        raise ValueError("Stop argument for islice() must be None or an integer: 0 <= x <= sys.maxsize.")
    if stop:
        for item in items:
            yield item
            stop -= 1
            if not stop:
                return


@models(itertools.repeat)
def _repeat(item: Any, times: int, /) -> Any:
    for _ in range(times):
        yield item


@models(itertools.pairwise)
def _pairwise(items: Any, /) -> Any:
    has_begun = False
    for item in items:
        if has_begun:
            yield before, item  # type: ignore[has-type]  # noqa: F821
        before, has_begun = item, True  # noqa: F841


@models(itertools.accumulate)
def _accumulate(items: Any, /) -> Any:
    has_begun = False
    for item in items:
        total: Any = total + item if has_begun else item  # noqa: F821
        has_begun = True
        yield total


@models(itertools.permutations)
def _permutations(items: Any, size: Any = None, /) -> Any:
    pool = list(items)
    order, taken = list(range(len(pool))), len(pool) if size is None else size
    if taken < 0:
        raise ValueError("r must be non-negative")
    while taken <= len(pool):
        yield tuple([pool[order[at]] for at in range(taken)])
        for at in range((len(pool) - taken) // 2):  # the last order of the rest
            order[taken + at], order[-1 - at] = order[-1 - at], order[taken + at]
        rise = last = len(order) - 1
        while rise > 0 and order[rise - 1] > order[rise]:
            rise -= 1
        if rise <= 0:
            return
        while order[last] < order[rise - 1]:
            last -= 1
        order[rise - 1], order[last] = order[last], order[rise - 1]
        for step in range((len(order) - rise) // 2):
            order[rise + step], order[-1 - step] = order[-1 - step], order[rise + step]


@models(itertools.combinations)
def _combinations(items: Any, size: int, /) -> Any:
    pool = list(items)
    if size < 0:
        raise ValueError("r must be non-negative")
    chosen = list(range(min(size, len(pool))))
    while size <= len(pool):
        yield tuple([pool[at] for at in chosen])
        moving = size - 1
        while moving >= 0 and chosen[moving] == moving + len(pool) - size:
            moving -= 1
        if moving < 0:
            return
        chosen[moving] += 1
        for at in range(moving + 1, size):
            chosen[at] = chosen[at - 1] + 1


@models(itertools.product)
def _power(items: Any, /, *, repeat: Any) -> Any:
    if repeat < 0:
        raise ValueError("repeat argument cannot be negative")
    pool, digits = list(items) if repeat else [], [0] * repeat
    while pool or not repeat:
        yield tuple([pool[at] for at in digits])
        moving = repeat - 1
        while moving >= 0 and digits[moving] == len(pool) - 1:
            digits[moving] = 0
            moving -= 1
        if moving < 0:
            return
        digits[moving] += 1


@models(np.ndenumerate)
def _with_indices(array: np.ndarray, /) -> Any:
    for index in np.ndindex(array.shape):
        yield index, array[index]
