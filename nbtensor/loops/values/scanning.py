"""Finds the kinds of Python's objects, many at a time."""

from __future__ import annotations

import random
from abc import ABC
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from enum import Enum
from itertools import chain
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import is_freely_writable
from nbtensor.capture.loops.callbacks import CACHED
from nbtensor.loops import iterators
from nbtensor.loops.code import WORD
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.values import comparing, exposed, heap, sets, tables, tuples
from nbtensor.loops.values.arrays import NUMERIC, TINY, Array, OtherArray, layout_of, ranks_of
from nbtensor.loops.values.base import Value, join
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.generators import Generator, is_native
from nbtensor.loops.values.known import UNSET, Known, Opaque, is_numerical_object, is_users, known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import KINDS, WIDE, Number, Origin
from nbtensor.loops.values.records import Form, Record
from nbtensor.loops.values.tables import Table
from nbtensor.loops.values.text import ByteArray, Text
from nbtensor.loops.values.tuples import Made, Tuple

MOST_KNOWN = 8  # different functions or classes in one place
_MOST_FIELDS = 64
_MOST_LENGTHS = 3  # of the tuples in one place, beyond which their length is left open
_DEEPEST = 8
_KNOWN = (
    iterators.Name,
    NoneType,
    type(...),
    type(UNSET.thing),
    ModuleType,
    type,
    np.dtype,
    FunctionType,
    BuiltinFunctionType,
    MethodDescriptorType,
    WrapperDescriptorType,
    CACHED,
)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_HOOKS = ("__getattr__", "__del__")


class Scanner:
    """Objects that it has seen before get the same contents, since native code has one copy of each."""

    def __init__(self, fixes_lengths: bool, tables: set[tuple[str, ...]]) -> None:
        self.fixes_lengths, self.tables, self.depth = fixes_lengths, tables, 0
        self.seen: dict[int, tuple[object, heap.Container]] = {}
        self.fixed_lengths: set[int | None] = set()  # of the axes of its arrays
        self.arrays_by_key: dict[str, set[Hashable]] = defaultdict(set)  # the families that dicts have under it
        self.forms: dict[Hashable, Form] = {}
        self.unvisited: deque[tuple[Form, Sequence[Any]]] = deque()

    @property
    def has_seen_containers(self) -> bool:
        return bool(self.seen or self.forms)

    def kind_of(self, things: Sequence[Any]) -> Value:
        classes = dict.fromkeys(map(type, things))
        self.depth += 1
        try:
            groups = ((cls, things if len(classes) == 1 else [t for t in things if type(t) is cls]) for cls in classes)
            found = join(*(self.of_class(cls, group) for cls, group in groups))
            while self.unvisited and self.depth == 1:  # not by recursion, as a linked list is deep
                form, samples = self.unvisited.popleft()
                form.add_samples(samples)
        finally:
            self.depth -= 1
        return found

    def of_class(self, cls: type, things: Sequence[Any]) -> Value:
        if cls is int:
            return _of_integers(min(things), max(things))
        if cls in KINDS:
            return KINDS[cls]
        if cls in (str, bytes, np.str_):
            return Text(bytes if cls is bytes else str, is_numpy=cls is np.str_)
        if len(things) == 1 and (found := self.of_exposed(things[0])):
            return found
        if cls is np.ndarray:
            return join(*dict.fromkeys(map(self.of_array, things)))
        if cls in _GENERATORS and all(map(is_native, things)):
            return Generator(cls)
        if cls is bytearray:
            return ByteArray(cls)
        if self.depth > _DEEPEST or is_numerical_object(cls):
            return Opaque(cls)
        if cls is list or cls is deque:
            return self.of_lists(cls, things)
        if cls is tuple and (found := self.of_open_tuples(things)):
            return found
        if (cls is set or cls is frozenset) and sets.are_as_expected():
            return self.of_sets(cls, things)
        if cls is tuple or is_named_tuple(cls):
            return join(*(self.of_tuples(cls, group) for group in _grouped(things, map(len, things))))
        if cls in tables.CLASSES and not any(
            "__builtins__" in thing for thing in things
        ):  # a namespace has other readers
            uses = [*map(self.use_of, things)]
            for form in (each for each in set(uses) if isinstance(each, Form)):
                form.has_rivals |= uses.count(form) < len(uses)
            return join(*(self.of_tables(cls, group) for group in _grouped(things, uses)))
        if cls is range or cls is slice or all(map(_is_bound, things)):
            return join(*map(self.of_pieces, things[:MOST_KNOWN]))
        if issubclass(cls, _KNOWN) or (
            callable(things[0]) and cls.__module__.startswith(("numpy", "uarray", "_cython", "nbtensor"))
        ):
            distinct = {id(thing): thing for thing in things}
            return join(*map(known, distinct.values())) if len(distinct) <= MOST_KNOWN else Opaque(cls)
        return self.of_records(self.form(cls), things) if is_plain_class(cls) else Opaque(cls)

    def of_array(self, array: Any) -> Value:
        if not (array.dtype.type in KINDS and array.ndim and array.dtype.isnative and array.flags.aligned):
            is_numeric = array.dtype.kind in NUMERIC
            return OtherArray(scalar=array.dtype.type, ndim=array.ndim) if is_numeric else Opaque(np.ndarray)
        fixed = range(TINY + 1) if self.fixes_lengths else range(1, min(array.ndim, 2))  # only a fixed one broadcasts
        lengths = tuple(length if length in fixed else None for length in array.shape)
        self.fixed_lengths.update(lengths)
        kind = KINDS[array.dtype.type]
        return Array(kind, lengths, *layout_of(array), is_freely_writable(array), False, ranks_of(array))

    def of_exposed(self, thing: Any) -> Value | None:
        outline, *pieces = exposed.taken_apart(thing)
        items = (self.kind_of([piece]) for piece in pieces[1:])
        return exposed.Exposed((Opaque(type(thing)), *items), outline) if outline else None

    def of_pieces(self, thing: Any) -> Value:
        """For a range, a slice, a bound method, or the iterator of the loop itself."""
        maker, *pieces = iterators.taken_apart(thing)
        if maker is None:
            return Opaque(type(thing))
        items = (
            self.of_pieces(piece)
            if maker in iterators.WRAPPERS and not isinstance(piece, int)
            else self.kind_of([piece])
            for piece in pieces
        )
        return Made(tuple(items), maker)

    def of_tuples(self, cls: type, things: Sequence[Any]) -> Value:
        if len(things[0]) > tuples.LONGEST:
            return Opaque(cls)
        return Tuple(tuple(self.kind_of(column) for column in zip(*things, strict=True)), cls)

    def of_open_tuples(self, things: Sequence[Any]) -> Value | None:
        lengths = set(map(len, things))
        if len(lengths) <= _MOST_LENGTHS and max(lengths) <= tuples.LONGEST:
            return None
        items = self.kind_of(list(chain.from_iterable(things)))
        return tuples.OpenTuple(Fact(items)) if tuples.is_flat(items) else None

    def of_sets(self, cls: type, things: Sequence[Any]) -> Value:
        if not _can_hash(keys := self.kind_of(list(chain.from_iterable(things)))):
            return Opaque(cls)
        self.unseen(kind := sets.Set(cls), things)
        kind.keys.widen(keys)
        return kind

    def unseen(self, kind: heap.Container, things: Iterable[Any]) -> list[Any]:
        new = []
        for thing in things:
            _, earlier = self.seen.setdefault(id(thing), (thing, kind))
            if earlier is kind:
                new.append(thing)
            else:
                earlier.joined(kind)
        return new

    def of_lists(self, cls: type, things: Sequence[Any]) -> Value:
        kind = List(cls)
        kind.items.widen(self.kind_of(list(chain.from_iterable(self.unseen(kind, things)))))
        kind.items.root.usual_count = len(things[0]) or None
        return kind

    def use_of(self, table: Any) -> Hashable:
        """A form for a dict that looks like a record, or else the factory."""
        if type(table) is dict and 0 < len(table) <= _MOST_FIELDS and all(type(key) is str for key in table):
            form = self.form(dict, tuple(table))
            return None if form.is_table else form
        return getattr(table, "default_factory", None)

    def of_tables(self, cls: type, things: Sequence[Any]) -> Value:
        use = self.use_of(things[0])
        if isinstance(use, Form):
            return self.of_records(use, things)
        keys = list(chain.from_iterable(things))
        if not isinstance(factory := self.kind_of([use]), Known) or not _can_hash(key_kind := self.kind_of(keys)):
            return Opaque(cls)
        kind = Table((cls, factory))
        new = self.unseen(kind, things)
        kind.keys.widen(key_kind)
        kind.values.widen(self.kind_of(list(chain.from_iterable(map(dict.values, new)))))
        for key, value in chain.from_iterable(each.items() for each in new if len(each) <= _MOST_FIELDS):
            if type(key) is str and type(value) is np.ndarray:
                self.arrays_by_key[key].add(self.of_array(value).family)
        return kind

    def form(self, cls: type, keys: tuple[str, ...] = ()) -> Form:
        if (cls, keys) not in self.forms:
            self.forms[cls, keys] = Form(cls, keys, self.kind_of, is_table=keys in self.tables)
        return self.forms[cls, keys]

    def of_records(self, form: Form, things: Sequence[Any]) -> Value:
        self.unvisited.append((form, things))
        return Record(form)


