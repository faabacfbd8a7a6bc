"""Products over any axes: `tensordot`, which is one of matrices, and `einsum`, which adds its terms in turn."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np

from nbtensor.ir import DType, UOp
from nbtensor.loops import code
from nbtensor.loops.code import Slot, all_of, equal
from nbtensor.loops.operations import complex_numbers
from nbtensor.loops.operations.arrays import composing, elementwise, filling, indexing, layouts, terms, views
from nbtensor.loops.operations.arrays.folds import BUFFER
from nbtensor.loops.operations.arrays.lanes import apart, joined, together
from nbtensor.loops.operations.arrays.layouts import long_axes
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.arrays.sweeps import Row, Walk, joined_axes, sweep
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import ELEMENTS, ONE, Array, Order, Shape, c_order, ranked
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import KINDS, Complex, Number, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Tuple

_TOTALS = "stored", 0  # their region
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
    dtype = np.result_type(*(each.dtype for each in operands))
    if len(operands) < 2 or not _adds_as_expected(dtype):
        raise UnsupportedError("einsum of these operands")
    if any(each.dtype != dtype and not each.order and each.ndim > 1 for each in operands):
        raise UnsupportedError("this order of axes")  # which a cast would forget
    kind, labels = KINDS[dtype.type], output + "".join(sorted({*"".join(inputs)} - {*output}))
    arrays = [
        filling.in_memory(composing.cast_array(each, kind)).permuted(
            [own.index(label) if label in own else None for label in labels]
        )
        for each, own in zip(operands, inputs, strict=True)
    ]
    layouts.require_orders(arrays)
    shape = layouts.broadcast(*(each.shape for each in arrays))
    long = long_axes(shape)
    is_by_rows = len(long) > 1 and long[0] < len(output) and all(each.order == c_order(each.ndim) for each in arrays)
    require(all_of(*(shape[axis] > 1 for axis in long[is_by_rows:])))  # or NumPy would walk them otherwise
    order = _walked_by_numpy(tuple((tuple(long_axes(each.shape)), layouts.order_of(each)) for each in arrays))
    walked = [axis for axis in order if axis in long]
    summed = [axis for axis in walked if axis >= len(output)]
    if not (kind.dtype.is_float and summed and walked[-1] in summed):
        row = _in_turn(arrays)
    elif len(arrays) == 2 and any(each.dtype != dtype for each in operands):
        raise UnsupportedError("this sum")  # which NumPy takes in buffers
    elif walked[-len(summed) :] == summed and len(joined_axes(shape, tuple(summed), arrays)) == 1:
        row = _at_one_go(arrays, shape, walked, summed)
    elif len(arrays) == 2 and _count_of_axes(arrays, shape, walked, len(output)) <= 3:
        row = _row_by_row(arrays, joined_axes(shape, tuple(walked), arrays)[-1][1])
    elif walked[-2] not in summed:
        row = _between_kept_axes(arrays, shape, walked)
    elif len(arrays) > 2 or isinstance(kind, Complex):
        _expect_one_lot(arrays, shape, walked, summed)
        row = _in_turn(arrays)
    else:
        arrays = _buffered(arrays, shape, walked, summed)
        row = _at_one_go(arrays, shape, walked, summed)

    def job(target: Array) -> None:
        filling.fill(target, composing.cast(number(0), kind))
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


def _in_turn(arrays: Sequence[Array]) -> Row:
    kind = arrays[0].element
    add, multiply = (elementwise.exactly(each, arrays[0].dtype)[0] for each in (np.add, np.multiply))
    factors = [terms.Element(kind, walk) for walk in range(1, len(arrays) + 1)]
    product = reduce(lambda a, b: terms.Applied(multiply or complex_numbers.times, (a, b)), factors)  # type: ignore[arg-type, return-value]
    assert add
    total = terms.Element(kind, 0, None, _TOTALS)
    return terms.Stores(((total, terms.Applied(add, (total, product))),))


def _expect(condition: UOp) -> None:
    if not condition.highest:
        raise UnsupportedError("this sum")
    require(condition)


def _at_one_go(arrays: Sequence[Array], shape: Shape, walked: list[int], summed: list[int]) -> Row:
    """The summed axes are innermost, and make one row."""
    ((count, steps),) = joined_axes(shape, tuple(summed), arrays)
    is_unbuffered = len(arrays) == 2 and len(summed) < len(walked) <= 3
    _expect(code.TRUE if is_unbuffered else count <= BUFFER)  # or NumPy sums each lot apart
    if len(arrays) > 2 or isinstance(arrays[0].element, Complex):
        return _in_turn(arrays)
    if len(walked) > 3:  # NumPy may close the gaps
        _expect(all_of(*(equal(each, arrays[0].dtype.itemsize) for each in steps)))
    return _row_by_row(arrays, steps)


def _between_kept_axes(arrays: Sequence[Array], shape: Shape, walked: list[int]) -> Row:
    """The innermost axis is summed and the next is not, so no buffer could make the rows longer."""
    steps = tuple(layouts.strides_within(each, len(shape))[walked[-1]] for each in arrays)
    _expect(all_of(shape[walked[-2]] > 1, shape[walked[-1]] <= BUFFER))
    if len(arrays) == 2:  # or NumPy may close the gaps
        _expect(all_of(*(equal(each, arrays[0].dtype.itemsize) for each in steps)))
        return _row_by_row(arrays, steps)
    if isinstance(arrays[0].element, Complex):
        raise UnsupportedError("this sum")
    return _Dot(arrays[0].element.dtype)


def _expect_one_lot(arrays: Sequence[Array], shape: Shape, walked: list[int], summed: list[int]) -> None:
    """That NumPy buffers all the terms of a total together. It does if a lot grows by more than its copies cost."""
    if walked[-len(summed) :] != summed or not _closes_gaps():
        raise UnsupportedError("this sum")
    lengths = [length for length, _ in joined_axes(shape, tuple(summed), arrays)]
    copies = sum(len(joined_axes(shape, tuple(summed), [each])) > 1 for each in arrays)
    is_repaid = lengths[0] > copies
    if len(summed) == 2 < len(walked):  # the lot may also take in the next axis, and then all may be copied
        most = len(arrays) + 2  # NumPy counts one for the loop, and one for each copy, the totals' too
        is_repaid |= (lengths[0] * shape[walked[-3]] >= most) & (lengths[1] * most <= BUFFER)
    _expect(all_of(is_repaid, code.product(lengths) <= BUFFER))


def _row_by_row(arrays: Sequence[Array], steps: Shape) -> Row:
    size = arrays[0].dtype.itemsize
    takes_factor_out = code.any_of(
        *(equal(one, 0) & (equal(other, size) | equal(other, 0)) for one, other in (steps, steps[::-1]))
    )
    _expect(code.FALSE if isinstance(arrays[0].element, Complex) else code.not_(takes_factor_out))
    return _Dot(arrays[0].element.dtype)


def _count_of_axes(arrays: Sequence[Array], shape: Shape, walked: list[int], kept: int) -> int:
    """Those that are left when NumPy has joined what it can."""
    runs = [tuple(run) for _, run in groupby(walked, lambda axis: axis < kept)]
    joined = [joined_axes(shape, run, arrays) for run in runs]
    for (_, outer), (length, inner) in chain.from_iterable(map(pairwise, joined)):
        _expect(
            code.not_(all_of(*(equal(far, code.times(near, length)) for far, near in zip(outer, inner, strict=True))))
        )
    _expect(all_of(*(shape[axis] > 1 for axis in walked)))
    return sum(map(len, joined))


def _buffered(arrays: Sequence[Array], shape: Shape, walked: list[int], summed: list[int]) -> list[Array]:
    """NumPy copies an operand whose summed axes have gaps, if that makes the rows enough times as long."""
    has_gaps = [len(joined_axes(shape, tuple(summed), [each])) > 1 for each in arrays]
    is_broadcast = any(axis not in long_axes(each.shape) for each in arrays for axis in summed)
    if is_broadcast or walked[-len(summed) :] != summed or len(arrays) > 3 or not _closes_gaps():
        raise UnsupportedError("this sum")
    _expect(joined_axes(shape, tuple(summed), arrays)[0][0] > sum(has_gaps))
    _expect(all_of(*(equal(each.strides[summed[-1]], each.dtype.itemsize) for each in arrays)))
    order = (*(axis for axis in range(len(shape)) if axis not in summed), *summed)
    return [filling.aside(each, order) if is_copied else each for each, is_copied in zip(arrays, has_gaps, strict=True)]


@dataclass(frozen=True)
class _Dot:
    """Adds the sum of the products of some rows to a total. It is taken in lanes if they are two, with no gaps."""

    dtype: DType

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (target, *sources), total = walks, Slot(UOp.const(0, self.dtype))
        has_lanes = code.FALSE
        if len(sources) == 2:
            with code.when(has_lanes := all_of(*(equal(each.step, self.dtype.itemsize) for each in sources))):
                total.set(self.in_lanes(count, sources))
        with code.when(code.not_(has_lanes)), code.counting(count) as index:
            total.set(total.get() + _product(self.dtype, sources, index))
        code.store(code.load(self.dtype, target.data, 0, _TOTALS) + total.get(), target.data, 0, _TOTALS)

    def in_lanes(self, count: UOp, walks: Sequence[Walk]) -> UOp:
        sources, lanes = (
            [Walk(each.data, code.word(self.dtype.itemsize)) for each in walks],
            _VECTOR // self.dtype.itemsize,
        )
        vector = self.dtype.vector(lanes)
        totals, in_lots, whole = Slot(UOp.const(0, vector)), count & -lanes * _UNROLLED, count & -lanes
        with code.counting(in_lots, step=lanes * _UNROLLED) as first:
            for turn in reversed(range(_UNROLLED)):
                totals.set(totals.get() + _product(vector, sources, first + turn * lanes))
        with code.counting(whole, in_lots, lanes) as first:
            totals.set(totals.get() + _product(vector, sources, first))
        parts = [Slot(each) for each in apart(totals.get())]
        for lane, part in enumerate(parts[:-1]):
            with code.when(whole + lane < count):
                part.set(part.get() + _product(self.dtype, sources, whole + lane))
        return joined(operator.add, together([each.get() for each in parts]))


def _product(dtype: DType, walks: Sequence[Walk], index: UOp) -> UOp:
    return reduce(operator.mul, (code.load(dtype, each.data, index * each.step, ELEMENTS) for each in walks))


@cache
def _closes_gaps() -> bool:
    """NumPy does not promise how it uses its buffers."""
    waves = np.sin(np.arange(4 * 5 * 6 * 7.0)).reshape(4, 5, 6, 7)
    window, weights = waves[:, :, :3, :3], waves[::-1, :, 3:, 4:].copy()
    return np.array_equal(*(np.einsum("nchw,fchw", each, weights) for each in (window, window.copy())))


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
