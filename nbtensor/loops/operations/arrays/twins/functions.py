"""`exp`, `sin` and `cos` with vectors, where NumPy calls the GNU C library for each element.

That library errs by little more than half a unit in the last place. So where the true value is not close to half-way
between two floats, it must give the nearer one. We work to some ten more bits, and call it only for the close cases.
"""

from __future__ import annotations

import cmath
import math
import operator
import platform
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext
from functools import cache, reduce
from typing import Any

import numpy as np

from nbtensor.backends.cpu.machine import Machine
from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, WORD, Slot, when, word
from nbtensor.loops.operations.arrays.twins.lanes import apart, together
from nbtensor.loops.operations.maths import InnerLoop
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.values.arrays import ELEMENTS

Estimate = tuple[UOp, UOp]  # a value, and whether it is sure

_LOT, _FEWEST, _LANES = 64, 12, 4  # elements
_WORDS, _FLOATS = WORD.vector(_LANES), DOUBLE.vector(_LANES)
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_EXPONENT, _MAGNITUDE = 0x7FF << 52, (1 << 63) - 1
_PRECISELY = Context(prec=40)
_PI, _LN2 = Decimal("3.141592653589793238462643383279502884197"), _PRECISELY.ln(2)
_STEPS = 256  # in each table


def _bits(value: float) -> int:
    return int(np.float64(value).view(np.int64))


def _split(value: Decimal) -> tuple[float, float]:
    return float(value), float(_PRECISELY.subtract(value, Decimal.from_float(float(value))))


def _powers() -> list[tuple[float, ...]]:
    root = (_LN2 / _STEPS).exp()
    return [_split(root**step) for step in range(_STEPS)]


