"""Repeats the passes of a loop over large arrays without running its Python.

One pass is traced into a script: launches, the arithmetic on numbers between them, and checks. It works on storage of
its own, so a pass whose check fails is simply dropped. Python then does that pass, and the script takes the next.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from operator import length_hint
from typing import Any

import numpy as np

from nbtensor.backends.device import Residence
from nbtensor.capture.arrays.error_state import filter_action, is_deferrable
from nbtensor.capture.arrays.sizes import SMALL
from nbtensor.capture.loops import names
from nbtensor.capture.loops.recorded import LEAST_GAIN
from nbtensor.capture.loops.written import END, Offer, Repeated
from nbtensor.capture.recorder import LONGEST
from nbtensor.loops.homes import own_value
from nbtensor.runs.launcher import Launcher
from nbtensor.runs.repeats import late
from nbtensor.runs.repeats.launching import Launching
from nbtensor.runs.repeats.script import FAILURES, Lessons, MismatchError
from nbtensor.runs.repeats.tracing import Traced, traced

MOST_TRACES = 5  # of one loop
MOST_FAILURES = 3
SHORT_RUN = 3  # passes
FEW_PASSES, UNCOUNTED_PASSES = 128, 16  # the second is a guess, as for `enumerate` or `zip`
ELEMENTS_FOR_A_PASS = 8192  # a loop with so many for each of its passes loses little to recording
PATIENCE = 3  # short runs in a row, before the pass is traced anew
LONGEST_RUN = 1 << 14  # passes; then the variables are read again, as another thread may have set one


@dataclass
class _Loop:
    lessons: Lessons = field(default_factory=Lessons)
    traced: Traced | None = None
    traces: int = 0
    failures: int = 0
    short_runs: int = 0
    passes_seen: int = 0  # before it was worth compiling


class Repeats:
    """Those of one run."""

    def __init__(self, launcher: Launcher, residence: Residence) -> None:
        self.pending, self.launching = launcher.pending, Launching(launcher, residence)
        self.loops: dict[Hashable, _Loop] = {}

    def repeat(self, offer: Offer) -> Repeated | None:
        if _has_growing_slices(offer.loop.node):
            return None
        found = (own_value(offer.scope, name) for name in _names_in(offer.loop.node))
        size = max([0, *(each.size for each in found if type(each) is np.ndarray)])
        if (offer.loop, size) not in self.loops and size <= SMALL and offer.work <= 2 * SMALL:
            return None
        left = length_hint(offer.items) or (math.inf if isinstance(offer.loop.node, ast.While) else UNCOUNTED_PASSES)
        if left <= min(size / ELEMENTS_FOR_A_PASS, (offer.work or size) / ELEMENTS_FOR_A_PASS, FEW_PASSES):
            return None  # recorded, the passes fuse, as the taps of a filter do
        loop = self.loops.setdefault((offer.loop, size), _Loop())
        if loop.failures >= MOST_FAILURES or filter_action() == "always" or not is_deferrable():
            return None
        repeated: Repeated | None = self.pending.with_recorder(offer.loop.place, self.run, loop, offer)
        return repeated

    def run(self, loop: _Loop, offer: Offer) -> Repeated | None:
        while loop.traced or self.trace(loop, offer):
            assert loop.traced is not None
            if (left := length_hint(offer.items)) and (loop.passes_seen + left) * loop.traced.work < LEAST_GAIN:
                loop.passes_seen += left // 2
                return None
            self.pending.recorder.flush()
            script = loop.traced.script
            registers = script.registers.copy()
            registers[script.scope], registers[script.vectors] = offer.scope, offer.vectors
            registers[script.residence] = self.launching.residence
            try:
                loop.traced.enter(registers)
            except FAILURES as error:
                loop.lessons.varying.update(error.args if type(error) is MismatchError else ())
                loop.traced = None
                continue
            return self.passes(loop, loop.traced, registers, offer)
        return None

    def trace(self, loop: _Loop, offer: Offer) -> bool:
        loop.traces += 1
        if loop.traces <= MOST_TRACES:
            with suppress(Exception):  # if it is the user's, Python raises it next
                loop.traced = traced(offer, loop.lessons, self.pending, self.launching)
        loop.failures += loop.traced is None
        return loop.traced is not None

    def passes(self, loop: _Loop, traced: Traced, registers: list[Any], offer: Offer) -> Repeated:
        pending, item, items, count, done = self.pending, offer.item, offer.items, 0, None
        most, at = min(LONGEST_RUN, max(8 * LONGEST // traced.effort, 2 * SHORT_RUN)), traced.script.item
        generators, states = [registers[each] for each in traced.generators], []
        culprit: Sequence[Hashable] = ()
        attempt, commit, retire, move = traced.attempt, traced.commit, traced.retire, traced.move
        self.launching.listen()
        try:
            with np.errstate(all="raise", under="ignore"):
                while item is not END and count < most and not pending.held_interrupt:
                    registers[at], states = item, generators and [*map(late.state_of, generators)]
                    attempt(registers)
                    commit(registers)
                    if done:
                        retire(done)
                    done, registers, count, states = registers, [*move(registers)], count + 1, []
                    item = next(items, END)
        except FAILURES as error:
            culprit = error.args if type(error) is MismatchError else ()
        finally:
            for generator, state in zip(generators, states, strict=False):
                late.restore(generator, state)
            if done:
                traced.leave(done)
        pending.recorder.work += count * traced.work
        loop.short_runs = loop.short_runs + 1 if count < SHORT_RUN and item is not END else 0
        if loop.short_runs >= PATIENCE:
            loop.traced, loop.short_runs = None, 0
            loop.lessons.turns.update((branch, not loop.lessons.turns[branch]) for branch in culprit)
        return Repeated(count, item)


@lru_cache(256)
def _names_in(loop: ast.stmt) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(loop) if isinstance(node, ast.Name))


@lru_cache(256)
def _has_growing_slices(loop: ast.For | ast.While) -> bool:
    """Whether its counter moves just one end of a slice, so that each pass would need kernels of its own."""
    counters = names.assigned([loop.target] if isinstance(loop, ast.For) else []).keys()
    ends = ((node.lower, node.upper) for node in names.in_scope(loop.body) if isinstance(node, ast.Slice))
    return any(sum(bool(end and counters & names.mentioned([end]).keys()) for end in pair) == 1 for pair in ends)
