"""The floating-point faults that can begin at a node, and the elements at which each does."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.ops import FUNCTIONS


class Kind(NamedTuple):
    flag: int
    setting: str  # in `np.errstate`
    text: str


KINDS = INVALID, DIVIDE, OVERFLOW = (
    Kind(1, "invalid", "invalid value"),
    Kind(2, "divide", "divide by zero"),
    Kind(4, "over", "overflow"),
)

_NAMES = {
    Ops.ADD: "add",
    Ops.SUB: "subtract",
    Ops.MUL: "multiply",
    Ops.MULACC: "multiply",
    Ops.FDIV: "divide",
    Ops.SQRT: "sqrt",
    Ops.RECIPROCAL: "reciprocal",
    **FUNCTIONS,
    Ops.CAST: "cast",
    Ops.REDUCE_AXIS: "reduce",
    Ops.SCAN_AXIS: "accumulate",
}
_WITH_POLES = frozenset(("log", "log2", "log10", "log1p", "arctanh"))
_DIVISIONS = frozenset(("divide", "reciprocal", "floor_divide", "remainder", "fmod"))
_FAULTLESS = frozenset(
    ("absolute", "minimum", "fmin", "fmax", "floor", "ceil", "rint", "sign", "copysign", "heaviside", "signbit")
) | {"tanh", "arctan", "arctan2", "arcsinh", "cbrt"}


class Suspect(NamedTuple):
    node: UOp
    kind: Kind
    name: str  # NumPy's, for the operation

    @property
    def message(self) -> str:
        return f"{self.kind.text} encountered in {self.name}"


def name_of(node: UOp) -> str:
    """NumPy's name for the operation, if it can be at fault."""
    if node.op is Ops.MATH:
        name: str = node.arg if node.arg not in _FAULTLESS and hasattr(np, node.arg) else ""
    elif node.op in (Ops.REDUCE_AXIS, Ops.SCAN_AXIS) and node.arg[0] is Ops.MAX:
        return ""
    else:
        name = "matmul" if node.op is Ops.REDUCE_AXIS and len(terms(node)) > 1 else _NAMES.get(node.op, "")
    if name == "cast":
        source, target = node.src[0].dtype, node.dtype
        narrows = target is dtypes.float16 or (source.is_float and source.bits > target.bits)
        return name if (narrows if target.is_float else source.is_float and target.is_int) else ""
    if not name or node.dtype.is_float:
        return name
    return name if name in _DIVISIONS and node.src[-1].lowest <= 0 <= node.src[-1].highest else ""


def faults_of(node: UOp) -> Iterator[tuple[Kind, UOp]]:
    """For each kind of fault that can begin at the node, in NumPy's order, the elements where it does."""
    if not (name := name_of(node)):
        return
    first, last = node.src[0], node.src[-1]
    if not node.dtype.is_float:
        if name != "cast":
            yield DIVIDE, last.eq(0)
        else:
            reach = 2.0 ** (31 if node.dtype.bits < 32 or node.dtype is dtypes.int32 else 63)
            number, is_unsigned = first.cast(dtypes.float64), node.dtype is dtypes.uint64
            yield INVALID, ~((number >= -reach) & (number < reach * (1 + is_unsigned)))
        return
    is_endless = is_infinite(node) & ~_in_any_source(node, lambda source: ~is_finite(source))
    if name in _WITH_POLES:
        yield DIVIDE, is_endless
    elif name in _DIVISIONS or name == "power":
        is_pole = _widened(first if name == "power" else last).eq(0)
        yield DIVIDE, is_endless & is_pole
        yield OVERFLOW, is_endless & ~is_pole
    elif name != "sqrt":
        yield OVERFLOW, is_endless
    if name != "cast":
        yield INVALID, _is_nan(node) & ~_in_any_source(node, _is_nan)


def faults_of_update(node: UOp) -> Iterator[tuple[Kind, UOp]]:
    """The same for `x += y` and its kin, judged without the old x. Only the processor's flags can confirm one."""
    other = node.src[1]
    is_endless, is_zero = is_infinite(node) & is_finite(other), other.eq(0)
    if node.op is Ops.FDIV:
        yield DIVIDE, is_endless & is_zero
    yield OVERFLOW, is_endless & ~is_zero
    is_extreme = is_infinite(other) if node.op in (Ops.ADD, Ops.SUB) else is_infinite(other) | is_zero
    yield INVALID, _is_nan(node) & is_extreme


def terms(reduction: UOp) -> tuple[UOp, ...]:
    """What is folded. A matrix product is searched by its two factors, which is far less work."""
    (source,) = reduction.src
    is_product = source.op is Ops.MUL and all(factor.op is Ops.EXPAND for factor in source.src)
    return source.src if is_product and reduction.arg[0] is Ops.ADD else (source,)


def over_axes(term: UOp, reduction: UOp, test: Callable[[UOp], UOp] = lambda term: term) -> UOp:
    """The bits that the test gives for any of the elements that each result of the reduction folds."""
    term = term.src[0] if term.op is Ops.EXPAND and term.src[0].shape else term
    axes = [axis for axis in reduction.arg[1] if term.shape[axis] > 1]
    return (test(term).reduce_axis(Ops.OR, axes) if axes else test(term)).expand(reduction.shape)


def is_finite(node: UOp) -> UOp:
    return abs(_widened(node)) < math.inf


def is_infinite(node: UOp) -> UOp:
    return abs(_widened(node)).eq(math.inf)


def _is_nan(node: UOp) -> UOp:
    return _widened(node).ne(_widened(node))


def _widened(node: UOp) -> UOp:
    """Kernels only hold float16, and compute nothing in it."""
    return node if node.dtype.is_float and node.dtype is not dtypes.float16 else node.cast(dtypes.float32)


def _in_any_source(node: UOp, test: Callable[[UOp], UOp]) -> UOp:
    if node.op is Ops.SCAN_AXIS:
        return test(node.src[0]).scan_axis(Ops.MAX, node.arg[1])
    if node.op is Ops.REDUCE_AXIS:
        return reduce(operator.or_, (over_axes(term, node, test) for term in terms(node)))
    return reduce(operator.or_, map(test, node.src))
