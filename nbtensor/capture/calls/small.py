"""The size of a call's work, where its arguments show that at a glance. Asking the table takes 100 times as long."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from nbtensor.capture.calls.arguments import NUMBERS
from nbtensor.table.ufuncs import OPERATORS

_ON_ONE_ARRAY = "sum prod mean var std max min argmax argmin any all cumsum cumprod copy clip round"
_PRODUCTS = frozenset(map(id, (operator.matmul, np.matmul, np.dot, np.ndarray.dot, np.vdot)))
# No array of theirs is larger than the operands, broadcast together.
_BROADCASTING = frozenset(
    id(function)
    for function in (
        *(getattr(operator, name) for name in OPERATORS),
        *(getattr(operator, f"i{name.rstrip('_')}", abs) for name in OPERATORS),
        *(getattr(home, name) for home in (np, np.ndarray) for name in _ON_ONE_ARRAY.split()),
        *(np.where, np.diff, np.linalg.norm, np.ndarray.astype),
    )
)
_OPTIONS = NUMBERS | {type(None), str, type}


def evident_size(function: object, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> int:
    """The elements in its largest array, or 0 if they are not evident."""
    is_product = id(function) in _PRODUCTS
    if not (is_product or id(function) in _BROADCASTING or (type(function) is np.ufunc and not function.signature)):
        return 0
    shape, size = None, 0
    for arg in (*args, *kwargs.values()) if kwargs else args:
        if type(arg) is not np.ndarray:
            if type(arg) not in _OPTIONS:
                return 0
        elif shape is None:
            shape, size = arg.shape, arg.size
        elif is_product:
            return max(size, arg.size) if 1 in (len(shape), arg.ndim) else 0
        elif arg.shape != shape:
            shape = tuple(map(max, zip_longest(shape[::-1], arg.shape[::-1], fillvalue=1)))[::-1]
            size = math.prod(shape)
    return size
