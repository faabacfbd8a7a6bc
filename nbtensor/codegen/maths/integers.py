"""Integers and bools: NumPy's answers in the cases where C has none, or another."""

from __future__ import annotations

from nbtensor.codegen.maths.naming import BOOLS, FLAGGING, INTEGERS, guarded, rules_in, writes
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.evaluate import threefry


def _unsigned(x: UOp) -> UOp:
    return x.cast(f"u{x.dtype.itemsize}")


def _may_trap(divisor: UOp) -> bool:
    return divisor.lowest <= 0 and divisor.highest >= -1


def _traps(divisor: UOp) -> UOp:
    return divisor.eq(0) | divisor.eq(-1) if divisor.lowest < 0 else divisor.eq(0)


@writes(Ops.IDIV, on=INTEGERS)
def guard_division(a: UOp, b: UOp) -> UOp | None:
    """Dividing by 0, or the lowest integer by -1, would end the process. For both divisors NumPy's answer is a * b."""
    return _traps(b).where(a * b, guarded(a.alu(Ops.IDIV, _traps(b).where(1, b)))) if _may_trap(b) else None


@writes(Ops.MOD, on=INTEGERS)
def guard_remainder(a: UOp, b: UOp) -> UOp | None:
    """A remainder by 0 or -1 could end the process. NumPy's is zero, which is also the remainder by 1."""
    return guarded(a.alu(Ops.MOD, _traps(b).where(1, b))) if _may_trap(b) else None


def _overshoots(a: UOp, b: UOp) -> UOp:
    rest = a.alu(Ops.MOD, b)
    return rest < 0 if b.lowest >= 0 else rest.ne(0) & ((rest ^ b) < 0)


def _flagging_zero(divisor: UOp, result: UOp) -> UOp:
    """The same result, by way of a float division that has the processor flag a zero divisor for NumPy's warning."""
    if divisor.dtype is dtypes.index or not divisor.lowest <= 0 <= divisor.highest:
        return result
    return (1 / divisor.cast(dtypes.float32) > 2).where(0, result).replace(tag=FLAGGING)


def _is_power_of_two(b: UOp) -> bool:
    return b.op is Ops.CONST and b.arg > 0 and int(b.arg).bit_count() == 1


@writes("floor_divide", on=INTEGERS)
def round_quotient_down(a: UOp, b: UOp) -> UOp:
    """C rounds a quotient toward zero and NumPy rounds it down, so an inexact negative one is lowered by one."""
    if _is_power_of_two(b):
        return a >> (int(b.arg).bit_length() - 1)
    quotient = a.alu(Ops.IDIV, b)
    return _flagging_zero(b, quotient if min(a.lowest, b.lowest) >= 0 else quotient - _overshoots(a, b).cast(a.dtype))


@writes("remainder", "mod", on=INTEGERS)
def give_remainder_divisors_sign(a: UOp, b: UOp) -> UOp:
    """C's remainder has the dividend's sign and NumPy's the divisor's. Where they differ, the divisor is added."""
    if _is_power_of_two(b):
        return a & (int(b.arg) - 1)
    rest = a.alu(Ops.MOD, b)
    return _flagging_zero(b, rest if min(a.lowest, b.lowest) >= 0 else _overshoots(a, b).where(rest + b, rest))


@writes("fmod", on=INTEGERS)
def integer_fmod_is_mod(a: UOp, b: UOp) -> UOp:
    """On integers, fmod is C's remainder."""
    return _flagging_zero(b, a.alu(Ops.MOD, b))


@writes("reciprocal", on=INTEGERS)
def integer_reciprocal(x: UOp) -> UOp:
    """NumPy divides in floats and casts back, so only 1 and -1 have a reciprocal that is not zero."""
    return (1 / x.cast(dtypes.float32)).cast(x.dtype)


def _is_in_range(count: UOp) -> bool:
    return count.lowest >= 0 and count.highest < count.dtype.bits


@writes(Ops.SHL, on=INTEGERS)
def guard_left_shift(x: UOp, count: UOp) -> UOp | None:
    """A processor wraps a shift's count around. In NumPy a count that is negative or too large gives zero."""
    width = x.dtype.bits
    return None if _is_in_range(count) else (_unsigned(count) < width).where(x << (count & (width - 1)), 0)


