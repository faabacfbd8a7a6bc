"""The sum of a contiguous row, in NumPy's order but with vectors."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from nbtensor.ir import DType, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import Slot, when, word
from nbtensor.loops.operations.arrays.lanes import joined
from nbtensor.loops.operations.maths import InnerLoop
from nbtensor.loops.routines import routine
from nbtensor.loops.values.arrays import ELEMENTS

LANES, BLOCK = 8, 128  # NumPy keeps so many running totals, and halves a row of more elements


class Sum(InnerLoop):
    """For `add` on floats."""

    @property
    def dtype(self) -> DType:
        return dtypes.of(self.name[-1])

    def run(self, pointers: Sequence[UOp], lengths: Sequence[code.Int], steps: Sequence[code.Int]) -> None:
        if [code.fixed(word(step)) for step in steps] != [0, self.dtype.itemsize, 0]:
            super().run(pointers, lengths, steps)
            return
        total = of_row(self.dtype, pointers[1], word(lengths[0]))
        code.store(code.load(self.dtype, pointers[0], 0, ELEMENTS) + total, pointers[2], 0, ELEMENTS)


def _a_float(dtype: DType, *_: UOp) -> UOp:
    return UOp.const(0, dtype)


def first_half(count: UOp) -> UOp:
    return count >> 1 & -LANES


@routine("apart", _a_float)
def of_row(dtype: DType, data: UOp, count: UOp) -> UOp:
    total, size = Slot(UOp.const(-0.0, dtype)), dtype.itemsize
    with code.either(count > BLOCK) as (in_halves, at_once):
        with in_halves:
            half = first_half(count)
            total.set(of_row(dtype, data, half) + of_row(dtype, data + half * size, count - half))
        with at_once:
            with when(count >= LANES):
                lanes = Slot(code.load(vector := dtype.vector(LANES), data, 0, ELEMENTS))
                with code.counting(count & -LANES, LANES, LANES) as first:
                    lanes.set(lanes.get() + code.load(vector, data, first * size, ELEMENTS))
                total.set(joined(operator.add, lanes.get()))
            with code.counting(count, count & -LANES) as index:
                total.set(total.get() + code.load(dtype, data, index * size, ELEMENTS))
    return total.get()
