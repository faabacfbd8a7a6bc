"""What a later run of a cell will spend outside its kernels and routines, as judged from one run, perhaps a first."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, cast

from nbtensor.capture.clock import OURS
from nbtensor.capture.ledger import Calls, Work
from nbtensor.capture.loops.written import Written
from nbtensor.loops import anatomy, calls_as_loops
from nbtensor.runs.run import Run

_IS_FIRST_RUN = 0.002  # seconds of compiling; kernels that this process has used before take less to find
_SECONDS_OF_A_COST = 1e-9  # what warm recording takes, for each unit of the tally
_MOST_WHEN_WARM = 0.0006  # seconds for IPython's reading, the magic's setting up or a loop's copy; first uses are slow
_COLD_SECONDS = 0.002  # of a line's first run, which go at about half its later speed


class Later(NamedTuple):
    """Seconds."""

    loops: Work
    uncompiled: float  # IPython, Python and libraries, which the plain cell spends too
    recording: float
    view: float  # with the magic itself
    once: float  # what only this run spent
    is_first: bool


def later(run: Run) -> Later:
    ledger, is_first, shared = run._ledger, run._compile_seconds > _IS_FIRST_RUN, run._uncompiled_seconds
    loops = {key: _replayed(run, key, work) for key, work in ledger.loops.items()}
    spent = recording = max(run._other_seconds - shared - sum(ledger.native.values()), 0.0)
    lead, magic, keeping = run._lead_seconds, min(run._magic_seconds, _MOST_WHEN_WARM), dict(ledger.keeping)
    if is_first:  # its operations were new to the recorder too
        recording = min(spent, max(run._recording_cost - ledger.warming_cost, 0) * _SECONDS_OF_A_COST)
        lead = min(lead, _MOST_WHEN_WARM)
        keeping |= {key: min(keeping.get(key, 0.0), _MOST_WHEN_WARM) for key in loops}
        for key in (key for key in list(loops) if key in loops and _is_recursion(key)):
            _take_in_descent(run, key, loops)
    view = magic + run._view_seconds + sum(keeping.get(key, 0.0) for key in (None, *loops))
    once, total = run._compile_seconds + spent - recording, Work(*map(sum, zip(*loops.values(), strict=True)))
    shared = max(shared - total.warming - run._importing_seconds, 0.0)
    if is_first:
        lines = (seconds for account, seconds in run._accounts.items() if account != OURS)
        shared -= min(shared, sum(min(seconds, _COLD_SECONDS) for seconds in lines)) / 2
    return Later(total, shared + lead, recording, view, once, is_first)


def routine_seconds(calls: Calls, *, is_first: bool) -> float:
    """For those that cannot be replayed."""
    warm = calls.core_seconds + 2 * _MOST_WHEN_WARM * len(calls.sites)
    return min(calls.seconds, warm) if is_first else calls.seconds


def _replayed(run: Run, key: Hashable, work: Work) -> Work:
    """A replay's figures stand for the passes that a first run left to Python too."""
    if (times := run._replayed.get(key)) is None:
        return work
    scale = work.warm / run._loops[key].seconds
    return work._replace(plain=scale * times.plain_seconds, warm=scale * times.seconds, estimated=0.0)


def _is_recursion(key: Hashable) -> bool:
    return calls_as_loops.is_call(cast(Written, key))


def _take_in_descent(run: Run, key: Hashable, loops: dict[Hashable, Work]) -> None:
    """A first run records a recursion's outer calls, which a later one does natively."""
    loop, work = run._loops[key], loops[key]
    lines = {(line.source, line.number) for line in anatomy.lines_of(loop)}
    own = {number for source, number in lines if source == run._source} or {loop.line}
    python = sum(seconds for (line, _, _), seconds in run._accounts.items() if line in own)
    inner = [each for each in loops if each != key and cast(Written, each).place[:2] in lines]
    plain = work.plain + python + sum(each.plain - each.warming for each in map(loops.pop, inner))
    core = work.warm * loop._core_seconds / loop.seconds  # there will be one entry
    loops[key] = Work(plain, core * plain / (work.plain or plain or 1), work.estimated, python)
