"""Work that goes along an axis element by element: running totals, those of segments, and the place of an extreme."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbtensor.ir import DType, Ops, UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import NULL, TRUE, Slot, when
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import composing, elementwise, faults, filling, layouts
from nbtensor.loops.operations.arrays.casts import kind_named
from nbtensor.loops.operations.arrays.lanes import apart, together
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.arrays.sweeps import Walk, onwards, sweep
from nbtensor.loops.operations.arrays.terms import Function
from nbtensor.loops.operations.arrays.twins import sums
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import ELEMENTS, ONE, Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import KINDS, Number, number

_SHORT = 24  # elements; a longer row repays a call of NumPy's function
_LANES = 8
_RUNNING = {
    getattr(home, name): ufunc
    for name, ufunc in (("cumsum", np.add), ("cumprod", np.multiply))
    for home in (np, np.ndarray)
}


def _along(a: Array | Formula, axis: Value) -> tuple[Array, int]:
    """With no axis, it is flattened."""
    if a.dtype.kind == "c":
        raise UnsupportedError("complex numbers")
    return (filling.flattened(a), 0) if axis == NONE else (filling.in_memory(a), axes_of(axis, a.ndim)[0])


@dataclass(frozen=True)
class _FirstExtreme:
    """For each element of a row, along another axis whose length and stride are given. A NaN beats every number."""

    dtype: DType
    is_max: bool

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (target, source), (length, stride), size = walks, given, self.dtype.itemsize
        is_long = (length > _SHORT) & code.equal(stride, size)
        are_neighbours = code.fixed(source.step) == size
        has_vectors = code.all_of(count >= _LANES, TRUE if are_neighbours else code.not_(is_long))
        if (has_vectors := code.FALSE if self.dtype.is_bool else has_vectors).highest:
            with when(has_vectors), code.counting(count, step=_LANES) as index:
                first = index.minimum(count - _LANES)  # the last vector overlaps the one before it
                found = self.searched(onwards(first, [source])[0], length, stride, _LANES)
                for lane, position in enumerate(apart(found)):
                    code.store(position, target.data, (first + lane) * target.step, "positions")
        with when(code.not_(has_vectors)), code.counting(count) as index:
            position = self.position_in(source.data + index * source.step, length, stride, is_long)
            code.store(position, target.data, index * target.step, "positions")

    def position_in(self, data: UOp, length: UOp, stride: UOp, is_long: UOp) -> UOp:
        position = Slot(0)
        with code.either(is_long) as (by_numpy, by_hand):
            with by_numpy:
                name, found = "argmax" if self.is_max else "argmin", code.on_stack(8)
                cpython.array_function(self.dtype.numpy, name, data, length, found)
                position.set(code.load(code.WORD, found, 0, "stack"))
            with by_hand:
                position.set(self.searched(Walk(data, NULL), length, stride, 1))
        return position.get()

    def searched(self, rows: Walk, length: UOp, stride: UOp, lanes: int) -> UOp:
        """Each lane has a row of its own, since a step along one must wait for the step before."""

        def loaded(offset: UOp) -> UOp:
            if code.fixed(rows.step) == self.dtype.itemsize:
                return code.load(self.dtype.vector(lanes), rows.data, offset, ELEMENTS)
            return together([code.load(self.dtype, rows.data + rows.step * n, offset, ELEMENTS) for n in range(lanes)])

        best, position = Slot(loaded(NULL)), Slot(UOp.const(0, code.WORD.vector(lanes)))
        with code.counting(length, 1) as at:
            value, old = loaded(at * stride), best.get()
            wins = ~(value <= old if self.is_max else value >= old) & old.eq(old)
            best.set(wins.where(value, old))
            position.set(wins.where(together([at] * lanes), position.get()))
        return position.get()


@does(np.argmax, np.argmin, np.ndarray.argmax, np.ndarray.argmin)
def _position(function: Any, a: Array | Formula, /, axis: Number | Known = NONE) -> Value:
    array, along = _along(a, axis)
    require((length := array.shape[along]) > 0)
    starts = array.permuted([each for each in range(array.ndim) if each != along] or [None])

    def job(target: Array) -> None:
        row = _FirstExtreme(array.element.dtype, function.__name__ == "argmax")
        sweep(row, starts.shape, target.axes, [target, starts], (length, array.strides[along]), cost=length * 3 + 30)

    if array.ndim > 1:
        return filling.deferred(KINDS[np.int64], starts.shape, job)
    job(found := scratch(KINDS[np.int64], [ONE]))
    return number(code.bounded(found.read(NULL).components[0], *code.LENGTHS), TRUE)


@dataclass(frozen=True)
class _Running:
    """Likewise along another axis, whose length and two strides are given."""

    dtype: DType
    function: Function

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        length, *strides = given
        with code.counting(count) as index, when(length > 0):
            target, source = (each.data + index * each.step for each in walks)
            total = Slot(code.load(self.dtype, source, 0, ELEMENTS))
            code.store(total.get(), target, 0, "totals")
            with code.counting(length, 1) as at:
                total.set(self.function(total.get(), code.load(self.dtype, source, at * strides[1], ELEMENTS)))
                code.store(total.get(), target, at * strides[0], "totals")


def _running(ufunc: Any, a: Array | Formula, axis: Value, dtype: Value | None = None) -> Value:
    kind = kind_named(dtype) if dtype else KINDS[ufunc.accumulate(np.ones(1, a.dtype)).dtype.type]
    array, along = _along(composing.cast_array(a, kind), axis)
    function, may_fault = elementwise.exactly(ufunc, array.dtype)
    assert function

    def job(target: Array) -> None:
        starts, length = [each.part_of(along, 0, 1) for each in (target, array)], array.shape[along]
        given = length, target.strides[along], array.strides[along]
        with faults.watched(target.size, may_fault, target):
            sweep(_Running(kind.dtype, function), starts[0].shape, target.axes, starts, given, cost=length * 10)

    return filling.deferred(kind, array.shape, job, layouts.order_of(array))


@does(*_RUNNING)
def _running_total(
    function: Any, a: Array | Formula, /, axis: Number | Known = NONE, dtype: Value | None = None
) -> Value:
    return _running(_RUNNING[function], a, axis, dtype)


@does(np.ufunc.accumulate)
def _accumulate(ufunc: Known, a: Array | Formula, /, axis: Number | None = None) -> Value:
    if ufunc.thing not in (np.add, np.multiply, np.maximum, np.minimum, np.logical_and, np.logical_or, np.logical_xor):
        raise UnsupportedError("accumulate")
    return _running(ufunc.thing, a, axis or number(0))


@dataclass(frozen=True)
class _Segments:
    """For each result: where its segment starts and ends. The vector's address and stride are given."""

    dtype: DType
    loop: maths.InnerLoop

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (target, *borders), (data, stride) = walks, given
        with code.counting(count) as index:
            start, end = (code.load(code.WORD, each.data, index * each.step, ELEMENTS) for each in borders)
            total, first = target.data + index * target.step, data + start * stride
            code.store(code.load(self.dtype, first, 0, ELEMENTS), total, 0, ELEMENTS)
            with when(end - start > 1):
                self.loop.run([total, first + stride, total], [end - start - 1], [0, stride, 0])


