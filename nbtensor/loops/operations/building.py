"""New lists, deques, tuples and dicts. Making one is no effect, since nothing else can see it yet."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Any

from nbtensor.loops import code
from nbtensor.loops.operations import iteration, mappings
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.heap import Collection
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.lists import NO_LIMIT, List
from nbtensor.loops.values.numbers import Number
from nbtensor.loops.values.records import Record
from nbtensor.loops.values.tables import Table
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Lambda, Made, OpenTuple, is_flat, new_tuple


def new_list(values: Sequence[Value], cls: type = list) -> List:
    here().checks.settle()
    kind = List(cls, items=here().remembered("items", Fact))
    values = [kind.admitted(value) for value in values]
    made, kind.items.root.usual_count = kind.with_room(len(values)), len(values) or None
    for value in values:
        made.append(value)
    return made


def list_of(*parts: Value) -> List:
    """Of the items of each in turn, for a part of another operation."""
    made = new_list([])
    for part in parts:
        items, made = iteration.items_of(part), made.joined(part) if isinstance(part, List) else made
        made.reserve(part.length if isinstance(part, List) else code.NULL if items.count is None else items.count)
        with iteration.each(items) as item:
            item = made.admitted(item)
            made.reserve(1)
            made.append(item)
    made.items.root.usual_count = _usual_count(parts)
    return made


def _usual_count(parts: Sequence[Value]) -> int | None:
    counts = [
        each.items.root.usual_count if isinstance(each, List | OpenTuple) else iteration.fixed_count(each)
        for each in parts
    ]
    return None if None in counts else sum(each or 0 for each in counts)


def open_tuple(*parts: iteration.Sequence) -> OpenTuple:
    """Of the items of each part in turn."""
    here().checks.settle()
    kind = OpenTuple(here().remembered("open tuple", Fact))
    for part in parts:
        with code.into([]):
            item = iteration.item_of(part, code.fresh(code.WORD))
        if not is_flat(item):
            raise UnsupportedError(f"a tuple of any length that holds {item}")
        kind.items.widen(item)
    kind.items.root.usual_count = _usual_count(parts)
    made, start = kind.unfilled(sum(map(iteration.length_of, parts), code.NULL), require), code.NULL
    for part in parts:
        with code.counting(length := iteration.length_of(part)) as index:
            made.write(start + index, iteration.item_of(part, index))
        start += length
    here().spend(start)
    return made


@does(tuple)
def _tuple(items: Value) -> Value:
    if isinstance(items, OpenTuple):
        return items
    if isinstance(items, iteration.Sequence) and code.fixed(iteration.length_of(items)) is not None:
        return new_tuple(*iteration.every_item(items))
    return open_tuple(items if isinstance(items, iteration.Sequence) else list_of(items))


def new_table(cls: type, factory: Value = NONE) -> Table:
    return Table((cls, factory), keys=here().remembered("keys", Fact), values=here().remembered("values", Fact)).new()


def new_dict(pairs: Sequence[tuple[Value, Value]]) -> Value:
    names = tuple(key.literal for key, _ in pairs if isinstance(key, Text) and isinstance(key.literal, str))
    if pairs and len(set(names)) == len(pairs) and not (form := here().form(dict, names)).is_table:
        return mappings.with_fields(Record(form), {name: value for name, (_, value) in zip(names, pairs, strict=True)})
    made = new_table(dict)
    for key, value in pairs:
        mappings.put(made, key, value)
    return made


@does(list)
def _list(*items: iteration.Sequence | Collection | Made) -> Value:
    if len(items) > 1:
        raise UnsupportedError("these arguments")
    return list_of(*items)


@does(dict, Counter)
def _table(function: Any, /, **fields: Value) -> Value:
    if fields and function is not dict:
        raise UnsupportedError("these arguments")
    return (
        new_dict([(caller().constant(name), each) for name, each in fields.items()]) if fields else new_table(function)
    )


@does(defaultdict)
def _with_default(factory: Known | Lambda) -> Value:
    if not (callable(factory.thing) if isinstance(factory, Known) else not factory.items):
        raise UnsupportedError("this factory")
    return new_table(defaultdict, factory)


@does(deque)
def _deque(iterable: iteration.Sequence | None = None, maxlen: Number | None = None) -> Value:
    made, length = new_list([], deque), iteration.length_of(iterable) if iterable else code.NULL
    if maxlen:
        require(code.all_of(length <= (limit := as_index(maxlen)), limit < NO_LIMIT))
        made.set(limit=limit)
    made.reshape()
    if iterable:
        made.reserve(length)
        with code.counting(length) as index:
            made.append(made.admitted(iteration.item_of(iterable, index)))
    return made
