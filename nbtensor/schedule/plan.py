"""What is to be run: kernels in the order in which they run, and the memory that they need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from nbtensor.ir import UOp


@dataclass(frozen=True, eq=False)
class Launch:
    """One run of one kernel. Launches that do the same work on other buffers have the same `body`."""

    body: UOp  # a SINK of loops, in which DEFINE_GLOBAL n is `buffers[n]` and DEFINE_VAR n is `scalars[n]`
    buffers: tuple[int, ...]  # the graph's slots; temporaries are numbered on from `Plan.slots`
    scalars: tuple[int, ...]
    constants: tuple[int, ...]  # the values of the variables that follow `scalars`
    reads: frozenset[int]
    writes: frozenset[int]
    nodes: tuple[UOp, ...]  # the tensor nodes that it computes
    stored: tuple[UOp, ...]  # those of them that reach memory
    origins: Mapping[UOp, UOp]  # for nodes of the body, the tensor node that each came from
    reason: str  # why the kernel ends where it does


@dataclass(frozen=True, eq=False)
class Plan:
    graph: UOp
    launches: tuple[Launch, ...]
    slots: int  # one more than the graph's highest buffer slot
    temporaries: tuple[int, ...]  # the bytes of each; one may hold several values in turn
    stands_for: Mapping[UOp, UOp] = field(default_factory=dict)  # if `graph` is sharded, whose piece each node is
