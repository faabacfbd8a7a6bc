"""Questions about a kernel's loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property

from nbtensor.codegen.program import ScheduleError
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import LENGTH, LOOSE, InOrder
from nbtensor.ir.dtypes import Space
from nbtensor.ir.rewrite import rebuild

CLOSERS = (Ops.END, Ops.REDUCE)
FLATTENED = (AxisKind.UNROLL, AxisKind.UPCAST)  # kinds that leave no loop in the code

_SUMS = (Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG)
ON_LENGTHS: dict[object, str] = {  # the arithmetic that a launch can do, as Python writes it
    Ops.ADD: "({} + {})",
    Ops.SUB: "({} - {})",
    Ops.MUL: "({} * {})",
    Ops.NEG: "(-{})",
    Ops.IDIV: "({} // {})",
    Ops.MAX: "max({}, {})",
    "minimum": "min({}, {})",
}


class Nest:
    """One kernel body, with what has been asked about it so far."""

    def __init__(self, body: UOp) -> None:
        self.body = body
        self.nodes = body.toposort()

    def having(self, *ops: Ops) -> list[UOp]:
        return [node for node in self.nodes if node.op in ops]

    @cached_property
    def regions(self) -> dict[frozenset[UOp], list[UOp]]:
        """The nodes, by the loops in each pass of which they do something."""
        regions: dict[frozenset[UOp], list[UOp]] = {}
        for node in self.nodes:
            regions.setdefault(spanned(node), []).append(node)
        return regions

    @cached_property
    def counters(self) -> list[UOp]:
        """Outer loops come before those inside them."""
        return list(dict.fromkeys((*self.outputs, *self.folded)))

    @cached_property
    def outputs(self) -> list[UOp]:
        """The loops around the stores to buffers, outermost first."""
        chains = sorted((chain(effect)[0] for effect in self.body.src), key=len, reverse=True)
        return list(dict.fromkeys(counter for loops in chains for counter in loops))

    @cached_property
    def folded(self) -> list[UOp]:
        return list(dict.fromkeys(node.src[1] for node in reversed(self.having(Ops.REDUCE))))

    @cached_property
    def scanned(self) -> set[UOp]:
        """The loops in which each pass needs the one before it."""
        return {source for node in self.having(Ops.SCAN, Ops.AFTER) for source in node.src if source.op is Ops.RANGE}

    @cached_property
    def in_order(self) -> dict[UOp, int]:
        """The loops of short sums. Each keeps NumPy's order if it is left whole, or is given so many lanes."""
        ways: dict[UOp, int] = {}
        for node in self.having(Ops.REDUCE):
            if isinstance(node.tag, InOrder):
                ways[node.src[1]] = node.tag.ways if ways.get(node.src[1]) in (None, node.tag.ways) else 1
        return ways

    @cached_property
    def loads(self) -> list[UOp]:
        return [node for node in self.having(Ops.LOAD) if node.src[0].pointer.space is Space.GLOBAL]

    @cached_property
    def stores(self) -> list[UOp]:
        return [node for node in self.having(Ops.STORE) if node.src[0].pointer.space is Space.GLOBAL]

    @cached_property
    def in_place(self) -> bool:
        """Whether running a pass twice would do harm, because the kernel reads what it writes."""
        stored = set(map(memory_of, self.stores))
        loads = [load for load in self.loads if memory_of(load) in stored]
        return any(_may_meet(load, store) for load in loads for store in self.stores)

    def named(self, name: str) -> UOp:
        for counter in self.counters:
            if counter.arg.name == name:
                return counter
        names = ", ".join(counter.arg.name for counter in self.counters if counter.arg.kind is AxisKind.LOOP)
        raise ScheduleError(f"there is no loop {name!r}; " + (f"the loops are {names}" if names else "none is left"))

    def unused_name(self, counter: UOp) -> str:
        """Such as `j1`, for a piece of `j`."""
        names, stem = {each.arg.name for each in self.counters}, counter.arg.name.rstrip("0123456789")
        return next(name for number in range(1, len(names) + 2) if (name := f"{stem}{number}") not in names)


def chain(closer: UOp) -> tuple[list[UOp], UOp]:
    """The counters of loops that hold nothing but one another, outermost first, and what is inside them."""
    counters, inside = [], closer
    while inside.op in CLOSERS and (inside.op, inside.arg, inside.tag) == (closer.op, closer.arg, closer.tag):
        counters.append(inside.src[1])
        inside = inside.src[0]
    return counters, inside


