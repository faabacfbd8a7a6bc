"""A plan on an OpenCL device: inputs go up once, temporaries stay there, and results come down at the end."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np
import pyopencl as cl
from humanize import naturalsize
from numpy.typing import NDArray

from nbtensor.backends import arena
from nbtensor.backends.device import CannotRun, Event, Remark
from nbtensor.backends.interrupts import run_interruptibly
from nbtensor.backends.opencl.limits import Limits
from nbtensor.codegen.program import Phase, Program, Source, Target
from nbtensor.codegen.render.opencl import MOST_CYCLES_IN_ONE_GO, parameters, runs_in_slices
from nbtensor.ir import Ops
from nbtensor.schedule.plan import Launch, Plan

_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)
_FLAGS = cl.mem_flags
_FIRST_PROCESS = os.getpid()


def refuse_a_fork(name: str) -> None:
    if os.getpid() != _FIRST_PROCESS:
        raise CannotRun(f"{name} cannot be used in a forked process, where its driver would hang")


class Connection(NamedTuple):
    """An open device. Kernels remember their arguments, so the lock is held from setting them until the launch."""

    name: str
    limits: Limits
    context: cl.Context
    queue: cl.CommandQueue
    lock: threading.Lock


class OpenclBinary:
    def __init__(self, program: Program, source: Source, target: Target, built: cl.Program) -> None:
        self.program, self.source, self.target = program, source, target
        self.kernels = [cl.Kernel(built, f"phase{number}") for number in range(len(program.phases))]
        self.parameters = [parameters(phase) for phase in program.phases]
        self._built = built

    @property
    def code(self) -> bytes:
        return code_of(self._built)


def code_of(built: cl.Program) -> bytes:
    return bytes(cast(list[bytes], built.get_info(cl.program_info.BINARIES))[0])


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

    def __init__(self, plan: Plan, binaries: Sequence[OpenclBinary], connection: Connection) -> None:
        self.plan, self.binaries, self.connection = plan, binaries, connection
        self.sizes = buffer_sizes(plan, binaries)
        self.inputs: set[int] = set()  # the slots whose old contents are needed
        self.results: set[int] = set()
        for launch in plan.launches:
            self.inputs |= launch.reads - self.results
            self.results |= {slot for slot in launch.writes if slot < plan.slots}
        cycles = sum(phase.tasks * phase.task_cost for binary in binaries for phase in binary.program.phases)
        self.is_long = cycles > MOST_CYCLES_IN_ONE_GO / 4

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> Sequence[Event]:
        refuse_a_fork(self.connection.name)
        run = _Run(self, tuple(arrays), scalars)
        if self.is_long:
            run_interruptibly(run.perform, run.cancelled.set)
        else:
            run.perform()
        return run.events()


class _Run:
    def __init__(self, executable: OpenclExecutable, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> None:
        self.executable, self.arrays, self.scalars = executable, arrays, scalars
        self.name, self.limits, self.context, self.queue, self.lock = executable.connection
        self.buffers: dict[int, cl.Buffer] = {}
        self.shared: set[int] = set()  # the user's arrays that kernels reach where they lie
        self.commands: list[tuple[str, int, cl.Event]] = []
        self.cancelled = threading.Event()
        self.has_changed_an_input = False

    def perform(self) -> None:
        try:
            memory = self._place_temporaries()
            self._place_arrays()
            for number in range(len(self.executable.binaries)):
                self._launch(number)
            self.queue.finish()  # some drivers find out only now that they have no room
            if not self.cancelled.is_set():
                self._fetch_results()
            if memory is not None:
                arena.give_back(memory)
        except cl.Error as error:
            if error.code not in _OUT_OF_MEMORY or self.has_changed_an_input:
                raise
            needed = sum(self.executable.sizes.values())
            raise CannotRun(f"{self.name} ran out of memory ({naturalsize(needed)} are needed)") from error
        finally:
            self.queue.finish()  # nothing may be freed under a running kernel
            for buffer in self.buffers.values():
                buffer.release()

    def _place_temporaries(self) -> NDArray[np.uint8] | None:
        sizes = {slot: size for slot, size in self.executable.sizes.items() if slot >= self.executable.plan.slots}
        if not (sizes and self.limits.is_cpu):
            self.buffers |= {slot: cl.Buffer(self.context, _FLAGS.READ_WRITE, size) for slot, size in sizes.items()}
            return None
        starts = list(accumulate(map(arena.aligned, sizes.values()), initial=0))
        memory = arena.borrow(starts[-1])
        for (slot, size), start in zip(sizes.items(), starts, strict=False):
            self.buffers[slot] = cl.Buffer(self.context, _FLAGS.USE_HOST_PTR, hostbuf=memory[start : start + size])
        return memory

    def _place_arrays(self) -> None:
        executable = self.executable
        for slot in sorted(slot for slot in executable.sizes if slot < executable.plan.slots):
            array, access = self.arrays[slot], _FLAGS.READ_WRITE if slot in executable.results else _FLAGS.READ_ONLY
            if self.limits.shares_memory and array.flags.aligned:
                self.buffers[slot] = cl.Buffer(self.context, access | _FLAGS.USE_HOST_PTR, hostbuf=array)
                self.shared.add(slot)
                continue
            self.buffers[slot] = buffer = cl.Buffer(self.context, access, array.nbytes)
            if slot in executable.inputs:
                self.commands.append(("upload", slot, cl.enqueue_copy(self.queue, buffer, _bytes_of(array))))

    def _launch(self, number: int) -> None:
        plan, binary = self.executable.plan, self.executable.binaries[number]
        launch = plan.launches[number]
        first_partial = plan.slots + len(plan.temporaries)
        slots = [*launch.buffers, *range(first_partial, first_partial + len(binary.program.partials))]
        values = [*(self.scalars[slot] for slot in launch.scalars), *launch.constants]
        for phase, kernel, nodes in zip(binary.program.phases, binary.kernels, binary.parameters, strict=True):
            arguments = [
                self.buffers[slots[node.arg]]
                if node.op is Ops.DEFINE_GLOBAL
                else node.dtype.numpy.type(values[node.slot])
                for node in nodes
            ]
            self._enqueue(number, launch, phase, kernel, arguments)

    def _enqueue(self, number: int, launch: Launch, phase: Phase, kernel: cl.Kernel, arguments: list[Any]) -> None:
        group, cores, at_once = phase.group_size, self.limits.cores, phase.tasks
        if runs_in_slices(phase):
            at_once = cores * max(int(MOST_CYCLES_IN_ONE_GO / phase.task_cost), 1 if self.limits.is_cpu else 16)
        for first in range(0, phase.tasks, at_once):
            if self.cancelled.is_set():
                return
            items, offset = min(at_once, phase.tasks - first) * group, (first * group,) if first else None
            with self.lock:
                kernel.set_args(*arguments)
                event = cl.enqueue_nd_range_kernel(self.queue, kernel, (items,), (group,), offset)
            self.has_changed_an_input |= not launch.writes.isdisjoint(self.shared & self.executable.inputs)
            if self.executable.is_long and self.commands:  # stays one command ahead, so that it can stop soon
                self.commands[-1][2].wait()
            self.commands.append(("kernel", number, event))

    def _fetch_results(self) -> None:
        for slot in sorted(self.executable.results):
            array, buffer = self.arrays[slot], self.buffers[slot]
            if slot in self.shared:  # mapping copies nothing, but it is what makes the driver's writes ours to see
                mapping: Any = cl.enqueue_map_buffer(
                    self.queue, buffer, cl.map_flags.READ, 0, (array.size,), array.dtype
                )
                mapping[0].base.release(self.queue)
            else:
                self.commands.append(("download", slot, cl.enqueue_copy(self.queue, _bytes_of(array), buffer)))
            self.has_changed_an_input |= slot in self.executable.inputs

    def events(self) -> list[Event]:
        """A launch's phases and slices make one event."""
        spans: dict[tuple[str, int], tuple[int, int]] = {}
        for kind, number, event in self.commands:
            start = spans[kind, number][0] if (kind, number) in spans else event.profile.start
            spans[kind, number] = start, event.profile.end
        origin = min((start for start, _ in spans.values()), default=0)
        events = [Event(*key, (start - origin) * 1e-9, (end - start) * 1e-9) for key, (start, end) in spans.items()]
        return [
            each if each.kind == "kernel" else each._replace(size=self.arrays[each.number].nbytes) for each in events
        ]


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
