"""What each `--fastmath` flag allows. The flags mean what MLIR's and LLVM's of the same names mean."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable

from nbtensor.codegen.maths.floats import LN2, LN10, at_least, at_most
from nbtensor.codegen.maths.naming import writes
from nbtensor.codegen.maths.powers import POWER, by_squaring, general_power, halves_in
from nbtensor.codegen.maths.trigonometric import cos, sin
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.rewrite import Rule

FLAGS = ("reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn")
TRUE, FALSE = UOp.const(True, dtypes.bool_), UOp.const(False, dtypes.bool_)


def parse_flags(flags: str | int | Iterable[str] | None) -> frozenset[str]:
    """The flags that some names, a text such as "nnan,contract" or MLIR's bit set name. "fast" and True are all."""
    if isinstance(flags, int):
        if not 0 <= flags < 1 << len(FLAGS):
            raise ValueError(f"fast-math flags as a bit set are from 0 to {(1 << len(FLAGS)) - 1}, not {flags}")
        return frozenset(flag for bit, flag in enumerate(FLAGS) if flags is True or flags >> bit & 1)
    names = set(flags.replace(",", " ").split() if isinstance(flags, str) else flags or ())
    for name in names.difference(FLAGS, ("fast", "none")):
        hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(str(name), FLAGS, 1))
        raise ValueError(f"{name!r} is not a fast-math flag.{hint} The flags are {', '.join(FLAGS)}, fast and none.")
    return frozenset(FLAGS if "fast" in names else names - {"none"})


def spelt(flags: frozenset[str]) -> str:
    """The flags as MLIR writes them."""
    return f"fastmath<{'fast' if flags == set(FLAGS) else ','.join(flag for flag in FLAGS if flag in flags)}>"


def with_flags(node: UOp, flags: frozenset[str]) -> UOp:
    """Gives one operation flags of its own, in a MATH node that passes its value through."""
    return node.math(spelt(flags)) if flags else node


def flags_of(marker: UOp) -> frozenset[str] | None:
    """The flags that a MATH node gives its source, if that is what it is for."""
    function, _, flags = marker.arg.partition("<")
    return parse_flags(flags.removesuffix(">")) if function == "fastmath" else None


def _is(node: UOp, value: float) -> bool:
    return node.op is Ops.CONST and node.arg == value


def _regrouped(op: Ops, a: UOp, b: UOp) -> UOp | None:
    for chain, last in ((a, b), (b, a)):
        for first, second in (chain.src, chain.src[::-1]) if chain.op is op else ():
            if first.ranges > second.ranges | last.ranges:
                return first.alu(op, second.alu(op, last))
    return None


@writes(Ops.ADD)
def regroup_sum(a: UOp, b: UOp) -> UOp | None:
    """reassoc: (x + a) + b becomes x + (a + b) where that lets a + b leave a loop."""
    return _regrouped(Ops.ADD, a, b)


@writes(Ops.MUL)
def regroup_product(a: UOp, b: UOp) -> UOp | None:
    """reassoc: (x * a) * b becomes x * (a * b) where that lets a * b leave a loop."""
    return _regrouped(Ops.MUL, a, b)


@writes(Ops.CMPNE)
def nothing_is_nan(a: UOp, b: UOp) -> UOp | None:
    """nnan: only NaN differs from itself."""
    return FALSE if a is b else None


@writes(Ops.CMPEQ)
def everything_is_a_number(a: UOp, b: UOp) -> UOp | None:
    """nnan: everything but NaN equals itself."""
    return TRUE if a is b else None


@writes(Ops.MAX)
def maximum_without_nan(a: UOp, b: UOp) -> UOp:
    """nnan: with no NaN to pass on, a maximum is one instruction."""
    return at_least(a, b)


@writes("minimum")
def minimum_without_nan(a: UOp, b: UOp) -> UOp:
    """nnan: with no NaN to pass on, a minimum is one instruction."""
    return at_most(a, b)


@writes(Ops.CMPEQ)
def nothing_is_infinite(a: UOp, b: UOp) -> UOp | None:
    """ninf: nothing equals an infinity."""
    return FALSE if any(_is(side, end) for side in (a, b) for end in (math.inf, -math.inf)) else None


