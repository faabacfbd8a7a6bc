"""Counting and moving the elements that a mask picks. It is read as words of bits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import NULL, WORD, Slot, when, word
from nbtensor.loops.operations.arrays import tallies
from nbtensor.loops.operations.arrays.sweeps import Row, Walk, onwards, sweep
from nbtensor.loops.routines import a_word, routine
from nbtensor.loops.values.arrays import ELEMENTS, Array, c_order
from nbtensor.loops.values.numbers import KINDS

_LOT = 64  # elements of a mask, which make one word of bits
_COUNT, _CURSOR = 0, 8  # within a part's tally
_COST = 3


class Picks:
    """The elements of an array where a mask of its shape is true, in C's order."""

    def __init__(self, mask: Array, loose: Array) -> None:
        self.mask, self.loose = mask, loose
        self.tally, self.parts = tallies.new_tally(KINDS[np.int64], mask.size), tallies.parts_for(mask.size, _COST)
        with code.counting(self.parts) as part:
            code.store(0, self.tally.data, part * tallies.APART + _COUNT, "stack")
        self.sweep(_Count(), 1)
        self.count = code.bounded(self.set_cursors(NULL, 1), *code.LENGTHS)

    def pack(self, target: Array) -> None:
        self.move(_Compaction(target.dtype.itemsize), target)

    def pack_addresses(self, target: Array) -> None:
        self.move(_Compaction(), target)

    def unpack(self, source: Array) -> None:
        self.move(_Compaction(source.dtype.itemsize, unpacks=True), source)

    def move(self, row: _Compaction, packed: Array) -> None:
        self.set_cursors(packed.data, packed.dtype.itemsize)
        self.sweep(row, _COST)

    def set_cursors(self, start: UOp, size: int) -> UOp:
        """It gives the end."""
        cursor = Slot(start)
        with code.counting(self.parts) as part:
            code.store(cursor.get(), self.tally.data, part * tallies.APART + _CURSOR, "stack")
            cursor.set(cursor.get() + code.load(WORD, self.tally.data, part * tallies.APART + _COUNT, "stack") * size)
        return cursor.get()

    def sweep(self, row: Row, cost: int) -> None:
        """All have the same arrays, and so the same parts."""
        mask = self.mask
        sweep(row, mask.shape, c_order(mask.ndim), [self.tally, mask, self.loose], cost=cost, parts=self.parts)


@dataclass(frozen=True)
class _Count:
    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        total = Slot(code.load(WORD, walks[0].data, _COUNT, "stack"))
        with code.counting(count, step=_LOT) as first:
            total.set(total.get() + _bits(walks[1], first, count).math("ctpop"))
        code.store(total.get(), walks[0].data, _COUNT, "stack")


@dataclass(frozen=True)
class _Compaction:
    size: int = 0  # of an element; with none, it packs their addresses
    unpacks: bool = False

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (tally, mask, source), size = walks, self.size or 8
        cursor = Slot(code.load(WORD, tally.data, _CURSOR, "stack"))

        def move(index: UOp, many: int = 1) -> None:
            loose, packed = source.data + index * source.step, cursor.get()
            start, end = (packed, loose) if self.unpacks else (loose, packed)
            dtype = dtypes.of(f"int{8 * min(size, 8)}").vector(many * size // min(size, 8))
            code.store(code.load(dtype, start, 0, ELEMENTS) if self.size else loose, end, 0, ELEMENTS)
            cursor.set(packed + many * size)

        with code.counting(count, step=_LOT) as first:
            left = Slot(_bits(mask, first, count))
            with when(left.get().eq(-1) if self.size and code.fixed(source.step) == size else code.FALSE):
                with code.counting(_LOT, step=16) as index:
                    move(first + index, 16)
                left.set(0)
            with _each_of(left) as index:
                move(first + index)
        code.store(cursor.get(), tally.data, _CURSOR, "stack")


@dataclass(frozen=True)
class Where:
    """Does another row only where the last walk is true."""

    row: Row

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        with code.counting(count, step=_LOT) as first:
            left = Slot(_bits(walks[-1], first, count))
            with when(left.get().eq(-1) if count.highest >= _LOT else code.FALSE):
                self.row.write(word(_LOT), onwards(first, walks), given)
                left.set(0)
            with _each_of(left) as index:
                self.row.write(word(1), onwards(first + index, walks), given)


@contextmanager
def _each_of(left: Slot) -> Iterator[UOp]:
    """The places of its bits. The loop's one branch is easier to foresee than the mask."""
    with code.block(repeats=True) as picking:
        code.jump(picking, (bits := left.get()).eq(0))
        yield bits.math("cttz")
        left.set(bits & bits - 1)


def _bits(mask: Walk, first: UOp, count: UOp) -> UOp:
    bits, start, step = Slot(0), mask.data + first * mask.step, code.fixed(mask.step)
    with code.either(count - first >= _LOT if step == 1 else code.FALSE) as (whole, in_part):
        with whole:
            bits.set(_at_once(start, _LOT))
        with in_part:
            bits.set(_few_bits(start, (count - first).minimum(_LOT), step or mask.step))
    return bits.get()


def _at_once(start: UOp, count: int) -> UOp:
    flags = code.load(dtypes.uint8.vector(count), start, 0, ELEMENTS).ne(0)
    return word(UOp(Ops.BITCAST, dtypes.of(f"uint{count}"), (flags,)))


@routine("apart", a_word)
def _few_bits(mask: UOp, count: UOp, step: code.Int) -> UOp:
    bits, done = Slot(0), count & -8 if isinstance(step, int) and step == 1 else NULL
    with code.counting(done, step=8) as first:
        bits.set(bits.get() | _at_once(mask + first, 8) << first)
    with code.counting(count, done) as index:
        bits.set(bits.get() | word(code.load(code.BOOL, mask, index * step, ELEMENTS)) << index)
    return bits.get()
