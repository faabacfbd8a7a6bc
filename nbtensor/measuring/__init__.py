"""Measures a run after the fact, by replaying its graphs on private buffers. The results are plain data."""

from nbtensor.measuring.comparing import Benchmark, Comparison, Outcome, benchmark, check, compare
from nbtensor.measuring.inputs import Inputs
from nbtensor.measuring.progress import Progress
from nbtensor.measuring.replay import rerun
from nbtensor.measuring.roofs import Load, Roofline, flops_and_bytes, roofline
from nbtensor.measuring.sweeping import Point, sweep
from nbtensor.measuring.timing import Timing
from nbtensor.measuring.tuning import Candidate, Tuning, tune
from nbtensor.measuring.workload import CannotMeasure, Variant, Workload

__all__ = [
    "Benchmark",
    "Candidate",
    "CannotMeasure",
    "Comparison",
    "Inputs",
    "Load",
    "Outcome",
    "Point",
    "Progress",
    "Roofline",
    "Timing",
    "Tuning",
    "Variant",
    "Workload",
    "benchmark",
    "check",
    "compare",
    "flops_and_bytes",
    "rerun",
    "roofline",
    "sweep",
    "tune",
]
