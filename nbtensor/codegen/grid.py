"""Which task and which work-item runs each pass of a kernel's parallel loops."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from nbtensor.codegen.nest import Nest, is_static, kind_of, length_of, spanned, stride_of
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.symbolic import simplify

SPECIALS = {AxisKind.THREAD: "task", AxisKind.LOCAL: "item"}


class Dimension(NamedTuple):
    """Loops of one length that never stand inside one another, and so are run by the same tasks or work-items."""

    loops: list[UOp]
    position: UOp
    stride: int  # how far apart the numbers of two neighbours are

    @property
    def extent(self) -> int:
        return self.loops[0].extent


class Grid:
    """The tasks of a kernel, or the work-items of each."""

    def __init__(self, nest: Nest, kind: AxisKind) -> None:
        loops = [counter for counter in nest.counters if kind_of(counter) is kind]
        families = _families(nest, loops)
        if kind is AxisKind.LOCAL:  # a GPU joins the accesses of neighbouring items if they lie side by side
            families.sort(key=lambda family: -reach(family, [*nest.loads, *nest.stores]))
        self.count = simplify(reduce(UOp.__mul__, (length_of(family[0]) for family in families), UOp.const(1)))
        self.size = int(self.count.highest)
        self.number = UOp(Ops.SPECIAL, dtypes.index, (self.count,), SPECIALS[kind])
        self.dimensions: list[Dimension] = []
        rest, stride = Affine.of(self.number), 1
        for family in reversed(families):
            if is_static(family[0]):
                rest, position = divmod(rest, family[0].extent)
            elif family is families[0]:
                position = rest
            else:
                length = length_of(family[0])
                rest, position = Affine.of(rest.node // length), Affine.of(rest.node % length)
            self.dimensions.append(Dimension(family, position.node, stride))
            stride *= family[0].extent


def _families(nest: Nest, loops: list[UOp]) -> list[list[UOp]]:
    families: list[list[UOp]] = []
    for loop in loops:
        alike = (each for each in families if length_of(each[0]) is length_of(loop) and not meets(nest, loop, each))
        if (family := next(alike, None)) is None:
            families.append(family := [])
        family.append(loop)
    return families


def meets(nest: Nest, loop: UOp, others: Iterable[UOp]) -> bool:
    """Whether some value depends on the loop and on one of the others."""
    others = frozenset(others)
    return any(loop in loops and not loops.isdisjoint(others) for loops in map(spanned, nest.nodes))


def reach(loops: Iterable[UOp], accesses: list[UOp]) -> float:
    """How far, on average, a pass of the loops moves those accesses that depend on them."""
    strides = [stride_of(access, loop) for loop in loops for access in accesses if loop in access.src[0].ranges]
    return sum(abs(1 << 30 if stride is None else stride) for stride in strides) / max(len(strides), 1)
