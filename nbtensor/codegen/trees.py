"""Fold the values of a work-group's items in local memory.

In: a kernel with reductions over loops of the kind LOCAL. Out: for each a tree, in each step of which half of the items
that are left add the other half's values to their own. A barrier stands between the steps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

from nbtensor.codegen.grid import Dimension, Grid
from nbtensor.codegen.grouping import barrier_before_reuse
from nbtensor.codegen.nest import FLATTENED, Nest, fold, kind_of
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import row_major_strides
from nbtensor.ir.dtypes import Space
from nbtensor.ir.rewrite import substitute
from nbtensor.ir.trace import inherit
from nbtensor.schedule.costs import passes


def fold_in_trees(body: UOp, group: Grid) -> UOp:
    """Reductions that are ready at the same time share their steps and barriers."""
    numbers = count(len(Nest(body).having(Ops.DEFINE_LOCAL)))
    dimensions = {loop: dimension for dimension in group.dimensions for loop in dimension.loops}
    while ready := list(_ready(body)):
        dimension, is_free = dimensions[ready[0].src[1]], barrier_before_reuse(ready[0].ranges)
        trees = [
            _Tree(node, group.number, next(numbers))
            for node in ready
            if dimensions[node.src[1]] is dimension and barrier_before_reuse(node.ranges) is is_free
        ]
        done = _folded(trees, dimension, is_free)
        first = dimension.position * -dimension.stride
        body = substitute(body, {tree.reduction: tree.address(done, first).load() for tree in trees})
    return body


def _ready(body: UOp) -> Iterator[UOp]:
    """The reductions over items that wait for no other."""
    waiting: set[UOp] = set()
    for node in body.toposort():
        if not waiting.isdisjoint(node.src):
            waiting.add(node)
        elif node.op is Ops.REDUCE and kind_of(node.src[1]) is AxisKind.LOCAL:
            waiting.add(node)
            yield node


def _folded(trees: Sequence[_Tree], dimension: Dimension, is_free: UOp) -> UOp:
    leaves = UOp(Ops.BARRIER, src=[tree.stored(tree.address(is_free), tree.reduction.src[0]) for tree in trees])
    steps = (dimension.extent - 1).bit_length()
    step = UOp.range("step", steps)
    half = UOp.const(1 << steps - 1) >> step
    has_partner = dimension.position < half
    if dimension.extent < 1 << steps:
        has_partner &= dimension.position + half < dimension.extent
    stores = []
    for tree in trees:
        own, other = (tree.address(leaves, shift, has_partner) for shift in (0, half * dimension.stride))
        stores.append(tree.stored(own, inherit(fold(tree.reduction.arg, own.load(), other.load()), tree.reduction)))
    return UOp(Ops.BARRIER, src=stores).end(step)


class _Tree:
    """One reduction's memory: an element for each item, and that again for each lane or unrolled copy."""

    def __init__(self, reduction: UOp, item: UOp, number: int) -> None:
        copies = (counter for counter in reduction.ranges if kind_of(counter) in FLATTENED)
        self.reduction, self.copies = reduction, sorted(copies, key=lambda counter: counter.arg.name)
        axes = [*self.copies, item]
        self.own = Affine.sum(zip(axes, row_major_strides(tuple(axis.extent for axis in axes)), strict=True)).node
        self.memory = UOp(Ops.DEFINE_LOCAL, dtypes.pointer(reduction.dtype, passes(axes), Space.LOCAL), arg=number)

    def address(self, after: UOp, shift: UOp | int = 0, gate: UOp | None = None) -> UOp:
        return (self.memory.after(after) if after.src else self.memory).index(self.own + shift, gate)

    def stored(self, address: UOp, value: UOp) -> UOp:
        return inherit(address.store(value), self.reduction).end(*self.copies)
