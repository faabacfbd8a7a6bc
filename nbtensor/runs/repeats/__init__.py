"""Repeats the passes of a loop over large arrays without running its Python.

One pass is traced into a script: launches, the arithmetic on numbers between them, and checks. It works on storage of
its own, so a pass whose check fails is simply dropped. Python then does that pass, and the script takes the next.
If Python needs none of their results, the launches of many passes are chained, and run as one job.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable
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
from nbtensor.capture.loops.recorded import COMPILE_COST, LEAST_GAIN
from nbtensor.capture.loops.written import END, Offer, Repeated
from nbtensor.capture.tally import DETOUR_COST, LIGHT_PASS, LIGHT_PASS_WITH_WAITS, Tally
from nbtensor.loops.homes import own_value
from nbtensor.runs.launcher import Launcher
from nbtensor.runs.repeats.chains import BrokenChainError
from nbtensor.runs.repeats.launching import Launching
from nbtensor.runs.repeats.running import Running
from nbtensor.runs.repeats.script import FAILURES, Lessons, MismatchError, Script
from nbtensor.runs.repeats.tracing import MOST_BYTES, Traced, traced

MOST_TRACES = 6  # of one loop
MOST_FAILURES = 3
SHORT_RUN = 3  # passes
FEW_PASSES, UNCOUNTED_PASSES = 128, 16  # the second is a guess, as for `enumerate` or `zip`
BYTES_FOR_A_PASS = 256 << 10  # with so many in an array for each pass, recording costs less than a script's copies
BYTES_FOR_A_TAP = 64 << 10  # likewise where the counter moves slices, as recorded passes then fuse
SMALLEST_UNTRIED = 1 << 16  # elements; with fewer, the first pass in NumPy is a quicker guide to the route than a trace
PATIENCE = 3  # short runs in a row, before the pass is traced anew

_NOTHING = Tally(0, 0, 0, 0, 0, 0)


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
        self.offered: set[Hashable] = set()
        self.ragged: dict[Hashable, int] = {}  # the loops whose script has just stopped early, and at what size
        self.allocated: dict[Script, list[Any]] = {}  # the registers of some, with their storage
        self.bytes = 0  # of that

    def repeat(self, offer: Offer) -> Repeated | None:
        if (moving_ends := _moving_ends(offer.loop.node)) == 1:  # each pass would need kernels of its own
            return None
        stale = () if offer.loop in self.offered else names.overwritten(offer.loop.node)
        self.offered.add(offer.loop)
        found = (own_value(offer.scope, name) for name in _names_in(offer.loop.node) if name not in stale)
        size, nbytes = max([(0, 0), *((each.size, each.nbytes) for each in found if type(each) is np.ndarray)])
        loop = self.loops.get((offer.loop, size))
        if (not loop and size <= SMALL and offer.work <= 2 * SMALL) or (
            offer.may_go_native and size < SMALLEST_UNTRIED
        ):
            return None
        left = length_hint(offer.items) or (math.inf if isinstance(offer.loop.node, ast.While) else UNCOUNTED_PASSES)
        few = min(nbytes, 8 * offer.work or nbytes) / (BYTES_FOR_A_TAP if moving_ends else BYTES_FOR_A_PASS)
        if left <= min(few, FEW_PASSES) and not (loop and loop.traced and left >= SHORT_RUN):
            return None
        if self.ragged.get(offer.loop, size) != size:  # each size would have a script for a pass or two
            return None
        loop = self.loops.setdefault((offer.loop, size), _Loop())
        if loop.failures >= MOST_FAILURES or filter_action() == "always" or not is_deferrable():
            return None
        repeated: Repeated | None = self.pending.with_recorder(offer.loop.place, self.run, loop, offer, size)
        return repeated

    def run(self, loop: _Loop, offer: Offer, size: int) -> Repeated | None:
        while traced := loop.traced or self.trace(loop, offer, size):
            if offer.may_go_native and _suits_native_code(traced, length_hint(offer.items)):
                return Repeated(0, offer.item, 0, suits_native_code=True)
            if traced.is_large_map:
                return Repeated(0, offer.item, None)
            if (left := length_hint(offer.items)) and (loop.passes_seen + left) * traced.tally.work < LEAST_GAIN:
                loop.passes_seen += left // 2
                return None
            self.pending.recorder.flush()
            try:
                registers = traced.script.given(self.storage_of(traced), offer.scope, offer.vectors)
                traced.enter(registers)
            except FAILURES as error:
                loop.lessons.varying.update(error.args if type(error) is MismatchError else ())
                loop.traced = None
                continue
            with suppress(BrokenChainError):  # nothing has changed, and it begins again with each launch on its own
                repeated = self.passes(loop, traced, registers, offer)
                self.ragged.pop(offer.loop, None)
                if repeated.passes < SHORT_RUN and repeated.item is not END:
                    self.ragged[offer.loop] = size
                return repeated
        return None

    def trace(self, loop: _Loop, offer: Offer, size: int) -> Traced | None:
        loop.traces += 1
        if loop.traces <= MOST_TRACES:
            with suppress(Exception):  # if it is the user's, Python raises it next
                loop.traced = traced(offer, size, loop.lessons, self.pending, self.launching.residence.launch_cost)
        loop.failures += loop.traced is None
        return loop.traced

    def storage_of(self, traced: Traced) -> list[Any]:
        """It is kept from one entry to the next, as new pages take longer than a pass does."""
        if (script := traced.script) not in self.allocated:
            if self.bytes + traced.bytes > MOST_BYTES:
                self.allocated, self.bytes = {}, 0
            registers = script.registers.copy()
            registers[script.residence], registers[script.launching] = self.launching.residence, self.launching
            traced.allocate(registers)
            self.allocated[script], self.bytes = registers, self.bytes + traced.bytes
        return self.allocated[script]

    def passes(self, loop: _Loop, traced: Traced, registers: list[Any], offer: Offer) -> Repeated:
        (running := Running(traced, registers, offer, self.pending, self.launching)).run()
        self.pending.recorder.work += (work := running.count * traced.tally.work)
        if _suits_native_code(traced, running.count):  # so it does not keep the loop around it from that
            self.pending.recorder.detours += work // DETOUR_COST
        loop.short_runs = loop.short_runs + 1 if running.count < SHORT_RUN and running.item is not END else 0
        if loop.short_runs >= PATIENCE:
            loop.traced, loop.short_runs = None, 0
            loop.lessons.turns.update((branch, not loop.lessons.turns[branch]) for branch in running.culprit)
        return Repeated(running.count, running.item, traced.tally.gain(_NOTHING))


def _suits_native_code(traced: Traced, passes: int) -> bool:
    is_long_stencil = traced.is_plain_stencil and passes * traced.tally.work >= COMPILE_COST
    fuses = traced.spares_stores or (traced.may_chain and not traced.has_branches)
    light_pass = LIGHT_PASS if fuses else LIGHT_PASS_WITH_WAITS
    return not (traced.has_components or is_long_stencil) and traced.tally.suits_native_code(_NOTHING, light_pass)


@lru_cache(256)
def _names_in(loop: ast.stmt) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(loop) if isinstance(node, ast.Name))


@lru_cache(256)
def _moving_ends(loop: ast.For | ast.While) -> int:
    """The fewest ends of one slice that its counter moves, if it moves any."""
    counters = names.assigned([loop.target] if isinstance(loop, ast.For) else []).keys()
    ends = ((node.lower, node.upper) for node in names.in_scope(loop.body) if isinstance(node, ast.Slice))
    moved = (sum(bool(end and counters & names.mentioned([end]).keys()) for end in pair) for pair in ends)
    return min(filter(None, moved), default=0)