def _of_integers(lowest: int, highest: int) -> Value:
    if WORD.limits[0] <= lowest and highest <= WORD.limits[1]:
        return KINDS[int]
    fits = WIDE.limits[0] <= lowest and highest <= WIDE.limits[1]
    return Number(WIDE, Origin.PYTHON) if fits else Opaque(int)


def _grouped(things: Sequence[Any], keys: Iterable[Hashable]) -> Iterable[list[Any]]:
    groups = defaultdict(list)
    for key, thing in zip(keys, things, strict=True):
        groups[key].append(thing)
    return groups.values()


def _can_hash(kind: Value) -> bool:
    try:
        comparing.require_hashable(kind)
    except UnsupportedError:
        return False
    return True


def _is_bound(thing: Any) -> bool:
    holder = getattr(thing, "__self__", None) if type(thing) in (MethodType, BuiltinFunctionType) else None
    return holder is not None and not isinstance(holder, ModuleType) and getattr(holder, thing.__name__, None) == thing


def is_named_tuple(cls: type) -> bool:
    special = ("__getitem__", "__iter__", "__len__", "__eq__", "__lt__", "__hash__", "__add__", "__getattribute__")
    is_named = cls.__bases__ == (tuple,) and hasattr(cls, "_fields") and not cls.__dictoffset__
    return is_named and not any(name in vars(cls) for name in special)


def is_plain_class(cls: type) -> bool:
    """Whether its instances are no more than their attributes."""
    if cls is SimpleNamespace:
        return True
    if issubclass(cls, Enum):  # whose members are never made anew
        return is_users(cls) and all(is_users(base) or base in (Enum, object) for base in cls.__mro__)
    is_own = all(is_users(base) or base in (object, ABC) for base in cls.__mro__) and cls is not object
    is_generic = cls.__getattribute__ is object.__getattribute__ and cls.__new__ is object.__new__
    return is_own and is_generic and not any(hasattr(cls, name) for name in _HOOKS)
