"""NumPy's uniform, normal and exponential values and its integers, with PCG64's state kept in registers.

A sampler is used only after it has given NumPy's values in a trial.
"""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from nbtensor.ir import UOp, dtypes
from nbtensor.routines import pcg64
from nbtensor.routines.native import Array, Tasks, native
from nbtensor.routines.streams import Generator, Sampler, in_state
from nbtensor.routines.writing import Task, Variable, Vector, block, call, when

_HALF = (1 << 32) - 1
_TRIAL = 4096  # values


def sampler(name: str, offset: float | None = None, scale: float = 1.0, is_exponent: bool = False) -> Sampler | None:
    """For `offset + scale * value`, or its exponential, where the value is that of one of the three methods."""
    if not _is_faithful(name) or (is_exponent and not _is_faithful("lognormal")):
        return None
    return partial(_sample, name, offset, scale, is_exponent)


def integer_sampler(low: int, high: int) -> Sampler | None:
    is_short = 1 < high - low < 1 << 32
    return partial(_sample_integers, low, high) if is_short and _is_faithful("integers") else None


def _sample(name: str, offset: float | None, scale: float, is_exponent: bool, generator: Generator, out: Array) -> None:
    shape, tasks = pcg64.ZIGGURATS.get(name), Tasks(out.size, max(out.size, 1))
    rare = shape and (*pcg64.tables(name), pcg64.function_for(name), generator.bit_generator.ctypes.bit_generator.value)
    _fill(tasks, pcg64.words_of(generator), rare, offset, scale, out, shape=shape, is_exponent=is_exponent)


def _sample_integers(low: int, high: int, generator: Generator, out: Array) -> None:
    """Each takes half a word. NumPy draws the first and the last few, and so minds any half that is left over."""
    done, span = np.zeros(1, np.intp), high - low
    while done[0] < out.size and generator.bit_generator.state["has_uint32"]:
        out[done[0]] = generator.integers(low, high)
        done += 1
    _fill_integers(Tasks(1), pcg64.words_of(generator), low, span, (1 << 32) % span, done, out)
    out[done[0] :] = generator.integers(low, high, out.size - done[0], out.dtype)


@cache
def _is_faithful(name: str) -> bool:
    if not pcg64.is_readable():
        return False
    ours, theirs = in_state(pcg64.SAMPLE_STATE), in_state(pcg64.SAMPLE_STATE)
    method, given, sample = _TRIALS[name]
    expected = getattr(theirs, method)(*given, _TRIAL)
    sample(ours, values := np.empty_like(expected))
    return np.array_equal(values, expected) and ours.bit_generator.state == theirs.bit_generator.state


_TRIALS: dict[str, tuple[str, tuple[float, ...], Sampler]] = {
    "random": ("uniform", (0.25, 3.25), partial(_sample, "random", 0.25, 3.0, False)),
    "standard_normal": ("normal", (0.25, 3.0), partial(_sample, "standard_normal", 0.25, 3.0, False)),
    "lognormal": ("lognormal", (0.25, 3.0), partial(_sample, "standard_normal", 0.25, 3.0, True)),
    "standard_exponential": ("exponential", (3.0,), partial(_sample, "standard_exponential", None, 3.0, False)),
    "integers": ("integers", (-5, 3 << 30), partial(_sample_integers, -5, 3 << 30)),
}


def _next_word(state: Variable, increment: UOp) -> UOp:
    state.value, word = pcg64.stepped(state.value, increment)
    return word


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
    shape: pcg64.Ziggurat | None,
    is_exponent: bool,
) -> None:
    state, increment = Variable(words.read(0, dtypes.int128)), words.read(2, dtypes.int128)
    for i in task:
        before = state.value
        word = _next_word(state, increment)
        if shape is None:
            value = Variable(pcg64.fraction(word))
        else:
            widths, limits, function, generator = rare
            layer, position = shape.place_of(word)
            value = Variable(shape.signed(position.cast(float) * widths[layer], word))
            with when(position >= limits[layer], is_rare=True):
                words.write(0, before)
                value.value = call(function, float, generator)
                state.value = words.read(0, dtypes.int128)
        out[i] = value.value * scale if offset is None else offset + value.value * scale
    words.write(0, state.value)
    if is_exponent:
        for i in task:
            out[i] = call("exp", float, out[i])
