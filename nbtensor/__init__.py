"""Run unchanged NumPy code as fused, compiled kernels."""

from nbtensor.ir import Group, Ops, UOp

__all__ = ["Group", "Ops", "UOp"]
