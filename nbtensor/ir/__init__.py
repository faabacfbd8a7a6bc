"""The one node type that every stage shares, and the tools that work on it."""

from nbtensor.ir.args import Axis, AxisKind, Lanes, Window
from nbtensor.ir.dtypes import DType
from nbtensor.ir.ops import Group, Ops
from nbtensor.ir.uop import UOp

__all__ = ["Axis", "AxisKind", "DType", "Group", "Lanes", "Ops", "UOp", "Window"]
