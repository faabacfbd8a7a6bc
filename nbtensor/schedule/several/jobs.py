"""Cut a sharded graph at its transfers.

In: a graph of MULTIs. Out: stages of jobs, each an ordinary tensor graph for one device. The jobs of a stage run at the
same time, and what passes between stages waits in the host's memory.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from nbtensor.ir import Ops, UOp
from nbtensor.ir.args import Shape
from nbtensor.ir.rewrite import rebuild, rewrite, rule
from nbtensor.ir.trace import inherit
from nbtensor.schedule.several.pieces import Cut
from nbtensor.schedule.several.sharding import FOLDS, FREE, most_to_exchange


class Region(NamedTuple):
    """A slice of an array in the host's memory."""

    slot: int
    shape: Shape
    cut: Cut


@dataclass(eq=False)
class Job:
    device: int
    loads: dict[UOp, Region] = field(default_factory=dict)
    stores: dict[Region, UOp] = field(default_factory=dict)

    def graph(self) -> UOp:
        """Its buffers are what it loads, and then what it stores."""
        inputs = {node: UOp.buffer(n, node.size, node.dtype).reshape(node.shape) for n, node in enumerate(self.loads)}
        values = enumerate(self.stores.values(), len(inputs))
        stores = UOp.sink(*(UOp.buffer(slot, value.size, value.dtype).store(value) for slot, value in values))

        def build(node: UOp, src: list[UOp]) -> UOp:
            src = [inputs.get(source, source) for source in src]
            return src[0].reshape(node.shape) if node.op is Ops.RESHAPE else node.with_src(src)

        return rebuild(stores, build, lambda node: node not in inputs)


@rule(Ops.ALLREDUCE)
def fold_copies(node: UOp) -> UOp:
    """Every device folds all the pieces in the same order, and so gets the same bits."""
    stack, device = node.src
    pieces = (UOp(Ops.MSELECT, node.dtype, [stack], number) for number in range(len(stack.src)))
    copies = (UOp(Ops.COPY, node.dtype, (piece, device)) for piece in pieces)
    return reduce(lambda total, copy: inherit(total.alu(node.arg, copy), node), copies)


def _with_own_pieces(node: UOp, src: list[UOp]) -> UOp:
    """A piece that stays on its device is used where it is."""
    if node.op is not Ops.COPY:
        src = [source.src[0].src[source.arg] if source.op is Ops.MSELECT else source for source in src]
    return node.with_src(src)


class Stages:
    """Arrays in the host's memory have the graph's slots, and `temporaries` are numbered on from those."""

    def __init__(self, sharded: UOp) -> None:
        graph = rebuild(rewrite(sharded, [fold_copies]), _with_own_pieces)
        order = graph.toposort()
        self.slots = 1 + max(node.slot for node in order if node.op is Ops.BUFFER)
        self.temporaries: list[UOp] = []  # a node of the size and the type of each
        self.overwrites: dict[int, int] = {}  # inputs that are replaced, once every job has read them, by a temporary
        self._jobs: dict[tuple[int, int], Job] = {}
        self._stage: dict[UOp, int] = {}
        self._is_costly: dict[UOp, bool] = {}
        copied = (_copied_by(node) for node in order if node.op is Ops.COPY)
        self._slot_of = {node: node.slot for node in copied if node.op is Ops.BUFFER}
        for node in order:
            waits = node.op is Ops.COPY and _copied_by(node).op is not Ops.BUFFER
            self._stage[node] = max((self._stage[source] for source in node.src), default=0) + waits
            self._is_costly[node] = waits or node.op in FOLDS or any(self._is_costly[source] for source in node.src)
        for buffer, value in (store.src for store in graph.src):
            if buffer in self._slot_of:
                self.overwrites[buffer.slot] = self._placed(value)
            else:
                self._place(value, buffer.slot)
        self._regions = {node: self._region_of(node) for node in order if node.op is Ops.COPY}
        self._most_to_keep = most_to_exchange(graph)
        self._computed_by: dict[tuple[UOp, int], Job] = {}
        stages: defaultdict[int, list[Job]] = defaultdict(list)
        for (stage, _), job in sorted(self._jobs.items()):
            self._find_loads(job)
            stages[stage].append(job)
        self.stages = list(stages.values())

    def _temporary(self, like: UOp) -> int:
        self.temporaries.append(like)
        return self.slots + len(self.temporaries) - 1

    def _placed(self, value: UOp) -> int:
        if value not in self._slot_of:
            self._place(value, self._temporary(value))
        return self._slot_of[value]

    def _place(self, value: UOp, slot: int) -> None:
        """Has each device store its piece of a MULTI, or one device its MSELECT."""
        self._slot_of[value], begin = slot, 0
        for device, piece in enumerate(value.src[0].src):
            if value.op is Ops.MULTI or device == value.arg:
                axis = value.arg if value.op is Ops.MULTI else 0
                cut = Cut(axis, begin, begin := begin + (piece.shape[axis] if piece.shape else 1))
                job = self._jobs.setdefault((self._stage[piece], device), Job(device))
                job.stores[Region(slot, value.shape, cut)] = piece

    def _region_of(self, copy: UOp) -> Region:
        whole, part = _copied_by(copy), copy.src[0]
        spans = enumerate(part.arg if part.op is Ops.SHRINK else ())
        cuts = (Cut(axis, *span) for axis, span in spans if span != (0, whole.shape[axis]))
        return Region(self._placed(whole), whole.shape, next(cuts, Cut.whole(whole)))

    def _find_loads(self, job: Job) -> None:
        """What cost an earlier job of the device a fold or a wait is kept for this one, and not computed again."""

        def is_computed(node: UOp) -> bool:
            earlier = self._computed_by.get((node, job.device))
            if node.op is Ops.COPY:
                job.loads[node] = self._regions[node]
            elif earlier and self._is_costly[node] and node.op not in FREE and node.size <= self._most_to_keep:
                region = next((region for region, value in earlier.stores.items() if value is node), None)
                job.loads[node] = region = region or Region(self._temporary(node), node.shape, Cut.whole(node))
                earlier.stores[region] = node
            return node not in job.loads

        for node in UOp.sink(*job.stores.values()).toposort(is_computed):
            self._computed_by.setdefault((node, job.device), job)


def _copied_by(copy: UOp) -> UOp:
    return copy.src[0].src[0] if copy.src[0].op is Ops.SHRINK else copy.src[0]
