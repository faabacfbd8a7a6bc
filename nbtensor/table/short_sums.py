"""Float sums of up to 128 terms, which add in NumPy's own order and so have its bits.

NumPy walks the axes in the order of memory. Terms that its innermost loop meets go by turns into eight running totals,
or four if they are complex. Across any other axis it adds one after another.
"""

from __future__ import annotations

import math
from itertools import takewhile
from typing import Any

import numpy as np

from nbtensor.ir import Ops
from nbtensor.ir.args import InOrder
from nbtensor.table.folds import count_of
from nbtensor.table.value import Value
from nbtensor.table.windows import memory_order

LONGEST = 128
WAYS = 8


def is_short_sum(a: Value, axes: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" and dtype != np.float16 and 1 < count_of(a, axes) <= LONGEST


def laid_out_like(model: Value, value: Value) -> Value:
    """For a temporary that NumPy makes in the order of its operand."""
    return Value(*value.parts, strides=model.strides)


def short_sum(a: Value, axes: tuple[int, ...], dtype: np.dtype[Any]) -> Value:
    """The axes are kept, with length one."""
    order = [axis for axis in memory_order(a.strides) if a.shape[axis] > 1]
    inner = list(takewhile(axes.__contains__, reversed(order)))[::-1]
    outer = [axis for axis in order if axis in axes and axis not in inner]
    total = a.cast(dtype)
    for run, ways in ((inner, WAYS // len(total.parts)), (outer, 1)):
        if run:
            total = _along_run(total, run, ways)
    return total


def _along_run(a: Value, run: list[int], ways: int) -> Value:
    """Several axes are added as one."""
    if len(run) == 1:
        return _along(a, run[0], ways)
    kept = [axis for axis in range(a.ndim) if axis not in run]
    rows = a.permute([*kept, *run]).reshape([*(a.shape[axis] for axis in kept), math.prod(a.shape[n] for n in run)])
    return _along(rows, len(kept), ways).reshape(1 if axis in run else length for axis, length in enumerate(a.shape))


def _along(a: Value, axis: int, ways: int) -> Value:
    length = a.shape[axis]
    if ways > 1 and length * len(a.parts) > LONGEST:  # NumPy counts both halves of a complex number
        middle = length // 2 // ways * ways
        return _along(a.cut(axis, 0, middle), axis, ways) + _along(a.cut(axis, middle, length), axis, ways)
    return a.map(lambda node: node.reduce_axis(Ops.ADD, [axis]).replace(tag=InOrder(ways)))
