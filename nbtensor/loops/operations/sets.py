"""Operations on sets. Those that are built of these are in `restated`."""

from __future__ import annotations

import operator
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import Slot, when
from nbtensor.loops.operations import iteration
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import comparing
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import storable
from nbtensor.loops.values.numbers import number
from nbtensor.loops.values.sets import Set, are_as_expected
from nbtensor.loops.values.tables import Table
from nbtensor.loops.values.tuples import Made


def new_set(*keys: Value) -> Set:
    if not are_as_expected():
        raise UnsupportedError("a set")
    made = Set(set, keys=here().remembered("keys", Fact)).new()
    made.reshape()
    for key in keys:
        _put(made, key)
    return made


def _found(table: Set, key: Value) -> UOp:
    here().checks.settle()
    require(comparing.is_itself(key))
    return table.find(key)


def _put(table: Set, key: Value) -> None:
    """The caller notes the effect afterwards, since doing it twice changes nothing."""
    comparing.require_hashable(key)
    here().checks.settle()
    require(comparing.is_itself(key))
    table.add(storable(key, table.keys))


def _change(table: Set) -> None:
    if table.cls is not set:
        raise UnsupportedError("a change to a frozenset")
    table.reshape()


@does(set, set.copy)
def _copy(other: Set | None = None) -> Value:
    made = new_set()
    if other:
        made.joined(other).merge(other)
        here().spend(other.length)
    return made


@does(operator.contains)
def _contains(table: Set, key: Value) -> Value:
    return number(_found(table, key).ne(0))


@does(set.add)
def _add(table: Set, key: Value) -> Value:
    _change(table)
    _put(table, key)
    here().effect()
    return NONE


@does(set.remove, set.discard)
def _remove(function: Any, table: Set, key: Value) -> Value:
    slot = _found(table, key)
    require(code.TRUE if function is set.discard else slot.ne(0))
    _change(table)
    here().effect()
    with when(slot.ne(0)):
        table.remove(slot)
    return NONE


@does(set.pop)
def _pop(table: Set) -> Value:
    require(table.length > 0)
    _change(table)
    here().effect()
    table.remove(slot := table.next_live(finger := Slot(table.get("finger"))))
    table.set(finger=finger.get())
    return table.key_at(slot)


@does(set.clear)
def _clear(table: Set) -> Value:
    _change(table)
    here().effect()
    table.clear()
    return NONE


@does(set.update, operator.ior)
def _merge(function: Any, table: Set, other: Set) -> Value:
    _change(table)
    table.joined(other).merge(other)
    here().effect()
    here().spend(other.length)
    return NONE if function is set.update else table


@does(set.update)
def _update(table: Set, more: iteration.Sequence | Table | Made) -> Value:
    items = iteration.items_of(more)
    _change(table)
    if isinstance(more, Table) and more.cls is dict:
        table.expect(more.length)
    with iteration.each(items) as item:
        _put(table, item)
    here().effect()
    return NONE


@does(set.difference_update, operator.isub)
def _remove_all(function: Any, table: Set, other: Set) -> Value:
    require(table.address.ne(other.address))
    _change(table)
    with iteration.each(iteration.items_of(other)) as item, when((slot := table.find(item)).ne(0)):
        table.remove(slot)
    table.tidy()
    here().effect()
    return NONE if function is set.difference_update else table
