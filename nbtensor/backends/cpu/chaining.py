"""Several executables as one, so that the passes of a loop are one job for the pool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import zip_longest

from nbtensor.backends.cpu.executable import CpuBinary, CpuExecutable
from nbtensor.ir import Ops, UOp
from nbtensor.schedule.plan import Launch, Plan


@lru_cache(64)
def chained(links: Sequence[tuple[CpuExecutable, Sequence[int]]]) -> CpuExecutable:
    """Each comes with the new slot of each of its buffers. Their scalars follow one another."""
    slots = 1 + max(max(places) for _, places in links)
    sizes = [*map(max, zip_longest(*(each.plan.temporaries for each, _ in links), fillvalue=0))]
    launches, binaries, buffers, variables = list[Launch](), list[CpuBinary](), dict[int, UOp](), list[UOp]()
    for executable, places in links:
        plan, first = executable.plan, len(variables)
        moved = [*places, *range(slots, slots + len(sizes))].__getitem__
        for each in plan.launches:
            reads, writes = frozenset(map(moved, each.reads)), frozenset(map(moved, each.writes))
            arguments = tuple(map(moved, each.buffers)), tuple(first + slot for slot in each.scalars)
            launches.append(replace(each, buffers=arguments[0], scalars=arguments[1], reads=reads, writes=writes))
        binaries += executable.binaries
        for node in plan.graph.toposort():
            if node.op is Ops.BUFFER:
                buffers[moved(node.slot)] = UOp.buffer(moved(node.slot), node.size, node.dtype)
            elif node.op is Ops.DEFINE_VAR:
                variables.append(UOp.variable(first + node.slot, node.dtype))
    operands = UOp.sink(*buffers.values(), *variables)  # all that an executable needs of a graph
    return CpuExecutable(Plan(operands, tuple(launches), slots, tuple(sizes)), binaries)
