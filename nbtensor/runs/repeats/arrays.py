"""The array work of a traced pass. It is recorded on arrays that are never filled, and cut into stages."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbtensor.backends.cpu.recycling import recycled_if_large
from nbtensor.capture.arrays.layout import layout_of
from nbtensor.capture.arrays.memory import Array, Memory, address, is_freely_writable, owner_of
from nbtensor.capture.arrays.numbering import History
from nbtensor.capture.arrays.sizes import SMALL
from nbtensor.capture.batch import Batch
from nbtensor.capture.calls.creation import zeros_value
from nbtensor.capture.declined import Declined
from nbtensor.capture.dispatch import Dispatcher
from nbtensor.capture.recorder import Recorder
from nbtensor.runs.repeats.script import Register, Script, UntraceableError
from nbtensor.runs.shortcuts import safe
from nbtensor.table.recipe import Result
from nbtensor.table.value import PART_TYPES, Value

_BLANK = (np.zeros, np.zeros_like, np.empty, np.empty_like)


class Form(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int  # in bytes, from the start of its owner
    is_writable: bool

    @staticmethod
    def of(array: Array) -> Form:
        offset = address(array) - address(owner_of(array))
        return Form(array.shape, array.strides, array.dtype, offset, is_freely_writable(array))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def new(self) -> Array:
        array: Array = recycled_if_large(self.nbytes, np.ndarray, self.shape, self.dtype, None, 0, self.strides)
        return array

    def view_of(self, owner: Array) -> Array:
        view: Array = np.ndarray(self.shape, self.dtype, owner.ravel("K"), self.offset, self.strides)
        view.flags.writeable = self.is_writable
        return view


@dataclass(eq=False)
class Owner:
    """A traced array that is no view. Nothing is written in place: each version has storage of its own."""

    array: weakref.ref[Array]
    form: Form
    origin: Register  # of the array that the user knows it by, if there is one yet
    storage: Register | None = None  # of its latest version, unless that is still to be computed
    segment: int = 0  # the first in which that is filled
    is_written: bool = False


class Stage(NamedTuple):
    """What one launch may compute. The stores that nothing turns out to need are left out."""

    stores: Mapping[Register, tuple[Value, Form]]
    buffers: Mapping[int, Register]  # by recorded slot
    memory: Memory
    numbers: Mapping[int, Register]  # by the id of the example that stands for a late one
    history: History


class ArrayTrace(Recorder):
    def __init__(self, script: Script, may_use_routines: bool) -> None:
        super().__init__(_refuse_to_launch)
        self.script, self.may_use_routines, self.defers_scalars = script, may_use_routines, True
        self.owners: dict[int, Owner] = {}
        self.stages: list[Stage] = []
        self.operations = self.largest = self.total_effort = 0
        self.latest = self.assigned = 0  # elements: of the latest operation, and of the last ones of all statements
        self.scalars: dict[int, Callable[[Array], Any]] = {}  # by id, the latest results that NumPy gives as numbers
        self.faults: list[Array] = []  # of the latest operation: they must be false
        self.begin_stage()

    def begin_stage(self) -> None:
        self.total_effort += self.effort
        self.forget()
        self.nodes = 1
        self.buffers: dict[int, Register] = {}
        self.numbers: dict[int, Register] = {}
        self.read: dict[Owner, Value] = {}
        self.stores: dict[Register, tuple[Value, Form]] = {}

    def end_statement(self) -> None:
        self.latest, self.assigned = 0, self.assigned + self.latest

    def is_large(self) -> bool:
        """Whether the work so far is that of large arrays. The loop compiler does better with any other."""
        return self.largest > SMALL and self.work > self.operations * SMALL // 4

    def pending_result(self, result: Result) -> Array:
        array = super().pending_result(result)
        if result.scalar:
            self.scalars[id(array)] = result.scalar
        return array

    def holds(self, fault: Value) -> bool:
        self.faults.append(self.adopted(self.array_of(fault)))
        return False

    def owner(self, array: Array) -> Owner:
        whole = owner_of(array)
        if (found := self.owners.get(id(whole))) is None or found.array() is not whole:
            raise UntraceableError
        return found

    def filled(self, form: Form, storage: Register, origin: Register) -> Array:
        """A stand-in for what some storage holds."""
        if form.dtype not in PART_TYPES or not layout_of(*form[:3]).is_packed:
            raise UntraceableError
        array: Array = np.ndarray(form.shape, form.dtype, strides=form.strides)
        array.flags.writeable = form.is_writable
        self.owners[id(array)] = Owner(weakref.ref(array), form, origin, storage)
        return array

    def adopted(self, array: Array) -> Array:
        self.owners[id(array)] = Owner(weakref.ref(array), Form.of(array), self.script.nothing)
        return array

    def traced(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], place: Hashable) -> Any:
        entry, given = Dispatcher(self).entry_of(function, args)
        if entry is None or not (safe.tells_form(entry) or safe.is_blind(entry, given)):
            raise UntraceableError
        operands = [*arrays_in((*given, *kwargs.values()))]
        for array in operands:
            self.open(self.owner(array))
        self.place, self.scalars, self.faults, work = place, {}, [], self.work
        result = Dispatcher(self).apply(function, args, kwargs)
        if type(result) is Declined or self.memory.has_refusals:
            raise UntraceableError
        if self.work > work:
            self.operations, self.latest = self.operations + 1, self.work - work
            self.largest = max([self.largest, *(array.size for array in arrays_in([*operands, result]))])
        known = [owner_of(array) for array in operands]
        for whole in map(owner_of, arrays_in([result])):
            if not any(whole is each for each in known):
                if self.memory.is_filled(whole):
                    if function not in _BLANK:
                        raise UntraceableError
                    self.memory.adopt(whole, zeros_value(whole))
                known.append(self.adopted(whole))
        return result

    def open(self, owner: Owner) -> None:
        """Makes an array that an earlier stage has stored a part of this one."""
        array = owner.array()
        if array is not None and self.memory.block_of(array) is None:
            assert owner.storage is not None
            self.read[owner] = self.memory.adopt(array, self.memory.read(array)).value
            self.buffers[len(self.memory.spans) - 1] = owner.storage

    def stored(self, array: Array) -> Owner:
        """Gives the array's owner a register for what it holds now."""
        owner, whole = self.owner(array), owner_of(array)
        block = self.memory.block_of(whole)
        if block is not None and block.value is not self.read.get(owner):
            owner.is_written = owner.storage is not None
            owner.storage, owner.segment = self.script.new(), self.script.segment + 1
            self.stores[owner.storage], self.read[owner] = (block.value, owner.form), block.value
        return owner

    def cut(self) -> None:
        for _, array in self.memory.waiting():
            if (owner := self.owners.get(id(array))) and owner.array() is array:
                self.stored(array)
        self.stages.append(Stage(self.stores, self.buffers, self.memory, self.numbers, self.history))
        self.script.segments.append([])
        self.begin_stage()


def arrays_in(items: Any) -> Iterator[Array]:
    for item in items:
        if type(item) is np.ndarray:
            yield item
        elif type(item) in (tuple, list):
            yield from arrays_in(item)


def _refuse_to_launch(batch: Batch) -> None:
    raise UntraceableError
