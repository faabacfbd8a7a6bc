"""A run in words: the line that sums it up, and the details that a terminal shows under it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from nbtensor.runs import shares
from nbtensor.runs.check import Difference

if TYPE_CHECKING:
    from nbtensor.runs.measuring import Benchmark
    from nbtensor.runs.run import Run

FEW_ULPS = 20
LEVEL = 1.05  # a ratio nearer to one than this is within the noise


class Finding(NamedTuple):
    text: str
    tone: str = "plain"  # or "good", "warn" or "bad"


def findings(run: Run) -> Iterator[Finding]:
    """The device first. Agreement and speed-up appear only once they have been measured."""
    yield Finding(run.device)
    if run.kernels or not run.loops:
        yield Finding(count(len(run.kernels), "kernel"))
    if run.loops:
        yield Finding(count(len(run.loops), "native loop"))
    if run.routines:
        yield Finding(count(len(run.routines), "routine") + " on cpu" * (run.device != "cpu"))
    if run._fused_for_dask:
        yield Finding(f"{count(run._fused_for_dask, 'operation')} fused for Dask's workers")
    if run._small_operations and not (run.kernels or run.loops):
        yield Finding(f"{count(run._small_operations, 'operation')} too small to repay compiling, left to NumPy")
    compiling = (
        f" ({duration(run._compile_seconds)} compiling)"
        if run.compiles or any(loop._is_new for loop in run.loops)
        else ""
    )
    yield Finding(duration(run._seconds) + compiling)
    yield Finding(count(len(run.fallbacks), "fallback"), "warn" if run.fallbacks else "plain")
    if run._options.fastmath:
        yield Finding(f"fastmath on ({', '.join(sorted(run._options.fastmath))})", "warn")
    if run.differences is not None:
        yield agreement(run.differences)
    if run.benchmark is not None:
        yield from _speed(run.benchmark)


def line(run: Run) -> str:
    return " · ".join(finding.text for finding in findings(run))


def details(run: Run) -> Iterator[str]:
    yield from run._remarks
    if run._small_operations and not (run.kernels or run.loops):
        yield "--compile, or jit's strict=True, compiles them all the same"
    yield from map(str, (*run.loops, *run.routines, *run.fallbacks))
    if benchmark := run.benchmark:
        yield f"the cell takes {duration(benchmark.cell_seconds)}, and {duration(benchmark.plain_seconds)} plain"
        yield f"the compiled work takes {duration(benchmark.ours.median)}, NumPy {duration(benchmark.numpy.median)}"
        yield from filter(None, [benchmark.caveat])
    if comparison := run.comparison:
        yield f"NumPy: {duration(comparison.numpy.median)}"
        for outcome in comparison.outcomes:
            if outcome.timing is None:
                yield f"{outcome.variant}: {outcome.error}"
            else:
                yield f"{outcome.variant}: {duration(outcome.timing.median)}, {agreement(outcome.differences).text}"
            yield from (f"{outcome.variant}: {remark}" for remark in (outcome.run._remarks if outcome.run else ()))
    for tuning in run.tunings or ():
        tried = count(len(tuning.candidates), "schedule")
        if tuning.best == tuning.default:
            yield f"{tuning.kernel}: of {tried}, none was clearly faster than the default"
        else:
            yield f"{tuning.kernel}: of {tried}, `{tuning.best.schedule}` won, {ratio(tuning.speedup)} as fast"


def agreement(differences: Sequence[Difference]) -> Finding:
    if not differences:
        return Finding("nothing was checked")
    if wrong := [difference for difference in differences if not difference.agrees]:
        worst = max(wrong, key=lambda difference: difference.absolute)
        where = f"{worst.name or 'a result'}, line {worst.line}"
        return Finding(f"DIFFERS from NumPy by {worst.absolute:.3g} in {where}", "bad")
    if not (absolute := max(difference.absolute for difference in differences)):
        return Finding("equal to NumPy", "good")
    ulps = max(difference.ulps for difference in differences)
    # A sum that nearly cancels is many ULP away however accurate it is.
    return Finding(f"agrees with NumPy within {f'{ulps:.2g} ULP' if ulps < FEW_ULPS else f'{absolute:.2g}'}", "good")


def cell_speed(benchmark: Benchmark) -> Finding:
    """What a stopwatch would say of the whole cell."""
    times, about = benchmark.cell_speedup, f"{benchmark.doubt} ".lstrip()
    rival = "an imitation in NumPy" if benchmark.caveat else "plain NumPy"
    if 1 / LEVEL < times < LEVEL:
        return Finding(f"{about}{ratio(times)} as fast as {rival}")
    if times < 1:
        return Finding(f"{about.replace('least', 'most')}{ratio(1 / times)} slower than {rival}", "warn")
    return Finding(f"{about}{ratio(times)} faster than {rival}", "plain" if benchmark.caveat else "good")


def _speed(benchmark: Benchmark) -> Iterator[Finding]:
    yield cell_speed(benchmark)
    if benchmark.cell_speedup >= LEVEL and benchmark.repaid_after and not benchmark.caveat:
        yield Finding(f"compiling is repaid after {count(benchmark.repaid_after, 'run')}")
    yield Finding(f"{ratio(benchmark.speedup)} on the compiled work alone")


def obstacle(found: shares.Obstacle) -> str:
    text = f"Line {found.line} takes {found.share:.0%} of the time and did not compile: {found.reason}. {found.advice}"
    return text.rstrip()


def count(number: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if number == 1 else f"{f'{number:,}' if number else 'no'} {plural or f'{noun}s'}"


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def ratio(times: float) -> str:
    return f"{times:,.{0 if times >= 20 else 1 if times >= 2 else 2}f}\N{MULTIPLICATION SIGN}"
