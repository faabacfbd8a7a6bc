"""Add the terms of a short sum in NumPy's order.

In: a scheduled kernel, in which a REDUCE may be tagged `InOrder`. Out: for each that interleaves its terms, that many
running totals, then a tree over those, and then the terms that are left, one by one. A loop that a user's schedule has
cut up in another way is left to regroup.
"""

from __future__ import annotations

from collections.abc import Mapping

from nbtensor.codegen.nest import Nest, chain, kind_of
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.ir.args import InOrder
from nbtensor.ir.rewrite import rebuild


def add_in_order(body: UOp) -> UOp:
    """Groups each sum of up to 128 terms as NumPy does, so that it has NumPy's bits."""

    def build(node: UOp, src: list[UOp]) -> UOp:
        node = node.with_src(src)
        if node.op is not Ops.REDUCE or not isinstance(order := node.tag, InOrder) or order.ways == 1:
            return node
        loops, term = chain(node)
        if _is_whole(loops, order):
            return _one_by_one(term, loops[0], order)
        if _has_a_lane_for_each_way(loops, order) and order.terms % order.ways:
            return _with_short_last_block(term, loops[0], loops[1], order)
        return node

    return rebuild(body, build) if Nest(body).in_order else body


def keeps_order(nest: Nest) -> bool:
    """Whether the schedule has left every short sum in a form that has NumPy's bits."""
    sums = {node.tag: chain(node)[0] for node in nest.having(Ops.REDUCE) if isinstance(node.tag, InOrder)}
    return all(_is_whole(loops, order) or _has_a_lane_for_each_way(loops, order) for order, loops in sums.items())


def _is_whole(loops: list[UOp], order: InOrder) -> bool:
    return [loop.extent for loop in loops] == [order.terms] and kind_of(loops[0]) in (AxisKind.LOOP, AxisKind.UNROLL)


def _has_a_lane_for_each_way(loops: list[UOp], order: InOrder) -> bool:
    blocks = [-(-order.terms // order.ways)] * (order.terms > order.ways)
    return [loop.extent for loop in loops] == [order.ways, *blocks] and kind_of(loops[0]) is AxisKind.UPCAST


def _with_short_last_block(term: UOp, lane: UOp, block: UOp, order: InOrder) -> UOp:
    """The lanes are the running totals. Those of the last block that repeat a term are zero, as its first lane is."""
    full = UOp.range(f"{block.arg.name}_full", block.extent - 1, kind_of(block))
    head = UOp(Ops.REDUCE, term.dtype, (_in_turn(_at(term, {block: full}), full), lane), Ops.ADD, order)
    return _in_turn(lane.eq(0).where(head, _at(term, {block: UOp.const(full.extent)})), lane)


def _one_by_one(term: UOp, loop: UOp, order: InOrder) -> UOp:
    name, (blocks, left) = loop.arg.name, divmod(order.terms, order.ways)
    block = UOp.range(f"{name}_block", blocks, kind_of(loop))

    def running_total(way: UOp | int) -> UOp:
        return _in_turn(_at(term, {loop: block * order.ways + way}), block)

    # Where other sums are already written out beside this one, its tree stays a nest of loops of two.
    if kind_of(loop) is AxisKind.LOOP and any(kind_of(counter) is AxisKind.UNROLL for counter in term.ranges):
        pairs = [UOp.range(f"{name}_pair{level}", 2) for level in range(order.ways.bit_length() - 1)]
        head = running_total(sum(pair * (1 << level) for level, pair in enumerate(pairs)))
        for pair in pairs:
            head = _in_turn(head, pair)
    else:
        totals = list(map(running_total, range(order.ways)))
        while len(totals) > 1:
            totals = list(map(UOp.__add__, totals[::2], totals[1::2]))
        (head,) = totals
    last = UOp.range(f"{name}_last", left + 1, kind_of(loop))
    return _in_turn(last.eq(0).where(head, _at(term, {loop: last + (order.terms - left - 1)})), last) if left else head


def _in_turn(term: UOp, loop: UOp) -> UOp:
    return UOp(Ops.REDUCE, term.dtype, (term, loop), Ops.ADD, InOrder(1, loop.extent, loop.arg.name))


def _at(term: UOp, positions: Mapping[UOp, UOp]) -> UOp:
    """The term in another pass. Loops over the same counters that have already ended are left alone."""
    return rebuild(
        term,
        lambda node, src: positions[node] if node in positions else node.with_src(src),
        lambda node: not node.ranges.isdisjoint(positions),
    )
