"""Refuses a store through which two workers would give one element different values, where its indices show that.

The arithmetic on counters is worked out for the first few thousand workers. `--check` finds what depends on data.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nbtensor.ir import Ops, UOp
from nbtensor.ir.evaluate import Array, compute
from nbtensor.ir.handwritten import RACE_ADVICE
from nbtensor.ir.ops import POINTWISE
from nbtensor.schedule.indexing import Index

MOST_TRIED = 4096


def refuse_race(what: str, position: Index, loops: Index, at: Index, gate: UOp, value: UOp) -> None:
    """`loops` are the counters of the worker's own loops around the store."""
    varied = [each for each in position if each.op is Ops.RANGE]
    if not varied:
        return
    varied += (each for each in loops if any(each in index.ranges for index in at))
    lengths = [min(each.extent, max(round(MOST_TRIED ** (1 / len(varied))), 2)) for each in varied]
    if np.prod(lengths, dtype=float) > 4 * MOST_TRIED:
        return
    known = _Sample(dict(zip(varied, np.indices(lengths).reshape(len(varied), -1), strict=True)))
    conditions = [*_conjuncts(gate), *(each < each.src[0] for each in loops)]
    is_written = np.logical_and.reduce(
        [known.zero == 0, *(each for each in map(known.of, conditions) if each is not None)]
    )
    # What depends on data is the same for two workers if all the counters that it rests on are.
    unknown = [node for node in (*at, *conditions) if known.of(node) is None]
    alike = [*at, *(each for each in varied if any(each in node.ranges for node in unknown))]
    elements = known.rows(alike)[is_written].tolist()
    workers, sources = known.rows(position)[is_written].tolist(), known.rows(known.behind(value))[is_written].tolist()
    first: dict[Any, tuple[Any, Any]] = {}
    for element, worker, source in zip(map(tuple, elements), workers, sources, strict=True):
        other, others_source = first.setdefault(element, (worker, source))
        if other != worker and others_source != source:
            raise ValueError(f"{what}: the workers at {other} and {worker} both write one element. {RACE_ADVICE}")


def _conjuncts(gate: UOp) -> Iterator[UOp]:
    for node in UOp.sink(gate).toposort(lambda node: node.op in (Ops.SINK, Ops.AND)):
        yield from (source for source in node.src if source.op is not Ops.AND)


class _Sample:
    """The values of the nodes that depend on counters alone. A counter that is not varied is at its first pass."""

    def __init__(self, counters: dict[UOp, Array]) -> None:
        self.values: dict[UOp, Array | None] = dict(counters)
        self.zero = 0 * next(iter(counters.values()))

    def of(self, root: UOp) -> Array | None:
        for node in root.toposort(lambda node: node not in self.values) if root not in self.values else ():
            sources = [self.values[source] for source in node.src]
            self.values[node] = self.zero if node.op is Ops.RANGE else None
            if (node.op in POINTWISE or node.op is Ops.CONST) and all(source is not None for source in sources):
                with np.errstate(all="ignore"):
                    value = np.asarray(compute(node, *sources), node.dtype.numpy)  # type: ignore[arg-type]
                self.values[node] = np.broadcast_to(value, self.zero.shape)
        return self.values[root]

    def behind(self, root: UOp) -> list[UOp]:
        """The known nodes that decide its value, given the data. A register names its worker only to be its own."""
        rest = UOp.sink(root).toposort(lambda node: node.op is not Ops.DEFINE_REG and self.of(node) is None)
        sources = [source for node in rest for source in node.src]
        return [*sources, *(each.src[0] for each in sources if each.op is Ops.RANGE)]

    def rows(self, nodes: Any) -> Array:
        """For each worker and pass, the bits of those that are known."""
        columns = [each for each in map(self.of, nodes) if each is not None] or [self.zero]
        return np.stack([each.view(f"i{each.itemsize}").astype(np.int64) for each in columns], axis=1)
