"""Operations on dicts and sets."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import TRUE, Slot, when
from nbtensor.loops.operations.iteration import VIEWS, item_of, length_of
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import comparing
from nbtensor.loops.values.base import Merge, Value
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import List, storable
from nbtensor.loops.values.numbers import literal, number
from nbtensor.loops.values.records import Record
from nbtensor.loops.values.tables import Table
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Made, Tuple


def _found(table: Table, key: Value) -> UOp:
    here().checks.settle()
    require(comparing.is_itself(key))
    return table.find(key)


def _only_dicts(table: Table) -> None:
    if table.cls is set:
        raise UnsupportedError("a subscript of a set")


def entry_for(table: Table, key: Value, default: Callable[[], Value]) -> UOp:
    """Adds the key if it is new. The caller notes the effect afterwards, since doing it twice changes nothing."""
    entry = Slot(_found(table, key))
    key = storable(key, table.keys)
    with when(entry.get().eq(0)):
        value = default() if table.cls is set else storable(default(), table.values)
        table.reserve()
        entry.set(table.add(key, value))
    return entry.get()


def put(table: Table, key: Value, value: Value) -> None:
    value = storable(value, table.values)
    table.overwrite(entry_for(table, key, lambda: value), value)


def _value_or(table: Table, entry: UOp, default: Value) -> Value:
    result = Merge()
    result.put(default)
    with when(entry.ne(0)):
        result.put(table.value_at(entry))
    return result.get()


@does(operator.getitem)
def _get(table: Table, key: Value) -> Value:
    _only_dicts(table)
    if table.cls is defaultdict and (factory := table.group[1]):
        entry = entry_for(table, key, lambda: literal(factory()) if factory in (int, float) else natively(factory))
        here().effect()
        return table.value_at(entry)
    entry = _found(table, key)
    if table.cls is Counter:
        return _value_or(table, entry, number(0))
    require(entry.ne(0))
    return table.value_at(entry)


@does(operator.setitem)
def _set(table: Table, key: Value, value: Value) -> Value:
    _only_dicts(table)
    put(table, key, value)
    here().effect()
    return NONE


@does(dict.get)
def _get_or(table: Table, key: Value, default: Value = NONE) -> Value:
    return _value_or(table, _found(table, key), default)


@does(dict.setdefault, set.add)
def _add(table: Table, key: Value, default: Value = NONE) -> Value:
    entry = entry_for(table, key, lambda: default)
    here().effect()
    return NONE if table.cls is set else table.value_at(entry)


@does(operator.contains)
def _contains(table: Table | Made, key: Value) -> Value:
    if isinstance(table, Made):
        return natively(operator.contains, table.items[0], key) if table.maker is dict.keys else _decline()
    return number(_found(table, key).ne(0))


def _decline() -> Value:
    raise UnsupportedError("in")


@does(dict.pop, operator.delitem, set.remove, set.discard)
def _remove(function: Any, table: Table, key: Value, default: Value | None = None) -> Value:
    if (function is operator.delitem and table.cls is set) or (default and function is not dict.pop):
        raise UnsupportedError("these arguments")
    table.reserve()
    entry = _found(table, key)
    require(TRUE if default or function is set.discard else entry.ne(0))
    result = (
        NONE if function is not dict.pop else _value_or(table, entry, default) if default else table.value_at(entry)
    )
    here().effect()
    with when(entry.ne(0)):
        table.remove(entry)
    return result


@does(dict.clear, set.clear)
def _clear(table: Table) -> Value:
    here().effect()
    table.clear()
    return NONE


@does(set.update)
def _update(table: Table, more: List | Tuple) -> Value:
    with code.counting(length_of(more)) as index:
        entry_for(table, item_of(more, index), lambda: NONE)
    here().effect()
    here().spend(length_of(more))
    return NONE


@does(*VIEWS)
def _view(function: Any, table: Table) -> Value:
    return Made((table,), function)


# A dict that is only ever given literal keys is a record.


def _field(record: Record, key: Text) -> str:
    if record.cls is not dict or not isinstance(key.literal, str) or key.literal not in record.group.keys:
        raise UnsupportedError("this key")
    return key.literal


@does(operator.getitem)
def _get_field(record: Record, key: Text) -> Value:
    return record.read(_field(record, key))


@does(dict.get)
def _get_field_or(record: Record, key: Text, default: Value = NONE) -> Value:
    return _get_field(record, key)


@does(operator.setitem)
def _set_field(record: Record, key: Text, value: Value) -> Value:
    value = record.admitted(name := _field(record, key), value)
    here().effect()
    record.write(name, value)
    return NONE
