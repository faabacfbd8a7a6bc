"""Give each stored array a buffer, reusing those whose contents are no longer needed.

In: kernels in order. Out: the same kernels with a slot for every array, and copies where one could not be put in place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbtensor.ir import Ops, UOp
from nbtensor.ir.handwritten import scatters
from nbtensor.schedule.kernel import Array, Element, Kernel, Write, loops_of
from nbtensor.schedule.updates import misses

FARTHEST_READER = 64  # kernels; a version that is needed for longer is copied, which keeps planning quick


class Placed(NamedTuple):
    """A kernel, with the slots of the arrays that it loads and of those that it writes."""

    kernel: Kernel
    sources: dict[UOp, int]
    targets: dict[UOp, int]


class Allocation:
    def __init__(self, kernels: Sequence[Kernel], slots: int) -> None:
        self.kernels, self.slots = kernels, slots
        self.temporaries: list[int] = []
        self.arrays = {write.array.node: write.array for kernel in kernels for write in kernel.writes}
        self.results = [array for array in self.arrays.values() if array.home is not None]
        self.last_use = {node: time for time, kernel in enumerate(kernels) for node in _inputs(kernel)}
        self.slot_of = {node: node.slot for node in self.last_use if node.op is Ops.BUFFER}
        self.holders = {slot: [node] for node, slot in self.slot_of.items()}  # versions that differ in their windows
        self.last_use |= {array.node: len(kernels) for array in self.results}
        self.homes = {array.node: array.home for array in self.results}
        for write in (write for kernel in reversed(kernels) for write in kernel.writes):
            if write.old is not None:  # an array's older versions are best made where it has to end up
                self.homes.setdefault(write.old, self.homes.get(write.array.node))
        self.placed = [each for time, kernel in enumerate(kernels) for each in self._place(kernel, time)]
        for array in self.results:
            if array.home is not None and self.slot_of[array.node] != array.home:
                reason = "its old contents were still needed when the new ones were computed"
                self.placed.append(self._copy(array, array.home, reason))

    def _place(self, kernel: Kernel, time: int) -> Iterator[Placed]:
        sources = {element.node: self.slot_of[element.node] for element in kernel.loaded}
        targets: dict[UOp, int] = {}
        for write in kernel.writes:
            node, old = write.array.node, write.old
            home = self.homes.get(node)
            slots = [*([] if home is None else [home]), *self._temporaries_for(node)]
            if old is None:
                slot = next((slot for slot in slots if self._may_overwrite(slot, kernel, write, time)), None)
            elif self._may_update(old, slots, kernel, write, time):
                slot = self.slot_of[old]
            else:
                slot = next((slot for slot in slots if not self._live(slot, time)), None)
            slot = self._allocate(node) if slot is None else slot
            if old is not None and slot != self.slot_of[old]:
                original = self.arrays.get(old) or Array.row_major(old)
                yield self._copy(original, slot, "the old version is still needed after a part is overwritten")
            if scatters(node) and not node.arg.kernel.outputs[node.arg.output].is_covered:
                yield _zeros(node, slot)
            older = self._live(slot, time + 1) if old is not None else []
            targets[node], self.slot_of[node], self.holders[slot] = slot, slot, [*older, node]
        yield Placed(kernel, sources, targets)

    def _temporaries_for(self, node: UOp) -> list[int]:
        needed = node.size * node.dtype.itemsize
        fitting = [(size, slot) for slot, size in enumerate(self.temporaries, self.slots) if size >= needed]
        return [slot for _, slot in sorted(fitting)]

    def _allocate(self, node: UOp) -> int:
        self.temporaries.append(node.size * node.dtype.itemsize)
        return self.slots + len(self.temporaries) - 1

    def _live(self, slot: int, time: int) -> list[UOp]:
        """What the slot holds that is needed at that time, or later."""
        return [node for node in self.holders.get(slot, ()) if self.last_use.get(node, time) >= time]

    def _may_update(self, old: UOp, slots: list[int], kernel: Kernel, write: Write, time: int) -> bool:
        """Whether all that is still to be read of the slot lies outside the window, or is replaced as it is read."""
        if old in self.arrays and list(self.arrays[old].order) != sorted(self.arrays[old].order):
            return False
        for held in self._live(self.slot_of[old], time):
            last = self.last_use.get(held, len(self.kernels))
            if last == len(self.kernels) or last - time > FARTHEST_READER:
                return False
            for reader in self.kernels[time : last + 1]:
                replaced = write.places if reader is kernel and write.loops == kernel.loops else ()
                offsets = _offsets(reader, held).difference(replaced)
                is_kept = all(misses(window, offset) for offset in offsets for window in write.windows)
                if not is_kept or any(other.old is held for other in reader.writes if other is not write):
                    return False
        return self.slot_of[old] in slots

    def _may_overwrite(self, slot: int, kernel: Kernel, write: Write, time: int) -> bool:
        """Whether the slot's contents are dead, or each element is last read just before it is replaced."""
        node = write.array.node
        return not self._live(slot, time + 1) and all(
            (held.dtype, held.size, write.loops) == (node.dtype, node.size, kernel.loops)
            and held not in kernel.updated
            and _offsets(kernel, held) <= write.places.keys()
            for held in self._live(slot, time)
        )

    def _copy(self, array: Array, slot: int, reason: str) -> Placed:
        """Into row-major order, unless the array is on its way home."""
        kernel, node = Kernel(-1), array.node
        target = array if slot == array.home else Array.row_major(node)
        counters = kernel.counters_for(target.memory_shape)
        element = Element(node, target.index(counters))
        kernel.loops, kernel.loaded[element] = loops_of(counters), array
        kernel.writes.append(Write(target, {target.offset(element.at): element}, kernel.loops, reason))
        return Placed(kernel, {node: self.slot_of[node]}, {node: slot})


def _zeros(node: UOp, slot: int) -> Placed:
    kernel, zero = Kernel(-1), Element(node.like(0), ())
    array = Array.row_major(zero.node.expand(node.shape))
    index = kernel.counters_for(node.shape)
    kernel.loops, kernel.computed[zero] = loops_of(index), []
    reason = "the elements that a hand-written kernel leaves unwritten are zero"
    kernel.writes.append(Write(array, {array.offset(index): zero}, kernel.loops, reason))
    return Placed(kernel, {}, {array.node: slot})


def _inputs(kernel: Kernel) -> list[UOp]:
    return [*(element.node for element in kernel.loaded), *kernel.updated]


def _offsets(kernel: Kernel, node: UOp) -> set[UOp]:
    return {array.offset(element.at) for element, array in kernel.loaded.items() if element.node is node}
