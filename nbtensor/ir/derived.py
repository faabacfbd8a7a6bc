"""What follows from a node's sources: its shape, its integer bounds and the loops that it depends on.

Each is worked out once, when the node is made, so nothing here walks the graph.
"""

from __future__ import annotations

from typing import Any

from nbtensor.ir.args import Shape
from nbtensor.ir.fields import Fields, Node
from nbtensor.ir.ops import POINTWISE, Ops

Bounds = tuple[float, float]

_NO_RANGES: frozenset[Any] = frozenset()
_CLOSERS = frozenset((Ops.END, Ops.REDUCE, Ops.CONTRACT))
_INSIDE_KERNELS = frozenset(
    (Ops.CONST, Ops.DEFINE_VAR, Ops.RANGE, Ops.INDEX, Ops.LOAD, Ops.STORE, Ops.END, Ops.VECTORIZE, Ops.SINK)
)
_BOUND_BY_BOTH = frozenset(
    (Ops.ADD, Ops.SUB, Ops.MUL, Ops.MAX, Ops.IDIV, Ops.MOD, Ops.AND, Ops.SHR, Ops.CMPLT, Ops.CMPLE)
)
_KEEP_SHAPE = frozenset(
    (Ops.FLIP, Ops.ASSIGN, Ops.SCAN_AXIS, Ops.CONTIGUOUS, Ops.CONTIGUOUS_BACKWARD, Ops.DETACH, Ops.COPY, Ops.NOOP)
)


def shape_of(node: Fields) -> Shape:
    """Scalars, and everything inside a kernel, have the shape `()`."""
    op, src, arg = node.op, node.src, node.arg
    if op in POINTWISE:
        for source in src:
            if source.shape:
                return source.shape
        return ()
    if op in _INSIDE_KERNELS:
        return ()
    if op in _KEEP_SHAPE:
        return src[0].shape if src else ()
    match op:
        case Ops.BUFFER | Ops.IOTA:
            return (arg,)
        case Ops.RESHAPE | Ops.EXPAND:
            return tuple(arg)
        case Ops.STRIDED:
            return tuple(arg.shape)
        case Ops.PERMUTE:
            return tuple(src[0].shape[axis] for axis in arg)
        case Ops.SHRINK:
            return tuple(end - begin for begin, end in arg)
        case Ops.PAD:
            return tuple(before + length + after for length, (before, after) in zip(src[0].shape, arg, strict=True))
        case Ops.REDUCE_AXIS:
            return tuple(1 if axis in arg[1] else length for axis, length in enumerate(src[0].shape))
        case Ops.GATHER:
            return src[1].shape + src[0].shape[len(src) - 1 :]
        case Ops.CUSTOM_KERNEL:
            return tuple(arg.kernel.outputs[arg.output].shape)
        case Ops.AFTER:
            return src[0].shape
        case Ops.BUFFER_VIEW:
            return (arg[0],)
        case Ops.MSTACK | Ops.ALLREDUCE:
            return src[0].shape
        case Ops.MSELECT:
            return src[0].src[arg].shape if src[0].op is Ops.MSTACK else src[0].shape
        case Ops.MULTI if src[0].shape:
            first = src[0].shape
            return (*first[:arg], sum(piece.shape[arg] for piece in src[0].src), *first[arg + 1 :])
    return ()


def ranges_of(node: Node) -> frozenset[Node]:
    """The loops that must be open for the node to have a value."""
    ranges = _NO_RANGES
    for source in node.src:
        if not source.ranges <= ranges:
            ranges = ranges | source.ranges if ranges else source.ranges
    if node.op is Ops.RANGE:
        return ranges | {node}
    return ranges.difference(node.src[1:]) if node.op in _CLOSERS else ranges


def bounds_of(node: Fields) -> Bounds:
    """Inclusive bounds of an integer or a bool. A result that may wrap has the bounds of its type."""
    limits = node.dtype.limits
    if not (node.dtype.is_int or node.dtype.is_bool):
        return limits
    bounds = _unwrapped_bounds(node)
    return bounds if bounds is not None and limits[0] <= bounds[0] and bounds[1] <= limits[1] else limits


def _unwrapped_bounds(node: Fields) -> Bounds | None:
    src = node.src
    if node.op in _BOUND_BY_BOTH and not src[0].dtype.is_float:
        return _binary_bounds(node.op, int(src[0].lowest), int(src[0].highest), int(src[1].lowest), int(src[1].highest))
    match node.op:
        case Ops.CONST:
            return node.arg, node.arg
        case Ops.VCONST:
            return min(node.arg), max(node.arg)
        case Ops.DEFINE_VAR:
            bounds: Bounds | None = node.arg.bounds
            return bounds
        case Ops.RANGE | Ops.SPECIAL:
            return 0, max(src[0].highest - 1, 0)
        case Ops.CAST | Ops.GEP if not src[0].dtype.is_float:
            return src[0].lowest, src[0].highest
        case Ops.NEG:
            return -src[0].highest, -src[0].lowest
        case Ops.WHERE:
            return min(src[1].lowest, src[2].lowest), max(src[1].highest, src[2].highest)
        case Ops.VECTORIZE:
            return min(lane.lowest for lane in src), max(lane.highest for lane in src)
        case Ops.MATH if node.arg == "minimum":
            return min(src[0].lowest, src[1].lowest), min(src[0].highest, src[1].highest)
    return None


def _binary_bounds(op: Ops, a_low: int, a_high: int, b_low: int, b_high: int) -> Bounds | None:
    match op:
        case Ops.ADD:
            return a_low + b_low, a_high + b_high
        case Ops.SUB:
            return a_low - b_high, a_high - b_low
        case Ops.MUL:
            corners = (a_low * b_low, a_low * b_high, a_high * b_low, a_high * b_high)
            return min(corners), max(corners)
        case Ops.MAX:
            return max(a_low, b_low), max(a_high, b_high)
        case Ops.IDIV if b_low > 0:
            lowest = a_low // b_high if a_low >= 0 else -(-a_low // b_low)
            return lowest, a_high // b_low if a_high >= 0 else -(-a_high // b_high)
        case Ops.MOD if b_low > 0:
            return min(0, max(a_low, 1 - b_high)), max(0, min(a_high, b_high - 1))
        case Ops.AND if a_low >= 0 or b_low >= 0:
            return 0, min(high for low, high in ((a_low, a_high), (b_low, b_high)) if low >= 0)
        case Ops.SHR if a_low >= 0 and b_low >= 0:
            return a_low >> min(b_high, 64), a_high >> min(b_low, 64)
        case Ops.CMPLT:
            return a_high < b_low, a_low < b_high
        case Ops.CMPLE:
            return a_high <= b_low, a_low <= b_high
    return None
