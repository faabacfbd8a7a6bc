"""Turns the stages of a traced pass into launches, and gives their results storage that is used again and again.

The pass stores only what it, or the next, reads. The rest of what its variables hold is computed once, on leaving.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import starmap
from typing import Any

from nbtensor.capture.arrays.numbering import numbered, places_of
from nbtensor.runs.repeats import storage
from nbtensor.runs.repeats.arrays import Form, Stage
from nbtensor.runs.repeats.hoisting import Graph, only_once, split, steady_values
from nbtensor.runs.repeats.launching import Launching
from nbtensor.runs.repeats.script import Call, Register, Script, read_by


class Launches:
    def __init__(self, script: Script, stages: Sequence[Stage], steady: set[Register]) -> None:
        """`steady` holds the storage of the inputs that no pass changes."""
        self.script, self.steady = script, steady
        self.hoisted: dict[Hashable, list[Register]] = {}
        self.graphs: list[Graph] = []  # those of the pass
        self.forms: dict[Register, Form] = {}  # of what they store
        self.launches: list[Call] = []
        self.bytes = 0  # of all the storage
        self.by_python = read_by(call for calls in (*script.segments, script.retiring) for call in calls)
        needed, self.lasting = self.by_python | {*script.moves.values()}, read_by(script.leaving)
        for segment, stage in reversed([*zip(script.segments, stages, strict=False)]):
            if late := [register for register in stage.stores if register in self.lasting - needed]:
                graph = self.graph_of(stage, late)
                made = [Call(partial(storage.to_compute, stage.stores[each][1]), (), each) for each in late]
                self.bytes += sum(stage.stores[each][1].nbytes for each in late)
                script.leaving[:0] = [*made, self.call(Launching.on_leaving, graph)]
                self.lasting.update(graph.buffers)
            if stored := [register for register in stage.stores if register in needed]:
                graph = self.graph_of(stage, stored)
                needed.update(graph.buffers)
                graph = self.hoisting(graph)
                segment.append(self.call(Launching.in_pass, graph))
                self.graphs.append(graph)
                self.launches.insert(0, segment[-1])
                self.forms |= {register: stage.stores[register][1] for register in stored}
        self.lasting |= read_by(script.retiring)
        self.read = needed | self.lasting
        self.give_storage()

    @property
    def stored(self) -> int:
        """The elements that a pass stores."""
        return sum(math.prod(form.shape) for form in self.forms.values())

    def graph_of(self, stage: Stage, stored: Sequence[Register]) -> Graph:
        script, memory = self.script, stage.memory
        found = numbered(tuple((stage.stores[register][0], None) for register in stored), ())

        def buffer(slot: int) -> Register:
            if slot < 0 or slot in stage.buffers:
                return stored[~slot] if slot < 0 else stage.buffers[slot]
            constant = script.new(storage.Origin(memory.spans[slot].flat()))  # from a list of numbers
            return script.add(script.admitting, storage.admit, script.residence, constant)

        def scalar(slot: int, convert: Callable[[Any], Any]) -> Register:
            if (late := stage.numbers.get(id(memory.numbers[slot]))) is not None:
                return late
            self.steady.add(constant := script.new(convert(memory.numbers[slot])))
            return constant

        places = partial(places_of, found, stage.history, len(stage.history), tuple)
        return Graph(found.graph, (*map(buffer, found.buffers),), (*starmap(scalar, found.variables),), places)

    def call(self, launch: Callable[..., None], graph: Graph, *first: Register) -> Call:
        script = self.script
        return Call(
            launch, (*first, script.launching, script.new(graph), *graph.buffers, *graph.scalars), script.unused
        )

    def hoisting(self, graph: Graph) -> Graph:
        """The first pass after each entry computes what is steady, so a fault in that fails a pass like any other."""
        script, values = self.script, steady_values(graph, self.steady)
        if not values:
            return graph
        once, _ = split(graph, values, [script.nothing] * len(values))
        key = once.graph, once.buffers, *(repr(script.registers[each]) for each in once.scalars)
        if is_new := key not in self.hoisted:  # the passes of an inner loop share theirs
            self.hoisted[key] = [script.new() for _ in values]
        once, rest = split(graph, values, self.hoisted[key])
        if is_new:
            for value, register in zip(values, self.hoisted[key], strict=True):
                self.allocate(Form((value.size,), (), value.dtype.numpy, 0, True), register)
            done = script.add(script.admitting, list)
            script.segments[0].insert(0, self.call(partial(only_once, Launching.in_pass), once, done))
        return rest

    def allocate(self, form: Form, register: Register) -> None:
        self.bytes += form.nbytes
        self.script.allocating.append(Call(partial(storage.allocate, form), (self.script.residence,), register))

    def give_storage(self) -> None:
        """What outlives the pass takes turns in a ring of storage. The rest shares it as soon as it has been read."""
        script, following = self.script, {source: target for target, source in self.script.moves.items()}
        last_use = {register: call for call in self.launches for register in call.arguments}
        free: defaultdict[Hashable, list[Register]] = defaultdict(list)
        placed: set[Register] = set()
        for call in self.launches:
            for register in dict.fromkeys(each for each in call.arguments if each in self.forms and each not in placed):
                placed.add(register)
                form, ring, holder = self.forms[register], [register], register
                while holder in following:
                    holder = following[holder]
                    ring.append(script.new())
                ring += [script.new()] * (holder in self.lasting)
                if len(ring) == 1 and register not in self.by_python and (spare := free[form.nbytes, form.dtype]):
                    script.allocating.append(Call(_same, (spare.pop(),), register))
                else:
                    for each in ring:
                        self.allocate(form, each)
                    script.moves |= zip(ring, (*ring[1:], register), strict=True)
            for register in dict.fromkeys(each for each in call.arguments if each in self.forms):
                is_kept = register in following or register in self.lasting or register in self.by_python
                if last_use[register] is call and not is_kept:
                    free[self.forms[register].nbytes, self.forms[register].dtype].append(register)


def _same(held: Any) -> Any:
    return held
