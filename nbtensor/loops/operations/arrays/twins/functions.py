"""Maths functions with vectors, where NumPy calls the GNU C library each time. It still does the doubtful ones."""

from __future__ import annotations

import cmath
import math
import operator
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np

from nbtensor.backends.cpu.machine import Machine
from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, Slot, when, word
from nbtensor.loops.operations.arrays.twins import estimates
from nbtensor.loops.operations.arrays.twins.estimates import LANES, WORDS
from nbtensor.loops.operations.arrays.twins.lanes import apart, together
from nbtensor.loops.operations.maths import InnerLoop
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.values.arrays import ELEMENTS

_LOT, _FEWEST = 64, 12  # elements
_EXPONENTS = {halves / 2 for halves in range(-28, 29)} - {-1, 0, 0.5, 1, 2}  # NumPy has short cuts for those


def _by_parts(z: complex) -> complex:
    return cmath.rect(math.exp(z.real), z.imag)


# By the names of NumPy's loops: our estimate, and the library's function
_FUNCTIONS: dict[str, tuple[Callable[..., tuple[UOp, ...]], Callable[..., Any]]] = {
    "numpy.exp.dd": (estimates.exp, math.exp),
    "numpy.log.dd": (estimates.log, math.log),
    "numpy.sin.dd": (estimates.sin, math.sin),
    "numpy.cos.dd": (estimates.cos, math.cos),
    "numpy.power.ddd": (estimates.power, math.pow),
    "numpy.exp.DD": (estimates.complex_exp, _by_parts),
}


@dataclass(frozen=True)
class Twin:
    loop: InnerLoop
    constants: tuple[float, ...]  # the operands after the first

    def run(self, pointers: Sequence[UOp], lengths: Sequence[code.Int], steps: Sequence[code.Int]) -> None:
        count = word(lengths[0])
        is_fit = code.all_of(count >= _FEWEST, *(code.equal(word(steps[at]), self.size) for at in (0, -1)))
        with when(code.not_(is_fit)):
            self.loop.run(pointers, lengths, steps)
        if is_fit.highest:
            with when(is_fit):
                _in_lots(self, count, *pointers)

    @property
    def size(self) -> int:
        return 16 if self.loop.name.endswith("D") else 8


@cache
def twin_of(loop: InnerLoop, *constants: Any) -> Twin | None:
    """NumPy has vector code of its own for some processors, which a sample is sure to show."""
    (library, version), name = platform.libc_ver(), loop.name
    is_known = name in _FUNCTIONS and _EXPONENTS.issuperset(constants) and Machine.host().target.has_fma
    if not is_known or library != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 28):
        return None
    sample: Any = np.sqrt(np.arange(1, 8000)) % 7 / 4 + 0.25
    sample = sample + 1j * sample[::-1] if name.endswith("D") else sample
    found, function = getattr(np, name.split(".")[1])(sample, *constants).tolist(), _FUNCTIONS[name][1]
    return Twin(loop, constants) if found == [function(each, *constants) for each in sample.tolist()] else None


@routine("apart", nothing)
def _in_lots(twin: Twin, count: UOp, *pointers: UOp) -> None:
    (sources, *others, targets), size, estimate = pointers, twin.size, _FUNCTIONS[twin.loop.name][0]
    parts = range(0, size, 8)
    with code.counting(count, step=_LOT) as first:
        source, target, length = sources + first * size, targets + first * size, (count - first).minimum(_LOT)
        sure, flags = Slot(UOp.const(0, WORDS)), Slot(together([word(1 << lane) for lane in range(LANES)]))
        with code.counting((length & -LANES) * size, step=LANES * size) as at:
            given = apart(code.load(DOUBLE.vector(LANES * len(parts)), source, at, ELEMENTS))
            *values, is_sure = estimate(*(together(given[n :: len(parts)]) for n in range(len(parts))), *twin.constants)
            mingled = [each for lane in zip(*map(apart, values), strict=True) for each in lane]
            code.store(together(mingled), target, at, ELEMENTS)
            sure.set(sure.get() | is_sure.where(flags.get(), 0))
            flags.set(flags.get() << LANES)
        left = Slot(
            reduce(operator.xor, apart(sure.get()), word(code.unsigned(word(-1)) >> code.unsigned(_LOT - length)))
        )
        with code.block(repeats=True) as mending:
            code.jump(mending, (doubts := left.get()).eq(0))
            at = doubts.math("cttz") * size
            twin.loop.run([source + at, *others, target + at], [1], [size, *[0] * len(others), size])
            left.set(doubts & doubts - 1)