@writes(Ops.SHR, on=INTEGERS)
def guard_right_shift(x: UOp, count: UOp) -> UOp | None:
    """A processor wraps a shift's count around. In NumPy a count that is negative or too large leaves only the sign."""
    if _is_in_range(count):
        return None
    width = x.dtype.bits
    return (_unsigned(count) < width).where(x >> (count & (width - 1)), x >> (width - 1) if x.lowest < 0 else 0)


@writes("absolute", on=INTEGERS + BOOLS)
def integer_absolute(x: UOp) -> UOp:
    """An integer's size is the larger of x and -x. The lowest integer has no opposite, and stays as it is."""
    return x if x.lowest >= 0 else x.maximum(-x)


@writes("sign", on=INTEGERS)
def integer_sign(x: UOp) -> UOp:
    """An integer's sign is the integer, clipped to lie between -1 and 1."""
    return (x if x.lowest >= 0 else x.maximum(-1)).minimum(1)


@writes("floor", "ceil", "rint", "trunc", "fix", on=INTEGERS + BOOLS)
def integer_is_whole(x: UOp) -> UOp:
    """Rounding leaves an integer as it is."""
    return x


@writes("fmax", on=INTEGERS + BOOLS)
def integer_fmax(a: UOp, b: UOp) -> UOp:
    """With no NaN to ignore, fmax is the maximum."""
    return a.maximum(b)


@writes("fmin", on=INTEGERS + BOOLS)
def integer_fmin(a: UOp, b: UOp) -> UOp:
    """With no NaN to ignore, fmin is the minimum."""
    return a.minimum(b)


@writes("maximum", on="fiub")
def maximum_is_an_op(a: UOp, b: UOp) -> UOp:
    """NumPy's maximum is the op MAX."""
    return a.maximum(b)


@writes("bitwise_count", on=INTEGERS)
def count_bits_of_size(x: UOp) -> UOp:
    """NumPy counts the bits that are set in the absolute value."""
    return abs(x).math("ctpop")


def _without_twos(x: UOp) -> UOp:
    return x >> (x.math("cttz") & (x.dtype.bits - 1))


@writes("gcd", on=INTEGERS)
def gcd_by_halving(a: UOp, b: UOp) -> UOp:
    """Stein's method: the difference of two odd numbers is even, so each step drops a bit from one of them."""
    dtype, a, b = a.dtype, _unsigned(abs(a)), _unsigned(abs(b))
    low, high = _without_twos(a.eq(0).where(b, a)), _without_twos(b.eq(0).where(a, b))
    # The sum of the two at least halves at each step, until they are equal.
    for _ in range(dtype.bits):
        smaller, larger = low.minimum(high), low.maximum(high)
        low, high = smaller, smaller.eq(larger).where(smaller, _without_twos(larger - smaller))
    return (low << ((a | b).math("cttz") & (dtype.bits - 1))).cast(dtype)


@writes("lcm", on=INTEGERS)
def lcm_from_gcd(a: UOp, b: UOp) -> UOp:
    """The least common multiple is |a| / gcd * |b|."""
    return (_unsigned(abs(a)) // _unsigned(a.math("gcd", b)) * _unsigned(abs(b))).cast(a.dtype)


@writes(Ops.THREEFRY, on=INTEGERS)
def threefry_as_rounds(counter: UOp, key: UOp) -> UOp:
    """Threefry mixes the counter's two halves in twenty rounds of add, rotate and xor, and adds the key five times."""
    block: UOp = threefry(counter, key, UOp.cast)
    return block


@writes(Ops.ADD, Ops.MAX, on=BOOLS)
def either_bool(a: UOp, b: UOp) -> UOp:
    """The sum of two bools, and the larger of them, is their OR."""
    return a | b


@writes(Ops.MUL, "minimum", on=BOOLS)
def both_bools(a: UOp, b: UOp) -> UOp:
    """The product of two bools, and the smaller of them, is their AND."""
    return a & b


@writes(Ops.CMPLT, on=BOOLS)
def bool_is_less(a: UOp, b: UOp) -> UOp:
    """Only False is less than True."""
    return ~a & b


@writes(Ops.CMPLE, on=BOOLS)
def bool_is_at_most(a: UOp, b: UOp) -> UOp:
    """False is at most anything, and anything is at most True."""
    return ~a | b


RULES = rules_in(globals())
