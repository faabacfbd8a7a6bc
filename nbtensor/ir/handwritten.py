"""The argument of a CUSTOM_KERNEL node: a kernel that was written by hand, as what one worker does.

Its expressions are those of the kernel stage, but for two things. A LOAD whose argument is a number reads that input
tensor, at one index for each axis. DEFINE_GLOBAL n is output n.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbtensor.ir.args import Shape
from nbtensor.ir.dtypes import DType
from nbtensor.ir.ops import Ops
from nbtensor.ir.uop import UOp

RACE_ADVICE = "Only one value would stay. For a total, give each worker an element of its own, and use ovl.stdops.sum."


class Placement(NamedTuple):
    """Each worker gives one element of a box, so the output can be computed wherever an element of it is needed."""

    value: UOp
    spans: tuple[tuple[int, int], ...]
    axes: tuple[int, ...]  # for each counter of the workers, the axis that it runs along


class Output(NamedTuple):
    shape: Shape
    dtype: DType
    is_covered: bool = False  # whether every element is written, so that none needs a zero first
    placement: Placement | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Handwritten:
    """If it has checks, its last output holds each worker's first overrun: zero, or 65535 less its number."""

    name: str
    workers: tuple[UOp, ...]  # counters, whose passes are independent
    effects: tuple[UOp, ...]
    outputs: tuple[Output, ...]
    checks: tuple[str, ...]  # what to say when each one fails

    @property
    def scatters(self) -> bool:
        """Whether it needs a kernel of its own. Its inputs can still be computed inside that."""
        return self.outputs[0].placement is None


class Custom(NamedTuple):
    """CUSTOM_KERNEL: one output. `gradient(node, cotangent, recorder)` gives the cotangent of each source."""

    kernel: Handwritten
    output: int
    gradient: Callable[[UOp, UOp, Any], list[UOp]] | None = None

    def __str__(self) -> str:
        return self.kernel.name if len(self.kernel.outputs) == 1 else f"{self.kernel.name}[{self.output}]"


def is_read(node: UOp) -> bool:
    """Whether it is the LOAD of an input tensor."""
    return node.op is Ops.LOAD and node.arg is not None


def scatters(node: UOp) -> bool:
    return node.op is Ops.CUSTOM_KERNEL and node.arg.kernel.scatters


def siblings(node: UOp) -> list[UOp]:
    """Every output of the call that a tensor node belongs to."""
    if node.op is not Ops.CUSTOM_KERNEL:
        return [node]
    outputs = enumerate(node.arg.kernel.outputs)
    return [node.replace(dtype=output.dtype, arg=node.arg._replace(output=number)) for number, output in outputs]
