"""Words for the figures of a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbtensor.runs.check import Difference
from nbtensor.runs.figures import Benchmark

FEW_ULPS = 20
LEVEL = 1.05  # a ratio nearer to one than this is within the noise


class Finding(NamedTuple):
    text: str
    tone: str = "plain"  # or "good", "warn" or "bad"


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


def speed(benchmark: Benchmark) -> Iterator[Finding]:
    yield cell_speed(benchmark)
    if benchmark.cell_speedup >= LEVEL and benchmark.repaid_after and not benchmark.caveat:
        yield Finding(f"compiling is repaid after {count(benchmark.repaid_after, 'run')}")
    yield Finding(f"{ratio(benchmark.speedup)} on the compiled work alone")


def count(number: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if number == 1 else f"{f'{number:,}' if number else 'no'} {plural or f'{noun}s'}"


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def ratio(times: float) -> str:
    return f"{times:,.{0 if times >= 20 else 1 if times >= 2 else 2 if times >= 0.1 else 3}f}\N{MULTIPLICATION SIGN}"
