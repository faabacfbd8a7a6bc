"""Run the middle of a loop apart from its ends, so that it is spared the tests that only the ends need.

In: a scheduled kernel. Out: the innermost loop around its stores twice: once with its edge tests and clamps decided,
for the passes in which they come out as they do in the middle, and once unchanged, for the rest.
"""

from __future__ import annotations

from nbtensor.codegen.estimates import code_size
from nbtensor.codegen.nest import Nest, kind_of
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.rewrite import rebuild, substitute
from nbtensor.ir.trace import inherit

MOST_CODE = 800  # instructions; more would take too long to compile twice, and its tests matter little
FEWEST_PASSES = 4


def peel_edges(body: UOp) -> UOp:
    """Gives the middle of the innermost loop a version of its own, with no tests for the edges."""
    nest = Nest(body)
    loops = [loop for loop in nest.outputs if kind_of(loop) is AxisKind.LOOP]
    if not loops or nest.having(Ops.AFTER, Ops.SCAN, Ops.DEFINE_REG) or code_size(nest) > MOST_CODE:
        return body
    if (loop := loops[-1]) in nest.folded or loop.extent < FEWEST_PASSES:
        return body
    ends = [end for end in nest.having(Ops.END) if end.src[1] is loop]
    middle = _Middle(loop, frozenset.intersection(*(end.ranges for end in ends)))
    decided = rebuild(UOp.sink(*(end.src[0] for end in ends)), middle.decide, lambda node: bool(node.ranges))
    if not middle.has_edges:
        return body
    begin = middle.begin.minimum(loop.src[0])
    passes = (middle.end - begin).maximum(0)
    inner, edge = UOp.range(loop.arg.name, passes), UOp.range(nest.unused_name(loop), loop.src[0] - passes)
    versions = {
        end: UOp.group(
            [
                inherit(substitute(fast, {loop: begin + inner}).end(inner), end),
                inherit(substitute(end.src[0], {loop: (edge < begin).where(edge, edge + passes)}).end(edge), end),
            ]
        )
        for end, fast in zip(ends, decided.src, strict=True)
    }
    return substitute(body, versions)


class _Middle:
    """The passes from `begin` up to `end`, which narrow with each test that is decided."""

    def __init__(self, loop: UOp, outside: frozenset[UOp]) -> None:
        self.loop, self.outside = loop, outside
        self.begin, self.end = UOp.const(0), loop.src[0]
        self.has_edges = False

    def decide(self, node: UOp, src: list[UOp]) -> UOp:
        node = node.with_src(src)
        is_test = node.op in (Ops.CMPLT, Ops.MAX) or (node.op, node.arg) == (Ops.MATH, "minimum")
        if not is_test or src[0].dtype is not dtypes.index or node in self.loop.src[0].toposort():
            return node
        gap = Affine.of(src[1] - src[0])
        margin = int(node.op is Ops.CMPLT)
        for is_less, slack in ((True, gap - margin), (False, gap * -1)):
            if self._assume_not_negative(slack):
                return node.like(is_less) if node.op is Ops.CMPLT else src[is_less == (node.op is Ops.MAX)]
        return node

    def _assume_not_negative(self, slack: Affine) -> bool:
        """If that holds halfway through every loop, for all lanes and copies, keeps to the passes where it does."""
        step = slack.stride(self.loop)
        if step is None or any(each.op is Ops.LOAD for term in slack.terms for each in term.toposort()):
            return False
        known = Affine({term: factor for term, factor in slack.terms.items() if term.ranges <= self.outside})
        worst = (slack.without(self.loop) - known).lowest
        halfway = sum(factor * int(term.lowest + term.highest) // 2 for term, factor in known.terms.items())
        if halfway + step * (self.loop.extent // 2) + worst < 0:
            return False
        rest = known + worst
        if step > 0:
            self.begin = self.begin.maximum(((rest // step) * -1).node)
        elif step < 0:
            self.end = self.end.minimum((rest // -step + 1).node)
        else:
            self.end = (rest.node < 0).where(0, self.end)
        self.has_edges |= slack.lowest < 0
        return True
