"""Instances of the user's plain classes, and dicts that are used as such. Only the fields that are used are copied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from types import CellType, SimpleNamespace
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import BOOL, FALSE, INT, TRUE, WORD, Slot, when
from nbtensor.loops.cpython import api, held
from nbtensor.loops.values import heap, holders
from nbtensor.loops.values.base import Layout, Mixed, Require, Value, box, unbox
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.known import UNSET
from nbtensor.loops.values.lists import storable

_CHANGED = code.Member(heap.HEADER_SIZE, "changed", BOOL)


@dataclass(eq=False)
class Form:
    """What is known of all the records of one class, or of all the dicts with the same keys."""

    cls: type
    keys: tuple[str, ...]
    kind_of: Callable[[Sequence[Any]], Value]
    samples: dict[int, Any] = field(default_factory=dict)
    fields: dict[str, Fact] = field(default_factory=dict)
    written: dict[str, None] = field(default_factory=dict)  # in the order of the first stores
    initial: dict[str, None] = field(default_factory=dict)  # those that making an instance stores, in that order
    is_being_made: bool = False
    has_rivals: bool = False  # dicts with other keys stand in the same places
    is_table: bool = False  # such dicts have turned out to be used in other ways too

    def add_samples(self, things: Sequence[Any]) -> None:
        new = {id(thing): thing for thing in things if id(thing) not in self.samples}
        self.samples |= new
        for name, fact in list(self.fields.items()) if new else ():
            fact.widen(self.kind_of([self.look_up(thing, name) for thing in new.values()]))

    def may_have(self, name: str) -> bool:
        return name in self.written or any(
            self.look_up(thing, name) is not UNSET.thing for thing in self.samples.values()
        )

    def look_up(self, thing: Any, name: str) -> Any:
        return thing[name] if self.cls is dict else own_attribute(thing, name)

    def fact(self, name: str) -> Fact:
        if name not in self.fields:
            self.fields[name] = fact = Fact()
            fact.widen(self.kind_of([self.look_up(thing, name) for thing in list(self.samples.values())]))
            code.module().is_stale = True
        return self.fields[name]


def has_plain_equality(cls: type) -> bool:
    """Whether each instance equals only itself."""
    methods = (getattr(cls, name) is getattr(object, name) for name in ("__eq__", "__ne__"))
    return all(methods) and cls.__hash__ in (object.__hash__, Enum.__hash__)  # type: ignore[comparison-overlap]


def own_attribute(thing: Any, name: str) -> Any:
    """Never one of the class."""
    if name in getattr(thing, "__dict__", ()) or type(getattr(type(thing), name, None)).__name__ == "member_descriptor":
        return getattr(thing, name, UNSET.thing)
    return UNSET.thing


@dataclass(frozen=True)
class Record(heap.Container):
    """Its group is its form. Each field is a flag that says whether it is set, its value, and perhaps its holder."""

    group: Form

    @property
    def cls(self) -> type:
        return self.group.cls

    def place(self, name: str | None) -> int:
        offset = heap.HEADER_SIZE + 8
        for other, fact in self.group.fields.items():
            if other == name:
                break
            offset += _size_of(fact) + holders.SIZE * _has_holder(fact)
        return offset

    def is_set(self, name: str) -> UOp:
        fact = self.group.fact(name)
        return TRUE if self.cls is dict else code.load(BOOL, self.address, self.place(name), (fact, "is set"))

    def read(self, name: str) -> Value:
        fact = self.group.fact(name)
        return Layout(_when_set(fact.kind)).load(self.address, self.place(name) + 8, fact)

    def admitted(self, name: str, value: Value, *, replaces: bool = False) -> Value:
        """One that replaces another must be written by `exchange`."""
        code.module().is_stale |= name not in self.group.written
        self.group.written[name] = None
        if self.group.is_being_made:
            self.group.initial[name] = None
        elif replaces and holders.is_held(value):
            self.group.fact(name).widen(value)
            return value
        return storable(value, self.group.fact(name))

    def write(self, name: str, value: Value) -> None:
        self.put(name, value)
        _CHANGED[self.address] = TRUE

    def exchange(self, name: str, value: Value) -> UOp:
        """It gives a reference for the caller to release, or null."""
        self.write(name, value)
        return holders.hold(self.address + (self.place(name) + _size_of(self.group.fact(name))), value)

    def put(self, name: str, value: Value) -> None:
        fact = self.group.fact(name)
        code.store(TRUE, self.address, self.place(name), (fact, "is set"))
        Layout(_when_set(fact.kind)).store(value, self.address, self.place(name) + 8, fact)

    # Its object

    @property
    def header_size(self) -> int:
        return self.place(None)

    def clear_header(self) -> None:
        _CHANGED[self.address] = FALSE
        for name, fact in self.group.fields.items():
            code.store(FALSE, self.address, self.place(name), (fact, "is set"))
            if _has_holder(fact):
                holders.clear(self.address + (self.place(name) + _size_of(fact)))

    def make_object(self) -> UOp:
        if self.cls is dict:
            return cpython.call_python(dict.fromkeys, held(self.group.keys))
        if self.cls in (CellType, SimpleNamespace):
            return cpython.call_python(self.cls)
        return cpython.call_python(object.__new__, held(self.cls))

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        if self.group.has_rivals:  # its fields are loaded later, when no other option can be tried
            require(cpython.is_a(pointer, dict))
            require(api("PyObject_Size", pointer).eq(len(self.group.keys)))
            for name in self.group.keys:
                require(api("PyDict_GetItem", pointer, held(name)).ne(0))
        return super().unboxed(pointer, require)

    def load_from(self, pointer: UOp, require: Require) -> None:
        if self.cls is dict:
            require(api("PyObject_Size", pointer).eq(len(self.group.keys)))
        elif self.cls.__dictoffset__:  # whoever else held that dict would not see the copy
            cpython.decref(attributes := api("PyObject_GetAttr", pointer, held("__dict__")))
            require(cpython.REFERENCES[attributes].eq(1))
        for name, fact in list(self.group.fields.items()):
            found = Slot(WORD)
            if self.cls is dict:
                found.set(cpython.increfed(api("PyDict_GetItem", pointer, held(name))))
                require(found.get().ne(0))
            elif hasattr(self.cls, name):
                found.set(cpython.call_python(own_attribute, pointer, held(name)))
            else:
                found.set(api("PyObject_GetAttr", pointer, held(name)))
                cpython.clear_error()
            item = found.get()
            cpython.decref(item)  # the object has it too
            with when(item.ne(0) & item.ne(held(UNSET.thing))):
                fits, value = unbox(_when_set(fact.kind), item)
                require(fits)
                self.put(name, value.lasting())

    def update(self, pointer: UOp) -> None:
        for name in self.group.initial | self.group.written | dict.fromkeys(self.group.fields):
            is_written = name in self.group.written
            if is_written or heap.holds_containers(self.group.fields[name].kind):
                with when(self.is_set(name)):
                    item = box(self.read(name))
                    with when(_CHANGED[self.address] if is_written else FALSE):
                        setter = "PyDict_SetItem" if self.cls is dict else "PyObject_GenericSetAttr"
                        api(setter, pointer, held(name), item, result=INT)
                    cpython.decref(item)
        _CHANGED[self.address] = FALSE

    @property
    def is_inert(self) -> bool:
        return False


class UsedAsTableError(Exception):
    """Dicts with these keys must be compiled as tables after all."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.keys = keys


def refuse_as_record(value: Value) -> None:
    """For a use that only a table allows."""
    if isinstance(value, Record) and value.cls is dict:
        raise UsedAsTableError(value.group.keys)


def _size_of(field: Fact) -> int:
    return 8 + (Layout(_when_set(field.kind)).size + 7 & -8)


def _has_holder(field: Fact) -> bool:
    return any(map(holders.is_held, field.kind.options))


def _when_set(kind: Value) -> Value:
    return Mixed(kind.options).without(UNSET)
