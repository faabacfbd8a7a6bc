"""The nodes that the tape adds to a graph, and the graph as it is run. Each is remembered, as recipes are."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nbtensor.capture.arrays.layout import REMEMBERED
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.args import Shape
from nbtensor.table.value import Value

_FEW_KNOWN = 64

value_of_node = lru_cache(REMEMBERED)(Value)


class Routine(NamedTuple):
    """Work that a library does on filled arrays. The tape runs it once for each set of operands.

    `compute(*arrays, *settings)` gives a tuple of arrays. `pullback(number, cotangent, *operands, *settings)` gives the
    cotangents of the leading operands from that of one result, as values that can be differentiated again.
    """

    compute: Callable[..., Sequence[Any]]
    pullback: Callable[..., Sequence[Value]] | None = None
    settings: tuple[Hashable, ...] = ()


class Outcome(NamedTuple):
    """The argument of a node that is one result of a routine. Its sources are a blank and then the operands."""

    routine: Routine
    number: int


class Ruled(NamedTuple):
    """The argument of a node whose gradient the user gives. Its sources are its value and then the operands."""

    call: int
    number: int


def outcome(routine: Routine, number: int, shape: Shape, dtype: Any, operands: Sequence[UOp]) -> UOp:
    blank = UOp.const(0, dtypes.of(dtype)).expand(shape)
    return UOp(Ops.NOOP, blank.dtype, (blank, *operands), Outcome(routine, number))


@lru_cache(128)
def routines_behind(values: tuple[Value, ...]) -> list[UOp]:
    """Each comes after those that it reads."""
    nodes = UOp.sink(*(part for value in values for part in value.parts)).toposort()
    return [node for node in nodes if type(node.arg) is Outcome]


@lru_cache(REMEMBERED)
def ruled(value: Value, operands: tuple[UOp, ...], rule: Ruled) -> Value:
    return Value(UOp(Ops.NOOP, value.node.dtype, (value.node, *operands), rule))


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
    return _rebuilt(values, known) if len(known) > _FEW_KNOWN else _remembered(values, tuple(known.items()))


@lru_cache(128)
def _remembered(values: tuple[Value, ...], known: tuple[tuple[UOp, UOp], ...]) -> tuple[Value, ...]:
    return _rebuilt(values, dict(known))


def _rebuilt(values: tuple[Value, ...], known: Mapping[UOp, UOp]) -> tuple[Value, ...]:
    new = dict(known)
    for node in UOp.sink(*(part for value in values for part in value.parts)).toposort(lambda node: node not in known):
        assert type(node.arg) is not Outcome, "a routine has not been run"
        sources = [new[source] for source in node.src]
        new[node] = sources[0] if node.op is Ops.NOOP else node.with_src(sources)
    return tuple(Value(*(new[part] for part in value.parts), strides=value.strides) for value in values)
