"""New lists, deques, dicts and sets. Making one is no effect, since nothing else can see it yet."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Any

from nbtensor.loops import code
from nbtensor.loops.operations import iteration, mappings
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.base import Fact, Value
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.lists import NO_LIMIT, List
from nbtensor.loops.values.numbers import Number
from nbtensor.loops.values.records import Record
from nbtensor.loops.values.tables import FACTORIES, Table
from nbtensor.loops.values.text import Text


def new_list(values: Sequence[Value], cls: type = list) -> List:
    here().checks.settle()
    kind = List(cls, items=here().remembered("items", Fact))
    values = [kind.admitted(value) for value in values]
    made = kind.with_room(len(values))
    for value in values:
        made.append(value)
    return made


def list_of(iterable: Value) -> List:
    """For a part of another operation."""
    items, made = iteration.items_of(iterable), new_list([])
    made = made.joined(iterable) if isinstance(iterable, List) else made
    index = code.Slot(0, code.LENGTHS)
    made.reserve(
        iterable.length if isinstance(iterable, List | Table) else code.NULL if items.count is None else items.count
    )
    with code.block(repeats=True) as copying:
        code.jump(copying, code.FALSE if items.count is None else index.get() >= items.count)
        code.jump(copying, code.not_(items.more(index.get())) if items.more else code.FALSE)
        item = made.admitted(items.at(index.get()))
        made.reserve(1)
        made.append(item)
        index.set(index.get() + 1)
    here().spend(index.get())
    return made


def new_table(cls: type, factory: Any = None) -> Table:
    return Table((cls, factory), keys=here().remembered("keys", Fact), values=here().remembered("values", Fact)).new()


def new_set(keys: Sequence[Value]) -> Value:
    made = new_table(set)
    for key in keys:
        mappings.entry_for(made, key, lambda: NONE)
    return made


def new_dict(pairs: Sequence[tuple[Value, Value]]) -> Value:
    names = tuple(key.literal for key, _ in pairs if isinstance(key, Text) and isinstance(key.literal, str))
    if pairs and len(set(names)) == len(pairs) and not (form := here().form(dict, names)).is_table:
        values = [Record(form).admitted(name, value) for name, (_, value) in zip(names, pairs, strict=True)]
        record = Record(form).new()
        for name, value in zip(names, values, strict=True):
            record.write(name, value)
        return record
    made = new_table(dict)
    for key, value in pairs:
        mappings.put(made, key, value)
    return made


@does(list)
def _list() -> Value:
    return new_list([])


@does(dict, set, Counter)
def _table(function: Any) -> Value:
    return new_table(function)


@does(defaultdict)
def _with_default(factory: Known) -> Value:
    if factory.thing not in FACTORIES:
        raise UnsupportedError("this factory")
    return new_table(defaultdict, factory.thing)


@does(deque)
def _deque(iterable: iteration.Sequence | None = None, maxlen: Number | None = None) -> Value:
    made, length = new_list([], deque), iteration.length_of(iterable) if iterable else code.NULL
    if maxlen:
        require(code.all_of(length <= (limit := as_index(maxlen)), limit < NO_LIMIT))
        made.set("limit", limit)
    if iterable:
        made.reserve(length)
        with code.counting(length) as index:
            made.append(made.admitted(iteration.item_of(iterable, index)))
    return made
