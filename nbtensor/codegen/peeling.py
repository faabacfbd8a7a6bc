"""Take the edges out of a stencil's innermost loop.

In: a scheduled kernel that reads neighbours. Out: two loops in place of that one. The first does the stretch of passes
in which every test of a position goes its usual way, and has no such tests. The second does the few others.
"""

from __future__ import annotations

from functools import reduce

from nbtensor.codegen import estimates
from nbtensor.codegen.nest import Nest, chain, is_static, kind_of, memory_of, offset_of, size_of
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import LENGTH, LOOSE
from nbtensor.ir.rewrite import rebuild
from nbtensor.ir.symbolic import simplify

FEWEST_PASSES = 4
MOST_CODE = 400  # instructions; with more, the tests cost little, and a second copy is slow to compile
LONG_AXIS = 32  # a test along a shorter one has no usual way
_ORDERED = (Ops.SCAN, Ops.AFTER, Ops.DEFINE_LOCAL, Ops.DEFINE_REG, Ops.CUSTOM, Ops.CUSTOMI, Ops.BREAK)


def peel_edges(body: UOp) -> UOp:
    """Gives the passes away from the edges a loop of their own, with no tests of position."""
    nest = Nest(body)
    loop = next((each for each in reversed(nest.outputs) if kind_of(each) is AxisKind.LOOP), None)
    if loop is None or loop.extent < FEWEST_PASSES or loop in nest.folded or nest.having(*_ORDERED):
        return body
    has_edges = any(load.src[0].tag == LOOSE and loop in load.ranges for load in nest.loads)
    if not has_edges or estimates.code_size(nest) > MOST_CODE:
        return body
    if any(effect.op is not Ops.END or loop not in chain(effect)[0] for effect in body.src):
        return body
    stretch = _Stretch(nest, loop)
    usual = rebuild(simplify(rebuild(body, stretch.decided)), stretch.unclamped)
    first, count = stretch.bounds()
    middle = UOp.range(loop.arg.name, count)
    edge = UOp.range(nest.unused_name(loop), simplify((loop.src[0] - count).maximum(0)))
    beyond = simplify((edge < first).where(edge, edge + count).minimum(loop.extent - 1))
    if not edge.extent:
        return simplify(UOp.sink(*_over(usual, loop, middle, middle)))
    if middle.extent < 2 or (edge not in beyond.ranges and not is_static(edge)):
        return body  # a pass that needs no counter would leave its loop, and be done even where that has no passes
    return simplify(UOp.sink(*_over(usual, loop, middle, first + middle), *_over(body, loop, edge, beyond)))


class _Stretch:
    """Takes tests away, and notes what must hold for that to be right."""

    def __init__(self, nest: Nest, loop: UOp) -> None:
        self.loop, self.outer = loop, frozenset(nest.outputs[: nest.outputs.index(loop)])
        self.margins: dict[
            frozenset[tuple[UOp, int]], Affine
        ] = {}  # by their terms, the sums that must not be negative
        self.clamps = {load.src[0].src[1] for load in nest.loads if load.src[0].tag == LOOSE}

    def decided(self, node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.CMPLT and src[0].dtype is dtypes.index:
            gap = Affine.sum([(src[1], 1), (src[0], -1)], -1)
            lengths = sum(factor for term, factor in gap.terms.items() if term.tag == LENGTH)
            holds = lengths > 0 if lengths else gap.lowest + gap.highest >= 0
            if gap.highest - gap.lowest >= LONG_AXIS and self.assume(gap if holds else gap * -1 - 1):
                return node.like(holds)
        is_last_block = node.op is Ops.MATH and node.arg == "minimum" and node.dtype is dtypes.index
        is_last_block = is_last_block and self.loop in src[0].ranges - src[1].ranges and node not in self.clamps
        if is_last_block and self.assume(Affine.sum([(src[1], 1), (src[0], -1)])):
            return src[0]
        return node.with_src(src)

    def unclamped(self, node: UOp, src: list[UOp]) -> UOp:
        node = node.with_src(src)
        if node.op is Ops.INDEX and node.tag == LOOSE and self.loop in node.ranges:
            offset = offset_of(node)
            if self.assume(offset) and self.assume(Affine.of(size_of(memory_of(node))) - offset - 1):
                return node.replace(src=(src[0], offset.node, *src[2:]), tag=None)
        return node

    def assume(self, margin: Affine) -> bool:
        """Notes that it is never negative in the stretch, if that can be told before the loop."""
        least = Affine({}, margin.constant)
        for term, factor in margin.terms.items():
            if term is self.loop or (term.ranges <= self.outer and not Nest(term).having(Ops.LOAD)):
                least += Affine({term: factor})
            elif term.op is Ops.RANGE and is_static(term):
                least += min(0, factor * (term.extent - 1))
            else:
                return False
        terms = frozenset(least.terms.items())
        if least.lowest < 0 and least.constant <= self.margins.get(terms, least).constant:
            self.margins[terms] = least
        return True

    def bounds(self) -> tuple[UOp, UOp]:
        """The first pass of the stretch, and the number of them."""
        firsts, ends = [UOp.const(0)], [self.loop.src[0]]
        for margin in self.margins.values():
            step, rest = margin.terms.get(self.loop, 0), margin.without(self.loop)
            if step > 0:
                firsts.append((rest * -1 + (step - 1)).node.maximum(0).alu(Ops.IDIV, step))
            elif step < 0:
                ends.append((rest - step).node.maximum(0).alu(Ops.IDIV, -step))
            else:
                ends.append((rest.node < 0).where(UOp.const(0), self.loop.src[0]))
        first = reduce(UOp.maximum, firsts).minimum(self.loop.src[0])
        return simplify(first), simplify((reduce(UOp.minimum, ends) - first).maximum(0))


def _over(body: UOp, loop: UOp, counter: UOp, position: UOp) -> tuple[UOp, ...]:
    """The effects, with another loop in place of that one."""

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.END and node.src[1] is loop:
            return src[0].end(counter)
        return position if node is loop else node.with_src(src)

    return rebuild(body, build).src
