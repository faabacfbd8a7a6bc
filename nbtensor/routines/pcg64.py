"""How NumPy's usual bit generator steps, and how its words become floats.

A ziggurat takes 99 values in 100 from one word and a table, which is measured on NumPy. Its own function does the rest.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import NamedTuple

import numpy as np

from nbtensor.ir import UOp, dtypes
from nbtensor.routines.native import Array
from nbtensor.routines.streams import MULTIPLIER, Generator, in_state

LAYERS = 256
SAMPLE_STATE = np.random.PCG64(0).state


class Ziggurat(NamedTuple):
    """Where in a word NumPy finds the layer, the position within it, and the sign."""

    layer: int
    position: int
    bits: int
    sign: int | None

    def place_of(self, word: UOp) -> tuple[UOp, UOp]:
        layer, position = word >> self.layer & LAYERS - 1, word >> self.position & (1 << self.bits) - 1
        return layer.cast(dtypes.int64), position.cast(dtypes.int64)

    def signed(self, size: UOp, word: UOp) -> UOp:
        return size if self.sign is None else (size.bitcast(word.dtype) ^ word >> self.sign << 63).bitcast(float)


ZIGGURATS = {"standard_normal": Ziggurat(0, 9, 52, 8), "standard_exponential": Ziggurat(3, 11, 53, None)}


def stepped(state: UOp, increment: UOp) -> tuple[UOp, UOp]:
    """The next state, and its word."""
    now = state * MULTIPLIER + increment
    high = (now >> 64).cast(dtypes.uint64)
    mixed, turn = high ^ now.cast(dtypes.uint64), high >> 58
    return now, mixed >> turn | mixed << (-turn & 63)


def fraction(word: UOp) -> UOp:
    return (word >> 11).cast(dtypes.int64).cast(float) * 2.0**-53


def words_of(generator: Generator) -> Array:
    """The state and the increment, in the generator's own memory."""
    address = ctypes.c_size_t.from_address(generator.bit_generator.ctypes.state_address).value
    return np.asarray((ctypes.c_uint64 * 4).from_address(address))


@cache
def function_for(name: str) -> int:
    function = getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}", 0)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def is_readable() -> bool:
    """Whether its state is two integers of 128 bits, and NumPy's functions can be called."""
    generator, numbers = in_state(SAMPLE_STATE), SAMPLE_STATE["state"]
    is_plain = int.from_bytes(words_of(generator).tobytes(), "little") == numbers["state"] | numbers["inc"] << 128
    return is_plain and all(map(function_for, ZIGGURATS))


@cache
def tables(name: str) -> tuple[Array, Array]:
    """Each layer's width, and a position below which NumPy needs no second word and gives the product of the two."""
    shape, generator, increment = ZIGGURATS[name], in_state(SAMPLE_STATE), SAMPLE_STATE["state"]["inc"]
    inverse, words = pow(MULTIPLIER, -1, 1 << 128), words_of(generator)

    def probe(layer: int, position: int, sign: int = 0) -> tuple[float, bool]:
        word = layer << shape.layer | position << shape.position | sign  # a state this small is its own output
        words[1], words[0] = divmod((word - increment) * inverse % (1 << 128), 1 << 64)
        return getattr(generator, name)(), (words[0], words[1]) == (word, 0)

    def limit(layer: int, guess: int) -> int:
        sign = 0 if shape.sign is None else 1 << shape.sign
        return guess * (probe(layer, guess, sign) == (guess * widths[layer] * (-1 if sign else 1), True))

    widths = np.array([probe(layer, 1)[0] for layer in range(LAYERS)])
    shares = np.minimum(np.roll(widths, 1) / widths, 1) * (1 - 1e-9)
    return widths, np.array([limit(layer, int(share * 2.0**shape.bits)) for layer, share in enumerate(shares)])
