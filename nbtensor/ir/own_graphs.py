"""What a user may write as UOps. It is less than the compiler's own stages hold, so that none of it can do harm."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtensor.ir import dtypes
from nbtensor.ir.args import InOrder
from nbtensor.ir.evaluate import C_NAMES
from nbtensor.ir.ops import COMPARISONS, POINTWISE, Ops
from nbtensor.ir.uop import UOp

ARITHMETIC = POINTWISE - {Ops.PATCH}

_ON_BOOLS = COMPARISONS | {Ops.AND, Ops.OR, Ops.XOR, Ops.ADD, Ops.MUL, Ops.MAX, Ops.WHERE, Ops.CAST}
_ON_NUMBERS = ("absolute", "sign", "minimum", "maximum", "fmin", "fmax", "floor_divide", "remainder", "fmod")
_FUNCTIONS = {
    "f": {*_ON_NUMBERS, *C_NAMES, "floor", "ceil", "rint", "copysign"},
    **{kind: {*_ON_NUMBERS, "gcd", "lcm", "ctpop", "ctlz", "cttz"} for kind in "iu"},
}


def value_complaints(node: UOp) -> Iterator[str]:
    """What the verifier would let through, because the compiler itself never writes it."""
    if node.tag is not None and not (node.op is Ops.REDUCE_AXIS and isinstance(node.tag, InOrder)):
        yield "has a tag, which only the compiler may set"
    if node.dtype.lanes > 1:
        yield "is a vector; write one value at a time, and the schedule makes the vectors"
    if node.op is Ops.CONST and (node.src or not isinstance(node.arg, int | float) or node.like(node.arg) is not node):
        yield "is no constant of its type; make one with UOp.const"
    if node.op not in ARITHMETIC:
        return
    if not node.src or node.dtype not in (*dtypes.NUMERIC, dtypes.index):
        yield "needs sources, and a number as its type"
    operand = node.src[-1].dtype
    if (operand is dtypes.float16 and node.op not in (Ops.CAST, Ops.WHERE)) or (
        dtypes.bool_ in (operand, node.dtype) and node.op not in _ON_BOOLS
    ):
        yield f"is not defined for {operand}; cast it first"
    if node.op is Ops.THREEFRY and operand is not dtypes.uint64:
        yield "needs a uint64 counter and key"
    if node.op is Ops.MATH and node.arg not in (known := _FUNCTIONS.get(operand.kind, ())):
        yield f"is not a function of {operand}; those are {', '.join(sorted(known))}"
    if node.op is Ops.MATH and len(node.src) != (wanted := getattr(getattr(np, node.arg, None), "nin", 1)):
        yield f"needs {wanted} sources, not {len(node.src)}"
