"""The CPU and OpenCL devices, and their caches."""

from nbtensor.backends.choosing import available, find
from nbtensor.backends.device import Device, DeviceError

__all__ = ["Device", "DeviceError", "available", "find"]