def close(like: UOp, inside: UOp, *counters: UOp) -> UOp:
    """Loops of the same sort as `like`, outermost first."""
    for counter in reversed(counters):
        inside = like.with_src((inside, counter))
    return inside


def ungrouped(effect: UOp) -> Iterator[UOp]:
    if effect.op is Ops.GROUP:
        for member in effect.src:
            yield from ungrouped(member)
    else:
        yield effect


def with_chains_ordered(body: UOp, order: Callable[[UOp, list[UOp]], list[UOp]]) -> UOp:
    """`order` gets the outermost node of each chain of loops, and its counters."""

    def build(node: UOp, src: list[UOp]) -> UOp:
        node = node.with_src(src)
        if node.op not in CLOSERS:
            return node
        counters, inside = chain(node)
        return close(node, inside, *order(node, counters))

    return rebuild(body, build)


def memory_of(access: UOp) -> UOp:
    """The DEFINE_GLOBAL, DEFINE_LOCAL or DEFINE_REG that a load or a store reaches."""
    while access.op in (Ops.LOAD, Ops.STORE, Ops.INDEX, Ops.AFTER):
        access = access.src[0]
    return access


def bytes_in(memory: UOp) -> int:
    return memory.pointer.size * memory.pointer.element.itemsize


def size_of(memory: UOp) -> UOp:
    """In elements. The type of a buffer whose length is open holds only a bound."""
    return memory.src[0] if memory.op is Ops.DEFINE_GLOBAL and memory.src else UOp.const(memory.pointer.size)


def offset_of(address: UOp) -> Affine:
    """The offset of an INDEX, less any clamp that is there only for safety."""
    offset = address.src[1]
    while address.tag == LOOSE and offset.op in (Ops.MAX, Ops.MATH) and is_known_at_launch(offset.src[1]):
        offset = offset.src[0]
    return Affine.of(offset)


def _may_meet(load: UOp, store: UOp) -> bool:
    """They do not if they keep to different columns of one array."""
    if memory_of(load) is not memory_of(store):
        return False
    read, written = Affine.of(load.src[0].src[1]), Affine.of(store.src[0].src[1])
    row = math.gcd(*read.terms.values(), *written.terms.values())
    return not row or (read.constant - written.constant) % row == 0


def stride_of(access: UOp, counter: UOp) -> int | None:
    """How far a load or a store moves with each pass of a loop, or None if that varies."""
    return offset_of(access.src[0]).stride(counter)


def pace_of(access: UOp, counter: UOp) -> int:
    """How far an access moves in most passes of a loop, whose last block may step back. Zero if it has no such pace."""
    terms = offset_of(access.src[0]).terms.items()
    unclamped = Affine.sum((term.src[0] if term.arg == "minimum" else term, factor) for term, factor in terms)
    return abs(unclamped.stride(counter) or 0)


def spanned(node: UOp) -> frozenset[UOp]:
    """The loops in each pass of which the node does something."""
    return node.ranges | {node.src[1]} if node.op is Ops.REDUCE else node.ranges


def is_static(counter: UOp) -> bool:
    return counter.src[0].op is Ops.CONST


def is_multiple(counter: UOp, size: int) -> bool:
    """Whether its passes always make whole blocks of that size."""
    length = Affine.of(counter.src[0])
    return all(factor % size == 0 for factor in (length.constant, *length.terms.values()))


def is_known_at_launch(index: UOp) -> bool:
    """Whether it is made of constants and open lengths alone."""
    if not index.src:
        return index.op is Ops.CONST or index.tag == LENGTH
    return (index.arg or index.op) in ON_LENGTHS and all(map(is_known_at_launch, index.src))


def length_of(counter: UOp) -> UOp:
    """The most passes that a loop makes in one launch."""
    return counter.src[0] if is_known_at_launch(counter.src[0]) else UOp.const(counter.extent)


def is_sum(node: UOp) -> bool:
    """Whether `Affine` sees through it."""
    linear = node.op is not Ops.MUL or any(source.op is Ops.CONST for source in node.src)
    return node.dtype is dtypes.index and node.op in _SUMS and linear


def kind_of(counter: UOp) -> AxisKind:
    kind: AxisKind = counter.arg.kind
    return kind


def fold(op: Ops, total: UOp, value: UOp, *, fused: bool = False) -> UOp:
    """One step of a reduction."""
    if total.dtype.is_bool:
        return total & value if op is Ops.MUL else total | value
    if fused and op is Ops.ADD and value.op is Ops.MUL and value.dtype.is_float:
        return value.src[0].mulacc(value.src[1], total)
    return value.maximum(total) if op is Ops.MAX else total.alu(op, value)  # the test for NaN need not wait
