"""Operations on tuples, lists and deques."""

from __future__ import annotations

import operator
from collections import deque
from dataclasses import replace
from typing import Any

from nbtensor.ir import UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import NULL, choose, word
from nbtensor.loops.operations import building, slices
from nbtensor.loops.operations.iteration import Sequence, every_item, item_of, length_of, position_of, range_parts
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import comparing
from nbtensor.loops.values.arrays import ELEMENTS, Array
from nbtensor.loops.values.base import Layout, Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import Number, Scalar, number
from nbtensor.loops.values.text import ByteArray, Text
from nbtensor.loops.values.tuples import LONGEST, Made, OpenTuple, Tuple, is_flat, new_tuple


def _only_lists(*values: List) -> None:
    if any(value.cls is not list for value in values):
        raise UnsupportedError("this operation on a deque")


@does(operator.getitem, list.__getitem__)
def _get(sequence: List | Tuple | OpenTuple | Text | ByteArray, index: Number) -> Value:
    return item_of(sequence, slices.checked(as_index(index), length_of(sequence)))


@does(operator.getitem)
def _get_of_range(sequence: Made, index: Number) -> Value:
    if sequence.maker is not range:
        raise UnsupportedError("this subscript")
    start, count, step = range_parts(sequence)
    return number(start + slices.checked(as_index(index), count) * step)


@does(operator.getitem)
def _slice_of_tuple(sequence: Tuple, key: Made) -> Value:
    if (
        not slices.is_slice(key)
        or not all(part == NONE or (isinstance(part, Number) and type(part.literal) is int) for part in key.items)
        or getattr(key.items[2], "literal", 1) == 0
    ):
        raise UnsupportedError("a changing slice of a tuple")
    return new_tuple(*sequence.items[slice(*(getattr(part, "literal", None) for part in key.items))])


@does(operator.getitem)
def _open_slice(sequence: Tuple | OpenTuple, key: Made) -> Value:
    first, count, step = slices.resolved(key, sequence.length)
    if code.fixed(step) != 1:
        return building.open_tuple(_selected(building.list_of(sequence), first, count, step))
    whole = sequence if isinstance(sequence, OpenTuple) else building.open_tuple(sequence)
    return replace(whole, data=whole.data + first * Layout(whole.items.kind).size, length=count)


@does(operator.getitem)
def _at_position(array: Array, key: OpenTuple) -> Value:
    return natively(operator.getitem, array, _as_indices(key, array))


@does(operator.setitem)
def _set_at_position(array: Array, key: OpenTuple, value: Scalar | Array | Formula) -> Value:
    return natively(operator.setitem, array, _as_indices(key, array), value)


def _as_indices(key: OpenTuple, array: Array) -> Tuple:
    return new_tuple(*every_item(key, min(key.items.root.usual_count or array.ndim, array.ndim)))


@does(operator.add, operator.iadd)
def _joined_tuples(first: Tuple | OpenTuple, second: Tuple | OpenTuple) -> Value:
    """One that keeps growing has its length left open."""
    if isinstance(first, Tuple) and isinstance(second, Tuple):
        lengths, length = here().remembered("lengths", list[int]), len(first.items) + len(second.items)
        if length not in lengths and len(lengths) < 2 and length <= LONGEST:
            lengths.append(length)
        if length in lengths or not (is_flat(first) and is_flat(second)):
            return new_tuple(*first.items, *second.items)
    return building.open_tuple(first, second)


def _selected(items: List, first: UOp, count: UOp, step: UOp) -> List:
    here().checks.settle()
    made = items.new()
    made.reserve(count)
    with code.counting(count) as index:
        made.write(index, items.read(first + index * step))
    made.set(length=count)
    here().spend(count)
    return made


@does(operator.getitem)
def _slice_of_list(items: List, key: Made) -> Value:
    _only_lists(items)
    return _selected(items, *slices.resolved(key, items.length))


def around_star(value: Value, before: int, after: int) -> list[Value]:
    """The values for `a, *rest, z = value`."""
    items = building.list_of(value)
    require((length := items.length) >= before + after)
    rest = _selected(items, word(before), length - before - after, word(1))
    ends = [items.read(word(at) if at >= 0 else length + at) for at in range(-after, before)]
    if isinstance(value, Tuple) and len(value.items) >= before + after:  # whose items may differ in kind
        ends = [value.items[at] for at in range(-after, before)]
    return [*ends[after:], rest, *ends[:after]]


@does(list.copy)
def _copy(items: List) -> Value:
    return _selected(items, NULL, items.length, word(1))


@does(operator.add)
def _joined(first: List, second: List) -> Value:
    _only_lists(first, second)
    made = _copy(first.joined(second))
    assert isinstance(made, List)
    made.reserve(count := second.length)
    with code.counting(count) as index:
        made.append(second.read(index))
    return made


@does(operator.mul)
def _repeated_tuple(items: Tuple, times: Number) -> Value:
    if items.maker is not tuple or type(times.literal) is not int or times.is_numpy.highest or times.literal > LONGEST:
        raise UnsupportedError("this product")
    return new_tuple(*items.items * times.literal)


@does(operator.mul)
def _repeated(first: List | Number, second: List | Number) -> Value:
    items, times = (first, second) if isinstance(first, List) else (second, first)
    if not (isinstance(items, List) and items.cls is list and isinstance(times, Number)) or (
        items is second and times.is_numpy.highest
    ):
        raise UnsupportedError("this product")
    count, length = as_index(times).maximum(0), items.length
    require((count < 1 << 31) & (length < 1 << 31))
    here().checks.settle()
    made = items.new()
    made.reserve(count * length)
    with code.counting(length) as index:
        item = items.read(index)
        with code.counting(count) as turn:
            made.write(turn * length + index, item)
    made.set(length=count * length)
    here().spend(count * length)
    return made


