"""Covariance and correlation. The centred data is never stored."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.table.definition import defines
from nbtensor.table.pieces import joined
from nbtensor.table.products import contracted
from nbtensor.table.reductions import mean
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value, call

MOST_VARIABLES = 32  # with more, BLAS gains by computing only half of the matrix
_LIMITS = f"weights; `dtype`; complex numbers; over {MOST_VARIABLES} variables"


def _as_rows(data: Value, rowvar: bool) -> Value:
    if data.ndim not in (1, 2):
        raise ValueError("it has too many or too few axes")
    if data.is_complex:
        raise UnsupportedError("it is compiled for real numbers")
    if data.ndim == 1:
        return data.cast(float).reshape((1, data.size))
    if not rowvar and data.shape[0] == 1:
        raise UnsupportedError("there is one observation", False)
    return (data if rowvar else data.permute((1, 0))).cast(float)


@defines(np.cov, asks_numpy=False, limits=_LIMITS)
def cov(m: Value, y: Value | None = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Value:
    if (matrix := _covariances(m, y, rowvar, bias, ddof)).size == 1:
        raise UnsupportedError("it is compiled for two or more variables")
    return matrix


@defines(np.corrcoef, asks_numpy=False, limits=_LIMITS)
def corrcoef(x: Value, y: Value | None = None, rowvar: bool = True) -> Value:
    matrix = cov(x, y, rowvar).map(lambda node: node.contiguous())
    spreads = call(np.sqrt, contracted([(matrix, "ii")], "i"))
    return call(np.minimum, call(np.maximum, matrix / spreads.along(0, 2) / spreads.along(1, 2), -1.0), 1.0)


def _covariances(m: Value, y: Value | None, rowvar: bool, bias: bool, ddof: Any) -> Value:
    groups = [_as_rows(each, rowvar) for each in (m, y) if each is not None]
    count, ddof = groups[0].shape[1], int(not bias) if ddof is None else ddof
    if type(ddof) is not int or count <= ddof or groups[-1].shape[1] != count:
        raise UnsupportedError("NumPy refuses it, or warns of it", False)
    if sum(group.shape[0] for group in groups) > MOST_VARIABLES:
        raise UnsupportedError("BLAS is faster for so many variables", False)
    centred = [group - mean(group, 1, keepdims=True) for group in groups]
    blocks = [[contracted([(a, "ik"), (b, "jk")], "ij") for b in centred] for a in centred]
    if y is not None:
        blocks[1][0] = blocks[0][1].permute((1, 0))
    return joined([joined(row, 1) for row in blocks], 0) * (1 / (count - ddof))
