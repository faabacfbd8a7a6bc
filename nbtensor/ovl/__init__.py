"""Write a kernel as what one worker does, in the language of opveclib, the Operator Vectorization Library."""

from __future__ import annotations

from typing import Any

from nbtensor.ovl import stdops
from nbtensor.ovl.control import arange, elif_, else_, if_
from nbtensor.ovl.functions import (
    absolute,
    arccos,
    arcsin,
    arctan,
    arctan2,
    cast,
    ceil,
    cos,
    cosh,
    epsilon,
    exp,
    floor,
    isfinite,
    isinf,
    isnan,
    log,
    log10,
    logical_and,
    logical_not,
    logical_or,
    max_value,
    maximum,
    min_value,
    minimum,
    power,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    variable,
)
from nbtensor.ovl.installation import FACTS as _FACTS
from nbtensor.ovl.installation import clear_op_cache, logger
from nbtensor.ovl.operators import gradient, operator
from nbtensor.ovl.running import evaluate, profile
from nbtensor.ovl.scalars import Scalar, Variable
from nbtensor.ovl.tensorflow import as_tensorflow
from nbtensor.ovl.tensors import (
    InputTensor,
    LocalTensor,
    OutputTensor,
    PositionTensor,
    ones,
    output,
    output_like,
    position_in,
    zeros,
)
from nbtensor.ovl.types import (
    DType,
    TensorType,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

__all__ = [
    "DType",
    "InputTensor",
    "LocalTensor",
    "OutputTensor",
    "PositionTensor",
    "Scalar",
    "TensorType",
    "Variable",
    "absolute",
    "arange",
    "arccos",
    "arcsin",
    "arctan",
    "arctan2",
    "as_tensorflow",
    "cache_directory",
    "cast",
    "ceil",
    "clear_op_cache",
    "cos",
    "cosh",
    "cuda_enabled",
    "elif_",
    "else_",
    "epsilon",
    "evaluate",
    "exp",
    "float32",
    "float64",
    "floor",
    "gradient",
    "if_",
    "int8",
    "int16",
    "int32",
    "int64",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log10",
    "logger",
    "logical_and",
    "logical_not",
    "logical_or",
    "max_value",
    "maximum",
    "min_value",
    "minimum",
    "ones",
    "operator",
    "output",
    "output_like",
    "position_in",
    "power",
    "profile",
    "sin",
    "sinh",
    "sqrt",
    "stdops",
    "tan",
    "tanh",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "variable",
    "version",
    "zeros",
]


def __getattr__(name: str) -> Any:
    """`version`, `cuda_enabled` and `cache_directory`."""
    if name not in _FACTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _FACTS[name]()


def __dir__() -> list[str]:
    return __all__
