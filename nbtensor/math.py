"""The 46 functions of MLIR's math dialect, on NumPy arrays, and a matrix product with its scaling fused.

They fuse inside a capture and run at once outside one. Arrays broadcast, but are never promoted: they must share one
dtype, which Python numbers take too. `fastmath` gives one call some of the flags of `--fastmath`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nbtensor.capture.recorder import Recorder
from nbtensor.codegen.maths.fastmath import parse_flags, with_flags
from nbtensor.codegen.maths.powers import LONGEST_PRODUCT
from nbtensor.ir import Ops, UOp
from nbtensor.runs.fusing import Fusing, fusing
from nbtensor.runs.operands import plain, recorded
from nbtensor.table.products import matmul
from nbtensor.table.real_numbers import magnitude, sign_of
from nbtensor.table.value import Scalar, Value, aligned

__all__ = [
    *("absf", "ceil", "floor", "trunc", "round", "roundeven", "copysign", "clampf", "fma"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
    *("sqrt", "rsqrt", "cbrt", "powf", "fpowi", "ipowi"),
    *("sin", "cos", "sincos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("isfinite", "isinf", "isnan", "isnormal", "absi", "ctlz", "cttz", "ctpop", "matmul_axpby"),
]

_Flags = str | int | Iterable[str] | None
_Build = Callable[..., UOp]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_WEAK = (bool, int, float)


def _shared_dtype(items: list[Any], kinds: str) -> np.dtype[Any]:
    """The operands' one dtype, which must be a float type ("f") or an integer type ("iu")."""
    found: set[np.dtype[Any]] = {item.dtype for item in items if type(item) not in (*_WEAK, complex)} or {
        np.dtype(f"{kinds[0]}8")
    }
    if len(found) > 1:
        raise TypeError(f"the operands are {' and '.join(sorted(map(str, found)))}; give them one dtype with astype")
    numbers = [np.dtype(type(item)) for item in items if type(item) in (float, complex)]
    for dtype in (*found, *numbers):
        if dtype.kind not in kinds or dtype.itemsize > 8:
            raise TypeError(f"this function takes {'floats' if kinds == 'f' else 'integers'}, not {dtype}; use astype")
    return found.pop()


def _apply(recorder: Recorder, builds: list[_Build], items: list[Any], types: list[Any], fastmath: _Flags) -> list[Any]:
    """Gives each build the items in those types. float16 is computed in float64, and rounded once at the end."""
    flags, shape = parse_flags(fastmath), np.broadcast_shapes(*(getattr(item, "shape", ()) for item in items))

    def widened(value: Value, dtype: np.dtype[Any]) -> Value:
        return value.cast(dtype).cast(np.float64 if dtype == np.float16 else dtype)

    def results(*values: Value) -> list[Value]:
        nodes = [value.node for value in aligned(*map(widened, values, types))]
        built = (Value(with_flags(build(*nodes), flags)) for build in builds)
        return [value.cast(types[0] if value.dtype.kind != "b" else bool) for value in built]

    if 0 in shape:
        return [np.empty(shape, value.dtype) for value in results(*(Scalar(dtype.type(1)) for dtype in types))]
    return recorded(recorder, lambda *values: [value.expand(shape) for value in results(*values)], *items)


def _on(kinds: str, recorder: Recorder, build: _Build, *operands: Any, fastmath: _Flags = None) -> Any:
    items = [plain(recorder, item) for item in operands]
    return _apply(recorder, [build], items, [_shared_dtype(items, kinds)] * len(items), fastmath)[0]


def _called(name: str, doc: str, function: _Function) -> _Function:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def _node(build: _Build | str) -> _Build:
    return (lambda first, *others: first.math(build, *others)) if isinstance(build, str) else build


def _unary(name: str, doc: str, build: _Build | str = "") -> Fusing[..., Any]:
    def function(recorder: Recorder, operand: ArrayLike, *, fastmath: _Flags = None) -> Any:
        return _on("f", recorder, _node(build or name), operand, fastmath=fastmath)

    return fusing(_called(name, doc, function))


def _binary(name: str, doc: str, build: str) -> Fusing[..., Any]:
    def function(recorder: Recorder, lhs: ArrayLike, rhs: ArrayLike, *, fastmath: _Flags = None) -> Any:
        return _on("f", recorder, _node(build), lhs, rhs, fastmath=fastmath)

    return fusing(_called(name, doc, function))


