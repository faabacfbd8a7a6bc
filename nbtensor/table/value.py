"""The value of an array or a number: graph nodes that promote and broadcast as NumPy's arrays do.

Definitions are written on values. A value holds no memory, so what a definition makes of it can be remembered.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbtensor.ir import DType, UOp, dtypes
from nbtensor.ir.args import Shape, row_major_strides
from nbtensor.table.unsupported import UnsupportedError

PART_TYPES: dict[np.dtype[Any], DType] = {
    **dtypes.FROM_NUMPY,
    np.dtype(np.complex64): dtypes.float32,
    np.dtype(np.complex128): dtypes.float64,
}
ELEMENTWISE: dict[np.ufunc, Callable[..., Any]] = {}  # what the table says that each ufunc does to values


def part_type(dtype: np.dtype[Any]) -> DType:
    """The type of a real element, or of each half of a complex one."""
    if (found := PART_TYPES.get(dtype)) is None:
        raise UnsupportedError(f"kernels cannot hold the dtype {dtype}")
    return found


def call(ufunc: np.ufunc, *operands: Value | complex) -> Value:
    """The ufunc's result. Python numbers among the operands become constants."""
    result: Value = ELEMENTWISE[ufunc](*map(as_value, operands))
    return result


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[[Value, Value | complex], Value]:
    return lambda self, other: call(ufunc, other, self) if reflected else call(ufunc, self, other)


