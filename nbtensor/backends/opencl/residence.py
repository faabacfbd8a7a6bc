"""Arrays that stay on an OpenCL device for all the passes of a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from nbtensor.backends.device import Event, Executable
from nbtensor.backends.opencl.connection import Connection
from nbtensor.backends.opencl.executable import OUT_OF_MEMORY, OpenclExecutable, OpenclRun
from nbtensor.schedule.plan import Plan


class OnDevice(NamedTuple):
    buffer: cl.Buffer
    size: int
    dtype: np.dtype[Any]


class OpenclResidence:
    has_flags, launch_cost = False, 500_000

    def __init__(self, connect: Callable[[], Connection], link: Callable[[Plan, Any], Executable]) -> None:
        self._connect, self.link = connect, link

    def empty(self, size: int, dtype: np.dtype[Any]) -> OnDevice:
        with _within_memory():
            buffer = cl.Buffer(self._connect().context, cl.mem_flags.READ_WRITE, size * dtype.itemsize)
        return OnDevice(buffer, size, dtype)

    def hold(self, array: NDArray[Any]) -> OnDevice:
        held = self.empty(array.size, array.dtype)
        with _within_memory():
            self._connect().transfers.upload(array.reshape(-1).view(np.uint8), held.buffer)
        return held

    def contents(self, held: OnDevice) -> NDArray[Any]:
        array = np.empty(held.size, held.dtype)
        with _within_memory():
            self._connect().transfers.download(held.buffer, array.view(np.uint8))
        return array

    def runner(self, executable: Executable) -> OpenclRunner | None:
        inner = getattr(executable, "inner", executable)
        return OpenclRunner(inner, self) if isinstance(inner, OpenclExecutable) else None


class OpenclRunner:
    def __init__(self, executable: OpenclExecutable, residence: OpenclResidence) -> None:
        self._run = OpenclRun(executable, (), ())
        for slot, size in executable.sizes.items():
            if slot >= executable.plan.slots:
                self._run.buffers[slot] = residence.empty(size, np.dtype(np.uint8)).buffer

    def launch(self, held: Sequence[OnDevice], scalars: Sequence[Any]) -> int:
        run = self._run
        run.buffers.update(enumerate(each.buffer for each in held))
        run.scalars, run.commands, run.events, run.began = scalars, [], [], perf_counter()
        with _within_memory():
            run.launch_all()
        return 0

    def events(self) -> Sequence[Event]:
        self._run.note_commands()
        return self._run.events


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        if error.code not in OUT_OF_MEMORY:
            raise
        raise MemoryError(str(error)) from error
