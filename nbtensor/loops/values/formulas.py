"""Array work that has not been done yet, so that whatever takes its result can fuse with it, or say where it goes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.iterators import Name
from nbtensor.loops.values.allocation import new_array
from nbtensor.loops.values.arrays import Array, Order, Shape
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import known
from nbtensor.loops.values.numbers import Scalar
from nbtensor.loops.values.tuples import Made


@dataclass(frozen=True, eq=False)
class Formula(Value):
    """It never outlives its group of statements, and is computed before any effect."""

    element: Scalar
    shape: Shape
    order: Order  # that NumPy would give it
    result: list[Array] = field(default_factory=list, init=False)
    names: list[str] = field(default_factory=list, init=False)  # the variables that are to hold it

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def cls(self) -> type:
        return np.ndarray

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.element.cls)

    @property
    def size(self) -> UOp:
        return code.product(self.shape)

    def fill(self, target: Array) -> None:
        """The target is new, and has its shape and order. This may exit, but not decline."""
        raise NotImplementedError

    def computed(self) -> Array:
        if not self.result:
            self.fill(target := new_array(self.dtype, self.shape, self.order))
            self.result.append(target)
        return self.result[0]


@dataclass(frozen=True, eq=False)
class Method(Value):
    """One of a formula, which is about to be called."""

    holder: Formula
    name: str

    def computed(self) -> Value:
        return Made((self.holder.computed(), known(Name(self.name))), getattr)
