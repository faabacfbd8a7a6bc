"""Launches a script's graphs, and leaves on the `Run` what became of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from nbtensor.backends.device import Held, Residence, Runner
from nbtensor.capture.batch import Batch
from nbtensor.capture.faults.outlook import outlook_of
from nbtensor.capture.faults.questions import NOBODY
from nbtensor.ir import UOp
from nbtensor.ir.evaluate import evaluate
from nbtensor.runs.launcher import Launcher
from nbtensor.runs.parts import Part
from nbtensor.runs.repeats.hoisting import Graph
from nbtensor.runs.repeats.script import MismatchError, require

MOST_EVALUATED = 30_000_000  # elements that NumPy computes for one graph, before that is worth compiling


class Launching:
    def __init__(self, launcher: Launcher, residence: Residence) -> None:
        self.launcher, self.residence = launcher, residence
        self.heard: set[Hashable] = set()  # the faults that Python has been left to warn of
        self.handling: Any = {}

    def listen(self) -> None:
        """Notes the user's error state, which a script runs without."""
        self.handling = np.geterr()

    def in_pass(self, graph: Graph) -> Callable[..., None]:
        return _Launch(self, graph).__call__

    def on_leaving(self, graph: Graph) -> Callable[..., None]:
        """It is run too seldom to be compiled, unless the loop is inside another."""
        size, evaluated = sum(node.size for node in graph.graph.toposort()[:-1] if node.shape), 0

        def launch(residence: Residence, *arguments: Any) -> None:
            nonlocal evaluated
            held, evaluated = arguments[: len(graph.buffers)], evaluated + size
            batch = self.batch(graph, held, arguments[len(graph.buffers) :])
            with np.errstate(all="ignore"):
                if evaluated > MOST_EVALUATED and (part := self.launcher.part_for(batch)):
                    self.launcher.timed(part, batch)
                else:
                    evaluate(batch.graph, batch.arrays, batch.scalars)
            for slot in graph.fresh:
                residence.fill(held[slot], batch.arrays[slot])

        return launch

    def batch(self, graph: Graph, held: Sequence[Held], scalars: Sequence[Any]) -> Batch:
        arrays = [*map(self.residence.contents, held)]
        return Batch(graph.graph, arrays, scalars, arrays, graph.fresh, graph.places)

    def look_for_faults(self, batch: Batch, flags: int) -> None:
        """Python does a pass that has a new one, and so warns of it. The filters drop a repeat."""
        with np.errstate(**self.handling):
            found = {*self.launcher.faults.during(batch, lambda: flags)}
        is_new, self.heard = not found <= self.heard, self.heard | found
        require(not is_new)


class _Launch:
    """One launch of a pass. It is compiled when it is first reached."""

    part: Part
    runner: Runner | None = None
    pause = unheard = 0  # launches: one in so many is searched, while the alarm goes on ringing

    def __init__(self, launching: Launching, graph: Graph) -> None:
        outlook, residence = outlook_of(graph.graph), launching.residence
        self.launching, self.graph, self.has_suspects = launching, graph, bool(outlook.suspects)
        self.buffers = len(graph.buffers)
        self.is_unflagged = residence.has_flags and bool(outlook.unflagged)
        self.alarms: tuple[Held, ...] = ()  # one, if the graph itself must tell of faults

    def __call__(self, residence: Residence, *arguments: Any) -> None:
        held, scalars = arguments[: self.buffers], arguments[self.buffers :]
        runner = self.runner or self.prepare(held, scalars)
        part, began = self.part, perf_counter()
        flags = runner.launch(held + self.alarms, scalars)
        if not part.runs:
            part.start, part.events = began - self.launching.launcher.start, runner.events()
        part.runs += 1
        part.seconds += perf_counter() - began
        if self.has_suspects and (flags or self.is_unflagged or self.rings()):
            self.launching.look_for_faults(self.launching.batch(self.graph, held, scalars), flags)

    def rings(self) -> bool:
        if not self.alarms or not self.launching.residence.contents(self.alarms[0]).any():
            self.pause = self.unheard = 0
            return False
        self.unheard += 1
        if self.unheard > self.pause:
            self.pause, self.unheard = 2 * self.pause + 1, 0
        return not self.unheard

    def prepare(self, held: tuple[Held, ...], scalars: Sequence[Any]) -> Runner:
        launching, graph, residence = self.launching, self.graph, self.launching.residence
        if (
            self.has_suspects
            and not residence.has_flags
            and (sign := outlook_of(graph.graph).likely_fault) is not NOBODY
        ):
            self.alarms = (residence.empty(1, np.dtype(np.int32)),)
            whole = UOp.sink(*graph.graph.src, UOp.buffer(len(held), 1, sign.dtype).store(sign.reshape([1])))
            graph = graph._replace(graph=whole)
        with np.errstate(**launching.handling):
            part = launching.launcher.part_for(launching.batch(graph, held + self.alarms, scalars))
        if part is None or (runner := residence.runner(part.executable)) is None:
            raise MismatchError
        self.part, self.runner = part, runner
        return runner
