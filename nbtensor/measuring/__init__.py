"""Measures a run after the fact, by replaying its graphs on private buffers. The results are plain data."""

from nbtensor.measuring.comparing import Benchmark, Comparison
from nbtensor.measuring.inputs import Inputs
from nbtensor.measuring.progress import Progress
from nbtensor.measuring.replay import rerun
from nbtensor.measuring.roofs import Roofline, flops_and_bytes
from nbtensor.measuring.studies import NOTHING, Request, carry_out
from nbtensor.measuring.sweeping import Point
from nbtensor.measuring.tuning import Tuning
from nbtensor.measuring.workload import CannotMeasure, Variant, Workload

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
