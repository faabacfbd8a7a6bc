"""Conversions that processors lack or leave undefined: float16, and floats that do not fit an integer type."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from nbtensor.codegen.maths.floats import LAYOUTS, at_most, bits, layout
from nbtensor.codegen.maths.naming import GUARDED, guarded, rules_in
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir.rewrite import rule

HALF = LAYOUTS[dtypes.float16]
HALF_INFINITY, HALF_NAN = 0x7C00, 0x7E00


@rule(Ops.CAST)
def widen_float16(cast: UOp) -> UOp | None:
    """A float16's exponent and fraction are shifted into place in a float32. A subnormal one is a count of steps."""
    if cast.src[0].dtype is not dtypes.float16:
        return None
    word, single = bits(cast.src[0]).cast(dtypes.uint32), LAYOUTS[dtypes.float32]
    size = word & (HALF.sign_bit - 1)
    moved = size << (single.fraction - HALF.fraction)
    normal = moved + ((single.bias - HALF.bias) << single.fraction)
    subnormal = bits(size.cast(dtypes.int32).cast(dtypes.float32) * (HALF.tiny / 2**HALF.fraction))
    wide = (size < 1 << HALF.fraction).where(subnormal, (size < HALF_INFINITY).where(normal, moved | 0x7F800000))
    return (wide | ((word ^ size) << 16)).bitcast(dtypes.float32).cast(cast.dtype)


@rule(Ops.CAST)
def narrow_to_float16(cast: UOp) -> UOp | None:
    """Adding a large power of two makes the processor round to float16's precision. The bits are then moved down."""
    if cast.dtype is not dtypes.float16:
        return None
    x = cast.src[0] if cast.src[0].dtype.is_float else cast.src[0].cast(dtypes.float32)
    fraction, bias, _ = layout(x)
    size, lowest = at_most(abs(x), 2.0 ** (HALF.bias + 1)), bias + 1 - HALF.bias
    exponent = (bits(size) >> fraction).maximum(lowest)
    rounder = (exponent + (fraction - HALF.fraction)) << fraction
    steps = bits(size + rounder.bitcast(x.dtype)) - rounder
    word = x.eq(x).where(((exponent - lowest) << HALF.fraction) + steps, HALF_NAN)
    return (word | ((bits(x) >> (x.dtype.bits - 16)) & HALF.sign_bit)).cast(dtypes.uint16).bitcast(dtypes.float16)


@rule(Ops.CAST)
def compare_with_zero(cast: UOp) -> UOp | None:
    """A number is true if it is not zero."""
    return cast.src[0].ne(0) if cast.dtype.is_bool and cast.src[0].dtype is not dtypes.index else None


@cache
def _numpy_gives(value: float, source: DType, target: DType) -> int:
    with np.errstate(invalid="ignore"):
        return int(np.full(64, value, source.numpy).astype(target.numpy)[0])


@rule(Ops.CAST)
def guard_float_to_integer(cast: UOp) -> UOp | None:
    """C leaves a float that does not fit undefined. Give what NumPy gives on this machine, on every device."""
    x, target = cast.src[0], cast.dtype
    if not (x.dtype.is_float and target.is_int) or target is dtypes.index or cast.tag == GUARDED:
        return None
    if target.bits < 32:
        return x.cast(dtypes.int32).cast(target)
    high, low, nan = (_numpy_gives(value, x.dtype, target) for value in (math.inf, -math.inf, math.nan))
    beyond = 2.0 ** (target.bits - 1)
    if high == low == nan and target.kind == "i":
        return (abs(x) < beyond).where(guarded(cast), low)
    inside = guarded(cast)
    if target.kind == "u" and _numpy_gives(-1, x.dtype, target):  # negative numbers wrap around
        inside = (x < 0).where(guarded(x.cast(f"i{target.itemsize}")).cast(target), inside)
    floor = -beyond if target.kind == "i" or inside.op is Ops.WHERE else 0
    ceiling = float(target.limits[1] + 1)
    return (x >= ceiling).where(high, (x >= floor).where(inside, x.eq(x).where(cast.like(low), nan)))


RULES = rules_in(globals())
