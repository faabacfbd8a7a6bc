"""`scipy.special`, whose functions join the table once the user has imported it."""

from __future__ import annotations

import math
import sys

import numpy as np

from nbtensor.ir import UOp
from nbtensor.table.definition import TABLE
from nbtensor.table.real_numbers import Build
from nbtensor.table.ufuncs import elementwise


def _ndtr(x: UOp) -> UOp:
    """float32 takes the detour through float64 that SciPy takes: the tail magnifies the argument's rounding."""
    return ((x.cast(np.float64) * -math.sqrt(0.5)).math("erfc") * 0.5).cast(x.dtype)


_FUNCTIONS: dict[str, Build] = {
    "erf": lambda x: x.math("erf"),
    "erfc": lambda x: x.math("erfc"),
    "expit": lambda x: 1 / (1 + (-x).math("exp")),
    "ndtr": _ndtr,
    "gammaln": lambda x: x.cast(np.float64).math("gammaln").cast(x.dtype),
    "psi": lambda x: x.cast(np.float64).math("digamma").cast(x.dtype),
}


def enter_if_special(function: object) -> None:
    if type(function) is np.ufunc and function.__name__ in _FUNCTIONS and id(function) not in TABLE:
        special = sys.modules.get("scipy.special")
        if id(getattr(special, function.__name__, None)) == id(function):
            elementwise(function, _FUNCTIONS[function.__name__], "complex numbers").section = __name__
