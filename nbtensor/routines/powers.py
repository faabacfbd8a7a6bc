"""The matrix that `np.polyfit` solves with, to the bit."""

from __future__ import annotations

import operator
from itertools import accumulate

import numpy as np

from nbtensor.ir import UOp
from nbtensor.routines.native import Array, Tasks, native, packed
from nbtensor.routines.writing import Task, Variable, Vector


def scaled_powers(x: Array, degree: int) -> tuple[Array, Array] | None:
    """Columns of falling powers, each divided by its length, and those lengths. None if one is zero or not finite."""
    x, squares = packed(x), np.empty(degree + 1)
    _sum_squares(Tasks(x.size, x.size), x, squares, degree=degree)
    if not (np.isfinite(squares) & (squares > 0)).all():
        return None
    lengths, columns = np.sqrt(squares), np.empty((degree + 1, x.size))
    _scale(Tasks(x.size, cycles=4 * degree), x, lengths, tuple(columns))
    return columns.T, lengths


def _powers(x: UOp, degree: int) -> list[UOp]:
    return [x.like(1), *accumulate([x + 0.0] * degree, operator.mul)][::-1]


@native
def _sum_squares(task: Task, x: Vector, squares: Vector, degree: int) -> None:
    totals = [Variable(UOp.const(0, float)) for _ in range(degree + 1)]
    for i in task:
        for total, power in zip(totals, _powers(x[i], degree), strict=True):
            total.value += power * power
    for number, total in enumerate(totals):
        squares[number] = total.value


@native
def _scale(task: Task, x: Vector, lengths: Vector, columns: tuple[Vector, ...]) -> None:
    divisors = [lengths[number] for number in range(len(columns))]
    for i in task:
        for column, power, divisor in zip(columns, _powers(x[i], len(columns) - 1), divisors, strict=True):
            column[i] = power / divisor
