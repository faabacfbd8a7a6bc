"""Operators on arrays, which are their ufuncs but for some short cuts of NumPy's."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from nbtensor.capture.arrays import temporaries
from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import DOUBLE
from nbtensor.loops.operations.arrays import composing, filling, powers
from nbtensor.loops.operations.arrays.elementwise import applied
from nbtensor.loops.operations.arrays.layouts import Operand, kind_of, long_axes, shape_of
from nbtensor.loops.operations.promotion import converted
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import Array, Order, c_order
from nbtensor.loops.values.base import Mixed, Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import WIDE, Complex, Number, Origin, Scalar, number
from nbtensor.loops.values.options import ask, split

UFUNCS: dict[Any, Any] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    abs: np.absolute,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.invert: np.invert,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
}
_COMMUTING = operator.add, operator.mul, operator.and_, operator.or_, operator.xor
_REUSING = *_COMMUTING, operator.sub, operator.truediv, operator.floordiv, operator.lshift, operator.rshift
_ARITHMETIC = [getattr(operator, i + name) for name in ("add", "sub", "mul", "truediv") for i in ("", "i")]


@does(*UFUNCS)
def _operator(function: Any, *operands: Array | Formula | Scalar) -> Value:
    base, exponent = operands[0], operands[-1]
    if function is operator.pow and not isinstance(base, Scalar) and isinstance(exponent, Number):
        return powers.raised(base, exponent)
    # To reuse the memory of a large temporary NumPy may exchange the factors, which changes a complex last bit.
    is_complex = function is operator.mul and all(isinstance(kind_of(each), Complex) for each in operands)
    is_exchanged = _is_exchanged(*operands) if is_complex else code.FALSE
    if function in _REUSING and (order := _order_of_reused(function, *operands)):
        arrays = [filling.in_memory(each) for each in operands if not isinstance(each, Scalar)]
        return replace(applied(UFUNCS[function], arrays, is_exchanged), order=order)
    return applied(UFUNCS[function], operands, is_exchanged)


@does(*_ARITHMETIC, operator.lt, operator.le, operator.gt, operator.ge, operator.mod)
def _with_mixed(function: Any, first: Array | Formula | Mixed, second: Array | Formula | Mixed, /) -> Value:
    """The work fuses though a variable may hold `0` or `0.5`, or begins as `0` and then holds an array."""
    other, mixed = (second, first) if isinstance(first, Mixed) else (first, second)
    if isinstance(other, Mixed) or not isinstance(mixed, Mixed) or not mixed.among:
        raise UnsupportedError("these operands")

    def work(option: Value, array: Value) -> Value:
        return natively(function, *((option, array) if mixed is first else (array, option)))

    if other.dtype.kind in "fc" and all(_is_absorbed(each, other.dtype) for each in mixed.among):
        return work(number(ask(mixed, lambda each: converted(each, DOUBLE))), other)  # type: ignore[arg-type]
    if not isinstance(other, filling.Elementwise) or not all(_is_plain_for(each, other) for each in mixed.among):
        raise UnsupportedError("these operands")
    here().compute_waiting()
    plain = composing.with_plain_leaves(other)
    # Each arm has a copy of the formula, since a result from one would not be there in another.
    return split(mixed, lambda option: work(option, composing.with_plain_leaves(plain)), keeps_operands=True)


def _is_plain_for(option: Value, work: Formula) -> bool:
    """Whether arithmetic on the two is sure to need no call into Python."""
    is_alike = isinstance(option, Array) and (option.element, option.order) == (work.element, work.order)
    return work.dtype.kind in "fc" and (is_alike or (isinstance(option, Number) and option.dtype is not WIDE))


def _is_absorbed(value: Value, dtype: np.dtype[Any]) -> bool:
    is_widest = dtype in (np.float64, np.complex128)
    return isinstance(value, Number) and value.dtype is not WIDE and (is_widest or value.origin is Origin.PYTHON)


def _order_of_reused(function: Any, left: Operand, right: Operand) -> Order | None:
    """NumPy writes over a large temporary, whose order of axes the result then has. None if that changes nothing."""
    if isinstance(left, Scalar) or isinstance(right, Scalar) or left.order == right.order:
        return None
    if left.ndim != right.ndim or long_axes(left.shape) != long_axes(right.shape) or not temporaries.are_reused():
        return None
    is_first = _can_take_result(function, left, right)
    is_second = _can_take_result(function, right, left) if function in _COMMUTING else code.FALSE
    cases = [(is_first, left), (code.all_of(is_second, code.not_(is_first)), right)]
    cases = [(holds, each) for holds, each in cases if holds.highest and each.order != c_order(each.ndim)]
    if not cases:
        return None
    is_reused, reused = cases[0]
    with here().guess() as is_small:
        if is_small or not (reused.order and isinstance(reused, Array | filling.Elementwise)):
            require(code.not_(code.any_of(*(holds for holds, _ in cases))))
            return None
    require(is_reused)
    return reused.order


def _can_take_result(function: Any, operand: Array | Formula, other: Array | Formula) -> UOp:
    if not np.can_cast(other.dtype, operand.dtype) or (function is operator.truediv and operand.dtype.kind not in "fc"):
        return code.FALSE
    return code.all_of(_is_temporary(operand), operand.size * operand.dtype.itemsize >= temporaries.REUSED_FROM)


def _is_exchanged(left: Operand, right: Operand) -> UOp:
    if isinstance(right, Scalar) or len(shape_of(left)) not in (0, right.ndim):
        return code.FALSE
    if not (np.can_cast(np.dtype(kind_of(left).cls), right.dtype) and temporaries.are_reused()):
        return code.FALSE
    is_as_wide = kind_of(left).dtype is right.element.dtype
    is_free = code.not_(
        left.is_numpy if isinstance(left, Scalar) else _is_temporary(left) if is_as_wide else code.FALSE
    )
    is_large = right.size * right.dtype.itemsize >= temporaries.REUSED_FROM
    return code.all_of(is_large, is_free, *map(code.equal, shape_of(left), right.shape), _is_temporary(right))


def _is_temporary(operand: Array | Formula) -> UOp:
    if here().is_named(operand):
        return code.FALSE
    if isinstance(operand, Formula):
        return code.TRUE
    if not (is_ours := code.all_of(operand.is_whole, (own := here().own_references(operand.owner)) > 0)).highest:
        return is_ours
    owns_data = (cpython.ARRAY_FLAGS[operand.owner] & cpython.OWNS_DATA).ne(0)
    return code.all_of(is_ours, owns_data, code.word(cpython.REFERENCES[operand.owner]).eq(own))
