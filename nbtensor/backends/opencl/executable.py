"""A plan on an OpenCL device: inputs go up once, temporaries stay there, and results come down at the end."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from itertools import accumulate
from time import perf_counter
from typing import Any

import numpy as np
import pyopencl as cl
from humanize import naturalsize
from numpy.typing import NDArray

from nbtensor.backends import arena
from nbtensor.backends.device import CannotRun, Event, Remark
from nbtensor.backends.interrupts import run_interruptibly
from nbtensor.backends.opencl.binary import Call, OpenclBinary
from nbtensor.backends.opencl.connection import Connection, refuse_a_fork
from nbtensor.backends.opencl.limits import Limits
from nbtensor.backends.opencl.stretches import Stretch, stretches
from nbtensor.ir import Ops
from nbtensor.schedule.plan import Plan

MOST_CYCLES_IN_ONE_GO = 1e9  # of one core
OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)
_FLAGS = cl.mem_flags


def buffer_sizes(plan: Plan, binaries: Sequence[OpenclBinary]) -> dict[int, int]:
    """The bytes of each slot that a kernel touches. Launches share their partials, which follow the temporaries."""
    used = {slot for launch in plan.launches for slot in launch.buffers}
    buffers = (node for node in plan.graph.toposort() if node.op is Ops.BUFFER and node.slot in used)
    sizes = {node.slot: node.size * node.dtype.itemsize for node in buffers} | dict(
        enumerate(plan.temporaries, plan.slots)
    )
    for binary in binaries:
        for slot, size in enumerate(binary.program.partials, plan.slots + len(plan.temporaries)):
            sizes[slot] = max(size, sizes.get(slot, 0))
    return sizes


class OpenclExecutable:
    remarks: Sequence[Remark] = ()

    def __init__(
        self, plan: Plan, binaries: Sequence[OpenclBinary], name: str, limits: Limits, connection: Connection
    ) -> None:
        self.plan, self.binaries, self.name, self.limits, self.connection = plan, binaries, name, limits, connection
        self.sizes = buffer_sizes(plan, binaries)
        self.inputs: set[int] = set()  # the slots whose old contents are needed
        self.results: set[int] = set()
        for launch in plan.launches:
            self.inputs |= launch.reads - self.results
            self.results |= {slot for slot in launch.writes if slot < plan.slots}
        first_partial = plan.slots + len(plan.temporaries)
        self.calls = [
            [Call(launch, binary, number, first_partial) for number in range(len(binary.kernels))]
            for launch, binary in zip(plan.launches, binaries, strict=True)
        ]
        phases = (phase for binary in binaries for phase in binary.program.phases)
        cycles = sum(math.ceil(phase.tasks / limits.cores) * phase.task_cost for phase in phases)
        self.is_long = cycles > MOST_CYCLES_IN_ONE_GO / 8

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> Sequence[Event]:
        refuse_a_fork(self.name)
        run = OpenclRun(self, tuple(arrays), scalars)
        if self.is_long:
            run_interruptibly(run.perform, run.cancelled.set)
        else:
            run.perform()
        return run.events


class OpenclRun:
    def __init__(self, executable: OpenclExecutable, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> None:
        self.executable, self.arrays, self.scalars = executable, arrays, scalars
        self.limits, self.connection = executable.limits, executable.connection
        self.context, self.queue = self.connection.context, self.connection.queue
        self.buffers: dict[int, cl.Buffer] = {}
        self.offsets: dict[int, int] = {}  # where each of the user's arrays starts in its buffer
        self.shared: set[int] = set()  # those that kernels reach where they lie
        self.commands: list[tuple[int, cl.Event]] = []  # with the number of the launch
        self.events: list[Event] = []
        self.cancelled = threading.Event()
        self.has_changed_an_input = False
        self.began = self.ended = perf_counter()

    def perform(self) -> None:
        executable = self.executable
        arrays = {slot: self.arrays[slot] for slot in executable.sizes if slot < executable.plan.slots}
        placed = stretches(arrays, executable.results, self.limits.shared_unit)
        try:
            memory = self._place_temporaries()
            for stretch in placed:
                self._place(stretch)
            self.launch_all()
            self.note_commands()
            for stretch in () if self.cancelled.is_set() else placed:
                if stretch.is_written:
                    self._fetch(stretch)
            if memory is not None:
                arena.give_back(memory)
        except cl.Error as error:
            if error.code not in OUT_OF_MEMORY or self.has_changed_an_input:
                raise
            needed = sum(executable.sizes.values())
            raise CannotRun(f"{executable.name} ran out of memory ({naturalsize(needed)} are needed)") from error
        finally:
            self.queue.finish()  # nothing may be freed under a running kernel
            for buffer in {id(buffer): buffer for buffer in self.buffers.values()}.values():
                buffer.release()
            self.connection.free_soon()

    def _place_temporaries(self) -> NDArray[np.uint8] | None:
        sizes = {slot: size for slot, size in self.executable.sizes.items() if slot >= self.executable.plan.slots}
        if not (sizes and self.limits.is_cpu):
            self.buffers |= {slot: self.connection.allocate(size) for slot, size in sizes.items()}
            return None
        starts = list(accumulate(map(arena.aligned, sizes.values()), initial=0))
        memory = arena.borrow(starts[-1])
        for (slot, size), start in zip(sizes.items(), starts, strict=False):
            self.buffers[slot] = cl.Buffer(self.context, _FLAGS.USE_HOST_PTR, hostbuf=memory[start : start + size])
        return memory

    def _place(self, stretch: Stretch) -> None:
        start, memory = perf_counter(), stretch.memory
        if stretch.is_shared:
            access = _FLAGS.READ_WRITE if stretch.is_written else _FLAGS.READ_ONLY
            buffer = cl.Buffer(self.context, access | _FLAGS.USE_HOST_PTR, hostbuf=memory)
            self.shared.update(stretch.offsets)
        else:
            buffer = self.connection.allocate(memory.size)
        self.buffers |= dict.fromkeys(stretch.offsets, buffer)
        self.offsets |= stretch.offsets
        if not stretch.is_shared and not self.executable.inputs.isdisjoint(stretch.offsets):
            self.connection.transfers.upload(memory, buffer)
            self._note("upload", stretch.slot, start, memory.size)

    def launch_all(self) -> None:
        """Without a clock in the driver, the only way to time a launch is to wait for it."""
        keeps_time = self.connection.keeps_time
        for number, calls in enumerate(self.executable.calls):
            start = perf_counter()
            for call in calls:
                self._enqueue(number, call)
            if not keeps_time:
                self.queue.finish()
                self._note("kernel", number, start)
        self.queue.finish()  # some drivers find out only now that they have no room
        self.ended = perf_counter()

    def _enqueue(self, number: int, call: Call) -> None:
        phase, arguments = call.phase, call.arguments(self.buffers, self.offsets, self.scalars)
        group, cores, at_once = phase.group_size, self.limits.cores, phase.tasks
        if phase.tasks * phase.task_cost > MOST_CYCLES_IN_ONE_GO:
            at_once = cores * max(int(MOST_CYCLES_IN_ONE_GO / phase.task_cost), 1 if self.limits.is_cpu else 16)
        for first in range(0, phase.tasks, at_once):
            if self.cancelled.is_set():
                return
            items, offset = min(at_once, phase.tasks - first) * group, (first * group,) if first else None
            with self.connection.lock:
                call.kernel.set_args(*arguments)
                event = cl.enqueue_nd_range_kernel(self.queue, call.kernel, (items,), (group,), offset)
            if self.shared and self.shared & self.executable.inputs & self.executable.plan.launches[number].writes:
                self.has_changed_an_input = True
            if self.executable.is_long and self.commands:  # stays one command ahead, so that it can stop soon
                self.commands[-1][1].wait()
            self.commands.append((number, event))

    def _fetch(self, stretch: Stretch) -> None:
        start, memory, buffer = perf_counter(), stretch.memory, self.buffers[stretch.slot]
        self.has_changed_an_input |= stretch.slot in self.executable.inputs
        if stretch.is_shared:  # mapping copies nothing, but it is what makes the driver's writes ours to see
            mapping: Any = cl.enqueue_map_buffer(self.queue, buffer, cl.map_flags.READ, 0, memory.shape, np.uint8)
            mapping[0].base.release(self.queue)
        else:
            self.connection.transfers.download(buffer, memory)
            self._note("download", stretch.slot, start, memory.size)

    def _note(self, kind: str, number: int, start: float, size: int = 0) -> None:
        self.events.append(Event(kind, number, start - self.began, perf_counter() - start, size=size))

    def note_commands(self) -> None:
        """A launch's phases and slices make one event. The end of the last ties the two clocks together."""
        if not (self.commands and self.connection.keeps_time):
            return
        ended, last = self.ended - self.began, self.commands[-1][1].profile.end
        firsts, lasts, self.commands = dict(reversed(self.commands)), dict(self.commands), []
        for number, command in lasts.items():
            start, end = firsts[number].profile.start, command.profile.end
            self.events.append(Event("kernel", number, ended - (last - start) * 1e-9, (end - start) * 1e-9))