@does(np.ufunc.reduceat)
def _by_segments(ufunc: Known, a: Array | Formula, indices: Array | Formula, /) -> Value:
    is_known = ufunc.thing in (np.add, np.maximum, np.minimum) and a.dtype.kind in "fic" and indices.dtype.kind == "i"
    if not is_known or (a.ndim, indices.ndim) != (1, 1) or ufunc.thing.reduce(np.ones(1, a.dtype)).dtype != a.dtype:
        raise UnsupportedError("reduceat")
    array, count, loop = filling.in_memory(a), indices.size, maths.inner_loop(ufunc.thing, (a.dtype,) * 3)
    borders = scratch(KINDS[np.int64], [count + 1])
    starts, ends = (borders.part_of(0, at, count) for at in (0, 1))
    filling.fill(starts, composing.cast(indices, starts.element))
    borders.write(count * 8, [array.size])
    elementwise.require_of_all(layouts.is_below, starts, number(array.size, TRUE))
    dtype = a.element.dtype.vector(len(a.element.offsets))
    row = _Segments(dtype, sums.Sum(*loop) if ufunc.thing is np.add and a.dtype.kind == "f" else loop)

    def job(target: Array) -> None:
        cost = array.size.alu(Ops.IDIV, count.maximum(1)) * 4 + 80
        with faults.watched(array.size, ufunc.thing is np.add and a.dtype.kind != "i"):
            sweep(row, (count,), (0,), [target, starts, ends], (array.data, array.strides[0]), cost=cost)

    return filling.deferred(a.element, [count], job)
