"""Elements of frames, columns, and arrays of strings or records. What lies between is made only at an exit."""

from __future__ import annotations

import keyword
import operator
from dataclasses import replace
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.iterators import Name, onwards, rows
from nbtensor.loops.operations import slices
from nbtensor.loops.operations.arrays.indexing import is_integer, parts_of
from nbtensor.loops.operations.iteration import ITEMS_OF_MADE, Items, item_of, length_of
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values import heap
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.exposed import COLUMN, FRAME, PARTIAL, RECORDS, ROWS, SPARSE, STRINGS, Exposed
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import Known, Opaque, known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import KINDS, Number, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Made, Tuple, new_tuple

_BY_POSITION, _BY_LABEL = ("iloc", "iat"), ("loc", "at")
_SERIAL = code.Word("serial number of a row")


# The makers of what lies between


def column(frame: Any, label: str) -> Any:
    return frame[str(label)]


def label(frame: Any, position: int) -> Any:
    return next(iter(frame.index[position : position + 1]))


def row(frame: Any, method: str, position: int, made: WeakValueDictionary[Any, Any], serial: int) -> Any:
    """A Series can be changed, so all its names must get the same one."""
    one = next(getattr(frame.iloc[position : position + 1], method)())
    return made.setdefault((id(frame), position, serial), one[1]) if method == "iterrows" else one


def record(array: Any, position: int) -> Any:
    return array[position]


def _is(value: Value, sort: str) -> bool:
    return isinstance(value, Exposed) and value.maker.sort == sort


def _values(holder: Exposed, name: object) -> Array | List:
    if not isinstance(found := holder.piece(name), Array | List):
        raise UnsupportedError(f"`{name}` of a {holder}")
    if not (isinstance(found, Array) and _is_packed(holder, name)):
        return found
    if found.ndim > 2 or (kind := KINDS.get(holder.maker.row_type[name].type)) is None:
        raise UnsupportedError(f"`{name}`, which is not aligned")
    return replace(found, element=kind).laid_out(found.data, found.shape[:1], found.strides[:1], (0,))


def _is_packed(holder: Exposed, name: object) -> bool:
    """Only its elements may then be used, as NumPy works on the whole by way of buffers."""
    found = holder.piece(name)
    return _is(holder, RECORDS) and isinstance(found, Array) and found.ndim > 1 + holder.maker.row_type[name].ndim


def _length(holder: Exposed) -> UOp:
    names = () if _is(holder, PARTIAL) else holder.maker.names
    readable = (name for name in names if isinstance(holder.piece(name), Array | List))
    return length_of(_values(holder, next(readable, "the length")))


def _as_column(value: Value) -> tuple[Exposed, str] | None:
    match value:
        case Made((Exposed() as frame, Known(name))) if value.maker is column:
            return frame, name
    return (value, "values") if isinstance(value, Exposed) and _is(value, COLUMN) else None


def _element(holder: Exposed, name: object, key: Value, *, is_label: bool) -> Value:
    values = _values(holder, name)
    if not is_integer(key) or (is_label and not holder.maker.is_numbered):
        raise UnsupportedError(f"{key} as a label of a {holder}")
    index = as_index(key)
    require(index >= 0 if is_label else code.TRUE)
    return item_of(values, slices.checked(index, length_of(values)))


def _row_at(frame: Exposed, method: Value, position: Value) -> Value:
    require(frame.may_be_read_late())
    _SERIAL.set(serial := _SERIAL.get() + 1)
    return Made((frame, method, position, Opaque(WeakValueDictionary, pointer=ROWS.get()), number(serial)), row)


def _in_row(frame: Exposed, method: str, position: Value, name: object) -> Value:
    """A tuple has Python's numbers. So has a Series, unless the whole frame has a numeric type."""
    item, common = _element(frame, name, position, is_label=False), frame.maker.row_type
    if isinstance(item, Text):
        return item
    return natively(common.type if method == "iterrows" and common.kind != "O" else getattr(item.cls, "item"), item)  # noqa: B009


def _label_at(frame: Exposed, position: Value) -> Value:
    return position if frame.maker.is_numbered else Made((frame, position), label)


def attribute(holder: Value, name: str) -> Value | None:
    match holder:
        case Exposed() if _is(holder, SPARSE):
            return holder.piece(name)
        case Exposed() if name == "shape" and _is(holder, STRINGS):
            return new_tuple(*map(number, _points(holder).shape[:-1]))
        case Exposed() if name == "shape":
            return new_tuple(number(_length(holder)), *[number(len(holder.maker.names))] * _is(holder, FRAME))
        case Exposed() if _is(holder, FRAME) and name in holder.maker.names and not hasattr(holder.cls, name):
            return None if name.startswith("_") else _get(holder, Text(literal=name))
        case Made((Exposed() as frame, Known(method), position, *_)) if holder.maker is row:
            if method == "itertuples" and name == "Index" and name not in frame.maker.names:
                return _label_at(frame, position)
            is_field = name != "Index" and not (name.startswith("_") or keyword.iskeyword(name))
            is_shadowed = method == "iterrows" and hasattr(frame.cls._constructor_sliced, name)  # type: ignore[attr-defined]
            return _in_row(frame, method, position, name) if is_field and not is_shadowed else None
    found = _as_column(holder)
    if found and _is(found[0], RECORDS):
        return None
    if name in (*_BY_POSITION, *_BY_LABEL) and (found or _is(holder, FRAME)):
        return Made((holder, known(Name(name))), getattr)
    return values if found and name == "values" and isinstance(values := found[0].piece(found[1]), Array) else None


