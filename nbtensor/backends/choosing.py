"""The devices of this machine, by the names that `--device` takes."""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING

from nbtensor.backends.cpu.device import CpuDevice
from nbtensor.backends.cpu.machine import Machine
from nbtensor.backends.device import Device, DeviceError
from nbtensor.backends.several import SeveralDevices

if TYPE_CHECKING:
    from nbtensor.backends.opencl.device import OpenclDevice

MOST_DEVICES = 16
_OPENCL_NAME = re.compile(r"opencl(?::([0-9]{1,4}))?(:as-gpu)?")
_HOW_TO_GET_A_DRIVER = {
    "linux": "For a GPU, install its maker's driver (on Debian or Ubuntu: nvidia-opencl-icd, intel-opencl-icd or "
    "mesa-opencl-icd). For the CPU, run `sudo apt install pocl-opencl-icd` or `pip install 'pyopencl[pocl]'`.",
    "darwin": "macOS has a driver for its GPU built in. For the CPU, run `conda install -c conda-forge pocl`.",
}
_HOW_TO_WAKE_RUSTICL = (
    "Mesa's Rusticl is installed, but lists a device only if RUSTICL_ENABLE names its driver when Python starts: "
    "radeonsi for AMD, iris for Intel, llvmpipe for the CPU."
)


def available() -> list[Device]:
    """The usable devices, `cpu` first."""
    return [find("cpu"), *(device for device in _opencl_devices(as_gpu=False) if device.defect is None)]


def find(name: str) -> Device:
    """The device of that name, in any letter case. Several names with commas between give one that shards."""
    return _found(name.lower())


def driver_advice() -> str:
    from nbtensor.backends.opencl.device import is_rusticl_idle  # late, as it starts the drivers

    advice = _HOW_TO_GET_A_DRIVER.get(sys.platform, "Install the OpenCL driver from the maker of your GPU or CPU.")
    return f"{_HOW_TO_WAKE_RUSTICL} {advice}" if is_rusticl_idle() else advice


@cache
def _found(names: str) -> Device:
    if len(devices := names.split(",")) > MOST_DEVICES:
        raise DeviceError(f"work is split over at most {MOST_DEVICES} devices")
    found = [_named(name.strip()) for name in devices]
    if len(found) == 1:
        return found[0]
    several = SeveralDevices(found, _named("cpu"))
    return several if several.name == names else _found(several.name)  # one object, with one cache, for all spellings


@cache
def _named(name: str) -> Device:
    if name == "cpu":
        return CpuDevice(name, Machine.host())
    if name == "cpu:avx2" and "+avx2" in Machine.host().features:
        return CpuDevice(name, Machine.host().without("avx512", "avx10", "amx", "evex512"))
    if name == "gpu":
        if (gpu := _opencl(None, as_gpu=False)).properties.kind != "GPU":
            raise DeviceError(f"no OpenCL driver offers a GPU; 'opencl' is {gpu.properties.model}. {driver_advice()}")
        return gpu
    if match := _OPENCL_NAME.fullmatch(name):
        return _opencl(int(match[1]) if match[1] else None, as_gpu=bool(match[2]))
    (nearest,) = get_close_matches(name, ["cpu", "opencl", "gpu"], n=1, cutoff=0)
    raise DeviceError(f"there is no device {name!r}. Did you mean {nearest!r}? `nbtensor.devices()` lists them.")


def _opencl(number: int | None, *, as_gpu: bool) -> Device:
    """With no number, the first GPU that works, or else the first device that does."""
    if not (devices := _opencl_devices(as_gpu=as_gpu)):
        raise DeviceError(f"no OpenCL driver offers a device. {driver_advice()} Then restart Python.")
    if number is not None and number >= len(devices):
        names = ", ".join(device.name for device in available())
        raise DeviceError(f"there is no device 'opencl:{number}'. The devices are: {names}.")
    choices = sorted(devices, key=lambda each: each.properties.kind != "GPU") if number is None else [devices[number]]
    if (device := next((each for each in choices if each.defect is None), None)) is None:
        raise DeviceError(f"{choices[0].name} cannot be used, as {choices[0].defect}. {driver_advice()}")
    return device


@cache
def _opencl_devices(*, as_gpu: bool) -> list[OpenclDevice]:
    """`as_gpu` gives each a GPU's schedules and a memory of its own, so that those can be tried without one."""
    from nbtensor.backends.opencl.device import OpenclDevice, drivers_devices  # late, as it starts the drivers
    from nbtensor.backends.opencl.limits import Limits

    devices = []
    for number, device in enumerate(drivers_devices()):
        limits = replace(Limits.of(device), is_cpu=False, shares_memory=False) if as_gpu else Limits.of(device)
        devices.append(OpenclDevice(f"opencl:{number}{':as-gpu' * as_gpu}", device, limits))
    return devices
