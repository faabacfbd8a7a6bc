"""The matrix products that BLAS does faster than our kernels. No clock decides, so every run gives the same bits."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array, address
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.entry import handler, record
from nbtensor.capture.calls.ufuncs import InPlace
from nbtensor.capture.recorder import Recorder
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value

FEWEST_PRODUCTS = 1 << 28  # multiplications; below these, what fusing saves outweighs what BLAS would
NARROWEST = 256  # rows and columns of the result
LARGEST_IN_CACHE = 1 << 21  # elements of a matrix
LONGEST_SUM = 8192  # beyond this, a panel of one factor no longer stays in a core's cache


class MatrixProduct(Defined):
    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if recorder.may_use_routines and not recorder.defers_scalars and _suits_blas(recorder, *args[:2]):
            recorder.routines[recorder.place, self.function.__name__, "BLAS"] = None
            raise UnsupportedError("BLAS is faster at it", False)
        return super().run(recorder, args, kwargs)

    def work(self, results: Sequence[Value], operands: Sequence[Value]) -> int:
        """BLAS is as fast as a kernel, so only the store can be saved. A loop needs other work to repay recording."""
        return results[0].size if results[0].dtype.char in "fdFD" else super().work(results, operands)


def _suits_blas(recorder: Recorder, a: object = None, b: object = None) -> bool:
    if type(a) is not np.ndarray or type(b) is not np.ndarray or not 0 < a.ndim <= 2 or not 0 < b.ndim <= 2:
        return False
    if a.dtype != b.dtype or a.dtype.char not in "fdFD" or not (a.flags.forc and b.flags.forc):
        return False
    if 1 in (a.ndim, b.ndim):  # ours is level along rows, and slower down long columns
        matrix = a.T if b.ndim == 1 else b
        is_large = matrix.ndim == 2 and matrix.shape[1] >= NARROWEST and matrix.size >= LARGEST_IN_CACHE
        return is_large and matrix.flags.c_contiguous and recorder.memory.is_filled(matrix)
    return _suits_blas_as_matrices(a, b)


def _suits_blas_as_matrices(a: Array, b: Array) -> bool:
    (rows, length), columns = a.shape, b.shape[1]
    narrower, products = min(rows, columns), rows * length * columns
    if a.dtype.kind == "c":  # our kernels make four real products of it
        return bool(narrower >= NARROWEST // 16 and products >= FEWEST_PRODUCTS // 64)
    if (address(a), a.shape, a.strides) == (address(b), b.shape[::-1], b.strides[::-1]):  # BLAS computes only half
        return bool(narrower >= NARROWEST // 2 and products >= FEWEST_PRODUCTS // 4)
    if a.itemsize == 8 and NARROWEST // 4 <= columns <= min(2 * length, rows // 8):  # tall, with little to fuse away
        return bool(products >= FEWEST_PRODUCTS // 2)
    is_large = narrower >= NARROWEST and products >= FEWEST_PRODUCTS
    return bool(is_large and (length > LONGEST_SUM or not a.flags.c_contiguous))


@handler(np.trace, np.ndarray.trace)
def trace(recorder: Recorder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    if type(a) is not np.ndarray:
        raise UnsupportedError("it is compiled for a plain array")
    return record(recorder, np.sum, record(recorder, np.diagonal, a, offset, axis1, axis2), -1)


InPlace(operator.imatmul, operator.matmul, np.matmul).register()
