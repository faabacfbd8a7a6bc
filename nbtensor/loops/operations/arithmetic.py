"""Operators on real scalars. Whatever would raise, warn or outgrow its bits is checked, and left to Python."""

from __future__ import annotations

import operator
from contextlib import suppress
from typing import Any

from nbtensor.capture.expressions import IN_PLACE, OPERATORS
from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, FALSE, TRUE, WORD, Slot, all_of, any_of, choose, equal, not_, when
from nbtensor.loops.operations import powers, wide
from nbtensor.loops.operations.promotion import as_index, converted, fits, integer, promoted
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError, here, require, require_or_raise
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import WIDE, Number, Origin, Scalar, literal, number
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import new_tuple

_RING = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE = (operator.and_, operator.or_, operator.xor)
_SHIFTS = (operator.lshift, operator.rshift)
_DIVISIONS = (operator.floordiv, operator.mod)
BINARY = (*_RING, *_BITWISE, *_SHIFTS, *_DIVISIONS, operator.truediv, operator.pow)
_WITHOUT_I = {function: OPERATORS[node] for node, function in IN_PLACE.items()}


@does(*_WITHOUT_I)
def _in_place(function: Any, first: Scalar | Text, second: Scalar | Text) -> Value:
    return natively(_WITHOUT_I[function], first, second)


@does(pow)
def _pow(first: Scalar, second: Scalar) -> Value:
    return natively(operator.pow, first, second)


@does(*BINARY)
def _binary(function: Any, first: Number, second: Number) -> Value:
    if all(each.origin is Origin.PYTHON and each.literal is not None for each in (first, second)):
        with suppress(ArithmeticError, ValueError, TypeError):
            if function not in (operator.pow, operator.lshift) or abs(second.literal) < 1024:
                return literal(function(first.literal, second.literal))
    if function is operator.pow and second.origin is first.origin is Origin.PYTHON and second.value.highest < 0:
        first = number(converted(first, DOUBLE))

    def work(kind: Number, a: Number, b: Number) -> Value:
        if kind.dtype.is_float:
            return number(_on_floats(function, kind, a, b), kind.is_numpy)
        if kind.dtype.is_bool:
            logical = {operator.add: operator.or_, operator.mul: operator.and_}.get(function, function)
            return number(logical(a.value, b.value), kind.is_numpy)
        if kind.origin is Origin.PYTHON:
            return _on_python_integers(
                function, *(each.value.cast(WIDE if each.dtype is WIDE else WORD) for each in (a, b))
            )
        return number(
            _on_fixed_integers(function, converted(a, kind.dtype), converted(b, kind.dtype), kind.is_numpy),
            kind.is_numpy,
        )

    return promoted(function, (first, second), work)


# Floats


def _on_floats(function: Any, kind: Number, first: Number, second: Number) -> UOp:
    checks, is_numpy = here().checks, kind.is_numpy
    a, b = converted(first, kind.dtype), converted(second, kind.dtype)
    if function in _RING:
        return checks.suspect(function(a, b), (a, b), is_numpy, spreads=2)
    if function is operator.pow:
        return checks.suspect(powers.of_floats(a, b), (a, b), is_numpy, raises=not_(is_numpy))
    if function is not operator.truediv and kind.dtype is not DOUBLE:
        raise UnsupportedError("`//` or `%` in float32")
    if not second.literal:
        require_or_raise(any_of(is_numpy, b.ne(0)), ZeroDivisionError)
        require(TRUE if function is operator.truediv else any_of(not_(is_numpy), b.ne(0)))
    if function is not operator.truediv:
        quotient, remainder = _float_divmod(a, b)
        return checks.suspect(remainder if function is operator.mod else quotient, (a, b), is_numpy)
    is_scaling = type(second.literal) is int and abs(second.literal).bit_count() == 1
    if not (first.dtype.is_float or second.dtype.is_float or is_scaling):  # Python rounds the exact quotient
        require(
            any_of(
                is_numpy,
                all_of(
                    *(
                        abs(each) < 2.0**53
                        for each, whole in ((a, first), (b, second))
                        if max(whole.value.highest, -whole.value.lowest) > 2**53
                    )
                ),
            )
        )
    return checks.suspect(a / b, (a, b), is_numpy, spreads=1)


