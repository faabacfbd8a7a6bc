"""SciPy's solvers for factored, triangular and banded matrices, by the routines of LAPACK that it calls.

Its own functions spend most of their time on their arguments.
"""

from __future__ import annotations

import ctypes
import importlib
import operator
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import INT, all_of, choose, equal, word
from nbtensor.loops.operations.arrays import composing, faults, filling, layouts, products
from nbtensor.loops.operations.arrays.elementwise import require_of_all
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import KINDS, Number, Scalar, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Tuple, new_tuple

_HOME = "scipy.linalg"
_BY_COLUMNS = (1, 0)
_PIVOT = KINDS[np.int32]
_NO = number(code.FALSE)


def _kind_for(*operands: Value) -> Scalar:
    types = [each.dtype for each in operands if isinstance(each, Array | Formula)]
    if len(types) < len(operands) or not all(each.char in "dD" for each in types) or not _is_as_expected():
        raise UnsupportedError("these operands")
    return KINDS[np.result_type(*types).type]


def _finite(operand: Any, kind: Scalar) -> Array:
    require_of_all(faults.is_finite, array := filling.in_memory(composing.cast_array(operand, kind)))
    return array


def _side_of(matrix: Any) -> UOp:
    if matrix.ndim != 2:
        raise UnsupportedError("this matrix")
    require(all_of(equal(*matrix.shape), matrix.shape[0] > 1, matrix.shape[0] < 1 << 15))
    return word(matrix.shape[0])


def _by_columns(matrix: Array) -> Array:
    return matrix if matrix.is_gapless and matrix.order == _BY_COLUMNS else filling.aside(matrix, _BY_COLUMNS)


def _right_sides(b: Array | Formula, kind: Scalar, length: UOp) -> tuple[Array, UOp]:
    """A copy for the solutions to overwrite, and how many there are."""
    if b.ndim > 2:
        raise UnsupportedError("these operands")
    require(all_of(equal(b.shape[0], length), b.size > 0, b.size < 1 << 29))
    return filling.copied(_finite(b, kind), c_order(b.ndim)[::-1]), code.product(b.shape[1:])


def _letter(flag: Number, letters: str) -> UOp:
    """SciPy truncates or refuses other numbers."""
    require(flag.value.eq(flag.value.cast(code.BOOL).cast(flag.dtype)))
    return choose(flag.value.cast(code.BOOL), *map(ord, letters))


def _call(name: str, kind: Scalar, work: UOp, *arguments: Array | code.Int) -> None:
    """Integers and letters go by their addresses. If it fails, Python makes the call."""
    name = ("z" if len(kind.offsets) > 1 else "d") + name
    code.symbol(symbol := f"{_HOME}.{name}", _address(name))
    given = [each.data if isinstance(each, Array) else code.stacked(word(each).cast(INT)) for each in arguments]
    here().checks.settle()
    products.note_size(work, code.NULL)
    code.call(None, symbol, *given, status := code.stacked(0))
    require(code.load(INT, status, 0, "stack").eq(0))
    here().spend(work)
    here().note_heavy_call()


@does(f"{_HOME}._basic.solve_banded")
def _solve_banded(l_and_u: Tuple, ab: Array | Formula, b: Array | Formula, *, check_finite: Number = _NO) -> Value:
    widths, kind = [getattr(each, "literal", None) for each in l_and_u.items], _kind_for(ab, b)
    if ab.ndim != 2 or len(widths) != 2 or not all(type(each) is int and 0 <= each < 1000 for each in widths):
        raise UnsupportedError("these bands")
    (below, above), length = map(int, widths), ab.shape[1]  # type: ignore[arg-type]
    require(all_of(equal(ab.shape[0], below + above + 1), length > 1, ab.size < 1 << 29))
    bands, (solution, count) = _finite(ab, kind), _right_sides(b, kind, length)
    if below == above == 1:
        spare = filling.aside(bands)
        upper, middle, lower = (spare.part_of(0, row, 1).part_of(1, row == 0, 1) for row in range(3))
        _call("gtsv", kind, length, length, count, lower, middle, upper, solution, length)
        return solution
    spare = scratch(kind, [height := word(2 * below + above + 1), length], _BY_COLUMNS)
    filling.fill(spare.part_of(0, 0, below), composing.cast(number(0), kind))
    filling.fill(spare.part_of(0, below, below + above + 1), bands)
    pivots = scratch(_PIVOT, [length])
    _call("gbsv", kind, spare.size, length, below, above, count, spare, height, pivots, solution, length)
    return solution


