"""NumPy's uniform, normal and exponential values and its integers, with PCG64's state kept in registers.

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
from nbtensor.routines.writing import Task, Variable, Vector, block, call, when

LAYERS = 256
_HALF = (1 << 32) - 1
_TRIAL = 4096  # values
_STATE = np.random.PCG64(0).state


class _Ziggurat(NamedTuple):
    """Where in a word NumPy finds the layer, the position within it, and the sign."""

    layer: int
    position: int
    bits: int
    sign: int | None


_ZIGGURATS = {"standard_normal": _Ziggurat(0, 9, 52, 8), "standard_exponential": _Ziggurat(3, 11, 53, None)}


def sampler(name: str, offset: float | None = None, scale: float = 1.0, is_exponent: bool = False) -> Sampler | None:
    """For `offset + scale * value`, or its exponential, where the value is that of one of the three methods."""
    if not _is_faithful(name) or (is_exponent and not _is_faithful("lognormal")):
        return None
    return partial(_sample, name, offset, scale, is_exponent)


def integer_sampler(low: int, high: int) -> Sampler | None:
    is_short = 1 < high - low < 1 << 32
    return partial(_sample_integers, low, high) if is_short and _is_faithful("integers") else None


def _sample(name: str, offset: float | None, scale: float, is_exponent: bool, generator: Generator, out: Array) -> None:
    shape, tasks = _ZIGGURATS.get(name), Tasks(out.size, max(out.size, 1))
    rare = shape and (*_tables(name), _function(name), generator.bit_generator.ctypes.bit_generator.value)
    _fill(tasks, _words_of(generator), rare, offset, scale, out, shape=shape, is_exponent=is_exponent)


def _sample_integers(low: int, high: int, generator: Generator, out: Array) -> None:
    """Each takes half a word. NumPy draws the first and the last few, and so minds any half that is left over."""
    done, span = np.zeros(1, np.intp), high - low
    while done[0] < out.size and generator.bit_generator.state["has_uint32"]:
        out[done[0]] = generator.integers(low, high)
        done += 1
    _fill_integers(Tasks(1), _words_of(generator), low, span, (1 << 32) % span, done, out)
    out[done[0] :] = generator.integers(low, high, out.size - done[0], out.dtype)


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
    if not all(map(_function, _ZIGGURATS)):
        return False
    method, given, sample = _TRIALS[name]
    expected = getattr(theirs, method)(*given, _TRIAL)
    sample(ours, values := np.empty_like(expected))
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


_TRIALS: dict[str, tuple[str, tuple[float, ...], Sampler]] = {
    "random": ("uniform", (0.25, 3.25), partial(_sample, "random", 0.25, 3.0, False)),
    "standard_normal": ("normal", (0.25, 3.0), partial(_sample, "standard_normal", 0.25, 3.0, False)),
    "lognormal": ("lognormal", (0.25, 3.0), partial(_sample, "standard_normal", 0.25, 3.0, True)),
    "standard_exponential": ("exponential", (3.0,), partial(_sample, "standard_exponential", None, 3.0, False)),
    "integers": ("integers", (-5, 3 << 30), partial(_sample_integers, -5, 3 << 30)),
}


def _next_word(state: Variable, increment: UOp) -> UOp:
    state.value = now = state.value * MULTIPLIER + increment
    high = (now >> 64).cast(dtypes.uint64)
    mixed, turn = high ^ now.cast(dtypes.uint64), high >> 58
    return mixed >> turn | mixed << (-turn & 63)


@native
def _fill_integers(task: Task, words: Vector, low: UOp, span: UOp, least: UOp, done: Vector, out: Vector) -> None:
    """Lemire's method: the top of a product, unless its bottom is among the few that would bias it."""
    state, increment, at = Variable(words.read(0, dtypes.int128)), words.read(2, dtypes.int128), Variable(done[0])
    with block(repeats=True) as leave_if:
        leave_if(at.value + 4 > out.size)
        word = _next_word(state, increment)
        for half in (word & _HALF, word >> 32):
            product = half * span.cast(dtypes.uint64)
            out[at.value] = low + (product >> 32).cast(low.dtype)
            at.value += ((product & _HALF) >= least.cast(dtypes.uint64)).cast(low.dtype)
    words.write(0, state.value)
    done[0] = at.value


@native
def _fill(
    task: Task,
    words: Vector,
    rare: tuple[Vector, Vector, UOp, UOp],
    offset: UOp | None,
    scale: UOp,
    out: Vector,
    shape: _Ziggurat | None,
    is_exponent: bool,
) -> None:
    state, increment = Variable(words.read(0, dtypes.int128)), words.read(2, dtypes.int128)
    for i in task:
        before = state.value
        word = _next_word(state, increment)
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
    if is_exponent:
        for i in task:
            out[i] = call("exp", float, out[i])
