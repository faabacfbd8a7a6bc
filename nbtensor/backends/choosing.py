"""The devices of this machine, by the names that `--device` takes."""

from __future__ import annotations

from difflib import get_close_matches
from functools import cache

from nbtensor.backends.cpu.device import CpuDevice
from nbtensor.backends.cpu.machine import Machine
from nbtensor.backends.device import Device, DeviceError


def available() -> list[Device]:
    """The usable devices, `cpu` first."""
    return [find("cpu")]


def find(name: str) -> Device:
    """The device of that name, in any letter case."""
    return _named(name.strip().lower())


@cache
def _named(name: str) -> Device:
    if name == "cpu":
        return CpuDevice(name, Machine.host())
    if name == "cpu:avx2" and "+avx2" in Machine.host().features:
        return CpuDevice(name, Machine.host().without("avx512", "avx10", "amx", "evex512"))
    (nearest,) = get_close_matches(name, ["cpu", "opencl", "gpu"], n=1, cutoff=0)
    raise DeviceError(f"there is no device {name!r}. Did you mean {nearest!r}? `nbtensor.devices()` lists them.")
