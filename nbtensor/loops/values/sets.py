"""Sets, with each key in the very slot that CPython would give it, since the order of a loop over one rests on that."""

from __future__ import annotations

import ctypes
import operator
import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import DOUBLE, FALSE, NULL, TRUE, WORD, Member, Slot, choose, unsigned, when, word
from nbtensor.loops.cpython import HEAD, OBJECTS, api, word_at
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import require
from nbtensor.loops.values import comparing, heap
from nbtensor.loops.values.base import Layout, Mixed, Require, Sizes, Value, box
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.numbers import WIDE, Number
from nbtensor.loops.values.options import ask
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import OpenTuple, Tuple

_EMPTY, _LIVE, _VACATED = 0, 1, 2
_SMALLEST, _NEIGHBOURS = 8, 9  # slots: of a table, and those that are tried before a jump
_PRIMES = 11400714785074694791, 14029467366897019727, 2870177450012600261  # those of a tuple's hash

# CPython's own structure
_COUNTS = {
    name: Member(HEAD + offset, OBJECTS) for name, offset in {"fill": 0, "length": 8, "mask": 16, "finger": 40}.items()
}
_TABLE = Member(HEAD + 24, OBJECTS)


@dataclass(frozen=True)
class Set(heap.Collection):
    """A slot is a hash, a state and a key; `fill` counts those that are not empty."""

    group: type
    keys: Fact = field(default_factory=Fact)
    members = ("length", "fill", "mask", "finger", "data", "is_changed", "is_walked")

    # Slots

    @property
    def slot_size(self) -> int:
        return 16 + (Layout(self.keys.kind).size + 7 & -8)

    @property
    def hash(self) -> Member:
        return Member(0, self.region)

    @property
    def state(self) -> Member:
        return Member(8, self.region)

    def slot(self, number: UOp) -> UOp:
        return self.get("data") + number * self.slot_size

    def key_at(self, slot: UOp) -> Value:
        return Layout(self.keys.kind).load(slot, 16, self.region)

    def occupy(self, slot: UOp, hashed: UOp, key: Value) -> None:
        self.hash[slot], self.state[slot] = hashed, _LIVE
        Layout(self.keys.kind).store(key, slot, 16, self.region)

    def next_live(self, number: Slot) -> UOp:
        """The first slot with a key from that number on, which is left just beyond it. There must be one."""
        with code.block(repeats=True) as seeking:
            slot = self.slot(at := number.get() & self.get("mask"))
            number.set(at + 1)
            code.jump(seeking, self.state[slot].eq(_LIVE))
        return self.slot(number.get() - 1)

    # Operations. Those that change it come after `reshape`.

    def find(self, key: Value) -> UOp:
        """The address of its slot, or null."""
        return _find(self.canonical(), hash_of(key), key)

    def add(self, key: Value) -> None:
        require(_add(self.canonical(), hash_of(key), key))

    def remove(self, slot: UOp) -> None:
        self.hash[slot], self.state[slot] = -1, _VACATED
        self.set(length=self.length - 1)

    def reshape(self) -> None:
        super().reshape()
        self.set(is_changed=1)

    def clear(self) -> None:
        self.set(data=self.no_slots, length=0, fill=0, mask=_SMALLEST - 1)

    def merge(self, other: Set) -> None:
        require(_merge(self.canonical(), other.canonical()))

    def expect(self, count: UOp, require: Require = require) -> None:
        with when((self.get("fill") + count) * 5 >= self.get("mask") * 3):
            require(_resize(self.canonical(), (self.length + count) * 2))

    def tidy(self) -> None:
        """Ends a removal of many keys."""
        with when(self.get("fill") - self.length > self.get("mask") >> 2):
            require(_resize(self.canonical(), _roomy(self.length)))

    @property
    def no_slots(self) -> UOp:
        """What all sets share until they are first written to."""
        return code.in_context(("no slots", self.slot_size), _SMALLEST * self.slot_size)

    # Its object

    def clear_header(self) -> None:
        self.clear()
        self.set(finger=0, is_changed=0, is_walked=0)

    def make_object(self) -> UOp:
        return cpython.call_python(set)

    def load_from(self, pointer: UOp, require: Require) -> None:
        require((slots := _new_slots(self, count := _COUNTS["mask"][pointer] + 1)).ne(0))
        self.set(data=slots, **{name: member[pointer] for name, member in _COUNTS.items()})
        with code.counting(count) as number:
            key, hashed = (code.load(WORD, _TABLE[pointer], number * 16 + at, OBJECTS) for at in (0, 8))
            with when(hashed.eq(-1)):
                self.hash[self.slot(number)], self.state[self.slot(number)] = -1, _VACATED
            with when(key.ne(0) & hashed.ne(-1)):
                require(comparing.is_itself(value := self.keys.kind.unboxed(key, require)))
                self.occupy(self.slot(number), hashed, value)

    def update(self, pointer: UOp) -> None:
        with when(self.get("is_changed").ne(0)), code.block() as done:
            count = self.get("mask") + 1
            code.jump(done, (table := api("PyMem_Calloc", count, 16)).eq(0))
            with code.counting(count) as number, when((state := self.state[slot := self.slot(number)]).ne(_EMPTY)):
                key = Slot(code.symbol("vacated", _vacated_key()))
                with when(state.eq(_LIVE)):
                    key.set(box(self.key_at(slot)))
                for at, part in ((0, key.get()), (8, self.hash[slot])):
                    code.store(part, table, number * 16 + at, OBJECTS)
            api("PySet_Clear", pointer, result=None)
            with code.either(count > _SMALLEST) as (is_large, is_small):
                with is_large:
                    _TABLE[pointer] = table
                with is_small:
                    heap.copy(_TABLE[pointer], table, count * 16)
                    api("PyMem_Free", table, result=None)
            for name, member in _COUNTS.items():
                member[pointer] = self.get(name)
            self.set(is_changed=0)

    def example(self, sizes: Sizes) -> Any:
        return self.cls([self.keys.kind.example(sizes)])


