"""What can be looped over. An iterable is its items by number, so a loop needs only one counter."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.loops import code, iterators
from nbtensor.loops.code import LENGTHS, NULL, Slot, all_of, choose, equal, word
from nbtensor.loops.iterators import Name, backwards, elements, onwards, walking
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import comparing
from nbtensor.loops.values.arrays import ELEMENTS, Array
from nbtensor.loops.values.base import Mixed, Sizes, Value
from nbtensor.loops.values.exposed import Exposed
from nbtensor.loops.values.heap import Collection
from nbtensor.loops.values.known import NONE, Known, Opaque, known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import Number, number
from nbtensor.loops.values.options import Merge, ask, split
from nbtensor.loops.values.records import refuse_as_record
from nbtensor.loops.values.sets import Set
from nbtensor.loops.values.tables import Table
from nbtensor.loops.values.text import ByteArray, Text
from nbtensor.loops.values.tuples import Made, OpenTuple, Tuple, Unstarted, new_tuple

Sequence = List | Tuple | OpenTuple | Text | ByteArray | Array
VIEWS = {dict.keys: "keys", dict.values: "values", dict.items: "items"}
ITEMS_OF_MADE: dict[object, Callable[[Made], Items]] = {}  # by maker, for those that other modules define
_FAR = 1 << 61  # a range within this cannot overflow


@dataclass
class Items:
    iterable: Value  # boxed at an exit, to give the items that are left
    at: Callable[[UOp], Value]
    count: UOp | None = None
    more: Callable[[UOp], UOp] | None = None  # for what can change while it is looped over
    walked: tuple[Collection, ...] = ()  # those that must keep their items meanwhile


@contextmanager
def each(items: Items) -> Iterator[Value]:
    """A loop within one operation."""
    index = Slot(0, LENGTHS)
    with code.block(repeats=True) as going:
        code.jump(going, code.FALSE if items.count is None else index.get() >= items.count)
        code.jump(going, code.not_(items.more(index.get())) if items.more else code.FALSE)
        yield items.at(index.get())
        index.set(index.get() + 1)
    here().spend(index.get())


def item_of(sequence: Sequence, index: UOp) -> Value:
    """The index is in range."""
    if isinstance(sequence, List | OpenTuple):
        return sequence.read(index)
    if isinstance(sequence, Text):
        return sequence.piece(index, word(1)) if sequence.of is str else number(word(sequence.point(index)))
    if isinstance(sequence, ByteArray):
        code.module().array_reads += 1
        return number(word(code.load(dtypes.uint8, sequence.data, index, ELEMENTS)))
    if isinstance(sequence, Array):
        offset = index * sequence.strides[0]
        return (
            sequence.read(offset)
            if sequence.ndim == 1
            else sequence.view(offset, sequence.shape[1:], sequence.strides[1:])
        )
    if (at := code.fixed(index)) is not None and 0 <= at < len(sequence.items):
        return sequence.items[at]
    result = Merge()
    for at, item in enumerate(sequence.items):
        with code.when(index.eq(at) if at else code.TRUE):
            result.put(item)
    return result.get() if sequence.items else Mixed()


def length_of(sequence: Sequence) -> UOp:
    return sequence.shape[0] if isinstance(sequence, Array) else sequence.length


def items_of(value: Value) -> Items:
    match value:
        case Collection() if value.cls is not list:
            return items_of(Made((value, known(Name("")), number(0)), walking))
        case _ if isinstance(value, Sequence):
            return replace(_onwards(value, NULL), iterable=value)
        case Mixed(options) if any(isinstance(option, Sequence) for option in options):
            return _of_any_sequence(value)
        case Mixed(options) if options and all(map(_range_in, options)):  # as a sweep that goes either way
            return items_of(split(value, lambda option: _range_in(option) or option))
        case Exposed():
            return items_of(Made((value, number(0)), onwards))
        case Made(parts, maker) if maker is range:
            start, count, step = range_parts(value)
            return Items(value, lambda index: number(_in_range(start + index * step, parts)), count)
        case Made((Made() as inner, _), maker) if maker is onwards:
            return items_of(inner)
        case Made((sequence, first), maker) if maker is onwards and isinstance(sequence, Sequence):
            return replace(_onwards(sequence, _position(first)), iterable=value)
        case Made((sequence, last), maker) if maker is backwards and isinstance(sequence, Sequence):
            end = as_index(last)
            more = (lambda index: end - index < length_of(sequence)) if isinstance(sequence, List | ByteArray) else None
            walked = (sequence,) if isinstance(sequence, List) and sequence.cls is deque else ()
            return Items(value, lambda index: item_of(sequence, end - index), _position(number(end + 1)), more, walked)
        case Made((Array(Number()) as array, first), maker) if maker is elements:
            items, as_item = _onwards(array, _position(first)), getattr(array.element.cls, "item")  # noqa: B009
            return Items(value, lambda index: natively(as_item, items.at(index)), items.count)
        case Made((Table() as table,), maker) if maker in VIEWS:
            return items_of(Made((table, known(Name(VIEWS[maker])), number(0)), walking))
        case Made((Table() | Set() | List() as table, Known(view), first), maker) if maker is walking:
            return _walking(value, table, view, _position(first))
        case Made((inner, start), maker) if maker is enumerate:
            items, first_count = items_of(inner), _near(as_index(start))
            at = lambda index: new_tuple(number(first_count + index), items.at(index))  # noqa: E731
            return replace(items, iterable=Made((items.iterable, start), enumerate), at=at)
        case Made(_, maker) if maker in ITEMS_OF_MADE:
            return ITEMS_OF_MADE[maker](value)
        case Made(parts, maker) if maker is zip and parts:
            return _zipped([items_of(part) for part in parts])
    for leaf in value.leaves():
        refuse_as_record(leaf)
    raise UnsupportedError(f"a loop over {value}")


def _range_in(value: Value) -> Made | None:
    """Which may have been reversed."""
    match value:
        case Made((Made() as inner, _), maker) if maker is onwards:
            return _range_in(inner)
    return value if isinstance(value, Made) and value.maker is range else None


def _position(value: Value) -> UOp:
    return code.bounded(as_index(value), *LENGTHS)


def _near(value: UOp) -> UOp:
    require(all_of(value > -_FAR, value < _FAR))
    return code.bounded(value, -_FAR, _FAR)


def _onwards(sequence: Sequence, first: UOp) -> Items:
    at = lambda index: item_of(sequence, first + index)  # noqa: E731
    if isinstance(sequence, List | ByteArray):
        return Items(sequence, at, more=lambda index: first + index < sequence.length)
    return Items(sequence, at, (length_of(sequence) - first).maximum(0))


def _of_any_sequence(value: Mixed) -> Items:
    """Such as tuples of several lengths, or a list where there may be None."""
    options = [option for option in value.among if isinstance(option, Sequence)]
    require(code.any_of(*map(value.holds, options)))
    if len(options) == 1:
        return items_of(options[0])

    def at(index: UOp) -> Value:
        result = Merge()
        for option in options:
            with code.when(value.holds(option)):
                result.put(item_of(option, index))
        return result.get()

    def length() -> UOp:
        return word(ask(value, lambda option: length_of(option) if isinstance(option, Sequence) else NULL))

    return Items(value, at, more=lambda index: index < length())


def _walking(iterable: Value, table: Table | Set | List, view: str, first: UOp) -> Items:
    if isinstance(table, Table):
        table.compact()
    elif isinstance(table, Set):
        cursor = Slot(0)
        with code.counting(first):
            table.next_live(cursor)

    def at(index: UOp) -> Value:
        if isinstance(table, List):
            return table.read(first + index)
        if isinstance(table, Set):
            return table.key_at(table.next_live(cursor))
        entry = table.entry(first + index)
        if view == "items":
            return new_tuple(table.key_at(entry), table.value_at(entry))
        return table.value_at(entry) if view == "values" else table.key_at(entry)

    return Items(iterable, at, (table.length - first).maximum(0), walked=(table,))


def _zipped(parts: list[Items]) -> Items:
    counts, tests = [each.count for each in parts if each.count is not None], [each.more for each in parts if each.more]
    count = None
    for each in counts:
        count = each if count is None else count.minimum(each)
    more = (lambda index: all_of(*(test(index) for test in tests))) if tests else None
    return Items(
        Made(tuple(each.iterable for each in parts), zip),
        lambda index: new_tuple(*(each.at(index) for each in parts)),
        count,
        more,
        tuple(table for part in parts for table in part.walked),
    )


def range_parts(value: Made) -> tuple[UOp, UOp, UOp]:
    """Its first item, its length and its step."""
    start, stop, step = (_near(as_index(part)) for part in value.items)
    span, stride = choose(step > 0, stop - start, start - stop), choose(step > 0, step, -step)
    count = (
        span.maximum(0) if code.fixed(stride) == 1 else (span + stride - 1).maximum(0).alu(Ops.IDIV, stride.maximum(1))
    )
    return start, count, step


def _in_range(item: UOp, parts: tuple[Value, ...]) -> UOp:
    start, stop, step = (part.value if isinstance(part, Number) else code.fresh(code.WORD) for part in parts)
    lowest = (
        start.lowest if step.lowest > 0 else stop.lowest + 1 if step.highest < 0 else min(start.lowest, stop.lowest)
    )
    highest = (
        stop.highest - 1 if step.lowest > 0 else start.highest if step.highest < 0 else max(start.highest, stop.highest)
    )
    return code.bounded(item, max(lowest, -_FAR), min(highest, _FAR))


def every_item(value: Value, count: int | None = None) -> list[Value]:
    """For unpacking. If no count is given, the value's kind must fix it."""
    if isinstance(value, Mixed):
        value = split(value, lambda option: new_tuple(*every_item(option, count)))
    if isinstance(value, Opaque) and value.is_inert and issubclass(value.cls, tuple):  # as a result of `scipy.stats` is
        kind = caller().kind_of([tuple(value.example(Sizes(1, 1)))])
        value = caller().step(known(tuple), [value], {}, kind, is_final=False)
    if not isinstance(value, Sequence) or (count is None and code.fixed(length_of(value)) is None):
        raise UnsupportedError(f"unpacking {value}")
    count = code.fixed(length_of(value)) or 0 if count is None else count
    if not (has_count := equal(length_of(value), count)).highest:
        raise UnsupportedError(f"unpacking {value} into {count}")
    require(has_count)
    return [item_of(value, word(index)) for index in range(count)]