@writes(Ops.CMPLT)
def every_number_is_finite(a: UOp, b: UOp) -> UOp | None:
    """ninf: every number lies between the infinities, so only NaN is left to test for."""
    return a.eq(a) if _is(b, math.inf) else b.eq(b) if _is(a, -math.inf) else None


@writes(Ops.ADD)
def drop_added_zero(a: UOp, b: UOp) -> UOp | None:
    """nsz: adding zero changes nothing but the sign of a zero."""
    return a if _is(b, 0) else b if _is(a, 0) else None


@writes(Ops.SUB)
def subtract_from_zero(a: UOp, b: UOp) -> UOp | None:
    """nsz: 0 - x is -x, but for the sign of a zero."""
    return -b if _is(a, 0) else None


@writes(Ops.FDIV)
def multiply_by_reciprocal(a: UOp, b: UOp) -> UOp | None:
    """arcp: a divisor that stays the same through a loop is inverted once, outside it."""
    return a * (1 / b) if not a.ranges <= b.ranges else None


@writes(Ops.ADD)
def fuse_multiply_add(a: UOp, b: UOp) -> UOp | None:
    """contract: a * b + c is one instruction, which rounds once."""
    product, addend = (a, b) if a.op is Ops.MUL else (b, a)
    return product.src[0].mulacc(product.src[1], addend) if product.op is Ops.MUL else None


@writes(Ops.SUB)
def fuse_multiply_subtract(a: UOp, b: UOp) -> UOp | None:
    """contract: a * b - c and c - a * b are each one instruction, which rounds once."""
    if a.op is Ops.MUL:
        return a.src[0].mulacc(a.src[1], -b)
    return (-b.src[0]).mulacc(b.src[1], a) if b.op is Ops.MUL else None


@writes(*POWER)
def rough_power(x: UOp, y: UOp) -> UOp | None:
    """afn: a power is a plain product or exp(y log x), with no correction for the rounding on the way."""
    if (halves := halves_in(y)) is None:
        return general_power(x, y, lambda base: (y * base.math("log")).math("exp"))
    if abs(halves) < 3:
        return None
    product = by_squaring(x, abs(halves) // 2, UOp.__mul__)
    product = product * x.sqrt() if halves % 2 else product
    return product if halves > 0 else 1 / product


@writes("sin", Ops.SIN)
def rough_sin(x: UOp) -> UOp:
    """afn: no lane goes to the C library, so the sine of a huge number is not accurate."""
    return sin(x)


@writes("cos")
def rough_cos(x: UOp) -> UOp:
    """afn: no lane goes to the C library, so the cosine of a huge number is not accurate."""
    return cos(x)


@writes("tan")
def rough_tan(x: UOp) -> UOp:
    """afn: tan is sin / cos, with no extra digits."""
    return sin(x) / cos(x)


@writes("log2", Ops.LOG2)
def rough_log2(x: UOp) -> UOp:
    """afn: log2 x is log x / ln 2, with no extra digits."""
    return x.math("log") * float(1 / LN2)


@writes("log10")
def rough_log10(x: UOp) -> UOp:
    """afn: log10 x is log x / ln 10, with no extra digits."""
    return x.math("log") * float(1 / LN10)


# These change how numbers round, so they must not see the steps inside a maths function, whose rounding is planned.
LOOSENINGS: dict[str, tuple[Rule, ...]] = {
    "reassoc": (regroup_sum, regroup_product),
    "nsz": (drop_added_zero, subtract_from_zero),
    "arcp": (multiply_by_reciprocal,),
    "contract": (fuse_multiply_add, fuse_multiply_subtract),
}
# These apply inside maths functions too.
SHORTCUTS: dict[str, tuple[Rule, ...]] = {
    "nnan": (nothing_is_nan, everything_is_a_number, maximum_without_nan, minimum_without_nan),
    "ninf": (nothing_is_infinite, every_number_is_finite),
    "afn": (rough_power, rough_sin, rough_cos, rough_tan, rough_log2, rough_log10),
}


def allowed(table: dict[str, tuple[Rule, ...]], flags: frozenset[str]) -> list[Rule]:
    return [each for flag, rules in table.items() if flag in flags for each in rules]
