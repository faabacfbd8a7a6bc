"""The loop transforms that schedules are made of. Each takes a kernel and gives one that stores the same values."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from nbtensor.codegen.nest import (
    CLOSERS,
    FLATTENED,
    Nest,
    chain,
    close,
    is_known_at_launch,
    is_multiple,
    is_static,
    kind_of,
    memory_of,
    with_chains_ordered,
)
from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.sinking import interleaved, outermost_folds, sink_results
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import TAIL
from nbtensor.ir.dtypes import Space
from nbtensor.ir.rewrite import rebuild
from nbtensor.ir.uop import identity
from nbtensor.schedule.costs import passes

MOST_LANES = 256
MOST_COPIES = 64

_PLACE_IN_A_STORE = (AxisKind.THREAD, AxisKind.LOCAL, AxisKind.LOOP, AxisKind.UNROLL, AxisKind.UPCAST)
_PLACE_IN_A_FOLD = (AxisKind.THREAD, AxisKind.LOCAL, AxisKind.UPCAST, AxisKind.LOOP, AxisKind.UNROLL)


def split(nest: Nest, loop: UOp, size: int) -> UOp:
    """`split j 16` cuts loop j into blocks: j counts them, and j1 runs through the 16 passes of each."""
    return _blocked(nest, loop, size, AxisKind.LOOP)


def thread(nest: Nest, loop: UOp, size: int) -> UOp:
    """`thread i 64` makes a task of every 64 passes of i. Tasks of a reduction leave partial results to be folded."""
    if loop in nest.folded and any(closer.src[1] is loop for closer in nest.having(Ops.END)):
        raise ScheduleError(f"{loop.arg.name} is folded and then stored along, so one thread must see all of it")
    if not is_known_at_launch(loop.src[0]):
        raise ScheduleError(f"the length of {loop.arg.name} varies; thread the loop that it was split from")
    return _blocked(nest, loop, size, AxisKind.THREAD)


def lanes(nest: Nest, loop: UOp, size: int) -> UOp:
    """`lanes j 16` runs 16 passes of j at once, in the lanes of a vector. It may be wider than one register."""
    _require(size <= MOST_LANES, f"a vector has at most {MOST_LANES} lanes")
    _require(not nest.having(Ops.CUSTOM, Ops.CUSTOMI), "target text is written for one value at a time")
    for loops in nest.regions:
        if loop in loops and any(kind_of(counter) is AxisKind.UPCAST for counter in loops):
            raise ScheduleError(f"values that depend on {loop.arg.name} already have lanes; unroll it instead")
    return flattened(nest, loop, size, AxisKind.UPCAST)


def unroll(nest: Nest, loop: UOp, size: int) -> UOp:
    """`unroll i 4` writes out 4 passes of i side by side. They share the loops inside them, and what they load."""
    copies = min(size, loop.extent)
    for loops in nest.regions:
        already = passes(counter for counter in loops if kind_of(counter) is AxisKind.UNROLL)
        _require(loop not in loops or copies * already <= MOST_COPIES, f"unrolling makes at most {MOST_COPIES} copies")
    return flattened(nest, loop, size, AxisKind.UNROLL)


def reorder(nest: Nest, *loops: UOp) -> UOp:
    """`reorder j i` puts j outside i. If a sum's loop goes outside those of results, the totals are in memory."""
    _require(len(set(loops)) == len(loops) > 1, "reorder takes two or more different loops")
    for loop in loops:
        _require_plain(nest, loop)
        _require(loop not in nest.folded or loop not in nest.outputs, f"{loop.arg.name} must stay inside its row")

    def order(_: UOp, counters: list[UOp]) -> list[UOp]:
        moved = iter(loop for loop in loops if loop in counters)
        return [next(moved) if counter in loops else counter for counter in counters]

    body = with_chains_ordered(nest.body, order)
    if body.ranges:
        raise ScheduleError("the inner part of a split that does not divide evenly must stay inside the outer part")
    folds = (counter for node in outermost_folds(nest) for counter in chain(node)[0])
    plain = [counter for counter in dict.fromkeys((*nest.outputs, *folds)) if kind_of(counter) is AxisKind.LOOP]
    wanted = order(body, [nest.named(name) for name in body.arg or ()] or plain)
    body = body.replace(arg=tuple(loop.arg.name for loop in wanted) if interleaved(nest, wanted) else None)
    _require_order(Nest(sink_results(body)), loops)
    return body


def _require_order(nest: Nest, loops: Sequence[UOp]) -> None:
    nested = {(outer, closer.src[1]) for closer in nest.having(*CLOSERS) for outer in closer.ranges}
    for outer, inner in combinations(loops, 2):
        _require((inner, outer) not in nested, f"{outer.arg.name} cannot leave {inner.arg.name}, whose passes need it")
    for loop in loops:
        is_nested = any(pair in nested for other in loops for pair in ((loop, other), (other, loop)))
        _require(is_nested, f"{loop.arg.name} stands neither inside nor around the other loops")


