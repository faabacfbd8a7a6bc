"""Run unchanged NumPy code as fused, compiled kernels."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from nbtensor.backends import Device, available
from nbtensor.errors import FallbackError
from nbtensor.gradients import custom_gradient, detach, grad, hessian, jacobian, value_and_grad
from nbtensor.ir import Group, Ops, UOp
from nbtensor.jitted import jit
from nbtensor.runs.notebook import load_ipython_extension as load_ipython_extension
from nbtensor.runs.run import Run
from nbtensor.runs.settings import State

__all__ = [
    "FallbackError",
    "Group",
    "Ops",
    "Run",
    "UOp",
    "custom_gradient",
    "detach",
    "devices",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "last_run",
    "value_and_grad",
]
_MODULES = ("math", "ovl", "random", "uops")


def last_run() -> Run | None:
    """What the latest `%%uop` cell or `jit` call did. None if there has not been one."""
    return State.last_run


def devices() -> list[Device]:
    """The usable devices, each with the `.name` that `--device` takes."""
    return available()


def __getattr__(name: str) -> ModuleType:
    """The public modules are imported when they are first asked for."""
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """Completion offers only what is public."""
    return [*__all__, *_MODULES]
