"""The types of values: scalars, vectors and pointers. Each exists once, so `is` compares them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

Number = bool | int | float


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A scalar type, or a vector of `lanes` of them. `kind` is NumPy's letter for it."""

    name: str
    kind: str
    itemsize: int
    lanes: int = 1

    def __repr__(self) -> str:
        return self.name if self.lanes == 1 else f"{self.name}x{self.lanes}"

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "f"

    @cached_property
    def is_int(self) -> bool:
        return self.kind in "iu"

    @cached_property
    def is_bool(self) -> bool:
        return self.kind == "b"

    @cached_property
    def scalar(self) -> DType:
        return _SCALARS[self.name]

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(f"{self.kind}{self.itemsize}")

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        if self.is_int:
            lowest = -(1 << self.bits - 1) if self.kind == "i" else 0
            return lowest, lowest + (1 << self.bits) - 1
        return (0, 1) if self.is_bool else (-np.inf, np.inf)

    def vector(self, lanes: int) -> DType:
        return self.scalar if lanes == 1 else _vector(self.scalar, lanes)

    def convert(self, value: Number) -> Number:
        """The number as this type holds it: integers wrap and floats round."""
        if self.is_int:
            lowest = int(self.limits[0])
            return (int(value) - lowest) % (1 << self.bits) + lowest
        if self.is_bool:
            return bool(value)
        if self.itemsize == 8 and type(value) is float:
            return value
        with np.errstate(all="ignore"):
            return float(self.numpy.type(value))


class Space(Enum):
    """Who can see a piece of memory: everyone, one task or work-group, or one thread."""

    GLOBAL = "global"
    LOCAL = "local"
    REG = "register"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pointer(DType):
    """The address of `size` elements."""

    element: DType
    size: int
    space: Space

    def __repr__(self) -> str:
        return f"{self.element}[{self.size}]"

    @property
    def is_one_register(self) -> bool:
        """Whether it is a variable, which takes no offset."""
        return self.space is Space.REG and self.size == 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pointer) and self._key() == other._key()

    def __hash__(self) -> int:
        return self.size

    def _key(self) -> tuple[DType, int, Space]:
        return self.element, self.size, self.space


def pointer(element: DType, size: int, space: Space = Space.GLOBAL) -> Pointer:
    """Pointers come in too many sizes to keep for good, so these alone are compared with `==`."""
    return Pointer("pointer", "p", 8, element=element, size=size, space=space)


@cache
def _vector(scalar: DType, lanes: int) -> DType:
    return DType(scalar.name, scalar.kind, scalar.itemsize, lanes)


void = DType("void", "V", 0)
bool_ = DType("bool", "b", 1)
int8, int16, int32, int64 = (DType(f"int{8 * size}", "i", size) for size in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (DType(f"uint{8 * size}", "u", size) for size in (1, 2, 4, 8))
float16, float32, float64 = (DType(f"float{8 * size}", "f", size) for size in (2, 4, 8))
index = DType("index", "i", 8)  # loop counters and offsets, which never wrap and so obey ordinary algebra
int128 = DType("int128", "i", 16)  # for Python's integers in a compiled loop; no array holds it

NUMERIC = (bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, float32, float64)
_SCALARS = {dtype.name: dtype for dtype in (*NUMERIC, index, int128, void)}
FROM_NUMPY = {dtype.numpy: dtype for dtype in NUMERIC}


def of(dtype: DType | DTypeLike) -> DType:
    """Our type for a NumPy one."""
    if isinstance(dtype, DType):
        return dtype
    if (found := FROM_NUMPY.get(np.dtype(dtype))) is None:
        raise TypeError(f"kernels cannot hold {np.dtype(dtype)}; use bool, an integer type or a float type")
    return found
