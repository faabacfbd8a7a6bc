"""Powers. Small ones of floats skip the C library where its answer is certain."""

from __future__ import annotations

import platform
from functools import cache

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, FALSE, Slot, all_of, when
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import require

# glibc's `pow` is within 0.523 of a unit in the last place for results in this range. So where the true result is
# within 0.475 of a float, it gives that float. The error is stretched so that rounding makes this test.
_RANGE, _STRETCH = (1e-150, 1e150), 0.5 / 0.475


@cache
def _is_pow_nearly_exact() -> bool:
    name, version = platform.libc_ver()
    return name == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 28)


def of_floats(base: UOp, exponent: UOp) -> UOp:
    if base.dtype is not DOUBLE:
        return code.call(base.dtype, "powf", base, exponent, is_pure=True)
    if exponent.op is Ops.CONST and exponent.arg in (0.5, 2, 3, 4, 5, 6, 7, 8, 12) and _is_pow_nearly_exact():
        return _small_power(base, exponent.arg)
    return code.call(DOUBLE, "pow", base, exponent, is_pure=True)


@routine("inline")
def _small_power(base: UOp, exponent: float) -> UOp:
    if exponent == 0.5:
        result = base.sqrt()
        error = (-result).mulacc(result, base) / (result + result)
    else:
        result, error = _with_error(base, int(exponent))
        if exponent > 2:
            result, error = result + error, error - (result + error - result)
    found = Slot(result)
    with when(
        ~all_of(error.mulacc(_STRETCH, result).eq(result), abs(result) > _RANGE[0], abs(result) < _RANGE[1]),
        is_rare=True,
    ):
        found.set(code.call(DOUBLE, "pow", base, base.like(exponent), is_pure=True))
    return found.get()


def _with_error(base: UOp, exponent: int) -> tuple[UOp, UOp]:
    """A float near the power, and what it lacks."""
    if exponent == 2:
        return base * base, base.mulacc(base, -(base * base))
    high, low = _with_error(base, exponent - 1 if exponent % 2 else exponent // 2)
    factor = base if exponent % 2 else high
    product = high * factor
    return product, (low if exponent % 2 else low + low).mulacc(factor, high.mulacc(factor, -product))


def of_integers(base: UOp, exponent: UOp) -> UOp:
    require(exponent >= 0)
    if code.fixed(exponent) == 2:
        require(~code.overflows("mul", base, base))
        return base * base
    result, has_overflowed = _integer_power(base, exponent)
    require(~has_overflowed)
    return result


@routine("hot")
def _integer_power(base: UOp, exponent: UOp) -> tuple[UOp, UOp]:
    result, square, left, has_overflowed = Slot(base.like(1)), Slot(base), Slot(exponent), Slot(FALSE)

    def multiply(target: Slot) -> None:
        first, second = target.get(), square.get()
        has_overflowed.set(has_overflowed.get() | code.overflows("mul", first, second))
        target.set(first * second)

    with code.block(repeats=True) as squaring:
        with when((left.get() & 1).ne(0)):
            multiply(result)
        left.set(left.get() >> 1)
        code.jump(squaring, left.get() <= 0)
        multiply(square)
    return result.get(), has_overflowed.get()
