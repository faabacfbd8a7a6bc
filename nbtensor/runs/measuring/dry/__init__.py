"""A dry run: the cell once more, on copies of its variables, in a process of its own where it can have no effect.

Loops and routines change their inputs as they go, so there is no other way to measure them afterwards.
"""

from __future__ import annotations

import ast
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from time import perf_counter

from nbtensor.backends.cpu.pool import thread_limit
from nbtensor.capture.loops import names
from nbtensor.runs.figures import ESTIMATED, Benchmark
from nbtensor.runs.measuring.dry.process import Findings, Job, Stopwatch
from nbtensor.runs.measuring.packing import Packed
from nbtensor.runs.measuring.progress import Progress
from nbtensor.runs.measuring.workload import CannotMeasure, Workload
from nbtensor.runs.run import Run

MOST_SECONDS = 3.0  # of a plain cell that is timed whole; a longer one is measured on some of its passes
_LEAST_SHARE = 0.25  # of the passes that a loop made in the cell itself
_USUAL_SECONDS = 5.0
_USE_A_FLAG = "`--check` and `--bench` measure a cell as it runs."
_COMMAND = "from nbtensor.runs.measuring.dry.process import main; main()"


def check(work: Workload, progress: Progress) -> None:
    run = work.run
    found = _carried_out(work, _cell_of(work), progress, check=True, spare_seconds=None)
    if not any(loop.audited_passes for loop in found.loops):
        raise CannotMeasure("No pass of its loops could be done both natively and in Python, so they were not checked.")
    wrong = [each for each in run.differences or () if not each.agrees]  # on the cell's own values, perhaps
    run._differences = {(each.name, each.line): each for each in (*found.differences, *wrong)}
    run._loop_differences = {}


def audit(work: Workload, progress: Progress) -> None:
    """Times its loops in Python."""
    _carried_out(work, _cell_of(work), progress, check=False, spare_seconds=None)


def benchmark(work: Workload, rough: Benchmark, progress: Progress) -> Benchmark | None:
    """None if the cell is too long to be timed whole. Its loops and routines have then been measured."""
    run, ledger = work.run, work.run._ledger
    if rough.plain_seconds > MOST_SECONDS and (ledger.is_audited or not ledger.native):
        return None
    cell = _cell_of(work)
    spare = MOST_SECONDS - (rough.plain_seconds - ledger.plain)
    found = _carried_out(work, cell, progress, check=False, spare_seconds=spare)
    if found.stopwatch:
        return _timed(run, rough, found.stopwatch, _seconds_in(run, cell))
    if found.audited:
        (ledger.plain, ledger.warm), ledger.estimated, ledger.unknown = found.audited, 0.0, 0.0
    return None


def _timed(run: Run, rough: Benchmark, watch: Stopwatch, left_out: float) -> Benchmark:
    shared = min(watch.uncompiled_seconds, 0.9 * min(watch.plain.samples))
    return rough._replace(
        ours=watch.compiled,
        numpy=watch.plain.plus(-shared),
        compile_seconds=max(
            run._seconds - run._importing_seconds - watch.whole.median - left_out, run._compile_seconds
        ),
        uncompiled_seconds=shared + left_out,
        overhead_seconds=max(watch.whole.median - watch.compiled.median - shared, 0.0) + run._magic_seconds,
        caveat=None,
        doubt=ESTIMATED if rough.doubt and left_out > watch.whole.median / 4 else "",
        is_stopwatch=True,
    )


def _lines(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or 0) + 1)


def _seconds_in(run: Run, cell: Packed) -> float:
    """What a later run will spend on the statements that were left out."""
    lines = {line for statement in cell.left_out for line in _lines(statement)} - run._importing_lines
    return sum(each.seconds for each in run.times if each.line in lines)


def _cell_of(work: Workload) -> Packed:
    """It has all the run's compiled work."""
    cell, run = work.packed(), work.run
    if run._options.rules:
        raise CannotMeasure(f"A dry run would lack your rewrite rules. {_USE_A_FLAG}")
    compiled = {*run._ledger.native, *(site.line for part in run._parts.values() for site in part.sites.values())}
    holders = [each for each in (*cell.kept, *cell.left_out) if not compiled.isdisjoint(_lines(each))]
    functions = {each.name for each in holders if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    for statement, reason in cell.left_out.items():
        if statement in holders or functions & names.mentioned([statement]).keys():
            raise CannotMeasure(
                f"Line {statement.lineno} is not run a second time, as it rests on {reason} and so may have effects. "
                f"{_USE_A_FLAG}"
            )
    return cell


def _carried_out(
    work: Workload, cell: Packed, progress: Progress, *, check: bool, spare_seconds: float | None
) -> Findings:
    run = work.run
    settings = replace(work.settings, device=run.device, options=run._options)
    is_audited = check or (bool(run._ledger.native) and not run._ledger.is_audited)
    audit = replace(settings, check=check, is_timed=True) if is_audited else None
    is_brief = run._seconds - run._compile_seconds < MOST_SECONDS
    job = Job(cell, settings, is_brief, audit, spare_seconds, sys.getrecursionlimit(), sys.argv)
    if isinstance(found := _answer_to(job, progress), str):
        raise CannotMeasure(f"A dry run on copies of its variables failed ({found}). {_USE_A_FLAG}")
    passes = {loop.line: loop.passes for loop in run.loops}
    if passes and all(each.passes < _LEAST_SHARE * passes.get(each.line, 0) for each in found.loops):
        raise CannotMeasure(f"On the present values of its variables, its loops have little to do. {_USE_A_FLAG}")
    if audit:
        run._measured_loops = found.loops
    return found


def _answer_to(job: Job, progress: Progress) -> Findings | str:
    surroundings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": str(thread_limit())}
    with subprocess.Popen(
        [sys.executable, "-c", _COMMAND],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | surroundings | {"MPLBACKEND": "agg"},
    ) as process:
        try:
            began, answer = perf_counter(), None
            with suppress(OSError):  # it has ended already
                pickle.dump(job, process.stdin, pickle.HIGHEST_PROTOCOL)  # type: ignore[arg-type]
            while answer is None:
                with suppress(subprocess.TimeoutExpired):
                    answer = process.communicate(timeout=0.25)[0]
                progress(1 - 0.5 ** ((perf_counter() - began) / _USUAL_SECONDS), "running the cell on copies")
        finally:
            process.kill()
    found: Findings | str = pickle.loads(answer) if answer else f"its process ended with status {process.returncode}"
    return found
