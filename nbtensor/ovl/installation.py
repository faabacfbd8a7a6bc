"""What opveclib's programs ask about their installation."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable
from importlib import metadata

from nbtensor.backends import available, disk

logger = logging.getLogger("nbtensor.ovl")

# Each is found out when it is asked for, because looking for a GPU starts the drivers.
FACTS: dict[str, Callable[[], object]] = {
    "version": lambda: metadata.version("nbtensor"),
    "cuda_enabled": lambda: any(device.properties.kind == "GPU" for device in available()),
    "cache_directory": lambda: str(disk.folder()),
}


def clear_op_cache() -> None:
    """Empties the cache of compiled kernels on disk."""
    shutil.rmtree(disk.folder(), ignore_errors=True)