def _probe(table: Set, hashed: UOp, look: Any) -> None:
    """`look` is given each slot in turn, until it jumps."""
    mask = table.get("mask")
    start, rest = Slot(hashed & mask), Slot(unsigned(hashed))
    with code.block(repeats=True):
        first = start.get()
        with code.counting(choose(first + _NEIGHBOURS <= mask, first + _NEIGHBOURS, first) + 1, first) as number:
            look(table.slot(number))
        rest.set(rest.get() >> 5)
        start.set(first * 5 + 1 + word(rest.get()) & mask)


def _look_for(table: Set, hashed: UOp, key: Value, vacated: Slot | None = None) -> UOp:
    """Its slot, or else the empty one that ends the search."""
    result = Slot(WORD)

    def look(slot: UOp) -> None:
        result.set(slot)
        code.jump(done, table.state[slot].eq(_EMPTY))
        with when((found := table.hash[slot]).eq(hashed)):
            code.jump(done, comparing.holds(operator.eq, table.key_at(slot), key))
        if vacated:
            vacated.set(choose(found.eq(-1), slot, vacated.get()))

    with code.block() as done:
        _probe(table, hashed, look)
    return result.get()


def _place(table: Set, source: UOp) -> None:
    """Copies a slot into a table that lacks its key, and has nothing vacated."""

    def look(slot: UOp) -> None:
        with when(table.state[slot].eq(_EMPTY)):
            table.occupy(slot, hashed, table.key_at(source))
            code.jump(done)

    with code.block() as done:
        _probe(table, hashed := table.hash[source], look)


@routine("hot")
def _find(table: Set, hashed: UOp, key: Value) -> UOp:
    slot = _look_for(table, hashed, key)
    return choose(table.state[slot].eq(_EMPTY), NULL, slot)


@routine("hot")
def _add(table: Set, hashed: UOp, key: Value) -> UOp:
    """Whether there was the memory. If not, the set is as it was."""
    succeeded, vacated = Slot(FALSE), Slot(0)
    with code.block() as done:
        with when(table.get("data").eq(table.no_slots), is_rare=True):
            code.jump(done, ~_resize(table, NULL))
        slot = _look_for(table, hashed, key, vacated)
        with when(table.state[slot].eq(_EMPTY)):
            is_fresh = vacated.get().eq(0)
            table.occupy(choose(is_fresh, slot, vacated.get()), hashed, key)
            length, fill = table.length + 1, table.get("fill") + word(is_fresh)
            table.set(length=length, fill=fill)
            is_full = is_fresh & (fill * 5 >= table.get("mask") * 3)
            with when(is_full, is_rare=True), when(~_resize(table, _roomy(length))):
                table.hash[slot], table.state[slot] = 0, _EMPTY
                table.set(length=length - 1, fill=fill - 1)
                code.jump(done)
        succeeded.set(TRUE)
    return succeeded.get()


