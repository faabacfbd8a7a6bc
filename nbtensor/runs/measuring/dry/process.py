"""The process of a dry run. It reads a job and writes its findings; it can write no file and reach no network."""

from __future__ import annotations

import ast
import linecache
import os
import pickle
import re
import sys
from dataclasses import replace
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from nbtensor.capture import sources
from nbtensor.capture.cell import compile_cell
from nbtensor.runs.cell_run import CellRun
from nbtensor.runs.check import Difference
from nbtensor.runs.figures import LoopTimes, Timing
from nbtensor.runs.measuring.packing import Packed
from nbtensor.runs.run import Run
from nbtensor.runs.session import Session
from nbtensor.runs.settings import Settings

_FILE = "<dry run>"
_SECONDS, _LEAST_TURNS, _MOST_TURNS = 2.0, 3, 15
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ACTING = re.compile(r"os\.(?!listdir|scandir|walk|putenv|add_dll)|(shutil|socket|subprocess|sqlite3)\.")


class Job(NamedTuple):
    cell: Packed
    settings: Settings
    is_brief: bool  # so that it can be run many times
    audit: Settings | None  # for a run that holds its loops and routines to plain code
    spare_seconds: float | None  # it is timed if those take less than this in plain code
    recursion_limit: int
    arguments: list[str]


class Findings(NamedTuple):
    differences: list[Difference]
    loops: list[LoopTimes]
    audited: tuple[float, float] | None  # the seconds of its loops and routines, in plain code and natively
    stopwatch: Stopwatch | None


class Stopwatch(NamedTuple):
    plain: Timing
    whole: Timing
    compiled: Timing  # of the whole, in kernels and native code
    uncompiled_seconds: float  # and in Python and libraries
    loops: list[LoopTimes]


class _Runner:
    def __init__(self, job: Job) -> None:
        self.cell, self.namespace = job.cell, dict[str, Any]()
        source, tree = job.cell.source, ast.Module(job.cell.kept, [])
        linecache.cache[_FILE] = len(source), None, source.splitlines(keepends=True), _FILE
        self.plain, self.rewritten = compile(tree, _FILE, "exec"), compile_cell(tree, source, _FILE)

    def begin(self) -> float:
        """As in a notebook, the last run's results live until they are replaced."""
        old, self.namespace = self.namespace, self.cell.variables()
        self.namespace |= old | self.namespace
        old.clear()
        return perf_counter()

    def plainly(self) -> float:
        began = self.begin()
        exec(self.plain, self.namespace)
        return perf_counter() - began

    def captured(self, settings: Settings) -> tuple[Run, float]:
        began, cell, names = self.begin(), self.rewritten, self.namespace
        cell_run = CellRun(cell, settings, names, names)
        with Session(settings, cell.source, partial(cell.variables, names), names, cell_run.hooks) as session:
            session.run._ledger.is_dry = True
            cell_run.run(session)
        return session.run, perf_counter() - began

    def stopwatch(self, settings: Settings) -> Stopwatch:
        """The first run after the plain cell's does not count, as BLAS may have left its threads spinning."""
        began, plain, ours = perf_counter(), list[float](), list[tuple[Run, float]]()
        while len(plain) < (_MOST_TURNS if perf_counter() - began < _SECONDS else _LEAST_TURNS):
            plain.append(self.plainly())
            ours += [self.captured(settings) for _ in range(3)][1:]
        runs, whole = zip(*ours, strict=True)
        compiled = Timing(tuple(run._compiled_seconds + 1e-9 for run in runs))
        uncompiled = median(run._uncompiled_seconds for run in runs)
        return Stopwatch(Timing(tuple(plain)), Timing(whole), compiled, uncompiled, runs[-1]._loop_times)


def _findings(job: Job) -> Findings:
    sources.adopt(job.cell.texts)
    sys.setrecursionlimit(job.recursion_limit)
    sys.argv = job.arguments
    runner, settings = _Runner(job), replace(job.settings, check=False, is_timed=False)
    for _ in range(2 * job.is_brief):  # some loops are native only from a second or a third run
        runner.captured(settings)
    found = Findings([], [], None, None)
    if job.audit:
        run = runner.captured(job.audit)[0]
        found = Findings(run.differences or [], run._loop_times, (run._ledger.plain, run._ledger.warm), None)
    if job.spare_seconds is not None and (found.audited or [0])[0] < job.spare_seconds:
        watch = runner.stopwatch(settings)
        return found._replace(stopwatch=watch, loops=found.loops or watch.loops)
    return found


def _guard(event: str, details: tuple[Any, ...]) -> None:
    if (event == "open" and details[2] & _WRITES) or _ACTING.match(event):
        raise PermissionError("a dry run may not act outside its process")


def main() -> None:
    job, answer = pickle.load(sys.stdin.buffer), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.addaudithook(_guard)
    try:
        found: Findings | str = _findings(job)
    except BaseException as error:
        found = f"{type(error).__name__}: {error}"
    with answer:
        pickle.dump(found, answer)
    os._exit(0)  # it has nothing to put away
