"""LAPACK's work on filled arrays. One matrix goes to SciPy, which can reuse its factors; a stack goes to NumPy."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array

Results = tuple[Array, ...]


def _routine(name: str, like: Array) -> Any:
    """SciPy is imported late, as that takes a while."""
    linalg = import_module("scipy.linalg")
    return (linalg.get_blas_funcs if name in ("trsm", "trmm") else linalg.get_lapack_funcs)(name, (like,))


def factors(a: Array) -> Results:
    lu, pivots, _ = _routine("getrf", a)(a)
    return lu, pivots.astype(np.int32)


def _require_regular(triangle: Array) -> None:
    if not triangle.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("Singular matrix")


def solution(b: Array, *factored: Any) -> Results:
    """`factored` is a stack, or the factors of one matrix; and then whether to solve with the transpose."""
    if len(factored) == 2:
        return (np.linalg.solve(factored[0].mT if factored[1] else factored[0], b),)
    lu, pivots, is_transposed = factored
    _require_regular(lu)
    return (_routine("getrs", lu)(lu, pivots, b, trans=int(is_transposed))[0],)


def inverse(*factored: Any) -> Results:
    """The last argument says whether a singular matrix is an error. Otherwise its inverse is NaN."""
    a, is_strict = factored[0], factored[-1]
    try:
        if len(factored) == 2:
            return (np.linalg.inv(a),)
        _require_regular(a)
        return (_routine("getri", a)(a, factored[1], lwork=64 * len(a))[0],)
    except np.linalg.LinAlgError:
        if is_strict:
            raise
    if a.ndim == 2:
        return (np.full_like(a, np.nan),)
    is_singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
    return (np.where(is_singular, np.nan, np.linalg.inv(np.where(is_singular, np.eye(a.shape[-1], dtype=a.dtype), a))),)


def log_determinant(a: Array, pivots: Array | None = None) -> Results:
    if pivots is None:
        return tuple(np.linalg.slogdet(a))
    swaps = np.count_nonzero(pivots != np.arange(len(a)))
    with np.errstate(all="ignore"):
        return np.sign(a.diagonal()).prod() * (1 - 2 * int(swaps % 2)) + 0, np.log(abs(a.diagonal())).sum()


def cholesky(a: Array) -> Results:
    if a.ndim > 2:
        return (np.linalg.cholesky(a),)
    upper, failure = _routine("potrf", a)(a.T)  # in Fortran's order, so that nothing is transposed
    if failure:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return (upper.T,)


def triangular_solution(b: Array, lower: Array, is_transposed: bool) -> Results:
    _require_regular(lower)
    if lower.ndim > 2:
        return (np.linalg.solve(np.tril(lower).mT if is_transposed else np.tril(lower), b),)
    return (_by_triangle("trsm", b, lower, is_transposed),)


def triangular_product(b: Array, lower: Array, is_transposed: bool) -> Results:
    if lower.ndim > 2:
        return ((np.tril(lower).mT if is_transposed else np.tril(lower)) @ b,)
    return (_by_triangle("trmm", b, lower, is_transposed),)


def _by_triangle(name: str, b: Array, lower: Array, is_transposed: bool) -> Array:
    """An array in C's order is its transpose in Fortran's."""
    a_turns, b_turns = not lower.flags.f_contiguous, not b.flags.f_contiguous
    options = {"side": b_turns, "lower": not a_turns, "trans_a": is_transposed ^ a_turns ^ b_turns}
    result: Array = _routine(name, b)(1.0, lower.T if a_turns else lower, b.T if b_turns else b, **options)
    return result.T if b_turns else result


def eigenpairs(a: Array, side: Any) -> Results:
    return tuple(np.linalg.eigh(a, side))
