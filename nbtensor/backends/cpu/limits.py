"""How many threads may work at once, on kernels or on compiling them."""

from __future__ import annotations

import multiprocessing
import os
from typing import Any

import threadpoolctl

from nbtensor import system


def thread_limit() -> int:
    return _Controller.limit or _default_limit()


def _default_limit() -> int:
    cores = system.usable_cores()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal():
        return min(cores, int(asked) or cores)
    return cores if multiprocessing.parent_process() is None else 1  # a pool of processes has a worker for each core


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets `threadpool_limits` reach the pool. threadpoolctl looks for a loaded library, so this names LLVM's."""

    user_api = internal_api = "nbtensor"
    filename_prefixes = ("libllvmlite", "llvmlite")
    limit: int | None = None

    def get_num_threads(self) -> int:
        return thread_limit()

    def set_num_threads(self, num_threads: int) -> None:
        _Controller.limit = None if num_threads == _default_limit() else max(1, num_threads)

    def get_version(self) -> Any:
        return None


threadpoolctl.register(_Controller)