def _on_integers(name: str, doc: str, build: _Build | str = "") -> Fusing[..., Any]:
    def function(recorder: Recorder, operand: ArrayLike) -> Any:
        return _on("iu", recorder, _node(build or name), operand)

    return fusing(_called(name, doc, function))


def _signed(x: UOp) -> UOp:
    return x.cast(f"i{x.dtype.itemsize}")


def _round_away(x: UOp) -> UOp:
    almost_half = np.nextafter(x.dtype.numpy.type(0.5), 0)
    return (x + x.like(float(almost_half)).math("copysign", x)).alu(Ops.TRUNC)


def _exponent(item: Any) -> Any:
    """A small multiple of a half is compiled in, so that the power becomes a product."""
    return Scalar(item) if type(item) in _WEAK and abs(item) <= LONGEST_PRODUCT and not 2 * item % 1 else item


absf = _unary("absf", "The absolute value: clears the sign bit.", "absolute")
ceil = _unary("ceil", "Rounds up. The result keeps its sign, so ceil(-0.5) is -0.")
floor = _unary("floor", "Rounds down.")
trunc = _unary("trunc", "Rounds toward zero.", lambda x: x.alu(Ops.TRUNC))
round = _unary("round", "Rounds to the nearest whole number, and ties away from zero.", _round_away)
roundeven = _unary("roundeven", "Rounds to the nearest whole number, and ties to the even one.", "rint")
copysign = _binary("copysign", "The magnitude of lhs with the sign bit of rhs.", "copysign")

exp = _unary("exp", "e to the power of the operand.")
exp2 = _unary("exp2", "Two to the power of the operand.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near zero.")
log = _unary("log", "The natural logarithm: -inf at zero and NaN below.")
log2 = _unary("log2", "The logarithm to base two.")
log10 = _unary("log10", "The logarithm to base ten.")
log1p = _unary("log1p", "log(1 + x), accurate near zero.")
erf = _unary("erf", "The error function.")
erfc = _unary("erfc", "1 - erf(x), accurate where that would cancel.")
sqrt = _unary("sqrt", "The square root: NaN below zero, and -0 at -0.", UOp.sqrt)
rsqrt = _unary("rsqrt", "One over the square root.", lambda x: 1 / x.sqrt())
cbrt = _unary("cbrt", "The cube root, which is real for negative numbers too.")

sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tan = _unary("tan", "The tangent of an angle in radians.")
asin = _unary("asin", "The inverse sine: NaN outside [-1, 1].", "arcsin")
acos = _unary("acos", "The inverse cosine: NaN outside [-1, 1].", "arccos")
atan = _unary("atan", "The inverse tangent.", "arctan")
atan2 = _binary("atan2", "The angle of the point whose y is lhs and whose x is rhs, in [-pi, pi].", "arctan2")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.", "arcsinh")
acosh = _unary("acosh", "The inverse hyperbolic cosine: NaN below one.", "arccosh")
atanh = _unary("atanh", "The inverse hyperbolic tangent: infinite at -1 and 1, and NaN beyond.", "arctanh")

isfinite = _unary("isfinite", "Whether it is neither infinite nor NaN.", lambda x: abs(x) < math.inf)
isinf = _unary("isinf", "Whether it is infinite.", lambda x: abs(x).eq(math.inf))
isnan = _unary("isnan", "Whether it is NaN.", lambda x: x.ne(x))

absi = _on_integers("absi", "The absolute value, read as signed. The lowest stays as it is.", lambda x: abs(_signed(x)))
ctlz = _on_integers("ctlz", "The number of leading zero bits. Zero gives the width.")
cttz = _on_integers("cttz", "The number of trailing zero bits. Zero gives the width.")
ctpop = _on_integers("ctpop", "The number of bits that are set, so 8 for an int8 of -1.")


@fusing
def isnormal(recorder: Recorder, operand: ArrayLike, *, fastmath: _Flags = None) -> Any:
    """Whether it is none of zero, subnormal, infinite and NaN."""
    item = plain(recorder, operand)
    tiny = float(np.finfo(_shared_dtype([item], "f")).tiny)
    return _on("f", recorder, lambda x: (abs(x) >= tiny) & (abs(x) < math.inf), item, fastmath=fastmath)


