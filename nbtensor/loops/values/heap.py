"""Native copies of Python's mutable objects, and the memory that they live in until the exit.

A container starts with a header, which names its Python object, if it has one yet, and a routine that makes, loads or
updates that object. Such work waits in a queue, so containers may nest to any depth and hold one another.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import BOOL, FALSE, INT, TRUE, WORD, Member, Slot, Word, when, word
from nbtensor.loops.cpython import api
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.scope import require
from nbtensor.loops.values.base import Parts, Read, Require, Value, part
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.known import is_counterpart

OBJECT, MIRROR, TASK, NEXT = (Member(8 * index, "header") for index in range(4))
HEADER_SIZE = 32
MAKE, LOAD, UPDATE = 1, 2, 3

COPIES = Word("copies")  # a dict from the address of an object to that of its copy
TOP, END, _QUEUE = Word("top"), Word("end"), Word("queue")
CHUNKS = Word("chunks")  # a list of those that this entry has taken
_CHUNK = 1 << 22
_spare_chunks: deque[Any] = deque(maxlen=8)


@routine("hot")
def try_to_allocate(size: UOp) -> UOp:
    """Unfilled memory, or null."""
    size = (size + 7) & -8
    result = Slot(top := TOP.get())
    with code.either(size >= END.get() - top, is_rare=True) as (is_full, has_room):
        with is_full:
            result.set(_new_chunk(size))
        with has_room:
            TOP.set(top + size)
    return result.get()


def has_room(size: UOp) -> UOp:
    return size < END.get() - TOP.get()


@routine("cold")
def _new_chunk(size: UOp) -> UOp:
    result = Slot(0)
    with cpython.locked():
        chunk = cpython.call_for_memory(_take_chunk, cpython.increfed(CHUNKS.get()), cpython.new_int(size))
        with when(chunk.ne(0)):
            cpython.keep(chunk, whole := size.maximum(_CHUNK))
            cpython.decref(chunk)
            result.set(start := cpython.ARRAY_DATA[chunk])
            with when(whole - size > END.get() - TOP.get()):
                TOP.set(start + size)
                END.set(start + whole)
    return result.get()


def _take_chunk(taken: list[Any], size: int) -> Any:
    if size > _CHUNK:
        return np.empty(size, np.uint8)
    taken.append(_spare_chunks.pop() if _spare_chunks else np.empty(_CHUNK, np.uint8))
    return taken[-1]


def give_back(chunks: list[Any]) -> None:
    """Some are kept for the next entry, since fresh pages cost more than most of what is done with them."""
    _spare_chunks.extend(reversed(chunks))


def allocate(size: code.Int) -> UOp:
    require((address := try_to_allocate(word(size))).ne(0))
    return address


def copy(target: UOp, source: UOp, size: UOp) -> None:
    code.call(WORD, "memmove", target, source, size)


def clear(target: UOp, size: UOp) -> None:
    code.call(WORD, "memset", target, UOp.const(0, INT), size)


@dataclass(frozen=True)
class Container(Value):
    """Alone, it is the kind of any container of its family: enough to box it."""

    group: Hashable = field()
    address: UOp = part()

    @property
    def family(self) -> Hashable:
        return Container, self.group

    def parts(self) -> Parts:
        return [(("address",), self.address)]

    def built(self, read: Read) -> Self:
        return replace(self, address=read(("address",), WORD))

    def erased(self) -> Value:
        return Container(self.group, self.address)

    def boxed(self) -> UOp:
        return _object_of(self.address)

    # For each class of container

    @property
    def header_size(self) -> int:
        raise NotImplementedError

    def clear_header(self) -> None:
        raise NotImplementedError

    def make_object(self) -> UOp:
        raise NotImplementedError

    def load_from(self, pointer: UOp, require: Require) -> None:
        raise NotImplementedError

    def update(self, pointer: UOp) -> None:
        raise NotImplementedError

    # The same for all

    @property
    def mirror(self) -> UOp:
        return _mirror.address(self.canonical(), code.NULL)

    def started_at(self, address: UOp) -> Self:
        OBJECT[address], MIRROR[address], TASK[address] = 0, self.mirror, 0
        made = replace(self, address=address)
        made.clear_header()
        return made

    def new(self) -> Self:
        return self.started_at(allocate(self.header_size))

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(is_counterpart(cpython.TYPE[pointer], self.cls))
        key = cpython.new_int(pointer)
        address, found = Slot(WORD), api("PyDict_GetItem", COPIES.get(), key)
        cpython.decref(key)
        with code.either(found.ne(0)) as (is_old, is_new):
            with is_old:
                address.set(old := api("PyLong_AsLongLong", found))
                require(MIRROR[old].eq(self.mirror))
            with is_new:
                address.set(new := try_to_allocate(word(self.header_size)))
                require(new.ne(0))
                self.started_at(new)
                _pair(new, pointer)
                _enqueue(new, word(LOAD))
        return replace(self, address=address.get())


@dataclass(frozen=True)
class Collection(Container):
    """Its header goes on with a word for each of its members. They are counts, but for those that are addresses.

    Its group is its class, and it has a fact for each sort of thing that it holds.
    """

    @property
    def members(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def cls(self) -> type:
        return cast(type, self.group)

    @property
    def contents(self) -> dict[str, Fact]:
        return {name: each for name, each in vars(self).items() if isinstance(each, Fact)}

    @property
    def region(self) -> Fact:
        return next(iter(self.contents.values())).root

    @property
    def is_inert(self) -> bool:
        return all(each.asked(lambda kind: kind.is_inert, True) for each in self.contents.values())

    def joined(self, other: Collection) -> Self:
        for mine, theirs in zip(self.contents.values(), other.contents.values(), strict=True):
            mine.unify(theirs)
        return self

    def canonical(self) -> Self:
        return replace(self, **{name: each.root for name, each in self.contents.items()})  # type: ignore[arg-type]

    @property
    def header_size(self) -> int:
        return HEADER_SIZE + 8 * len(self.members)

    def member(self, name: str) -> Member:
        bounds = None if name in ("data", "entries", "index") else code.LENGTHS
        return Member(HEADER_SIZE + 8 * self.members.index(name), (self.region, name), WORD, bounds)

    def get(self, name: str) -> UOp:
        return self.member(name)[self.address]

    def set(self, **members: code.Int) -> None:
        for name, value in members.items():
            self.member(name)[self.address] = value

    @property
    def length(self) -> UOp:
        return self.get("length")

    def reshape(self) -> None:
        """Comes before items are added or removed. Only Python's iterators know what that does to a loop over it."""
        require(self.get("is_walked").eq(0))


