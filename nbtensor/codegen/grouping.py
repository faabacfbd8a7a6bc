"""The transforms that give a kernel work-groups, whose items run side by side and share local memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from nbtensor.codegen.grid import Grid, reach
from nbtensor.codegen.nest import CLOSERS, Nest, chain, close, is_multiple, is_static, kind_of, memory_of
from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.transforms import blocks_of, flattened, gated
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import row_major_strides
from nbtensor.ir.dtypes import Space
from nbtensor.ir.ops import POINTWISE
from nbtensor.ir.rewrite import rebuild, substitute
from nbtensor.ir.trace import inherit
from nbtensor.ir.uop import identity
from nbtensor.schedule.costs import passes

MOST_ITEMS = 4096
_IN_TURN = (AxisKind.LOOP, AxisKind.THREAD)  # the loops in each pass of which local memory is filled anew


def pad(nest: Nest, loop: UOp, size: int) -> UOp:
    """`pad j 64` lengthens j to a multiple of 64, so that it splits evenly. The added passes touch no memory."""
    if not 1 <= size <= MOST_ITEMS:
        raise ScheduleError(f"the size must lie between 1 and {MOST_ITEMS}")
    if nest.having(Ops.DEFINE_LOCAL):
        raise ScheduleError("pad and local must come before share, pack and keep")
    flattened(nest, loop, 1, AxisKind.LOOP)  # which refuses the loops that cannot be cut up
    if is_multiple(loop, size):
        return nest.body
    longer = UOp.range(loop.arg.name, (Affine.of(blocks_of(loop, size)) * size).node)
    is_real = longer < loop.src[0]

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.REDUCE and node.src[1] is loop:
            counters, value = chain(node.with_src(src))
            return close(node, is_real.where(value, identity(node.arg, node.dtype)), *counters)
        if node.op in (Ops.LOAD, Ops.STORE) and loop in node.ranges and node.src[0].pointer.space is Space.GLOBAL:
            src[0] = gated(src[0], is_real)
        return longer if node is loop else node.with_src(src)

    return rebuild(nest.body, build)


def local(nest: Nest, loop: UOp, size: int) -> UOp:
    """`local j 256` gives 256 passes of j to the items of a work-group. Those of a reduction then fold in a tree."""
    padded = Nest(pad(nest, loop, size))
    return flattened(padded, padded.named(loop.arg.name), size, AxisKind.LOCAL)


def share(nest: Nest, loop: UOp) -> UOp:
    """`share k1` has a work-group load, once and together, what several of its items read in loop k1."""
    extent = loop.src[0]
    if kind_of(loop) is not AxisKind.LOOP or loop in nest.outputs or loop in nest.scanned:
        raise ScheduleError(f"{loop.arg.name} must be a plain loop of a reduction")
    if extent.lowest < 1 or any(kind_of(counter) not in _IN_TURN for counter in extent.ranges):
        raise ScheduleError(f"the length of {loop.arg.name} may differ between the items of a group")
    if not (values := _read_by_several(nest, loop)):
        raise ScheduleError(f"no two items of a group read the same value in {loop.arg.name}; use `local` first")
    item, numbers = Grid(nest, AxisKind.LOCAL).number, count(len(nest.having(Ops.DEFINE_LOCAL)))
    together: defaultdict[UOp, list[_Tile]] = defaultdict(list)
    for value in values:
        together[barrier_before_reuse(value.ranges - {loop})].append(_Tile(value, loop, next(numbers)))
    staged: dict[UOp, UOp] = {}
    for is_free, tiles in together.items():
        filled = UOp(Ops.BARRIER, src=[tile.filled(item, is_free) for tile in tiles])
        staged |= {tile.value: tile.memory.after(filled).index(tile.offset(tile.axes)).load() for tile in tiles}
    return substitute(nest.body, staged)


def barrier_before_reuse(counters: frozenset[UOp]) -> UOp:
    """Local memory that a loop fills in each pass is not free until every item has read what the last pass left."""
    repeating = sorted((each for each in counters if kind_of(each) is AxisKind.LOOP), key=lambda each: each.arg.name)
    return UOp(Ops.BARRIER if repeating else Ops.GROUP, src=repeating)


def _read_by_several(nest: Nest, loop: UOp) -> list[UOp]:
    """The last values, on the way from memory, that still are the same for several items."""
    written = set(map(memory_of, nest.stores))
    outside = frozenset.intersection(*(node.ranges for node in nest.having(*CLOSERS) if node.src[1] is loop))
    found: dict[UOp, None] = {}
    for user in nest.nodes:
        for value in user.src if user.op in POINTWISE and loop in user.ranges else ():
            adds_items = any(kind_of(counter) is AxisKind.LOCAL for counter in user.ranges - value.ranges)
            is_open = all(each in outside for each in value.ranges - {loop} if kind_of(each) in _IN_TURN)
            if adds_items and is_open and loop in value.ranges and value.dtype is not dtypes.index:
                part = Nest(value)
                is_plain = not part.having(Ops.REDUCE, Ops.SCAN, Ops.AFTER, Ops.DEFINE_REG, Ops.CUSTOM)
                if is_plain and part.loads and written.isdisjoint(map(memory_of, part.loads)):
                    found[value] = None
    return list(found)


class _Tile:
    """All that one value can be within a group and a loop, laid out in the order of the memory that it comes from."""

    def __init__(self, value: UOp, loop: UOp, number: int) -> None:
        self.value, self.loop, loads = value, loop, Nest(value).loads
        axes = (counter for counter in value.ranges if counter is loop or kind_of(counter) not in _IN_TURN)
        self.axes = sorted(axes, key=lambda counter: (-reach([counter], loads), counter.arg.name))
        *outer, row = (counter.extent for counter in self.axes)
        # Items that read down a column would all wait for one bank of the memory, unless the rows' length is odd.
        self.shape = (*outer, row | 1 if outer and self.axes[-1] is loop else row)
        size = self.shape[0] * row_major_strides(self.shape)[0]
        self.memory = UOp(Ops.DEFINE_LOCAL, dtypes.pointer(value.dtype, size, Space.LOCAL), arg=number)

    def offset(self, place: Sequence[UOp]) -> UOp:
        return Affine.sum(zip(place, row_major_strides(self.shape), strict=True)).node

    def filled(self, item: UOp, is_free: UOp) -> UOp:
        """Neighbouring items take neighbouring elements, in as many parts as that needs."""
        size, group = passes(self.axes), item.extent
        parts = [UOp.range("part", -(-size // group))] if size > group else []
        number = parts[0] * group + item if parts else item
        rest, place = Affine.of(number.minimum(size - 1) if size % group else number), {}
        for axis in reversed(self.axes):
            rest, remainder = divmod(rest, axis.extent)
            place[axis] = remainder.node
        memory = self.memory.after(is_free) if is_free.src else self.memory
        address = memory.index(self.offset([place[axis] for axis in self.axes]), number < size)
        if not is_static(self.loop):
            place[self.loop] = place[self.loop].minimum(self.loop.src[0] - 1)
        return inherit(address.store(substitute(self.value, place)), self.value).end(*parts)
