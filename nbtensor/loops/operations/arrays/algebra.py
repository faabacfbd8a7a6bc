"""Inverses, solutions and factors of matrices or stacks of them, by the inner loops with which NumPy calls LAPACK."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtensor.ir import UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import all_of, equal
from nbtensor.loops.operations.arrays import choices, composing, faults, filling, layouts
from nbtensor.loops.operations.arrays.elementwise import require_of_all
from nbtensor.loops.operations.arrays.products import run_on_cores
from nbtensor.loops.operations.arrays.reductions import is_on
from nbtensor.loops.operations.promotion import converted
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.allocation import new_array, scratch
from nbtensor.loops.values.arrays import ONE, Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import KINDS, Number, Scalar
from nbtensor.loops.values.tuples import new_tuple

_LOOPS: Any = np.linalg._umath_linalg
_REAL, _COMPLEX = KINDS[np.float64], KINDS[np.complex128]


def _kind_for(*operands: Array | Formula) -> Scalar:
    if any(each.element.dtype is dtypes.float32 for each in operands):
        raise UnsupportedError("linear algebra in this type")
    return _COMPLEX if any(each.element == _COMPLEX for each in operands) else _REAL


def _finite_matrix(a: Array | Formula, kind: Scalar) -> Array:
    """Of any shape. LAPACK would print a complaint of other values, and Python would then repeat it."""
    if a.ndim != 2:
        raise UnsupportedError("this matrix")
    require(a.size > 0)
    require_of_all(faults.is_finite, array := filling.in_memory(composing.cast_array(a, kind)))
    return array


def _shorter(shape: Sequence[UOp]) -> UOp:
    return least if (known := code.fixed(least := shape[0].minimum(shape[1]))) is None else code.word(known)


def _matrices(a: Array | Formula, kind: Scalar) -> Array:
    if a.ndim < 2 or (a.ndim > 3 and a.order != c_order(a.ndim)) or (a.ndim == 3 and (a.order or (1,))[0]):
        raise UnsupportedError("this matrix")
    require(all_of(equal(*a.shape[-2:]), a.shape[-1] > 0))
    return filling.in_memory(composing.cast_array(a, kind))


def _run(ufunc: Any, operands: Sequence[tuple[Array, int]], lengths: Sequence[UOp], may_fail: bool = True) -> None:
    """Each operand comes with the number of its own axes. A loop says by a flag that it has failed."""
    with faults.watched(operands[0][0].size * 16, may_mute=not may_fail):
        run_on_cores(ufunc, operands, lengths, code.product([lengths[0]] * 3))


@does(np.linalg.inv, np.linalg.cholesky)
def _of_matrix(function: Any, a: Array | Formula, /) -> Value:
    array, ufunc = _matrices(a, _kind_for(a)), _LOOPS.inv if function is np.linalg.inv else _LOOPS.cholesky_lo
    return filling.deferred(array.element, a.shape, lambda target: _run(ufunc, [(array, 2), (target, 2)], a.shape[-1:]))


@does(np.linalg.inv, np.linalg.cholesky, np.linalg.solve)
def _in_double_precision(function: Any, *operands: Array | Formula) -> Value:
    """NumPy rounds the result, if all the operands were single."""
    if not any(each.element.dtype is dtypes.float32 for each in operands):
        raise UnsupportedError("these types")
    wide = [composing.cast(each, _COMPLEX if each.dtype.kind == "c" else _REAL) for each in operands]
    result = natively(function, *wide)
    assert isinstance(result, Formula)
    is_single = all(each.element.dtype is dtypes.float32 for each in operands)
    return (
        composing.cast(result, KINDS[np.result_type(*(each.dtype for each in operands)).type]) if is_single else result
    )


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
    given = filling.in_memory(composing.cast_array(b, kind))
    layouts.require_fit(a.shape[:-2], b.shape[:-2])
    require(all_of(equal(a.shape[-1], b.shape[-own]), b.size > 0))
    ufunc = _LOOPS.solve1 if own == 1 else _LOOPS.solve
    return filling.deferred(
        kind, b.shape, lambda target: _run(ufunc, [(matrices, 2), (given, own), (target, own)], b.shape[-own:])
    )


@does(np.linalg.qr)
def _orthogonal_factors(a: Array | Formula, /) -> Value:
    packed = filling.aside(_finite_matrix(a, kind := _kind_for(a)))
    rows, columns, rank = lengths = *a.shape, _shorter(a.shape)
    scales, orthogonal = scratch(kind, [rank]), new_array(packed.dtype, [rows, rank])
    with faults.watched(faults.ONLY_ONCE, may_mute=False):
        run_on_cores(_LOOPS.qr_r_raw, [(packed, 2), (scales, 1)], lengths, code.product(lengths))
    _run(_LOOPS.qr_reduced, [(packed, 2), (scales, 1), (orthogonal, 2)], lengths)
    depth = filling.counted(0, [rank, columns], [ONE, code.word(-1)], KINDS[np.int64])
    upper = composing.joined(_unless_below, kind, [depth, packed.part_of(0, 0, rank)])
    return new_tuple(orthogonal, upper.computed(), maker=type(np.linalg.qr(np.ones((1, 1)))))


def _unless_below(depth: UOp, value: UOp | tuple[UOp, ...]) -> Any:
    zero = UOp.const(0, code.DOUBLE)
    return choices.selected(depth > 0, zero if isinstance(value, UOp) else (zero, zero), value)


@does(np.linalg.svd)
def _singular(a: Array | Formula, /, full_matrices: Number | None = None, compute_uv: Number | None = None) -> Value:
    is_full, has_vectors = (each is None or is_on(each) for each in (full_matrices, compute_uv))
    array = _finite_matrix(a, _kind_for(a))
    rows, columns, rank = lengths = *a.shape, _shorter(a.shape)
    values = new_array(np.dtype(np.float64), [rank])
    if not has_vectors:
        _run(_LOOPS.svd, [(array, 2), (values, 1)], lengths)
        return values
    shapes = [rows, rows if is_full else rank], [columns if is_full else rank, columns]
    left, right = (new_array(array.dtype, shape) for shape in shapes)
    _run(_LOOPS.svd_f if is_full else _LOOPS.svd_s, [(array, 2), (left, 2), (values, 1), (right, 2)], lengths)
    return new_tuple(left, values, right, maker=type(np.linalg.svd(np.ones((1, 1)))))


@does(np.linalg.lstsq)
def _least_squares(a: Array | Formula, b: Array | Formula, /, rcond: Number | Known = NONE) -> Value:
    if b.ndim != 1 or (isinstance(rcond, Known) and rcond != NONE):
        raise UnsupportedError("lstsq")
    matrix = _finite_matrix(a, kind := _kind_for(a, b))
    column, (rows, columns) = _finite_matrix(filling.in_memory(b).permuted([0, None]), kind), a.shape
    require(equal(rows, b.shape[0]))
    cutoff, misfit, rank = (scratch(each, [ONE]) for each in (_REAL, _REAL, KINDS[np.int32]))
    usual = rows.maximum(columns).cast(code.DOUBLE) * float(np.finfo(float).eps)
    cutoff.write(0, [converted(rcond, code.DOUBLE) if isinstance(rcond, Number) else usual])
    solution, values = new_array(matrix.dtype, [columns]), new_array(np.dtype(np.float64), [_shorter(a.shape)])
    results = (solution.permuted([0, None]), 2), (misfit, 1), (rank, 0), (values, 1)
    _run(_LOOPS.lstsq, [(matrix, 2), (column, 2), (cutoff, 0), *results], [rows, columns, ONE, *values.shape])
    has_misfit = code.word((found := rank.read(0)).components[0]).eq(columns) & (rows > columns)
    return new_tuple(solution, filling.copied(misfit.part_of(0, 0, code.word(has_misfit))), found, values)
