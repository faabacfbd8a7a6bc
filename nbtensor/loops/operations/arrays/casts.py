"""Types that the user names, and arrays that are converted to them."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from nbtensor.loops.operations.arrays import composing, filling
from nbtensor.loops.operations.arrays.composing import formula
from nbtensor.loops.operations.arrays.elementwise import require_of_all
from nbtensor.loops.operations.arrays.filling import in_memory
from nbtensor.loops.operations.arrays.terms import Function
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import Known
from nbtensor.loops.values.numbers import KINDS, Number, Scalar
from nbtensor.loops.values.text import Text


def kind_named(dtype: Value) -> Scalar:
    name: Any = dtype.thing if isinstance(dtype, Known) else dtype.literal if isinstance(dtype, Text) else None
    try:
        found = None if name is None else np.dtype(name)
    except (TypeError, ValueError):
        found = None
    if found is None or found.type not in KINDS or not found.isnative:
        raise UnsupportedError("this dtype")
    return KINDS[found.type]


def as_type(operand: Array | Formula, kind: Scalar) -> Array | Formula:
    """What the processor makes of a float that no integer holds is left to NumPy."""
    if not (operand.dtype.kind == "f" and kind.dtype.is_int):
        return composing.cast_array(operand, kind)
    require_of_all(_fits_in(*kind.dtype.limits), array := in_memory(operand))
    return formula(filling.cast_to(kind.dtype), kind, [array])


@cache
def _fits_in(lowest: int, highest: int) -> Function:
    return lambda x: (x >= float(lowest)) & (x < float(highest + 1))


@does(np.ndarray.astype)
def _as_type(operand: Array | Formula, /, dtype: Value, *, copy: Number | None = None) -> Value:
    if not (operand.order or operand.ndim == 1) or (copy and type(copy.literal) is not bool):
        raise UnsupportedError("these arguments")
    if copy and not copy.literal and kind_named(dtype) == operand.element:
        return filling.as_array(operand)
    return formula(filling.unchanged, kind := kind_named(dtype), [as_type(operand, kind)])
