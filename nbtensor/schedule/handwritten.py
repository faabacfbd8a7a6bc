"""Write a hand-written kernel's expressions into a kernel that is being put together.

Its workers' counters become that kernel's indices, and each of its reads becomes a need for an element of an input,
which fusion then treats like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache

from nbtensor.ir import Ops, UOp
from nbtensor.ir.handwritten import Handwritten, is_read
from nbtensor.schedule.indexing import Index, offset_of, within

OUTPUT = "output"  # the tag of a pointer that still has its number among the outputs
_LETTERS = "abcdefgh"  # which the kernel's own loops do not use

Read = tuple[UOp, Index]


class Instance:
    """One call's expressions at one position. All the call's outputs at that position share them."""

    def __init__(
        self, call: UOp, position: Index, serials: Iterator[int], stand_in: Callable[[UOp, Index], UOp]
    ) -> None:
        self.inputs, self.position, self.serials, self.stand_in = call.src, position, serials, stand_in
        self.new = dict(zip(call.arg.kernel.workers, position, strict=True))

    def of(self, root: UOp) -> tuple[UOp, list[Read]]:
        """The expression, and the elements of inputs that stand-ins take the place of in it."""
        nodes = root.toposort()
        for node in nodes:
            if node not in self.new:
                self.new[node] = self._built(node, tuple(self.new[source] for source in node.src))
        return self.new[root], [(self.inputs[read.arg], self.new[read].src) for read in nodes if is_read(read)]

    def _built(self, node: UOp, src: Index) -> UOp:
        if is_read(node):
            return self.stand_in(self.inputs[node.arg], src)
        if node.op is Ops.RANGE:
            repeats, letter = divmod(next(self.serials), len(_LETTERS))
            return UOp.range(_LETTERS[letter] * (repeats + 1), src[0])
        if node.op is Ops.DEFINE_REG:
            return node.replace(src=src, arg=f"{node.arg.partition('#')[0]}#{next(self.serials)}")
        return node.replace(tag=OUTPUT) if node.op is Ops.DEFINE_GLOBAL else node.with_src(src)


def position_of(node: UOp, index: Index) -> Index:
    """Which worker gives an element. For a kernel that scatters, the index is the worker's already."""
    kernel: Handwritten = node.arg.kernel
    if (placement := kernel.outputs[node.arg.output].placement) is None:
        return index
    position = tuple(offset_of((index[axis],), (1,), -placement.spans[axis][0]) for axis in placement.axes)
    if not _relies_on_bounds(kernel):
        return position
    return tuple(
        at if at.lowest >= 0 and at.highest < worker.extent else at.maximum(0).minimum(worker.extent - 1)
        for at, worker in zip(position, kernel.workers, strict=True)
    )


@lru_cache(256)
def _relies_on_bounds(kernel: Handwritten) -> bool:
    """Whether a worker that does not exist could do harm, by a long loop or by what it stores for itself."""
    return any(node.op in (Ops.END, Ops.REDUCE, Ops.DEFINE_REG) for node in UOp.sink(*kernel.effects).toposort())


def expression_of(node: UOp, index: Index, instance: Instance) -> tuple[UOp, list[Read]]:
    """One element of an output, or all that a worker does if it scatters."""
    kernel: Handwritten = node.arg.kernel
    if (placement := kernel.outputs[node.arg.output].placement) is None:
        return instance.of(UOp.sink(*kernel.effects))
    value, reads = instance.of(placement.value)
    return within(index, placement.spans).where(value, 0), reads
