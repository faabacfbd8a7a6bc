"""Finds in a graph the NumPy calls that capture took apart, so that NumPy is not charged for the pieces.

Each idiom takes the last node of such a call, and gives the one step that does it, or None.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbtensor.ir import Ops, UOp
from nbtensor.ir.evaluate import FOLDS, UFUNCS, Array, values_of
from nbtensor.ir.ops import VIEWS


class Call(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[UOp, ...]
    is_pointwise: bool = False


class Context(NamedTuple):
    users: Counter[UOp]
    places: Mapping[UOp, Hashable]  # the nodes of one call share one object


def unstretched(array: Array) -> Array:
    """The array with its broadcast axes cut to length one."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)] if 0 in array.strides else array


def product(node: UOp, context: Context) -> Call | None:
    """`a @ b`, `np.dot` and `np.einsum`, but not a `*` and a `sum` that were written apart."""
    if node.op is not Ops.REDUCE_AXIS or node.arg[0] is not Ops.ADD or (terms := node.src[0]).op is not Ops.MUL:
        return None
    if context.places.get(terms) is not context.places.get(node) or any(
        each.shape != terms.shape for each in terms.src
    ):
        return None
    if terms.src[0] is terms.src[1] and terms.src[0].op is Ops.SUB:  # a variance, which NumPy squares and sums
        return None
    return Call(partial(_contract, node.arg[1]), terms.src)


def _contract(summed: tuple[int, ...], left: Array, right: Array) -> Array:
    shape, (a, b) = left.shape, map(unstretched, (left, right))
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    rows, columns = ([axis for axis in kept if own.shape[axis] > other.shape[axis]] for own, other in ((a, b), (b, a)))
    batch = [axis for axis in kept if axis not in rows + columns]

    def matrices(whole: Array, small: Array, first: list[int], second: list[int], absent: list[int]) -> Array:
        part = whole[tuple(slice(None if axis in summed else length) for axis, length in enumerate(small.shape))]
        sizes = (math.prod(shape[axis] for axis in axes) for axes in (first, second))
        return part.transpose(batch + first + second + absent).reshape(*(small.shape[axis] for axis in batch), *sizes)

    result = _product(matrices(left, a, rows, list(summed), columns), matrices(right, b, list(summed), columns, rows))
    lengths = [*result.shape[:-2], *(shape[axis] for axis in rows + columns), *[1] * len(summed)]
    ranked = result.reshape(lengths).transpose(np.argsort([*batch, *rows, *columns, *summed]))
    whole = tuple(1 if axis in summed else length for axis, length in enumerate(shape))
    return ranked if ranked.shape == whole else np.broadcast_to(ranked, whole)


def _product(left: Array, right: Array) -> Any:
    """Rows that each begin one element later are `np.convolve`'s, which is much quicker on them than `@` is."""
    if right.shape[1:] == (1,) and left.strides == (left.itemsize,) * 2 and min(left.shape) > 1:
        signal = as_strided(left, (sum(left.shape) - 1,), left.strides[:1])
        return np.correlate(signal, right[:, 0])[:, None]
    return left @ right


def _unmirrored(node: UOp) -> UOp | None:
    """The x of `-x` or `~x`, which turn the order of values around."""
    if node.op is Ops.NEG and node.dtype.is_float:
        return node.src[0]
    is_inverse = node.op is Ops.XOR and node.src[1] is node.like(-1)
    return node.src[0] if is_inverse else None


def _minimum_of(node: UOp) -> tuple[UOp, UOp] | None:
    """The fold and its operand, if the node is a mirrored maximum of mirrored values."""
    fold = _unmirrored(node)
    if fold is None or fold.op not in (Ops.REDUCE_AXIS, Ops.SCAN_AXIS) or fold.arg[0] is not Ops.MAX:
        return None
    return None if (values := _unmirrored(fold.src[0])) is None else (fold, values)


def minimum(node: UOp, context: Context) -> Call | None:
    """`np.min` and `np.minimum.accumulate`."""
    if (found := _minimum_of(node)) is None:
        return None
    fold, values = found
    function = np.minimum.accumulate if fold.op is Ops.SCAN_AXIS else partial(np.minimum.reduce, keepdims=True)
    return Call(partial(function, axis=fold.arg[1]), (values,))