def _roomy(length: UOp) -> UOp:
    return choose(length > 50_000, length * 2, length * 4)


def _new_slots(table: Set, count: UOp) -> UOp:
    with when((slots := heap.try_to_allocate(count * table.slot_size)).ne(0)):
        heap.clear(slots, count * table.slot_size)
    return slots


@routine("glue")
def _resize(table: Set, least: UOp) -> UOp:
    """To more slots than that."""
    count = word(1) << 64 - (least | _SMALLEST - 1).math("ctlz")
    with when(succeeded := (slots := _new_slots(table, count)).ne(0)):
        old, old_count = table.get("data"), table.get("mask") + 1
        table.set(data=slots, mask=count - 1, fill=table.length)
        with code.counting(old_count) as number, when(table.state[source := old + number * table.slot_size].eq(_LIVE)):
            _place(table, source)
    return succeeded


@routine("apart")
def _merge(table: Set, other: Set) -> UOp:
    succeeded = Slot(FALSE)
    with code.block() as done:
        with when(table.address.ne(other.address) & other.length.ne(0)):
            table.expect(other.length, lambda condition: code.jump(done, ~condition))
            with when(table.get("data").eq(table.no_slots)):
                code.jump(done, ~_resize(table, NULL))
            count, is_empty = other.get("mask") + 1, table.get("fill").eq(0)
            is_like = table.get("mask").eq(count - 1) & other.get("fill").eq(other.length)
            with code.either(is_empty & is_like) as (copies, adds):
                with copies:
                    heap.copy(table.get("data"), other.get("data"), count * table.slot_size)
                    table.set(length=other.length, fill=other.length)
                with adds, code.counting(count) as number, when(other.state[slot := other.slot(number)].eq(_LIVE)):
                    code.jump(done, ~_add(table, other.hash[slot], other.key_at(slot)))
        succeeded.set(TRUE)
    return succeeded.get()


def hash_of(value: Value) -> UOp:
    """Python's own."""
    comparing.require_hashable(value)
    match value:
        case Mixed():
            return word(ask(value, hash_of))
        case Number() if value.dtype is not WIDE:
            whole = value.value.cast(WORD)
            is_small = abs(value.value.cast(DOUBLE)) < 2.0**60
            result = Slot(choose(whole.eq(-1), -2, whole))
            if value.dtype.is_float:
                is_small = choose(is_small, whole.cast(DOUBLE).eq(value.value), FALSE)
            elif value.dtype.kind == "i":
                is_small = unsigned(whole + (1 << 60)) < 1 << 61
            with when(~is_small, is_rare=True):
                result.set(_asked(value))
            return result.get()
        case Tuple() | OpenTuple():
            total = Slot(word(_PRIMES[2]))

            def stir(item: Value) -> None:
                mixed = unsigned(total.get()) + unsigned(hash_of(item)) * _PRIMES[1]
                total.set(word((mixed << 31 | mixed >> 33) * _PRIMES[0]))

            value.for_each(stir)
            whole = total.get() + (value.length ^ _PRIMES[2] ^ 3527539)
            return choose(whole.eq(-1), 1546275796, whole)
    return _asked(value)


def _asked(value: Value) -> UOp:
    pointer = value.boxed() if isinstance(value, Text) else box(value)
    hashed = api("PyObject_Hash", pointer)
    cpython.decref(pointer)
    return hashed


@cache
def _vacated_key() -> int:
    sample = {0}
    sample.remove(0)
    return word_at(word_at(id(sample) + _TABLE.offset))


@cache
def are_as_expected() -> bool:
    """No header promises any of this, so it is tried on a sample."""
    sample = set[int]()
    for step in range(200):
        sample.add(step * step * 32 % 1013)
        sample.discard((step - 5) ** 2 * 32 % 1013)
    counts = [ctypes.c_int64.from_address(id(sample) + member.offset).value for member in _COUNTS.values()]
    is_hashed_so = sys.hash_info.modulus == 2**61 - 1 and hash((1, (2, -1))) == -7467194188578534009
    return is_hashed_so and [*counts, *sample] == [18, 5, 31, 0, 963, 434, 982, 187, 543]
