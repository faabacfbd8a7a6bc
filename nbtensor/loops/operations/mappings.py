"""Operations on dicts."""

from __future__ import annotations

import operator
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import TRUE, Slot, when
from nbtensor.loops.operations.iteration import VIEWS
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require, require_or_raise
from nbtensor.loops.values import comparing
from nbtensor.loops.values.base import Mixed, Value
from nbtensor.loops.values.keywords import Keywords
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import storable
from nbtensor.loops.values.numbers import literal, number
from nbtensor.loops.values.options import Merge
from nbtensor.loops.values.records import Record
from nbtensor.loops.values.tables import Table
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Made


def _found(table: Table, key: Value) -> UOp:
    here().checks.settle()
    require(comparing.is_itself(key))
    return table.find(key)


def entry_for(table: Table, key: Value, default: Callable[[], Value]) -> UOp:
    """Adds the key if it is new. The caller notes the effect afterwards, since doing it twice changes nothing."""
    entry = Slot(_found(table, key))
    key = storable(key, table.keys)
    with when(entry.get().eq(0)):
        value = storable(default(), table.values)
        table.reshape()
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
    if table.group[1] != NONE:
        if (factory := getattr(table.group[1], "thing", None)) not in (int, float, list, set, dict, Counter, deque):
            raise UnsupportedError("this factory")
        make = lambda: literal(factory()) if factory in (int, float) else natively(factory)  # noqa: E731
        entry = entry_for(table, key, lambda: here().within(table.values, make))
        here().effect()
        return table.value_at(entry)
    return _get_or(table, key, number(0)) if table.cls is Counter else _get_stored(table, key)


@does(dict.__getitem__)
def _get_stored(table: Table, key: Value) -> Value:
    is_there = (entry := _found(table, key)).ne(0)
    require_or_raise(is_there, KeyError) if table.cls is dict else require(is_there)
    return _as_usual_for(key, table.value_at(entry))


def _as_usual_for(key: Value, value: Value) -> Value:
    """Parameters and their gradients have the same names, and any operation on them suits only one kind."""
    families = here().families_under(key.literal) if isinstance(key, Text) and isinstance(value, Mixed) else ()
    usual = [each for each in value.options if each.family in families]
    if not (len(usual) == 1 and isinstance(value, Mixed) and here().may_assume()):
        return value
    require(value.holds(usual[0]))
    return usual[0]


@does(operator.setitem)
def _set(table: Table, key: Value, value: Value) -> Value:
    put(table, key, value)
    here().effect()
    return NONE


@does(dict.get)
def _get_or(table: Table, key: Value, default: Value = NONE) -> Value:
    return _value_or(table, _found(table, key), default)


@does(dict.setdefault)
def _add(table: Table, key: Value, default: Value = NONE) -> Value:
    entry = entry_for(table, key, lambda: default)
    here().effect()
    return table.value_at(entry)


@does(operator.contains)
def _contains(table: Table | Made, key: Value) -> Value:
    if isinstance(table, Made):
        return natively(operator.contains, table.items[0], key) if table.maker is dict.keys else _decline()
    return number(_found(table, key).ne(0))


def _decline() -> Value:
    raise UnsupportedError("in")


@does(dict.pop, operator.delitem)
def _remove(function: Any, table: Table, key: Value, default: Value | None = None) -> Value:
    if default and function is not dict.pop:
        raise UnsupportedError("these arguments")
    table.reshape()
    table.reserve()
    entry = _found(table, key)
    require(TRUE if default else entry.ne(0))
    result = (
        NONE if function is not dict.pop else _value_or(table, entry, default) if default else table.value_at(entry)
    )
    here().effect()
    with when(entry.ne(0)):
        table.remove(entry)
    return result


@does(dict.clear)
def _clear(table: Table) -> Value:
    table.reshape()
    here().effect()
    table.clear()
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
def _set_key(record: Record, key: Text, value: Value) -> Value:
    return set_field(record, _field(record, key), value)


def with_fields(kind: Record, fields: Mapping[str, Value]) -> Record:
    """A new one."""
    values, record = {name: kind.admitted(name, value) for name, value in fields.items()}, kind.new()
    for name, value in values.items():
        record.write(name, value)
    return record


def set_field(record: Record, name: str, value: Value) -> Value:
    value = record.admitted(name, value, replaces=True)
    here().effect()
    here().own(record.exchange(name, value))
    return NONE


@does(operator.getitem, dict.get, operator.contains)
def _of_keywords(function: Any, given: Keywords, key: Text, default: Value = NONE, /) -> Value:
    found = given.by_name.get(key.literal) if isinstance(key.literal, str) else None
    if not isinstance(key.literal, str) or (function is operator.getitem and not found):
        raise UnsupportedError("this key")
    return number(code.TRUE if found else code.FALSE) if function is operator.contains else found or default


@does(dict.update)
def _update_fields(record: Record, /, **fields: Value) -> Value:
    if record.cls is not dict or not {*fields} <= {*record.group.keys}:
        raise UnsupportedError("this update")
    values = {name: record.admitted(name, value) for name, value in fields.items()}
    here().effect()
    for name, value in values.items():
        record.write(name, value)
    return NONE
