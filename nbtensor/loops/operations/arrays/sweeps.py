"""A sweep walks some arrays in step, and does the same to each of their innermost rows.

Axes that follow one another in memory are joined. Sweeps that differ only in what is unknown until they run share one
native function, and a long one is spread over the threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from nbtensor.ir import DType, Ops, UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code, threads
from nbtensor.loops.code import NULL
from nbtensor.loops.operations.arrays import tallies
from nbtensor.loops.operations.arrays.layouts import strides_within
from nbtensor.loops.operations.arrays.twins.functions import Twin
from nbtensor.loops.operations.maths import InnerLoop
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import here
from nbtensor.loops.values.arrays import ONE, TINY, Array, Order, Shape

_MOST_UNROLLED = 400  # the cost of the elements that fixed lengths may have LLVM write out
_SHARED_BY = 16  # elements; threads part a row only at multiples of it, so that they seldom share a cache line
_CLASHING_STEP = 512  # bytes; its multiples reach few sets of a cache
_STRIP, _SHORTEST_STRIPPED = 8, 100  # elements

Operand = UOp | int  # a constant, or the number of a word in the block


class Walk(NamedTuple):
    """One array's part in a row."""

    data: UOp
    step: UOp


def onwards(first: UOp, walks: Sequence[Walk]) -> list[Walk]:
    return [Walk(data + code.times(first, step), step) for data, step in walks]


class Row(Protocol):
    """It is hashable, and holds no expressions but constants."""

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None: ...


@dataclass(frozen=True)
class ByNumPy:
    """A row that is one call of an inner loop. What is given goes on its lengths, and then on its steps."""

    loop: InnerLoop | Twin
    arguments: tuple[int, ...]  # the numbers of walks
    core_lengths: int = 0

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        pointers, steps = zip(*(walks[number] for number in self.arguments), strict=True)
        self.loop.run(pointers, [count, *given[: self.core_lengths]], [*steps, *given[self.core_lengths :]])


@dataclass(frozen=True)
class _Plan:
    row: Row
    block: tuple[DType, ...]
    lengths: tuple[Operand, ...]
    starts: tuple[tuple[Operand, int], ...]  # for each array, an address and the bytes to add to it
    strides: tuple[tuple[Operand, ...], ...]  # for each axis, those of all the arrays
    given: tuple[Operand, ...]
    shared_axis: int | None
    is_tallied: bool
    crossing: tuple[Operand, ...]  # the steps along a row of those arrays whose memory runs across the rows
    line: int = field(compare=False)  # of the first statement that needs it


def sweep(
    row: Row,
    shape: Shape,
    order: Order,
    arrays: Sequence[Array],
    given: Sequence[UOp] = (),
    *,
    cost: code.Int,
    is_serial: bool = False,
    in_any_order: bool = False,
    parts: UOp = ONE,
) -> None:
    """The arrays are broadcast to the shape. Threads part it only along an axis on which the first array moves.

    Or that array is a tally, of which each of some parts has its own. Those follow one another in the order.
    The cost is that of one element, in tenths of a nanosecond.
    """
    words: dict[UOp, int] = {}

    def operand(value: UOp, may_be_constant: bool = True) -> Operand:
        if may_be_constant and not value.dtype.is_float and (known := code.fixed(value)) is not None:
            return value.like(known)
        return words.setdefault(value, len(words))

    axes = joined_axes(shape, order, arrays)
    work = code.times(code.product(shape), code.word(cost))
    moving = [at for at, (length, steps) in enumerate(axes) if code.fixed(steps[0]) != 0 and length.highest > TINY]
    is_short = work.lowest >= 0 and work.highest < threads.WORK_FOR_A_THREAD
    is_tallied = parts.highest > 1
    shared_axis = 0 if is_tallied else moving[0] if moving and not (is_serial or is_short) else None
    lengths, unrolled = list[Operand](), float(min(code.word(cost).highest, _MOST_UNROLLED))
    for length, _ in reversed(axes):
        lengths.insert(0, operand(length, unrolled * length.highest <= _MOST_UNROLLED))
        unrolled *= length.highest if isinstance(lengths[0], UOp) else 1
    starts = tuple((operand(base), offset) for base, offset in (_without_constant(each.data) for each in arrays))
    strides = tuple(tuple(map(operand, steps)) for _, steps in axes)
    operands = tuple(map(operand, given))
    crossing = tuple(map(operand, _crossing_steps(axes))) if in_any_order else ()
    types = tuple(each.dtype for each in words)
    plan = _Plan(
        row, types, tuple(lengths), starts, strides, operands, shared_axis, is_tallied, crossing, here().line()
    )
    task, block = _sweep.address(plan, NULL, NULL, NULL), code.stacked(*words)
    if shared_axis is None:
        code.call_own([], task, block, NULL, ONE)
    else:
        threads.run(task, block, work, parts if is_tallied else 0)
    here().spend((work >> 6) + 2)  # so that a tank lasts about half a millisecond
    here().note_array_work()
    if not is_short:
        here().note_heavy_call()


