"""Ufuncs on arrays: exact arithmetic that can fuse, and else NumPy's inner loops."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import choose
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import composing, faults, filling, layouts
from nbtensor.loops.operations.arrays.composing import formula
from nbtensor.loops.operations.arrays.filling import in_memory
from nbtensor.loops.operations.arrays.layouts import Operand, kind_of, shape_of
from nbtensor.loops.operations.arrays.sweeps import ByNumPy, sweep
from nbtensor.loops.operations.arrays.terms import Function
from nbtensor.loops.operations.arrays.twins import complex_numbers, functions
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import ONE, Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import Known
from nbtensor.loops.values.numbers import KINDS, WIDE, Number, Scalar, literal, number

_ON_ALL: dict[str, Any] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": UOp.eq,
    "not_equal": UOp.ne,
    "positive": lambda x: x,
    "logical_not": lambda x: ~x.cast(code.BOOL),
    "logical_and": lambda x, y: x.cast(code.BOOL) & y.cast(code.BOOL),
    "logical_xor": lambda x, y: x.cast(code.BOOL) ^ y.cast(code.BOOL),
    "logical_or": lambda x, y: x.cast(code.BOOL) | y.cast(code.BOOL),
}
_ON_BITS: dict[str, Any] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
_ON_PAIRS: dict[str, Any] = {
    "add": lambda x, y: (x[0] + y[0], x[1] + y[1]),
    "subtract": lambda x, y: (x[0] - y[0], x[1] - y[1]),
    "negative": lambda x: (-x[0], -x[1]),
    "conjugate": lambda x: (x[0], -x[1]),
    "positive": filling.unchanged,
}
_EXACT: dict[str, dict[str, Any]] = {
    "c": _ON_PAIRS,
    "f": _ON_ALL | maths.EXACT | {"maximum": UOp.maximum, "minimum": UOp.minimum},
    "i": _ON_ALL | _ON_BITS | maths.ON_INTEGERS,
    "u": _ON_ALL
    | _ON_BITS
    | {name: maths.ON_INTEGERS[name] for name in ("add", "subtract", "multiply", "maximum", "minimum")},
    "b": _ON_ALL
    | _ON_BITS
    | {"add": operator.or_, "multiply": operator.and_, "maximum": operator.or_, "minimum": operator.and_},
}
_MAY_FAULT = ("add", "subtract", "multiply", "divide", "square", "sqrt")
_BY_STRIDES = (
    np.multiply,
    np.square,
    np.absolute,
)  # in complex64, they round otherwise on an array that runs backwards
_EXACT_IN_FLOATS, _ROUNDER = 1 << 50, UOp.const(1.5 * 2.0**52, code.DOUBLE)
_CHEAP = (*_MAY_FAULT, "absolute", "left_shift", "right_shift", "fmax", "fmin", "clip")  # as inner loops


@does(np.ufunc)
def _ufunc(function: Any, *operands: Array | Formula | Scalar) -> Value:
    return applied(function, operands)


@does(np.ufunc.outer)
def _outer(ufunc: Known, first: Array, second: Array, /) -> Value:
    return applied(ufunc.thing, [first.permuted([*range(first.ndim), *[None] * second.ndim]), second])


@does(np.outer)
def _outer_product(first: Array | Formula, second: Array | Formula, /) -> Value:
    return applied(
        np.multiply, [filling.flattened(first).permuted([0, None]), filling.flattened(second).permuted([None, 0])]
    )


def exactly(ufunc: Any, dtype: np.dtype[Any]) -> tuple[Function | None, bool]:
    """The arithmetic that gives the ufunc's bits, if there is such, and whether it may fault."""
    name = ufunc.__name__
    function = _EXACT[dtype.kind].get(name) if vars(np).get(name) == ufunc else None
    return function, dtype.kind in "fc" and name in _MAY_FAULT


