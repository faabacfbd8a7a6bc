"""A run's time, line by line."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nbtensor.capture.clock import Account, Worker
from nbtensor.ir.ops import FUNCTIONS, Ops
from nbtensor.loops.reports import Loop
from nbtensor.runs.parts import Part

NOTABLE_SHARE = 0.05
NOTABLE_SECONDS = 1e-3
IMPORT = re.compile(r"\s*(import|from)\b")
_MATHS_FUNCTION = 8  # additions


class Share(NamedTuple):
    """The time of one line, without compiling."""

    line: int
    seconds: float
    share: float  # of the run's
    ran: Worker  # for most of that time


def by_line(
    accounts: Mapping[Account, float],
    native: Iterable[tuple[int, float]],
    whole: float,
    falling_back: set[int],
    loops: Iterable[Loop],
) -> list[Share]:
    spent: defaultdict[int, dict[Worker, float]] = defaultdict(lambda: defaultdict(float))
    for (line, worker, _), seconds in accounts.items():
        if worker != "nbtensor":
            spent[line][worker] += seconds
    for line, seconds in native:
        spent[line]["native"] += seconds
    whole = max(whole, sum(sum(each.values()) for each in spent.values()), 1e-9)
    compiled = {line for line, each in spent.items() if "native" in each} - falling_back
    looping = {loop.line for loop in loops if loop.plain_seconds > spent[loop.line]["Python"]}  # mostly natively
    shares = []
    for line, each in sorted(spent.items()):
        seconds = sum(each.values())
        is_native = line in looping or (line in compiled and seconds < NOTABLE_SECONDS)  # Python only leads there
        shares.append(Share(line, seconds, seconds / whole, "native" if is_native else max(each, key=each.__getitem__)))
    return shares


def is_notable(line: Share) -> bool:
    return line.share >= NOTABLE_SHARE and line.seconds >= NOTABLE_SECONDS


def of(part: Part) -> Iterator[tuple[int, float]]:
    """Fused lines have no times of their own, so they share their kernel's by their counts of operations."""
    launches = part.executable.plan.launches
    timed = {event.number: event.seconds for event in part.events if event.kind == "kernel"}
    times = [max(timed.get(number, 0.0), 1e-9) for number in range(len(launches))]
    for launch, seconds in zip(launches, times, strict=True):
        work = Counter[int]()
        for node, line in part.lines_of(launch).items():
            is_slow = node.op in FUNCTIONS or node.op is Ops.MATH
            size = node.src[0].size if node.op is Ops.REDUCE_AXIS else node.size
            work[line] += max(size, 1) * (_MATHS_FUNCTION if is_slow else 1)
        for line, count in work.items():
            yield line, part.seconds * seconds / sum(times) * count / work.total()
