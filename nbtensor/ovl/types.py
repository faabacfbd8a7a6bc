"""The types of OVL's scalars and tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from nbtensor.handwritten.tracing import Inert
from nbtensor.ir import dtypes


class DType(Inert):
    """One of ten element types, from a NumPy dtype or another DType. There is no bool."""

    def __init__(self, dtype: Any) -> None:
        if not isinstance(dtype, DType | np.dtype | type):
            raise TypeError(f"a DType is made from a NumPy dtype or a DType, not from {dtype!r}")
        element = (
            dtype._element if isinstance(dtype, DType) else dtypes.FROM_NUMPY.get(np.dtype(dtype).newbyteorder("="))
        )
        if element is None or element in (dtypes.bool_, dtypes.float16):
            raise TypeError(
                f"operators cannot hold {getattr(dtype, '__name__', dtype)}; use float32, float64 or an integer type"
            )
        self._element: dtypes.DType = element

    def as_numpy(self) -> type[np.generic]:
        kind: type[np.generic] = self._element.numpy.type
        return kind

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DType) and self._element is other._element

    def __hash__(self) -> int:
        return hash(self._element)

    def __reduce__(self) -> tuple[Any, ...]:
        return DType, (self.as_numpy(),)

    def __repr__(self) -> str:
        return self._element.name


float32, float64 = DType(np.float32), DType(np.float64)
int8, int16, int32, int64 = DType(np.int8), DType(np.int16), DType(np.int32), DType(np.int64)
uint8, uint16, uint32, uint64 = DType(np.uint8), DType(np.uint16), DType(np.uint32), DType(np.uint64)


def lengths_of(shape: Any) -> tuple[int, ...]:
    lengths = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not all(isinstance(length, Integral) for length in lengths):
        raise TypeError(f"a shape is an int or several ints, not {shape!r}")
    if min(lengths, default=1) <= 0 or math.prod(map(int, lengths)) >= 1 << 56:
        raise ValueError(f"every dimension must be positive, and small enough to exist; the shape is {shape!r}")
    return tuple(map(int, lengths))


@dataclass(frozen=True, init=False, repr=False)
class TensorType(Inert):
    """A shape and an element type. An int as the shape means one axis."""

    _lengths: tuple[int, ...]
    dtype: DType

    def __init__(self, shape: int | Iterable[int], dtype: Any) -> None:
        object.__setattr__(self, "_lengths", lengths_of(shape))
        object.__setattr__(self, "dtype", DType(dtype))

    @staticmethod
    def like(other: Any) -> TensorType:
        """The type of anything that has a shape and a dtype."""
        if not (hasattr(other, "shape") and hasattr(other, "dtype")):
            raise TypeError(f"a tensor has a shape and a dtype, and {type(other).__name__} has not")
        return TensorType(other.shape, getattr(other.dtype, "as_numpy_dtype", other.dtype))

    @property
    def shape(self) -> list[int]:
        return list(self._lengths)

    @property
    def size(self) -> int:
        return math.prod(self._lengths)

    @property
    def rank(self) -> int:
        return len(self._lengths)

    def __repr__(self) -> str:
        return f"{self.dtype}{self.shape}"


class Typed:
    """Whatever has a TensorType, and answers for it."""

    tensor_type: TensorType

    @property
    def shape(self) -> list[int]:
        return self.tensor_type.shape

    @property
    def dtype(self) -> DType:
        return self.tensor_type.dtype

    @property
    def size(self) -> int:
        return self.tensor_type.size

    @property
    def rank(self) -> int:
        return self.tensor_type.rank
