"""Write out unrolled loops.

In: a kernel with loops of the kind UNROLL. Out: a copy for each pass of whatever depends on their counters.
"""

from __future__ import annotations

from nbtensor.codegen.nest import CLOSERS, Nest, fold, kind_of
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.ir.rewrite import rebuild
from nbtensor.ir.trace import inherit
from nbtensor.ir.uop import identity


def write_out_copies(body: UOp, *, fused: bool) -> UOp:
    """Writes out a copy of the code for each pass of an unrolled loop."""
    for counter in Nest(body).having(Ops.RANGE):
        if kind_of(counter) is AxisKind.UNROLL:
            body = _unrolled(body, counter, fused=fused)
    return body


def _unrolled(body: UOp, counter: UOp, *, fused: bool) -> UOp:
    copies: dict[UOp, list[UOp]] = {counter: [UOp.const(position) for position in range(counter.extent)]}

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.CONTRACT and node.src[1] is counter:
            return UOp(Ops.VECTORIZE, node.dtype, copies[node.src[0]])
        if node.op is Ops.UNROLL and node.src[1] is counter:
            copies[node] = [inherit(UOp(Ops.GEP, node.dtype, src[:1], (row,)), node) for row in range(counter.extent)]
            return node
        if node is counter or counter not in node.ranges | (set(node.src[1:]) if node.op in CLOSERS else set()):
            return node.with_src(src)
        versions = [copies.get(old) or [new] * counter.extent for old, new in zip(node.src, src, strict=True)]
        passes = zip(*versions, strict=True)
        if counter in node.ranges:
            copies[node] = [inherit(node.with_src(sources), node) for sources in passes]
            return node
        if node.op is Ops.END:
            return UOp.group([effect for effect, _ in passes])
        total = identity(node.arg, node.dtype)
        for value, _ in passes:
            total = inherit(fold(node.arg, total, value, fused=fused and not node.tag), node)
        return total

    return rebuild(body, build)
