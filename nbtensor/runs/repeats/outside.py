"""What a traced pass reads from outside itself. On entry a script reads it all again, and checks what it relied on."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture import harmless, sources
from nbtensor.capture.arrays.memory import Array, owner_of
from nbtensor.capture.calls import entry_for
from nbtensor.capture.calls.arguments import is_dtype
from nbtensor.capture.harmless import ABSENT, ATOMS, NUMBERS
from nbtensor.runs.repeats.arrays import ArrayTrace, Form, Owner
from nbtensor.runs.repeats.script import Late, Lessons, Register, UntraceableError, require
from nbtensor.runs.repeats.storage import Origin

MOST_ITEMS = 64  # of a list that is read whole
OVERLAPS = "overlaps"  # among the lessons
Fetch = Callable[[Any, Any], Any]


class Outer(NamedTuple):
    """An object that the pass did not make. Only its type is known: each look inside it is a read of its own."""

    thing: Any
    register: Register
    path: Hashable  # how it was first reached, which means the same on every entry


@dataclass
class Variable:
    """A name, an attribute or an item."""

    holder: Outer
    fetch: Fetch
    key: Any
    first: Any = ABSENT  # what it held at the start of the pass, if that was read
    last: Any = ABSENT
    is_read: bool = False
    is_assigned: bool = False

    @property
    def path(self) -> Hashable:
        return self.holder.path, self.key


class Input(NamedTuple):
    """The owner of some of the user's arrays."""

    array: Array  # the stand-in
    owner: Owner
    storage: Register
    origin: Register


class Outside:
    def __init__(self, arrays: ArrayTrace, lessons: Lessons) -> None:
        self.arrays, self.script, self.lessons = arrays, arrays.script, lessons
        self.variables: dict[Hashable, Variable] = {}
        self.objects: dict[int, Outer] = {}
        self.inputs: dict[int, Input] = {}  # by the id of the user's owner
        self.behind: dict[int, Outer] = {}  # by the id of a stand-in, the user's array

    def variable(self, holder: Outer, fetch: Fetch, key: Any) -> Variable:
        return self.variables.setdefault((holder.register, fetch, key), Variable(holder, fetch, key))

    def read(self, holder: Outer, fetch: Fetch, key: Any = None) -> Any:
        variable = self.variable(holder, fetch, key)
        if not (variable.is_read or variable.is_assigned):
            register = self.script.add(self.script.entry, fetch, holder.register, self.script.new(key))
            variable.first = variable.last = self.traced(Outer(fetch(holder.thing, key), register, variable.path))
            variable.is_read = True
        return variable.last

    def assign(self, holder: Outer, fetch: Fetch, key: Any, value: Any) -> None:
        variable = self.variable(holder, fetch, key)
        variable.last, variable.is_assigned = value, True
        if fetch is attribute:
            self.check(harmless.can_set, holder.register, self.script.new(key))

    def attribute(self, holder: Outer, name: str) -> Any:
        if type(holder.thing) is not ModuleType:
            return self.read(holder, attribute, name)
        return self.present(self.read(self.read(holder, getattr, "__dict__"), entry, name))

    def item(self, holder: Outer, key: Any) -> Any:
        fetch, key = self.subscript(holder, key)
        return self.present(self.read(holder, fetch, key))

    def subscript(self, holder: Outer, key: Any) -> tuple[Fetch, Any]:
        if type(holder.thing) is dict and type(key) in (str, int):
            return entry, key
        if type(holder.thing) in (list, tuple) and isinstance(key, int | np.integer):
            return operator.getitem, range(self.length(holder))[key]
        raise UntraceableError

    def length(self, holder: Outer) -> int:
        if type(holder.thing) not in (list, tuple) or type(length := self.read(holder, length_of)) is not int:
            raise UntraceableError
        return length

    def items(self, holder: Outer) -> Any:
        """A list or a tuple of what this one holds."""
        if (length := self.length(holder)) > MOST_ITEMS:
            raise UntraceableError
        return type(holder.thing)(self.item(holder, index) for index in range(length))

    def present(self, value: Any) -> Any:
        if value is ABSENT:
            raise UntraceableError
        return value

    def check(self, test: Callable[..., Any], *registers: Register, path: Hashable = None) -> None:
        self.script.add(self.script.entry, lambda *values: require(test(*values), path), *registers)

    def traced(self, found: Outer) -> Any:
        thing, register, path = found
        kind = type(thing)
        if kind in NUMBERS and path in self.lessons.varying:
            self.check(lambda value: type(value) is kind, register)
            return Late(thing, register)
        if kind in ATOMS or (kind is slice and harmless.is_inert(thing)):
            self.check(partial(_is_equal, kind, thing), register, path=path if kind in NUMBERS else None)
            return thing
        if kind is CodeType:
            self.check(partial(_is_same_code, thing, sources.source_of(thing)), register)
            return thing
        if thing is ABSENT or _is_fixed(thing):
            self.check(partial(operator.is_, thing), register)
            return thing
        if kind is np.ndarray:
            return self.array(found)
        return self.outer(found)

    def outer(self, found: Outer) -> Outer:
        known, kind = self.objects.setdefault(id(found.thing), found), type(found.thing)
        if known is found:
            self.check(lambda value: type(value) is kind, found.register)
        else:
            self.check(operator.is_, known.register, found.register)
        return known

    def array(self, found: Outer) -> Array:
        """A packed view is taken for an array of its own, wherever it lies, until it is seen to overlap another."""
        script, form, whole = self.script, Form.of(found.thing), owner_of(found.thing)
        if is_whole := whole is found.thing or (found.thing.flags.forc and OVERLAPS not in self.lessons.varying):
            whole, whole_form = found.thing, form._replace(offset=0)
            checked = script.add(script.entry, partial(_if_alike, whole_form), found.register)
        else:
            whole_form = Form.of(whole)
            checked = script.add(script.entry, partial(_owner_if_alike, form, whole_form), found.register)
        self.outer(Outer(whole, checked, found.path))
        if id(whole) not in self.inputs:
            storage, origin = script.new(), script.add(script.entry, Origin, checked)
            array = self.arrays.filled(whole_form, storage, origin)
            self.inputs[id(whole)] = Input(array, self.arrays.owner(array), storage, origin)
        array = self.inputs[id(whole)].array
        array = array if is_whole else form.view_of(array)
        self.behind.setdefault(id(array), found)
        return array

    def finish(self) -> None:
        """Objects that were apart must be so again."""
        registers = [outer.register for outer in self.objects.values()]
        self.check(lambda *things: len(set(map(id, things))) == len(things), *registers)


