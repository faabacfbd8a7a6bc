"""Inverses, solutions and factors of matrices or stacks of them, by the inner loops with which NumPy calls LAPACK."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import all_of, equal
from nbtensor.loops.operations.arrays import faults, filling, layouts
from nbtensor.loops.operations.arrays.products import run_on_cores
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.allocation import new_array, scratch
from nbtensor.loops.values.arrays import ONE, Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import KINDS, Scalar
from nbtensor.loops.values.tuples import new_tuple

_LOOPS: Any = np.linalg._umath_linalg
_REAL, _COMPLEX = KINDS[np.float64], KINDS[np.complex128]


def _kind_for(*operands: Array | Formula) -> Scalar:
    if any(each.dtype == np.float32 for each in operands):  # NumPy works in double precision, and rounds
        raise UnsupportedError("linear algebra in this type")
    return _COMPLEX if any(each.element == _COMPLEX for each in operands) else _REAL


def _matrices(a: Array | Formula, kind: Scalar) -> Array:
    if a.ndim < 2 or (a.ndim > 3 and a.order != c_order(a.ndim)) or (a.ndim == 3 and (a.order or (1,))[0]):
        raise UnsupportedError("this matrix")
    require(all_of(equal(*a.shape[-2:]), a.shape[-1] > 0))
    return filling.in_memory(filling.cast_array(a, kind))


def _run(ufunc: Any, operands: Sequence[tuple[Array, int]], lengths: Sequence[UOp], may_fail: bool = True) -> None:
    """Each operand comes with the number of its own axes. A loop says by a flag that it has failed."""
    with faults.watched(operands[0][0].size * 16, may_mute=not may_fail):
        run_on_cores(ufunc, operands, lengths, code.product([lengths[0]] * 3))


@does(np.linalg.inv, np.linalg.cholesky)
def _of_matrix(function: Any, a: Array | Formula, /) -> Value:
    array, ufunc = _matrices(a, _kind_for(a)), _LOOPS.inv if function is np.linalg.inv else _LOOPS.cholesky_lo
    return filling.deferred(array.element, a.shape, lambda target: _run(ufunc, [(array, 2), (target, 2)], a.shape[-1:]))


@does(np.linalg.det)
def _determinant(a: Array | Formula, /) -> Value:
    array = _matrices(a, _kind_for(a))
    result = new_array(array.dtype, a.shape[:-2]) if a.ndim > 2 else scratch(array.element, [ONE])
    _run(_LOOPS.det, [(array, 2), (result, 0)], a.shape[-1:], may_fail=False)
    return result if a.ndim > 2 else result.read(0)


@does(np.linalg.slogdet)
def _logarithm_of_determinant(a: Array | Formula, /) -> Value:
    if a.ndim != 2:
        raise UnsupportedError("slogdet")
    array = _matrices(a, _kind_for(a))
    sign, size = (scratch(kind, [ONE]) for kind in (array.element, _REAL))
    _run(_LOOPS.slogdet, [(array, 2), (sign, 0), (size, 0)], a.shape[-1:], may_fail=False)
    return new_tuple(sign.read(0), size.read(0), maker=type(np.linalg.slogdet(np.ones((1, 1)))))


@does(np.linalg.eigvalsh, np.linalg.eigh)
def _eigen(function: Any, a: Array | Formula, /) -> Value:
    array = _matrices(a, _kind_for(a))
    values = new_array(np.dtype(np.float64), a.shape[:-1])
    if function is np.linalg.eigvalsh:
        _run(_LOOPS.eigvalsh_lo, [(array, 2), (values, 1)], a.shape[-1:])
        return values
    _run(_LOOPS.eigh_lo, [(array, 2), (values, 1), (vectors := new_array(array.dtype, a.shape), 2)], a.shape[-1:])
    return new_tuple(values, vectors, maker=type(np.linalg.eigh(np.ones((1, 1)))))


@does(np.linalg.solve)
def _solve(a: Array | Formula, b: Array | Formula, /) -> Value:
    if a.ndim != max(b.ndim, 2) or (b.ndim > 2 and b.order != c_order(b.ndim)):
        raise UnsupportedError("solve")
    matrices, own = _matrices(a, kind := _kind_for(a, b)), min(b.ndim, 2)
    given = filling.in_memory(filling.cast_array(b, kind))
    layouts.require_fit(a.shape[:-2], b.shape[:-2])
    require(all_of(equal(a.shape[-1], b.shape[-own]), b.size > 0))
    ufunc = _LOOPS.solve1 if own == 1 else _LOOPS.solve
    return filling.deferred(
        kind, b.shape, lambda target: _run(ufunc, [(matrices, 2), (given, own), (target, own)], b.shape[-own:])
    )
