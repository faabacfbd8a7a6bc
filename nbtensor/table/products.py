"""Products. Each is a sum over a broadcast product, which the scheduler never stores."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbtensor.ir import Window
from nbtensor.ir.args import row_major_strides
from nbtensor.table.definition import defines
from nbtensor.table.folds import dropped, fold, widened
from nbtensor.table.pieces import joined
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value, call, promoted

Labels = Sequence[Hashable]
Term = tuple[Value, Labels]


def contracted(terms: Sequence[Term], kept: Labels) -> Value:
    """Multiplies the terms, matching axes by label, and sums over the labels that are not kept."""
    values = promoted(*(Value(*value.parts) for value, _ in terms))
    labels = list(dict.fromkeys([*kept, *(label for _, own in terms for label in own)]))
    factors = [_spread(widened(value), own, labels) for value, (_, own) in zip(values, terms, strict=True)]
    summed = tuple(range(len(kept), len(labels)))
    if len(factors) == 2 and factors[0].is_complex and summed:  # four real products, each of which can be tiled
        (ac, ad), (bc, bd) = (
            [fold(np.add, Value(p) * Value(q), summed) for q in factors[1].parts] for p in factors[0].parts
        )
        return dropped(Value((ac - bd).node, (ad + bc).node), summed)
    product = reduce(operator.mul, factors)
    return dropped(fold(np.add, product, summed) if summed else product, summed).cast(values[0].dtype)


def _spread(value: Value, own: Labels, labels: Labels) -> Value:
    """The value with one axis for each label. A label that it has twice takes the diagonal."""
    if len(own) != value.ndim:
        raise ValueError("the subscripts do not fit an operand")
    lengths = dict(zip(own, value.shape, strict=True))
    if tuple(lengths[label] for label in own) != value.shape:
        raise ValueError("the axes of a diagonal differ in length")
    if len(lengths) < len(own):
        steps = list(zip(own, row_major_strides(value.shape), strict=True))
        strides = tuple(sum(stride for other, stride in steps if other == label) for label in lengths)
        value = value.map(lambda node: node.strided(Window(tuple(lengths.values()), strides)))
    order = [list(lengths).index(label) for label in labels if label in lengths]
    return value.permute(order).reshape(lengths.get(label, 1) for label in labels)


def _paired(a: Value, b: Value, axes_a: Sequence[int], axes_b: Sequence[int]) -> Value:
    if [a.shape[axis] for axis in axes_a] != [b.shape[axis] for axis in axes_b]:
        raise ValueError("the summed axes differ in length")
    left = [axes_a.index(axis) if axis in axes_a else f"a{axis}" for axis in range(a.ndim)]
    right = [axes_b.index(axis) if axis in axes_b else f"b{axis}" for axis in range(b.ndim)]
    return contracted([(a, left), (b, right)], [label for label in left + right if isinstance(label, str)])


@defines(operator.matmul, np.matmul, np.linalg.matmul)
def matmul(a: Value, b: Value, /) -> Value:
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError("the summed axes differ in length")
    left = [*range(2 - a.ndim, 0), "row", "sum"][-a.ndim :]
    right = [*range(2 - b.ndim, 0), "sum", "column"][: b.ndim]
    kept = [*range(2 - max(a.ndim, b.ndim), 0), *(label for label in ("row", "column") if label in left + right)]
    return contracted([(a, left), (b, right)], kept)


@defines(np.dot, np.ndarray.dot, limits="a number as a factor")
def dot(a: Value, b: Value) -> Value:
    if not (a.ndim and b.ndim):  # BLAS would give zero for zero times infinity
        raise UnsupportedError("it is compiled for two arrays; multiply by a number with *")
    return _paired(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)])


@defines(np.inner)
def inner(a: Value, b: Value, /) -> Value:
    return _paired(a, b, [a.ndim - 1], [b.ndim - 1]) if a.ndim and b.ndim else _paired(a, b, [], [])


@defines(np.vdot)
def vdot(a: Value, b: Value, /) -> Value:
    return _paired((call(np.conjugate, a) if a.is_complex else a).flat(), b.flat(), [0], [0])


def _with_last(a: Value, axis: int) -> Value:
    order = list(range(a.ndim))
    order.append(order.pop(axis))
    return a.permute(order)


@defines(np.vecdot)
def vecdot(a: Value, b: Value, /, *, axis: int = -1) -> Value:
    a, b = _with_last(a, axis), _with_last(b, axis)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("the summed axes differ in length")
    terms = [(call(np.conjugate, a) if a.is_complex else a, range(-a.ndim, 0)), (b, range(-b.ndim, 0))]
    return contracted(terms, range(-max(a.ndim, b.ndim), -1))


if hasattr(np, "matvec"):  # from NumPy 2.2 on

    @defines(np.matvec)
    def matvec(matrix: Value, vector: Value, /) -> Value:
        product = matmul(matrix, vector.reshape((*vector.shape, 1)))
        return product.reshape(product.shape[:-1])

    @defines(np.vecmat)
    def vecmat(vector: Value, matrix: Value, /) -> Value:
        return matvec(_with_last(matrix, -2), call(np.conjugate, vector) if vector.is_complex else vector)


@defines(np.kron)
def kron(a: Value, b: Value) -> Value:
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(*((1,) * (rank - side.ndim) + side.shape for side in (a, b)), strict=True))
    left, right = a.reshape(n for m, _ in pairs for n in (m, 1)), b.reshape(n for _, m in pairs for n in (1, m))
    return (left * right).reshape(map(math.prod, pairs))


def _small_cross(a: Any, b: Any) -> Any:
    left, right = (np.ones_like(side, shape=(*np.shape(side)[:-1], 3)) for side in (a, b))
    return np.cross(left, right)


@defines(np.cross, probe=_small_cross, limits="vectors in the plane, or along another axis than the last")
def cross(a: Value, b: Value) -> Value:
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise UnsupportedError("it is compiled for vectors of three elements")
    (ax, ay, az), (bx, by, bz) = ([side.cut(side.ndim - 1, at, at + 1) for at in range(3)] for side in promoted(a, b))
    return joined([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], max(a.ndim, b.ndim) - 1)


@defines(np.outer)
def outer(a: Value, b: Value) -> Value:
    return _paired(a.flat(), b.flat(), [], [])


@defines(np.tensordot)
def tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    axes_a, axes_b = axes if isinstance(axes, list | tuple) else (range(-axes, 0), range(axes))
    return _paired(a, b, normalize_axis_tuple(axes_a, a.ndim), normalize_axis_tuple(axes_b, b.ndim))


@defines(np.einsum, limits="operands between lists of axes")
def einsum(subscripts: str, *operands: Value, optimize: Any = False) -> Value:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = [(value, _labels(text, value.ndim)) for text, value in zip(inputs.split(","), operands, strict=True)]
    counts = Counter(label for _, own in terms for label in own)
    dotted = sum(isinstance(label, int) for label in counts)
    if not arrow:
        output = "..." + "".join(sorted(label for label in counts if isinstance(label, str) and counts[label] == 1))
    kept = _labels(output, len(output.replace("...", "")) + dotted)
    dtype = np.result_type(*(value.dtype for value in operands))
    terms = [(widened(value.cast(dtype)), own) for value, own in terms]
    while len(terms) > 2:
        terms = _with_cheapest_pair_contracted(terms, kept)
    return contracted(terms, kept)


def _labels(text: str, ndim: int) -> Labels:
    before, dots, after = text.partition("...")
    return [*before, *range(len(before + after) - ndim if dots else 0, 0), *after]


def _with_cheapest_pair_contracted(terms: list[Term], kept: Labels) -> list[Term]:
    """Takes first the two terms whose product is smallest, so that a chain of matrices costs what it should."""

    def size(pair: tuple[int, int]) -> int:
        lengths = sorted(
            (n, str(label)) for at in pair for label, n in zip(terms[at][1], terms[at][0].shape, strict=True)
        )
        return math.prod({label: length for length, label in lengths}.values())

    pair = min(((first, second) for second in range(len(terms)) for first in range(second)), key=size)
    chosen, others = [terms[at] for at in pair], [term for at, term in enumerate(terms) if at not in pair]
    needed = {*kept, *(label for _, own in others for label in own)}
    labels = list(dict.fromkeys(label for _, own in chosen for label in own if label in needed))
    return [(contracted(chosen, labels), labels), *others]