@fusing
def sincos(recorder: Recorder, operand: ArrayLike, *, fastmath: _Flags = None) -> tuple[Any, Any]:
    """The sine and the cosine, for little more than the price of one."""
    items = [plain(recorder, operand)]
    sine, cosine = _apply(recorder, [_node("sin"), _node("cos")], items, [_shared_dtype(items, "f")], fastmath)
    return sine, cosine


@fusing
def clampf(recorder: Recorder, value: ArrayLike, min: ArrayLike, max: ArrayLike, *, fastmath: _Flags = None) -> Any:
    """`maximum(minimum(value, max), min)`. A NaN in any operand gives NaN."""
    return _on("f", recorder, lambda x, low, high: x.minimum(high).maximum(low), value, min, max, fastmath=fastmath)


@fusing
def fma(recorder: Recorder, a: ArrayLike, b: ArrayLike, c: ArrayLike, *, fastmath: _Flags = None) -> Any:
    """`a * b + c`, rounded once."""
    return _on("f", recorder, UOp.mulacc, a, b, c, fastmath=fastmath)


@fusing
def powf(recorder: Recorder, lhs: ArrayLike, rhs: ArrayLike, *, fastmath: _Flags = None) -> Any:
    """lhs to the power of rhs. `x ** 0` and `1 ** y` are 1 even for NaN."""
    base, exponent = plain(recorder, lhs), plain(recorder, rhs)
    dtype = _shared_dtype([base, exponent], "f")
    exponent = exponent if type(exponent) is float and exponent == 0.5 else _exponent(exponent)  # sqrt differs at -inf
    return _apply(recorder, [operator.pow], [base, exponent], [dtype, dtype], fastmath)[0]


@fusing
def fpowi(recorder: Recorder, lhs: ArrayLike, rhs: ArrayLike, *, fastmath: _Flags = None) -> Any:
    """A float to the power of a signed integer, in the float's type."""

    def power(x: UOp, n: UOp) -> UOp:
        if n.op is Ops.CONST:
            return x ** x.like(n.arg)
        size = magnitude(x) ** _signed(n).cast(x.dtype)  # as a float, a large exponent forgets whether it is odd
        return (n & 1).eq(1).where(size * sign_of(x), size)

    base, exponent = plain(recorder, lhs), plain(recorder, rhs)
    types = [_shared_dtype([base], "f"), _shared_dtype([exponent], "iu")]
    return _apply(recorder, [power], [base, _exponent(exponent)], types, fastmath)[0]


@fusing
def ipowi(recorder: Recorder, lhs: ArrayLike, rhs: ArrayLike) -> Any:
    """An integer power, read as signed, which wraps. A negative exponent gives zero unless the base is 1 or -1."""
    base, exponent = plain(recorder, lhs), plain(recorder, rhs)
    types = [_shared_dtype([base, exponent], "iu")] * 2
    return _apply(recorder, [lambda x, n: _signed(x) ** _signed(n)], [base, _exponent(exponent)], types, None)[0]


@fusing
def matmul_axpby(
    recorder: Recorder, lhs: ArrayLike, rhs: ArrayLike, out: ArrayLike, alpha: ArrayLike, beta: ArrayLike
) -> Any:
    """`out * alpha + beta * (lhs @ rhs)` as one kernel, batched over leading axes. `out` is only read.

    Beware: alpha scales `out` and beta scales the product. That is the reverse of BLAS's naming.
    """
    items = [plain(recorder, item) for item in (lhs, rhs, out, alpha, beta)]
    if not (np.ndim(items[0]) and np.ndim(items[1])):
        raise ValueError("lhs and rhs of a matrix product need at least one axis each")

    def axpby(product: Any, old: Any, old_share: Any, new_share: Any) -> Any:
        return old * old_share + new_share * product

    if not all(map(np.size, items)):
        recorder.flush()
        return axpby(items[0] @ items[1], *items[2:])
    return recorded(recorder, lambda left, right, *rest: [axpby(matmul(left, right), *rest)], *items)[0]


def __dir__() -> list[str]:
    return __all__
