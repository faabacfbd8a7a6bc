"""Ufuncs and operators on arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import BOOL, DOUBLE, NULL, choose
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import faults, filling
from nbtensor.loops.operations.arrays.filling import Operand, formula, kind_of, shape_of
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import Array, new_array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import Known
from nbtensor.loops.values.numbers import KINDS, WIDE, Complex, Number, Origin, Scalar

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
_ON_ALL: dict[str, Any] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": UOp.eq,
    "not_equal": UOp.ne,
    "positive": lambda x: x,
    "logical_not": lambda x: ~x.cast(BOOL),
    "logical_and": lambda x, y: x.cast(BOOL) & y.cast(BOOL),
    "logical_or": lambda x, y: x.cast(BOOL) | y.cast(BOOL),
}
_ON_BITS: dict[str, Any] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
_EXACT: dict[str, dict[str, Any]] = {
    "f": _ON_ALL | maths.EXACT | {"maximum": UOp.maximum, "minimum": UOp.minimum, "reciprocal": lambda x: 1 / x},
    "i": _ON_ALL | _ON_BITS | maths.ON_INTEGERS,
    "u": _ON_ALL
    | _ON_BITS
    | {name: maths.ON_INTEGERS[name] for name in ("add", "subtract", "multiply", "maximum", "minimum")},
    "b": _ON_ALL | _ON_BITS | {"add": operator.or_, "multiply": operator.and_},
}
_SIMPLE_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}
_LONGEST = 24  # leaves of one formula


def kind_named(dtype: Value) -> Scalar:
    try:
        found = np.dtype(dtype.thing) if isinstance(dtype, Known) and dtype.thing is not None else None
    except TypeError:
        found = None
    if found is None or found.type not in KINDS or not found.isnative:
        raise UnsupportedError("this dtype")
    return KINDS[found.type]


def as_kind(operand: Operand, kind: Scalar) -> Operand:
    """A scalar is converted once, outside the loop."""
    return replace(kind, components=as_element(operand, kind)) if isinstance(operand, Scalar) else operand


@does(*UFUNCS)
def _operator(function: Any, *operands: Array | Formula | Scalar) -> Value:
    base, *others = operands
    if (
        function is operator.pow
        and not isinstance(base, Scalar)
        and isinstance(exponent := others[0], Number)
        and exponent.origin is Origin.PYTHON
    ):
        is_float = base.element.dtype.is_float and not isinstance(base.element, Complex)
        if (
            exponent.literal in _SIMPLE_POWERS
            and type(exponent.literal) is (float if exponent.literal == 0.5 else int)
            and (is_float or (exponent.literal == 2 and not base.element.dtype.is_bool))
        ):
            return applied(_SIMPLE_POWERS[exponent.literal], [base])
        if exponent.literal is None or exponent.literal in (
            *_SIMPLE_POWERS,
            0,
        ):  # each version of NumPy has its own short cuts
            require(
                code.all_of(*(exponent.value.cast(DOUBLE).ne(special) for special in (*_SIMPLE_POWERS, 0)))
                if exponent.literal is None
                else _decline()
            )
    return applied(UFUNCS[function], operands)


def _decline() -> UOp:
    raise UnsupportedError("this power")


@does(np.ufunc)
def _ufunc(function: Any, *operands: Array | Formula | Scalar) -> Value:
    return applied(function, operands)


def applied(ufunc: Any, operands: Sequence[Operand]) -> Array | Formula:
    if (
        len(operands) != ufunc.nin
        or ufunc.signature
        or not any(map(shape_of, operands))
        or any(kind_of(each).dtype is WIDE for each in operands)
    ):
        raise UnsupportedError("these arguments")
    dtypes = maths.resolved(ufunc, [kind_of(each) for each in operands])
    *kinds, result = (KINDS[dtype.type] for dtype in dtypes)
    operands = [as_kind(operand, kind) for operand, kind in zip(operands, kinds, strict=True)]
    function = _EXACT.get(dtypes[0].kind, {}).get(ufunc.__name__) if vars(np).get(ufunc.__name__) == ufunc else None
    divisor = operands[-1]
    if (
        ufunc in (np.floor_divide, np.remainder)
        and dtypes[0].kind == "i"
        and isinstance(divisor, Number)
        and (divisor.literal or 0) > 0
    ):
        function = _floor_divide if ufunc is np.floor_divide else _remainder
    if function and len(set(kinds)) == 1:
        operands = [
            each.computed() if isinstance(each, Formula) and len(each.operands) > _LONGEST else each
            for each in operands
        ]
        return formula(function, result, operands, [kind.dtype for kind in kinds])
    if dtypes[0].kind in "iub" and ufunc is np.power:  # its loop may set a Python error
        raise UnsupportedError("a power of integers")
    return _by_inner_loop(ufunc, dtypes, operands)


def _remainder(x: UOp, y: UOp) -> UOp:
    return choose((rest := x.alu(Ops.MOD, y)) < 0, rest + y, rest)


def _floor_divide(x: UOp, y: UOp) -> UOp:
    return x.alu(Ops.IDIV, y) - (x.alu(Ops.MOD, y) < 0).cast(x.dtype)


def _by_inner_loop(ufunc: Any, dtypes: tuple[np.dtype[Any], ...], operands: Sequence[Operand]) -> Array:
    loop = maths.inner_loop(ufunc, dtypes)
    is_transposed, shape = filling.is_fortran(operands), filling.broadcast(*map(shape_of, operands))
    if is_transposed:
        raise UnsupportedError("this order of axes")
    given = [
        each if isinstance(each, Scalar) else filling.as_array(_widened(each, KINDS[dtype.type]))
        for each, dtype in zip(operands, dtypes, strict=False)
    ]
    target = new_array(dtypes[-1], shape)
    arrays = [each for each in given if isinstance(each, Array)]
    is_flat = len(shape) > 1 and all(each.shape == shape and filling.is_contiguous(each).lowest for each in arrays)
    walks = [
        (code.stacked(*each.components), [NULL] * len(shape))
        if isinstance(each, Scalar)
        else (each.data, list(each.strides) if is_flat or each.shape == shape else filling.strides_within(each, shape))
        for each in (*given, target)
    ]
    with faults.watched(), filling.every_index(() if is_flat else shape[:-1]) as index:
        pointers = [data + filling.offset_of(index, strides) for data, strides in walks]
        loop.run(pointers, [target.size if is_flat else shape[-1]], [strides[-1] for _, strides in walks])
    here().spend(target.size * 4)
    return target


def _widened(operand: Array | Formula, kind: Scalar) -> Array | Formula:
    if not isinstance(kind, Complex) or operand.element == kind:
        return filling.cast(operand, kind)
    target, real = new_array(np.dtype(kind.cls), operand.shape), KINDS[np.float64]
    parts = (operand, Number(DOUBLE, Origin.NUMPY, (UOp.const(0, DOUBLE),)))
    with faults.watched():
        for index, part in enumerate(parts):
            filling.fill(target.component(index), formula(None, real, [part], [DOUBLE], operand.shape))
    return target


@does(np.round, np.around, np.ndarray.round)
def _round(a: Array | Formula | Number, /) -> Value:
    if not kind_of(a).dtype.is_float:
        raise UnsupportedError("round")
    return natively(np.rint, a)


@does(np.where)
def _where(condition: Array | Formula, chosen: Array | Formula | Number, otherwise: Array | Formula | Number) -> Value:
    kind = KINDS[maths.resolved(np.maximum, [kind_of(chosen), kind_of(otherwise)])[-1].type]
    # Both sides are computed everywhere, and may warn anywhere.
    sides = [
        filling.as_array(each) if isinstance(each, Formula) else as_kind(each, kind) for each in (chosen, otherwise)
    ]
    return formula(UOp.where, kind, [condition, *sides], [BOOL, kind.dtype, kind.dtype])


@does(np.ndarray.astype)
def _as_type(operand: Array | Formula, dtype: Value) -> Value:
    kind = kind_named(dtype)
    if operand.element.dtype.is_float and kind.dtype.is_int:
        raise UnsupportedError("a cast whose result may be left to the processor")
    return formula(None, kind, [operand], [kind.dtype])
