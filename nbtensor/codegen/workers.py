"""Let the workers that share a vector, or an unrolled stretch of code, go their own ways.

In: a kernel in which private storage, a loop's length or a BREAK may differ between lanes or copies.
Out: storage with room for each of them, and loops that run until the last is done, with the others switched off.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nbtensor.codegen.nest import FLATTENED, Nest, kind_of, memory_of
from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.transforms import gated
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import row_major_strides
from nbtensor.ir.dtypes import Space
from nbtensor.ir.rewrite import rebuild
from nbtensor.ir.uop import identity
from nbtensor.schedule.costs import passes

MOST_PRIVATE_BYTES = 1 << 21  # they lie on a thread's stack


def run_in_lockstep(body: UOp) -> UOp:
    """Gives each lane its own variables, and keeps a loop going until every lane has finished it."""
    nest = Nest(body)
    uneven = [counter for counter in nest.having(Ops.RANGE) if _flat(counter.src[0].ranges)]
    if not uneven and not nest.having(Ops.DEFINE_REG, Ops.BREAK):
        return body
    lockstep = _Lockstep()
    body = rebuild(body, lockstep.build)
    if (needed := private_bytes(Nest(body))) > MOST_PRIVATE_BYTES:
        raise ScheduleError(f"the workers' own tensors would take {needed:,} bytes; use fewer lanes or copies")
    return body


def private_bytes(nest: Nest) -> int:
    return sum(memory.pointer.size * memory.pointer.element.itemsize for memory in nest.having(Ops.DEFINE_REG))


def _flat(counters: Iterable[UOp]) -> list[UOp]:
    """Copies first, and lanes last."""
    flat = (counter for counter in counters if kind_of(counter) in FLATTENED)
    return sorted(flat, key=lambda counter: (kind_of(counter) is AxisKind.UPCAST, counter.arg.name))


class _Lockstep:
    def __init__(self) -> None:
        self.is_running: dict[UOp, UOp] = {}  # for each loop that was made longer, whether this pass is the lane's own
        self.sharers: dict[UOp, list[UOp]] = {}

    def build(self, node: UOp, src: list[UOp]) -> UOp:
        new = node.with_src(src)
        match node.op:
            case Ops.RANGE if _flat(src[0].ranges):
                extent = self._while_running(src[0].ranges, src[0], UOp.const(0))
                longest = extent.reduce(Ops.MAX, *_flat(extent.ranges)).maximum(0).minimum(node.extent)
                new = node.with_src([longest])
                self.is_running[new] = new < extent
            case Ops.DEFINE_REG:
                sharers, loops = _flat(new.ranges), new.ranges.difference(_flat(new.ranges))
                pointer = replace(node.pointer, size=node.pointer.size * passes(sharers))
                new = node.replace(dtype=pointer, src=sorted(loops, key=lambda counter: counter.arg.name))
                self.sharers[new] = sharers
            case Ops.AFTER:
                new = src[0].after(*src[1:])  # the pointer's size may have grown
            case Ops.INDEX if node.pointer.space is Space.REG:
                sharers = self.sharers[memory_of(src[0])]
                strides = row_major_strides((node.pointer.size, *(counter.extent for counter in sharers)))
                new = src[0].index(Affine.sum(zip((src[1], *sharers), strides, strict=True)).node)
            case Ops.STORE if src[0].pointer.space is Space.REG:
                outlived = new.ranges - memory_of(new).ranges
                new = src[0].store(self._while_running(outlived, src[1], src[0].load()))
            case Ops.STORE:
                for condition in self._conditions(new.ranges):
                    new = gated(new.src[0], condition).store(src[1])
            case Ops.REDUCE | Ops.SCAN if src[1] in self.is_running:
                new = node.with_src([self.is_running[src[1]].where(src[0], identity(node.arg, node.dtype)), src[1]])
            case Ops.BREAK:
                goes_on = self._while_running(new.ranges, ~src[0], src[0].like(False))
                new = node.with_src([~goes_on.reduce(Ops.MAX, *_flat(goes_on.ranges)), src[1]])
        return new

    def _conditions(self, loops: frozenset[UOp]) -> list[UOp]:
        return [condition for counter, condition in self.is_running.items() if counter in loops]

    def _while_running(self, loops: frozenset[UOp], value: UOp, otherwise: UOp) -> UOp:
        for condition in self._conditions(loops):
            value = condition.where(value, otherwise)
        return value
