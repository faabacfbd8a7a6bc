"""Linear algebra as routines, each with its pullback. Equal calls are one node, so a matrix is factored once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nbtensor.gradients.library import lapack
from nbtensor.gradients.library.entries import Call, Formula, finds, formula
from nbtensor.gradients.markers import Routine, detached, outcome
from nbtensor.gradients.transposes import summed_to
from nbtensor.ir import Window
from nbtensor.ir.args import Shape, row_major_strides
from nbtensor.table.products import matmul
from nbtensor.table.reductions import reduced
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value, call, iota

Shares = tuple[Value, ...]


def _result(routine: Routine, shape: Shape, *operands: Value, number: int = 0, dtype: Any = None) -> Value:
    return Value(outcome(routine, number, shape, dtype or operands[0].dtype, [each.node for each in operands]))


def _but_first(compute: Callable[..., lapack.Results], _: Any, *arguments: Any) -> lapack.Results:
    return compute(*arguments)


# The first operand of these is the matrix itself. It takes the gradient, while its factors do the work.
_SOLUTION, _INVERSE, _LOG_DETERMINANT = (
    partial(_but_first, compute) for compute in (lapack.solution, lapack.inverse, lapack.log_determinant)
)


def _floats(a: Value, *others: Value) -> list[Value]:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("the matrix is not square")
    dtype = np.result_type(*(each.dtype if each.dtype.kind in "fc" else float for each in (a, *others)))
    if dtype.char not in "fd":
        raise UnsupportedError("it is differentiated for float32 and float64")
    return [each.cast(dtype) for each in (a, *others)]


def _transposed(a: Value) -> Value:
    return a.permute([*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])


def _below(a: Value, diagonal: float = 1) -> Value:
    """The lower triangle, with its diagonal scaled."""
    rows, columns = iota(a.shape[-1]).along(0, 2), iota(a.shape[-1]).along(1, 2)
    return (rows >= columns).where(a if diagonal == 1 else rows.eq(columns).where(a * diagonal, a), 0)


def _folded(share: Value) -> Value:
    """The gradient for a lower triangle that stands for a symmetric matrix."""
    return _below(share + _transposed(share), 0.5)


def _diagonal(a: Value) -> Value:
    *steps, row, column = row_major_strides(a.shape)
    return Value(a.node.strided(Window(a.shape[:-1], (*steps, row + column))))


def _like(a: Value, share: Value) -> Value:
    return Value(summed_to(a.shape, share.node))


def _factors(a: Value) -> tuple[Value, ...]:
    if a.ndim > 2:
        return (detached(a),)
    routine = Routine(lapack.factors)
    return detached(_result(routine, a.shape, a)), _result(routine, a.shape[:1], a, number=1, dtype=np.int32)


def _on_columns(solve: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Gives `solve` two arrays of one rank, the second of which has columns and the whole shape of the stack."""
    a, b = _floats(a, b)
    columns = b.reshape((b.size, 1)) if b.ndim == 1 else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-1]:
        raise ValueError("the shapes do not agree")
    stack = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    result = solve(a.reshape((1,) * (len(stack) + 2 - a.ndim) + a.shape), columns.expand(stack + columns.shape[-2:]))
    return result.reshape(result.shape[:-1]) if b.ndim == 1 else result


# General matrices


def _solved(a: Value, b: Value, is_transposed: bool = False) -> Value:
    return _result(Routine(_SOLUTION, _through_solution, (is_transposed,)), b.shape, a, b, *_factors(a))


def _through_solution(_: int, cotangent: Value, a: Value, b: Value, *rest: Any) -> Shares:
    for_b = _solved(a, cotangent, not rest[-1])
    for_a = -matmul(for_b, _transposed(_solved(a, b, rest[-1])))
    return _like(a, _transposed(for_a) if rest[-1] else for_a), for_b


@formula("numpy.linalg:solve")
def solve(a: Value, b: Value) -> Value:
    return _on_columns(_solved, a, b)


@formula("scipy.linalg:solve")
def scipys_solve(a: Value, b: Value, lower: bool = False, *, check_finite: bool = True, assume_a: Any = None) -> Value:
    if assume_a in ("pos", "positive definite", "sym", "symmetric"):
        a = _below(a if lower else _transposed(a), 0.5)
        a = a + _transposed(a)
    elif assume_a not in (None, "gen", "general"):
        raise UnsupportedError(f"it is not differentiated with assume_a={assume_a!r}")
    return solve(a, b)


def _inverted(a: Value, is_strict: bool) -> Value:
    return _result(Routine(_INVERSE, _through_inverse, (is_strict,)), a.shape, a, *_factors(a))


def _through_inverse(_: int, cotangent: Value, a: Value, *rest: Any) -> Shares:
    turned = _transposed(_inverted(a, rest[-1]))
    return (-matmul(matmul(turned, cotangent), turned),)


@formula("numpy.linalg:inv", "scipy.linalg:inv")
def inv(a: Value, *, check_finite: bool = True) -> Value:
    return _inverted(_floats(a)[0], is_strict=True)


def _through_log_determinant(_: int, cotangent: Value, a: Value, *factors: Value) -> Shares:
    return (cotangent.reshape((*cotangent.shape, 1, 1)) * _transposed(_inverted(a, is_strict=False)),)


def _named_like(function: Callable[..., Any]) -> Callable[..., Any]:
    kind = type(function(np.ones((1, 1))))
    return lambda results, args, kwargs: kind(*results)


