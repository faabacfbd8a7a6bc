"""Reading strings and bytes, and making new ones."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import FALSE, INT, Slot, word
from nbtensor.loops.operations import iteration, slices
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import heap
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import Number, number
from nbtensor.loops.values.text import TEXT, Text
from nbtensor.loops.values.tuples import Made

_GROWING = code.Word("growing")
_START, _SIZE, _ROOM = (code.Member(8 * index, _GROWING) for index in range(3))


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
    data, room, earlier = Slot(first.data), Slot(size + more), _latest_like(size)
    is_growing = _START[earlier].eq(first.data) & _SIZE[earlier].eq(size)
    with code.either(is_growing & (size + more <= (spare := _ROOM[earlier]))) as (grows, moves):
        with grows:
            room.set(spare)
            _START[earlier] = 0
        with moves:
            room.set(code.choose(is_growing, (size + more) * 2, size + more))
            data.set(heap.allocate(room.get()))
            heap.copy(data.get(), first.data, size)
    heap.copy(data.get() + size, second.data, more)
    latest = _latest_like(size + more)
    _START[latest], _SIZE[latest], _ROOM[latest] = data.get(), size + more, room.get()
    return Text(first.of, data=data.get(), length=code.bounded(first.length + second.length, *code.LENGTHS))


def _latest_like(size: UOp) -> UOp:
    """Where the latest result of about that size is noted, which can grow in place. Its short pieces leave it there."""
    return code.in_context(_GROWING, 24 * 32) + ((size | 1).math("ctlz") >> 1) * 24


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


@does(str)
def _as_text(value: Text | Number) -> Value:
    if isinstance(value, Text) and value.of is str:
        return value.piece(code.NULL, value.length) if value.is_numpy else value
    if not isinstance(value, Number) or not value.dtype.is_int or value.dtype.bits > 64:
        raise UnsupportedError("str")
    whole, end = as_index(value), heap.allocate(20 * 4) + 20 * 4
    start, rest = Slot(end), Slot(code.unsigned(code.choose(whole < 0, -whole, whole)))
    with code.block(repeats=True) as writing:
        start.set(start.get() - 4)
        code.store(rest.get().alu(Ops.MOD, rest.get().like(10)).cast(INT) + ord("0"), start.get(), 0, TEXT)
        rest.set(rest.get().alu(Ops.IDIV, rest.get().like(10)))
        code.jump(writing, rest.get().eq(0))
    with code.when(whole < 0):
        start.set(start.get() - 4)
        code.store(UOp.const(ord("-"), INT), start.get(), 0, TEXT)
    return Text(str, data=start.get(), length=code.bounded(end - start.get() >> 2, 1, 20))


@does(str.lower, str.upper)
def _in_one_case(function: Any, text: Text) -> Value:
    first, data, bits = (
        ord("A" if function is str.lower else "a"),
        heap.allocate(text.length * 4),
        Slot(UOp.const(0, INT)),
    )
    with code.counting(text.length) as index:
        bits.set(bits.get() | (point := text.point(index)))
        code.store(code.choose((point >= first) & (point < first + 26), point ^ 32, point), data, index * 4, TEXT)
    if not here().may_assume():
        raise UnsupportedError("a string beyond ASCII")
    require(bits.get() < 128)
    return Text(str, text.is_single, data=data, length=text.length)


@does(str.join)
def _between(separator: Text, parts: iteration.Sequence | Made) -> Value:
    def each_piece(work: Callable[[Text], None]) -> None:
        is_first = Slot(code.TRUE)
        with iteration.each(iteration.items_of(parts)) as part:
            if not (isinstance(part, Text) and part.of is str):
                raise UnsupportedError("join")
            with code.when(~is_first.get() if separator.literal != "" else FALSE):
                work(separator)
            work(part)
            is_first.set(FALSE)

    def write(piece: Text) -> None:
        with code.counting(piece.length) as index:
            code.store(piece.point(index), data, (filled.get() + index) * 4, TEXT)
        filled.set(filled.get() + piece.length)

    length, filled = Slot(0, code.LENGTHS), Slot(0)
    each_piece(lambda piece: length.set(length.get() + piece.length))
    data = heap.allocate(length.get() * 4)
    each_piece(write)
    return Text(str, data=data, length=length.get())
