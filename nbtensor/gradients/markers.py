"""The nodes that the tape adds to a graph, and the graph as it is run. Each is remembered, as recipes are."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from nbtensor.capture.arrays.layout import REMEMBERED
from nbtensor.ir import Ops, UOp
from nbtensor.table.value import Value


@lru_cache(REMEMBERED)
def marked(value: Value, serial: int) -> Value:
    """The same value under a node of its own, so that an equal array elsewhere is not taken for the argument."""
    return Value(UOp(Ops.NOOP, value.node.dtype, (value.node,), serial))


@lru_cache(REMEMBERED)
def stored_both_ways(value: Value) -> Value:
    """Fusion stops here, in the function and in its gradient."""
    parts = (UOp(Ops.CONTIGUOUS_BACKWARD, part.dtype, (part.contiguous(),)) for part in value.parts)
    return Value(*parts, strides=value.strides)


@lru_cache(REMEMBERED)
def detached(value: Value) -> Value:
    return value.map(lambda part: UOp(Ops.DETACH, part.dtype, (part,)))


def runnable(values: tuple[Value, ...], known: Mapping[UOp, UOp]) -> tuple[Value, ...]:
    """The values without their marks, and loading each known node from the buffer that it was computed into."""
    return _rebuilt(values, known) if known else _unmarked(values)


@lru_cache(64)
def _unmarked(values: tuple[Value, ...]) -> tuple[Value, ...]:
    return _rebuilt(values, {})


def _rebuilt(values: tuple[Value, ...], known: Mapping[UOp, UOp]) -> tuple[Value, ...]:
    new = dict(known)
    for node in UOp.sink(*(part for value in values for part in value.parts)).toposort(lambda node: node not in known):
        sources = [new[source] for source in node.src]
        new[node] = sources[0] if node.op is Ops.NOOP else node.with_src(sources)
    return tuple(Value(*(new[part] for part in value.parts), strides=value.strides) for value in values)