def _sines() -> list[tuple[float, ...]]:
    angle = 2 * _PI / _STEPS
    cosine, sine = (sum((-1) ** (n // 2) * angle**n / math.factorial(n) for n in range(odd, 20, 2)) for odd in (0, 1))
    rising = [Decimal(0), Decimal(sine)]
    while len(rising) < _STEPS // 4:
        rising.append(2 * cosine * rising[-1] - rising[-2])
    half = [*rising, Decimal(1), *rising[:0:-1]]
    return [_split(sign * each) for sign in (1, -1) for each in half]


@cache
def _table(make: Callable[[], list[tuple[float, ...]]]) -> Any:
    with localcontext(_PRECISELY):
        return np.array(make())


def _row(make: Callable[[], list[tuple[float, ...]]], index: UOp) -> list[UOp]:
    table = _table(make)
    address = code.symbol(f"table{make.__name__}", table.ctypes.data)
    offsets = [(each & _STEPS - 1) * table.strides[0] for each in apart(index)]
    columns = range(0, table.strides[0], 8)
    return [together([code.load(DOUBLE, address + at, each, "tables") for each in offsets]) for at in columns]


def _polynomial(x: UOp, *coefficients: float) -> UOp:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.mulacc(x, coefficient)
    return result


def _rounded(head: UOp, tail: UOp, margin: float, least: float = 0) -> Estimate:
    """The margin is in units of the last place. It covers the library's excess over one half, and our own error."""
    doubt = ((head + tail).bitcast(_WORDS) & _EXPONENT).bitcast(_FLOATS).mulacc(margin * 2.0**-52, least)
    return (value := head + (tail + doubt)), value.bitcast(_WORDS).eq((head + (tail - doubt)).bitcast(_WORDS))


def _within(x: UOp, limit: float) -> Estimate:
    """Others become zero, and are told by their bits, so that they raise no flag here."""
    is_within = (x.bitcast(_WORDS) & _MAGNITUDE) < _bits(limit)
    return is_within.where(x, 0.0), is_within


def _exp(given: UOp) -> Estimate:
    (x, is_within), (step, more) = _within(given, 700), _split(_PRECISELY.divide(_LN2, _STEPS))
    count = (shifted := x.mulacc(1 / step, _ROUNDER)) - _ROUNDER
    rest = count.mulacc(-more, count.mulacc(-step, x))
    high, low = _row(_powers, shifted.bitcast(_WORDS))
    growth = (rest * rest).mulacc(_polynomial(rest, 1 / 2, 1 / 6, 1 / 24, 1 / 120), rest)
    value, is_sure = _rounded(high, high.mulacc(growth, low), 0.011 + 0.008)
    is_nothing = (given.bitcast(_WORDS) > _bits(-750)) & (given.bitcast(_WORDS) <= _bits(-math.inf))
    scaled = value.bitcast(_WORDS) + (shifted.bitcast(_WORDS) << 44 & -1 << 52)
    return is_nothing.where(0.0, scaled.bitcast(_FLOATS)), is_sure & is_within | is_nothing


def _sin(given: UOp, quarters: int = 0) -> Estimate:
    (x, is_within), (step, more) = _within(given, 1e5), _split(_PRECISELY.divide(_PI, _STEPS // 2))
    count = (shifted := x.mulacc(1 / step, _ROUNDER)) - _ROUNDER
    exact, lost = count.mulacc(-step, x), count * -more
    (sine, sine_low), (cosine, cosine_low) = (
        _row(_sines, shifted.bitcast(_WORDS) + (quarters + n) * _STEPS // 4) for n in (0, 1)
    )
    head, square = cosine.mulacc(exact, sine), (rest := exact + lost) * rest
    small = cosine.mulacc(exact, sine - head) + cosine.mulacc(lost, cosine_low.mulacc(rest, sine_low))
    even, odd = _polynomial(square, -1 / 2, 1 / 24, -1 / 720), _polynomial(square, -1 / 6, 1 / 120, -1 / 5040)
    value, is_sure = _rounded(head, square.mulacc(sine.mulacc(even, cosine * rest * odd), small), 0.06, 2.0**-84)
    return value, is_sure & is_within


def _cos(given: UOp) -> Estimate:
    return _sin(given, 1)


def _complex_exp(real: UOp, imaginary: UOp) -> tuple[UOp, ...]:
    (size, first), (cosine, second), (sine, third) = _exp(real), _cos(imaginary), _sin(imaginary)
    return size * cosine, size * sine, _within(real, 600)[1] & first & second & third


def _by_parts(z: complex) -> complex:
    return cmath.rect(math.exp(z.real), z.imag)


# By the names of NumPy's loops: our estimate, and the library's function
_FUNCTIONS: dict[str, tuple[Callable[..., tuple[UOp, ...]], Callable[[Any], Any]]] = {
    "numpy.exp.dd": (_exp, math.exp),
    "numpy.sin.dd": (_sin, math.sin),
    "numpy.cos.dd": (_cos, math.cos),
    "numpy.exp.DD": (_complex_exp, _by_parts),
}


@cache
def has_twin(name: str) -> bool:
    """NumPy has vector code of its own for some processors, which a sample is sure to show."""
    library, version = platform.libc_ver()
    if name not in _FUNCTIONS or library != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 28):
        return False
    sample: Any = np.sqrt(np.arange(1, 8000)) % 7 + 0.25
    sample = sample + 1j * sample[::-1] if name.endswith("D") else sample
    found = getattr(np, name.split(".")[1])(sample).tolist()
    return Machine.host().target.has_fma and found == list(map(_FUNCTIONS[name][1], sample.tolist()))


class Function(InnerLoop):
    def run(self, pointers: Sequence[UOp], lengths: Sequence[code.Int], steps: Sequence[code.Int]) -> None:
        size, count = 16 if self.name.endswith("D") else 8, word(lengths[0])
        is_fit = code.all_of(count >= _FEWEST, *(code.equal(word(step), size) for step in steps))
        with when(code.not_(is_fit)):
            super().run(pointers, lengths, steps)
        if is_fit.highest:
            with when(is_fit):
                _in_lots(InnerLoop(*self), size, pointers[0], pointers[1], count)


@routine("apart", nothing)
def _in_lots(loop: InnerLoop, size: int, sources: UOp, targets: UOp, count: UOp) -> None:
    parts = range(0, size, 8)
    with code.counting(count, step=_LOT) as first:
        source, target, length = sources + first * size, targets + first * size, (count - first).minimum(_LOT)
        sure, flags = Slot(UOp.const(0, _WORDS)), Slot(together([word(1 << lane) for lane in range(_LANES)]))
        with code.counting((length & -_LANES) * size, step=_LANES * size) as at:
            given = apart(code.load(DOUBLE.vector(_LANES * len(parts)), source, at, ELEMENTS))
            *values, is_sure = _FUNCTIONS[loop.name][0](*(together(given[n :: len(parts)]) for n in range(len(parts))))
            mingled = [each for lane in zip(*map(apart, values), strict=True) for each in lane]
            code.store(together(mingled), target, at, ELEMENTS)
            sure.set(sure.get() | is_sure.where(flags.get(), 0))
            flags.set(flags.get() << _LANES)
        left = Slot(
            reduce(operator.xor, apart(sure.get()), word(code.unsigned(word(-1)) >> code.unsigned(_LOT - length)))
        )
        with code.block(repeats=True) as mending:
            code.jump(mending, (doubts := left.get()).eq(0))
            loop.run([each + doubts.math("cttz") * size for each in (source, target)], [1], [size, size])
            left.set(doubts & doubts - 1)
