"""Products over any axes: `tensordot`, which is one of matrices, and `einsum`, which adds its terms in turn."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np

from nbtensor.ir import DType, UOp
from nbtensor.loops import code
from nbtensor.loops.code import Slot, all_of, equal
from nbtensor.loops.operations import complex_numbers
from nbtensor.loops.operations.arrays import elementwise, filling, indexing, layouts, terms, views
from nbtensor.loops.operations.arrays.folds import BUFFER
from nbtensor.loops.operations.arrays.lanes import apart, joined, together
from nbtensor.loops.operations.arrays.layouts import long_axes
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.arrays.sweeps import Walk, joined_axes, sweep
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import ELEMENTS, ONE, Array, Order, c_order, ranked
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import Complex, Number, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Tuple

_VECTOR, _UNROLLED = 16, 4  # the bytes of einsum's vectors, and how many of them it takes at a time


@does(np.tensordot)
def _tensordot(a: Array | Formula, b: Array | Formula, axes: Number | Tuple | None = None) -> Value:
    given, count = indexing.parts_of(axes or number(2)), (axes or number(2))
    if isinstance(count, Number) and type(count.literal) is int and 0 <= count.literal <= min(a.ndim, b.ndim):
        mine, theirs = [*range(a.ndim - count.literal, a.ndim)], [*range(count.literal)]
    elif len(given) == 2:
        mine, theirs = (_listed(part, each.ndim) for part, each in zip(given, (a, b), strict=True))
    else:
        raise UnsupportedError("these axes")
    rows, columns = ([at for at in range(each.ndim) if at not in own] for each, own in ((a, mine), (b, theirs)))
    if len(mine) != len(theirs) or not (rows or columns):
        raise UnsupportedError("these axes")
    require(all_of(a.size > 0, b.size > 0, *(equal(a.shape[i], b.shape[j]) for i, j in zip(mine, theirs, strict=True))))
    first, second = (filling.in_memory(each) for each in (a, b))
    left = first if first.ndim == len(mine) == 1 else _as_matrix(first, rows, mine)
    right = second if second.ndim == len(theirs) == 1 else _as_matrix(second, theirs, columns)
    result = natively(np.dot, left, right).computed()
    assert isinstance(result, Array)
    return result.reshaped([*(a.shape[at] for at in rows), *(b.shape[at] for at in columns)])


def _listed(axes: Value, ndim: int) -> list[int]:
    parts = indexing.parts_of(axes)
    if not all(isinstance(each, Number) and each.literal is not None for each in parts):
        raise UnsupportedError("these axes")
    found = [axes_of(each, ndim)[0] for each in parts]
    if len({*found}) < len(found):
        raise UnsupportedError("these axes")
    return found


def _as_matrix(a: Array, rows: list[int], columns: list[int]) -> Array:
    """As BLAS gets it, which may add in another order if it is transposed."""
    view, long = a.permuted([*rows, *columns]), long_axes(a.shape)
    shape = [code.product(a.shape[at] for at in each) for each in (rows, columns)]
    in_memory = [at for at in a.axes if at in long]
    for order, listed in (((0, 1), [*rows, *columns]), ((1, 0), [*columns, *rows])):
        if a.is_gapless and in_memory == [at for at in listed if at in long]:
            return view.reshaped(shape, order)
    is_by_rows = a.order and in_memory == [at for at in (*rows, *columns) if at in long]
    is_copied_by_dot = all_of(shape[0] > 1, shape[1] > 1) if is_by_rows else code.FALSE
    if not (is_copied := code.any_of(is_copied_by_dot, views.joins_across_a_gap(view, shape))).highest:
        raise UnsupportedError("this order of axes")
    require(is_copied)
    return filling.aside(view).reshaped(shape)


@does(np.einsum)
def _einsum(subscripts: Text, *operands: Array | Formula) -> Value:
    inputs, output = _parsed(subscripts.literal, [each.ndim for each in operands])
    kind, labels = operands[0].element, output + "".join(sorted({*"".join(inputs)} - {*output}))
    if len(operands) < 2 or any(each.element != kind for each in operands) or not _adds_as_expected(operands[0].dtype):
        raise UnsupportedError("einsum of these operands")
    arrays = [
        filling.in_memory(each).permuted([own.index(label) if label in own else None for label in labels])
        for each, own in zip(operands, inputs, strict=True)
    ]
    layouts.require_orders(arrays)
    shape = layouts.broadcast(*(each.shape for each in arrays))
    long = long_axes(shape)
    is_by_rows = len(long) > 1 and long[0] < len(output) and all(each.order == c_order(each.ndim) for each in arrays)
    require(all_of(*(shape[axis] > 1 for axis in long[is_by_rows:])))  # or NumPy would walk them otherwise
    order = _walked_by_numpy(tuple((tuple(long_axes(each.shape)), layouts.order_of(each)) for each in arrays))
    row = _row_for(arrays, shape, [axis for axis in order if axis in long_axes(shape)], len(output))

    def job(target: Array) -> None:
        filling.fill(target, filling.cast(number(0), kind))
        totals = target.permuted([*c_order(len(output)), *[None] * (len(labels) - len(output))])
        here().checks.settle()
        sweep(row, shape, order, [totals, *arrays], cost=4 * len(arrays) * len(kind.offsets))

    if output:
        return filling.deferred(kind, shape[: len(output)], job, tuple(axis for axis in order if axis < len(output)))
    job(total := scratch(kind, [ONE]))
    return total.read(0)


def _parsed(subscripts: object, ndims: list[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with digits for the axes of an ellipsis."""
    given, arrow, output = str(subscripts).replace(" ", "").partition("->")
    terms = given.split(",")
    if type(subscripts) is not str or len(terms) != len(ndims) or not subscripts.isascii():
        raise UnsupportedError("these subscripts")
    counts = [ndim - len(term) + 3 if "..." in term else 0 for term, ndim in zip(terms, ndims, strict=True)]
    digits, letters = "0123456789"[: max(counts)], given.replace("...", "").replace(",", "")
    inputs = [term.replace("...", digits[len(digits) - n :], 1) for term, n in zip(terms, counts, strict=True)]
    implied = digits + "".join(sorted(each for each in letters if letters.count(each) == 1))
    is_valid = (letters + output.replace("...", "", 1) + "x").isalpha() and min(counts) >= 0
    output = output.replace("...", digits, 1) if arrow else implied
    is_valid &= {*digits} <= {*output} <= {*digits, *letters} and [*map(len, inputs)] == ndims
    if not is_valid or any(len({*each}) < len(each) for each in (*inputs, output)):
        raise UnsupportedError("these subscripts")
    return inputs, output


