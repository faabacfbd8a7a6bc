"""Launches a script's graphs, and leaves on the `Run` what became of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from time import perf_counter
from typing import Any

import numpy as np

from nbtensor.backends.device import Held, Residence
from nbtensor.capture.batch import Batch
from nbtensor.capture.faults.outlook import outlook_of
from nbtensor.capture.faults.questions import NOBODY
from nbtensor.ir import UOp
from nbtensor.ir.evaluate import evaluate
from nbtensor.ir.ops import VIEWS
from nbtensor.runs.launcher import Launcher
from nbtensor.runs.repeats.chains import Chains, Link
from nbtensor.runs.repeats.hoisting import Graph
from nbtensor.runs.repeats.script import MismatchError, require
from nbtensor.runs.repeats.storage import contents

MOST_EVALUATED = 4_000_000  # elements that NumPy computes for one graph, before that is worth compiling


class Launching:
    """That of one run."""

    def __init__(self, launcher: Launcher, residence: Residence) -> None:
        self.launcher, self.residence = launcher, residence
        self.heard: set[Hashable] = set()  # the faults that Python has been left to warn of
        self.handling: Any = {}
        self.launches: dict[UOp, _Launch] = {}
        self.evaluated = Counter[UOp]()
        self.may_chain = True  # no launch has had to be searched for faults
        self.chains = Chains(residence)

    def listen(self) -> None:
        """Notes the user's error state, which a script runs without."""
        self.handling = np.geterr()

    def in_pass(self, graph: Graph, *arguments: Any) -> None:
        held, scalars = arguments[: len(graph.buffers)], arguments[len(graph.buffers) :]
        if (launch := self.launches.get(graph.graph)) is None:
            launch = self.launches[graph.graph] = _Launch(self, graph, held, scalars)
        if self.chains.queue is None:
            launch.run(self, graph, held, scalars)
        else:
            self.chains.queue.append(Link(launch.part, held, scalars, launch.alarms))

    def on_leaving(self, graph: Graph, *arguments: Any) -> None:
        """It runs on arrays in the host's memory, and too seldom to be compiled unless it is large."""
        self.evaluated[graph.graph] += work_of(graph.graph)
        batch = self.batch(graph, arguments[: len(graph.buffers)], arguments[len(graph.buffers) :])
        with np.errstate(all="ignore"):
            if self.evaluated[graph.graph] > MOST_EVALUATED and (part := self.launcher.part_for(batch)):
                self.launcher.timed(part, batch)
            else:
                evaluate(batch.graph, batch.arrays, batch.scalars)

    def by_routine(self, place: Hashable, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        pending = self.launcher.pending
        pending.recorder.place = place
        return pending.dispatcher.apply(function, args, kwargs)

    def batch(self, graph: Graph, held: Sequence[Held], scalars: Sequence[Any]) -> Batch:
        arrays = [contents(self.residence, each) for each in held]
        return Batch(graph.graph, arrays, scalars, arrays, graph.fresh, graph.places)

    def look_for_faults(self, batch: Batch, flags: int) -> None:
        """Python does a pass that has a new one, and so warns of it. The filters drop a repeat."""
        self.may_chain = False
        with np.errstate(**self.handling):
            found = {*self.launcher.faults.during(batch, lambda: flags)}
        is_new, self.heard = not found <= self.heard, self.heard | found
        require(not is_new)


class _Launch:
    """One graph of a pass. It is compiled when it is first reached."""

    pause = unheard = 0  # launches: one in so many is searched, while the alarm goes on ringing

    def __init__(self, launching: Launching, graph: Graph, held: tuple[Held, ...], scalars: Sequence[Any]) -> None:
        outlook, residence = outlook_of(graph.graph), launching.residence
        self.has_suspects = bool(outlook.suspects)
        self.is_unflagged = residence.has_flags and bool(outlook.unflagged)
        self.alarms: tuple[Held, ...] = ()  # one, if the graph itself must tell of faults; it rings until replaced
        if self.has_suspects and not residence.has_flags and (sign := outlook.likely_fault) is not NOBODY:
            self.alarms, alarm = _silent(residence), UOp.buffer(len(held), 1, sign.dtype)
            whole = UOp.sink(*graph.graph.src, alarm.store(alarm.maximum(sign.reshape([1]))))
            graph = graph._replace(graph=whole)
        with np.errstate(**launching.handling):
            part = launching.launcher.part_for(launching.batch(graph, held + self.alarms, scalars))
        if part is None or (runner := residence.runner(part.executable)) is None:
            raise MismatchError
        self.part, self.runner = part, runner

    def run(self, launching: Launching, graph: Graph, held: tuple[Held, ...], scalars: Sequence[Any]) -> None:
        part, began = self.part, perf_counter()
        flags = self.runner.launch(held + self.alarms, scalars)
        if not part.runs:
            part.start, part.events = launching.launcher.elapsed(began), self.runner.events()
        part.runs += 1
        part.seconds += perf_counter() - began
        if self.has_suspects and (flags or self.is_unflagged or (self.alarms and self.rings(launching.residence))):
            launching.look_for_faults(launching.batch(graph, held, scalars), flags)

    def rings(self, residence: Residence) -> bool:
        if not residence.contents(self.alarms[0]).any():
            self.pause = self.unheard = 0
            return False
        self.unheard, self.alarms = self.unheard + 1, _silent(residence)
        if self.unheard > self.pause:
            self.pause, self.unheard = 2 * self.pause + 1, 0
        return not self.unheard


def _silent(residence: Residence) -> tuple[Held]:
    return (residence.hold(np.zeros(1, np.int32)),)


@lru_cache(256)
def work_of(graph: UOp) -> int:
    return sum(node.size for node in graph.toposort()[:-1] if node.shape and node.op not in VIEWS)