@routine("hot")
def _float_divmod(a: UOp, b: UOp) -> tuple[UOp, UOp]:
    guess = (a / b).alu(Ops.TRUNC)
    exact = Slot((-guess).mulacc(b, a))
    with when(~all_of(a > 0, exact.get() >= 0, exact.get() < b, guess < 2.0**52), is_rare=True):
        exact.set(code.call(DOUBLE, "fmod", a, b, is_pure=True))
    rest = exact.get()
    is_across = rest.ne(0) & (b < 0).ne(rest < 0)
    whole = choose(is_across, (a - rest) / b - 1, (a - rest) / b)
    below = whole.math("floor")
    quotient = choose(whole.eq(0), a.like(0).math("copysign", a / b), choose(whole - below > 0.5, below + 1, below))
    return quotient, choose(rest.eq(0), a.like(0).math("copysign", b), choose(is_across, rest + b, rest))


# Integers


def _may_overflow(function: Any, a: UOp, b: UOp) -> UOp:
    corners = [function(int(x), int(y)) for x in (a.lowest, a.highest) for y in (b.lowest, b.highest)]
    lowest, highest = a.dtype.limits
    return FALSE if lowest <= min(corners) and max(corners) <= highest else code.overflows(_RING[function], a, b)


def _on_fixed_integers(function: Any, a: UOp, b: UOp, is_numpy: UOp) -> UOp:
    if function in _RING:
        here().checks.warns_if(_may_overflow(function, a, b), is_numpy)
    if function in _RING or function in _BITWISE:
        return function(a, b)  # type: ignore[no-any-return]
    if function is operator.pow:
        return powers.of_integers(a, b)
    if function in _DIVISIONS:
        here().checks.warns_if(is_zero := equal(b, 0), is_numpy)
        b = choose(is_zero, 1, b)
        return _remainder(a, b) if function is operator.mod else choose(is_zero, 0, _floored(a, b)[0])
    require(all_of(b >= 0, b < a.dtype.bits))
    if function is operator.lshift:
        require(any_of(is_numpy, (a << b >> b).eq(a)))
    return function(a, b)  # type: ignore[no-any-return]


def _floored(a: UOp, b: UOp) -> tuple[UOp, UOp]:
    """The divisor is not zero."""
    if (divisor := code.fixed(b)) and divisor > 0 and divisor.bit_count() == 1:
        return a >> divisor.bit_length() - 1, a & divisor - 1
    if a.dtype.kind == "i":
        require(not_(all_of(equal(b, -1), equal(a, int(a.dtype.limits[0])))))
    quotient, rest = a.alu(Ops.IDIV, b), a.alu(Ops.MOD, b)
    is_across = FALSE if min(a.lowest, b.lowest) >= 0 else rest < 0 if b.lowest >= 0 else rest.ne(0) & ((rest ^ b) < 0)
    remainder = choose(is_across, rest + b, rest)
    return choose(is_across, quotient - 1, quotient), code.bounded(
        remainder, 0, b.highest - 1
    ) if b.lowest >= 0 else remainder


def _remainder(a: UOp, b: UOp) -> UOp:
    """A sum, such as `(i + 1) % n`, is seldom more than one turn out, and then needs no division."""
    if a.op not in (Ops.ADD, Ops.SUB) or code.fixed(b) is not None or a.dtype is not WORD:
        return _floored(a, b)[1]
    found = Slot(near := choose(a < 0, a + b, choose(a < b, a, a - b)))
    with when((near < 0) | (near >= b)):
        found.set(_floored(a, b)[1])
    return code.bounded(found.get(), min(b.lowest + 1, 0), max(b.highest - 1, 0))


