"""`math` and ufuncs on scalars. They call the very functions that CPython and NumPy call, so the bits are theirs."""

from __future__ import annotations

import cmath
import ctypes
import itertools
import math
import operator
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import DOUBLE, FALSE, TRUE, WORD, Slot, all_of, choose, is_finite, when
from nbtensor.loops.cpython import HEAD, word_at
from nbtensor.loops.operations.complex_numbers import pair_of
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.operations.promotion import as_index, converted
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError, here, require, require_or_raise
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import KINDS, WIDE, Complex, Number, Scalar, complex_number, number, side_by_side

_IN_C = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc"
_TESTS = {"isnan": lambda x: x.ne(x), "isinf": lambda x: abs(x).eq(math.inf), "isfinite": is_finite}
# Those that are exact, so that an instruction does as well as NumPy's loop.
EXACT: dict[str, Any] = {
    **_TESTS,
    **{name: operator.methodcaller("math", name) for name in ("floor", "ceil", "rint")},
    "sqrt": UOp.sqrt,
    "absolute": abs,
    "fabs": abs,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "copysign": lambda x, y: x.math("copysign", y),
    "trunc": lambda x: x.alu(Ops.TRUNC),
    "sign": lambda x: choose(x > 0, x.like(1), choose(x < 0, x.like(-1), choose(x.eq(0), x.like(0), x))),
}
ON_INTEGERS: dict[str, Any] = {
    "maximum": UOp.maximum,
    "minimum": UOp.minimum,
    "absolute": lambda x: x.maximum(-x) if x.lowest < 0 else x,
    **{name: EXACT[name] for name in ("add", "subtract", "multiply", "square", "negative", "sign")},
}


def _checked(result: UOp, *operands: UOp) -> Number:
    return number(here().checks.suspect(result, operands, FALSE, raises=TRUE))


@does(*(getattr(math, name) for name in _IN_C.split()))
def _in_c(function: Any, value: Number) -> Value:
    x = converted(value, DOUBLE)
    if function in (math.log, math.log2, math.log10):
        require_or_raise(~(x <= 0), ValueError)
        return number(code.call(DOUBLE, function.__name__, x, is_pure=True))
    return _checked(code.call(DOUBLE, function.__name__, x, is_pure=True), x)


@does(math.atan2, math.pow, math.fmod)
def _of_two(function: Any, first: Number, second: Number) -> Value:
    x, y = converted(first, DOUBLE), converted(second, DOUBLE)
    return _checked(code.call(DOUBLE, function.__name__, x, y, is_pure=True), x, y)


@does(math.sqrt, math.fabs, math.copysign, math.isnan, math.isinf, math.isfinite)
def _exact(function: Any, *values: Number) -> Value:
    if len(values) != 1 + (function is math.copysign):
        raise UnsupportedError("these arguments")
    operands = [converted(value, DOUBLE) for value in values]
    if function is math.sqrt:
        require_or_raise(~(operands[0] < 0), ValueError)
    return number(EXACT[function.__name__](*operands))


@does(math.log)
def _logarithm(value: Number, base: Number) -> Value:
    return natively(operator.truediv, _in_c(math.log, value), _in_c(math.log, base))


@does(math.radians, math.degrees)
def _angle(function: Any, value: Number) -> Value:
    return number(converted(value, DOUBLE) * function(1.0))


@does(math.hypot)
def _hypotenuse(first: Number, second: Number) -> Value:
    """CPython's own method rounds correctly, but for results that lie almost half-way between two floats."""
    x, y = converted(first, DOUBLE), converted(second, DOUBLE)
    big, small = (x * x).maximum(y * y), (x * x).minimum(y * y)
    total = big + small
    lost = small - (total - big) + x.mulacc(x, -(x * x)) + y.mulacc(y, -(y * y))
    root = total.sqrt()
    correction = ((-root).mulacc(root, total) + lost) / (root + root)
    is_clear = correction.mulacc(1.000001, root).eq(correction.mulacc(0.999999, root))
    is_zero = x.eq(0) & y.eq(0)
    require(is_zero | all_of(is_clear, total > 1e-200, total < 1e200))
    return number(choose(is_zero, x.like(0), root + correction))


@does(math.gamma, math.lgamma, math.hypot)
def _by_cpython(function: Any, *values: Number) -> Value:
    """These are not the C library's."""
    result = _called(function, *(converted(value, DOUBLE) for value in values))
    require(result.eq(result))
    return number(result)