class Value:
    """One node, or two if the elements are complex. `strides`, in elements, are those of the array that it is of."""

    __slots__ = ("dtype", "parts", "shape", "size", "strides")

    def __init__(self, *parts: UOp, strides: tuple[int, ...] | None = None) -> None:
        self.shape: Shape = max((part.shape for part in parts), key=len)
        self.parts = tuple(part.expand(self.shape) for part in parts)
        self.size = math.prod(self.shape)
        self.strides = row_major_strides(self.shape) if strides is None else strides
        element = parts[0].dtype.numpy
        self.dtype: np.dtype[Any] = element if len(parts) == 1 else np.dtype(f"c{2 * element.itemsize}")

    @property
    def node(self) -> UOp:
        if self.is_complex:
            raise UnsupportedError("this function is compiled only for real numbers")
        return self.parts[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_complex(self) -> bool:
        return len(self.parts) == 2

    @property
    def promotes_as(self) -> Any:
        """What stands for it in `np.result_type`."""
        return self.dtype

    def map(self, change: Callable[[UOp], UOp]) -> Value:
        return Value(*map(change, self.parts))

    def cast(self, dtype: DTypeLike | None) -> Value:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        part = part_type(dtype)
        if self.is_complex and dtype.kind == "b":
            return Value(self.parts[0].ne(0) | self.parts[1].ne(0))
        if self.is_complex and dtype.kind != "c":
            raise UnsupportedError("the cast discards imaginary parts")
        parts = [node.cast(part) for node in self.parts]
        return Value(*parts, UOp.const(0, part)) if dtype.kind == "c" and len(parts) == 1 else Value(*parts)

    def reshape(self, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        if math.prod(shape) != self.size:
            raise ValueError("the shapes do not agree")
        return self.map(lambda node: node.reshape(shape))

    def flat(self) -> Value:
        return self.reshape([self.size])

    def permute(self, order: Iterable[int]) -> Value:
        order = tuple(order)
        return self.map(lambda node: node.permute(order))

    def expand(self, shape: Sequence[int]) -> Value:
        if np.broadcast_shapes(self.shape, shape) != tuple(shape):
            raise ValueError("the shapes do not agree")
        if 0 in shape:
            raise UnsupportedError("the result is empty", False)
        return self.map(lambda node: node.expand(shape))

    def along(self, axis: int, ndim: int) -> Value:
        """A vector, laid along one axis of an array of that rank."""
        return self.reshape(self.size if other == axis else 1 for other in range(ndim))

    def cut(self, axis: int, start: int, stop: int) -> Value:
        spans = [(start, stop) if other == axis else (0, length) for other, length in enumerate(self.shape)]
        return self.map(lambda node: node.shrink(spans))

    def flip(self, axis: int) -> Value:
        return self.map(lambda node: node.flip(other == axis for other in range(self.ndim)))

    def where(self, chosen: Value | complex, otherwise: Value | complex) -> Value:
        sides = promoted(as_value(chosen), as_value(otherwise))
        condition, first, second = aligned(self.cast(bool), *sides)
        return Value(*map(condition.node.where, first.parts, second.parts))

    __add__, __radd__ = _operator(np.add), _operator(np.add, reflected=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, reflected=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, reflected=True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __and__, __or__ = _operator(np.bitwise_and), _operator(np.bitwise_or)
    eq, ne = _operator(np.equal), _operator(np.not_equal)

    def __invert__(self) -> Value:
        return call(np.invert, self)

    def __neg__(self) -> Value:
        return call(np.negative, self)

    def __abs__(self) -> Value:
        return call(np.absolute, self)


class Scalar(Value):
    """A number: the variable in a slot, or a constant if the slot is None.

    `example` is the constant, or a number of the variable's type that overflows wherever the variable may.
    A Python number is weak, as in NumPy: it takes the type of the array that it meets.
    """

    __slots__ = ("example", "slot")

    def __init__(self, example: Any, slot: int | None = None) -> None:
        self.example, self.slot = example, slot
        dtype = np.asarray(example).dtype
        super().__init__(*self._held_as(np.dtype(float) if dtype.kind == "O" else dtype))

    @property
    def is_weak(self) -> bool:
        return type(self.example) in (int, float, complex)

    @property
    def promotes_as(self) -> Any:
        return self.example if self.is_weak else self.dtype

    def fits(self, dtype: np.dtype[Any]) -> bool:
        if dtype.kind in "iu":
            return bool(np.iinfo(dtype).min <= self.example <= np.iinfo(dtype).max)
        return not float(np.finfo(dtype).max) < abs(self.example) < math.inf

    def cast(self, dtype: DTypeLike | None) -> Value:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        kinds = {int: "iufc", float: "fc", complex: "c"}.get(type(self.example), "")
        if dtype.kind not in kinds:
            return super().cast(dtype)
        if not self.fits(dtype):
            raise OverflowError(f"a number does not fit {dtype}")
        return Value(*self._held_as(dtype))

    def _held_as(self, dtype: np.dtype[Any]) -> list[UOp]:
        part = part_type(dtype)
        held = dtypes.float64 if part is dtypes.float16 else part
        numbers = [self.example.real, self.example.imag] if np.iscomplexobj(self.example) else [self.example]
        if self.slot is None:
            nodes = [UOp.const(number, held) for number in numbers]
        else:
            nodes = [UOp.variable(self.slot + half, held) for half in range(len(numbers))]
        return [*(node.cast(part) for node in nodes), UOp.const(0, part)][: 1 + (dtype.kind == "c")]


class Listed(Value):
    """The array that NumPy would make of a list of arrays."""

    __slots__ = ()


def as_value(operand: Value | complex) -> Value:
    return operand if isinstance(operand, Value) else Scalar(operand)


def iota(length: int) -> Value:
    if length <= 0:
        raise UnsupportedError("the result is empty", False)
    return Value(UOp.iota(length))


def promoted(*values: Value) -> list[Value]:
    dtype = np.result_type(*(value.promotes_as for value in values))
    return [value.cast(dtype) for value in values]


def aligned(*values: Value) -> list[Value]:
    """The values broadcast against one another. Scalars need no broadcasting, and stay as they are."""
    shape = np.broadcast_shapes(*(value.shape for value in values))
    return [value if value.shape in ((), shape) else value.expand(shape) for value in values]
