"""Sums and their kin. Floats are added in NumPy's order: pairwise along the innermost axis, and else in turn."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import TRUE, WORD, all_of
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import (
    casts,
    choices,
    composing,
    elementwise,
    filling,
    folds,
    indexing,
    layouts,
    tallies,
    terms,
)
from nbtensor.loops.operations.arrays.composing import cast, cast_array
from nbtensor.loops.operations.arrays.filling import Elementwise, Fusion, fill, in_memory
from nbtensor.loops.operations.arrays.folds import BUFFER
from nbtensor.loops.operations.arrays.layouts import long_axes
from nbtensor.loops.operations.arrays.masks import Picks
from nbtensor.loops.operations.arrays.sweeps import Row, joined_axes, sweep
from nbtensor.loops.operations.arrays.twins import sums
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.operations.rules import OpenAxisError, does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import ONE, TINY, Array, Order, c_order, settled_order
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
_ON_BITS = np.bitwise_or, np.bitwise_xor, np.logical_xor
_PAIRWISE_FROM = sums.LANES  # components; NumPy adds fewer in turn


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
    function: Any,
    a: Array | Formula,
    /,
    axis: Number | Tuple | Known = NONE,
    *,
    dtype: Value | None = None,
    keepdims: Number | None = None,
    initial: Number | None = None,
    where: Array | None = None,
) -> Value:
    ufunc, axes = _REDUCERS[function], axes_of(axis, a.ndim)
    is_extreme = ufunc in (np.maximum, np.minimum)
    if (dtype and ufunc not in (np.add, np.multiply)) or (not is_extreme if initial else is_extreme and where):
        raise UnsupportedError("these arguments")
    work = _Reduction(ufunc, converted(a, dtype), axes, initial, is_widened=not dtype)
    return (work.only(where) if where else work).result(is_on(keepdims))


def converted(operand: Array | Formula, dtype: Value | None) -> Array | Formula:
    """For a total in that type. NumPy adds floats that it must cast by lots, so there may be only one."""
    if not dtype or (kind := casts.kind_named(dtype)) == operand.element:
        return operand
    if kind.dtype.is_bool or (kind.dtype.is_float and not (isinstance(operand, Formula) or operand.is_gapless)):
        raise UnsupportedError("a total in this type")
    require(operand.size <= BUFFER if kind.dtype.is_float else TRUE)
    return cast_array(operand, kind)


@does(np.any, np.all, np.bool.any, np.bool.all)
def _of_one(value: Number, /) -> Value:
    return number(value.value.ne(0) if not value.dtype.is_bool else value.value, TRUE)


@does(np.ufunc.reduce)
def _reduce_by(
    ufunc: Known, a: Array | Formula, /, axis: Value | None = None, *, keepdims: Number | None = None
) -> Value:
    if ufunc.thing not in (*_UFUNCS.values(), *(_ON_BITS if a.dtype.kind in "iub" else ())):
        raise UnsupportedError("this reduction")
    return reduced(ufunc.thing, a, axes_of(axis or number(0), a.ndim), is_on(keepdims))


@does(np.count_nonzero)
def _count(a: Array | Formula, /) -> Value:
    total = reduced(np.add, cast_array(a, KINDS[np.bool]), axes_of(NONE, a.ndim))
    assert isinstance(total, Number)
    return total if isinstance(np.count_nonzero(np.ones(1)), np.generic) else number(total.value)


def reduced(ufunc: Any, operand: Array | Formula, axes: Order, keeps_axes: bool = False) -> Formula | Scalar:
    is_count = ufunc is np.add and operand.dtype == bool and len(axes) == operand.ndim and not keeps_axes
    if is_count and isinstance(operand, Array) and operand.gapless and operand.size.highest > TINY:
        return number(Picks(flags := operand.permuted(operand.axes), flags).count, TRUE)
    return _Reduction(ufunc, operand, axes).result(keeps_axes)


class _Reduction:
    mask: Array | None = None  # of a sum by runs

    def __init__(
        self, ufunc: Any, operand: Array | Formula, axes: Order, initial: Number | None = None, is_widened: bool = True
    ) -> None:
        self.kind = KINDS[type(ufunc.reduce(np.ones(1, operand.dtype)))] if is_widened else operand.element
        self.initial = initial and cast(initial, self.kind)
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
        require(self.count > 0 if ufunc.identity is None and not initial else TRUE)

    def only(self, mask: Array) -> _Reduction:
        """The other elements become the start, which changes nothing. But NumPy sums each run of a row by itself."""
        in_order = all(each.order == c_order(each.ndim) for each in (mask, self.operand) if each.ndim > 1)
        if mask.dtype != bool or not in_order or not isinstance(self.kind, Number):
            raise UnsupportedError("this mask")
        layouts.require_fit(mask.shape, self.shape)
        if not (self.ufunc is np.add and self.is_along_rows):
            self.operand = choices.where(mask, self.operand, self.start)
            return self
        if len(self.summed) > 1 and not (self.is_gapless and mask.is_gapless and mask.ndim == len(self.shape)):
            raise UnsupportedError("this mask")
        require(self.count <= BUFFER if folds.SUMS_IN_LOTS else TRUE)
        require(all_of(*map(code.equal, mask.shape[::-1], self.shape[::-1])))
        self.mask, self.is_short = mask, False
        return self

    def result(self, keeps_axes: bool) -> Formula | Scalar:
        kept = [axis for axis in range(len(self.shape)) if keeps_axes or axis not in self.axes]
        if not kept:
            return self.of_all()
        shape = [ONE if axis in self.axes else self.shape[axis] for axis in kept]
        order = tuple(kept.index(axis) for axis in self.order if axis in kept)
        if self.may_fault and not self.is_short:
            self.require_numpys_order()
        if self.can_be_written_out:
            return self.written_out(shape, settled_order(order, shape), keeps_axes)
        sources = [kept.index(axis) if axis in kept else None for axis in range(len(self.shape))]
        return filling.deferred(self.kind, shape, lambda target: self.into(target.permuted(sources)), order)

    def require_numpys_order(self) -> None:
        """It joins axes that follow one another in memory, and passes over those of length one."""
        if self.is_along_rows and len(self.summed) > 1 and self.walked[-2] in self.axes and not self.is_gapless:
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
        return self.initial if isinstance(self.initial, Scalar) else self.identity

    @property
    def identity(self) -> Scalar:
        if self.ufunc.identity is None:
            return number(UOp.const(self.kind.dtype.limits[self.ufunc is np.minimum], self.kind.dtype), TRUE)
        start = cast(number(int(self.ufunc.identity)), self.kind)
        assert isinstance(start, Scalar)
        return start

    @property
    def can_be_written_out(self) -> bool:
        """Over one short axis, or over several, as of a small window, if NumPy's rows are short too."""
        lengths = [code.fixed(self.shape[axis]) or 0 for axis in self.axes]
        if not 0 < math.prod(lengths) * filling.length_of(self.operand) <= composing.LONGEST:
            return False
        if len(self.summed) < 2:
            return self.is_short
        row = self.shape[self.summed[-1]].highest * (1 + isinstance(self.kind, Complex))
        has_long_rows = (
            self.may_fault and self.is_along_rows and (self.walked[-2] in self.axes or row >= _PAIRWISE_FROM)
        )
        return max(lengths) <= TINY and self.function is not None and not (self.mask or has_long_rows)

    def written_out(self, shape: Sequence[UOp], order: Order, keeps_axes: bool) -> Formula:
        """As a formula, which can fuse with what takes it."""

        def joined(total: layouts.Operand, term: layouts.Operand) -> Formula:
            assert self.function
            return Elementwise(self.kind, tuple(shape), order, self.function, (total, term), self.may_fault)

        parts = composing.parts_along(self.operand, [axis for axis in self.order if axis in self.axes], keeps_axes)
        if self.ufunc is np.add and self.is_along_rows and len(self.summed) > 1:  # each row is summed by itself
            row = int(self.shape[self.summed[-1]].highest)
            parts = [reduce(joined, parts[first : first + row]) for first in range(0, len(parts), row)]
        return reduce(joined, parts[1:], joined(self.start, parts[0]))

    def into(self, target: Array) -> None:
        """The target has all the axes."""
        is_one_column = code.equal(self.shape[self.walked[-1]], 1) if self.is_down_columns else code.FALSE
        if not is_one_column.highest:
            self.onto(target, self.order)
            return
        with code.either(is_one_column, is_rare=True) as (as_row, as_usual):
            with as_row:
                self.onto(target, self.order[::-1])
            with as_usual:
                self.onto(target, self.order)

    def onto(self, target: Array, order: Order, may_part: bool = False) -> None:
        """To be made in parts, the target must be a tally."""
        fusion, row = self.row_for(target, order)
        parts = tallies.parts_for(self.count, fusion.cost) if may_part else ONE
        with fusion.watched(self.operand.size):
            if code.fixed(target.size) == 1:
                with code.counting(parts) as part:
                    target.write(part * tallies.APART, self.start.components)
            else:
                fill(target, self.start)
            sweep(row, self.shape, order, fusion.arrays, fusion.given, cost=fusion.cost, parts=parts)
            if parts.highest > 1 and self.function:
                tallies.join_parts(target, parts, self.function)

    def row_for(self, target: Array, order: Order) -> tuple[Fusion, Row]:
        """A sum of a formula must go through memory if its operands do not make the rows that NumPy would sum."""
        if self.mask:
            (fusion := Fusion(target)).note_faults(operator.add, [array := in_memory(self.operand)], may_fault=True)
            fusion.arrays += array, self.mask
            return fusion, folds.ByRuns(self.loop)
        is_folded = (self.is_along_rows or order != self.order) and not (self.is_short and self.may_fault)
        fusion, operand = Fusion(target), self.operand if self.is_plain or not is_folded else in_memory(self.operand)
        term = fusion.term(operand)
        if is_folded and self.may_fault and isinstance(operand, Formula) and not self.is_one_row(fusion.arrays):
            fusion.arrays[0] = operand = scratch(self.kind, self.shape, self.order)
            with fusion.watched():
                fusion.run([(fusion.stored(0), term)], self.shape, self.order)
            term = (fusion := Fusion(target)).term(operand)
        join = self.function or operator.mul
        fusion.note_faults(join, [operand], self.may_fault)
        if is_folded:
            return fusion, folds.Fold(self.loop, join, self.identity.components[0], fusion.stored(0), term)
        joined = terms.Applied(join, (total := fusion.stored(0), term))
        if (
            self.ufunc.identity is None
            and self.walked
            and self.walked[-1] not in self.axes
            and not self.kind.dtype.is_bool
        ):
            # If LLVM saw that a total may stay as it is, it would use masked stores, which are slow on some processors.
            joined = terms.Applied(filling.tied, (joined, fusion.term(filling.hidden_zero())))
        return fusion, terms.Stores(((total, joined),))

    @property
    def is_plain(self) -> bool:
        """Whether NumPy's result is that of the halves of a row."""
        return isinstance(self.kind, Number) and not (self.ufunc is np.multiply and self.may_fault)

    def is_one_row(self, arrays: Sequence[Array]) -> bool:
        return len(joined_axes(self.shape, tuple(self.summed), arrays)) == 1

    def of_all(self) -> Scalar:
        if self.is_gapless or len(self.summed) <= 1 or not self.may_fault:
            may_part = self.is_plain and not self.mask and not (self.may_fault and folds.SUMS_IN_LOTS)
            self.onto(total := tallies.new_tally(self.kind, self.count), self.order, may_part)
            return total.read(0)
        array, result = in_memory(self.operand), Merge()
        if array.size.highest <= BUFFER:
            return _Reduction(self.ufunc, filling.aside(array, self.order), self.axes).of_all()
        here().checks.settle()
        with code.either((array.size <= BUFFER) | layouts.is_contiguous(array, self.order)) as (in_one_lot, in_several):
            with in_one_lot:
                result.put(reduced(self.ufunc, filling.aside(array, self.order), self.axes))
            with in_several:  # whose lengths differ between versions of NumPy
                result.put(caller().step(known(_in_lots), [known(self.ufunc), array], {}, self.kind, is_final=False))
        found = result.get()
        assert isinstance(found, Scalar)
        return found


def _in_lots(ufunc: Any, array: Any) -> Any:
    """On a fault it gives None, which is an exit, so that the warning comes from the user's own call."""
    with suppress(FloatingPointError), np.errstate(all="raise", under="ignore"):
        return ufunc.reduce(array, None)
