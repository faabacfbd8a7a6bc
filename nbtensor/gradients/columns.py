"""What a function under `grad` holds in place of a pandas `Series` that was computed from traced arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partialmethod
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.finalisers import INERT
from nbtensor.gradients.traced import Traced, operators


class Column:
    """Its folds skip NaN, as pandas' do. What it does not have is asked of a real `Series`, if no gradient is lost."""

    __slots__ = ("_tape", "index", "name", "values")
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = Traced.__array_ufunc__
    __pandas_priority__ = 3500  # above a `Series`, which then leaves operators to us

    def __init__(self, values: Any, index: Any, name: Any) -> None:
        self.values, self.index, self.name, self._tape = values, index, name, values._tape

    def around(self, array: Array) -> Any:
        return sys.modules["pandas"].Series(array, index=self.index, name=self.name, copy=False)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "size", "ndim", "dtype"):
            return getattr(self.values._array, name)
        if name.startswith("_"):
            raise AttributeError(name)
        return self._tape.call(getattr, (self, name), {})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.values, dtype, copy=copy)

    def __iter__(self) -> Iterator[Any]:
        yield from self.values

    def __len__(self) -> int:
        return len(self.index)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return self.values.astype(dtype or self.dtype)

    def abs(self) -> Any:
        return np.abs(self)

    def dot(self, other: Any) -> Any:
        return np.matmul(self, other)

    def _fold(
        self, fold: Callable[..., Any], axis: Any = None, dtype: None = None, out: None = None, *, skipna: bool = True
    ) -> Any:
        if axis not in (None, 0, "index") or dtype is not None or out is not None:
            raise ValueError("a column has one axis, and its folds take no `dtype` or `out`")
        return fold(self.values, self.values == self.values if skipna else np.ones(len(self), bool))

    sum = partialmethod(_fold, lambda values, counts: np.where(counts, values, 0).sum())
    mean = partialmethod(_fold, lambda values, counts: np.where(counts, values, 0).sum() / counts.sum())
    max = partialmethod(_fold, lambda values, counts: np.where(counts, values, -np.inf).max())
    min = partialmethod(_fold, lambda values, counts: np.where(counts, values, np.inf).min())

    def var(self, *args: Any, ddof: int = 1, **kwargs: Any) -> Any:
        def fold(values: Any, counts: Any) -> Any:
            distance = np.where(counts, values - self.mean(*args, **kwargs), 0)
            return (distance * distance).sum() / (counts.sum() - ddof)

        return self._fold(fold, *args, **kwargs)

    def std(self, *args: Any, **kwargs: Any) -> Any:
        return np.sqrt(self.var(*args, **kwargs))


for _name, _member in operators():
    if _name != "__len__":
        setattr(Column, _name, _member)
INERT.add(Column)
