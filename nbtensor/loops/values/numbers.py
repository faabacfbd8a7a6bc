"""Python's and NumPy's numbers. Where both have a type of the same bits, a flag can say whose a value is."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Self

import numpy as np

from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.loops import code, cpython
from nbtensor.loops.code import BOOL, DOUBLE, FALSE, INT, TRUE, WORD, Slot
from nbtensor.loops.cpython import HEAD, OBJECTS, api, held, is_a
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.values.base import Parts, Read, Require, Sizes, Value, part
from nbtensor.loops.values.options import Merge

WIDE = dtypes.int128


class Origin(Enum):
    PYTHON = (False,)
    NUMPY = (True,)
    EITHER = (False, True)


@dataclass(frozen=True)
class Scalar(Value):
    dtype: DType  # of each component
    origin: Origin
    components: tuple[UOp, ...] = part(())
    flag: UOp = part(FALSE)

    @property
    def family(self) -> Hashable:
        return isinstance(self, Complex), self.dtype

    @property
    def is_numpy(self) -> UOp:
        return self.flag if self.origin is Origin.EITHER else TRUE if self.origin is Origin.NUMPY else FALSE

    @property
    def offsets(self) -> tuple[int, ...]:
        """Of its components, in memory."""
        return (0, self.dtype.itemsize) if isinstance(self, Complex) else (0,)

    def class_from(self, is_numpy: bool) -> type:
        raise NotImplementedError

    @property
    def cls(self) -> type:
        return self.class_from(self.origin is not Origin.PYTHON)

    def __str__(self) -> str:
        return " or ".join(self.class_from(is_numpy).__name__ for is_numpy in self.origin.value)

    def whose(self, is_numpy: UOp) -> Self:
        origin = Origin.NUMPY if is_numpy.lowest else Origin.EITHER if is_numpy.highest else Origin.PYTHON
        return replace(self, origin=origin, flag=is_numpy)

    def parts(self) -> Parts:
        return [(("numpy",), self.is_numpy), *(((index,), each) for index, each in enumerate(self.components))]

    def built(self, read: Read) -> Self:
        components = tuple(read((index,), self.dtype) for index in range(len(self.offsets)))
        flag = read(("numpy",), BOOL) if self.origin is Origin.EITHER else FALSE
        return type(self)(self.dtype, self.origin, components, flag)

    def joined(self, other: Scalar) -> Self:
        return self if self.origin is other.origin else replace(self, origin=Origin.EITHER)

    def boxed(self) -> UOp:
        result = Slot(WORD)
        if self.origin is not Origin.PYTHON:
            with code.when(self.is_numpy):
                result.set(
                    api("PyArray_Scalar", side_by_side(self.components), held(np.dtype(self.class_from(True))), 0)
                )
        if self.origin is not Origin.NUMPY:
            with code.when(code.not_(self.is_numpy)):
                result.set(self.as_python_object())
        return result.get()

    def as_python_object(self) -> UOp:
        raise NotImplementedError

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        result = Merge()
        with code.block() as done:
            for is_numpy in self.origin.value:
                with code.when(is_a(pointer, self.class_from(is_numpy))):
                    whose = self.whose(TRUE if is_numpy else FALSE)
                    result.put(replace(whose, components=whose.components_of(pointer, require)))
                    code.jump(done)
            require(FALSE)
        return result.get()

    def components_of(self, pointer: UOp, require: Require) -> tuple[UOp, ...]:
        return tuple(code.load(self.dtype, pointer, HEAD + offset, OBJECTS) for offset in self.offsets)


@dataclass(frozen=True)
class Number(Scalar):
    @property
    def is_last_resort(self) -> bool:  # type: ignore[override]
        return self.dtype is WIDE

    @property
    def value(self) -> UOp:
        return self.components[0]

    @property
    def literal(self) -> Any:
        """Its value as Python's own number, if it is fixed."""
        if not self.components or self.dtype.is_float:
            return self.value.arg if self.components and self.value.op is Ops.CONST else None
        return None if (found := code.fixed(self.value)) is None else self.class_from(False)(found)

    def class_from(self, is_numpy: bool) -> type:
        return self.dtype.numpy.type if is_numpy else {"b": bool, "f": float}.get(self.dtype.kind, int)

    def example(self, sizes: Sizes) -> Any:
        return self.cls(sizes.integer if self.literal is None or abs(self.literal) > 1000 else self.literal)

    def as_python_object(self) -> UOp:
        if self.dtype.is_float:
            return api("PyFloat_FromDouble", self.value)
        if self.dtype is not WIDE:
            return api("PyBool_FromLong" if self.dtype.is_bool else "PyLong_FromLongLong", code.word(self.value))
        high = cpython.call_consuming(int.__lshift__, cpython.new_int(code.word(self.value >> 64)), cpython.new_int(64))
        return cpython.call_consuming(int.__or__, high, api("PyLong_FromUnsignedLongLong", code.word(self.value)))

    def components_of(self, pointer: UOp, require: Require) -> tuple[UOp, ...]:
        if self.origin is Origin.NUMPY or self.dtype.is_float:
            return super().components_of(pointer, require)
        if self.dtype.is_bool:
            return (pointer.eq(held(True)),)
        high = api("PyNumber_Rshift", pointer, held(64)) if self.dtype is WIDE else pointer
        overflow = code.on_stack(4)
        value = api("PyLong_AsLongLongAndOverflow", high, overflow)
        if self.dtype is WIDE:
            cpython.decref(high)
            value = value.cast(WIDE) << 64 | api("PyLong_AsUnsignedLongLongMask", pointer, result=dtypes.uint64).cast(
                WIDE
            )
        require(code.load(INT, overflow, 0, "stack").eq(0))
        return (value,)


