"""`heapq` and `bisect`. Items move just as in CPython, so ties come out in the same order."""

from __future__ import annotations

import bisect
import heapq
import operator
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import NULL, Slot, choose, when, word
from nbtensor.loops.operations import sequences
from nbtensor.loops.operations.iteration import Sequence, item_of, length_of
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import comparing
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import Number, number


def _is_less(first: Value, second: Value) -> UOp:
    return comparing.holds(operator.lt, first, second)


def _as_heap(items: List, *new: Value) -> List:
    if items.cls is not list:
        raise UnsupportedError("a deque as a heap")
    for value in new:
        require(comparing.is_itself(value))
    with code.into([]):  # declines before any effect, if the items cannot be ordered
        _is_less(items.read(NULL), items.read(NULL))
    return items.canonical()


@routine("hot")
def _rise(items: List, top: UOp, start: UOp) -> None:
    at, item = Slot(start), items.read(start)
    with code.block(repeats=True) as rising:
        code.jump(rising, at.get() <= top)
        parent = items.read(above := at.get() - 1 >> 1)
        code.jump(rising, code.not_(_is_less(item, parent)))
        items.write(at.get(), parent)
        at.set(above)
    items.write(at.get(), item)
    items.touch()


@routine("hot")
def _sink(items: List, start: UOp) -> None:
    """The item goes all the way down, and then rises to its place."""
    at, item, length = Slot(start), items.read(start), items.length
    with code.block(repeats=True) as sinking:
        code.jump(sinking, (left := at.get() * 2 + 1) >= length)
        child = Slot(left)
        with when(left + 1 < length):
            child.set(left + word(code.not_(_is_less(items.read(left), items.read(left + 1)))))
        items.write(at.get(), items.read(child.get()))
        at.set(child.get())
    items.write(at.get(), item)
    _rise(items, start, at.get())


@does(heapq.heappush)
def _push(items: List, value: Value) -> Value:
    items = _as_heap(items, value := items.admitted(value))
    sequences.append(items, value)
    _rise(items, NULL, items.length - 1)
    return NONE


@does(heapq.heappop)
def _pop(items: List) -> Value:
    require((items := _as_heap(items)).length > 0)
    first, last = items.read(NULL), sequences.pop(items)
    with when(items.length > 0):
        items.write(NULL, last)
        _sink(items, NULL)
    return first


@does(heapq.heapreplace)
def _replace(items: List, value: Value) -> Value:
    require((items := _as_heap(items, value := items.admitted(value))).length > 0)
    here().effect()
    first = items.read(NULL)
    items.write(NULL, value)
    _sink(items, NULL)
    return first


@does(heapq.heapify)
def _heapify(items: List) -> Value:
    items = _as_heap(items)
    here().effect()
    with code.counting(half := items.length >> 1) as index:
        _sink(items, half - 1 - index)
    here().spend(half)
    return NONE


@does(bisect.bisect_left, bisect.bisect_right)
def _bisect(function: Any, items: Sequence, wanted: Value, lo: Number | None = None, hi: Number | None = None) -> Value:
    low, high = Slot(as_index(lo) if lo else NULL), Slot(as_index(hi) if hi else length_of(items))
    require(code.all_of(low.get() >= 0, high.get() >= 0, high.get() <= length_of(items)) if lo or hi else code.TRUE)
    with code.block(repeats=True) as halving:
        code.jump(halving, low.get() >= high.get())
        item = item_of(items, middle := low.get() + high.get() >> 1)
        is_before = _is_less(item, wanted) if function is bisect.bisect_left else code.not_(_is_less(wanted, item))
        low.set(choose(is_before, middle + 1, low.get()))
        high.set(choose(is_before, high.get(), middle))
    return number(code.bounded(low.get(), *code.LENGTHS))


@does(bisect.insort_left, bisect.insort_right)
def _insert_in_order(function: Any, items: List, value: Value) -> Value:
    finder = bisect.bisect_left if function is bisect.insort_left else bisect.bisect_right
    return natively(list.insert, _as_heap(items), _bisect(finder, items, value), value)
