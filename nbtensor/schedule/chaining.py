"""Several plans as one, so that the passes of a loop are a single job for a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from nbtensor.ir import Ops, UOp
from nbtensor.schedule.plan import Launch, Plan


def chained(links: Sequence[tuple[Plan, Sequence[int]]]) -> Plan:
    """Each comes with the new slot of each of its buffers. They share temporaries, and their scalars follow in turn."""
    slots = 1 + max(max(places) for _, places in links)
    sizes = [*map(max, zip_longest(*(plan.temporaries for plan, _ in links), fillvalue=0))]
    launches, buffers, variables = list[Launch](), dict[int, UOp](), list[UOp]()
    for plan, places in links:
        moved, first = [*places, *range(slots, slots + len(sizes))].__getitem__, len(variables)
        for each in plan.launches:
            own = replace(each, buffers=tuple(map(moved, each.buffers)), scalars=tuple(first + n for n in each.scalars))
            launches.append(
                replace(own, reads=frozenset(map(moved, own.reads)), writes=frozenset(map(moved, own.writes)))
            )
        for node in plan.graph.toposort():
            if node.op is Ops.BUFFER:
                buffers[moved(node.slot)] = UOp.buffer(moved(node.slot), node.size, node.dtype)
            elif node.op is Ops.DEFINE_VAR:
                variables.append(UOp.variable(first + node.slot, node.dtype))
    operands = UOp.sink(*buffers.values(), *variables)  # all that an executable needs of a graph
    return Plan(operands, tuple(launches), slots, tuple(sizes))
