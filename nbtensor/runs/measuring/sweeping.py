"""Times a workload against NumPy over a range of sizes, to show where compiling starts to pay."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nbtensor.codegen.program import ScheduleError
from nbtensor.ir import Ops, UOp
from nbtensor.ir.evaluate import Array
from nbtensor.runs.figures import Point
from nbtensor.runs.measuring import replay
from nbtensor.runs.measuring.progress import Progress, within
from nbtensor.runs.measuring.resizing import Stretch, resized
from nbtensor.runs.measuring.timing import side_by_side
from nbtensor.runs.measuring.workload import CannotMeasure, Case, Workload, explained

POINTS = 6
SMALLEST = 1000  # elements of the largest array
LARGEST = 4_000_000  # elements of the largest value, intermediates included, unless the cell's own is larger
SECONDS_EACH = 0.15


def sweep(work: Workload, progress: Progress) -> list[Point]:
    """The longest axis that can be followed through the graphs is given other lengths, and the inputs are repeated."""
    stretches = next(filter(None, (_stretches(work, length) for length in _lengths(work))), None)
    if stretches is None:
        raise CannotMeasure("This cell's shapes depend on one another in a way that a sweep cannot follow.")
    points, doubled = [], Stretch(stretches[0].old, 2 * stretches[0].old)
    growing = [_growing(case.part.graph, doubled) for case in work.cases]
    for number, stretch in enumerate(stretches):
        share = within(progress, number / len(stretches), (number + 1) / len(stretches), f"length {stretch.new:,}")
        share(0.0, "compiling")
        with explained(), suppress(ScheduleError):  # a schedule that was written for one size need not fit another
            sized = work._replace(cases=[_resized(case, stretch) for case in work.cases])
            trials = [("ours", replay.on_device(replay.compiled(sized))), ("NumPy", replay.in_numpy(sized))]
            graphs = (_sizes(case.part.graph) for case in sized.cases)
            elements = max(sizes[slot] for sizes, slots in zip(graphs, growing, strict=True) for slot in slots)
            points.append(Point(elements, *side_by_side(trials, SECONDS_EACH, share)))
    return points


def _lengths(work: Workload) -> list[int]:
    """The lengths of axes, longest first. A flat buffer that is only ever reshaped has no axis of its own."""
    nodes = [node for case in work.cases for node in case.part.graph.toposort()]
    shapes = [node.shape for node in nodes if node.op is not Ops.BUFFER]
    ranked = {length for shape in shapes if sum(length > 1 for length in shape) > 1 for length in shape}
    lengths = {length for shape in shapes for length in shape if length > 2}
    return sorted(lengths, key=lambda length: (length not in ranked, -length))[:8]


def _stretches(work: Workload, old: int) -> list[Stretch]:
    """Some lengths, evenly spread in their logarithms, with the cell's own among them. None if too few will do."""
    graphs = [case.part.graph for case in work.cases]

    def sizes(new: int) -> tuple[int, int] | None:
        with suppress(ValueError, StopIteration):
            sized = [resized(graph, Stretch(old, new))[graph] for graph in graphs]
            return max(max(_sizes(graph).values()) for graph in sized), max(
                node.size for graph in sized for node in graph.toposort()
            )
        return None

    if (own := sizes(old)) is None or (doubled := sizes(2 * old)) is None or doubled[0] < 1.5 * own[0]:
        return []
    array_power, work_power = (max(math.log2(after / before), 1) for before, after in zip(own, doubled, strict=True))
    least = min(old, max(old * (SMALLEST / own[0]) ** (1 / array_power), 8))
    most = max(old, old * (LARGEST / own[1]) ** (1 / work_power))
    lengths = [max(8 * round(length / 8), 8) for length in np.geomspace(least, most, POINTS)]
    lengths[int(np.argmin(np.abs(np.log(np.array(lengths) / old))))] = old
    found = [Stretch(old, new) for new in sorted(set(lengths)) if sizes(new)]
    return found if len(found) > 1 else []


def _sizes(graph: UOp) -> dict[int, int]:
    return {node.slot: node.size for node in graph.toposort() if node.op is Ops.BUFFER}


def _growing(graph: UOp, stretch: Stretch) -> list[int]:
    before, after = _sizes(graph), _sizes(resized(graph, stretch)[graph])
    return [slot for slot in before if after[slot] > before[slot]]


def _resized(case: Case, stretch: Stretch) -> Case:
    if stretch.old == stretch.new:
        return case
    new = resized(case.part.graph, stretch)
    sizes = _sizes(new[case.part.graph])
    places = {new[node]: site for node, site in case.part.sites.items() if node in new}
    inputs = [None if each is None else _repeated(each, sizes[slot]) for slot, each in enumerate(case.inputs)]
    return Case(replace(case.part, graph=new[case.part.graph], places=places.copy), inputs, case.scalars)


def _repeated(array: Array, size: int) -> Array:
    flat = array.reshape(-1)
    return flat[:size] if size <= flat.size else np.tile(flat, -(-size // flat.size))[:size]
