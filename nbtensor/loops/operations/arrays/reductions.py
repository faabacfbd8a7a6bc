"""Sums and their kin. Floats are added in NumPy's order: pairwise along the innermost axis, and else in turn."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code, threads
from nbtensor.loops.code import NULL, TRUE, WORD, all_of, choose, word
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import elementwise, faults, filling, indexing, layouts, terms
from nbtensor.loops.operations.arrays.filling import Elementwise, Fusion, cast, cast_array, fill, in_memory
from nbtensor.loops.operations.arrays.layouts import long_axes
from nbtensor.loops.operations.arrays.sweeps import ByNumPy, sweep
from nbtensor.loops.operations.arrays.twins import sums
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.operations.rules import OpenAxisError, does
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import ELEMENTS, ONE, Array, Order, settled_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known, known
from nbtensor.loops.values.numbers import KINDS, Complex, Number, Scalar, number
from nbtensor.loops.values.options import Merge
from nbtensor.loops.values.tuples import Tuple

_UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
}
_REDUCERS = {getattr(home, name): ufunc for name, ufunc in _UFUNCS.items() for home in (np, np.ndarray)} | {
    np.amax: np.maximum,
    np.amin: np.minimum,
}
BUFFER = 8192  # elements that NumPy copies or casts at a time, and sums apart
_SUMS_IN_LOTS = np.lib.NumpyVersion(np.__version__) < "2.3.0"  # of that many, even where it copies nothing
_PAIRWISE_FROM = sums.LANES  # components; NumPy adds fewer in turn
_PARTS, _IN_PARTS_FROM = 8, 1 << 14  # three levels of NumPy's tree of sums, and the elements that repay threads


def axes_of(axis: Value, ndim: int) -> Order:
    literals = [each.literal if isinstance(each, Number) else None for each in indexing.parts_of(axis)]
    if axis == NONE:
        return tuple(range(ndim))
    if isinstance(axis, Number) and axis.dtype is WORD and axis.literal is None:
        raise OpenAxisError(axis, ndim)
    axes = {each % ndim for each in literals if type(each) is int and -ndim <= each < ndim}
    if not axes or len(axes) < len(literals):
        raise UnsupportedError("this axis")
    return tuple(sorted(axes))


def is_on(value: Number | None) -> bool:
    if value and value.literal is None:
        raise UnsupportedError("a flag that changes")
    return bool(value and value.literal)


@does(*_REDUCERS)
def _reduce(
    function: Any, a: Array | Formula, /, axis: Number | Tuple | Known = NONE, *, keepdims: Number | None = None
) -> Value:
    return reduced(_REDUCERS[function], a, axes_of(axis, a.ndim), is_on(keepdims))


@does(np.any, np.all, np.bool.any, np.bool.all)
def _of_one(value: Number, /) -> Value:
    return number(value.value.ne(0) if not value.dtype.is_bool else value.value, TRUE)


@does(np.ufunc.reduce)
def _reduce_by(
    ufunc: Known, a: Array | Formula, /, axis: Value | None = None, *, keepdims: Number | None = None
) -> Value:
    if ufunc.thing not in _UFUNCS.values():
        raise UnsupportedError("this reduction")
    return reduced(ufunc.thing, a, axes_of(axis or number(0), a.ndim), is_on(keepdims))


@does(np.count_nonzero)
def _count(a: Array | Formula, /) -> Value:
    total = reduced(np.add, cast_array(a, KINDS[np.bool]), axes_of(NONE, a.ndim))
    assert isinstance(total, Number)
    return total if isinstance(np.count_nonzero(np.ones(1)), np.generic) else number(total.value)


def reduced(ufunc: Any, operand: Array | Formula, axes: Order, keeps_axes: bool = False) -> Formula | Scalar:
    return _Reduction(ufunc, operand, axes).result(keeps_axes)


class _Reduction:
    def __init__(self, ufunc: Any, operand: Array | Formula, axes: Order) -> None:
        self.kind = KINDS[type(ufunc.reduce(np.ones(1, operand.dtype)))]
        self.ufunc, self.operand, self.axes = ufunc, cast_array(operand, self.kind), axes
        if isinstance(self.operand, Elementwise) and not here().may_fuse():
            self.operand = filling.on_its_own(self.operand)
        self.shape, self.order, dtype = operand.shape, layouts.order_of(operand), self.operand.dtype
        self.function, self.may_fault = elementwise.exactly(ufunc, dtype)
        self.loop = maths.inner_loop(ufunc, (dtype,) * 3)
        self.loop = sums.Sum(*self.loop) if ufunc is np.add and dtype.kind == "f" else self.loop
        self.walked = [axis for axis in self.order if axis in long_axes(self.shape)]
        self.summed = [axis for axis in self.walked if axis in axes]
        self.count = code.product(self.shape[axis] for axis in self.summed)
        is_few = self.count.highest * (1 + isinstance(self.kind, Complex)) < _PAIRWISE_FROM
        self.is_short = len(self.summed) <= 1 and is_few and self.count.lowest >= 0
        self.is_along_rows = dtype.kind in "fc" and bool(self.summed) and self.walked[-1] in axes
        if self.function is None:
            self.is_short = False
            if not self.is_along_rows or ufunc is not np.multiply:
                raise UnsupportedError("this reduction")
        require(self.count > 0 if ufunc.identity is None else TRUE)

    def result(self, keeps_axes: bool) -> Formula | Scalar:
        kept = [axis for axis in range(len(self.shape)) if keeps_axes or axis not in self.axes]
        if not kept:
            return self.of_all()
        shape = [ONE if axis in self.axes else self.shape[axis] for axis in kept]
        order = tuple(kept.index(axis) for axis in self.order if axis in kept)
        count = code.fixed(self.count) if self.is_short and len(self.axes) == 1 else None
        if count and count * filling.length_of(self.operand) <= filling.LONGEST:
            return self.written_out(count, shape, settled_order(order, shape), keeps_axes)
        if self.may_fault and not self.is_short:
            self.require_numpys_order()
        sources = [kept.index(axis) if axis in kept else None for axis in range(len(self.shape))]
        return filling.deferred(self.kind, shape, lambda target: self.into(target.permuted(sources)), order)

    def require_numpys_order(self) -> None:
        """It joins axes that follow one another in memory, and passes over those of length one."""
        if self.is_along_rows and len(self.summed) > 1 and not self.is_gapless:
            raise UnsupportedError("this reduction")
        if self.is_down_columns:
            return
        inner = self.walked[self.walked.index(self.summed[0]) :] if self.summed else []
        is_few = self.count * 2 < _PAIRWISE_FROM if len(self.summed) == 1 else code.FALSE
        require(code.any_of(is_few, all_of(*(self.shape[axis] > 1 for axis in inner if axis not in self.axes))))

    @property
    def is_gapless(self) -> bool:
        return isinstance(self.operand, Formula) or self.operand.is_gapless

    @property
    def is_down_columns(self) -> bool:
        return self.may_fault and not self.is_short and len(self.walked) == 2 and self.summed == self.walked[:1]

    @property
    def start(self) -> Scalar:
        if self.ufunc.identity is None:
            return number(UOp.const(self.kind.dtype.limits[self.ufunc is np.minimum], self.kind.dtype), TRUE)
        start = cast(number(int(self.ufunc.identity)), self.kind)
        assert isinstance(start, Scalar)
        return start

    def written_out(self, count: int, shape: Sequence[UOp], order: Order, keeps_axes: bool) -> Formula:
        """As a formula, which can fuse with what takes it."""

        def joined(total: layouts.Operand, term: layouts.Operand) -> Formula:
            assert self.function
            return Elementwise(self.kind, tuple(shape), order, self.function, (total, term), self.may_fault)

        whole = filling.with_plain_leaves(self.operand)
        parts = [filling.at_index(whole, len(self.shape), self.axes[0], at, keeps_axes) for at in range(count)]
        return reduce(joined, parts[1:], joined(self.start, parts[0]))

    def into(self, target: Array) -> None:
        """The target has all the axes."""
        is_one_column = code.equal(self.shape[self.walked[-1]], 1) if self.is_down_columns else code.FALSE
        if not is_one_column.highest:
            self.onto(target)
            return
        with code.either(is_one_column, is_rare=True) as (as_row, as_usual):
            with as_row:
                self.by_rows(target, self.order[::-1])
            with as_usual:
                self.onto(target)

    def begin(self, target: Array) -> None:
        if code.fixed(target.size) == 1:
            target.write(0, self.start.components)
        else:
            fill(target, self.start)

    def by_rows(self, target: Array, order: Order) -> None:
        array = in_memory(self.operand)
        if _SUMS_IN_LOTS and self.may_fault:
            require(self.count <= BUFFER)
        with faults.watched(array.size, self.may_fault, target):
            self.begin(target)
            sweep(ByNumPy(self.loop, (0, 1, 0)), self.shape, order, [target, array], cost=3)

    def onto(self, target: Array) -> None:
        if self.is_along_rows and not (self.is_short and self.may_fault):
            self.by_rows(target, self.order)
            return
        assert self.function
        fusion = Fusion(target)
        term = terms.Applied(self.function, (total := fusion.stored(0), fusion.term(self.operand)))
        fusion.note_faults(self.function, [self.operand], self.may_fault)
        with fusion.watched(self.operand.size):
            self.begin(target)
            fusion.run([(total, term)], self.shape, self.order)

    def of_all(self) -> Scalar:
        if not self.is_along_rows or self.is_short:
            self.onto(total := scratch(self.kind, [ONE]))
            return total.read(0)
        if self.is_gapless or len(self.summed) == 1:
            return self.of_row(in_memory(self.operand))
        array = in_memory(self.operand)
        if not self.may_fault:
            return self.of_row(filling.aside(array, self.order))
        here().checks.settle()
        result = Merge()
        with code.either((array.size <= BUFFER) | layouts.is_contiguous(array, self.order)) as (in_one_lot, in_several):
            with in_one_lot:
                result.put(self.of_row(filling.aside(array, self.order)))
            with in_several:  # whose lengths differ between versions of NumPy
                result.put(caller().step(known(_in_lots), [known(self.ufunc), array], {}, self.kind, is_final=False))
        found = result.get()
        assert isinstance(found, Scalar)
        return found

    def of_row(self, array: Array) -> Scalar:
        totals = scratch(self.kind, [word(_PARTS + 1)])
        may_part = isinstance(self.kind, Number) and self.ufunc is not np.multiply
        with faults.watched(array.size, self.may_fault, total := totals.part_of(0, 0, 1)):
            self.begin(total)
            row = array.data, array.size, code.fixed(step := array.strides[self.summed[-1]]) or step
            _of_row(self.loop, self.kind.dtype if may_part else None, totals.data, *row)
        here().spend(array.size >> 2)
        return totals.read(0)


def _in_lots(ufunc: Any, array: Any) -> Any:
    """On a fault it gives None, which is an exit, so that the warning comes from the user's own call."""
    with suppress(FloatingPointError), np.errstate(all="raise", under="ignore"):
        return ufunc.reduce(array, None)


