"""Elementwise work that has not been done yet, so that the work which takes it can join it in one loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import Number, Scalar


@dataclass(frozen=True)
class Term:
    """A function of expressions, and its operands: terms, or the numbers of leaves."""

    function: Callable[..., UOp]
    operands: tuple[Term | int, ...]


@dataclass(frozen=True, eq=False)
class Formula(Value):
    """It never outlives its statement, and is computed before any effect."""

    element: Scalar
    shape: tuple[UOp, ...]
    term: Term | int
    operands: tuple[Array | Number, ...]  # its leaves
    compute: Callable[[Formula], Array]
    is_transposed: bool = False  # NumPy would lay it out in Fortran's order
    result: list[Array] = field(default_factory=list)

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def cls(self) -> type:
        return np.ndarray

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def computed(self) -> Array:
        if not self.result:
            self.result.append(self.compute(self))
        return self.result[0]
