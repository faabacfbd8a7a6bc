"""What each ufunc does to real nodes that have been cast to the types of NumPy's loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from nbtensor.ir import Ops, UOp, dtypes

Build = Callable[..., UOp | tuple[UOp, UOp]]

# These keep their NumPy names in the graph, as MATH nodes.
_NAMED = """
    exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 cbrt hypot sin cos tan arcsin arccos arctan arctan2
    sinh cosh tanh arcsinh arccosh arctanh rint sign copysign nextafter spacing heaviside floor_divide remainder fmod
    deg2rad radians rad2deg degrees gcd lcm bitwise_count
"""


def _math(name: str) -> Build:
    return lambda x, *others: x.math(name, *others)


def _by_kind(floats: Build, others: Build) -> Build:
    return lambda x, *rest: (floats if x.dtype.is_float else others)(x, *rest)


def _same(x: UOp) -> UOp:
    return x


def _bits(x: UOp) -> UOp:
    return x.bitcast(f"i{x.dtype.itemsize}")


def _absolute(x: UOp) -> UOp:
    return x if x.dtype.kind in "bu" else abs(x)


def sign_of(x: UOp) -> UOp:
    """One, with the sign bit of x."""
    return x.like(1).math("copysign", x)


def magnitude(x: UOp) -> UOp:
    """The absolute value, for a formula that is smooth at zero: its slope there is that of one side, and not zero."""
    return x * sign_of(x)


def _minimum(a: UOp, b: UOp) -> UOp:
    return a & b if a.dtype.is_bool else a.minimum(b)


def _maximum(a: UOp, b: UOp) -> UOp:
    return a | b if a.dtype.is_bool else a.maximum(b)


def _comparison(compare: Callable[[UOp, UOp], UOp]) -> Build:
    """NumPy compares int64 with uint64 exactly: a negative number is below every unsigned one."""

    def build(a: UOp, b: UOp) -> UOp:
        if a.dtype is b.dtype:
            return compare(a, b)
        signed = a if a.dtype.kind == "i" else b
        when_negative = compare(*(UOp.const(int(side is not signed), dtypes.int8) for side in (a, b)))
        return (signed < 0).where(when_negative, compare(a.cast(dtypes.uint64), b.cast(dtypes.uint64)))

    return build


def _modf(x: UOp) -> tuple[UOp, UOp]:
    whole = x.alu(Ops.TRUNC)
    finite = abs(x).eq(math.inf).where(0, magnitude(x))
    return (finite - finite.alu(Ops.TRUNC)) * sign_of(x), whole


def _frexp(x: UOp) -> tuple[UOp, UOp]:
    limits = np.finfo(x.dtype.numpy)
    digits, half = int(limits.nmant), int(limits.maxexp) - 2  # `half` is the exponent field of 0.5
    is_subnormal = abs(x) < float(limits.tiny)
    bits = _bits(x * is_subnormal.where(x.like(2.0**digits), 1))
    exponent = ((bits >> digits) & (2 * half + 3)) - is_subnormal.where(bits.like(half + digits), half)
    exponent = (x.ne(0) & (abs(x) < math.inf)).where(exponent, 0)
    return _doubled(x, -exponent), exponent.cast(dtypes.int32)


def _doubled(x: UOp, times: UOp) -> UOp:
    """Scaled in two halves, each a normal number. Products, unlike work on the bits, have a gradient."""
    limits = np.finfo(x.dtype.numpy)
    for half in (times >> 1, times - (times >> 1)):
        x *= ((half + (int(limits.maxexp) - 1)) << int(limits.nmant)).bitcast(x.dtype)
    return x


def _ldexp(x: UOp, shift: UOp) -> UOp:
    """It is the mantissa that is scaled, so that only the last product rounds."""
    limits, word = np.finfo(x.dtype.numpy), _bits(x).dtype
    mantissa, exponent = _frexp(x)
    far, reach = 4 * int(limits.maxexp), 3 * int(limits.maxexp) // 2
    total = (exponent.cast(word) + shift.maximum(-far).minimum(far).cast(word)).maximum(-reach).minimum(reach)
    return _doubled(mantissa, total)


REAL: dict[np.ufunc, Build] = {
    **{getattr(np, name): _math(name) for name in _NAMED.split()},
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.float_power: operator.pow,
    np.negative: operator.neg,
    np.positive: _same,
    np.conjugate: _same,
    np.square: lambda x: x * x,
    np.sqrt: UOp.sqrt,
    np.reciprocal: _by_kind(lambda x: x.alu(Ops.RECIPROCAL), _math("reciprocal")),
    np.absolute: _absolute,
    np.fabs: _absolute,
    np.floor: _by_kind(_math("floor"), _same),
    np.ceil: _by_kind(_math("ceil"), _same),
    np.trunc: _by_kind(lambda x: x.alu(Ops.TRUNC), _same),
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: _by_kind(_math("fmax"), _maximum),
    np.fmin: _by_kind(_math("fmin"), _minimum),
    np.divmod: lambda a, b: (a.math("floor_divide", b), a.math("remainder", b)),
    np.modf: _modf,
    np.frexp: _frexp,
    np.ldexp: _ldexp,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.logical_and: operator.and_,
    np.logical_or: operator.or_,
    np.logical_xor: operator.xor,
    np.logical_not: operator.invert,
    np.less: _comparison(operator.lt),
    np.less_equal: _comparison(operator.le),
    np.greater: _comparison(operator.gt),
    np.greater_equal: _comparison(operator.ge),
    np.equal: _comparison(UOp.eq),
    np.not_equal: _comparison(UOp.ne),
    np.isnan: _by_kind(lambda x: x.ne(x), lambda x: UOp.const(False, bool)),
    np.isinf: _by_kind(lambda x: abs(x).eq(math.inf), lambda x: UOp.const(False, bool)),
    np.isfinite: _by_kind(lambda x: abs(x) < math.inf, lambda x: UOp.const(True, bool)),
    np.signbit: lambda x: _bits(x) < 0,
}
