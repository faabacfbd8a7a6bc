"""`correlate` and `convolve`. NumPy takes one dot product for each result; here a vector has those of neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, NULL, choose, when
from nbtensor.loops.operations.arrays import composing, filling
from nbtensor.loops.operations.arrays.lanes import together
from nbtensor.loops.operations.arrays.sweeps import Walk, sweep
from nbtensor.loops.operations.arrays.twins import dots
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import ELEMENTS, Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import KINDS
from nbtensor.loops.values.text import Text

_LANES = 8


@does(np.correlate)
def _correlate(a: Array | Formula, v: Array | Formula, mode: Text | None = None) -> Value:
    signal, taps = _vectors(a, v, mode)
    require(signal.size >= taps.size)
    return _filtered(signal, taps, mode.literal if mode else "valid")


@does(np.convolve)
def _convolve(a: Array | Formula, v: Array | Formula, mode: Text | None = None) -> Value:
    first, second = _vectors(a, v, mode)
    is_longer = first.size >= second.size
    signal = replace(first, data=choose(is_longer, first.data, second.data)).reshaped([first.size.maximum(second.size)])
    count = first.size.minimum(second.size)
    last = choose(is_longer, second.data, first.data) + (count - 1) * 8
    taps = filling.aside(first.laid_out(last, [count], [code.word(-8)], (0,)))
    return _filtered(signal, taps, mode.literal if mode else "full")


def _vectors(a: Array | Formula, v: Array | Formula, mode: Text | None) -> list[Array]:
    is_plain = a.ndim == v.ndim == 1 and np.result_type(a.dtype, v.dtype) == np.float64
    if not (is_plain and (not mode or mode.literal in ("valid", "same", "full")) and _is_by_dot_products()):
        raise UnsupportedError("this filter")
    require(((shorter := a.size.minimum(v.size)) > 0) & (shorter <= dots.SHARED_FROM))
    arrays = (filling.in_memory(composing.cast_array(each, KINDS[np.float64])) for each in (a, v))
    return [each if each.is_gapless else filling.aside(each) for each in arrays]


@cache
def _is_by_dot_products() -> bool:
    """For a few taps NumPy has loops of its own."""
    signal = np.random.default_rng(0).normal(size=40)

    def agrees(taps: int) -> bool:
        expected = [signal[first : first + taps] @ signal[:taps] for first in range(len(signal) - taps + 1)]
        return np.correlate(signal, signal[:taps]).tolist() == expected

    return dots.is_order_known() and all(map(agrees, range(1, 18)))


def _filtered(signal: Array, taps: Array, mode: object) -> Formula:
    count, whole = taps.size, signal.size - taps.size + 1
    before, partial = {"valid": (NULL, NULL), "same": (count >> 1, count - 1), "full": (count - 1, count * 2 - 2)}[
        str(mode)
    ]

    def job(target: Array) -> None:
        arrays = [target.part_of(0, before, whole), signal.part_of(0, 0, whole)]
        sweep(_Taps(), arrays[0].shape, (0,), arrays, (taps.data, count), cost=count + 2)
        with code.counting(partial) as number:
            at = choose(number < before, number, number + whole)
            skipped, first = (before - at).maximum(0), (at - before).maximum(0)
            length = (count - skipped).minimum(signal.size - first)
            target.write(at * 8, [dots.dot(signal.data + first * 8, taps.data + skipped * 8, length)])
        here().spend(partial * count >> 6)

    return filling.deferred(signal.element, [code.bounded(whole + partial, *code.LENGTHS)], job)


@dataclass(frozen=True)
class _Taps:
    """Their address and their number are given."""

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        (target, signal), (taps, length) = walks, given
        with when(count >= _LANES), code.counting(count, step=_LANES) as index:
            first = index.minimum(count - _LANES) * 8  # the last vector overlaps the one before it

            def factors(at: UOp) -> tuple[UOp, UOp]:
                tap = together([code.load(DOUBLE, taps, at * 8, ELEMENTS)] * _LANES)
                return code.load(tap.dtype, signal.data + first, at * 8, ELEMENTS), tap

            code.store(dots.side_by_side(factors, length, DOUBLE.vector(_LANES)), target.data, first, "filtered")
        with when(count < _LANES), code.counting(count) as index:
            code.store(dots.dot(signal.data + index * 8, taps, length), target.data, index * 8, "filtered")