@routine("apart")
def _called(function: Any, *operands: UOp) -> UOp:
    """NaN if it raises."""
    result = Slot(UOp.const(math.nan, DOUBLE))
    found = cpython.call_consuming(function, *(cpython.api("PyFloat_FromDouble", each) for each in operands))
    with code.either(found.eq(0)) as (failed, succeeded):
        with failed:
            cpython.clear_error()
        with succeeded:
            result.set(code.load(DOUBLE, found, HEAD, cpython.OBJECTS))
            cpython.decref(found)
    return result.get()


@does(math.gcd)
def _greatest_divisor(first: Number, second: Number) -> Value:
    a, b = (as_index(natively(abs, number(as_index(each)))) for each in (first, second))
    return number(_euclid(a, b))


@routine("hot")
def _euclid(first: UOp, second: UOp) -> UOp:
    a, b = Slot(first), Slot(second)
    with code.block(repeats=True) as dividing:
        code.jump(dividing, (divisor := b.get()).eq(0))
        b.set(a.get().alu(Ops.MOD, divisor))
        a.set(divisor)
    return a.get()


@does(math.isqrt)
def _integer_root(value: Number) -> Value:
    n = as_index(value)
    require(all_of(n >= 0, n < 1 << 62))
    guess = n.cast(DOUBLE).sqrt().cast(WORD)
    root = choose(guess * guess > n, guess - 1, choose((guess + 1) * (guess + 1) <= n, guess + 1, guess))
    return number(code.bounded(root, 0, 1 << 31))


@does(int.bit_length, int.bit_count)
def _bits(function: Any, value: Number) -> Value:
    size = as_index(natively(abs, value))
    return number(code.bounded(64 - size.math("ctlz") if function is int.bit_length else size.math("ctpop"), 0, 64))


@does(cmath.exp)
def _complex_exponential(value: Scalar) -> Value:
    real, imaginary = pair_of(value)
    require((abs(real) < 700) & is_finite(imaginary))
    size, cosine, sine = (
        code.call(DOUBLE, name, x, is_pure=True) for name, x in (("exp", real), ("cos", imaginary), ("sin", imaginary))
    )
    return complex_number(size * cosine, size * sine)


@does(cmath.phase)
def _phase(value: Scalar) -> Value:
    return number(code.call(DOUBLE, "atan2", *pair_of(value)[::-1], is_pure=True))


# Ufuncs

_HOMES = "numpy", "numpy._core.umath", "numpy.linalg._umath_linalg", "numpy.fft._pocketfft_umath", "scipy.special"


class InnerLoop(NamedTuple):
    """NumPy's C function for one ufunc and one set of types."""

    name: str
    address: int
    data: int

    def run(self, pointers: Sequence[UOp], lengths: Sequence[code.Int], steps: Sequence[code.Int]) -> None:
        code.symbol(self.name, self.address)
        data = code.symbol(f"{self.name}.data", self.data) if self.data else code.NULL
        code.call(None, self.name, code.stacked(*pointers), code.stacked(*lengths), code.stacked(*steps), data)


@cache
def inner_loop(ufunc: Any, dtypes: tuple[np.dtype[Any], ...]) -> InnerLoop:
    letters = "".join(dtype.char for dtype in dtypes)
    signature = f"{letters[: ufunc.nin]}->{letters[ufunc.nin :]}"
    homes = map(sys.modules.get, _HOMES)
    home = next((home for home in homes if getattr(home, ufunc.__name__, None) is ufunc), None)
    if (
        home is None
        or signature not in ufunc.types
        or ctypes.c_int.from_address(id(ufunc) + HEAD + 32).value != ufunc.ntypes
    ):
        raise UnsupportedError(ufunc.__name__)
    function, data = (
        table and word_at(table + 8 * ufunc.types.index(signature))
        for table in (word_at(id(ufunc) + HEAD + n) for n in (16, 24))
    )
    if not function:
        raise UnsupportedError(ufunc.__name__)
    return InnerLoop(f"{home.__name__}.{ufunc.__name__}.{letters}", function, data)


