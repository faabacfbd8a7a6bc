"""Sorting lists. A stable sort has only one result, so long as no item is NaN."""

from __future__ import annotations

import operator
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import NULL, Slot, choose, when, word
from nbtensor.loops.operations import building, iteration
from nbtensor.loops.operations.rules import does
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import comparing, heap
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import Number
from nbtensor.loops.values.tuples import Made


@does(sorted, list.sort)
def _sorted(
    function: Any, items: iteration.Sequence | heap.Collection | Made, /, *, reverse: Number | None = None
) -> Value:
    if reverse and reverse.literal is None:
        raise UnsupportedError("a direction that changes")
    copy = building.list_of(items)
    with code.into([]):  # declines before any effect, if the items cannot be ordered
        comparing.holds(operator.lt, copy.read(NULL), copy.read(NULL))
    require(_merge_sort(copy.canonical(), bool(reverse and reverse.literal)))
    here().spend(copy.length * 16)
    if function is sorted:
        return copy
    assert isinstance(items, List)
    here().effect()
    heap.copy(items.get("data"), copy.get("data"), items.length * items.layout.size)
    items.touch()
    return NONE


@routine("apart")
def _merge_sort(items: List, is_reversed: bool) -> UOp:
    """Whether it could. Runs that double in length go to and fro between the items and a spare row."""
    layout, length, region = items.layout, items.length, items.items.root
    succeeded = Slot((spare := heap.try_to_allocate(length * layout.size)).ne(0))
    with code.counting(length) as index:
        succeeded.set(succeeded.get() & comparing.is_itself(items.read(index)))
    source, target, run = Slot(items.get("data")), Slot(spare), Slot(1)
    with when(succeeded.get()), code.block(repeats=True) as doubling:
        code.jump(doubling, run.get() >= length)
        rows, start = source.get(), Slot(0)
        with code.block(repeats=True) as merging:
            code.jump(merging, start.get() >= length)
            middle, end = ((start.get() + run.get() * n).minimum(length) for n in (1, 2))
            left, right = Slot(start.get()), Slot(middle)
            with code.counting(end, start.get()) as index:
                first, second, takes_right = left.get(), right.get(), Slot(left.get() >= middle)
                with when((first < middle) & (second < end)):
                    pair = [layout.load(rows, at * layout.size, region) for at in (second, first)]
                    takes_right.set(comparing.holds(operator.lt, *pair[:: -1 if is_reversed else 1]))
                item = layout.load(rows, choose(takes_right.get(), second, first) * layout.size, region)
                layout.store(item, target.get(), index * layout.size, region)
                left.set(first + word(~takes_right.get()))
                right.set(second + word(takes_right.get()))
            start.set(end)
        source.set(target.get())
        target.set(rows)
        run.set(run.get() * 2)
    items.set(data=source.get(), capacity=length, front=0)
    return succeeded.get()
