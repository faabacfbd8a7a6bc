"""Ask for memory before it is needed, where the processor would not guess it."""

from __future__ import annotations

from nbtensor.codegen.nest import Nest, memory_of, offset_of
from nbtensor.codegen.program import ScheduleError
from nbtensor.ir import Ops, UOp
from nbtensor.ir.args import Ahead
from nbtensor.ir.rewrite import rebuild, substitute

LINE_BYTES = 64
FARTHEST = 1 << 30


def prefetch(nest: Nest, buffer: int, distance: int) -> UOp:
    """`prefetch b 4096` makes each load from array b also ask for the memory that lies 4096 bytes further on."""
    memory = next((memory for memory in map(memory_of, nest.loads) if memory.arg == buffer), None)
    if memory is None:
        raise ScheduleError(f"buffer {buffer} is not read")
    if abs(distance) > FARTHEST:
        raise ScheduleError(f"the distance is at most {FARTHEST:,} bytes")
    return substitute(nest.body, {memory: memory.replace(tag=Ahead(distance))})


def place_prefetches(body: UOp) -> UOp:
    """Picks one load for each cache line of a prefetched buffer, to ask for what lies ahead."""
    lines: set[tuple[UOp, UOp, int]] = set()

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.DEFINE_GLOBAL:
            return node.replace(tag=None)
        if node.op is Ops.LOAD and isinstance(ahead := (memory := memory_of(node)).tag, Ahead):
            address, offset = node.src[0], offset_of(node.src[0])
            line = memory, (offset - offset.constant).node, offset.constant * node.dtype.scalar.itemsize // LINE_BYTES
            if line not in lines and address.src[1].dtype.lanes == 1:
                lines.add(line)
                return node.replace(src=src, tag=ahead)
        return node.with_src(src)

    return rebuild(body, build) if any(memory.tag for memory in Nest(body).having(Ops.DEFINE_GLOBAL)) else body
