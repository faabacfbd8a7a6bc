"""Random numbers: the same values as Python's `random` gives, from the same state."""

from __future__ import annotations

import math
import random
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import DOUBLE, INT, NULL, WORD, Slot, all_of
from nbtensor.loops.operations.draws import ONE, ZERO, in_c, swap_at_random
from nbtensor.loops.operations.iteration import Sequence, item_of, length_of, range_parts
from nbtensor.loops.operations.promotion import as_index, converted
from nbtensor.loops.operations.rules import does
from nbtensor.loops.operations.twister import Twister
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import generators
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.generators import Generator
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import Number, Origin, number
from nbtensor.loops.values.tuples import Made

Plain = random.Random


def _twister_of(source: Generator) -> Twister:
    return Twister(source.pointer + generators.TWISTER_WORDS, source.pointer + generators.TWISTER_POSITION)


def _fraction(source: Generator) -> UOp:
    return _twister_of(source).next_fraction()


@routine("hot")
def _less_than(source: Generator, count: UOp) -> UOp:
    result = Slot(WORD)
    with code.block(repeats=True) as trying:
        result.set(_twister_of(source).next_word() >> count.math("ctlz") - 32)
        code.jump(trying, result.get() < count)
    return result.get()


def _index_below(source: Generator, count: UOp) -> UOp:
    require((count > 0) & (count < 1 << 32))
    here().effect()
    return code.bounded(_less_than(source, count), 0, min(count.highest, 1 << 32) - 1)


def _pythons_own(*values: Number) -> list[UOp]:
    if any(value.origin is not Origin.PYTHON for value in values):
        raise UnsupportedError("NumPy's numbers")
    return [converted(value, DOUBLE) for value in values]


@does(Plain.random)
def _random(source: Generator) -> Value:
    here().effect()
    return number(_fraction(source))


@does(Plain.uniform)
def _uniform(source: Generator, a: Number, b: Number) -> Value:
    low, high = _pythons_own(a, b)
    require(all_of(*(abs(each) < 2.0**52 for each in (low, high))))
    here().effect()
    return number(low + (high - low) * _fraction(source))


@does(Plain.expovariate)
def _exponential(source: Generator, lambd: Number) -> Value:
    require(((rate := converted(lambd, DOUBLE)) > 1e-300) & UOp.const(lambd.dtype.bits == 64, code.BOOL))
    here().effect()
    return number(-in_c("log", 1 - _fraction(source)) / rate, lambd.is_numpy)


@does(Plain.gauss)
def _normal(source: Generator, mu: Number = ZERO, sigma: Number = ONE) -> Value:
    mean, spread = _pythons_own(mu, sigma)
    name = cpython.held("gauss_next")
    cpython.decref(spare := cpython.api("PyObject_GetAttr", source.pointer, name))
    here().effect()
    z, kept = Slot(DOUBLE), Slot(WORD)
    with code.either(spare.eq(cpython.held(None))) as (has_none, has_one):
        with has_none:
            angle, radius = _fraction(source) * math.tau, (in_c("log", 1 - _fraction(source)) * -2).sqrt()
            z.set(in_c("cos", angle) * radius)
            kept.set(cpython.api("PyFloat_FromDouble", in_c("sin", angle) * radius))
        with has_one:
            z.set(cpython.api("PyFloat_AsDouble", spare, result=DOUBLE))
            kept.set(cpython.increfed(cpython.held(None)))
    cpython.api("PyObject_SetAttr", source.pointer, name, kept.get(), result=INT)
    cpython.decref(kept.get())
    return number(mean + z.get() * spread)


@does(Plain.randrange, Plain.randint)
def _integer(function: Any, source: Generator, first: Number, second: Number | None = None) -> Value:
    if function is Plain.randint and not (second and (second.origin is Origin.PYTHON or second.dtype is WORD)):
        raise UnsupportedError("these arguments")
    low, high = (as_index(first), as_index(second)) if second else (NULL, as_index(first))
    require(all_of(*(all_of(each > -(1 << 61), each < 1 << 61) for each in (low, high))))
    low, high = (code.bounded(each, -(1 << 61), 1 << 61) for each in (low, high))
    return number(low + _index_below(source, high - low + int(function is Plain.randint)))


@does(Plain.choice)
def _choice(source: Generator, seq: Sequence | Made) -> Value:
    if isinstance(seq, Made):
        if seq.maker is not range:
            raise UnsupportedError("this choice")
        start, count, step = range_parts(seq)
        return number(start + _index_below(source, count) * step)
    return item_of(seq, _index_below(source, length_of(seq)))


@does(Plain.shuffle)
def _shuffle(source: Generator, x: List) -> Value:
    require(x.length < 1 << 32)
    swap_at_random(x, lambda last: _less_than(source, last + 1))
    return NONE


@does(Plain.getrandbits)
def _bits(source: Generator, k: Number, /) -> Value:
    require(((count := as_index(k)) > 0) & (count <= 32))
    here().effect()
    return number(code.bounded(_twister_of(source).next_word() >> 32 - count, 0, 1 << 32))
