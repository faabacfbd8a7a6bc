"""Ufuncs and operators on arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import DOUBLE, choose
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import faults, filling, layouts
from nbtensor.loops.operations.arrays.filling import cast, formula, in_memory
from nbtensor.loops.operations.arrays.layouts import Operand, kind_of, shape_of
from nbtensor.loops.operations.arrays.sweeps import ByNumPy, sweep
from nbtensor.loops.operations.arrays.terms import Components, Function
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import ONE, Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import KINDS, WIDE, Complex, Number, Origin, Scalar, number
from nbtensor.loops.values.text import Text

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
_CHEAP = (*_MAY_FAULT, "absolute", "left_shift", "right_shift", "fmax", "fmin", "clip")  # as inner loops
_CLIP: Any = np._core.umath.clip  # type: ignore[attr-defined]
_SIMPLE_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}


def kind_named(dtype: Value) -> Scalar:
    name: Any = dtype.thing if isinstance(dtype, Known) else dtype.literal if isinstance(dtype, Text) else None
    try:
        found = None if name is None else np.dtype(name)
    except (TypeError, ValueError):
        found = None
    if found is None or found.type not in KINDS or not found.isnative:
        raise UnsupportedError("this dtype")
    return KINDS[found.type]


@does(*UFUNCS)
def _operator(function: Any, *operands: Array | Formula | Scalar) -> Value:
    base, exponent = operands[0], operands[-1]
    if function is operator.mul and all(isinstance(kind_of(each), Complex) for each in operands):
        return _complex_product(base, operands[1])
    is_of_python = isinstance(exponent, Number) and exponent.origin is Origin.PYTHON
    if function is not operator.pow or isinstance(base, Scalar) or not (is_of_python and isinstance(exponent, Number)):
        return applied(UFUNCS[function], operands)
    literal, is_real = exponent.literal, base.dtype.kind == "f"
    is_usual = literal in _SIMPLE_POWERS and type(literal) is (float if literal == 0.5 else int)
    if (is_real and (is_usual or literal == 2)) or (is_usual and literal == 2 and base.dtype.kind != "b"):
        return applied(_SIMPLE_POWERS[literal], [base])
    # Each version of NumPy has its own short cuts for these.
    specials = {"f": (0.5, -1), "i": (), "u": ()}.get(base.dtype.kind, (*_SIMPLE_POWERS, 0))
    if literal in specials:
        raise UnsupportedError("this power")
    require(code.all_of(*(exponent.value.cast(DOUBLE).ne(each) for each in specials if literal is None)))
    return applied(np.power, operands)


def _complex_product(left: Operand, right: Operand) -> Formula:
    """To reuse the memory of a large temporary NumPy may exchange the factors, which changes the last bit."""
    usual = applied(np.multiply, [left, right])
    if isinstance(right, Scalar) or len(shape_of(left)) not in (0, right.ndim):
        return usual
    is_free = code.not_(left.is_numpy if isinstance(left, Scalar) else _is_temporary(left))
    is_large = right.size * right.dtype.itemsize >= layouts.REUSED_FROM
    is_exchanged = code.all_of(is_large, is_free, *map(code.equal, shape_of(left), right.shape), _is_temporary(right))
    return _by_inner_loop(np.multiply, (usual.dtype,) * 3, [left, right], is_exchanged)


def _is_temporary(operand: Array | Formula) -> UOp:
    if isinstance(operand, Formula):
        return code.TRUE
    if not (is_ours := code.all_of(operand.is_whole, here().is_owned(operand.owner))).highest:
        return is_ours
    owns_data = (cpython.ARRAY_FLAGS[operand.owner] & cpython.OWNS_DATA).ne(0)
    return code.all_of(is_ours, owns_data, cpython.REFERENCES[operand.owner].eq(1))


@does(np.ufunc)
def _ufunc(function: Any, *operands: Array | Formula | Scalar) -> Value:
    return applied(function, operands)


@does(np.ufunc.outer)
def _outer(ufunc: Known, first: Array, second: Array, /) -> Value:
    return applied(ufunc.thing, [first.permuted([*range(first.ndim), *[None] * second.ndim]), second])


@does(np.outer)
def _outer_product(first: Array | Formula, second: Array | Formula, /) -> Value:
    return applied(np.multiply, [filling.flattened(first).permuted([0, None]), filling.flattened(second)])


def exactly(ufunc: Any, dtype: np.dtype[Any]) -> tuple[Function | None, bool]:
    """The arithmetic that gives the ufunc's bits, if there is such, and whether it may fault."""
    name = ufunc.__name__
    function = _EXACT[dtype.kind].get(name) if vars(np).get(name) == ufunc else None
    return function, dtype.kind in "fc" and name in _MAY_FAULT


