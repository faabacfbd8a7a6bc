"""Draws a long random array on several threads, with the values and the final state that one NumPy call would give.

PCG64 can jump ahead, but most distributions use a varying number of its words for a value. So each thread starts a
little before where it expects the previous one to end. Two runs that are once in the same state agree from then on, so
it remains to find that state, and to drop what came before it.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.routines.native import Array
from nbtensor.routines.threads import SHARE, for_each

Generator = np.random.Generator
Sampler = Callable[[Generator, Array], object]  # fills a vector with the generator's next values
State = Any

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
PILOTS, PILOT = 8, 1024  # short runs that show how many words a value takes, and their values
FEWEST_FOR_A_THREAD = 2 * SHARE
_PERIOD = 1 << 128
_ROUND = 12  # values that always take 2, 3 or 4 words never meet a run that started in the middle of one


@dataclass
class _Piece:
    out: Array
    generator: Generator
    start: State


def draw(generator: Generator, sample: Sampler, out: Array) -> None:
    """The generator's state changes only if this succeeds."""
    with generator.bit_generator.lock:
        own = in_state(generator.bit_generator.state)
        if (count := min(thread_limit(), out.size // FEWEST_FOR_A_THREAD)) < 2:
            sample(own, out)
        else:
            own = _in_pieces(own, sample, out, count)
        generator.bit_generator.state = own.bit_generator.state


def in_state(state: State) -> Generator:
    bits = np.random.PCG64(_SEED)
    bits.state = state
    return Generator(bits)


_SEED = np.random.SeedSequence(0)


def _in_pieces(first: Generator, sample: Sampler, out: Array, count: int) -> Generator:
    states = [first.bit_generator.state]
    for start in range(0, PILOTS * PILOT, PILOT):
        sample(first, out[start : start + PILOT])
        states.append(first.bit_generator.state)
    words = np.array([_distance(*pair) for pair in pairwise(states)], float) / PILOT
    rate, least_rate = float(words.mean()), float(words.mean() - 2.5 * words.std())

    pieces, before = [], 0
    for part in np.array_split(out[PILOTS * PILOT :], count):
        jumped = in_state(states[-1]).bit_generator
        jumped.advance(int(before * max(least_rate, 0)) // _ROUND * _ROUND)  # type: ignore[attr-defined]
        state: State = {**states[-1], "state": jumped.state["state"]}  # jumping forgets half a word that was left over
        pieces.append(_Piece(part, in_state(state), state))
        before += part.size
    for_each(lambda piece: sample(piece.generator, piece.out), pieces)

    tails = []
    for earlier, piece in pairwise(pieces):
        state = earlier.generator.bit_generator.state
        if (dropped := _values_until(state, piece, sample, rate)) is None:
            piece.generator = in_state(state)
            sample(piece.generator, piece.out)
        elif dropped:
            sample(piece.generator, tail := np.empty(dropped, out.dtype))
            tails.append((piece.out, tail))
    for_each(lambda pair: _shift(*pair), tails)
    return pieces[-1].generator


def _shift(out: Array, tail: Array) -> None:
    ctypes.memmove(out.ctypes.data, out.ctypes.data + tail.nbytes, out.nbytes - tail.nbytes)
    out[-tail.size :] = tail


def _values_until(goal: State, piece: _Piece, sample: Sampler, rate: float) -> int | None:
    """After how many of its values the piece was in that state, if it ever was."""
    replay, state, count, share = in_state(piece.start), piece.start, 0, 0.9
    while state != goal:
        step = max(int(_distance(state, goal) * share / rate), 1) if rate else 1
        if count + step > piece.out.size or not rate:
            return None
        sample(replay, np.empty(step, piece.out.dtype))
        if _distance(reached := replay.bit_generator.state, goal) < _PERIOD // 2:
            state, count = reached, count + step
        elif step == 1:
            return None
        else:
            replay.bit_generator.state, share = state, share / 2
    return count


def _distance(start: State, end: State) -> int:
    """The words from one state to another, found a bit at a time. If the end comes first, it is half the period."""
    here, goal, steps = start["state"]["state"], end["state"]["state"], 0
    factor, term = MULTIPLIER, start["state"]["inc"]
    for bit in range(48):
        if here == goal:
            return steps
        if (here ^ goal) >> bit & 1:
            here, steps = (here * factor + term) % _PERIOD, steps | 1 << bit
        factor, term = factor * factor % _PERIOD, term * (factor + 1) % _PERIOD
    return _PERIOD // 2