def _on_python_integers(function: Any, a: UOp, b: UOp) -> Number:
    scope, checks = here(), here().checks
    is_product = function in (operator.mul, operator.lshift, operator.pow)
    dtype = WIDE if WIDE in (a.dtype, b.dtype) or scope.width > (not is_product) else WORD
    if function is operator.mod and (divisor := code.fixed(b)) and divisor > 0 and divisor.bit_count() == 1:
        function, b = operator.and_, UOp.const(divisor - 1, b.dtype)
    if function is operator.and_:
        return _masked(a, b)
    if function in _DIVISIONS:
        if a.dtype is WORD and b.dtype is WORD:
            require_or_raise(not_(equal(b, 0)), ZeroDivisionError)
            return number(_remainder(a, b) if function is operator.mod else _floored(a, b)[0])
        require(b > 0)
        quotient, remainder = wide.floored(a.cast(WIDE), b.cast(WIDE))
        return integer(code.bounded(remainder, 0, b.highest - 1) if function is operator.mod else quotient)
    if function is operator.rshift:
        require(b >= 0)
        return integer(a >> code.bounded(b, 0, b.highest).minimum(a.dtype.bits - 1).cast(a.dtype))
    if function in _BITWISE:
        dtype = WIDE if WIDE in (a.dtype, b.dtype) else WORD
    elif dtype is WORD and not (function in _RING and not _may_overflow(function, a, b).highest):
        scope.note_narrow()
    if function is operator.pow:
        return integer(powers.of_integers(a.cast(dtype), b.cast(dtype)))
    doubts = [*checks.take_doubts(a), *([] if function is operator.lshift else checks.take_doubts(b))]
    x, y = a.cast(dtype), b.cast(dtype)
    if function is operator.lshift:
        require(all_of(y >= 0, y < dtype.bits))
        most = 1 << int(min(max(y.highest, 0), dtype.bits))
        is_safe = dtype.limits[0] <= x.lowest * most and x.highest * most <= dtype.limits[1]
        result = code.bounded(x << y, min(x.lowest * most, 0), max(x.highest * most, 0)) if is_safe else x << y
        doubts += [] if is_safe else [(result >> y).ne(x)]
    else:
        result = function(x, y)
        doubts += [_may_overflow(function, x, y)] if function in _RING else []
        if function in _BITWISE and min(x.lowest, y.lowest) >= 0:
            result = code.bounded(result, 0, (1 << int(max(x.highest, y.highest)).bit_length()) - 1)
    found = integer(result)
    checks.doubt(found.value, doubts)
    return found


def _masked(a: UOp, b: UOp) -> Number:
    """A mask that is sure and not negative drops the high bits, and with them any doubt about those."""
    checks = here().checks
    doubts = [checks.take_doubts(a), checks.take_doubts(b)]
    if doubts[1] or (a.dtype is WORD and b.dtype is WIDE and not doubts[0]):
        a, b, doubts = b, a, doubts[::-1]
    is_mask = b >= 0
    if b.dtype is WIDE and a.dtype is WORD:
        result, is_mask = a.cast(WIDE) & b, all_of(is_mask, fits(b, WORD))
    elif b.dtype is WORD:
        result, doubts[0] = a.cast(WORD) & b, [*doubts[0], not_(fits(a, WORD))]
    else:
        result = a & b
    found = integer(result)
    checks.doubt(found.value, [*doubts[1], all_of(not_(is_mask), any_of(*doubts[0]))])
    return found


@does(divmod)
def _divmod(first: Number, second: Number) -> Value:
    require(second.value.ne(0))  # or the warning would name another function
    return new_tuple(natively(operator.floordiv, first, second), natively(operator.mod, first, second))


@does(pow)
def _modular_power(base: Number, exponent: Number, modulus: Number) -> Value:
    if any(each.origin is not Origin.PYTHON for each in (base, exponent, modulus)):
        raise UnsupportedError("pow")
    a, n, m = map(as_index, (base, exponent, modulus))
    if n.highest < 0:
        raise UnsupportedError("an inverse")
    require(all_of(n >= 0, m > 0))
    return number(wide.modular_power(a, n, m))


@does(operator.neg, operator.pos, operator.invert, abs)
def _unary(function: Any, operand: Number) -> Value:
    if operand.origin is Origin.PYTHON and operand.literal is not None and not operand.dtype.is_bool:
        with suppress(TypeError):
            return literal(function(operand.literal))

    def work(kind: Number, given: Number) -> Value:
        value = given.value.cast(WIDE if given.dtype is WIDE else kind.dtype)
        if function is operator.invert and given.dtype.is_bool and given.origin is not Origin.NUMPY:
            raise UnsupportedError("`~` of a bool")
        if function is operator.pos or (function is abs and value.lowest >= 0 and not value.dtype.is_float):
            return number(value, kind.is_numpy)
        if value.dtype.is_float or function is operator.invert:
            return number(function(value), kind.is_numpy)
        require(equal(value, 0) if value.dtype.kind == "u" else not_(equal(value, int(value.dtype.limits[0]))))
        return number(
            code.bounded(value.maximum(-value), 0, value.dtype.limits[1]) if function is abs else -value, kind.is_numpy
        )

    return promoted(function, (operand,), work)