def applied(ufunc: Any, operands: Sequence[Operand]) -> Formula:
    if (
        len(operands) != ufunc.nin
        or ufunc.signature
        or not any(map(shape_of, operands))
        or any(kind_of(each).dtype is WIDE for each in operands)
    ):
        raise UnsupportedError("these arguments")
    types = maths.resolved(ufunc, [kind_of(each) for each in operands])
    *kinds, result = (KINDS[dtype.type] for dtype in types)
    operands = [cast(filling.current(operand), kind) for operand, kind in zip(operands, kinds, strict=True)]
    (function, may_fault), last = exactly(ufunc, types[0]), operands[-1]
    if ufunc is np.reciprocal and types[0].kind == "f":
        return applied(np.divide, [number(1), *operands])
    if types[0].kind in "iub" and ufunc is np.power:  # its loop sets a Python error for a negative exponent
        if isinstance(last, Number):
            require(last.value >= 0)
        elif not isinstance(last, Scalar):
            operands[-1] = in_memory(last)
            require_of_all(_is_natural, operands[-1])
    elif ufunc is np.remainder and types[0].kind == "f" and isinstance(last, Number):
        return _wrapped(types, operands[0], last)
    elif types[0].kind in "iu" and isinstance(last, Number) and (literal := last.literal or 0) > 0:
        is_fit = literal < last.dtype.bits or ufunc in (np.floor_divide, np.remainder)
        function = (_BY_CONSTANT.get(ufunc) if is_fit else None) or function
    if function and len(set(kinds)) == 1:
        return formula(function, result, operands, may_fault=may_fault)
    return _by_inner_loop(ufunc, types, operands)


def _is_natural(x: UOp) -> UOp:
    return x >= 0


def _wrapped(types: tuple[np.dtype[Any], ...], dividend: Operand, period: Number) -> Formula:
    """A remainder of floats is slow. Those within one period of the first need only an addition."""
    assert not isinstance(dividend, Scalar)
    operands: list[Operand] = [in_memory(dividend), period]
    slowly, quickly = _by_inner_loop(np.remainder, types, operands), formula(_once_round, dividend.element, operands)

    def job(target: Array) -> None:
        with code.either(holds_for_all(_is_near, *operands)) as sides:
            for side, work in zip(sides, (quickly, slowly), strict=True):
                with side:
                    work.fill(target)

    return filling.deferred(dividend.element, slowly.shape, job, slowly.order)


def _is_near(x: UOp, period: UOp) -> UOp:
    return (x > -period) & (x < period + period) & (period < 1e30)


def _once_round(x: UOp, period: UOp) -> UOp:
    return x + choose(x < 0, period, choose(x >= period, -period, 0))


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


def _by_inner_loop(
    ufunc: Any, types: tuple[np.dtype[Any], ...], operands: Sequence[Operand], is_exchanged: UOp = code.FALSE
) -> Formula:
    row = ByNumPy(maths.inner_loop(ufunc, types), (*range(1, len(types)), 0))
    shape = layouts.broadcast(*map(shape_of, operands))
    order = layouts.common_order(operands, shape)
    if ufunc is np.power and not isinstance(exponent := operands[1], Scalar) and types[0].kind == "f":
        inner = [axis - len(shape) for axis in order if axis in layouts.long_axes(shape)][-1:]
        if not {axis - exponent.ndim for axis in layouts.long_axes(exponent.shape)}.issuperset(inner):
            raise UnsupportedError("this power")  # its loop has short cuts for one exponent, unless NumPy buffers
    is_numpys = row.loop.name.startswith("numpy")  # SciPy's may ask for Python's lock

    def job(target: Array) -> None:
        arrays = [_alone(each) if isinstance(each, Scalar) else in_memory(each) for each in operands]
        is_shown = is_numpys and (target.dtype.kind == types[0].kind == "f" or ufunc in (np.multiply, np.square))
        with faults.watched(shown_by=target if is_shown else None):
            cost = 12 if ufunc.__name__ in _CHEAP else 8 * min(types[0].itemsize, 8)
            for is_so, given in ((code.not_(is_exchanged), arrays), (is_exchanged, arrays[::-1])):
                if is_so.highest:
                    with code.when(is_so):
                        sweep(row, shape, target.axes, [target, *given], cost=cost, is_serial=not is_numpys)

    return filling.deferred(KINDS[types[-1].type], shape, job, order)