def joined_axes(shape: Shape, order: Order, arrays: Sequence[Array]) -> list[tuple[UOp, Shape]]:
    """The length of each, outermost first, with the strides of the arrays."""
    strides = [strides_within(each, len(shape)) for each in arrays]
    axes: list[tuple[UOp, Shape]] = []
    spans: Shape = ()
    for axis in (axis for axis in reversed(order) if code.fixed(shape[axis]) != 1):
        steps = tuple(each[axis] for each in strides)
        if steps == spans:
            axes[0] = code.times(axes[0][0], shape[axis]), axes[0][1]
        else:
            axes.insert(0, (shape[axis], steps))
        back = axis - len(shape)
        own_lengths = (each.shape[back] if -back <= each.ndim else ONE for each in arrays)
        spans = tuple(map(code.times, steps, own_lengths))
    return axes or [(ONE, (NULL,) * len(arrays))]


def _crossing_steps(axes: Sequence[tuple[UOp, Shape]]) -> list[UOp]:
    if len(axes) < 2 or min(length.highest for length, _ in axes[-2:]) <= TINY:
        return []
    pairs = zip(axes[-2][1], axes[-1][1], strict=True)
    return [along for across, along in pairs if 0 < abs(code.fixed(across) or 0) <= 16 and code.fixed(along) is None]


def _strip_width(length: UOp, steps: Sequence[UOp]) -> UOp:
    """With some steps a row's cache lines evict one another before the next row can use them. Short rows do not."""
    clashes = code.any_of(*((step & _CLASHING_STEP - 1).eq(0) & step.ne(0) for step in steps))
    return code.choose(clashes & (length >= _SHORTEST_STRIPPED), _STRIP, length.maximum(1))


def _without_constant(address: UOp) -> tuple[UOp, int]:
    offset = 0
    while address.op is Ops.ADD and (known := code.fixed(address.src[1])) is not None:
        address, offset = address.src[0], offset + known
    return address, offset


@routine("apart")
def _sweep(plan: _Plan, block: UOp, part: UOp, parts: UOp) -> None:
    words = [code.load(dtype, block, 8 * number, "stack") for number, dtype in enumerate(plan.block)]

    def values(operands: Sequence[Operand]) -> list[UOp]:
        return [each if isinstance(each, UOp) else words[each] for each in operands]

    def moved(index: UOp, axis: int) -> list[UOp]:
        steps = values(plan.strides[axis])
        return [at if code.fixed(step) == 0 else at + index * step for at, step in zip(bases, steps, strict=True)]

    lengths, bases = values(plan.lengths), values([base for base, _ in plan.starts])
    if (axis := plan.shared_axis) is not None:
        if axis < len(lengths) - 1:
            first, lengths[axis] = threads.share(lengths[axis], part, parts)
        elif plan.is_tallied:
            first, lengths[axis] = tallies.branch(lengths[axis], part, parts)
        else:
            first, lengths[axis] = threads.share(lengths[axis], part, parts, _SHARED_BY)
        bases = moved(first, axis)
    if plan.is_tallied:
        bases[0] += part * tallies.APART
    code.emit(tree.Inserted(body := code.Statements(), plan.line))
    with code.into(body), ExitStack() as loops:
        for axis, length in enumerate(lengths[:-1]):
            if plan.crossing and axis == len(lengths) - 2:
                width = _strip_width(lengths[-1], values(plan.crossing))
                first = loops.enter_context(code.counting(lengths[-1], step=width))
                bases, lengths[-1] = moved(first, axis + 1), (lengths[-1] - first).minimum(width)
            bases = moved(loops.enter_context(code.counting(length)), axis)
        walks = zip(bases, plan.starts, values(plan.strides[-1]), strict=True)
        row = [Walk(at + offset if offset else at, step) for at, (_, offset), step in walks]
        plan.row.write(lengths[-1], row, values(plan.given))
