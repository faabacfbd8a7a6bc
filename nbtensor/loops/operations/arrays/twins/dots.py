"""The product of two contiguous vectors of float64, in OpenBLAS's order, but without its threads.

It gives each of those an equal part of a long product, and adds their totals in turn. Here the pool does those parts,
so they find their operands in the caches, and no thread of BLAS is left spinning.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from nbtensor.backends.cpu.borrowing import lender
from nbtensor.backends.cpu.machine import Machine
from nbtensor.ir import DType, Ops, UOp
from nbtensor.loops import code, threads
from nbtensor.loops.code import DOUBLE, INT, WORD, Slot, Word, when
from nbtensor.loops.operations.arrays.faults import are_finite
from nbtensor.loops.operations.arrays.lanes import apart
from nbtensor.loops.operations.maths import InnerLoop, inner_loop
from nbtensor.loops.routines import routine
from nbtensor.loops.values.arrays import ELEMENTS

SHARED_FROM = 10_000  # a longer product is parted
_LANES = 16
_MOST_PARTS, _APART = 64, 64  # and the bytes between their totals
_COST = 4
_BLAS_THREADS = Word("address of BLAS's threads")  # of their number; negative if it parts products in another way
_ZERO = UOp.const(0, DOUBLE)


def _a_float(*_: object) -> UOp:
    return _ZERO


@routine("glue", _a_float)
def dot(left: UOp, right: UOp, count: UOp) -> UOp:
    total = Slot(DOUBLE)
    with code.either(count > SHARED_FROM, is_rare=True) as (long, short):
        with long:
            total.set(_of_long(left, right, count))
        with short:
            total.set(found := _of_part(left, right, count))
            with when(~are_finite([found]), is_rare=True):  # which NaN wins rests on the order of the operands
                total.set(_by_blas(left, right, count))
    return total.get()


@routine("glue", _a_float)
def _of_long(left: UOp, right: UOp, count: UOp) -> UOp:
    with when(_BLAS_THREADS.get().eq(0), is_rare=True):
        threads.ask(_blas_threads, _BLAS_THREADS)
    total = Slot(_ZERO)
    with code.block() as done:
        with when(_BLAS_THREADS.get() > 0):
            parts = code.word(code.load(INT, _BLAS_THREADS.get(), 0, "lent"))
            is_possible = code.TRUE if is_order_known() else count <= parts * SHARED_FROM
            with when(is_possible & (parts > 0) & (parts <= _MOST_PARTS)):
                block = code.stacked(left, right, count, totals := code.on_stack(_MOST_PARTS * _APART))
                threads.run(_part.address(code.NULL, code.NULL, code.NULL), block, count * _COST, parts)
                with code.counting(parts) as part:
                    total.set(total.get() + code.load(DOUBLE, totals, part * _APART, "stack"))
                code.jump(done, are_finite([total.get()]))
        threads.BY_BLAS.set(1)
        total.set(_by_blas(left, right, count))
    return total.get()


@routine("glue")
def _part(block: UOp, part: UOp, parts: UOp) -> None:
    """It may run on a thread of BLAS, which would wait for itself if it were given a long product."""
    left, right, count, totals = (code.load(WORD, block, 8 * number, "stack") for number in range(4))
    each, longer = count.alu(Ops.IDIV, parts), count.alu(Ops.MOD, parts)
    start = (each * part + part.minimum(longer)) * 8
    code.store(_of_part(left + start, right + start, each + code.word(part < longer)), totals, part * _APART, "stack")


@routine("apart", _a_float)
def _of_part(left: UOp, right: UOp, count: UOp) -> UOp:
    if not is_order_known():
        return _by_blas(left, right, count)

    def factors(dtype: DType, index: UOp) -> list[UOp]:
        return [code.load(dtype, each, index * 8, ELEMENTS) for each in (left, right)]

    total = Slot(_ZERO)
    with when(count >= _LANES):
        lanes = Slot(UOp.const(0, vector := DOUBLE.vector(_LANES)))
        with code.counting(count & -_LANES, step=_LANES) as index:
            first, second = factors(vector, index)
            lanes.set(first.mulacc(second, lanes.get()))
        total.set(_joined(apart(lanes.get())))
    with code.counting(count, count & -_LANES) as index:
        total.set(total.get() + operator.mul(*factors(DOUBLE, index)))
    return total.get() + 0.0


def side_by_side(factors: Callable[[UOp], tuple[UOp, UOp]], count: UOp, vector: DType) -> UOp:
    """A short product in each lane, in the order that is known. It is given the factors at each index."""
    total = Slot(zero := UOp.const(0, vector))
    with when(count >= _LANES):
        sums = [Slot(zero) for _ in range(_LANES)]
        with code.counting(count & -_LANES, step=_LANES) as index:
            for lane, each in enumerate(sums):
                first, second = factors(index + lane)
                each.set(first.mulacc(second, each.get()))
        total.set(_joined([each.get() for each in sums]))
    with code.counting(count, count & -_LANES) as index:
        total.set(total.get() + operator.mul(*factors(index)))
    return total.get() + zero


def _joined(lanes: Sequence[Any]) -> Any:
    def of_quarter(start: int) -> Any:
        return lanes[start] + lanes[start + 2]

    even, odd = ((of_quarter(n) + of_quarter(n + 4)) + (of_quarter(n + 8) + of_quarter(n + 12)) for n in (0, 1))
    return even + odd


def _by_blas(left: UOp, right: UOp, count: UOp) -> UOp:
    loop: InnerLoop = inner_loop(np.vecdot, (np.dtype(np.float64),) * 3)
    loop.run([left, right, total := code.on_stack(8)], [1, count], [0, 0, 0, 8, 8])
    return code.load(DOUBLE, total, 0, "stack")


def _samples(count: int) -> Any:
    return np.random.default_rng(count).normal(size=(2, count))


@cache
def is_order_known() -> bool:
    def expected(left: list[float], right: list[float]) -> float:
        whole, lanes = len(left) & -_LANES, [0.0] * _LANES
        for index in range(whole):
            lanes[index % _LANES] = _fused(left[index], right[index], lanes[index % _LANES])
        total: float = _joined(lanes)
        for index in range(whole, len(left)):
            total += left[index] * right[index]
        return total

    pairs = (_samples(count) for count in (*range(2, 20), 31, 32, 33, 47, 48, 64, 79, 96, 144))
    is_known = lender().threads and Machine.host().target.has_fma
    return bool(is_known) and all(left @ right == expected(left.tolist(), right.tolist()) for left, right in pairs)


def _fused(first: float, second: float, total: float) -> float:
    return float(Fraction(first) * Fraction(second) + Fraction(total))


def _blas_threads() -> tuple[int]:
    address = lender().threads
    return (address if address and _parts_as_expected(ctypes.c_int.from_address(address).value) else -1,)


@cache
def _parts_as_expected(parts: int) -> bool:
    def in_turn(left: Any, right: Any) -> Any:
        return np.cumsum([*map(operator.matmul, np.array_split(left, parts), np.array_split(right, parts))])[-1]

    pairs = (_samples(SHARED_FROM + more) for more in (1, 2, 3, 37, 1001, 4099))
    return all(left @ right == in_turn(left, right) for left, right in pairs)
