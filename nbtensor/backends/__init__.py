"""The CPU and OpenCL devices, and their caches."""

from nbtensor.backends.choosing import available, find
from nbtensor.backends.device import CannotRun, Device, DeviceError

__all__ = ["CannotRun", "Device", "DeviceError", "available", "find"]
