"""Broadcasts the operands of a formula, and writes the loops that compute it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import DType, UOp
from nbtensor.loops import code
from nbtensor.loops.code import FALSE, NULL, TRUE, all_of, any_of, choose, equal, routine, word
from nbtensor.loops.operations.arrays import faults
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import ELEMENTS, Array, c_strides, new_array
from nbtensor.loops.values.formulas import Formula, Term
from nbtensor.loops.values.numbers import Complex, Scalar

Operand = Array | Formula | Scalar
Shape = tuple[UOp, ...]


def kind_of(operand: Operand) -> Scalar:
    return operand if isinstance(operand, Scalar) else operand.element


def shape_of(operand: Operand) -> Shape:
    return () if isinstance(operand, Scalar) else operand.shape


def transposed(array: Array) -> Array:
    return array.view(0, array.shape[::-1], array.strides[::-1])


def broadcast(*shapes: Shape) -> Shape:
    """Along the last axis only a length that is fixed at one stretches, so that the inner loop has fixed strides."""
    result = []
    for back in range(max(map(len, shapes)), 0, -1):
        lengths = list(dict.fromkeys(s[-back] for s in shapes if len(s) >= back and code.fixed(s[-back]) != 1)) or [
            word(1)
        ]
        length = next((each for each in lengths if code.fixed(each) is not None), None)
        if length is None:
            length = lengths[0]
            for other in lengths[1:] if back > 1 else ():
                length = choose(length.eq(1), other, length)
        require(all_of(*(any_of(equal(each, length), equal(each, 1) if back > 1 else FALSE) for each in lengths)))
        result.append(length)
    return tuple(result)


def strides_within(array: Array, shape: Shape) -> list[UOp]:
    own = [
        NULL
        if code.fixed(n) == 1
        else stride
        if axis == array.ndim - 1 or n is shape[axis - array.ndim]
        else choose(equal(n, 1), 0, stride)
        for axis, (n, stride) in enumerate(zip(array.shape, array.strides, strict=True))
    ]
    return [NULL] * (len(shape) - array.ndim) + own


def is_contiguous(array: Array) -> UOp:
    conditions, expected = [], word(array.dtype.itemsize)
    for length, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        conditions.append(any_of(equal(stride, expected), equal(length, 1)))
        expected = code.times(expected, length)
    return all_of(*conditions)


def is_fortran(operands: Sequence[Operand]) -> bool:
    """Whether NumPy lays the result out in Fortran's order. If it is not sure to be in C's otherwise, this declines."""
    spanning = [each for each in operands if sum(code.fixed(n) != 1 for n in shape_of(each)) > 1]
    if not spanning:
        return False
    flipped = [
        each.is_transposed if isinstance(each, Formula) else isinstance(each, Array) and not each.is_dense
        for each in spanning
    ]
    if any(len(shape_of(each)) > 2 for each in operands):
        for each in (each for each in spanning if isinstance(each, Array)):
            axes = [(n, abs_stride(s)) for n, s in zip(each.shape, each.strides, strict=True) if code.fixed(n) != 1]
            require(
                all_of(
                    *(
                        any_of(a[1] >= b[1], equal(a[0], 1), equal(b[0], 1))
                        for at, a in enumerate(axes)
                        for b in axes[at + 1 :]
                    )
                )
            )
        if any(isinstance(each, Formula) and each.is_transposed for each in spanning):
            raise UnsupportedError("this order of axes")
        return False
    if not all(flipped):
        usual = spanning[flipped.index(False)]
        require(all_of(*(n > 1 for n in shape_of(usual))) if any(flipped) else TRUE)
        return False
    if all(
        isinstance(each, Formula) or (isinstance(each, Array) and code.fixed(each.strides[0]) == each.dtype.itemsize)
        for each in spanning
    ):
        return True
    steps = [[code.fixed(stride) for stride in each.strides] for each in spanning if isinstance(each, Array)]
    if not any(inner is not None for _, inner in steps):
        raise UnsupportedError("this order of axes")
    require(
        any_of(
            *(
                abs_stride(each.strides[0]) >= abs_stride(each.strides[1])
                for each in spanning
                if isinstance(each, Array)
            )
        )
    )
    return False


def abs_stride(stride: UOp) -> UOp:
    return stride if stride.lowest >= 0 else stride.maximum(-stride)


@cache
def cast_to(dtype: DType) -> Callable[[UOp], UOp]:
    return lambda value: value.cast(dtype)


def formula(
    function: Callable[..., UOp] | None,
    result: Scalar,
    operands: Sequence[Operand],
    dtypes: Sequence[DType],
    shape: Shape | None = None,
) -> Formula:
    """Each operand is first cast to its type. With no function, it is just the one operand."""
    operands = [each.computed() if isinstance(each, Formula) and each.result else each for each in operands]
    if any(isinstance(kind_of(each), Complex) for each in operands) or isinstance(result, Complex):
        raise UnsupportedError("a formula of complex numbers")
    is_transposed = shape is None and is_fortran(operands)
    leaves: list[Any] = []
    terms: list[Term | int] = []
    for operand, dtype in zip(operands, dtypes, strict=True):
        term = _shifted(operand.term, len(leaves)) if isinstance(operand, Formula) else len(leaves)
        leaves += operand.operands if isinstance(operand, Formula) else [operand]
        terms.append(term if kind_of(operand).dtype is dtype else Term(cast_to(dtype), (term,)))
    whole = Term(function, tuple(terms)) if function else terms[0]
    return Formula(result, shape or broadcast(*map(shape_of, operands)), whole, tuple(leaves), _computed, is_transposed)


def _shifted(term: Term | int, by: int) -> Term | int:
    return (
        term + by if isinstance(term, int) else Term(term.function, tuple(_shifted(each, by) for each in term.operands))
    )


def _computed(work: Formula) -> Array:
    dtype = np.dtype(work.element.cls)
    target = transposed(new_array(dtype, work.shape[::-1])) if work.is_transposed else new_array(dtype, work.shape)
    with faults.watched():
        fill(target, work)
    return target


def as_array(operand: Array | Formula) -> Array:
    return operand.computed() if isinstance(operand, Formula) else operand


def cast(operand: Array | Formula, kind: Scalar) -> Array | Formula:
    return operand if operand.element == kind else formula(None, kind, [operand], [kind.dtype])


def copied(array: Array) -> Array:
    """In C order."""
    copy(target := new_array(array.dtype, array.shape), array)
    return target


def in_c_order(operand: Array | Formula) -> Array:
    """The array itself if it is contiguous, and else a copy."""
    if (fits := is_contiguous(array := as_array(operand))).lowest:
        return array
    here().checks.settle()
    data = code.Slot(array.data)
    with code.when(code.not_(fits)):
        data.set(copied(array).data)
    return replace(array, data=data.get(), is_whole=FALSE).view(0, array.shape, c_strides(array.dtype, array.shape))


def copy(target: Array, source: Array) -> None:
    """They do not overlap."""
    for part in (0, 1) if isinstance(source.element, Complex) else (None,):
        mine, theirs = (each if part is None else each.component(part) for each in (target, source))
        fill(mine, Formula(theirs.element, target.shape, 0, (theirs,), _computed))


def fill(target: Array, work: Formula) -> None:
    """The target overlaps no operand."""
    order = slice(None, None, -1 if work.is_transposed else 1)

    def walk(array: Array) -> tuple[Any, ...]:
        return array.element.dtype, array.data, tuple(map(_fixed_if_known, strides_within(array, target.shape)[order]))

    leaves = tuple(
        walk(each) if isinstance(each, Array) else each.value if each.literal is None else _Literal(each.value)
        for each in work.operands
    )
    _fill(work.term, tuple(map(_fixed_if_known, target.shape[order])), walk(target), leaves)
    here().spend(target.size)
    here().note_array_work()


class _Literal(frozenset[UOp]):
    """A constant that a routine is written for."""

    def __new__(cls, value: UOp) -> _Literal:
        return super().__new__(cls, [value])


def _fixed_if_known(value: UOp) -> code.Int:
    return value if (known := code.fixed(value)) is None else known


@contextmanager
def every_index(shape: Sequence[code.Int]) -> Iterator[list[UOp]]:
    with ExitStack() as loops:
        yield [
            NULL if code.fixed(word(length)) == 1 else loops.enter_context(code.counting(length)) for length in shape
        ]


def offset_of(index: Sequence[UOp], strides: Sequence[code.Int]) -> UOp:
    terms = [code.times(at, word(stride)) for at, stride in zip(index, strides, strict=False)]
    return sum((term for term in terms if code.fixed(term) != 0), start=NULL)


@routine("apart", code.nothing)
def _fill(term: Term | int, shape: tuple[code.Int, ...], target: Any, leaves: tuple[Any, ...]) -> None:
    def value(part: Term | int) -> UOp:
        if isinstance(part, Term):
            return part.function(*map(value, part.operands))
        if isinstance(leaf := leaves[part], tuple):
            return code.load(leaf[0], leaf[1], offset_of(index, leaf[2]), ELEMENTS)
        return next(iter(leaf)) if isinstance(leaf, _Literal) else leaf

    with every_index(shape) as index:
        code.store(value(term), target[1], offset_of(index, target[2]), "target")
