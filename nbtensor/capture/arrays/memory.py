"""Which arrays and numbers the graph reads, and which arrays wait for their contents."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbtensor import system
from nbtensor.backends.cpu import recycling
from nbtensor.capture.arrays.layout import REMEMBERED, Layout, layout_of, loaded, viewed, written
from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.handlers import may_be_handled
from nbtensor.ir import UOp
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value
from nbtensor.table.windows import memory_order

Array = NDArray[Any]

_FLOAT16_MAX, _FLOAT32_MAX = (float(np.finfo(dtype).max) for dtype in (np.float16, np.float32))
_STRIDE_TRICK = type(np.lib.stride_tricks.as_strided(np.empty(1)).base)
_word_at = ctypes.c_size_t.from_address
_HEADER = object.__basicsize__
_WRITABLE, _WARNS_ON_WRITE = 1 << 10, 1 << 31
_variable = lru_cache(REMEMBERED, typed=True)(Scalar)
_stored_before: set[int] = set()  # the ids of the values that large results began as; a stale one does no harm


def address(array: Array) -> int:
    """`array.ctypes.data` in a tenth of the time: NumPy's ABI puts the pointer right after the object's header."""
    return _word_at(id(array) + _HEADER).value


def is_freely_writable(array: Array) -> bool:
    """Writing to a result of `np.broadcast_arrays` warns, and so does asking `flags.writeable`."""
    return array.flags.num & (_WRITABLE | _WARNS_ON_WRITE) == _WRITABLE


def owner_of(array: Array) -> Array:
    """The last array in the chain of bases."""
    while (base := array.base) is not None:
        if type(base) is _STRIDE_TRICK:
            base = base.base
        if type(base) is not np.ndarray:
            break
        array = base
    return array


class Block:
    """A packed array whose contents the graph gives. Its views are found through their bases."""

    __slots__ = ("array", "is_current", "origin", "place", "refusal", "serial", "slot", "value", "was_spared")

    def __init__(self, array: Array, value: Value, serial: int) -> None:
        self.array = weakref.ref(array)
        self.value, self.origin = value, id(value)
        self.serial = serial
        self.slot: int | None = None  # the buffer of its old contents, if it was filled and is being overwritten
        self.is_current = False  # its memory holds the value already, as that of `np.zeros` does
        self.place: Hashable = None  # where it was made
        self.was_spared = False  # a launch has computed it once already without storing it
        self.refusal: MemoryError | None = None  # NumPy's, if it would not allocate the array


def note_stored(filled: Iterable[tuple[Block, Array]]) -> None:
    """Work that is repeated meets the same values, so it can tell its results from temporaries, which need no pages."""
    if len(_stored_before) > REMEMBERED:
        _stored_before.clear()
    _stored_before.update(b.origin for b, array in filled if b.slot is None and array.nbytes in recycling.SIZES)


@dataclass
class Selection:
    """A pending `whole[mask]`. The mask is filled, and stays as it is until the next flush."""

    array: weakref.ref[Array]
    whole: Value
    mask: Array
    count: int
    place: Hashable
    serial: int


class Span(NamedTuple):
    """The memory of one input buffer."""

    array: Array
    start: int
    layout: Layout

    def flat(self) -> Array:
        """The span as a C-contiguous array of its buffer's type."""
        array, layout = self.array, self.layout
        if layout.is_packed and not layout.is_complex:
            return array if array.flags.c_contiguous else array.transpose(memory_order(array.strides))
        return np.asarray(_Window(self))


