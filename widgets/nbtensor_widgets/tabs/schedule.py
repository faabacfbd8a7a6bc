"""What ran when, what each kernel moves, how its loops were transformed, and why it ends where it does."""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import NamedTuple

from nbtensor.backends.device import Event
from nbtensor.codegen.steps import TRANSFORMS
from nbtensor.ir import Ops, UOp
from nbtensor.ir.printing import type_text
from nbtensor.runs.measuring import flops_and_bytes
from nbtensor.runs.parts import Kernel, Part
from nbtensor.runs.run import Run


class Bar(NamedTuple):
    label: str
    kernel: int | None  # None for a transfer
    start: float
    seconds: float
    size: int


class Timeline(NamedTuple):
    """The first run of each graph, end to end: the time between them belongs to Python and to compiling."""

    lanes: dict[str, list[Bar]]
    seconds: float
    transferred: int
    left_out: int


class Card(NamedTuple):
    kernel: Kernel
    device: str  # if the run has several
    launches: int
    seconds: float | None  # of the first
    flops: int
    moved: int
    steps: list[tuple[str, str]]  # each with what it does
    stores: list[str]
    reason: str


def step_manual() -> dict[str, str]:
    return {name: (inspect.getdoc(transform) or "").split("\n\n")[0] for name, transform in TRANSFORMS.items()}


def timeline(run: Run, most: int) -> Timeline:
    numbers = {launch.body: number for number, kernel in enumerate(run.kernels) for _, launch in kernel._uses}
    lanes, clock, transferred, total = defaultdict(list), 0.0, 0, 0
    for part in run._parts.values():
        events = [event for event in part.events if event.kind != "fault"]
        for event in events:
            transferred, total = transferred + event.size, total + 1
            if total > most:
                continue
            device = event.device or run.device
            if event.kind == "kernel":
                number = numbers[part.executable.plan.launches[event.number].body]
                lanes[device].append(Bar(run.kernels[number].name, number, clock + event.start, event.seconds, 0))
            else:
                label = f"{event.kind} {part.names.get(event.number, '')}".strip()
                lanes[f"{device} transfers"].append(Bar(label, None, clock + event.start, event.seconds, event.size))
        clock += max((event.start + event.seconds for event in events), default=0.0)
    end = max((bar.start + bar.seconds for bars in lanes.values() for bar in bars), default=0.0)
    return Timeline(dict(sorted(lanes.items())), end, transferred, max(total - most, 0))


def cards(run: Run, most: int) -> list[Card]:
    manual = step_manual()
    return [_card(kernel, manual) for kernel in run.kernels[:most]]


def _card(kernel: Kernel, manual: dict[str, str]) -> Card:
    part, launch = kernel._uses[0]
    first = _event_of(part, part.executable.plan.launches.index(launch))
    steps = [step for step in kernel._binary.program.schedule.split("; ") if step != "none"]
    stores = ((store.src[1], part.names.get(store.src[0].slot)) for store in part.graph.src)
    names = {_under_views(value): name for value, name in stores if name}
    return Card(
        kernel,
        first.device if first else "",
        sum(part.runs for part, _ in kernel._uses),
        first.seconds if first else None,
        *flops_and_bytes(launch),
        [(step, manual.get(step.split()[0], "")) for step in steps],
        [names.get(_under_views(node)) or type_text(node) for node in launch.stored],
        launch.reason,
    )


def _under_views(node: UOp) -> UOp:
    while node.op in (Ops.RESHAPE, Ops.PERMUTE):
        node = node.src[0]
    return node


def _event_of(part: Part, launch: int) -> Event | None:
    return next((event for event in part.events if event.kind == "kernel" and event.number == launch), None)
