"""Reverse mode on a tensor graph.

In: a scalar node, and the nodes that it is a function of. Out: their gradients, which are tensor nodes like any others
and so can be differentiated again.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from nbtensor.gradients.markers import Outcome, Ruled
from nbtensor.gradients.slopes import STEPS, kind_of, slopes_of
from nbtensor.gradients.transposes import summed_to, transposed, widened
from nbtensor.ir import Ops, UOp

OwnRule = Callable[[UOp, UOp], Sequence[UOp | None]]  # from an opaque node and its cotangent, those of its sources

# These leave elements unused, which may well be NaN: the logarithms in `np.where(x > 0, np.log(x), 0)`, for one.
_DISCARDING = frozenset(
    (Ops.WHERE, Ops.MAX, "minimum", "fmax", "fmin", Ops.SHRINK, Ops.STRIDED, Ops.ASSIGN, Ops.GATHER)
)


def influenced(output: UOp, inputs: Iterable[UOp]) -> list[UOp]:
    """The nodes by way of which a small change in the inputs reaches the output, sources first."""
    reached, path = set(inputs), []
    for node in UOp.sink(output).toposort(_passes_gradients)[:-1]:
        if node in reached or not reached.isdisjoint(node.src):
            reached.add(node)
            path.append(node)
    return path


def _passes_gradients(node: UOp) -> bool:
    return node.dtype.is_float and node.op is not Ops.DETACH and kind_of(node) not in STEPS


def gradients(output: UOp, inputs: Sequence[UOp], own_rule: OwnRule, seed: UOp | None = None) -> list[UOp]:
    """The output's cotangent is `seed`, or else one."""
    terms: defaultdict[UOp, list[UOp]] = defaultdict(list)  # of each node's cotangent
    terms[output].append(widened(output).like(1).expand(output.shape) if seed is None else widened(seed))
    path, ends = influenced(output, inputs), frozenset(inputs)
    on_path, partly_unused = frozenset(path), set() if seed is None else {output}
    for node in reversed(path):
        if node in ends or not terms[node]:
            continue
        discards, (sources, slopes) = kind_of(node) in _DISCARDING, slopes_of(node)
        # A broadcast's terms are summed one by one, so that each is still seen to be a matrix product.
        for cotangent in terms[node] if node.op is Ops.EXPAND else [_total(terms[node])]:
            if slopes:
                shares = [_scaled(cotangent, slope, node in partly_unused and not discards) for slope in slopes]
            elif node.op is Ops.CUSTOM_KERNEL or type(node.arg) in (Outcome, Ruled):
                given = own_rule(node, cotangent.cast(node.dtype))
                shares = [share if share is None else widened(share) for share in given]
            else:
                shares = [*transposed(node, cotangent)]
            for source, share in zip(sources, shares, strict=False):
                if share is not None and source in on_path:
                    terms[source].append(share if share.shape == source.shape else summed_to(source.shape, share))
        is_product = node.op is Ops.REDUCE_AXIS and node.src[0].op is Ops.MUL
        if discards or (node in partly_unused and not is_product):
            partly_unused.update(sources)
    return [_total(terms[node]).cast(node.dtype) if terms[node] else node.like(0).expand(node.shape) for node in inputs]


def _total(terms: list[UOp]) -> UOp:
    return reduce(operator.add, terms)


def _scaled(cotangent: UOp, slope: UOp | float, is_partly_unused: bool) -> UOp | None:
    if not isinstance(slope, UOp):
        return {0: None, 1: cotangent, -1: -cotangent}.get(slope, cotangent * slope)  # type: ignore[call-overload,no-any-return]
    if is_partly_unused and slope.op is not Ops.CONST:
        # The slope is mended and not the product, whose own derivative counts even where the cotangent is zero.
        slope = (cotangent.ne(0) | (abs(slope) < math.inf)).where(slope, 0)
    return cotangent * slope
