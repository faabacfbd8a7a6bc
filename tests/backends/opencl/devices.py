"""The driver's device, posing as others."""

from dataclasses import replace

import pytest

import nbtensor
from nbtensor import backends
from nbtensor.backends.opencl import device as opencl
from nbtensor.runs import launcher

GPU = "opencl:as-gpu"


def limited(**changes):
    """The driver's device, as if it could do less. They share a context, because a new one is slow to build in."""
    real = backends.find(GPU)
    device = opencl.OpenclDevice("opencl:0", real._device, replace(real.limits, **changes))
    device._connection = real._connection
    return device


def run_on(device, function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launcher, "find", lambda name: device if name == "opencl" else backends.find(name))
        return nbtensor.jit(function, device="opencl", strict=True)(*arguments), nbtensor.last_run()