def first_extreme(node: UOp, context: Context) -> Call | None:
    """`np.argmax` and `np.argmin`: the largest of a countdown, among the places that hold the extreme."""
    if node.op is not Ops.REDUCE_AXIS or node.arg[0] is not Ops.MAX or node.src[0].op is not Ops.WHERE:
        return None
    (axis, *others), (hit, countdown, otherwise) = node.arg[1], node.src[0].src
    values_are_floats = hit.op is Ops.OR
    equal = hit.src[0] if values_are_floats else hit
    if others or equal.op is not Ops.CMPEQ or _under_views(otherwise) is not otherwise.like(0):
        return None
    values, extreme = equal.src[0], _under_views(equal.src[1])
    if values_are_floats != values.dtype.is_float or (values_are_floats and hit.src[1] is not values.ne(values)):
        return None
    fold, folded = _minimum_of(extreme) or (extreme, extreme.src[0] if extreme.src else extreme)
    if (fold.op, fold.arg, folded) != (Ops.REDUCE_AXIS, node.arg, values) or not _counts_down(countdown, axis):
        return None
    if equal.src[1] is not extreme.expand(values.shape):
        return None
    position = np.argmax if fold is extreme else np.argmin
    return Call(lambda x: x.shape[axis] - position(x, axis, keepdims=True), (values,))


def _under_views(node: UOp) -> UOp:
    while node.op in VIEWS:
        node = node.src[0]
    return node


def _counts_down(node: UOp, axis: int) -> bool:
    if not node.shape or any(each.op in (Ops.BUFFER, Ops.DEFINE_VAR) for each in node.toposort()):
        return False
    counts, length = unstretched(values_of([node])[0]), node.shape[axis]
    return counts.size == counts.shape[axis] and np.array_equal(counts.ravel(), np.arange(length, 0, -1))


def lookup(node: UOp, context: Context) -> Call | None:
    """`table[indices]`, in which NumPy counts negative indices from the end as it goes."""
    if node.op is not Ops.GATHER or len(node.src) != 2:
        return None
    table, at = node.src
    if at.op is Ops.WHERE and at is (at.src[2] < 0).where(at.src[2] + table.shape[0], at.src[2]):
        return Call(_looked_up, (table, at.src[2]))
    return Call(partial(np.take, axis=0, mode="clip"), node.src)


def _looked_up(table: Array, at: Array) -> Any:
    try:
        return table[at]
    except IndexError:  # the graph clamps, and reports the fault by a result of its own
        return np.take(table, np.where(at < 0, at + len(table), at), axis=0, mode="clip")


def finiteness(node: UOp, context: Context) -> Call | None:
    """`np.isfinite` and `np.isinf`."""
    if node.op not in (Ops.CMPLT, Ops.CMPEQ) or (node.src[0].op, node.src[0].arg) != (Ops.MATH, "absolute"):
        return None
    is_infinity = node.src[1].op is Ops.CONST and node.src[1].arg == math.inf
    return Call(np.isfinite if node.op is Ops.CMPLT else np.isinf, node.src[0].src) if is_infinity else None


def clip(node: UOp, context: Context) -> Call | None:
    """`np.clip`."""
    if (node.op, node.arg) != (Ops.MATH, "minimum") or (raised := node.src[0]).op is not Ops.MAX:
        return None
    is_one_call = context.users[raised] == 1 and context.places.get(raised) is context.places.get(node)
    return Call(np.clip, (*raised.src, node.src[1]), is_pointwise=True) if is_one_call else None


def special_function(node: UOp, context: Context) -> Call | None:
    """What users take from SciPy, as NumPy lacks it."""
    if node.op is Ops.MATH and node.arg in ("erf", "erfc") and find_spec("scipy"):
        return Call(getattr(import_module("scipy.special"), node.arg), node.src)
    return None


def promotion(node: UOp, context: Context) -> Call | None:
    """Arithmetic on mixed types, and sums in a wider one. NumPy casts a little at a time, and makes no array of it."""

    def uncast(source: UOp) -> UOp:
        is_implicit = source.op is Ops.CAST and np.can_cast(source.src[0].dtype.numpy, source.dtype.numpy)
        return source.src[0] if is_implicit and context.places.get(source) is context.places.get(node) else source

    if (operands := tuple(map(uncast, node.src))) == node.src:
        return None
    common = node.src[0].dtype.numpy
    if node.op is Ops.REDUCE_AXIS:
        return Call(partial(FOLDS[node.arg[0]].reduce, axis=node.arg[1], dtype=common, keepdims=True), operands)
    if isinstance(function := UFUNCS.get(node.op), np.ufunc):
        return Call(partial(function, signature=(*[common] * function.nin, None)), operands, is_pointwise=True)
    return None


IDIOMS = (product, minimum, first_extreme, lookup, finiteness, clip, special_function, promotion)