@does(f"{_HOME}._basic.solve_triangular")
def _solve_triangular(
    a: Array | Formula,
    b: Array | Formula,
    trans: Number | Text = _NO,
    lower: Number = _NO,
    unit_diagonal: Number = _NO,
    *,
    check_finite: Number = _NO,
) -> Value:
    """Unless its columns are contiguous, SciPy solves with the transpose."""
    if trans.literal not in (0, 1, "N", "T"):
        raise UnsupportedError("these arguments")
    side, kind = _side_of(a), _kind_for(a, b)
    if a.element != kind:
        raise UnsupportedError("these operands")
    matrix, (solution, count) = _finite(a, kind), _right_sides(b, kind, side)
    is_turned = not (matrix.is_gapless and matrix.order == _BY_COLUMNS)
    require(code.not_(layouts.is_contiguous(matrix, _BY_COLUMNS)) if is_turned else code.TRUE)
    half, unit = _letter(lower, "UL" if is_turned else "LU"), _letter(unit_diagonal, "UN")
    way = ord("T" if is_turned != (trans.literal in (1, "T")) else "N")
    matrix = _by_columns(matrix.permuted(_BY_COLUMNS) if is_turned else matrix)
    _call("trtrs", kind, side * side * count, half, way, unit, side, count, matrix, side, solution, side)
    return solution


@does(f"{_HOME}._decomp_lu.lu_factor")
def _lu_factor(a: Array | Formula, *, check_finite: Number = _NO) -> Value:
    side, kind = _side_of(a), _kind_for(a)
    factors, pivots = filling.copied(_finite(a, kind), _BY_COLUMNS), scratch(_PIVOT, [side])
    _call("getrf", kind, side * a.size, side, side, factors, side, pivots)
    return new_tuple(factors, natively(operator.sub, pivots, number(1)).computed())


@does(f"{_HOME}._decomp_lu.lu_solve")
def _lu_solve(lu_and_piv: Tuple, b: Array | Formula, *, check_finite: Number = _NO) -> Value:
    match lu_and_piv.items:
        case (Array() as factors, Array() as given) if given.element == _PIVOT and given.ndim == 1:
            side, kind = _side_of(factors), _kind_for(factors, b)
        case _:
            raise UnsupportedError("these factors")
    require(equal(given.size, side))
    require_of_all(layouts.is_below, given, number(side, code.TRUE))
    pivots, (solution, count) = filling.aside(natively(operator.add, given, number(1))), _right_sides(b, kind, side)  # type: ignore[arg-type]
    matrix = _by_columns(filling.in_memory(composing.cast_array(factors, kind)))
    _call("getrs", kind, side * side * count, ord("N"), side, count, matrix, side, pivots, solution, side)
    return solution


@does(f"{_HOME}._decomp_cholesky.cho_factor")
def _cho_factor(a: Array | Formula, lower: Number = _NO, *, check_finite: Number = _NO) -> Value:
    side, kind = _side_of(a), _kind_for(a)
    factor = filling.copied(_finite(a, kind), _BY_COLUMNS)
    _call("potrf", kind, side * a.size, _letter(lower, "LU"), side, factor, side)
    return new_tuple(factor, lower)


@does(f"{_HOME}._decomp_cholesky.cho_solve")
def _cho_solve(c_and_lower: Tuple, b: Array | Formula, *, check_finite: Number = _NO) -> Value:
    match c_and_lower.items:
        case (Array() as factor, Number() as lower):
            side, kind = _side_of(factor), _kind_for(factor, b)
        case _:
            raise UnsupportedError("these factors")
    matrix, (solution, count) = _by_columns(_finite(factor, kind)), _right_sides(b, kind, side)
    half = _letter(lower, "LU")
    _call("potrs", kind, side * side * count, half, side, count, matrix, side, solution, side)
    return solution


@cache
def _address(name: str) -> int:
    capsule, api = importlib.import_module(f"{_HOME}.cython_lapack").__pyx_capi__[name], ctypes.pythonapi
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    if not signature.endswith(b", int *)"):  # its integers are wider
        raise UnsupportedError("this build of SciPy")
    return int(
        ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))(
            capsule, signature
        )
    )


@cache
def _is_as_expected() -> bool:
    """Whether this version of SciPy comes to the same calls."""
    linalg, lapack = map(importlib.import_module, (_HOME, f"{_HOME}.lapack"))
    waves = np.sin(np.arange(1.0, 1601)).reshape(40, 40)
    a, b = waves @ waves.T + np.eye(40), waves[:, :2]
    (lu, pivots, _), upper = lapack.dgetrf(a), lapack.dpotrf(a, clean=False)[0]
    pairs = [
        (linalg.solve_banded((1, 1), a[:3], b), lapack.dgtsv(a[2, :-1], a[1], a[0, 1:], b)[3]),
        (linalg.solve_banded((1, 2), a[1:5], b), lapack.dgbsv(1, 2, a[:5], b)[2]),
        (linalg.solve_triangular(a, b), lapack.dtrtrs(a.T, b, lower=True, trans=1)[0]),
        (linalg.lu_factor(a)[0], lu),
        (linalg.lu_solve((lu, pivots), b), lapack.dgetrs(lu, pivots, b)[0]),
        (linalg.cho_factor(a)[0], upper),
        (linalg.cho_solve((upper, False), b), lapack.dpotrs(upper, b)[0]),
    ]
    return all(np.array_equal(found, made) and found.strides == made.strides for found, made in pairs)
