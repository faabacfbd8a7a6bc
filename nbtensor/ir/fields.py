"""What every node holds. The modules that `UOp` itself calls know it by these fields alone."""

from __future__ import annotations

from typing import Any, Protocol, Self, TypeVar

from nbtensor.ir.args import Shape
from nbtensor.ir.dtypes import DType
from nbtensor.ir.ops import Ops


class Fields(Protocol):
    op: Ops
    dtype: DType
    arg: Any
    shape: Shape
    lowest: float
    highest: float

    @property
    def src(self) -> tuple[Self, ...]: ...

    @property
    def ranges(self) -> frozenset[Self]: ...

    def toposort(self) -> list[Self]: ...


Node = TypeVar("Node", bound=Fields)
