"""Launches a script's graphs, and leaves on the `Run` what became of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from nbtensor.backends.device import Held, Residence
from nbtensor.capture.batch import Batch
from nbtensor.capture.faults.outlook import outlook_of
from nbtensor.ir.evaluate import evaluate
from nbtensor.runs.launcher import Launcher
from nbtensor.runs.repeats.launches import Graph
from nbtensor.runs.repeats.script import MismatchError, require
from nbtensor.runs.run import Part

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
        count, outlook = graph.buffers, outlook_of(graph.graph)
        has_suspects, is_unflagged = bool(outlook.suspects), bool(outlook.unflagged)
        part: Any = None
        run: Any = None

        def launch(residence: Residence, *arguments: Any) -> None:
            nonlocal part, run
            held, scalars = arguments[:count], arguments[count:]
            if run is None:
                part = self.part(self.batch(graph, held, scalars))
                run = residence.runner(part.executable)
            began = perf_counter()
            flags = run.launch(held, scalars)
            if not part.runs:
                part.start, part.events = began - self.launcher.start, run.events()
            part.runs += 1
            part.seconds += perf_counter() - began
            if has_suspects and (flags or is_unflagged):
                self.look_for_faults(self.batch(graph, held, scalars), flags)

        return launch

    def on_leaving(self, graph: Graph) -> Callable[..., None]:
        """It is run too seldom to be compiled, unless the loop is inside another."""
        size, evaluated = sum(node.size for node in graph.graph.toposort()[:-1] if node.shape), 0

        def launch(residence: Residence, *arguments: Any) -> None:
            nonlocal evaluated
            held, evaluated = arguments[: graph.buffers], evaluated + size
            batch = self.batch(graph, held, arguments[graph.buffers :])
            with np.errstate(all="ignore"):
                if evaluated > MOST_EVALUATED and (part := self.launcher.part_for(batch)):
                    self.launcher.timed(part, batch)
                else:
                    evaluate(batch.graph, batch.arrays, batch.scalars)
            for slot in graph.fresh:
                residence.fill(held[slot], batch.arrays[slot])

        return launch

    def part(self, batch: Batch) -> Part:
        with np.errstate(**self.handling):
            part = self.launcher.part_for(batch)
        if part is None:
            raise MismatchError
        return part

    def batch(self, graph: Graph, held: Sequence[Held], scalars: Sequence[Any]) -> Batch:
        arrays = [*map(self.residence.contents, held)]
        return Batch(graph.graph, arrays, scalars, arrays, graph.fresh, graph.places)

    def look_for_faults(self, batch: Batch, flags: int) -> None:
        """Python does a pass that has a new one, and so warns of it. The filters drop a repeat."""
        with np.errstate(**self.handling):
            found = {*self.launcher.faults.during(batch, lambda: flags)}
        is_new, self.heard = not found <= self.heard, self.heard | found
        require(not is_new)
