"""Reading strings and bytes, and joining them. Their methods are calls into Python."""

from __future__ import annotations

import operator

from nbtensor.loops import code
from nbtensor.loops.code import FALSE, INT, Slot, word
from nbtensor.loops.operations import slices
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import heap
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import Number, number
from nbtensor.loops.values.text import TEXT, Text
from nbtensor.loops.values.tuples import Made


@does(operator.getitem)
def _slice(text: Text, key: Made) -> Value:
    first, count, step = slices.resolved(key, text.length)
    if code.fixed(step) == 1:
        return text.piece(first, count)
    data = heap.allocate(count * 4)
    with code.counting(count) as index:
        code.store(text.point(first + index * step), data, index * 4, TEXT)
    return Text(text.of, data=data, length=count)


@does(operator.add)
def _joined(first: Text, second: Text) -> Value:
    if first.of is not second.of:
        raise UnsupportedError("joining a string and bytes")
    size, more = first.length * 4, second.length * 4
    data = Slot(first.data)
    # A string that is built piece by piece usually ends where the free memory begins.
    with code.either(
        ((first.data + size + 7) & -8).eq(heap.TOP.get())
        & heap.has_room(more + 8)
        & first.data.eq(_GROWING.get())
        & size.eq(_GROWN.get())
    ) as (grows, moves):
        with grows:
            heap.TOP.set((first.data + size + more + 7) & -8)
        with moves:
            data.set(heap.allocate(size + more))
            heap.copy(data.get(), first.data, size)
    heap.copy(data.get() + size, second.data, more)
    _GROWING.set(data.get())
    _GROWN.set(size + more)
    return Text(first.of, data=data.get(), length=code.bounded(first.length + second.length, *code.LENGTHS))


_GROWING, _GROWN = code.Word("growing"), code.Word("grown")  # the latest result, which nothing lies beyond


@does(operator.contains)
def _contains(text: Text, wanted: Text) -> Value:
    if text.of is not wanted.of:
        raise UnsupportedError("in")
    found = Slot(FALSE)
    with code.block() as done, code.counting(text.length - wanted.length + 1) as start, code.block() as differs:
        with code.counting(wanted.length) as index:
            code.jump(differs, text.point(start + index).ne(wanted.point(index)))
        found.set(code.TRUE)
        code.jump(done)
    here().spend(text.length)
    return number(found.get())


@does(ord)
def _code_point(text: Text) -> Value:
    require(code.equal(text.length, 1))
    return number(word(text.point(0)))


@does(chr)
def _character(value: Number) -> Value:
    require(code.unsigned(point := as_index(value)) <= 0x10FFFF)
    code.store(point.cast(INT), data := heap.allocate(4), 0, TEXT)
    return Text(str, True, data=data, length=word(1))
