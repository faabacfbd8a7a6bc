"""Dicts: a row of entries in the order of insertion, and a hashed index into it.

The row is also a log: a removal is an entry too, and updating the object repeats each step. So a loop of Python's own
over the dict sees just what it would have.
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import INT, WORD, Member, Slot, when, word
from nbtensor.loops.cpython import api
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import require
from nbtensor.loops.values import comparing, heap
from nbtensor.loops.values.base import Layout, Require, Sizes, Value, box
from nbtensor.loops.values.facts import Fact

CLASSES = (dict, defaultdict, Counter)
_LIVE, _DEAD, _REMOVAL = 0, 1, 2  # the low bits of an entry's first word; the rest are its hash


@dataclass(frozen=True)
class Table(heap.Collection):
    """Its group is its class and its factory. The object has had `logged` entries, and has `clean` ones' values."""

    group: tuple[type, Value]
    keys: Fact = field(default_factory=Fact)
    values: Fact = field(default_factory=Fact)
    members = ("used", "entries", "capacity", "index", "mask", "length", "logged", "clean", "is_walked")

    @property
    def cls(self) -> type:
        return self.group[0]

    # Entries

    @property
    def value_offset(self) -> int:
        return 8 + (Layout(self.keys.kind).size + 7 & -8)

    @property
    def entry_size(self) -> int:
        return self.value_offset + (Layout(self.values.kind).size + 7 & -8)

    def entry(self, number: UOp) -> UOp:
        return self.get("entries") + number * self.entry_size

    @property
    def stamp(self) -> Member:
        return Member(0, self.keys.root)

    def key_at(self, entry: UOp) -> Value:
        return Layout(self.keys.kind).load(entry, 8, self.keys.root)

    def value_at(self, entry: UOp) -> Value:
        return Layout(self.values.kind).load(entry, self.value_offset, self.values.root)

    def write(self, entry: UOp, value: Value) -> None:
        Layout(self.values.kind).store(value, entry, self.value_offset, self.values.root)

    def overwrite(self, entry: UOp, value: Value) -> None:
        self.write(entry, value)
        self.set(clean=0)

    def find(self, key: Value) -> UOp:
        """The address of its entry, or null."""
        return _find(self.canonical(), key)

    def reserve(self, require: Require = require) -> None:
        """Makes room for one more entry. Those that were found before have then moved."""
        with when(self.get("used") >= self.get("capacity"), is_rare=True):
            require(_rebuild(self.canonical(), self.length))

    def compact(self) -> None:
        """Leaves only live entries in the row."""
        with when(self.get("used").ne(self.length), is_rare=True):
            require(_rebuild(self.canonical(), self.length))

    def add(self, key: Value, value: Value) -> UOp:
        """For a key that it lacks. There must be room."""
        entry = _add(self.canonical(), key)
        self.write(entry, value)
        return entry

    def remove(self, entry: UOp) -> None:
        """There must be room."""
        used = self.get("used")
        heap.copy(removal := self.entry(used), entry, word(self.entry_size))
        self.stamp[entry], self.stamp[removal] = _DEAD, _REMOVAL
        self.set(used=used + 1, length=self.length - 1)

    def clear(self) -> None:
        """Its object is cleared at once, and so has had no entry."""
        with when((pointer := heap.OBJECT[self.address]).ne(0)):
            api("PyDict_Clear", pointer, result=None)
        heap.clear(self.get("index"), self.get("capacity") * 8)
        self.set(used=0, length=0, logged=0, clean=0)

    def link(self, stamp: UOp, number: UOp) -> None:
        index, mask = self.get("index"), self.get("mask")
        place = Slot(stamp >> 2 & mask)
        with code.block(repeats=True) as probing:
            code.jump(probing, code.load(INT, index, place.get() * 4, "index").eq(0))
            place.set(place.get() + 1 & mask)
        code.store((number + 1).cast(INT), index, place.get() * 4, "index")

    # Its object

    def clear_header(self) -> None:
        self.set(**{name: code.in_context("empty index") if name == "index" else 0 for name in self.members})

    def make_object(self) -> UOp:
        return cpython.call_consuming(self.cls, *([box(self.group[1])] if self.cls is defaultdict else []))

    def load_from(self, pointer: UOp, require: Require) -> None:
        if self.cls is defaultdict:
            cpython.decref(factory := api("PyObject_GetAttr", pointer, cpython.held("default_factory")))
            self.group[1].unboxed(factory, require)
        require(_rebuild(self.canonical(), length := api("PyDict_Size", pointer)))
        position, found = code.stacked(0), code.on_stack(16)
        with code.counting(length):
            api("PyDict_Next", pointer, position, found, found + 8, result=INT)
            key, value = (
                fact.kind.unboxed(code.load(WORD, found, at, "stack"), require)
                for at, fact in ((0, self.keys), (8, self.values))
            )
            require(comparing.is_itself(key))
            self.add(key, value)
        self.set(logged=length, clean=length)

    def update(self, pointer: UOp) -> None:
        logged = self.get("logged")
        first = 0 if heap.holds_containers(self.values.kind) else self.get("clean")
        with code.counting(self.get("used"), first) as number:
            state = self.stamp[entry := self.entry(number)] & 3
            with when((number >= logged) | state.eq(_LIVE)):
                key = box(self.key_at(entry))
                with code.either(state.eq(_REMOVAL)) as (removes, stores):
                    with removes:
                        api("PyDict_DelItem", pointer, key, result=INT)
                    with stores:
                        api("PyDict_SetItem", pointer, key, value := box(self.value_at(entry)), result=INT)
                        cpython.decref(value)
                cpython.decref(key)
        self.set(logged=self.get("used"), clean=self.get("used"))

    def example(self, sizes: Sizes) -> Any:
        return {self.keys.kind.example(sizes): self.values.kind.example(sizes)}


