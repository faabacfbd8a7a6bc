"""Lists and deques: a row of items of one layout, with room to grow at either end."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any, Self

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import INT, LENGTHS, WORD, Slot, when, word
from nbtensor.loops.cpython import api
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values import heap
from nbtensor.loops.values.base import Layout, Require, Sizes, Value, box
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.numbers import Scalar
from nbtensor.loops.values.tuples import holds_lambda, is_used_up_by_reading

NO_LIMIT = LENGTHS[1]


@dataclass(frozen=True)
class List(heap.Collection):
    """`clean` counts the first items that its object has too, and `front` the free places before the data."""

    items: Fact = field(default_factory=Fact)

    @property
    def members(self) -> tuple[str, ...]:
        of_deque = ("limit", "is_walked", "is_reshaped") if self.cls is deque else ()
        return "length", "data", "capacity", "clean", "front", *of_deque

    def __str__(self) -> str:
        return f"{self.cls.__name__}[{self.items.asked(str, '...')}]"

    @property
    def layout(self) -> Layout:
        return Layout(self.items.kind)

    def read(self, index: UOp) -> Value:
        layout = self.layout
        return layout.load(self.get("data"), index * layout.size, self.items.root)

    def admitted(self, value: Value) -> Value:
        """Comes before a value is written."""
        return storable(value, self.items)

    def write(self, index: UOp, value: Value) -> None:
        layout = self.layout
        layout.store(value, self.get("data"), index * layout.size, self.items.root)

    def touch(self, first: code.Int = 0) -> None:
        """Notes that the items from this one on may differ from the object's."""
        self.set(clean=self.get("clean").minimum(first) if isinstance(first, UOp) else 0)

    def reshape(self) -> None:
        if self.cls is deque:
            super().reshape()
            self.set(is_reshaped=1)

    def with_room(self, count: int) -> Self:
        """A new one, in one piece of memory with the places for its first items."""
        made = self.started_at(heap.allocate(self.header_size + count * self.layout.size))
        made.set(data=made.address + self.header_size, capacity=count)
        return made

    def reserve(self, more: code.Int, require: Require = require, *, in_front: bool = False) -> None:
        is_full = self.get("front") < more if in_front else self.length + more > self.get("capacity")
        with when(is_full, is_rare=True):
            require(_grow(self.canonical(), word(more), in_front))

    def append(self, value: Value) -> None:
        """There must be room."""
        self.write(length := self.length, value)
        self.set(length=length + 1)

    def drop_first(self, count: code.Int = 1) -> None:
        self.set(data=self.get("data") + word(count) * self.layout.size, front=self.get("front") + count)
        self.set(length=self.length - count, capacity=self.get("capacity") - count)
        self.touch()

    def move(self, target: UOp, source: UOp, count: UOp) -> None:
        data, size = self.get("data"), self.layout.size
        heap.copy(data + target * size, data + source * size, count * size)

    # Its object

    def clear_header(self) -> None:
        self.set(**{name: NO_LIMIT if name == "limit" else 0 for name in self.members})

    def make_object(self) -> UOp:
        if self.cls is list:
            return api("PyList_New", 0)
        return cpython.call_consuming(_new_deque, cpython.new_int(self.get("limit")))

    def load_from(self, pointer: UOp, require: Require) -> None:
        if self.cls is deque:
            limit = cpython.call_python(_limit_of, pointer)
            self.set(limit=api("PyLong_AsLongLong", limit))
            pointer = cpython.call_python(list, pointer)
            cpython.keep(pointer, code.NULL)
            cpython.decref(limit, pointer)
        self.reserve(length := cpython.SIZE[pointer], require)
        with code.counting(length) as index:
            item = code.load(WORD, cpython.LIST_ITEMS[pointer], index * 8, cpython.OBJECTS)
            self.write(index, self.items.kind.unboxed(item, require))
        self.set(length=length, clean=length)

    def update(self, pointer: UOp) -> None:
        clean = Slot(self.get("clean"))
        if self.cls is list:
            api("PyList_SetSlice", pointer, clean.get(), NO_LIMIT, 0, result=INT)
        else:
            with when(self.get("is_reshaped").ne(0)):  # which Python's iterators must notice, and nothing else
                cpython.decref(cpython.call_python(deque.clear, pointer))
                clean.set(0)
            self.set(is_reshaped=0)
        with code.counting(self.length, 0 if heap.holds_containers(self.items.kind) else clean.get()) as index:
            item = value.boxed() if isinstance(value := self.read(index), Scalar) else box(value)
            with when(index >= clean.get()):
                if self.cls is list:
                    api("PyList_Append", pointer, item, result=INT)
                else:
                    _put_in_deque(pointer, index, item)
            cpython.decref(item)
        self.set(clean=self.length)

    def example(self, sizes: Sizes) -> Any:
        return self.cls(self.items.kind.example(sizes) for _ in range(sizes.length))


def storable(value: Value, fact: Fact) -> Value:
    if is_used_up_by_reading(value) or holds_lambda(value):
        raise UnsupportedError("an iterator or a lambda that is kept for later")
    fact.widen(value := value.lasting())
    return value


@routine("glue")
def _grow(items: List, more: UOp, in_front: bool) -> UOp:
    length, size = items.length, items.layout.size
    spare = length.maximum(more).maximum(4)
    front = spare if in_front else code.NULL
    is_possible = more < 1 << 40
    extra, succeeded = (length + spare - items.get("capacity")) * size + 7 & -8, Slot(is_possible)
    is_last = (items.get("data") + items.get("capacity") * size + 7 & -8).eq(heap.TOP.get()) & heap.has_room(extra)
    with code.either(code.FALSE if in_front else is_possible & is_last) as (extends, moves):
        with extends:
            heap.TOP.set(heap.TOP.get() + extra)
            items.set(capacity=length + spare)
        with moves:
            start = heap.try_to_allocate(code.choose(is_possible, (front + length + spare) * size, 0))
            succeeded.set(start.ne(0) & is_possible)
            with when(succeeded.get()):
                heap.copy(start + front * size, items.get("data"), length * size)
                items.set(data=start + front * size, front=front, capacity=length + spare)
    return succeeded.get()


def _put_in_deque(pointer: UOp, index: UOp, item: UOp) -> None:
    with code.either(index < api("PyObject_Size", pointer)) as (replaces, appends):
        with replaces:
            api("PySequence_SetItem", pointer, index, item, result=INT)
        with appends:
            cpython.decref(cpython.call_python(deque.append, pointer, item))


def _new_deque(limit: int) -> deque[Any]:
    return deque(maxlen=None if limit == NO_LIMIT else limit)


def _limit_of(items: deque[Any]) -> int:
    return NO_LIMIT if items.maxlen is None else items.maxlen
