"""Mark the work on 64-bit integers that a processor's vectors can do only in 32 bits.

In: a vectorised kernel. Out: the same, with tags. Indices and counts are small in all but name.
"""

from __future__ import annotations

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.args import USUALLY_SMALL
from nbtensor.ir.rewrite import rebuild


def try_32_bits(body: UOp) -> UOp:
    """Conversions and divisions of 64-bit integers go lane by lane only in a vector that holds a large one."""

    def build(node: UOp, src: list[UOp]) -> UOp:
        return node.replace(src=src, tag=USUALLY_SMALL) if _goes_lane_by_lane(node) else node.with_src(src)

    return rebuild(body, build) if any(map(_goes_lane_by_lane, body.toposort())) else body


def _goes_lane_by_lane(node: UOp) -> bool:
    if node.op not in (Ops.CAST, Ops.IDIV, Ops.MOD) or node.dtype.lanes == 1:
        return False
    if node.op is not Ops.CAST:
        return node.dtype.scalar is dtypes.int64 and node.src[1].op is not Ops.CONST
    types = {node.dtype.scalar, node.src[0].dtype.scalar}
    return dtypes.int64 in types and not types.isdisjoint((dtypes.float32, dtypes.float64))
