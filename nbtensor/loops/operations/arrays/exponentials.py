"""SciPy's sums of exponentials, whose own functions spend most of their time on their arguments."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np

from nbtensor.loops.operations.arrays import composing, faults, filling
from nbtensor.loops.operations.arrays.elementwise import require_of_all
from nbtensor.loops.operations.arrays.reductions import axes_of, is_on, reduced
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.values.arrays import Array, Order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import Number, number
from nbtensor.loops.values.tuples import Tuple

_HOME = "scipy.special._logsumexp"  # by which they are known without an import


def _now(function: Any, *operands: Any) -> Any:
    found = natively(function, *operands)
    return filling.in_memory(found) if isinstance(found, Formula) else found


def _less_largest(a: Array | Formula, axes: Order) -> tuple[Any, Array]:
    """The largest elements, with all the axes, and what each element lacks of its own."""
    if a.dtype != np.float64:
        raise UnsupportedError("this type")
    largest = reduced(np.maximum, array := filling.in_memory(a), axes, keeps_axes=True)
    assert isinstance(largest, Formula)
    require_of_all(faults.is_finite, top := filling.in_memory(largest))
    return top, _now(np.subtract, array, top)


@does(f"{_HOME}.softmax")
def _shares(x: Array | Formula, /, axis: Number | Tuple | Known = NONE) -> Value:
    powers = _now(np.exp, _less_largest(x, axes := axes_of(axis, x.ndim))[1])
    return natively(np.divide, powers, reduced(np.add, powers, axes, keeps_axes=True))


@does(f"{_HOME}.logsumexp")
def _log_of_sum(a: Array | Formula, /, axis: Number | Tuple | Known = NONE, *, keepdims: Number | None = None) -> Value:
    """The terms of the largest elements are left out of the sum, for its precision."""
    axes, keeps_axes = axes_of(axis, a.ndim), is_on(keepdims)
    if not _leaves_out_the_largest():
        raise UnsupportedError("this version of SciPy")
    top, lack = _less_largest(a, axes)
    is_top: Any = natively(np.equal, lack, number(0))
    rest: Any = natively(np.where, is_top, number(0), natively(np.exp, lack))
    ties = _now(np.positive, reduced(np.add, composing.cast_array(is_top, top.element), axes, keeps_axes))
    share = natively(np.divide, reduced(np.add, rest, axes, keeps_axes), ties)
    size = natively(np.add, natively(np.log1p, share), natively(np.log, ties))
    return natively(np.add, size, reduced(np.maximum, top, axes, keeps_axes))


@cache
def _leaves_out_the_largest() -> bool:
    sample = np.sin(np.arange(600.0).reshape(-1, 6) // 2 * 2 + [0, 0, 0, 1, 2, 3])
    is_top = sample == (top := sample.max(1))[:, None]
    rest = np.where(is_top, 0, np.exp(sample - top[:, None])).sum(1)
    expected = np.log1p(rest / is_top.sum(1)) + np.log(is_top.sum(1)) + top
    return np.array_equal(sys.modules[_HOME].logsumexp(sample, 1), expected)
