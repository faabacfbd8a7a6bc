"""The transpose of a gather, as a hand-written kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from nbtensor.handwritten.assembling import TRUE, assemble, store
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir.args import Shape
from nbtensor.ir.handwritten import Custom, Handwritten, Output


def scatter_add(shape: Shape, indices: Sequence[UOp], values: UOp) -> UOp:
    """Zeros, to which each of the values is added in turn where `gather(*indices)` would have read it."""
    count, leading = indices[0].size, shape[: len(indices)]
    row = math.prod(shape[len(indices) :])
    sources = [values.reshape((count, row)), *(at.cast(dtypes.int64).reshape([count]) for at in indices)]
    kernel = _kernel(leading, row, count, values.dtype)
    return UOp(Ops.CUSTOM_KERNEL, values.dtype, sources, Custom(kernel, 0, gathered)).reshape(shape)


def gathered(node: UOp, cotangent: UOp, _: object) -> list[UOp]:
    indices = node.src[1:]
    return [cotangent.gather(*indices), *(at.like(0).expand(at.shape) for at in indices)]


@lru_cache(256)
def _kernel(leading: Shape, row: int, count: int, dtype: DType) -> Handwritten:
    """One worker for each element of a row, so that no two add to the same element."""
    column, turn = (UOp.range(name, n) if n > 1 else UOp.const(0) for name, n in (("column", row), ("turn", count)))
    found = (UOp(Ops.LOAD, dtypes.int64, [turn], number).cast(dtypes.index) for number in range(1, len(leading) + 1))
    at = [index.maximum(0).minimum(length - 1) for index, length in zip(found, leading, strict=True)]
    loops = [turn] * (count > 1)
    effect = store(0, (*at, column), UOp(Ops.LOAD, dtype, (turn, column), 0), TRUE, loops, adds=True)
    return assemble("scatter_add", (column,), [Output((*leading, row), dtype)], [effect.end(*loops)])
