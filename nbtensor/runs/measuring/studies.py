"""What a flag or a button asks to have measured. The figures are entered in the run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from nbtensor.backends import available
from nbtensor.runs.figures import Variant
from nbtensor.runs.measuring import comparing, roofs, sweeping, tuning
from nbtensor.runs.measuring.loops import replay_loops
from nbtensor.runs.measuring.progress import Progress, within
from nbtensor.runs.measuring.workload import CannotMeasure, Workload

GLANCE_SECONDS = 0.15
MOST_SECONDS_TO_UNSCHEDULE = 0.02  # without a schedule, a kernel can take a hundred times as long


class Request(NamedTuple):
    check: bool = False
    bench: bool = False
    compare: tuple[Variant, ...] | None = None  # if it is empty, every device
    tune: float | None = None  # the seconds to spend
    gain: bool = False  # whether to time the cell briefly, with no plots
    glance: bool = False  # whether to measure briefly whatever was not asked for


NOTHING = Request()


def carry_out(request: Request, work: Workload, progress: Progress) -> list[str]:
    """Gives the reasons why any figures could not be had. The others are measured all the same."""
    studies: list[tuple[float, Callable[[Workload, Progress], None]]] = []  # each with the seconds that it may take
    has_loops = bool(work.keeper and work.run.loops)
    if request.check:
        studies += [(0.5, _check), *[(3, partial(_loops, is_checked=True))] * has_loops]
    if has_loops and (request.bench or request.compare is not None):
        studies.append((3, partial(_loops, is_checked=False)))
    if request.tune is not None:
        studies.append((request.tune, partial(_tune, request.tune)))
    if request.compare is not None:
        studies += [(4, partial(_compare, request.compare))] * bool(work.cases)
    elif request.tune is not None:
        studies.append((1, _compare_with_untuned))
    if request.bench:
        studies += [(4, _benchmark), *([(3, _sweep), (2, _roofline)] if work.cases else [])]
    if request.gain:
        studies.append((0.5, partial(_benchmark, seconds=GLANCE_SECONDS)))
    if request.glance:
        studies.append((1, _glance))
    problems, done, whole = [], 0.0, sum(seconds for seconds, _ in studies)
    for seconds, study in studies:
        try:
            study(work, within(progress, done / whole, (done + seconds) / whole))
        except CannotMeasure as error:
            problems.append(str(error))
        done += seconds
    return list(dict.fromkeys(problems))


def _check(work: Workload, progress: Progress) -> None:
    if not (work.cases or work.run.loops):
        raise CannotMeasure("Only kernels and loops are checked, and none ran.")
    if work.has_stand_ins:
        raise CannotMeasure("The kernels were not checked, as an input is gone. Run the cell with `--check`.")
    if work.cases or work.run._loop_differences:
        work.run._differences = comparing.checked(work, progress)._differences


def _loops(work: Workload, progress: Progress, *, is_checked: bool) -> None:
    assert work.keeper is not None
    problems = replay_loops(run := work.run, work.keeper, progress, is_checked=is_checked)
    if is_checked and run._loop_differences and run._differences is None:
        run._differences = {}
    if problems:
        raise CannotMeasure(problems[0])


def _tune(seconds: float, work: Workload, progress: Progress) -> None:
    if not work.cases:
        raise CannotMeasure("Only kernels have schedules to tune, and none ran.")
    work.run.tunings = tuning.tune(work, seconds, progress)


def _compare(variants: tuple[Variant, ...], work: Workload, progress: Progress) -> None:
    """A variant is never left without a rival."""
    if len(variants) < 2:
        rivals = variants or tuple(Variant(device.name) for device in available())
        variants = tuple(dict.fromkeys([work.variant, *rivals]))
    if len(variants) < 2:
        variants += (Variant(work.run.device, "none"),)
    work.run.comparison = comparing.compare(work, variants, progress)


def _compare_with_untuned(work: Workload, progress: Progress) -> None:
    if improved := [each for each in work.run.tunings or () if each.best != each.default]:
        default = "; ".join(f"{each.kernel}: {each.default.schedule}" for each in improved)
        best = "; ".join(f"{each.kernel}: {each.best.schedule}" for each in improved)
        variants = [Variant(work.run.device, schedule) for schedule in (default, best)]
        work.run.comparison = comparing.compare(work, variants, progress, 2 * GLANCE_SECONDS)


def _benchmark(work: Workload, progress: Progress, seconds: float = comparing.SECONDS_EACH) -> None:
    work.run.benchmark = comparing.benchmark(work, progress, seconds)


def _sweep(work: Workload, progress: Progress) -> None:
    work.run.sweep = sweeping.sweep(work, progress)


def _roofline(work: Workload, progress: Progress) -> None:
    work.run.roofline = roofs.roofline(work, progress)


def _glance(work: Workload, progress: Progress) -> None:
    run = work.run
    with suppress(CannotMeasure):
        if run.differences is None:
            _check(work, progress)
        run.benchmark = run.benchmark or comparing.benchmark(work, progress, GLANCE_SECONDS)
        if run.comparison is None and work.cases:
            rival = Variant(run.device, "none" if work.variant.schedule is None else None)
            is_quick = rival.schedule is None or run.benchmark.ours.median < MOST_SECONDS_TO_UNSCHEDULE
            run.comparison = comparing.compare(work, [work.variant, rival][: 1 + is_quick], progress, GLANCE_SECONDS)
