"""`reduce` and `accumulate` for the ufuncs that kernels cannot fold with directly, said with those that they can."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from nbtensor.ir import UOp
from nbtensor.table.folds import FOLDABLE, fold
from nbtensor.table.pieces import joined, pasted
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, call, iota

LONGEST_WRITTEN_OUT = 16
BLOCK = 8
REGROUPABLE = (
    *(np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_xor),
    *(np.logaddexp, np.logaddexp2, np.hypot, np.gcd),
)


def identity(ufunc: np.ufunc, a: Value) -> Value:
    return Scalar(ufunc.reduce(np.empty(0, a.dtype), dtype=a.dtype))


def any_fold(ufunc: np.ufunc, a: Value, axes: tuple[int, ...], *, running: bool = False) -> Value:
    """As `fold`, for every ufunc of two operands."""
    if ufunc in FOLDABLE and not (a.is_complex and ufunc is np.multiply):
        return fold(ufunc, a, axes, running=running)
    for axis in axes:
        others = [other for other in range(a.ndim) if other != axis]
        folded = _along_rows(ufunc, a.permute([*others, axis]), running)
        a = folded.permute([*range(axis), a.ndim - 1, *range(axis, a.ndim - 1)])
    return a


def _along_rows(ufunc: np.ufunc, a: Value, running: bool) -> Value:
    last, length = a.ndim - 1, a.shape[-1]
    if ufunc is np.subtract and length > LONGEST_WRITTEN_OUT:
        return fold(np.add, iota(length).eq(0).where(a, -a), (last,), running=running)
    if ufunc in REGROUPABLE:
        return iota(length).eq(0).where(a, _scanned(ufunc, a)) if running else _reduced(ufunc, a)
    if length > LONGEST_WRITTEN_OUT or (ufunc is np.power and a.dtype.kind == "i"):
        raise UnsupportedError(f"{ufunc.__name__} is folded only along an axis of up to {LONGEST_WRITTEN_OUT} elements")
    step = partial(call, ufunc)
    return joined(list(accumulate(_columns(a), step)), last) if running else reduce(step, _columns(a))


def _columns(a: Value) -> list[Value]:
    return [a.cut(a.ndim - 1, at, at + 1) for at in range(a.shape[-1])]


def _in_blocks(ufunc: np.ufunc, a: Value, split: Callable[[int], tuple[int, int]]) -> Value:
    """The last axis as two, filled up with the identity."""
    *leading, length = a.shape
    count = -(-length // BLOCK)
    return pasted(identity(ufunc, a).expand((*leading, count * BLOCK)), a, [0] * a.ndim).reshape(
        (*leading, *split(count))
    )


def _reduced(ufunc: np.ufunc, a: Value) -> Value:
    """A tree, each level of which is a kernel."""
    step = partial(call, ufunc)
    while a.shape[-1] > BLOCK:
        blocks = _in_blocks(ufunc, a, lambda count: (BLOCK, count))
        rows = (blocks.cut(a.ndim - 1, at, at + 1) for at in range(BLOCK))
        a = reduce(step, rows).reshape((*a.shape[:-1], blocks.shape[-1])).map(UOp.contiguous)
    return reduce(step, _columns(a), identity(ufunc, a))


def _scanned(ufunc: np.ufunc, a: Value) -> Value:
    """Each block is scanned by doubling, and then given the total of the blocks before it."""
    *leading, length = a.shape
    if length <= BLOCK:
        for doubling in range((length - 1).bit_length()):
            a = call(ufunc, _delayed(ufunc, a, 1 << doubling), a).map(UOp.contiguous)
        return a
    blocks = _scanned(ufunc, _in_blocks(ufunc, a, lambda count: (count, BLOCK)))
    totals = _scanned(ufunc, blocks.cut(a.ndim, BLOCK - 1, BLOCK).reshape(blocks.shape[:-1]))
    whole = call(ufunc, _delayed(ufunc, totals, 1).reshape((*totals.shape, 1)), blocks)
    return whole.reshape((*leading, totals.shape[-1] * BLOCK)).cut(a.ndim - 1, 0, length)


def _delayed(ufunc: np.ufunc, a: Value, steps: int) -> Value:
    kept = a.cut(a.ndim - 1, 0, a.shape[-1] - steps)
    return pasted(identity(ufunc, a).expand(a.shape), kept, [*[0] * (a.ndim - 1), steps])