def fixed_count(value: Value) -> int | None:
    """How many items it has, if its kind says."""
    if isinstance(value, Made) and value.maker in iterators.WRAPPERS:
        counts = [fixed_count(part) for part in value.items[: 1 if value.maker is enumerate else None]]
        return None if None in counts else min(count or 0 for count in counts)
    if isinstance(value, Made) and value.maker is range:
        bounds = [getattr(part, "literal", None) for part in value.items]
        return None if None in bounds else len(range(*bounds))  # type: ignore[arg-type]
    return code.fixed(length_of(value)) if isinstance(value, Tuple | Array) else None


def position_of(sequence: Sequence, wanted: Value) -> UOp:
    """That of the first equal item, or -1."""
    result = Slot(-1)
    with (
        code.block() as done,
        code.counting(length_of(sequence)) as index,
        code.when(comparing.holds(operator.eq, item_of(sequence, index), wanted)),
    ):
        result.set(index)
        code.jump(done)
    here().spend(length_of(sequence))
    return result.get()


@does(slice)
def _slice(first: Number | Known, second: Number | Known | None = None, third: Number | Known = NONE) -> Value:
    return Made((first, second, third) if second else (NONE, first, third), slice)


@does(range)
def _range(first: Value, second: Value | None = None, third: Value | None = None) -> Value:
    start, stop = (as_index(first), as_index(second)) if second else (NULL, as_index(first))
    step = as_index(third) if third else word(1)
    require(code.not_(equal(step, 0)))
    return Made((number(start), number(stop), number(step)), range)


