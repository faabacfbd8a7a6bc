"""Rough costs, in units of one addition, for weighing computing again against storing."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.handwritten import scatters
from nbtensor.ir.ops import POINTWISE, VIEWS

SHORT_AXIS = 4  # loops this short are unrolled, so what does not depend on them is computed once
LOAD_COST = 2
RELOAD_COST = 4  # an operation or two on a load are hidden behind it
CACHED_BYTES = 16 << 20
STORE_COST_PER_BYTE, UNCACHED_STORE_COST_PER_BYTE = 3, 7
KERNEL_COST = 50_000
CHEAP_FUNCTIONS = frozenset(("absolute", "ceil", "copysign", "fabs", "floor", "fmax", "fmin", "minimum", "rint"))

_SHIFTS = (Ops.SHRINK, Ops.STRIDED, Ops.PAD, Ops.FLIP)
_FUNCTION_COST = 24
_COSTS = {
    **dict.fromkeys((Ops.FDIV, Ops.SQRT, Ops.RECIPROCAL), 8),
    **dict.fromkeys((Ops.EXP2, Ops.LOG2, Ops.SIN, Ops.IDIV, Ops.MOD), _FUNCTION_COST),
    Ops.THREEFRY: 70,
}


@lru_cache(4096)
def cost_of(node: UOp) -> int:
    """Of the node alone, for one element."""
    if node.op not in POINTWISE or node.dtype is dtypes.index:
        return LOAD_COST if node.op in (Ops.LOAD, Ops.STORE) else int(node.op in (Ops.REDUCE, Ops.SCAN))
    if node.op is Ops.MATH:
        return 1 if node.arg in CHEAP_FUNCTIONS else _FUNCTION_COST
    if node.op is Ops.POW:
        exponent = node.src[1]
        return 3 * _FUNCTION_COST if exponent.op is not Ops.CONST else 16 if exponent.arg % 1 else 2
    return _COSTS.get(node.op, 1)


def costs_from_memory(order: Sequence[UOp], results: Container[UOp], components: Container[UOp]) -> dict[UOp, float]:
    """For each tensor node, the cost of one element. What is costly and read in shifted views is taken to be stored."""
    costs: dict[UOp, float] = {}
    users = Counter(source for node in order for source in set(node.src))
    shifted = {node.src[0] for node in order if node.op in _SHIFTS and users[node.src[0]] > 1}

    def as_a_source(node: UOp) -> float:
        return LOAD_COST if node in results or (node in shifted and costs[node] > 4 * LOAD_COST) else costs[node]

    for node in order:
        sources = [as_a_source(source) for source in node.src if source.shape]
        if node.op is Ops.BUFFER or scatters(node):
            cost: float = LOAD_COST
        elif node.op is Ops.CUSTOM_KERNEL:
            kernel = node.arg.kernel
            steps = kernel.outputs[node.arg.output].placement.value.toposort()
            cost = sum(sources) + sum(cost_of(step) * passes(step.ranges.difference(kernel.workers)) for step in steps)
        elif node.op is Ops.EXPAND:
            cost = min(sum(sources), 0.5)  # what is repeated is either hoisted or stored
        elif node.op is Ops.REDUCE_AXIS:
            cost = (sum(sources) + 1) * fold_length(node)
        elif node in components and len(sources) == 2:  # each element is computed by one side alone
            cost = sources[0] + sources[1] * node.src[1].size / node.size
        else:
            cost = sum(sources) + cost_of(node) + (node.op in (Ops.ASSIGN, Ops.PAD, Ops.GATHER))
        costs[node] = min(cost, 1e12)
    return costs


def cost_of_storing(node: UOp) -> int:
    """All of it, in a kernel of its own, and loading it again. That of a mask reads the wider values once more."""
    size = node.size * _widest(node)
    return KERNEL_COST + size * (STORE_COST_PER_BYTE if size <= CACHED_BYTES else UNCACHED_STORE_COST_PER_BYTE)


def _widest(node: UOp, depth: int = 4) -> int:
    is_mask = node.dtype.is_bool and node.op in POINTWISE and depth > 0
    return max([node.dtype.itemsize, *(_widest(each, depth - 1) for each in node.src if is_mask and each.shape)])


def fold_length(reduction: UOp) -> int:
    return reduction.src[0].size // reduction.size


def is_contraction(node: UOp) -> bool:
    """Whether this is a matrix product: a sum of products, each factor of which serves many results."""
    if node.op is not Ops.REDUCE_AXIS or node.src[0].op is not Ops.MUL or fold_length(node) <= SHORT_AXIS:
        return False
    return all(_repeats(factor) > SHORT_AXIS for factor in node.src[0].src)


def _repeats(node: UOp) -> float:
    repeats = 1.0
    while node.op in VIEWS:
        repeats *= node.size / node.src[0].size if node.op is Ops.EXPAND else 1
        node = node.src[0]
    return repeats if node.shape else 1


def passes(loops: Iterable[UOp]) -> int:
    return math.prod([counter.extent for counter in loops])
