"""Give the thin borders of a kernel loops of their own, so that its interior needs no tests.

In: a normalised kernel that chooses between values by position, as padding, rolling and stencils do. Out: its loops
for the interior, and then for the two borders of each loop. Together they store each element once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import cast

from nbtensor.codegen import estimates
from nbtensor.codegen.nest import Nest, chain, is_static
from nbtensor.codegen.normalise import normalise
from nbtensor.codegen.peeling import MOST_CODE
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.rewrite import rebuild
from nbtensor.ir.symbolic import simplify

THINNESS = 32  # passes of a loop for each in its borders, which get no vectors
# Such a kernel's edges are peeled from its rows. Borders would take one thread through the caches of all the others.
SMALL_GRID, SHORT_CODE = 1 << 19, MOST_CODE // 4


def with_borders_apart(body: UOp) -> UOp:
    """Takes thin borders out of the main loops, which then need no tests of position."""
    nest = Nest(body)
    loops = nest.outputs
    is_one_nest = all(chain(effect)[0] == loops for effect in body.src) and set(nest.having(Ops.RANGE)) == set(loops)
    if not is_one_nest or nest.scanned or nest.folded or not all(map(is_static, loops)) or nest.having(Ops.DEFINE_REG):
        return body
    if math.prod(loop.extent for loop in loops) <= SMALL_GRID and estimates.code_size(nest) <= SHORT_CODE:
        return body
    widest = {loop: span for loop in loops if (span := _widest_span(nest, loop)) != range(loop.extent)}
    spans = {loop: span for loop, span in widest.items() if THINNESS * (loop.extent - len(span)) <= loop.extent}
    if not spans or list(widest)[-1] not in spans:  # the vectors would still need masks
        return body
    inside: dict[UOp, tuple[UOp, UOp]] = {}
    borders = []
    for loop, span in spans.items():
        edge = UOp.range(loop.arg.name, loop.extent - len(span))
        beyond = edge + (edge < span.start).where(UOp.const(0), len(span))
        borders.append(_over(body, {**inside, loop: (edge, beyond)}))
        counter = UOp.range(loop.arg.name, len(span))
        inside[loop] = counter, counter + span.start
    parts = normalise(_over(body, inside)), *borders
    return UOp.sink(*(effect for part in parts for effect in part.src)).replace(
        tag=tuple(len(each.src) for each in parts)
    )


def parts_of(body: UOp) -> list[UOp]:
    """The interior, and then any borders. The tag says how many of the kernel's effects each has."""
    if body.tag is None:
        return [body]
    return [
        UOp.sink(*body.src[start:end])
        for start, end in pairwise(accumulate(cast(tuple[int, ...], body.tag), initial=0))
    ]


def _widest_span(nest: Nest, loop: UOp) -> range:
    """The most passes in a row in which no test of the counter changes its answer."""
    turns = {0, loop.extent}
    for test in nest.having(Ops.CMPLT):
        if test.src[0].dtype is dtypes.index and test.ranges == {loop}:
            gap = Affine.of(test.src[1] - test.src[0])
            if gap.terms in ({loop: 1}, {loop: -1}):
                turns.add(1 - gap.constant if gap.terms[loop] == 1 else gap.constant)
    return max((range(*ends) for ends in pairwise(sorted(t for t in turns if 0 <= t <= loop.extent))), key=len)


def _over(body: UOp, loops: Mapping[UOp, tuple[UOp, UOp]]) -> UOp:
    """Each of those loops gets another counter, and the position that its passes stand for."""

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.END and node.src[1] in loops:
            return src[0].end(loops[node.src[1]][0])
        return loops[node][1] if node in loops else node.with_src(src)

    return simplify(rebuild(body, build))
