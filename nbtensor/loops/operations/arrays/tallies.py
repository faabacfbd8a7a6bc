"""Totals that threads make in parts. Those are branches of the tree in which NumPy sums, so no bit rests on them."""

from __future__ import annotations

from collections.abc import Callable

from nbtensor.ir import DType, UOp
from nbtensor.loops import code
from nbtensor.loops.code import Slot, choose, word
from nbtensor.loops.operations.arrays.twins import sums
from nbtensor.loops.routines import routine
from nbtensor.loops.threads import WORK_FOR_A_THREAD
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.numbers import Scalar

APART = 64  # bytes between the tallies of two parts, which then share no cache line
_MOST_PARTS = 8
_LEAST_IN_A_PART = 2 * sums.BLOCK  # elements


def new_tally(kind: Scalar, count: UOp) -> Array:
    """That of the first part, with room behind it for all that so many elements may have."""
    room = APART * (_MOST_PARTS if count.highest >= 2 * _LEAST_IN_A_PART else 1)
    return Array(kind, (), None, 0, data=code.on_stack(room)).reshaped([word(1)])


def parts_for(count: UOp, cost: int) -> UOp:
    """A power of two."""
    parts = word(1)
    for more, work in ((2, WORK_FOR_A_THREAD), (_MOST_PARTS, _MOST_PARTS * WORK_FOR_A_THREAD)):
        if count.highest >= (least := max(more * _LEAST_IN_A_PART, work // cost)):
            parts = choose(count >= least, more, parts)
    return parts


@routine("hot")
def branch(count: UOp, number: UOp, branches: UOp) -> tuple[UOp, UOp]:
    """Where it starts, and how long it is, on the level of the tree that has so many."""
    first, length, level = Slot(0), Slot(count), Slot(branches >> 1)
    with code.block(repeats=True) as halving:
        code.jump(halving, level.get().eq(0))
        half, is_second = sums.first_half(length.get()), (number & level.get()).ne(0)
        first.set(first.get() + choose(is_second, half, 0))
        length.set(choose(is_second, length.get() - half, half))
        level.set(level.get() >> 1)
    return first.get(), length.get()


def join_parts(tally: Array, parts: UOp, join: Callable[[UOp, UOp], UOp]) -> None:
    tally.write(0, [in_pairs(join, tally.element.dtype, parts, lambda part: tally.read(part * APART).components[0])])


def in_pairs(join: Callable[[UOp, UOp], UOp], dtype: DType, branches: UOp, value_of: Callable[[UOp], UOp]) -> UOp:
    """Joins the values of one level's branches as the tree does. Each waits for its neighbour, like a binary digit."""
    total, waiting = Slot(UOp.const(0, dtype)), code.on_stack(8 * int(branches.highest).bit_length())
    with code.counting(branches) as number:
        total.set(value_of(number))
        level = Slot(0)
        with code.block(repeats=True) as carrying:
            code.jump(carrying, (number >> level.get() & 1).eq(0))
            total.set(join(code.load(dtype, waiting, level.get() * 8, "stack"), total.get()))
            level.set(level.get() + 1)
        code.store(total.get(), waiting, level.get() * 8, "stack")
    return total.get()