@does(operator.getitem)
def _get(holder: Exposed | Made, key: Value) -> Value:
    name = key.literal if isinstance(key, Text) else None
    if found := _as_column(holder):
        return _element(*found, key, is_label=True)
    match holder:
        case Exposed() if _is(holder, STRINGS):
            return _string_at(holder, key)
        case Exposed() if (_is(holder, FRAME) and holder.piece(name)) or _is_packed(holder, name):
            return Made((holder, known(Name(str(name)))), column)
        case Exposed() if _is(holder, RECORDS) and is_integer(key):
            return Made((holder, number(slices.checked(as_index(key), _length(holder)))), record)
        case Exposed() if _is(holder, RECORDS):
            return _values(holder, name)
        case Made((Exposed() as array, position)) if holder.maker is record:
            return _element(array, name, position, is_label=False)
        case Made((Exposed() as frame, Known("iterrows"), position, *_)) if holder.maker is row:
            return _in_row(frame, "iterrows", position, name)
        case Made((source, Known(way))) if holder.maker is getattr and way in (*_BY_POSITION, *_BY_LABEL):
            return _located(source, key, is_label=way in _BY_LABEL, may_be_row=way in ("iloc", "loc"))
    raise UnsupportedError("this subscript")


def _located(source: Value, key: Value, *, is_label: bool, may_be_row: bool) -> Value:
    if found := _as_column(source):
        return _element(*found, key, is_label=is_label)
    match source, key:
        case Exposed(_, outline), Tuple((position, Text() as across)) if is_label:
            return _element(source, across.literal, position, is_label=True)
        case Exposed(_, outline), Tuple((position, Number() as across)) if not is_label:
            if type(across.literal) is int and -len(outline.names) <= across.literal < len(outline.names):
                return _element(source, outline.names[across.literal], position, is_label=False)
        case Exposed(_, outline), Number() if may_be_row and is_integer(key) and outline.row_type.kind != "O":
            if outline.is_numbered or not is_label:
                require(as_index(key) >= 0 if is_label else code.TRUE)
                position = number(slices.checked(as_index(key), _length(source)))
                return _row_at(source, known(Name("iterrows")), position)
    raise UnsupportedError("this subscript")


@does(operator.setitem)
def _set_field(holder: Made, key: Text, value: Number | Array) -> Value:
    match holder:
        case Made((Exposed() as array, position)) if holder.maker is record:
            return natively(operator.setitem, _values(array, key.literal), position, value)
    raise UnsupportedError("this store")


@does(operator.setitem)
def _set_column(array: Exposed, key: Text, value: Array | Formula | Number) -> Value:
    if not _is(array, RECORDS) or _is_packed(array, key.literal):
        raise UnsupportedError("this store")
    return natively(operator.setitem, _values(array, key.literal), known(...), value)


@does(len)
def _len(holder: Exposed | Made) -> Value:
    source = found[0] if (found := _as_column(holder)) else holder
    if not isinstance(source, Exposed) or _is(source, SPARSE):
        raise UnsupportedError("len")
    return number(_length(source))


# Strings


def _points(strings: Exposed) -> Array:
    return cast(Array, strings.items[1])


def _string_at(strings: Exposed, key: Value) -> Value:
    """It lies in the array itself, unless the loop may write to that through a view of numbers."""
    if len(parts_of(key)) != _points(strings).ndim - 1 or not all(map(is_integer, parts_of(key))):
        raise UnsupportedError("this subscript")
    points = natively(operator.getitem, _points(strings), key)
    assert isinstance(points, Array)
    text, length = Text(data=points.data), code.Slot(0, code.LENGTHS)
    with code.counting(points.shape[0]) as index:
        length.set(code.choose(text.point(index).ne(0), index + 1, length.get()))
    data = code.Slot(points.data)
    with code.when(code.not_(strings.may_be_read_late()), is_rare=True):
        data.set(heap.allocate(length.get() * 4))
        heap.copy(data.get(), points.data, length.get() * 4)
    return Text(is_numpy=True, data=data.get(), length=length.get())


# Loops over them


@does(f"{FRAME}.iterrows", f"{FRAME}.itertuples")
def _rows(function: Any, frame: Exposed) -> Value:
    return Made((frame, known(Name(function.partition(".")[2]))), rows)


def _items_of_rows(value: Made) -> Items:
    frame, method = value.items
    assert isinstance(frame, Exposed) and isinstance(method, Known)

    def at(index: UOp) -> Value:
        item = _row_at(frame, method, number(index))
        return new_tuple(_label_at(frame, number(index)), item) if method.thing == "iterrows" else item

    return Items(value, at, _length(frame))


def _items_of_array(value: Made) -> Items:
    array, first = value.items
    if not (isinstance(array, Exposed) and array.cls is np.ndarray):
        raise UnsupportedError(f"a loop over {array}")
    start = code.bounded(as_index(first), *code.LENGTHS)
    return Items(value, lambda index: _get(array, number(start + index)), (_length(array) - start).maximum(0))


ITEMS_OF_MADE.update({rows: _items_of_rows, onwards: _items_of_array})