def applied(ufunc: Any, operands: Sequence[Operand], is_exchanged: UOp = code.FALSE) -> Formula:
    if (
        len(operands) != ufunc.nin
        or ufunc.signature
        or not any(map(shape_of, operands))
        or any(kind_of(each).dtype is WIDE for each in operands)
    ):
        raise UnsupportedError("these arguments")
    types = maths.resolved(ufunc, [kind_of(each) for each in operands])
    *kinds, result = (KINDS[dtype.type] for dtype in types)
    exponent = filling.literal_of(operands[-1]) if ufunc is np.power and types[0].kind == "c" else None
    is_buffered = any(len(shape_of(each)) > 1 and kind_of(each) == KINDS[np.complex64] != result for each in operands)
    operands = composing.cast_all(operands, kinds)
    (function, may_fault), last = exactly(ufunc, types[0]), operands[-1]
    if ufunc is np.reciprocal and types[0].kind == "f":
        return applied(np.divide, [number(1), *operands])
    if types[0].kind in "iub" and ufunc is np.power:  # its loop sets a Python error for a negative exponent
        if isinstance(last, Number):
            require(last.value >= 0)
        elif not isinstance(last, Scalar):
            operands[-1] = in_memory(last)
            require_of_all(_is_natural, operands[-1])
    elif exponent and (power := complex_numbers.whole_power(types[0], exponent)):
        return formula(power, result, operands[:1], may_fault=True)
    elif ufunc is np.remainder and isinstance(last, Number) and (types[0].kind == "f" or _is_open_word(last)):
        return _wrapped(types, operands[0], last)
    elif types[0].kind in "iu" and isinstance(last, Number) and (fixed := last.literal or 0) > 0:
        is_fit = fixed < last.dtype.bits or ufunc in (np.floor_divide, np.remainder)
        function = (_BY_CONSTANT.get(ufunc) if is_fit else None) or function
    elif types[0].kind in "iu" and isinstance(last, Number):
        function = _SHIFTS.get(ufunc, function)
    if function and len(set(kinds)) == 1:
        return formula(function, result, operands, may_fault=may_fault)
    return by_iterator(by_inner_loop(ufunc, types, operands, is_exchanged), code.TRUE if is_buffered else code.FALSE)


def _is_natural(x: UOp) -> UOp:
    return x >= 0


def _is_open_word(value: Number) -> bool:
    return value.dtype is code.WORD and value.literal is None


def _wrapped(types: tuple[np.dtype[Any], ...], dividend: Operand, period: Number) -> Formula:
    """NumPy's remainder is slow. A fused product of floats gives it, while the quotient is exact."""
    assert not isinstance(dividend, Scalar)
    operands: list[Operand] = [in_memory(dividend), period]
    slowly, quickly = by_inner_loop(np.remainder, types, operands), formula(_rest_of, dividend.element, operands)
    if types[0].kind == "i":
        is_modest = layouts.is_below(period.value - 1, code.word(_EXACT_IN_FLOATS >> 1))
        slowly = composing.one_of(is_modest, formula(_rest_of_large, dividend.element, operands), slowly)
    return composing.one_of(holds_for_all(_is_near, *operands), quickly, slowly)


def _is_near(x: UOp, period: UOp) -> UOp:
    if x.dtype.is_int:
        return (code.unsigned(x + _EXACT_IN_FLOATS) < 2 * _EXACT_IN_FLOATS) & (period > 0) & (period < _EXACT_IN_FLOATS)
    return (abs(x) < period * 2.0 ** (np.finfo(x.dtype.numpy).nmant - 2)) & (period < 1e30)


def _rest_of(x: UOp, period: UOp) -> UOp:
    """A quotient that was rounded up to a whole number takes one period too many."""
    if x.dtype.is_int:  # by their bits, as few processors can convert such vectors
        x, period = ((each + _ROUNDER.bitcast(each.dtype)).bitcast(code.DOUBLE) - _ROUNDER for each in (x, period))
        return (_rest_of(x, period) + _ROUNDER).bitcast(code.WORD) - _ROUNDER.bitcast(code.WORD)
    rest = (-(x / period).math("floor")).mulacc(period, x)
    return rest + choose(rest < 0, period, 0)


def _rest_of_large(x: UOp, period: UOp) -> UOp:
    """A quotient that is a little too small fits a word, and leaves less than the period and 2 ** 14."""
    whole = (x.cast(code.DOUBLE) * ((1 - 2.0**-50) / period.cast(code.DOUBLE))).cast(code.WORD)
    return _rest_of(x - whole * period, period)


def _remainder(x: UOp, y: UOp) -> UOp:
    return choose((rest := x.alu(Ops.MOD, y)) < 0, rest + y, rest)


def _floor_divide(x: UOp, y: UOp) -> UOp:
    return x.alu(Ops.IDIV, y) - (x.alu(Ops.MOD, y) < 0).cast(x.dtype)


_BY_CONSTANT: dict[Any, Function] = {
    np.remainder: _remainder,
    np.floor_divide: _floor_divide,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
}


def _is_within_width(count: UOp) -> UOp:
    return code.unsigned(count) < count.dtype.bits


def _shifted_left(x: UOp, count: UOp) -> UOp:
    return x << (count & count.dtype.bits - 1) & -_is_within_width(count).cast(x.dtype)


def _shifted_right(x: UOp, count: UOp) -> UOp:
    shifted = x >> choose(_is_within_width(count), count, count.dtype.bits - 1)
    return shifted if x.dtype.kind == "i" else shifted & -_is_within_width(count).cast(x.dtype)


_SHIFTS: dict[Any, Function] = {np.left_shift: _shifted_left, np.right_shift: _shifted_right}


