"""A workload against NumPy, and variants against one another."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nbtensor.backends import DeviceError
from nbtensor.codegen.program import ScheduleError
from nbtensor.runs.baseline import Baseline
from nbtensor.runs.figures import AT_LEAST, ESTIMATED, Benchmark, Timing, Variant
from nbtensor.runs.measuring import replay
from nbtensor.runs.measuring.later import later, routine_seconds
from nbtensor.runs.measuring.progress import Progress, within
from nbtensor.runs.measuring.routines import Call
from nbtensor.runs.measuring.timing import Trial, side_by_side
from nbtensor.runs.measuring.workload import Workload, explained
from nbtensor.runs.run import Comparison, Outcome, Run

SECONDS_EACH = 0.9

_IMITATED = (
    "NumPy was timed on an imitation of some of this work (complex numbers, random draws, an operator or a "
    "function that it lacks), so your own NumPy code may be faster than this."
)


def benchmark(work: Workload, progress: Progress, seconds: float = SECONDS_EACH) -> Benchmark:
    run, rest = work.run, later(work.run)
    ours = numpy = Timing((0.0,))
    has_stand_ins = work.has_stand_ins or any(call.is_sketched for call in work.calls)
    with explained():
        work = work._replace(calls=[call for call in map(Call.with_stand_ins, work.calls) if call.works()])
        if work.cases or work.calls:
            unfused = [call for call in work.calls if run._ledger.routines[call.key].seconds]
            trials = [
                (run.device, _with_routines(replay.on_device(replay.compiled(work)), Call.natively, unfused, run)),
                ("NumPy", _with_routines(replay.in_numpy(work), Call.in_numpy, work.calls, run)),
            ]
            ours, numpy = side_by_side(trials, seconds, progress)
    replayed, loops = {call.key for call in work.calls}, rest.loops
    others = (calls for key, calls in run._ledger.routines.items() if key not in replayed)
    unknown = sum(routine_seconds(calls, is_first=rest.is_first) for calls in others)
    notable = (numpy.median + loops.plain + unknown + rest.uncompiled) / 10
    is_cold = rest.is_first and rest.uncompiled + rest.recording + loops.warm + unknown > ours.median / 4
    doubt = ESTIMATED if has_stand_ins or loops.estimated > notable or is_cold else ""
    return Benchmark(
        run.device,
        ours.plus(loops.warm + unknown + 1e-9),
        numpy.plus(loops.plain + unknown),
        rest.once,
        rest.uncompiled,
        rest.recording + rest.view,
        _caveat(work),
        AT_LEAST if unknown > notable / 2 and loops.estimated < notable else doubt,
    )


def _with_routines(graphs: Trial, timed: Callable[[Call], float], calls: Sequence[Call], run: Run) -> Trial:
    """The first call from each place stands for all, by their sizes."""
    counts = [(every := run._ledger.routines[call.key]).size / every.first_size for call in calls]
    return lambda: graphs() + sum(timed(call) * count for call, count in zip(calls, counts, strict=True))


def _caveat(work: Workload) -> str | None:
    return None if all(Baseline(case.part.graph, case.part.sites).is_faithful for case in work.cases) else _IMITATED


def checked(work: Workload, progress: Progress) -> Run:
    progress(0.0, "checking against NumPy")
    with explained():
        return replay.checked(replay.compiled(work))


def compare(
    work: Workload, variants: Sequence[Variant], progress: Progress, seconds: float = SECONDS_EACH
) -> Comparison:
    """A variant that cannot run gets an error, and does not stop the others."""
    outcomes, trials, work = list[Outcome](), {}, work._replace(calls=())
    with explained():
        for number, variant in enumerate(variants):
            progress(0.4 * number / len(variants), f"compiling and checking {variant}")
            try:
                run = replay.checked(ready := replay.compiled(work, variant))
            except (ScheduleError, DeviceError) as error:
                outcomes.append(Outcome(variant, None, [], None, str(error)))
            except MemoryError:
                raise
            except Exception as error:  # such as a driver that cannot build
                outcomes.append(Outcome(variant, None, [], None, f"{type(error).__name__}: {error}"))
            else:
                outcomes.append(Outcome(variant, None, run.differences or [], run))
                trials[number] = str(variant), replay.on_device(ready)
        contenders = [*trials.values(), ("NumPy", replay.in_numpy(work))]
        *timings, numpy = side_by_side(contenders, seconds, within(progress, 0.4, 1.0))
    for number, timing in zip(trials, timings, strict=True):
        outcomes[number] = outcomes[number]._replace(timing=timing)
    return Comparison(numpy, outcomes, _caveat(work))