@routine("cold")
def _mirror(container: Container, task: UOp) -> UOp:
    succeeded, address = Slot(TRUE), container.address
    with when(task.eq(MAKE)):
        _pair(address, made := container.make_object())
        cpython.decref(made)
    with when(task.eq(LOAD)), code.block() as done:
        succeeded.set(FALSE)
        container.load_from(OBJECT[address], lambda condition: code.jump(done, code.not_(condition)))
        succeeded.set(TRUE)
    with when(task.eq(UPDATE)):
        container.update(OBJECT[address])
    return succeeded.get()


@routine("cold")
def _pair(address: UOp, pointer: UOp) -> None:
    OBJECT[address] = pointer
    cpython.keep(pointer, code.NULL)
    key, value = cpython.new_int(pointer), cpython.new_int(address)
    api("PyDict_SetItem", COPIES.get(), key, value, result=INT)
    cpython.decref(key, value)


@routine("cold")
def _enqueue(address: UOp, task: UOp) -> None:
    with when(TASK[address].eq(0)):
        TASK[address], NEXT[address] = task, _QUEUE.get()
        _QUEUE.set(address)


@routine("cold")
def _object_of(address: UOp) -> UOp:
    """It is up to date once the queue has been worked off."""
    with when(OBJECT[address].eq(0)):
        code.call_own([BOOL], MIRROR[address], address, word(MAKE))
    _enqueue(address, word(UPDATE))
    return cpython.increfed(OBJECT[address])


@routine("cold", lambda: TRUE)
def work_off_queue() -> UOp:
    """Whether every load succeeded. A copy that failed to load is forgotten, so that it never updates its object."""
    succeeded, finished = Slot(TRUE), Slot(0)
    with code.block(repeats=True) as working:
        code.jump(working, (address := _QUEUE.get()).eq(0))
        _QUEUE.set(NEXT[address])
        NEXT[address] = finished.get()
        finished.set(address)
        succeeded.set(succeeded.get() & code.call_own([BOOL], MIRROR[address], address, TASK[address])[0])
    with code.block(repeats=True) as resetting:  # only now, or a cycle would be worked on for ever
        code.jump(resetting, (address := finished.get()).eq(0))
        with when(~succeeded.get() & TASK[address].eq(LOAD)):
            key = cpython.new_int(OBJECT[address])
            api("PyDict_DelItem", COPIES.get(), key, result=INT)
            cpython.decref(key)
        TASK[address] = 0
        finished.set(NEXT[address])
    return succeeded.get()


@routine("cold", nothing)
def update_all() -> None:
    position, key, value = code.stacked(0), code.on_stack(8), code.on_stack(8)
    with code.block(repeats=True) as walking:
        code.jump(walking, api("PyDict_Next", COPIES.get(), position, key, value, result=INT).eq(0))
        _enqueue(api("PyLong_AsLongLong", code.load(WORD, value, 0, "stack")), word(UPDATE))
    work_off_queue()


def is_used() -> bool:
    return any(name.startswith("mirror.") for name, _ in code.module().routines.values())


def holds_containers(kind: Value) -> bool:
    return any(isinstance(leaf, Container) for leaf in kind.leaves())