def by_inner_loop(
    ufunc: Any, types: tuple[np.dtype[Any], ...], operands: Sequence[Operand], is_exchanged: UOp = code.FALSE
) -> Formula:
    goes_by_strides = types[0] == np.complex64 and ufunc in _BY_STRIDES and _may_run_backwards(operands)
    if types[0].kind == "c" and not goes_by_strides and (function := complex_numbers.twin_of(ufunc, types[0])):
        choice = [number(is_exchanged)] if is_exchanged.highest else []
        work = formula(function, KINDS[types[-1].type], [*operands, *choice], may_fault=True)
        return by_iterator(work) if len({len(shape_of(each)) for each in operands} - {0}) > 1 else work
    loop, operands = maths.inner_loop(ufunc, types), operands if ufunc is np.power else composing.evened(operands)
    twin = functions.twin_of(ufunc, loop, *map(filling.literal_of, operands[1:]))
    row = ByNumPy(twin or loop, (*range(1, len(types)), 0))
    shape = layouts.broadcast(*map(shape_of, operands))
    order = layouts.common_order(operands, shape)
    if ufunc is np.power and not isinstance(exponent := operands[1], Scalar) and types[0].kind == "f":
        inner = [axis - len(shape) for axis in order if axis in layouts.long_axes(shape)][-1:]
        if not {axis - exponent.ndim for axis in layouts.long_axes(exponent.shape)}.issuperset(inner):
            raise UnsupportedError("this power")  # its loop has short cuts for one exponent, unless NumPy buffers
    is_numpys = loop.name.startswith("numpy")  # SciPy's may ask for Python's lock

    def job(target: Array) -> None:
        arrays = [_alone(each) if isinstance(each, Scalar) else in_memory(each) for each in operands]
        is_real = target.dtype.kind == types[0].kind == "f"
        is_shown = is_numpys and (
            (is_real and (ufunc.nin == 1 or ufunc is np.power)) or ufunc in (np.multiply, np.square)
        )
        with faults.watched(target.size * 4, shown_by=target if is_shown else None):
            cost = 12 if ufunc.__name__ in _CHEAP else 30 if twin else 8 * min(types[0].itemsize, 8)
            for is_so, given in ((code.not_(is_exchanged), arrays), (is_exchanged, arrays[::-1])):
                if is_so.highest:
                    with code.when(is_so):
                        sweep(row, shape, target.axes, [target, *given], cost=cost, is_serial=not is_numpys)

    return filling.deferred(KINDS[types[-1].type], shape, job, order)


def by_iterator(work: Formula, condition: UOp = code.TRUE) -> Formula:
    """NumPy needs that if the operands differ in their number of axes, a matrix is cast, or the result overlaps one."""
    if not (isinstance(work, filling.Elementwise) and work.function is complex_numbers.product):
        return work
    is_plain = code.all_of(condition, code.equal(work.size, 1))
    if not (is_plain.highest and complex_numbers.is_plain_alone(work.dtype)):
        return work
    operands = work.operands[0], work.operands[:2][-1], number(is_plain), *work.operands[2:]
    return replace(work, function=complex_numbers.product_or_plain, operands=operands)


def _may_run_backwards(operands: Sequence[Operand]) -> bool:
    """Only vectors may, as NumPy might turn others round in a buffer."""
    strides = [each.strides[at] for each in operands if isinstance(each, Array) for at in layouts.long_axes(each.shape)]
    if any(len(shape_of(each)) > 1 for each in operands):
        require(code.all_of(*(each >= 0 for each in strides)))
        return False
    return any(each.lowest < 0 for each in strides)


def _alone(value: Scalar) -> Array:
    (array := scratch(replace(value, components=()), [ONE])).write(0, value.components)
    return array


@does(np.round, np.around, np.ndarray.round)
def _round(a: Array | Formula | Number, /) -> Value:
    if not isinstance(kind_of(a), Number) or not kind_of(a).dtype.is_float:
        raise UnsupportedError("round")
    return natively(np.rint, a)


@does(np.round, np.around, np.ndarray.round)
def _round_to_places(a: Array | Formula, /, decimals: Number) -> Value:
    is_plain = a.dtype.kind == "f" and (a.ndim == 1 or a.order == c_order(a.ndim))
    if not is_plain or type(decimals.literal) is not int or not 0 < decimals.literal < 16:
        raise UnsupportedError("round")
    scale = literal(float(10**decimals.literal))
    return applied(np.divide, [applied(np.rint, [applied(np.multiply, [a, scale])]), scale])


def holds_for_all(test: Function, *operands: Operand) -> UOp:
    answer = natively(np.all, formula(test, KINDS[np.bool], operands))
    assert isinstance(answer, Number)
    return answer.value


def require_of_all(test: Function, *operands: Operand) -> None:
    require(holds_for_all(test, *operands))
