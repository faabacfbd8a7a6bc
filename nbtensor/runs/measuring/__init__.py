"""Measures a run after the fact, by replaying its graphs on private buffers. The results are plain data."""

from nbtensor.runs.measuring.comparing import Benchmark, Comparison
from nbtensor.runs.measuring.inputs import Inputs
from nbtensor.runs.measuring.progress import Progress
from nbtensor.runs.measuring.replay import rerun
from nbtensor.runs.measuring.roofs import Roofline, flops_and_bytes
from nbtensor.runs.measuring.studies import NOTHING, Request, carry_out
from nbtensor.runs.measuring.sweeping import Point
from nbtensor.runs.measuring.tuning import Tuning
from nbtensor.runs.measuring.workload import CannotMeasure, Variant, Workload

__all__ = [
    "NOTHING",
    "Benchmark",
    "CannotMeasure",
    "Comparison",
    "Inputs",
    "Point",
    "Progress",
    "Request",
    "Roofline",
    "Tuning",
    "Variant",
    "Workload",
    "carry_out",
    "flops_and_bytes",
    "rerun",
]
