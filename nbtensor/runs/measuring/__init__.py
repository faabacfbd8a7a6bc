"""Measures a run after the fact, by replaying its graphs on private buffers. The results are plain data."""

from nbtensor.runs.measuring.inputs import INPUTS, Inputs, Watch
from nbtensor.runs.measuring.progress import Progress
from nbtensor.runs.measuring.replay import rerun
from nbtensor.runs.measuring.roofs import flops_and_bytes
from nbtensor.runs.measuring.studies import NOTHING, Request, carry_out
from nbtensor.runs.measuring.workload import CannotMeasure, Workload

__all__ = [
    "INPUTS",
    "NOTHING",
    "CannotMeasure",
    "Inputs",
    "Progress",
    "Request",
    "Watch",
    "Workload",
    "carry_out",
    "flops_and_bytes",
    "rerun",
]
