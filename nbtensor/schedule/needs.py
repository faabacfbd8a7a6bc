"""The elements of a node that kernels are waiting for, and the loops in which each is wanted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from nbtensor.ir import UOp
from nbtensor.schedule.components import written_out
from nbtensor.schedule.costs import SHORT_AXIS, passes
from nbtensor.schedule.indexing import Index
from nbtensor.schedule.kernel import Kernel, Loops, without


class Scope(NamedTuple):
    """The loops that are open where an element is needed."""

    loops: Loops
    in_reduction: bool = False

    def around(self, index: Index) -> Loops:
        """Those that it cannot be hoisted out of."""
        loops, needed = self.loops, _loops_in(index)
        while loops and loops[-1] not in needed:
            loops = loops[:-1]
        return loops

    def with_loops_of(self, index: Index) -> Scope:
        """Inside those loops of a hand-written kernel that the index depends on."""
        own = _loops_in(index).difference(self.loops)
        inner = sorted(own, key=lambda counter: (len(counter.arg.name), counter.arg.name))
        return Scope((*self.loops, *inner), self.in_reduction or bool(inner))

    def evaluations(self, index: Index) -> int:
        needed = _loops_in(index)
        return passes(loop for loop in self.around(index) if loop in needed or loop.extent > SHORT_AXIS)


Needs = dict[tuple[Kernel, Index], dict[Scope, None]]


def write_out(kernel: Kernel, counter: UOp, waiting: Iterable[Needs]) -> None:
    """Takes a loop out of the kernel, which then needs the element of each pass."""
    kernel.write_out(counter)
    for needs in waiting:
        for key in [key for key in needs if key[0] is kernel]:
            scopes = {scope._replace(loops=without(scope.loops, counter)): None for scope in needs.pop(key)}
            for index in written_out(key[1], counter):
                needs.setdefault((kernel, index), {}).update(scopes)


def _loops_in(index: Index) -> frozenset[UOp]:
    return frozenset().union(*[at.ranges for at in index])