def _blocked(nest: Nest, loop: UOp, size: int, kind: AxisKind) -> UOp:
    """The last block is shorter if it has to be."""
    _require_plain(nest, loop)
    size, extent = _clamped(size, loop), loop.src[0]
    outer = UOp.range(loop.arg.name, blocks_of(loop, size), kind)
    if size == 1:
        return _replaced(nest, loop, outer, [outer])
    inner = UOp.range(
        nest.unused_name(loop), size if is_multiple(loop, size) else (extent - outer * size).minimum(size)
    )
    return _replaced(nest, loop, outer * size + inner, [outer, inner])


def flattened(nest: Nest, loop: UOp, size: int, kind: AxisKind) -> UOp:
    """Every block is full: the last steps back to overlap its neighbour, and its repeated passes are switched off."""
    _require_plain(nest, loop)
    _require(is_known_at_launch(loop.src[0]), f"the length of {loop.arg.name} varies; do this before the loop is split")
    _require(not nest.having(Ops.DEFINE_LOCAL), "lanes and unroll must come before pack and keep")
    size = _clamped(size, loop)
    if size == 1:
        return nest.body
    if size == loop.extent:
        whole = UOp.range(loop.arg.name, size, kind)
        return _replaced(nest, loop, whole, [whole])
    _require(size <= loop.src[0].lowest, f"{loop.arg.name} may have fewer than {size} passes")
    outer, inner = UOp.range(loop.arg.name, blocks_of(loop, size)), UOp.range(nest.unused_name(loop), size, kind)
    if is_multiple(loop, size):
        return _replaced(nest, loop, outer * size + inner, [outer, inner])
    start = (outer * size).minimum(loop.extent - size if is_static(loop) else loop.src[0] - size)
    return _replaced(nest, loop, start + inner, [outer, inner], fresh=outer * size - 1 < start + inner)


def blocks_of(loop: UOp, size: int) -> UOp:
    if is_multiple(loop, size):
        return divmod(Affine.of(loop.src[0]), size)[0].node
    return UOp.const(-(-loop.extent // size)) if is_static(loop) else (loop.src[0] + (size - 1)).alu(Ops.IDIV, size)


def _replaced(nest: Nest, loop: UOp, position: UOp, counters: list[UOp], fresh: UOp | None = None) -> UOp:
    stale = _stale_loads(nest, loop) if fresh is not None else []

    def build(node: UOp, src: list[UOp]) -> UOp:
        if fresh is not None and node in stale:
            return fresh.where(node.with_src(src), 0.5).replace(tag=TAIL)
        if node.op in CLOSERS and node.src[1] is loop:
            if fresh is not None and node.op is Ops.REDUCE and node.arg is not Ops.MAX:
                src[0] = fresh.where(src[0], identity(node.arg, node.dtype)).replace(tag=TAIL)
            return close(node, src[0], *counters)
        if fresh is not None and node.op is Ops.STORE and loop in node.ranges and nest.in_place:
            src[0] = gated(src[0], fresh) if src[0].pointer.space is Space.GLOBAL else src[0]
        if node.op is Ops.SINK and loop.arg.name in (node.arg or ()):  # its pieces take its place in the order
            place = node.arg.index(loop.arg.name)
            pieces = (counter.arg.name for counter in counters if kind_of(counter) is AxisKind.LOOP)
            return node.replace(src=src, arg=(*node.arg[:place], *pieces, *node.arg[place + 1 :]))
        return position if node is loop else node.with_src(src)

    def order(closer: UOp, counters: list[UOp]) -> list[UOp]:
        places = _PLACE_IN_A_STORE if closer.op is Ops.END else _PLACE_IN_A_FOLD
        return sorted(counters, key=lambda counter: (stays_inside(counter), places.index(kind_of(counter))))

    def stays_inside(counter: UOp) -> bool:
        """A loop whose length was rebuilt is a new node, so it is known by its name."""
        is_scanned = any(counter.arg.name == scanned.arg.name for scanned in nest.scanned)
        return is_scanned or any(kind_of(outer) in FLATTENED for outer in counter.src[0].ranges)

    return with_chains_ordered(rebuild(nest.body, build), order)


def _stale_loads(nest: Nest, loop: UOp) -> list[UOp]:
    """In a repeated pass they would read what has been overwritten, and a function of that might raise a flag."""
    if not nest.in_place or loop in nest.folded or not nest.having(Ops.FDIV, Ops.SQRT, Ops.LOG2, Ops.POW, Ops.MATH):
        return []
    stored = set(map(memory_of, nest.stores))
    return [load for load in nest.loads if load.dtype.is_float and loop in load.ranges and memory_of(load) in stored]


def gated(address: UOp, condition: UOp) -> UOp:
    memory, offset, *gate = address.src
    return address.with_src((memory, offset, gate[0] & condition if gate else condition))


def _clamped(size: int, loop: UOp) -> int:
    _require(size >= 1, "a size must be at least 1")
    return min(size, loop.extent)


def _require_plain(nest: Nest, loop: UOp) -> None:
    name, kind = loop.arg
    _require(loop not in nest.scanned, f"each pass of {name} needs the one before it")
    _require(kind is AxisKind.LOOP, f"{name} is already {'no longer a loop' if kind in FLATTENED else 'parallel'}")


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ScheduleError(complaint)
