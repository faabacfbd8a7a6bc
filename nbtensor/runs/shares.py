"""A run's time, line by line, and the costliest line that did not compile."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from nbtensor.capture.clock import Worker
from nbtensor.ir.ops import FUNCTIONS, Ops
from nbtensor.routines import NUMPYS
from nbtensor.runs import advice

if TYPE_CHECKING:
    from nbtensor.runs.run import Part, Run

NOTABLE_SHARE = 0.05
NOTABLE_SECONDS = 1e-3
_LIBRARIES = NUMPYS, "BLAS"
_MATHS_FUNCTION = 8  # additions


class Share(NamedTuple):
    """The time of one line, without compiling."""

    line: int
    seconds: float
    share: float  # of the run's
    ran: Worker  # for most of that time


class Obstacle(NamedTuple):
    line: int
    share: float
    reason: str
    advice: str  # what to write instead; often there is nothing


def by_line(run: Run) -> list[Share]:
    spent: defaultdict[int, dict[Worker, float]] = defaultdict(lambda: defaultdict(float))
    for (line, worker, _), seconds in run._accounts.items():
        if worker != "nbtensor":
            spent[line][worker] += seconds
    for part in run._parts.values():
        for line, seconds in _kernels_by_line(part):
            spent[line]["native"] += seconds
    for line, seconds in run._ledger.native.items():
        spent[line]["native"] += seconds
    whole = max(run._seconds - run._compile_seconds, sum(sum(each.values()) for each in spent.values()), 1e-9)
    compiled = {line for line, each in spent.items() if "native" in each} - {line for line, _ in run.fallbacks}
    looping = {loop.line for loop in run.loops if loop.plain_seconds > spent[loop.line]["Python"]}  # mostly natively
    shares = []
    for line, each in sorted(spent.items()):
        seconds = sum(each.values())
        is_native = line in looping or (line in compiled and seconds < NOTABLE_SECONDS)  # Python only leads there
        shares.append(Share(line, seconds, seconds / whole, "native" if is_native else max(each, key=each.__getitem__)))
    return shares


def costliest_obstacle(run: Run) -> Obstacle | None:
    slow = (each for each in run.times if each.ran != "native" and is_notable(each))
    if (worst := max(slow, key=lambda each: each.seconds, default=None)) is None:
        return None
    blamed = {reason: seconds for (line, _, reason), seconds in run._accounts.items() if line == worst.line}
    reasons = (reason for line, reason in run.fallbacks if line == worst.line)
    reason = max(reasons, key=lambda reason: blamed.get(reason, 0.0), default=None)
    code = "".join(run._source.split("\n")[worst.line - 1 : worst.line])
    exits = [why for loop in run.loops if loop.line == worst.line for (_, why), _ in loop.exits.most_common(1)]
    reason = reason or (f"Python keeps taking over from its native code, for {exits[0]}" if exits else None)
    called = [each.function for each in run.routines if each.line == worst.line and each.by in _LIBRARIES]
    reason = (
        reason
        or (f"NumPy's own `{called[0]}` does it, as fast as any" if called else "")
        or advice.likely_reason(code, worst.ran)
    )
    return Obstacle(worst.line, worst.share, reason, advice.instead(code, reason))


def is_notable(line: Share) -> bool:
    return line.share >= NOTABLE_SHARE and line.seconds >= NOTABLE_SECONDS


def _kernels_by_line(part: Part) -> Iterator[tuple[int, float]]:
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