@does(operator.setitem)
def _set(items: List, index: Number, value: Value) -> Value:
    at, value = slices.checked(as_index(index), items.length), items.admitted(value)
    here().effect()
    items.write(at, value)
    items.touch()
    return NONE


@does(operator.setitem)
def _set_byte(data: ByteArray, index: Number, value: Number) -> Value:
    require(code.unsigned(byte := as_index(value)) < 256)
    at = slices.checked(as_index(index), data.length)
    here().effect()
    code.module().stored_to.append(data.data)
    code.store(byte.cast(dtypes.uint8), data.data, at, ELEMENTS)
    return NONE


@does(list.append, deque.append)
def append(items: List, value: Value) -> Value:
    value = items.admitted(value)
    items.reshape()
    items.reserve(1)
    here().effect()
    items.append(value)
    if items.cls is deque:
        with code.when(items.length > items.get("limit")):
            items.drop_first()
    return NONE


@does(deque.appendleft)
def _append_left(items: List, value: Value) -> Value:
    value = items.admitted(value)
    items.reshape()
    items.reserve(1, in_front=True)
    here().effect()
    items.drop_first(-1)
    items.write(NULL, value)
    items.set(length=items.length.minimum(items.get("limit")))
    return NONE


@does(list.extend, operator.iadd)
def _extend(function: Any, items: List, more: Sequence) -> Value:
    _only_lists(items)
    if function is operator.iadd and not isinstance(more, List | Tuple | Text):
        raise UnsupportedError("`+=` of a list and an array")
    with code.into([]):
        items.admitted(item_of(more, code.fresh(code.WORD)))
    items.reserve(count := length_of(more))
    here().effect()
    with code.counting(count) as index:
        items.append(items.admitted(item_of(more, index)))
    here().spend(count)
    return items if function is operator.iadd else NONE


@does(list.insert)
def _insert(items: List, index: Number, value: Value) -> Value:
    wanted, length, value = as_index(index), items.length, items.admitted(value)
    at = choose(wanted < 0, (wanted + length).maximum(0), wanted.minimum(length))
    items.reserve(1)
    here().effect()
    items.move(at + 1, at, length - at)
    items.write(at, value)
    items.set(length=length + 1)
    items.touch(at)
    here().spend(length - at >> 3)
    return NONE


def _take(items: List, at: UOp) -> Value:
    value, length = items.read(at), items.length
    items.reshape()
    here().effect()
    if code.fixed(at) == 0:
        items.drop_first()
        return value
    with code.when(at + 1 < length):
        items.move(at, at + 1, length - at - 1)
        here().spend(length - at >> 3)
    items.set(length=length - 1)
    items.touch(at)
    return value


@does(list.pop)
def _pop_at(items: List, index: Number) -> Value:
    at = slices.checked(wanted := as_index(index), items.length)
    return _take(items, wanted if code.fixed(wanted) == 0 else at)


@does(list.pop, deque.pop)
def pop(items: List) -> Value:
    require((length := items.length) > 0)
    value = items.read(length - 1)
    items.reshape()
    here().effect()
    items.set(length=length - 1)
    items.touch(length - 1)
    return value


@does(deque.popleft)
def _pop_left(items: List) -> Value:
    return _pop_at(items, number(0))


@does(operator.delitem)
def _delete(items: List, index: Number) -> Value:
    _pop_at(items, index)
    return NONE


@does(operator.delitem)
def _delete_slice(items: List, key: Made) -> Value:
    require(code.equal(slices.resolved(key, items.length)[2], 1))
    return _set_slice(items, key, Tuple(()))


@does(list.index, deque.index, tuple.index)
def _index(items: List | Tuple | OpenTuple, wanted: Value) -> Value:
    require(comparing.is_itself(wanted))
    require((at := position_of(items, wanted)) >= 0)
    return number(at)


@does(list.remove, deque.remove)
def _remove(items: List, wanted: Value) -> Value:
    _take(items, as_index(_index(items, wanted)))
    return NONE


@does(list.count, deque.count, tuple.count)
def _count(items: List | Tuple | OpenTuple, wanted: Value) -> Value:
    require(comparing.is_itself(wanted))
    total = code.Slot(0)
    with code.counting(length_of(items)) as index:
        total.set(total.get() + word(comparing.holds(operator.eq, item_of(items, index), wanted)))
    here().spend(length_of(items))
    return number(total.get())


@does(list.clear, deque.clear)
def _clear(items: List) -> Value:
    items.reshape()
    here().effect()
    items.set(length=0)
    items.touch()
    return NONE


@does(list.reverse, deque.reverse)
def _reverse(items: List) -> Value:
    items.reshape()
    here().effect()
    with code.counting((length := items.length) >> 1) as index:
        first, last = items.read(index), items.read(length - 1 - index)
        items.write(index, last)
        items.write(length - 1 - index, first)
    items.touch()
    return NONE


@does(operator.setitem)
def _set_slice(items: List, key: Made, values: Sequence | Made) -> Value:
    _only_lists(items)
    first, count, step = slices.resolved(key, items.length)
    new = building.list_of(values).joined(items)
    growth = new.length - count
    require(code.any_of(code.equal(step, 1), growth.eq(0)))
    items.reserve(growth.maximum(0))
    here().effect()
    with code.when(growth.ne(0)):
        items.move(first + new.length, first + count, items.length - first - count)
        items.set(length=items.length + growth)
    with code.counting(new.length) as index:
        items.write(first + index * step, new.read(index))
    items.touch(first if code.fixed(step) == 1 else 0)
    return NONE