def _is_iterable(value: Value) -> bool:
    is_made = isinstance(value, Made) and (value.maker in (range, *iterators.STATEFUL) or value.maker in VIEWS)
    is_array = isinstance(value, Exposed) and value.cls is np.ndarray
    return is_made or is_array or isinstance(value, Sequence | Collection)


@does(enumerate, zip)
def _wrapped(function: Any, *parts: Value, start: Number | None = None) -> Value:
    if function is enumerate and len(parts) + bool(start) in (1, 2):
        iterables, parts = parts[:1], (parts[0], number(as_index((*parts[1:], start or number(0))[0])))
    elif function is zip and not start:
        iterables = parts
    else:
        raise UnsupportedError("these arguments")
    if not all(map(_is_iterable, iterables)):
        raise UnsupportedError("these arguments")
    return Made(parts, function)


@does(reversed)
def _reversed(sequence: Sequence | Made) -> Value:
    if isinstance(sequence, Made) and sequence.maker is range:
        start, count, step = range_parts(sequence)
        last = code.bounded(start + (count - 1) * step, -4 * _FAR, 3 * _FAR)
        return Made((Made((number(last), number(start - step), number(-step)), range), number(0)), onwards)
    if isinstance(sequence, Made):
        raise UnsupportedError("reversed")
    return Made((sequence, number(length_of(sequence) - 1)), backwards)


@does(iter)
def _iterator(items: Sequence | Collection) -> Value:
    if isinstance(items, Collection) and items.cls is not list:
        return Made((items, known(Name("")), number(0)), walking)
    return Made((items, number(0)), onwards)


@does(next)
def _first(iterator: Made) -> Value:
    """Nothing else holds the iterator, since it can have no name."""
    if iterator.maker not in iterators.STATEFUL:
        raise UnsupportedError("next")
    items = items_of(iterator)
    require(
        all_of(code.TRUE if items.count is None else items.count > 0, items.more(NULL) if items.more else code.TRUE)
    )
    return items.at(NULL)


@does(len)
def _length(value: Sequence | Collection | Made) -> Value:
    if not isinstance(value, Made):
        return number(value.length if isinstance(value, Collection) else length_of(value))
    if value.maker is not range and value.maker not in VIEWS:
        raise UnsupportedError("len")
    return number(range_parts(value)[1]) if value.maker is range else natively(len, value.items[0])


@does(list, set, sum, any, all, min, max)
def _consumed(function: Any, items: Sequence | Collection | Made | Unstarted, start: Value | None = None) -> Value:
    is_sized_first = function is set and items.cls in (dict, set, frozenset)
    if function is list and not isinstance(items, Unstarted):
        raise UnsupportedError("a list that another rule makes")
    if (
        not (_is_iterable(items) or isinstance(items, Unstarted))
        or (start and function is not sum)
        or is_sized_first
        or fixed_count(items) == 0
    ):
        raise UnsupportedError("these arguments")
    return caller().consume(function.__name__, items, start or number(0))
