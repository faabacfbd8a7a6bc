"""The Mersenne Twister, which both Python's `random` and NumPy's `RandomState` use."""

from __future__ import annotations

from typing import NamedTuple

from nbtensor.ir import UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, INT, when, word
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.values.generators import STATE

WORDS = 624
_POSITION = code.Member(0, STATE, INT)


class Twister(NamedTuple):
    """Addresses."""

    words: UOp
    position: UOp

    def next_word(self) -> UOp:
        return _next_word(self.words, self.position)

    def next_fraction(self) -> UOp:
        return fraction(self.next_word(), self.next_word())

    def left(self) -> UOp:
        """The words that need no twist."""
        return WORDS - word(_POSITION[self.position])

    def take(self, count: UOp) -> UOp:
        """The address of so many of those."""
        _POSITION[self.position] = (first := _POSITION[self.position]) + count.cast(INT)
        return self.words + word(first) * 4


def tempered(words: UOp, index: UOp) -> UOp:
    y = code.load(dtypes.uint32, words, index * 4, STATE)
    y ^= y >> 11
    y ^= y << 7 & 0x9D2C5680
    y ^= y << 15 & 0xEFC60000
    return y ^ y >> 18


def fraction(first: UOp, second: UOp) -> UOp:
    high, low = (each.cast(INT).cast(DOUBLE) for each in (first >> 5, second >> 6))
    return high * 2.0**-27 + low * 2.0**-53


@routine("hot")
def _next_word(words: UOp, position: UOp) -> UOp:
    with when(_POSITION[position] >= WORDS, is_rare=True):
        _twist(words)
        _POSITION[position] = 0
    return word(tempered(Twister(words, position).take(word(1)), code.NULL))


@routine("apart", nothing)
def _twist(words: UOp) -> None:
    for start, stop, following, far in ((0, 227, 1, 397), (227, 623, 1, -227), (623, 624, -623, -227)):
        with code.counting(stop, start) as index:
            own, after, other = (code.load(dtypes.uint32, words, (index + n) * 4, STATE) for n in (0, following, far))
            y = own & 0x80000000 | after & 0x7FFFFFFF
            code.store(other ^ y >> 1 ^ -(y & 1) & 0x9908B0DF, words, index * 4, STATE)
