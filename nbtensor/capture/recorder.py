"""The pending work of one run, and what table entries can do with it: make arrays, write to them, compute now."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbtensor.capture.arrays import orphans
from nbtensor.capture.arrays.cost import is_blown_up
from nbtensor.capture.arrays.error_state import filter_action
from nbtensor.capture.arrays.layout import REMEMBERED, in_c_order, layout_of
from nbtensor.capture.arrays.memory import Array, Block, Memory, Selection, note_stored, owner_of
from nbtensor.capture.arrays.numbering import batch_of
from nbtensor.capture.arrays.sizes import Sizes
from nbtensor.capture.batch import Batch
from nbtensor.capture.handlers import may_be_handled
from nbtensor.capture.places import MaskedSite
from nbtensor.ir import Ops, UOp
from nbtensor.ir.evaluate import values_of
from nbtensor.ir.ops import VIEWS
from nbtensor.routines import NATIVE
from nbtensor.routines.picking import picked
from nbtensor.table.recipe import Result
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value
from nbtensor.table.windows import memory_order, packed_strides, repeats_elements

LONGEST = 4_000_000_000  # the effort that may be pending between statements: about half a second
LEAST_SHARE = 1 / 16  # of a filled array; a write to less of it ends the graph, as a device may move the whole array
MOST_PARTS = 5  # a write that spans less of an array of zeros leaves its other pages untouched


class Recorder:
    """A value is good only until the next flush, which numbers the slots afresh. Hold arrays across one, not values."""

    def __init__(
        self,
        launch: Callable[[Batch], None],
        strict: bool = False,
        fall_back: Callable[[Any, str], None] = lambda place, reason: None,
    ) -> None:
        """`fall_back` hears of work that was recorded, and was then left to NumPy after all."""
        self.launch, self.strict, self.fall_back = launch, strict, fall_back
        self.routines: dict[tuple[Hashable, str, str], None] = {}  # each one's place, function, and what did the work
        self.timed: Callable[..., Any] = lambda _, work, *call: work()  # does a routine's work
        self.rehearse: Callable[[Batch], None] | None = None  # gives a batch's warnings, and stores nothing
        self.on_guard: Callable[[Array], None] | None = None  # sees each answer that `holds` gives
        self.place: Hashable = None
        self.noted = 0  # operations recorded in all
        self.nodes = 0  # operations recorded since the last flush; zero means that a flush has nothing to do
        self.work = 0  # elements computed by all the operations so far; it never falls
        self.maths = 0  # the part of that which is in functions such as `exp`
        self.detours = 0  # elements drawn, picked out or scattered, which kernels do no quicker than native code
        self.effort = 0  # what a flush would cost, in additions
        self.settled = (0, 0, 0)  # the `progress` when a statement last ended
        self.defers_scalars = False  # gives pending 0-d arrays in place of scalars, so that the graph stays whole
        self.may_be_idle = False
        self.recomputes = True  # a scalar may leave cheap arrays pending, to be computed again when they are stored
        self.may_use_routines = False  # BLAS and others, where they are faster than the kernel that could do the work
        self.sizes = Sizes()
        self.memory = Memory()
        self.history: list[tuple[Value, Hashable]] = []

    def value_of(self, array: Array) -> Value:
        """What the array holds now. `.node` is its UOp."""
        return self.memory.read(array)

    def array_of(self, value: Value, byte_strides: tuple[int, ...] | None = None) -> Array:
        """A new pending array, in C order unless the value's own strides are given in bytes too."""
        value = in_c_order(value) if byte_strides is None else value
        self.note(value)
        return self.memory.allocate(value, byte_strides, self.place)

    def pending_result(self, result: Result) -> Array:
        """An array, even if NumPy would give a number."""
        array = self.array_of(*result[:2])
        return array.view() if result.is_view else array

    def holds(self, fault: Value) -> bool:
        """Several tables are often read at the same indices, which are then checked once."""
        if fault.node in self.memory.ruled_out:
            return False
        refused = self.compute(fault)
        if self.on_guard:
            self.on_guard(refused)
        if not refused:
            self.memory.ruled_out.add(fault.node)
        return bool(refused)

    def select(self, whole: Value, mask: Array, count: int, place: Hashable = None) -> Array:
        """A new pending array, of the `count` elements or rows that a filled mask selects."""
        array = np.empty((count, *whole.shape[mask.ndim :]), whole.dtype)
        self.memory.serial += 1
        selection = Selection(weakref.ref(array), whole, mask, count, place or self.place, self.memory.serial)
        self.memory.selections[id(array)] = selection
        self.note(whole)
        return array

    def contents_of(self, array: Array) -> Array:
        """A filled array that equals this one."""
        return array if self.memory.is_filled(array) else self.compute(self.value_of(array))

    def note(self, value: Value) -> None:
        self.nodes += 1
        self.noted += 1
        self.history.append((value, self.place))

    def write(self, target: Array, value: Value) -> None:
        """Gives a writable array a value of its own shape and dtype."""
        if self._statement_is_long():  # a launch that overwrites cannot be stopped
            value, self.effort = self.value_of(self.compute(value)), self.settled[0] + LONGEST
        owner = owner_of(target)
        block = self._block_to_write(target, owner)
        self.note(value)
        if block is not None:
            self.memory.write(block, owner, target, value)
            self.history.append((block.value, self.place))
        elif owner.flags.owndata and (block := self.memory.overwrite(target)) is not None:
            self.memory.write(block, target, target, value)
            self.flush()  # the target's neighbours in memory know nothing of this block
        else:
            self._write_by_way_of_a_copy(target, value)

    def is_plain_copy(self, target: Array, source: object) -> bool:
        """Whether an assignment only moves filled data into a small part of a filled array. No kernel would help."""
        is_filled = self.memory.is_filled
        is_small = target.nbytes < owner_of(target).nbytes * (LEAST_SHARE if self.nodes else 0.5)
        return is_small and is_filled(target) and (type(source) is not np.ndarray or is_filled(source))

    def compute(self, value: Value) -> Array:
        """A filled array with that value. Pending arrays stay pending, and their values stay good."""
        return self.compute_with([value], [])[0]

    def compute_with(self, values: Sequence[Value], waiting: Sequence[tuple[Block, Array]]) -> list[Array]:
        """The same for several values, by a launch that also fills some of the arrays that are not yet filled."""
        values = list(map(in_c_order, values))
        arrays = [np.empty(value.shape, value.dtype) for value in values]
        stores = tuple((value, None) for value in (*(block.value for block, _ in waiting), *values))
        self.history += ((value, self.place) for value in values)
        self._rehearse_if_watched()
        # A kernel that is stopped may write on for a while, so it gets no array that an earlier statement has named.
        named = {id(array) for block, array in waiting if block.serial <= self.settled[1]}
        is_long = self._statement_is_long()
        targets = [np.empty_like(array) if is_long and id(array) in named else array for _, array in waiting]
        self._launch(batch_of(self.memory, stores, [*targets, *arrays], self.history), is_long or not named)
        for (_, array), target in zip(waiting, targets, strict=True):
            if target is not array:
                array[...] = target
            del self.memory.blocks[id(array)]
        self.may_be_idle = True
        return arrays

    def forget_if_idle(self) -> None:
        """Drops the graph if all that was left pending has died since, so that a loop starts each pass alike."""
        self.may_be_idle = False
        if not self.memory.waiting() and not self.memory.selections:
            self.forget()

    def flush(self) -> None:
        """Fills every pending array that is still alive, and lets go of all arrays."""
        if not self.nodes:
            return
        self._raise_any_refusal()
        self._rehearse_if_watched()
        if self.memory.selections:
            self._fill_selections()
        waiting = self.memory.waiting()
        if self._statement_is_long():
            if new := [(block, array) for block, array in waiting if block.slot is None]:
                self.compute_with([], new)  # on its own, this can be stopped
            waiting = self.memory.waiting()
        if waiting:
            stores = tuple([(block.value, block.slot) for block, _ in waiting])
            self._launch(batch_of(self.memory, stores, [array for _, array in waiting], self.history), False)
            note_stored(waiting)
        self.forget()

    def progress(self) -> tuple[int, int, int]:
        return self.effort, self.memory.serial, len(self.history)

    def is_in_bounds(self) -> bool:
        """Whether `settle` would surely find nothing to do."""
        memory = self.memory
        return self.effort <= LONGEST and not orphans.may_have_grown(memory) and not memory.has_refusals

    def settle(self, is_local: bool) -> None:
        """Comes before a value outlives its statement, and keeps what is pending short in time and small in memory.

        A function's own variable dies with an interrupt, so it may go on standing for an array too large to store.
        """
        self._raise_any_refusal()
        if self.effort > LONGEST and is_local and self._holds_blown_up_array() and not may_be_handled():
            return
        if self.effort > LONGEST or orphans.are_too_many(self.memory):
            self.flush()
        self.settled = self.progress()

    def end_pass(self) -> None:
        """Comes between two passes of a loop."""

    def forget(self) -> None:
        self.memory, self.history, self.nodes = Memory(), [], 0
        self.sizes.largest, self.effort, self.settled = 0, 0, (0, 0, 0)

    def _launch(self, batch: Batch, may_stop: bool) -> None:
        """If it is stopped, the statement under way is given up, and the work of those before it stays pending."""
        try:
            self.launch(batch._replace(may_stop=True) if may_stop else batch)
        except BaseException:
            if may_stop:
                self._give_up_statement()
            else:
                self.forget()
            raise

    def _give_up_statement(self) -> None:
        self.effort, serial, recorded = self.settled
        self.memory.drop_after(serial)
        del self.history[recorded:]

    def _statement_is_long(self) -> bool:
        return self.effort - self.settled[0] > LONGEST

    def _holds_blown_up_array(self) -> bool:
        inputs = self.memory.input_size()
        return any(is_blown_up(array.size, inputs) for _, array in self.memory.waiting())

    def _raise_any_refusal(self) -> None:
        """An array that NumPy would not allocate may only be a temporary."""
        if self.memory.has_refusals:
            self.memory.has_refusals = False
            if refused := {id(array): block.refusal for block, array in self.memory.waiting() if block.refusal}:
                self.memory.blocks = {key: block for key, block in self.memory.blocks.items() if key not in refused}
                self.effort = self.settled[0]
                del self.history[self.settled[2] :]
                raise next(iter(refused.values()))

    def _rehearse_if_watched(self) -> None:
        """A filter that shows every warning gets those of values that nothing uses too, which no kernel computes."""
        if self.rehearse and filter_action() == "always":
            masked = {value for value, place in self.history if type(place) is MaskedSite}
            values = dict.fromkeys(value for value, _ in self.history if value not in masked)
            inputs = self.memory.input_size()
            if stores := tuple((value, None) for value in values if not is_blown_up(value.size, inputs)):
                self.rehearse(batch_of(self.memory, stores, [np.empty(0)] * len(stores), self.history))

    def _fill_selections(self) -> None:
        """Comes before the launch that may overwrite what they are selected from."""
        for selection in self.memory.selections.values():
            if (array := selection.array()) is not None:
                self.place, place, operands = selection.place, self.place, (self.whole_of(selection), selection.mask)
                self.timed(self, partial(picked, *operands, array), operands[0].size, operator.getitem, operands, {})
                self.place = place
                self.routines[selection.place, "subscript", NATIVE] = None

    def whole_of(self, selection: Selection) -> Array:
        """An array that is right where the mask holds. A fault elsewhere must not reach it."""
        value, mask = selection.whole, selection.mask
        leaves = [node for node in UOp.sink(*value.parts).toposort(_has_elements)[:-1] if node.op not in VIEWS]
        if value.is_complex or [leaf.op for leaf in leaves] != [Ops.BUFFER]:
            where = self.value_of(mask.copy()).reshape(mask.shape + (1,) * (value.ndim - mask.ndim))
            return self.compute(where.where(value, Scalar(0).cast(value.dtype)))
        return values_of(value.parts, [span.flat() for span in self.memory.spans])[0]

    def _block_to_write(self, target: Array, owner: Array) -> Block | None:
        """The block of the target's whole base, if a new version of all that is worth having."""
        block, reach = self.memory.block_of(target), layout_of(target.shape, target.strides, target.dtype).nbytes
        if block is not None and block.is_current and MOST_PARTS * reach < owner.nbytes:
            del self.memory.blocks[id(owner)]
            block = None
        is_plain = owner.dtype == target.dtype and owner.flags.owndata and owner.flags.writeable
        if block is None and is_plain and LEAST_SHARE * owner.nbytes <= target.nbytes:
            return self.memory.overwrite(owner)
        return block

    def _write_by_way_of_a_copy(self, target: Array, value: Value) -> None:
        """For a target with gaps, or in memory that may have aliases at other addresses: no kernel writes to those."""
        window = layout_of(target.shape, target.strides, target.dtype).window
        if repeats_elements(window):
            raise UnsupportedError("the target's elements overlap one another")
        copy = self.memory.allocate(*_laid_out(value, memory_order(window.strides)))
        self.flush()
        target[...] = copy


def _has_elements(node: UOp) -> bool:
    return node.dtype.kind != "V"


@lru_cache(REMEMBERED)
def _laid_out(value: Value, order: tuple[int, ...]) -> tuple[Value, tuple[int, ...]]:
    strides = packed_strides(value.shape, order)
    return Value(*value.parts, strides=strides), tuple(stride * value.dtype.itemsize for stride in strides)
