"""An open OpenCL device: its queue, its memory, and whether its clock can be believed."""

from __future__ import annotations

import os
import threading
import time
from functools import cached_property
from typing import cast

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from nbtensor.backends.arena import SECONDS_KEPT
from nbtensor.backends.device import CannotRun
from nbtensor.backends.opencl.transfers import Transfers

_FIRST_PROCESS = os.getpid()
_PAUSE_SECONDS = 0.002


def is_forked() -> bool:
    return os.getpid() != _FIRST_PROCESS


def refuse_a_fork(name: str) -> None:
    if is_forked():
        raise CannotRun(f"{name} cannot be used in a forked process, where its driver would hang")


class Connection:
    def __init__(self, device: cl.Device) -> None:
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.lock = threading.Lock()  # kernels remember their arguments, so it is held from setting them to the launch
        self.transfers = Transfers(self.queue)
        self._pool = MemoryPool(ImmediateAllocator(self.queue))
        self._timer = threading.Timer(SECONDS_KEPT, self._pool.free_held)

    def allocate(self, size: int) -> cl.Buffer:
        """Released buffers are handed out again, because a GPU's driver is slow to make and to free them."""
        return cast(cl.Buffer, self._pool.allocate(size))

    def free_soon(self) -> None:
        """Gives released buffers back to the driver, as other programs may need the room."""
        if self._pool.held_blocks and not self._timer.is_alive():
            self._timer = timer = threading.Timer(SECONDS_KEPT, self._pool.free_held)
            timer.daemon = True
            timer.start()

    @cached_property
    def keeps_time(self) -> bool:
        """Whether a pause is about as long by the driver's clock as by the host's. Apple's counts in other units."""
        byte, buffer = np.zeros(1, np.uint8), cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 1)
        cl.enqueue_copy(self.queue, buffer, byte).wait()  # the first command is slow
        began = time.perf_counter()
        (before := cl.enqueue_copy(self.queue, buffer, byte)).wait()
        time.sleep(_PAUSE_SECONDS)
        (after := cl.enqueue_copy(self.queue, buffer, byte)).wait()
        longest = time.perf_counter() - began
        return _PAUSE_SECONDS / 2 < (after.profile.end - before.profile.end) * 1e-9 < longest * 2