@formula("numpy.linalg:slogdet", finish=_named_like(np.linalg.slogdet))
def slogdet(a: Value) -> tuple[Value, Value]:
    (a,), routine = _floats(a), Routine(_LOG_DETERMINANT, _through_log_determinant)
    sign, logarithm = (_result(routine, a.shape[:-2], a, *_factors(a), number=number) for number in range(2))
    return detached(sign), logarithm


@formula("numpy.linalg:det", "scipy.linalg:det")
def det(a: Value) -> Value:
    sign, logarithm = slogdet(a)
    return sign * call(np.exp, logarithm)


# Triangles. Only the lower one of a matrix is read.


def _divided(lower: Value, b: Value, is_transposed: bool = False) -> Value:
    return _result(Routine(lapack.triangular_solution, _through_division, (is_transposed,)), b.shape, b, lower)


def _through_division(_: int, cotangent: Value, b: Value, lower: Value, is_transposed: bool) -> Shares:
    for_b = _divided(lower, cotangent, not is_transposed)
    return for_b, -_for_triangle(lower, for_b, _divided(lower, b, is_transposed), is_transposed)


def _multiplied(lower: Value, b: Value, is_transposed: bool) -> Value:
    return _result(Routine(lapack.triangular_product, _through_product, (is_transposed,)), b.shape, b, lower)


def _through_product(_: int, cotangent: Value, b: Value, lower: Value, is_transposed: bool) -> Shares:
    return _multiplied(lower, cotangent, not is_transposed), _for_triangle(lower, cotangent, b, is_transposed)


def _for_triangle(lower: Value, left: Value, right: Value, is_transposed: bool) -> Value:
    left, right = (right, left) if is_transposed else (left, right)
    return _like(lower, _below(matmul(left, _transposed(right))))


@formula("scipy.linalg:solve_triangular")
def solve_triangular(a: Value, b: Value, trans: Any = 0, lower: bool = False, *, check_finite: bool = True) -> Value:
    is_transposed = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}.get(trans)
    if is_transposed is None:
        raise ValueError("`trans` is not known")
    return _on_columns(partial(_divided, is_transposed=is_transposed == bool(lower)), a if lower else _transposed(a), b)


def _root(a: Value) -> Value:
    return _result(Routine(lapack.cholesky, _through_root), a.shape, a)


def _through_root(_: int, cotangent: Value, a: Value) -> Shares:
    root = _root(a)
    half = _divided(root, _below(_multiplied(root, cotangent, True), 0.5), True)
    return (_folded(_divided(root, _transposed(half), True)),)


@formula("numpy.linalg:cholesky")
def cholesky(a: Value, /, *, upper: bool = False) -> Value:
    (a,) = _floats(a)
    return _transposed(_root(_transposed(a))) if upper else _root(a)


@formula("scipy.linalg:cholesky")
def scipys_cholesky(a: Value, lower: bool = False, *, check_finite: bool = True) -> Value:
    return cholesky(a, upper=not lower)


def _with_side(root: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    return root, args[1] if len(args) > 1 else kwargs.get("lower", False)


formula("scipy.linalg:cho_factor", finish=_with_side)(scipys_cholesky)


def _cho_solve(root: Value, lower: bool, b: Value, *, check_finite: bool = True) -> Value:
    return _on_columns(lambda a, b: _divided(a, _divided(a, b), True), root if lower else _transposed(root), b)


_CHO_SOLVE = Formula(_cho_solve)


@finds("scipy.linalg:cho_solve")
def cho_solve(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call | None:
    is_pair = bool(args) and type(args[0]) in (tuple, list) and len(args[0]) == 2
    return Call(_CHO_SOLVE, (*args[0], *args[1:]), kwargs) if is_pair else None


def gaussian_terms(covariance: Value, rows: Value) -> tuple[Value, Value]:
    """The squared Mahalanobis length of each row, and the logarithm of the determinant."""
    whitened = _divided(root := _root(covariance), _transposed(rows))
    return reduced(np.add, whitened * whitened, 0), 2 * reduced(np.add, call(np.log, _diagonal(root)), None)


# Eigenvalues


def _through_eigenpairs(number: int, cotangent: Value, a: Value, side: str) -> Shares:
    values, vectors = eigh(a, side)
    row, count = (*a.shape[:-2], 1, a.shape[-1]), iota(a.shape[-1])
    if number == 0:
        turned = vectors * cotangent.reshape(row)
    else:
        is_own = count.along(0, 2).eq(count.along(1, 2))
        gaps = is_own.where(1, values.reshape(row) - _transposed(values.reshape(row)))
        turned = matmul(vectors, is_own.where(0, matmul(_transposed(vectors), cotangent) / gaps))
    share = _folded(matmul(turned, _transposed(vectors)))
    return (share if side == "L" else _transposed(share),)


@formula("numpy.linalg:eigh", finish=_named_like(np.linalg.eigh))
def eigh(a: Value, UPLO: str = "L") -> tuple[Value, Value]:  # noqa: N803
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO is 'L' or 'U'")
    (a,), routine = _floats(a), Routine(lapack.eigenpairs, _through_eigenpairs, (UPLO.upper(),))
    return _result(routine, a.shape[:-1], a), _result(routine, a.shape, a, number=1)


@formula("numpy.linalg:eigvalsh")
def eigvalsh(a: Value, UPLO: str = "L") -> Value:  # noqa: N803
    return eigh(a, UPLO)[0]
