"""Products of SciPy's compressed matrices with vectors. The terms are added in turn, as SciPy adds them."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import DType, Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, Slot, all_of, equal, word
from nbtensor.loops.operations.arrays import composing, filling
from nbtensor.loops.operations.arrays.sweeps import Walk, sweep
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.arrays import ELEMENTS, Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.exposed import SPARSE, Exposed
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import KINDS, number


@dataclass(frozen=True)
class _Lines:
    """For each row or column: its own element of a vector, and its start. The rest, and the other vector, are given."""

    index: DType
    are_rows: bool

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (own, starts), (values, places, other, step) = walks, given
        with code.counting(count) as line:
            mine = Slot(UOp.const(0, DOUBLE) if self.are_rows else _float_at(own.data, line * own.step))
            with code.counting(self.index_at(starts.data, line + 1), self.index_at(starts.data, line)) as at:
                value, place = _float_at(values, at * 8), self.index_at(places, at) * step
                if self.are_rows:
                    mine.set(mine.get() + value * _float_at(other, place))
                else:
                    code.store(_float_at(other, place) + value * mine.get(), other, place, ELEMENTS)
            if self.are_rows:
                code.store(mine.get(), own.data, line * own.step, ELEMENTS)

    def index_at(self, data: UOp, position: UOp) -> UOp:
        return word(code.load(self.index, data, position * self.index.itemsize, ELEMENTS))


def _float_at(data: UOp, offset: UOp) -> UOp:
    return code.load(DOUBLE, data, offset, ELEMENTS)


@does(operator.matmul, f"{SPARSE}.dot")
def _times_vector(matrix: Exposed, vector: Array | Formula, /) -> Value:
    if matrix.maker.sort != SPARSE or vector.ndim != 1 or vector.dtype != np.float64 or not _rounds_each_product():
        raise UnsupportedError("this product")
    pieces: list[Any] = [*map(matrix.piece, ("data", "indices", "indptr", "shape"))]
    (values, places, starts, shape), are_rows = pieces, matrix.cls.__name__.startswith("csr")
    is_packed = all(isinstance(each, Array) and each.ndim == each.gapless == 1 for each in (values, places, starts))
    if not is_packed or values.dtype != np.float64 or places.dtype != starts.dtype or len(shape.items) != 2:
        raise UnsupportedError("this product")
    rows, columns = (code.bounded(as_index(each), *code.LENGTHS) for each in shape.items)
    lines, source = rows if are_rows else columns, filling.in_memory(vector)
    require(all_of(equal(source.shape[0], columns), equal(starts.shape[0], lines + 1), rows > 1, columns > 1))

    def job(target: Array) -> None:
        own, other = (target, source) if are_rows else (source, target)
        if not are_rows:
            filling.fill(target, composing.cast(number(0), target.element))
        row, given = _Lines(starts.element.dtype, are_rows), (values.data, places.data, other.data, other.strides[0])
        cost = 10 * values.size.alu(Ops.IDIV, lines.maximum(1)) + 20
        sweep(row, (lines,), (0,), [own, starts], given, cost=cost, is_serial=not are_rows)

    return filling.deferred(KINDS[np.float64], [rows], job)


@cache
def _rounds_each_product() -> bool:
    """On some processors SciPy's compiler fuses it with the sum."""
    root = 1 + 2.0**-30
    return bool((sys.modules["scipy.sparse"].csr_array([[-1.0, root]]) @ np.array([root * root, root])).item() == 0)