@dataclass(frozen=True)
class Fixed(Number):
    """The kind of an argument for whose very value a function is compiled."""

    thing: int = 0

    def built(self, read: Read) -> Any:
        return literal(self.thing)

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(pointer.eq(held(self.thing)))  # Python has one object for each small integer
        return literal(self.thing)


@dataclass(frozen=True)
class Complex(Scalar):
    def class_from(self, is_numpy: bool) -> type:
        return complex if not is_numpy else np.complex128 if self.dtype is DOUBLE else np.complex64

    def example(self, sizes: Sizes) -> Any:
        return self.cls(1 + max(sizes.integer, 1) * 1j)

    def as_python_object(self) -> UOp:
        return api("PyComplex_FromDoubles", *self.components)


KINDS: dict[type, Scalar] = {
    **{dtype.numpy.type: Number(dtype, Origin.NUMPY) for dtype in dtypes.NUMERIC if dtype is not dtypes.float16},
    **{cls: Number(dtype, Origin.PYTHON) for cls, dtype in ((bool, BOOL), (int, WORD), (float, DOUBLE))},
    complex: Complex(DOUBLE, Origin.PYTHON),
    np.complex64: Complex(dtypes.float32, Origin.NUMPY),
    np.complex128: Complex(DOUBLE, Origin.NUMPY),
}


def side_by_side(components: Sequence[UOp]) -> UOp:
    """The address of a copy, laid out as an element."""
    address = code.on_stack(8 * len(components))
    for index, each in enumerate(components):
        code.store(each, address, index * each.dtype.itemsize, "stack")
    return address


def number(value: code.Int, is_numpy: UOp = FALSE) -> Number:
    value = code.NULL.like(value)
    return Number(value.dtype, Origin.PYTHON, (value,)).whose(is_numpy)


def complex_number(real: UOp, imaginary: UOp, is_numpy: UOp = FALSE) -> Complex:
    return Complex(real.dtype, Origin.PYTHON, (real, imaginary)).whose(is_numpy)


def literal(thing: Any) -> Scalar:
    kind = KINDS[type(thing)]
    if isinstance(kind, Complex):
        return replace(kind, components=(UOp.const(thing.real, DOUBLE), UOp.const(thing.imag, DOUBLE)))
    if type(thing) is int and thing != WORD.convert(thing):
        if thing != WIDE.convert(thing):
            raise UnsupportedError("an integer of more than 128 bits")
        kind = Number(WIDE, Origin.PYTHON)
    return replace(kind, components=(UOp.const(thing, kind.dtype),))