def _alone(value: Scalar) -> Array:
    (array := scratch(replace(value, components=()), [ONE])).write(0, value.components)
    return array


@does(np.round, np.around, np.ndarray.round)
def _round(a: Array | Formula | Number, /) -> Value:
    if not kind_of(a).dtype.is_float:
        raise UnsupportedError("round")
    return natively(np.rint, a)


@does(np.where)
def _where(condition: Array | Formula, chosen: Array | Formula | Scalar, otherwise: Array | Formula | Scalar) -> Value:
    """Both sides are computed everywhere, and may warn anywhere."""
    kind = KINDS[maths.resolved(np.maximum, [kind_of(chosen), kind_of(otherwise)])[-1].type]
    test, sides = cast(condition, KINDS[np.bool]), [cast(each, kind) for each in (chosen, otherwise)]
    if isinstance(kind, Number) and kind.dtype.is_float and any(map(filling.has_faults, sides)):
        return formula(_selected_from_both, kind, [test, *sides, filling.hidden_zero()])
    sides = [filling.on_its_own(each) if filling.has_faults(each) else each for each in sides]
    return formula(selected, kind, [test, *sides])


def selected(condition: UOp, chosen: UOp | Components, otherwise: UOp | Components) -> UOp | Components:
    if isinstance(chosen, UOp) and isinstance(otherwise, UOp):
        return condition.where(chosen, otherwise)
    assert isinstance(chosen, tuple) and isinstance(otherwise, tuple)
    return tuple(map(condition.where, chosen, otherwise))


def _selected_from_both(condition: UOp, chosen: UOp, otherwise: UOp, zero: UOp) -> UOp:
    """LLVM cannot know that the other side does not count, and so cannot skip it."""
    return filling.tied(condition.where(chosen, otherwise), zero, chosen, otherwise)


@does(np.clip, np.ndarray.clip)
def _clip(a: Array | Formula, low: Number, high: Number, /) -> Value:
    kind = KINDS[maths.resolved(_CLIP, [a.element, low, high])[-1].type]
    value, lowest, highest = (cast(each, kind) for each in (a, low, high))
    if not (isinstance(lowest, Number) and isinstance(highest, Number)):
        raise UnsupportedError("clip")
    require(lowest.value < highest.value)
    return formula(_clipped, kind, [value, lowest, highest])


def _clipped(x: UOp, low: UOp, high: UOp) -> UOp:
    return choose(x < low, low, choose(x > high, high, x))


@does(np.clip, np.ndarray.clip)
def _clip_by_ufunc(a: Array | Formula, /, min: Value = NONE, max: Value = NONE) -> Value:
    bounds = [each for each in (min, max) if isinstance(each, Array | Formula | Number)]
    if a.dtype.kind != "f" or not bounds or len(bounds) + (min, max).count(NONE) < 2:
        raise UnsupportedError("clip")
    return applied(_CLIP if len(bounds) == 2 else np.maximum if max == NONE else np.minimum, [a, *bounds])


def holds_for_all(test: Function, *operands: Operand) -> UOp:
    answer = natively(np.all, formula(test, KINDS[np.bool], operands))
    assert isinstance(answer, Number)
    return answer.value


def require_of_all(test: Function, *operands: Operand) -> None:
    require(holds_for_all(test, *operands))


def as_type(operand: Array | Formula, kind: Scalar) -> Array | Formula:
    """What the processor makes of a float that no integer holds is left to NumPy."""
    if not (operand.dtype.kind == "f" and kind.dtype.is_int):
        return filling.cast_array(operand, kind)
    require_of_all(_fits_in(*kind.dtype.limits), array := in_memory(operand))
    return formula(filling.cast_to(kind.dtype), kind, [array])


@cache
def _fits_in(lowest: int, highest: int) -> Function:
    return lambda x: (x >= float(lowest)) & (x < float(highest + 1))


@does(np.ndarray.astype)
def _as_type(operand: Array | Formula, /, dtype: Value) -> Value:
    if not (operand.order or operand.ndim == 1):
        raise UnsupportedError("this order of axes")
    return formula(filling.unchanged, kind := kind_named(dtype), [as_type(operand, kind)])
