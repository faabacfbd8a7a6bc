"""Ufuncs and operators.

Each takes `out`, `where` (along with `out`), `dtype`, `casting` and `order`. NumPy picks the types of the loop; float16
is computed in float32 and rounded after every step, as NumPy does it.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbtensor.table.complex_numbers import COMPLEX, Pair, whole_power
from nbtensor.table.definition import Definition, Function, Guarded
from nbtensor.table.real_numbers import REAL, Build
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import ELEMENTWISE, Scalar, Value, aligned, call

_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
POWERS = (np.power, np.float_power)
_COUNTS_BITS = (np.nextafter, np.spacing)
_SHORT_POWERS = {2: np.square, -1: np.reciprocal, 0.5: np.sqrt, 1: np.positive}


def computed(ufunc: np.ufunc, build: Build, *operands: Value, dtype: DTypeLike | None = None) -> Any:
    """A value, or a tuple of them if the ufunc has two results."""
    loop = _loop(ufunc, operands, dtype)
    shape = np.broadcast_shapes(*(value.shape for value in operands))
    inputs = aligned(*(_widened(ufunc, value.cast(to)) for value, to in zip(operands, loop, strict=False)))
    power = _constant(operands[-1]) if ufunc in POWERS else None
    if power in _SHORT_POWERS and not (power == 2 and inputs[0].is_complex):
        results = [call(_SHORT_POWERS[power], inputs[0])]
    elif not inputs[0].is_complex:
        nodes = build(*(value.node for value in inputs))
        results = [Value(node) for node in (nodes if isinstance(nodes, tuple) else [nodes])]
    elif power is not None and power == int(power):
        results = [Value(*whole_power(Pair(*inputs[0].parts), int(power)))]
    elif ufunc in COMPLEX:
        parts = COMPLEX[ufunc](*(Pair(*value.parts) for value in inputs))
        results = [Value(*parts) if isinstance(parts, Pair) else Value(parts)]
    else:
        raise UnsupportedError("this function is compiled only for real numbers")
    results = [result.cast(to).expand(shape) for result, to in zip(results, loop[ufunc.nin :], strict=True)]
    return results[0] if ufunc.nout == 1 else tuple(results)


def is_complex_square(base: np.dtype[Any], exponent: Any) -> bool:
    """Whether `**` takes its short cut, which rounds otherwise than `power`. Versions differ on the types of 2."""
    if base.kind != "c" or not isinstance(exponent, int | float | np.number) or exponent != 2:
        return False
    sample = np.exp(np.arange(40) * (0.01 + 1j)).astype(base)
    return (found := sample**exponent).dtype == base and np.array_equal(found, np.square(sample))


def _constant(value: Value) -> Any:
    return value.example if isinstance(value, Scalar) and value.slot is None else None


def _loop(ufunc: np.ufunc, operands: tuple[Value, ...], dtype: DTypeLike | None) -> tuple[np.dtype[Any], ...]:
    if ufunc in _LOGICAL:
        return (np.dtype(bool),) * ufunc.nargs
    kinds = [type(value.example) if isinstance(value, Scalar) and value.is_weak else value.dtype for value in operands]
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature, casting="unsafe")
    if ufunc in _COMPARISONS and int in [kind for kind in kinds if isinstance(kind, type)] and loop[0].kind in "iu":
        number = next(value for value in operands if isinstance(value, Scalar) and value.is_weak)
        if not number.fits(loop[0]):  # NumPy compares these exactly, where arithmetic would raise
            return *(np.dtype("u8" if value.dtype == "u8" else "i8") for value in operands), loop[-1]
    return loop


def _widened(ufunc: np.ufunc, value: Value) -> Value:
    if value.dtype != np.float16:
        return value
    if ufunc in _COUNTS_BITS:
        raise UnsupportedError("this function is not compiled for float16")
    return value.cast(np.float32)


def applied(ufunc: np.ufunc, *operands: Value, dtype: DTypeLike | None = None) -> Any:
    """The ufunc's result, guarded if NumPy may refuse some of the values."""
    result = ELEMENTWISE[ufunc](*operands, dtype=dtype)
    if ufunc is np.power and result.dtype.kind == "i" and not isinstance(operands[1], Scalar):
        return Guarded(result, Value(operands[1].cast(result.dtype).node < 0))
    return result


class UfuncDefinition(Definition):
    """A ufunc, or an operator that stands for one."""

    def __init__(self, function: Function, ufunc: np.ufunc, limits: str = "") -> None:
        def build(
            *operands: Value,
            out: Value | None = None,
            where: Value | None = None,
            dtype: DTypeLike | None = None,
            casting: str = "same_kind",
            order: str = "K",
        ) -> Any:
            if out is None and where is not None:
                raise UnsupportedError("`where` is compiled only together with `out`")
            is_square = function in (operator.pow, pow) and is_complex_square(operands[0].dtype, _constant(operands[1]))
            result = applied(np.square, operands[0]) if is_square else applied(ufunc, *operands, dtype=dtype)
            if out is None:
                return result
            if ufunc.nout > 1:
                raise UnsupportedError("`out` must be a tuple", False)
            value, refused = result[:2] if isinstance(result, Guarded) else (result, None)
            value = value.cast(out.dtype).expand(out.shape)
            value = value if where is None else where.expand(out.shape).where(value, out)
            return value if refused is None else Guarded(value, refused)

        super().__init__(function, build, limits=limits)
        self.ufunc = ufunc


def elementwise(ufunc: np.ufunc, build: Build, limits: str = "") -> UfuncDefinition:
    """Enters a ufunc in the table, given what it does to real nodes."""
    ELEMENTWISE[ufunc] = partial(computed, ufunc, build)
    definition = UfuncDefinition(ufunc, ufunc, limits)
    definition.register()
    return definition


OPERATORS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


def _limits(ufunc: np.ufunc) -> str:
    if ufunc in _COUNTS_BITS:
        return "float16"
    takes_complex = any(loop.startswith("D") for loop in ufunc.types)
    return "complex numbers" if takes_complex and ufunc not in (*COMPLEX, *_LOGICAL) else ""


def _register() -> None:
    for ufunc, build in REAL.items():
        elementwise(ufunc, build, _limits(ufunc))
    for name, ufunc in OPERATORS.items():
        UfuncDefinition(getattr(operator, name), ufunc).register()
    for builtin, ufunc in ((abs, np.absolute), (pow, np.power), (divmod, np.divmod)):
        UfuncDefinition(builtin, ufunc).register()


_register()
