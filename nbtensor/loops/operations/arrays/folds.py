"""Rows of floats that are reduced to one. A formula is worked out by lots, which stay in the first cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import Slot, word
from nbtensor.loops.operations.arrays import tallies
from nbtensor.loops.operations.arrays.lanes import joined
from nbtensor.loops.operations.arrays.sweeps import Walk, onwards
from nbtensor.loops.operations.arrays.terms import Element, Function, Stores, Term
from nbtensor.loops.operations.arrays.twins import sums
from nbtensor.loops.operations.maths import InnerLoop
from nbtensor.loops.routines import routine
from nbtensor.loops.values.arrays import ELEMENTS

BUFFER = 8192  # elements that NumPy copies or casts at a time, and sums apart
SUMS_IN_LOTS = np.lib.NumpyVersion(np.__version__) < "2.3.0"  # of that many, even where it copies nothing
_LANES = 16
_SHORT = 200  # elements; a longer row repays a call of NumPy's loop
_LEAF = 416  # elements, or up to two vectors more; the stack frame stays within a page


@dataclass(frozen=True)
class Fold:
    """Joins the values of a term to the first walk's one element."""

    loop: InnerLoop
    join: Function
    start: UOp
    stored: Element
    term: Term

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        if SUMS_IN_LOTS:
            with code.counting(count, step=BUFFER) as first:
                self.write_lot((count - first).minimum(BUFFER), onwards(first, walks), given)
        else:
            self.write_lot(count, walks, given)

    def write_lot(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        total, dtype = walks[0].data, self.start.dtype
        if isinstance(self.term, Element) and self.term.further is None:
            self.write_stored(total, count, walks[self.term.walk])
            return
        values = Walk(code.on_stack((_LEAF + 2 * sums.LANES) * dtype.itemsize), word(dtype.itemsize))
        levels = 64 - (count - 1).maximum(0).alu(Ops.IDIV, word(_LEAF)).math("ctlz")
        leaves = code.bounded(word(1) << levels, 1, 1 << 32)

        def of_leaf(number: UOp) -> UOp:
            first, length = tallies.branch(count, number, leaves)
            Stores(((self.stored, self.term),)).write(length, [values, *onwards(first, walks[1:])], given)
            if isinstance(self.loop, sums.Sum):
                return sums.of_row(dtype, values.data, length)
            return _extreme(self.join, self.start, values.data, length)

        found = tallies.in_pairs(self.join, dtype, leaves, of_leaf)
        code.store(self.join(code.load(dtype, total, 0, ELEMENTS), found), total, 0, ELEMENTS)

    def write_stored(self, total: UOp, count: UOp, values: Walk) -> None:
        dtype, is_short = self.start.dtype, code.FALSE
        if self.join in (UOp.maximum, UOp.minimum) and code.fixed(values.step) == dtype.itemsize:
            with code.when(is_short := count < _SHORT):
                found = _extreme(self.join, self.start, values.data, count)
                code.store(self.join(code.load(dtype, total, 0, ELEMENTS), found), total, 0, ELEMENTS)
        with code.when(code.not_(is_short)):
            self.loop.run([total, values.data, total], [count], [0, values.step, 0])


@dataclass(frozen=True)
class ByRuns:
    """Adds to the first walk's one element each run of the second that the third picks."""

    loop: InnerLoop

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (total, _), values, mask = walks
        start = Slot(0)
        with code.counting(count + 1) as index:
            is_picked = Slot(code.FALSE)
            with code.when(index < count):
                is_picked.set(code.load(code.BOOL, mask.data, index * mask.step, ELEMENTS))
            with code.when(~is_picked.get()):
                with code.when((length := index - start.get()) > 0):
                    self.loop.run(
                        [total, values.data + start.get() * values.step, total], [length], [0, values.step, 0]
                    )
                start.set(index + 1)


@routine("apart", lambda _, start, *__: start)
def _extreme(join: Function, start: UOp, data: UOp, count: UOp) -> UOp:
    """NumPy's own loop would clear the flags that the formula has raised."""
    dtype, total = start.dtype, Slot(start)
    with code.when(count >= _LANES):
        vector = dtype.vector(_LANES)
        best, last_nan = Slot(first := code.load(vector, data, 0, ELEMENTS)), Slot(first)
        with code.counting(count, _LANES, _LANES) as index:  # each of the two needs only one quick step
            value = code.load(vector, data, index.minimum(count - _LANES) * dtype.itemsize, ELEMENTS)
            old = best.get()
            best.set((value > old if join is UOp.maximum else value < old).where(value, old))
            last_nan.set(value.ne(value).where(value, last_nan.get()))
        total.set(joined(join, join(last_nan.get(), best.get())))
    with code.when(count < _LANES), code.counting(count) as index:
        total.set(join(total.get(), code.load(dtype, data, index * dtype.itemsize, ELEMENTS)))
    return total.get()
