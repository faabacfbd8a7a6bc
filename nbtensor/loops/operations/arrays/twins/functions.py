"""Maths functions with vectors, where NumPy calls the GNU C library each time. It still does the doubtful ones."""

from __future__ import annotations

import cmath
import math
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nbtensor.backends.cpu.machine import Machine
from nbtensor.ir import UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import Slot, when, word
from nbtensor.loops.operations.arrays.lanes import VECTOR, apart, as_bits, together
from nbtensor.loops.operations.arrays.twins import estimates, exponential, tanh
from nbtensor.loops.operations.maths import InnerLoop
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.values.arrays import ELEMENTS

_LOT, _FEWEST = 512, 8  # elements
_SHORT_CUTS = -1, 0, 0.5, 1, 2  # exponents for which NumPy is quicker
_HALVES = {halves / 2 for halves in range(-28, 29)}.difference(_SHORT_CUTS)


def _by_parts(z: complex) -> complex:
    return cmath.rect(math.exp(z.real), z.imag)


# By the names of NumPy's loops: our estimate, and the library's function
_FUNCTIONS: dict[str, tuple[Callable[..., tuple[UOp, ...]], Callable[..., Any]]] = {
    "numpy.exp.dd": (exponential.exp, math.exp),
    "numpy.log.dd": (estimates.log, math.log),
    "numpy.sin.dd": (estimates.sin, math.sin),
    "numpy.cos.dd": (estimates.cos, math.cos),
    "numpy.power.ddd": (estimates.power, math.pow),
    "numpy.exp.DD": (exponential.complex_exp, _by_parts),
    "scipy.special.expit.dd": (exponential.expit, lambda x: 1 / (1 + math.exp(-x))),
}


@dataclass(frozen=True)
class Twin:
    loop: InnerLoop
    estimate: Callable[..., tuple[UOp, ...]]
    constants: tuple[float, ...]  # its last operands

    def run(self, pointers: Sequence[UOp], lengths: Sequence[code.Int], steps: Sequence[code.Int]) -> None:
        count, are_still = word(lengths[0]), tuple(code.fixed(word(each)) == 0 for each in steps[:-1])
        moving = (step for step, is_still in zip(steps, (*are_still, False), strict=True) if not is_still)
        is_fit = code.all_of(count >= _FEWEST, *(code.equal(word(step), self.size) for step in moving))
        if are_still[1:] == (True,) and not self.constants:
            is_fit = code.all_of(is_fit, *map(code.load(code.DOUBLE, pointers[1], 0, ELEMENTS).ne, _SHORT_CUTS))
        with when(code.not_(is_fit)):
            self.loop.run(pointers, lengths, steps)
        if is_fit.highest:
            with when(is_fit):
                _in_lots(self, are_still, count, *pointers)

    @property
    def size(self) -> int:
        return np.dtype(self.loop.name[-1]).itemsize


@cache
def twin_of(ufunc: Any, loop: InnerLoop, *constants: Any) -> Twin | None:
    """NumPy has vector code of its own for some processors, which a sample is sure to show."""
    (library, version), name, target = platform.libc_ver(), loop.name, Machine.host().target
    if name in ("numpy.tanh.dd", "numpy.tanh.ff"):
        is_slow = target.has_fma and target.vector_bytes == VECTOR
        return Twin(loop, tanh.tanh, ()) if is_slow and tanh.table_for(np.dtype(name[-1])) is not None else None
    if (
        name not in _FUNCTIONS
        or not target.has_fma
        or library != "glibc"
        or tuple(map(int, version.split(".")[:2])) < (2, 28)
    ):
        return None
    if "exp" in name and not exponential.is_the_librarys():
        return None
    sample: Any = np.sqrt(np.arange(1, 8000)) % 7 / 4 + 0.25
    sample = sample + 1j * sample[::-1] if name.endswith("D") else sample
    (estimate, function), tried = _FUNCTIONS[name], constants
    if not _HALVES.issuperset(constants):
        estimate, constants, tried = exponential.any_power, (), (1.37,)
    is_same = ufunc(sample, *tried).tolist() == [function(each, *tried) for each in sample.tolist()]
    return Twin(loop, estimate, constants) if is_same else None


@routine("apart", nothing)
def _in_lots(twin: Twin, are_still: tuple[bool, ...], count: UOp, *pointers: UOp) -> None:
    """The last vector of a row overlaps the one before it."""
    targets, size = pointers[-1], twin.size
    steps = [size * (not is_still) for is_still in (*are_still, False)]
    dtype = dtypes.of(twin.loop.name[-1].lower())
    lanes, parts = estimates.LANES, size // dtype.itemsize

    def operand(number: int, at: UOp) -> list[UOp]:
        if are_still[number]:
            return [
                together([code.load(dtype, pointers[number], n * dtype.itemsize, ELEMENTS)] * lanes)
                for n in range(parts)
            ]
        given = apart(code.load(dtype.vector(lanes * parts), pointers[number], at, ELEMENTS))
        return [together(given[n::parts]) for n in range(parts)]

    def by_numpy(at: UOp, many: code.Int) -> None:
        twin.loop.run([data + at if step else data for data, step in zip(pointers, steps, strict=True)], [many], steps)

    doubts, end, doubtful = code.on_stack(8 * _LOT // lanes), Slot(0), Slot(0)
    with code.block() as done, code.counting(count, step=_LOT) as first:
        end.set(0)
        doubtful.set(0)
        with code.counting(count.minimum(first + _LOT), first, lanes) as index:
            at = index.minimum(count - lanes) * size
            given = [part for number in range(len(are_still) - len(twin.constants)) for part in operand(number, at)]
            *values, is_sure = twin.estimate(*given, *twin.constants)
            mingled = [each for lane in zip(*map(apart, values), strict=True) for each in lane]
            code.store(together(mingled), targets, at, ELEMENTS)
            code.store(at << 8 | (unsure := as_bits(~is_sure)), doubts, end.get(), "stack")
            end.set(end.get() + word(unsure.ne(0)) * 8)
            doubtful.set(doubtful.get() + unsure.math("ctpop"))
        with when(doubtful.get() > _LOT // 2, is_rare=True):  # the rest is likely to be no better
            by_numpy(first * size, count - first)
            code.jump(done)
        with code.counting(end.get(), step=8) as place:
            left = Slot((doubt := code.load(code.WORD, doubts, place, "stack")) & 255)
            with code.block(repeats=True) as mending:
                by_numpy((doubt >> 8) + left.get().math("cttz") * size, 1)
                left.set(rest := left.get() & left.get() - 1)
                code.jump(mending, rest.eq(0))
