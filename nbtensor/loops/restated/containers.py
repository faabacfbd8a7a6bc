"""Lists, dicts, sets, heaps and caches. Keys enter a set in CPython's order, which decides where they lie."""

from __future__ import annotations

import copy
import functools
import heapq
import operator
from abc import ABCMeta
from collections import Counter, defaultdict, deque
from typing import Any

import numpy as np

from nbtensor.capture import sources
from nbtensor.loops.models import models
from nbtensor.loops.restated.marks import with_effects

__tracebackhide__ = True


class _OfUsers(ABCMeta):
    def __subclasscheck__(cls, other: type) -> bool:
        return sources.is_users_class(other)


class Instance(metaclass=_OfUsers):
    """Of a class of the user's."""

    __len__: Any
    __contains__: Any


@models(len)
def _length(thing: Instance, /) -> Any:
    length = thing.__len__()
    assert type(length) is int and length >= 0
    return length


@models(operator.contains)
def _contains(thing: Instance, item: Any, /) -> Any:
    return bool(thing.__contains__(item))


# Lists and deques


@with_effects(list.sort)
def _sort_by(items: list[Any], /, *, key: Any, reverse: Any = False) -> None:
    held = items.copy()
    try:
        items.clear()  # as the key would find it
        held = sorted(held, key=key, reverse=reverse)
        items.extend(held)
    except BaseException:
        items[:] = held
        raise


@with_effects(list.extend, deque.extend)
def _extend(items: Any, more: Any, /) -> None:
    assert more is not items
    for item in more:
        items.append(item)


@with_effects(deque.rotate)
def _rotate(items: deque[Any], turns: int = 1, /) -> None:
    assert len(items) > 1 and abs(turns) < len(items)
    for _ in range(turns):
        items.appendleft(items.pop())
    for _ in range(-turns):
        items.append(items.popleft())


@with_effects(functools.reduce)
def _reduce(function: Any, items: Any, /, *first: Any) -> Any:
    assert len(first) == 1 or (not first and len(items) > 0)
    result, has_begun = first[0] if first else items[0], len(first) == 1
    for item in items:
        result, has_begun = function(result, item) if has_begun else result, True
    return result


@models(copy.copy)
def _copy(thing: Any, /) -> Any:
    assert type(thing) is list or type(thing) is dict or type(thing) is np.ndarray
    return np.copy(thing) if type(thing) is np.ndarray else thing.copy()


@models(copy.deepcopy)
def _deep_copy(rows: list[Any], /) -> Any:
    result: list[Any] = []
    for at, row in enumerate(rows):
        if type(row) is list:
            assert len(rows) < 1000 and not any(row is rows[before] for before in range(at))
            assert all(isinstance(item, (int, float, str, np.number)) for item in row)
            result.append(row.copy())
        else:
            assert isinstance(row, (int, float, str, np.number))
            result.append(row)
    return result


@models(np.ndarray.tolist)
def _as_list(array: Any, /) -> Any:
    assert array.ndim == 1
    return [item.item() for item in array]


# Dicts


@models(dict, dict.copy)
def _dict(source: Any, /) -> Any:
    assert type(source) is dict
    return {key: value for key, value in source.items()}  # noqa: C416


@models(dict)
def _dict_of_pairs(pairs: list[Any] | zip, /) -> Any:  # type: ignore[type-arg]
    return {key: value for key, value in pairs}  # noqa: C416


@models(dict.fromkeys)
def _from_keys(keys: Any, value: Any = None, /) -> Any:
    return {key: value for key in keys}  # noqa: C420


@with_effects(dict.update)
def _update(table: dict[Any, Any], other: dict[Any, Any], /) -> None:
    assert table is not other
    for key, value in other.items():
        table[key] = value


@with_effects(operator.getitem)
def _with_default(table: defaultdict[Any, Any], key: Any, /) -> Any:
    assert table.default_factory is not None
    if key in table:
        return dict.__getitem__(table, key)
    table[key] = value = table.default_factory()
    return value


@models(Counter)
def _counted(items: list[Any] | tuple | str | np.ndarray, /) -> Any:  # type: ignore[type-arg]
    counts: Any = Counter()
    for item in items:
        counts[item] += 1
    return counts


@models(Counter.most_common)
def _most_common(counts: Counter[Any], n: Any = None, /) -> Any:
    assert n is None or n >= 0
    return sorted(counts.items(), key=lambda pair: pair[1], reverse=True)[:n]


@with_effects()
def cached(function: Any, results: Any, tally: Any, *args: Any) -> Any:
    """A function under `functools.cache`. The tally is of hits and misses."""
    key = args[0] if len(args) == 1 and (type(args[0]) is int or type(args[0]) is str) else args
    if key in results:
        tally[0] += 1
        return results[key]
    tally[1] += 1
    results[key] = result = function(*args)
    return result


# Sets


@models(operator.or_, set.union)
def _union(first: set[Any], second: set[Any], /) -> Any:
    result = first.copy()
    if second is not first:
        result.update(second)
    return result


@models(operator.and_, set.intersection)
def _intersection(first: set[Any], second: set[Any], /) -> Any:
    if first is second:
        return first.copy()
    large, small = (second, first) if len(second) > len(first) else (first, second)
    return {key for key in small if key in large}


@models(operator.sub, set.difference)
def _difference(first: set[Any], second: set[Any], /) -> Any:
    if len(first) >> 2 <= len(second):
        return {key for key in first if key not in second}
    result = first.copy()
    result.difference_update(second)
    return result


@models(operator.le, set.issubset)
def _is_subset(first: set[Any], second: set[Any], /) -> Any:
    return len(first) <= len(second) and all(key in second for key in first)


@models(operator.ge, set.issuperset)
def _is_superset(first: set[Any], second: set[Any], /) -> Any:
    return second <= first


@models(operator.eq)
def _are_equal(first: set[Any], second: set[Any], /) -> Any:
    return len(first) == len(second) and first <= second


@models(operator.ne)
def _differ(first: set[Any], second: set[Any], /) -> Any:
    return not (len(first) == len(second) and first <= second)


@models(set.isdisjoint)
def _are_disjoint(first: set[Any], second: set[Any], /) -> Any:
    return not any(key in second for key in first)


# Heaps whose items compare by the user's code


@with_effects()
def _rise(heap: list[Any], top: int, at: int) -> None:
    while at > top and heap[at] < heap[(at - 1) >> 1]:
        parent = (at - 1) >> 1
        heap[at], heap[parent] = heap[parent], heap[at]
        at = parent


@with_effects()
def _sink(heap: list[Any], top: int) -> None:
    at = top
    while at < len(heap) >> 1:
        child = 2 * at + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[at], heap[child] = heap[child], heap[at]
        at = child
    _rise(heap, top, at)


@with_effects(heapq.heappush)
def _push(heap: list[Any], item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1)


@with_effects(heapq.heappop)
def _pop(heap: list[Any], /) -> Any:
    assert heap
    first, last = heap[0], heap.pop()
    if heap:
        heap[0] = last
        _sink(heap, 0)
    return first


@with_effects(heapq.heappushpop)
def _push_and_pop(heap: list[Any], item: Any, /) -> Any:
    if not (heap and heap[0] < item):
        return item
    first, heap[0] = heap[0], item
    _sink(heap, 0)
    return first
