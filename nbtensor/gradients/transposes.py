"""How a cotangent goes back through each operation on whole arrays: a view, a write, a fold or a scan."""

from __future__ import annotations

import itertools
import math
import operator
from functools import reduce

from nbtensor.handwritten.scattering import scatter_add
from nbtensor.ir import Ops, UOp, Window, dtypes
from nbtensor.table.windows import inverse, repeats_elements, seen_through

MOST_LAYERS = 32  # an overlapping window is summed in this many shifted copies at most, and else scattered


def transposed(node: UOp, cotangent: UOp) -> tuple[UOp, ...]:
    """The cotangents of the node's leading sources. Those that follow are indices."""
    source, arg = widened(node.src[0]), node.arg
    match node.op:
        case Ops.NOOP | Ops.CONTIGUOUS | Ops.CAST:
            return (cotangent.cast(source.dtype),)
        case Ops.CONTIGUOUS_BACKWARD:
            return (cotangent.contiguous(),)
        case Ops.WHERE:
            return cotangent, node.src[0].where(cotangent, 0), node.src[0].where(0, cotangent)
        case Ops.RESHAPE:
            return (cotangent.reshape(source.shape),)
        case Ops.PERMUTE:
            return (cotangent.permute(inverse(arg)),)
        case Ops.FLIP:
            return (cotangent.flip(arg),)
        case Ops.EXPAND:
            return (summed_to(source.shape, cotangent),)
        case Ops.SHRINK:
            return (cotangent.pad((start, n - stop) for (start, stop), n in zip(arg, source.shape, strict=True)),)
        case Ops.PAD:
            return (cotangent.shrink((lead, lead + n) for (lead, _), n in zip(arg, source.shape, strict=True)),)
        case Ops.STRIDED:
            return (_spread(cotangent, arg, source.shape),)
        case Ops.ASSIGN:
            return cotangent.assign(arg, cotangent.like(0).expand(arg.shape)), seen_through(cotangent, arg)
        case Ops.GATHER:
            return (scatter_add(source.shape, node.src[1:], cotangent),)
        case Ops.REDUCE_AXIS:
            return (_through_fold(arg[0], arg[1], source, widened(node), cotangent),)
        case Ops.SCAN_AXIS:
            return (_through_scan(arg[0], arg[1], source, widened(node), cotangent),)
    raise NotImplementedError(f"{node!r} has no gradient")


def widened(node: UOp) -> UOp:
    """Cotangents of float16 are kept in float32."""
    return node.cast(dtypes.float32) if node.dtype is dtypes.float16 else node


def summed_to(shape: tuple[int, ...], cotangent: UOp) -> UOp:
    """Undoes the broadcasting of a scalar, or of an array of the same rank."""
    axes = [axis for axis, length in enumerate(cotangent.shape) if length > 1 and (not shape or shape[axis] == 1)]
    return (cotangent.reduce_axis(Ops.ADD, axes) if axes else cotangent).reshape(shape)


def _spread(cotangent: UOp, window: Window, shape: tuple[int, ...]) -> UOp:
    """Zeros of that shape, with the cotangent added in through the window."""
    axes = range(len(window.shape))
    subsets = (subset for count in range(len(axes) + 1) for subset in itertools.combinations(axes, count))
    layerings = (tuple(1 if axis in subset else window.shape[axis] for axis in axes) for subset in subsets)
    layer = max((own for own in layerings if not repeats_elements(window._replace(shape=own))), key=math.prod)
    if cotangent.size > MOST_LAYERS * math.prod(layer):
        steps = (_along(UOp.iota(window.shape[axis]) * window.strides[axis], axis, window.shape) for axis in axes)
        return scatter_add((math.prod(shape),), [reduce(operator.add, steps) + window.offset], cotangent).reshape(shape)
    layers = []
    for corner in itertools.product(*(range(0, whole, own) for whole, own in zip(window.shape, layer, strict=True))):
        place = Window(layer, window.strides, window.offset + sum(map(operator.mul, corner, window.strides)))
        piece = cotangent.shrink((at, at + length) for at, length in zip(corner, layer, strict=True))
        layers.append(cotangent.like(0).expand(shape).assign(place, piece))
    return reduce(operator.add, layers)


def _along(vector: UOp, axis: int, shape: tuple[int, ...]) -> UOp:
    return vector.reshape(length if other == axis else 1 for other, length in enumerate(shape)).expand(shape)


def _through_fold(op: Ops, axes: tuple[int, ...], source: UOp, result: UOp, cotangent: UOp) -> UOp:
    if op is Ops.ADD:
        return cotangent.expand(source.shape)
    if op is Ops.MAX:
        is_hit = source.eq(result.expand(source.shape))
        hits = is_hit.cast(source.dtype).reduce_axis(Ops.ADD, axes)
        return is_hit.where((cotangent / hits).expand(source.shape), 0)
    if len(axes) > 1:
        inner = source.reduce_axis(op, axes[1:])
        return _through_fold(op, axes[1:], source, inner, _through_fold(op, axes[:1], inner, result, cotangent))
    # The product of all the others, found without dividing, so that zeros need no care.
    (axis,) = axes
    before = _shifted(source.scan_axis(op, axis), axis, -1, 1)
    return cotangent.expand(source.shape) * before * _shifted(_scanned_backward(op, source, axis), axis, 1, 1)


def _through_scan(op: Ops, axis: int, source: UOp, result: UOp, cotangent: UOp) -> UOp:
    if op is Ops.ADD:
        return _scanned_backward(op, cotangent, axis)
    if op is Ops.MUL:
        return _shifted(result, axis, -1, 1) * _carried_back(cotangent, _shifted(source, axis, 1, 0), axis)
    is_record = source > _shifted(result, axis, -1, -math.inf)
    return is_record.where(_carried_back(cotangent, _shifted((~is_record).cast(source.dtype), axis, 1, 0), axis), 0)


def _scanned_backward(op: Ops, node: UOp, axis: int) -> UOp:
    flipped = [other == axis for other in range(len(node.shape))]
    return node.flip(flipped).scan_axis(op, axis).flip(flipped)


def _carried_back(terms: UOp, factors: UOp, axis: int) -> UOp:
    """Solves `total[i] = terms[i] + factors[i] * total[i + 1]`. Each round doubles how far the totals reach."""
    for doubling in range((terms.shape[axis] - 1).bit_length()):
        terms = (terms + factors * _shifted(terms, axis, 1 << doubling, 0)).contiguous()
        factors = (factors * _shifted(factors, axis, 1 << doubling, 0)).contiguous()
    return terms


def _shifted(node: UOp, axis: int, distance: int, outside: float) -> UOp:
    """Element i is the node's element i + distance, or `outside` if there is none."""
    length, lead, trail = node.shape[axis], max(-distance, 0), max(distance, 0)
    kept = node.shrink((trail, length - lead) if other == axis else (0, n) for other, n in enumerate(node.shape))
    moved = kept.pad((lead, trail) if other == axis else (0, 0) for other in range(len(node.shape)))
    position = _along(UOp.iota(length), axis, node.shape)
    return ((position >= lead) & (position < length - trail)).where(moved, outside) if outside else moved