def entry(holder: dict[Any, Any], key: Any) -> Any:
    return holder.get(key, ABSENT)


def attribute(holder: Any, name: str) -> Any:
    require((type(holder) is np.random.Generator or harmless.can_get(holder, name)) and hasattr(holder, name))
    return getattr(holder, name)


def property_of(holder: Any, name: str) -> Any:
    require(harmless.has_generic_lookup(holder))
    return harmless.class_attribute(type(holder), name)


def length_of(holder: Any, _: None) -> int:
    return len(holder)


def content(cell: CellType, _: str) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def element(array: Array, key: Any) -> Any:
    return array[key]


def _is_fixed(thing: object) -> bool:
    if type(thing) is BuiltinFunctionType:
        return thing.__self__ is None or type(thing.__self__) is ModuleType
    if type(thing) is type:
        return thing.__module__ in ("builtins", "numpy")
    return type(thing) is np.ufunc or is_dtype(thing) or entry_for(thing) is not None


def _is_equal(kind: type, known: object, value: object) -> bool:
    return value is known or (type(value) is kind and repr(value) == repr(known) and value == known)


def _is_same_code(known: CodeType, source: str, code: object) -> bool:
    """A function that is defined again has new code."""
    return code is known or (type(code) is CodeType and code == known and sources.source_of(code) == source)


def _if_alike(form: Form, array: Any) -> Any:
    require(type(array) is np.ndarray and Form.of(array)._replace(offset=0) == form)
    return array


def _owner_if_alike(form: Form, whole_form: Form, array: Any) -> Array:
    require(type(array) is np.ndarray and array.base is not None and Form.of(array) == form)
    require(Form.of(whole := owner_of(array)) == whole_form)
    return whole
