"""Turns the values to store into a tensor graph whose slots are numbered by first use.

Recording numbers its slots too, but counts inputs and numbers that only dead temporaries used.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from nbtensor.capture.arrays.layout import stored
from nbtensor.capture.arrays.memory import Array, Memory
from nbtensor.capture.batch import Batch
from nbtensor.ir import Ops, UOp
from nbtensor.ir.verify import Stage, checked
from nbtensor.table.value import Value
from nbtensor.table.windows import memory_order

Store = tuple[Value, int | None]  # a packed array's value, and the slot that it overwrites if any
History = Sequence[tuple[Value, Hashable]]  # the values that were recorded, in order, and where
AsRun = Callable[[tuple[Value, ...]], tuple[Value, ...]]  # from those to the form that they have in the stores

_PYTHON_TYPES: dict[str, Callable[[Any], Any]] = {"b": bool, "i": int, "u": int, "f": float}


class Numbered(NamedTuple):
    graph: UOp
    buffers: tuple[int, ...]  # for each slot, the recorded slot; or ~n, for the array of store n
    variables: tuple[tuple[int, Callable[[Any], Any]], ...]
    fresh: frozenset[int]
    renamed: Mapping[UOp, UOp]


def batch_of(
    memory: Memory, stores: tuple[Store, ...], targets: Sequence[Array], history: History, as_run: AsRun = tuple
) -> Batch:
    found = numbered(stores, memory.aliases)
    arrays, originals = [], []
    for slot in found.buffers:
        originals.append(memory.spans[slot].array if slot >= 0 else targets[~slot])
        arrays.append(memory.spans[slot].flat() if slot >= 0 else flat(targets[~slot]))
    numbers = [memory.numbers[slot] for slot, _ in found.variables]
    scalars = [convert(memory.numbers[slot]) for slot, convert in found.variables]
    places = partial(places_of, found, history, len(history), as_run)
    return Batch(found.graph, arrays, scalars, originals, found.fresh, places, numbers)


def flat(packed: Array) -> Array:
    if not packed.flags.c_contiguous:
        packed = packed.transpose(memory_order(packed.strides))
    return packed.reshape(-1).view(packed.real.dtype) if packed.dtype.kind == "c" else packed


@lru_cache(256)
def numbered(stores: tuple[Store, ...], aliases: tuple[tuple[int, int, int, int], ...]) -> Numbered:
    buffers: dict[int, int] = {}
    variables: list[tuple[int, Callable[[Any], Any]]] = []
    renamed: dict[UOp, UOp] = {}
    inside = {slot: place for slot, *place in aliases}

    def buffer(recorded: int, size: int, like: UOp) -> UOp:
        return UOp.buffer(buffers.setdefault(recorded, len(buffers)), size, like.dtype)

    roots = [stored(value) for value, _ in stores]
    for node in UOp.sink(*roots).toposort(lambda node: node.dtype.kind != "V")[:-1]:
        if node.op is Ops.BUFFER:
            slot, size, start = inside.get(node.slot, (node.slot, node.size, 0))
            renamed[node] = buffer(slot, size, node).shrink([(start, start + node.size)])
        elif node.op is Ops.DEFINE_VAR:
            renamed[node] = UOp.variable(len(variables), node.dtype)
            variables.append((node.slot, _PYTHON_TYPES[node.dtype.kind]))
        else:
            renamed[node] = node.with_src(renamed[source] for source in node.src)
    effects = [
        buffer(~number if slot is None else slot, root.size, root).store(renamed[root])
        for number, (root, (_, slot)) in enumerate(zip(roots, stores, strict=True))
    ]
    fresh = frozenset(slot for recorded, slot in buffers.items() if recorded < 0)
    return Numbered(checked(UOp.sink(*effects), Stage.TENSOR), tuple(buffers), tuple(variables), fresh, renamed)


def places_of(numbered: Numbered, history: History, count: int, as_run: AsRun) -> dict[UOp, Hashable]:
    """Each node belongs to the first operation that needed it; one added by the flush, to its source's. In order."""
    recorded: dict[UOp, Hashable] = {}
    for value, (_, place) in zip(as_run(tuple(value for value, _ in history[:count])), history, strict=False):
        for node in UOp.sink(*value.parts).toposort(lambda node: node not in recorded):
            recorded[node] = place
    places = {numbered.renamed[old]: place for old, place in recorded.items() if old in numbered.renamed}
    for node in numbered.graph.toposort()[:-1]:
        if node not in places and (known := [source for source in node.src if source in places]):
            places[node] = places[known[-1]]
    return places
