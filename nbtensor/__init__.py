"""Run unchanged NumPy code as fused, compiled kernels."""

from __future__ import annotations

from nbtensor.backends import Device, available
from nbtensor.errors import FallbackError
from nbtensor.ir import Group, Ops, UOp
from nbtensor.jitted import jit
from nbtensor.notebook import load_ipython_extension as load_ipython_extension
from nbtensor.run import Run
from nbtensor.session import State

__all__ = ["FallbackError", "Group", "Ops", "Run", "UOp", "devices", "jit", "last_run"]


def last_run() -> Run | None:
    """What the latest `%%uop` cell or `jit` call did. None if there has not been one."""
    return State.last_run


def devices() -> list[Device]:
    """The usable devices, each with the `.name` that `--device` takes."""
    return available()