@routine("hot", nothing)
def _of_row(loop: Any, dtype: Any, totals: UOp, data: UOp, count: UOp, step: code.Int) -> None:
    """With a dtype, a long row is reduced in parts, whose totals follow the first."""
    if _SUMS_IN_LOTS:
        with code.counting(count, step=BUFFER) as first:
            loop.run([totals, data + first * step, totals], [(count - first).minimum(BUFFER)], [0, step, 0])
        return
    is_long = count >= _IN_PARTS_FROM if dtype else code.FALSE
    if dtype:
        with code.when(is_long, is_rare=True):
            task = _of_part.address(loop, dtype, None if isinstance(step, UOp) else step, NULL, NULL, NULL)
            threads.run(task, code.stacked(totals, data, count, step), count * 2, _PARTS)
            loop.run([totals, totals + dtype.itemsize, totals], [_PARTS], [0, dtype.itemsize, 0])
    with code.when(code.not_(is_long)):
        loop.run([totals, data, totals], [count], [0, step, 0])


@routine("apart")
def _of_part(loop: Any, dtype: Any, fixed_step: int | None, block: UOp, part: UOp, _parts: UOp) -> None:
    totals, data, count, step = (code.load(WORD, block, 8 * number, "stack") for number in range(4))
    for level in (4, 2, 1):
        half, is_second = sums.first_half(count), (part & level).ne(0)
        data, count = data + choose(is_second, half * step, 0), choose(is_second, count - half, half)
    total = code.on_stack(8)  # apart from the others, which share a cache line
    code.store(code.load(dtype, totals, 0, ELEMENTS), total, 0, ELEMENTS)
    loop.run([total, data, total], [count], [0, fixed_step or step, 0])
    code.store(code.load(dtype, total, 0, ELEMENTS), totals, (part + 1) * dtype.itemsize, ELEMENTS)
