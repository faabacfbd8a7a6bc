"""A tensor graph as NumPy would run it: the yardstick of checks and benchmarks."""

from nbtensor.runs.baseline.replay import Baseline

__all__ = ["Baseline"]