def common_kind(operands: Sequence[Scalar]) -> Scalar:
    """In which Python's numbers count only by their sorts. It must not depend on the origins of the operands."""
    choices = ([each.class_from(is_numpy)(0) for is_numpy in each.origin.value] for each in dict.fromkeys(operands))
    found = {np.result_type(*given).type for given in itertools.product(*choices)}
    if len(found) != 1 or any(each.dtype is WIDE for each in operands):
        raise UnsupportedError("these types")
    return KINDS[found.pop()]


def resolved(ufunc: Any, operands: Sequence[Scalar]) -> tuple[np.dtype[Any], ...]:
    """The types of its loop, which must not depend on the origins of the operands."""
    choices = (
        [
            np.dtype(cls) if is_numpy or cls is bool else cls
            for is_numpy in each.origin.value
            for cls in [each.class_from(is_numpy)]
        ]
        for each in operands
    )
    try:
        found = {ufunc.resolve_dtypes((*given, *[None] * ufunc.nout)) for given in itertools.product(*choices)}
    except TypeError:
        found = set()
    if len(found) != 1 or ufunc.nout != 1 or not all(dtype.type in KINDS for dtype in next(iter(found))):
        raise UnsupportedError(ufunc.__name__)
    return found.pop()  # type: ignore[no-any-return]


@does(np.ufunc)
def _ufunc(function: Any, *values: Scalar) -> Value:
    if len(values) != function.nin or function.signature or any(value.dtype is WIDE for value in values):
        raise UnsupportedError("these arguments")
    dtypes, name = resolved(function, values), function.__name__
    *kinds, result = (KINDS[dtype.type] for dtype in dtypes)
    operands = [as_element(value, kind) for value, kind in zip(values, kinds, strict=True)]
    flat = [component for operand in operands for component in operand]
    is_own, is_real = getattr(np, name, None) is function, not any(isinstance(kind, Complex) for kind in kinds)
    if not kinds[0].dtype.is_float:
        if function in (np.remainder, np.floor_divide) and kinds[0].dtype.is_int:
            require(flat[1] > 0)
            return natively(
                operator.mod if function is np.remainder else operator.floordiv, *(number(each, TRUE) for each in flat)
            )
        if not (is_own and name in ON_INTEGERS and kinds[0].dtype.is_int):
            raise UnsupportedError(name)
        return number(ON_INTEGERS[name](*flat), TRUE)
    if is_own and is_real and name in EXACT:
        components: tuple[UOp, ...] = (EXACT[name](*flat),)
    elif is_own and is_real and name in ("maximum", "minimum"):
        found = Slot(getattr(flat[0], name)(flat[1]))
        here().refuse_to_repeat()
        with when(flat[0].eq(0) & flat[1].eq(0)):  # which zero wins depends on the processor
            found.set(_through_loop(function, dtypes, *flat)[0])
        return number(found.get(), TRUE)
    else:
        here().refuse_to_repeat()  # NumPy's loop may clear the processor's flags
        components = _through_loop(function, dtypes, *flat)
    for component in components if result.dtype.is_float else ():
        here().checks.suspect(component, flat, TRUE)
    return replace(result, components=components)


@routine("hot")
def _through_loop(ufunc: Any, dtypes: Any, *flat: UOp) -> tuple[UOp, ...]:
    given, result, output = iter(flat), KINDS[dtypes[-1].type], code.on_stack(16)
    inputs = [side_by_side([*itertools.islice(given, 1 + (dtype.kind == "c"))]) for dtype in dtypes[:-1]]
    inner_loop(ufunc, dtypes).run([*inputs, output], [1], [0] * len(inputs) + [dtypes[-1].itemsize])
    return tuple(code.load(result.dtype, output, offset, "stack") for offset in result.offsets)


@does(np.clip)
def _clip(value: Number, low: Number, high: Number) -> Value:
    dtype = resolved(np._core.umath.clip, [value.whose(TRUE), low, high])[0]  # type: ignore[attr-defined]
    x, lowest, highest = (converted(each, KINDS[dtype.type].dtype) for each in (value, low, high))
    if dtype.kind == "f":
        require(
            all_of(
                lowest < highest,
                x.eq(x),
                x.ne(0)
                | all_of(lowest.ne(0), highest.ne(0))
                | all_of(*(each.cast(DOUBLE).bitcast(WORD).ne(-(1 << 63)) for each in (x, lowest, highest))),
            )
        )
    return number(x.maximum(lowest).minimum(highest), TRUE)
