"""Division of 128-bit integers, for which LLVM would call a library that the process may lack."""

from __future__ import annotations

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, WORD, Slot, choose, unsigned, when
from nbtensor.loops.routines import routine
from nbtensor.loops.values.numbers import WIDE


@routine("inline")
def floored(a: UOp, b: UOp) -> tuple[UOp, UOp]:
    """The divisor is positive."""
    quotient, remainder = Slot(WIDE), Slot(WIDE)
    with code.either(((a | b) >> 64).eq(0)) as (is_narrow, is_wide):
        with is_narrow:
            quotient.set(unsigned(a).alu(Ops.IDIV, unsigned(b)).cast(WIDE))
            remainder.set(unsigned(a).alu(Ops.MOD, unsigned(b)).cast(WIDE))
        with is_wide:
            whole, rest = _by_estimates(choose(a < 0, ~a, a), b)
            quotient.set(choose(a < 0, ~whole, whole))
            remainder.set(choose(a < 0, b - 1 - rest, rest))
    return quotient.get(), remainder.get()


@routine("apart")
def _by_estimates(a: UOp, b: UOp) -> tuple[UOp, UOp]:
    """Each estimate in floats is a little too small, and right to some 48 bits."""
    quotient, rest, scale = Slot(a.like(0)), Slot(a), (1 - 2.0**-49) / _roughly(b)
    with code.block(repeats=True) as dividing:
        code.jump(dividing, rest.get() < b)
        estimate = _roughly(rest.get()) * scale
        high = (estimate * 2.0**-64).cast(WORD).cast(WIDE) << 64
        step = choose(estimate < 2.0**64, estimate.cast(dtypes.uint64).cast(WIDE).maximum(1), high)
        quotient.set(quotient.get() + step)
        rest.set(rest.get() - step * b)
    return quotient.get(), rest.get()


def _roughly(value: UOp) -> UOp:
    return (value >> 64).cast(WORD).cast(DOUBLE) * 2.0**64 + unsigned(value).cast(DOUBLE)


@routine("apart")
def modular_power(base: UOp, exponent: UOp, modulus: UOp) -> UOp:
    def reduced(value: UOp) -> UOp:
        return floored(value, modulus.cast(WIDE))[1].cast(WORD)

    result, square, left = Slot(reduced(UOp.const(1, WIDE))), Slot(reduced(base.cast(WIDE))), Slot(exponent)
    with code.block(repeats=True) as squaring:
        code.jump(squaring, left.get().eq(0))
        factor = square.get().cast(WIDE)
        with when((left.get() & 1).ne(0)):
            result.set(reduced(result.get().cast(WIDE) * factor))
        square.set(reduced(factor * factor))
        left.set(left.get() >> 1)
    return result.get()