@cache
def _walked_by_numpy(arrays: tuple[tuple[tuple[int, ...], Order], ...]) -> Order:
    miniatures = (np.ones([1 + (axis in long) for axis in order]).transpose(ranked(order)) for long, order in arrays)
    return ranked(-stride for stride in np.nditer([*miniatures, None]).operands[-1].strides)


def _row_for(arrays: Sequence[Array], shape: Sequence[UOp], walked: list[int], kept: int) -> Any:
    """Terms are added in turn, but for those of an innermost axis, which NumPy may add apart, or in lanes."""
    kind, summed = arrays[0].element, [axis for axis in walked if axis >= kept]
    add, multiply = (elementwise.exactly(each, arrays[0].dtype)[0] for each in (np.add, np.multiply))
    factors = [terms.Element(kind, walk) for walk in range(1, len(arrays) + 1)]
    product = reduce(lambda a, b: terms.Applied(multiply or complex_numbers.times, (a, b)), factors)  # type: ignore[arg-type, return-value]
    assert add
    in_turn = terms.Stores(
        ((total := terms.Element(kind, 0, None, ("stored", 0)), terms.Applied(add, (total, product))),)
    )
    if not kind.dtype.is_float or not summed or walked[-1] < kept:
        return in_turn
    (count, steps), *others = joined_axes(tuple(shape), tuple(summed), arrays)
    if others or walked[-len(summed) :] != summed:
        raise UnsupportedError("this sum")
    is_unbuffered = len(arrays) == 2 and len(summed) < len(walked) <= 3
    require(code.TRUE if is_unbuffered else count <= BUFFER)  # or NumPy sums each lot apart
    if len(arrays) > 2 or isinstance(kind, Complex):
        return in_turn
    if all(code.fixed(each) == kind.dtype.itemsize for each in steps):
        return _InLanes(kind.dtype)
    is_plain = all_of(*(equal(each, kind.dtype.itemsize) | equal(each, 0) for each in steps))
    if len(walked) > 3 or all(code.fixed(each) in (0, kind.dtype.itemsize) for each in steps):
        raise UnsupportedError("this sum")
    require(code.not_(is_plain))
    return in_turn


@dataclass(frozen=True)
class _InLanes:
    """The sum of the products of two rows that have no gaps."""

    dtype: DType

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (target, *sources), size = walks, self.dtype.itemsize
        lanes = _VECTOR // size

        def product(dtype: DType, index: UOp) -> UOp:
            return reduce(operator.mul, (code.load(dtype, each.data, index * size, ELEMENTS) for each in sources))

        vector = self.dtype.vector(lanes)
        totals, in_lots, whole = Slot(UOp.const(0, vector)), count & -lanes * _UNROLLED, count & -lanes
        with code.counting(in_lots, step=lanes * _UNROLLED) as first:
            for turn in reversed(range(_UNROLLED)):
                totals.set(totals.get() + product(vector, first + turn * lanes))
        with code.counting(whole, in_lots, lanes) as first:
            totals.set(totals.get() + product(vector, first))
        parts = [Slot(each) for each in apart(totals.get())]
        for lane, part in enumerate(parts[:-1]):
            with code.when(whole + lane < count):
                part.set(part.get() + product(self.dtype, whole + lane))
        code.store(joined(operator.add, together([each.get() for each in parts])), target.data, 0, ("stored", 0))


@cache
def _adds_as_expected(dtype: np.dtype[Any]) -> bool:
    """On some processors NumPy fuses each product with its sum, or has other vectors."""
    if dtype.kind not in "fc":
        return dtype.kind != "b"
    waves = np.exp(np.arange(2 * 29 * 30).reshape(2, 30, 29) * 1j)
    a, b = (waves if dtype.kind == "c" else waves.real).astype(dtype)
    products, lanes = a.real * b.real - a.imag * b.imag, _VECTOR // dtype.itemsize
    in_turn = np.array_equal(np.einsum("ij,ij->j", a, b).real, products.cumsum(0)[-1])
    if dtype.kind == "c":
        return in_turn and np.array_equal(np.einsum("ij,ij->i", a, b).real, products.cumsum(1)[:, -1])
    vectors, whole = np.pad(products, ((0, 0), (0, 3))).reshape(30, -1, lanes), 29 // lanes & -_UNROLLED
    order = [at ^ (_UNROLLED - 1) * (at < whole) for at in range(vectors.shape[1])]
    totals = vectors[:, order].cumsum(1)[:, -1].reshape(30, -1, 2).sum(2).sum(1)
    return in_turn and np.array_equal(np.einsum("ij,ij->i", a, b), totals)
