"""The schedules that tuning found, kept in the disk cache."""

from __future__ import annotations

from nbtensor.backends import disk
from nbtensor.backends.device import Device
from nbtensor.ir import UOp


def recall(device: Device, body: UOp, fastmath: frozenset[str]) -> str | None:
    saved = disk.load(_key(device, body, fastmath))
    return saved.decode() if saved else None


def remember(device: Device, body: UOp, fastmath: frozenset[str], schedule: str | None) -> None:
    """None leaves the kernel to the heuristics again."""
    disk.save(_key(device, body, fastmath), (schedule or "").encode())


def _key(device: Device, body: UOp, fastmath: frozenset[str]) -> str:
    model, driver = device.properties.model, device.properties.driver
    return disk.key_of("schedule", model, driver, repr(device.target), *sorted(fastmath), str(body))