def _stamp_of(key: Value) -> UOp:
    return comparing.mixed(comparing.hash_of(key)) << 2


@routine("hot")
def _find(table: Table, key: Value) -> UOp:
    stamp, index, mask = _stamp_of(key), table.get("index"), table.get("mask")
    result, place = Slot(0), Slot(stamp >> 2 & mask)
    with code.block(repeats=True) as probing:
        number = word(code.load(INT, index, place.get() * 4, "index"))
        code.jump(probing, number.eq(0))
        entry = table.entry(number - 1)
        with when(table.stamp[entry].eq(stamp)), when(comparing.holds(operator.eq, table.key_at(entry), key)):
            result.set(entry)
            code.jump(probing)
        place.set(place.get() + 1 & mask)
    return result.get()


@routine("hot")
def _add(table: Table, key: Value) -> UOp:
    stamp, used = _stamp_of(key), table.get("used")
    table.stamp[entry := table.entry(used)] = stamp
    Layout(table.keys.kind).store(key, entry, 8, table.keys.root)
    table.link(stamp, used)
    table.set(used=used + 1, length=table.length + 1)
    return entry


@routine("glue")
def _rebuild(table: Table, length: UOp) -> UOp:
    """With room for twice that length."""
    capacity, size = word(1) << 64 - (length * 2 | 7).math("ctlz"), table.entry_size
    capacity = code.choose(capacity >= length * 4, capacity >> 1, capacity).maximum(8)
    entries = heap.try_to_allocate(capacity * (size + 8))
    with when(succeeded := entries.ne(0) & (capacity < 1 << 30)):
        old, used = table.get("entries"), table.get("used")
        is_mirrored = heap.OBJECT[table.address].ne(0)
        with when(has_log := used.ne(table.length) & is_mirrored):  # which is about to be lost
            cpython.decref(box(table))
            heap.work_off_queue()
        heap.clear(index := entries + capacity * size, capacity * 8)
        table.set(entries=entries, index=index, capacity=capacity, mask=capacity * 2 - 1)
        count = Slot(0)
        with code.counting(used) as number, when(((stamp := table.stamp[old + number * size]) & 3).eq(_LIVE)):
            for offset in range(0, size, 8):
                region = table.keys.root if offset < table.value_offset else table.values.root
                code.store(
                    code.load(WORD, old, number * size + offset, region), entries, count.get() * size + offset, region
                )
            table.link(stamp, count.get())
            count.set(count.get() + 1)
        table.set(used=count.get())
        with when(has_log):
            table.set(logged=count.get(), clean=count.get())
    return succeeded
