"""NumPy's uniform, normal and exponential values from PCG64, with the generator's state kept in registers.

A ziggurat takes 99 values in 100 from one word and a table. For the others, NumPy's own function is called. The tables
are measured on NumPy, and a sampler is used only after it has given NumPy's values in a trial.
"""

from __future__ import annotations

import ctypes
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from nbtensor.ir import UOp, dtypes
from nbtensor.routines.native import Array, Tasks, native
from nbtensor.routines.streams import MULTIPLIER, Generator, Sampler, in_state
from nbtensor.routines.writing import Task, Variable, Vector, call, when

LAYERS = 256
_TRIAL = 4096  # values
_STATE = np.random.PCG64(0).state


class _Ziggurat(NamedTuple):
    """Where in a word NumPy finds the layer, the position within it, and the sign."""

    layer: int
    position: int
    bits: int
    sign: int | None


_ZIGGURATS = {"standard_normal": _Ziggurat(0, 9, 52, 8), "standard_exponential": _Ziggurat(3, 11, 53, None)}
_SCALED = {"random": "uniform", "standard_normal": "normal", "standard_exponential": "exponential"}


def sampler(name: str, offset: float | None = None, scale: float = 1.0) -> Sampler | None:
    """For `offset + scale * value`, where the value is that of one of the three methods."""
    return partial(_sample, name, offset, scale) if _is_faithful(name) else None


def _sample(name: str, offset: float | None, scale: float, generator: Generator, out: Array) -> None:
    bits, shape = generator.bit_generator.ctypes, _ZIGGURATS.get(name)
    rare = shape and (*_tables(name), _function(name), bits.bit_generator.value)
    _fill(Tasks(out.size, max(out.size, 1)), _words_of(generator), rare, offset, scale, out, shape=shape)


def _words_of(generator: Generator) -> Array:
    """The state and the increment, in the generator's own memory."""
    address = ctypes.c_size_t.from_address(generator.bit_generator.ctypes.state_address).value
    return np.asarray((ctypes.c_uint64 * 4).from_address(address))


@cache
def _function(name: str) -> int:
    function = getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}", 0)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _is_faithful(name: str) -> bool:
    ours, theirs, numbers = in_state(_STATE), in_state(_STATE), _STATE["state"]
    if int.from_bytes(_words_of(ours).tobytes(), "little") != numbers["state"] | numbers["inc"] << 128:
        return False
    if name in _ZIGGURATS and not _function(name):
        return False
    given = {"random": (0.25, 3.25), "standard_normal": (0.25, 3.0), "standard_exponential": (3.0,)}[name]
    _sample(name, given[0] if len(given) > 1 else None, 3.0, ours, values := np.empty(_TRIAL))
    expected = getattr(theirs, _SCALED[name])(*given, _TRIAL)
    return np.array_equal(values, expected) and ours.bit_generator.state == theirs.bit_generator.state


@cache
def _tables(name: str) -> tuple[Array, Array]:
    """Each layer's width, and a position below which NumPy needs no second word."""
    shape, generator, increment = _ZIGGURATS[name], in_state(_STATE), _STATE["state"]["inc"]
    inverse, words = pow(MULTIPLIER, -1, 1 << 128), _words_of(generator)

    def probe(layer: int, position: int) -> tuple[float, bool]:
        word = layer << shape.layer | position << shape.position  # a state this small is its own output
        words[1], words[0] = divmod((word - increment) * inverse % (1 << 128), 1 << 64)
        return getattr(generator, name)(), (words[0], words[1]) == (word, 0)

    widths = np.array([probe(layer, 1)[0] for layer in range(LAYERS)])
    guesses = np.minimum(np.roll(widths, 1) / widths, 1) * (1 - 1e-9) * 2.0**shape.bits
    return widths, np.array([int(guess) * probe(layer, int(guess))[1] for layer, guess in enumerate(guesses)])


@native
def _fill(
    task: Task,
    words: Vector,
    rare: tuple[Vector, Vector, UOp, UOp],
    offset: UOp | None,
    scale: UOp,
    out: Vector,
    shape: _Ziggurat | None,
) -> None:
    state, increment = Variable(words.read(0, dtypes.int128)), words.read(2, dtypes.int128)
    for i in task:
        before = state.value
        state.value = now = before * MULTIPLIER + increment
        high = (now >> 64).cast(dtypes.uint64)
        mixed, turn = high ^ now.cast(dtypes.uint64), high >> 58
        word = mixed >> turn | mixed << (-turn & 63)
        if shape is None:
            value = Variable((word >> 11).cast(dtypes.int64).cast(float) * 2.0**-53)
        else:
            widths, limits, function, generator = rare
            layer = word >> shape.layer & LAYERS - 1
            position = (word >> shape.position & (1 << shape.bits) - 1).cast(dtypes.int64)
            bits = (position.cast(float) * widths[layer]).bitcast(dtypes.uint64)
            value = Variable((bits if shape.sign is None else bits ^ word >> shape.sign << 63).bitcast(float))
            with when(position >= limits[layer], is_rare=True):
                words.write(0, before)
                value.value = call(function, float, generator)
                state.value = words.read(0, dtypes.int128)
        out[i] = value.value * scale if offset is None else offset + value.value * scale
    words.write(0, state.value)
