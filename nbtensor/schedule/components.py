"""Find the short axes that hold components, such as those of a velocity or a colour, each with a formula of its own.

A kernel has no loop along such an axis. It computes every component in one pass, and so never chooses between them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

from nbtensor.ir import Ops, UOp
from nbtensor.ir.rewrite import substitute
from nbtensor.ir.symbolic import simplify
from nbtensor.schedule.indexing import Index, box_of

MOST_COMPONENTS = 20
FEW_COMPONENTS = 5  # a longer axis holds components only if it is the last, and most of them are set one by one


def component_axes(order: Iterable[UOp]) -> dict[UOp, list[int]]:
    """For each ASSIGN that sets some components of most elements, the axes along which they lie."""
    cuts: dict[UOp, set[tuple[int, int]]] = {}  # each an axis, and where along it a window has begun or ended
    found: dict[UOp, list[int]] = {}
    for node in order:
        if node.op is not Ops.ASSIGN or (box := box_of(node.arg, node.shape)) is None or box.shape != node.shape:
            continue
        short = [axis for axis, length in enumerate(node.shape) if length <= MOST_COMPONENTS]
        own = {(axis, end) for axis in short for end in box.spans[axis] if 0 < end < node.shape[axis]}
        cuts[node] = own | cuts.get(node.src[0], set())
        axes = [
            axis
            for axis in sorted({axis for axis, _ in own})
            if node.shape[axis] <= FEW_COMPONENTS
            or (axis + 1 == len(node.shape) and node.shape[axis] <= 2 * sum(along == axis for along, _ in cuts[node]))
        ]
        shares = [(end - begin) / node.shape[axis] for axis, (begin, end) in enumerate(box.spans) if axis not in axes]
        if axes and len(short) < len(node.shape) and 4 * math.prod(shares) >= 1:
            found[node] = axes
    return found


@lru_cache(1024)
def written_out(index: Index, counter: UOp) -> tuple[Index, ...]:
    """The index in each pass of a loop."""
    places = [{counter: UOp.const(number)} for number in range(counter.extent)]
    return tuple(
        tuple(simplify(substitute(at, place)) if counter in at.ranges else at for at in index) for place in places
    )


def component_of(node: UOp, index: Index) -> tuple[int | None, ...]:
    """The position along each short axis, if it is fixed."""
    axes = zip(index, node.shape, strict=False)
    return tuple(at.arg if at.op is Ops.CONST and length <= MOST_COMPONENTS else None for at, length in axes)