class _Window:
    def __init__(self, span: Span) -> None:
        self.base, part = span.array, span.layout.part
        self.__array_interface__ = {
            "data": (span.start, not span.layout.is_packed or not is_freely_writable(span.array)),
            "shape": (span.layout.nbytes // part.itemsize,),
            "typestr": part.numpy.str,
            "version": 3,
        }


class Memory:
    """Slots are given out in order of use, so a repeated cell meets the very same values again."""

    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}  # by the array's id, which a later array may reuse
        self.selections: dict[int, Selection] = {}  # likewise
        self.spans: list[Span] = []
        self.numbers: list[Any] = []
        self.aliases: tuple[tuple[int, int, int, int], ...] = ()  # slot, the slot it lies in, that one's size, where
        self._slots: dict[tuple[int, int, object], int] = {}
        self.overwritten: list[Span] = []
        self.serial = 0  # of the latest block
        self.owners: set[int] = set()  # the ids of the arrays that the spans keep alive
        self.input_bytes = self.searched_bytes = 0  # theirs, and what those came to at the last search for orphans
        self.has_refusals = False
        self.ruled_out: set[UOp] = set()  # the conditions of guards that were found false

    def block_of(self, array: Array) -> Block | None:
        """The block that the array is, or is a view of."""
        owner = array if array.base is None else owner_of(array)
        block = self.blocks.get(id(owner))
        if block is not None and block.array() is owner:
            return block
        if self.selections and self.selection_of(owner):
            raise UnfilledError
        if self.overwritten and not owner.flags.owndata and self._is_hidden_alias(array):
            raise UnfilledError
        return None

    def selection_of(self, item: object) -> Selection | None:
        selection = self.selections.get(id(item))
        return selection if selection is not None and selection.array() is item else None

    def is_filled(self, array: Array) -> bool:
        block = self.block_of(array)
        return block is None or block.is_current

    def read(self, array: Array) -> Value:
        block = self.blocks.get(id(array))
        if block is not None and block.array() is array:
            return block.value
        form = array.shape, array.strides, array.dtype
        if (block := self.block_of(array)) is None:
            return loaded(self._slot(array, layout_of(*form)), *form)
        return viewed(block.value, address(array) - address(owner_of(array)), *form)

    def number(self, number: Any) -> Value:
        """A new variable. Its value is remembered by the number's type and by the types that it overflows."""
        kind, slot = type(number), len(self.numbers)
        if kind is int:
            if (bits := (number if number >= 0 else ~number).bit_length()) > 1000:
                raise UnsupportedError("an integer is too large for a kernel")
            example: Any = (1 << bits) - 1 if number >= 0 else -(1 << bits)
        elif kind is float or kind is complex:
            size = abs(number) if kind is float else max(abs(number.real), abs(number.imag))
            example = kind(1 if not _FLOAT16_MAX < size < math.inf else 1e30 if size <= _FLOAT32_MAX else 1e300)
        else:
            example = kind(-1 if isinstance(number, np.signedinteger) and number < 0 else 1)
        self.numbers += (number.real, number.imag) if isinstance(number, complex | np.complex64) else (number,)
        return _variable(example, slot)

    def allocate(self, value: Value, byte_strides: tuple[int, ...] | None = None, place: Hashable = None) -> Array:
        """A pending array. No page of it is touched unless it is alive at the flush."""
        array: Array
        try:
            if id(value) in _stored_before:
                array = recycling.recycled(np.ndarray, value.shape, value.dtype, None, 0, byte_strides)
            elif byte_strides is None:
                array = np.empty(value.shape, value.dtype)
            else:
                array = np.ndarray(value.shape, value.dtype, strides=byte_strides)
        except MemoryError as error:
            return self._reserve(value, byte_strides, error.with_traceback(None))
        self.adopt(array, value).place = place
        return array

    def adopt(self, array: Array, value: Value) -> Block:
        self.serial += 1
        block = self.blocks[id(array)] = Block(array, value, self.serial)
        return block

    def overwrite(self, array: Array) -> Block | None:
        """Makes a filled, packed array a block, unless the graph reads memory that lies only partly inside it."""
        layout = layout_of(array.shape, array.strides, array.dtype)
        if not layout.is_packed:
            return None
        slot, size = self._slot(array, layout), layout.part.itemsize
        whole, aliases = self.spans[slot], []
        for other, (_, start, part) in enumerate(self.spans):
            offset = start - whole.start
            if other != slot and -part.nbytes < offset < layout.nbytes:
                if part.part is not layout.part or offset % size or not 0 <= offset <= layout.nbytes - part.nbytes:
                    return None
                aliases.append((other, slot, layout.nbytes // size, offset // size))
        self.spans[slot] = Span(array, whole.start, layout)  # the earlier array of this span may be read-only
        self.aliases += tuple(aliases)
        self.overwritten.append(whole)
        block = self.adopt(array, loaded(slot, array.shape, array.strides, array.dtype))
        block.slot = slot
        return block

    def write(self, block: Block, base: Array, view: Array, value: Value) -> None:
        version = written(block.value, address(view) - address(base), view.strides, value)
        block.is_current, block.value = False, version

    def move(self, slot: int, span: Span) -> None:
        """Has a buffer read other memory. Arrays that are read from now on get slots of their own."""
        self.spans[slot] = span
        self._slots.clear()

    def waiting(self) -> list[tuple[Block, Array]]:
        """The live arrays whose memory does not hold their value yet, oldest first."""
        blocks = sorted(self.blocks.values(), key=lambda block: block.serial)
        return [(block, array) for block in blocks if (array := block.array()) is not None and not block.is_current]

    def input_size(self) -> int:
        return sum(span.array.size for span in self.spans)

    def drop_after(self, serial: int) -> None:
        """Gives up on the new arrays that were made since then. They will never be filled."""
        self.blocks = {key: b for key, b in self.blocks.items() if b.serial <= serial or b.slot is not None}
        self.selections = {key: each for key, each in self.selections.items() if each.serial <= serial}

    def _slot(self, array: Array, layout: Layout) -> int:
        start = address(array) - layout.lead
        key = start, layout.nbytes, layout.part
        if (slot := self._slots.get(key)) is None:
            self.spans.append(Span(array, start, layout))
            if id(owner := owner_of(array)) not in self.owners:
                self.owners.add(id(owner))
                self.input_bytes += owner.nbytes
            slot = self._slots[key] = len(self.spans) - 1
        return slot

    def _is_hidden_alias(self, array: Array) -> bool:
        """Whether it reaches an overwritten array by way of some other object, such as a memoryview."""
        return any(np.may_share_memory(array, span.array) for span in self.overwritten)

    def _reserve(self, value: Value, byte_strides: tuple[int, ...] | None, refusal: MemoryError) -> Array:
        """Addresses with no memory behind them, for an array that is too large to be anything but a temporary."""
        if may_be_handled():
            raise UnsupportedError(str(refusal), False)
        try:
            addresses = system.reserve(value.size * value.dtype.itemsize)
        except (OSError, OverflowError):
            raise UnsupportedError(str(refusal), False) from None
        array: Array = np.ndarray(value.shape, value.dtype, addresses, strides=byte_strides)
        self.adopt(array, value).refusal = refusal
        self.has_refusals = True
        return array
