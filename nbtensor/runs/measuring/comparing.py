"""A workload against NumPy, and variants against one another."""

from __future__ import annotations

from collections.abc import Sequence

from nbtensor.backends import DeviceError
from nbtensor.codegen.program import ScheduleError
from nbtensor.runs.baseline import Baseline
from nbtensor.runs.figures import AT_LEAST, ESTIMATED, Benchmark, Timing, Variant
from nbtensor.runs.measuring import replay
from nbtensor.runs.measuring.progress import Progress, within
from nbtensor.runs.measuring.timing import side_by_side
from nbtensor.runs.measuring.workload import Workload, explained
from nbtensor.runs.run import Comparison, Outcome, Run

SECONDS_EACH = 0.9

_IS_FIRST_RUN = 0.002  # seconds of compiling; kernels that this process has used before take less to find
_SECONDS_OF_A_COST = 1e-9  # what warm recording takes, for each unit of the tally

_IMITATED = (
    "NumPy was timed on an imitation of some of this work (complex numbers, random draws, an operator or a "
    "function that it lacks), so your own NumPy code may be faster than this."
)


def benchmark(work: Workload, progress: Progress, seconds: float = SECONDS_EACH) -> Benchmark:
    run, ledger = work.run, work.run._ledger
    ours = numpy = Timing((0.0,))
    if work.cases:
        with explained():
            trials = [(run.device, replay.on_device(replay.compiled(work))), ("NumPy", replay.in_numpy(work))]
            ours, numpy = side_by_side(trials, seconds, progress)
    shared = run._uncompiled_seconds
    recording = warm = max(run._other_seconds - shared - sum(ledger.native.values()), 0.0)
    if is_first := run._compile_seconds > _IS_FIRST_RUN:  # its operations were new to the recorder too
        warm = min(recording, (run._recording_cost - ledger.warming_cost) * _SECONDS_OF_A_COST)
    once, overhead = run._compile_seconds + recording - warm, warm + run._magic_seconds
    notable = (numpy.median + ledger.plain + shared) / 10
    uncompiled = max(shared - ledger.warming_up - run._importing_seconds, 0.0)
    is_cold = is_first and uncompiled + warm + ledger.warm > ours.median / 4  # only kernels can be timed again, warm
    doubt = ESTIMATED if work.has_stand_ins or ledger.estimated > notable or is_cold else ""
    return Benchmark(
        run.device,
        ours.plus(ledger.warm + 1e-9),
        numpy.plus(ledger.plain),
        once,
        uncompiled,
        overhead,
        _caveat(work),
        AT_LEAST if ledger.unknown > notable / 2 and ledger.estimated < notable else doubt,
    )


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
    outcomes, trials = list[Outcome](), {}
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
