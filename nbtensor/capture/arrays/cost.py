"""What pending work costs, and whether it is better done twice than stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

from nbtensor.capture.arrays.layout import REMEMBERED
from nbtensor.ir import Ops, UOp
from nbtensor.ir.ops import FUNCTIONS, POINTWISE
from nbtensor.schedule.costs import is_contraction
from nbtensor.table.value import Value

# Rough costs for one element, in additions.
_STORING = 24
_DIVIDER = (Ops.FDIV, Ops.RECIPROCAL, Ops.SQRT)
_COSTS = {Ops.BUFFER: 4, Ops.GATHER: 8, Ops.ASSIGN: 12, Ops.SCAN_AXIS: 24, **dict.fromkeys(_DIVIDER, 3)}
_MATHS_FUNCTION = 12
_SLOW_IN_NUMPY = 6
_TILING_GAIN = 8  # of a matrix product, whose factors stay in registers
_PLAIN_MATHS = frozenset(("absolute", "minimum", "floor", "ceil", "rint", "sign", "copysign", "fmin", "fmax"))

_LARGE = 1 << 24  # elements
_BLOWN_UP = 16  # times the elements that it is made from


@lru_cache(REMEMBERED)
def is_worth_storing(value: Value) -> bool:
    nodes = UOp.sink(*value.parts).toposort()
    if is_blown_up(value.size, sum(node.size for node in nodes if node.op is Ops.BUFFER)):
        return False
    # Two kernels may group a float sum differently, and the array must not disagree with a scalar taken from it.
    return has_float_sum(value) or sum(map(_cost, nodes)) > _STORING * value.size


def _search_for(test: Callable[[UOp], bool]) -> Callable[[Value], bool]:
    """Whether a value is made with a reduction that passes the test."""

    @lru_cache(REMEMBERED)
    def has_one(value: Value) -> bool:
        return any(node.op is Ops.REDUCE_AXIS and test(node) for node in UOp.sink(*value.parts).toposort())

    return has_one


has_float_sum = _search_for(lambda node: node.dtype.is_float and node.arg[0] is not Ops.MAX)
has_maximum = _search_for(lambda node: node.arg[0] is Ops.MAX)
has_matrix_product = _search_for(is_contraction)


def work_of(results: Sequence[Value], operands: Sequence[Value]) -> int:
    """NumPy's time for one operation, as so many elements added."""
    functions = {node.arg for node in _own_nodes(results, operands) if _is_maths_function(node)}
    is_slow = functions - ({"hypot"} if any(value.is_complex for value in operands) else set())  # which has vectors
    return max(value.size for value in (*results, *operands)) * (_SLOW_IN_NUMPY if is_slow else 1)


def effort_of(results: Sequence[Value], operands: Sequence[Value]) -> int:
    """A kernel's time for one operation, in additions."""
    nodes = _own_nodes(results, operands)
    effort = sum(map(_cost, nodes)) // (_TILING_GAIN if any(map(is_contraction, nodes)) else 1)
    return effort + sum(value.size for value in results)


def _own_nodes(results: Sequence[Value], operands: Sequence[Value]) -> Sequence[UOp]:
    known = frozenset(part for operand in operands for part in operand.parts)
    return UOp.sink(*(part for result in results for part in result.parts)).toposort(lambda node: node not in known)


def is_blown_up(size: int, inputs: int) -> bool:
    """Whether an array is so much larger than its inputs that storing it might be what exhausts the memory."""
    return size > max(_LARGE, _BLOWN_UP * inputs)


def _is_maths_function(node: UOp) -> bool:
    return node.op in FUNCTIONS or (node.op is Ops.MATH and node.arg not in _PLAIN_MATHS)


def _cost(node: UOp) -> int:
    if node.op is Ops.REDUCE_AXIS:
        return node.src[0].size
    if _is_maths_function(node):
        return _MATHS_FUNCTION * node.size
    return _COSTS.get(node.op, int(node.op in POINTWISE)) * node.size if node.shape else 0
