"""Runs a workload again, on a device or in NumPy. Only private memory is ever written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

from nbtensor.backends import find
from nbtensor.backends.device import Event
from nbtensor.backends.handover import prepare_or_hand_over
from nbtensor.codegen.addressing import refuse_unknown
from nbtensor.ir import UOp
from nbtensor.ir.evaluate import Array
from nbtensor.runs import check
from nbtensor.runs.baseline import Baseline
from nbtensor.runs.figures import Variant
from nbtensor.runs.measuring.timing import Trial
from nbtensor.runs.measuring.workload import Case, Workload, explained
from nbtensor.runs.parts import Part
from nbtensor.runs.run import Run


def compiled(work: Workload, variant: Variant | None = None) -> Workload:
    """The workload as the variant compiles it, with a `Run` of its own that has launched nothing yet."""
    variant = variant or work.variant
    device, options = find(variant.device), replace(work.run._options, schedule=variant.schedule)
    run, cases = Run(device, options, work.run._source), list[Case]()
    run._fallbacks, run._seconds = dict(work.run._fallbacks), work.run._other_seconds
    for name in (
        "_accounts",
        "_origin",
        "_lead_seconds",
        "_magic_seconds",
        "_view_seconds",
        "_recording_cost",
        "_ledger",
        "_loops",
        "_replayed",
        "_loop_differences",
        "_routines",
    ):
        setattr(run, name, getattr(work.run, name))
    for case in work.cases:
        old, began = case.part, perf_counter()
        own = options.after((each.part.executable.plan for each in cases), old.names.items())
        executable, compiles = prepare_or_hand_over(device, find("cpu"), old.graph, own)
        run.compiles += compiles
        run._compile_seconds += perf_counter() - began
        part = run._parts[old.graph] = Part(old.graph, executable, old.places, old.variables, runs=old.runs)
        cases.append(case._replace(part=part))
    refuse_unknown(variant.schedule, [kernel.name for kernel in run.kernels])
    return work._replace(run=run, cases=cases)


def launch(case: Case) -> tuple[list[Array], Sequence[Event], float]:
    """The arrays afterwards, the device's events, and the seconds. Making the results' memory counts, as in NumPy."""
    private, began = case.private_inputs(), perf_counter()
    arrays = case.with_results(private)
    events = case.part.executable.run(arrays, case.scalars)
    return arrays, events, perf_counter() - began


def rerun(work: Workload, variant: Variant | None = None) -> Run:
    """The run as it is with another device or schedule. Each graph is launched once."""
    with explained():
        return launched(compiled(work, variant))


def launched(work: Workload, inspect: Callable[[Case, Sequence[Array]], None] | None = None) -> Run:
    """Launches each graph once, and enters that in the run. One that a loop repeated counts for all its passes."""
    run = work.run
    run._seconds += run._compile_seconds
    for case in work.cases:
        arrays, case.part.events, seconds = launch(case)
        case.part.start, case.part.seconds = run._seconds, seconds * case.part.runs
        run._seconds += case.part.seconds
        if inspect:
            inspect(case, arrays)
    return run


def checked(work: Workload) -> Run:
    """Launches each graph once, and enters in the run how far its results are from NumPy's."""

    def inspect(case: Case, arrays: Sequence[Array]) -> None:
        expected = check.expected_from(case.part.graph, case.part.sites, case.inputs, case.scalars)
        work.run._enter_differences(case.part, arrays, expected)

    work.run._differences = {}
    return launched(work, inspect)


def on_device(work: Workload) -> Trial:
    return lambda: sum(launch(case)[2] * case.part.runs for case in work.cases)


def in_numpy(work: Workload) -> Trial:
    baselines, charges = [Baseline(case.part.graph, case.part.sites) for case in work.cases], _charges(work)

    def seconds(case: Case, baseline: Baseline, times: Mapping[UOp, float]) -> float:
        baseline.run(case.private_inputs(), case.scalars)
        return sum(spent * times.get(node, case.part.runs) for node, spent in baseline.seconds.items())

    return lambda: max(sum(map(seconds, work.cases, baselines, charges)), 1e-9)


def _charges(work: Workload) -> list[dict[UOp, float]]:
    """For each graph, how often the plain cell does each node's work.

    To learn a scalar, or to check an index, capture launches work that a later graph does again. NumPy does it once.
    The work of a routine that is replayed counts there. Another's kernels may work on all of what NumPy gets a
    selection of.
    """
    replayed, sizes = {call.key for call in work.calls}, dict[int, int]()
    for key, calls in work.run._ledger.routines.items():
        sizes |= dict.fromkeys(map(id, calls.sites), 0 if key in replayed else calls.first_size)
    charges, later = list[dict[UOp, float]](), Counter[int]()
    for case in reversed(work.cases):
        sites, runs = {node: id(site) for node, site in case.part.sites.items()}, case.part.runs
        shares = {node: min(sizes[site] / max(node.size, 1), 1) for node, site in sites.items() if site in sizes}
        charges.append({node: max(runs - later[site], 0) * shares.get(node, 1) for node, site in sites.items()})
        later |= Counter(dict.fromkeys(sites.values(), runs))
    return charges[::-1]
