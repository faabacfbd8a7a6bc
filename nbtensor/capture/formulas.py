"""NumPy's functions that are only formulas written in Python. Capture enters them as it does the user's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from types import FunctionType

import numpy as np
from numpy.polynomial import polyutils

FEWEST_ELEMENTS = 1 << 18
_NAMES = re.compile(r"(cheb|leg|lag|herm|herme)val|mapdomain|(ABCPolyBase|poly1d)\.__call__")


def is_formula(function: FunctionType, args: Iterable[object]) -> bool:
    """Whether it is one, on an array that is large enough to repay entering it."""
    if function is polyutils.mapparms:  # `mapdomain` calls it, on four numbers
        return True
    is_one = _NAMES.fullmatch(function.__qualname__) and str(function.__module__).startswith("numpy")
    return bool(is_one) and any(type(arg) is np.ndarray and arg.size >= FEWEST_ELEMENTS for arg in args)
