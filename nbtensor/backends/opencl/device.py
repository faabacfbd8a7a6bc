"""One OpenCL device: building its programs, and finding them again on disk."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

import pyopencl as cl

from nbtensor.backends import disk
from nbtensor.backends.caching import CachingDevice
from nbtensor.backends.device import CannotRun, Executable, Properties
from nbtensor.backends.opencl.executable import Connection, OpenclBinary, OpenclExecutable, buffer_sizes
from nbtensor.backends.opencl.limits import Limits
from nbtensor.codegen.program import Options, Program
from nbtensor.codegen.render.opencl import render
from nbtensor.ir import UOp
from nbtensor.schedule.plan import Plan

_FIRST_PROCESS = os.getpid()


def drivers_devices() -> list[cl.Device]:
    """The devices of every installed driver that can compile a kernel."""
    found = []
    with suppress(cl.Error):  # which is how OpenCL says that there is no driver, or that one has no device
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += [device for device in platform.get_devices() if device.available and device.compiler_available]
    return found


class OpenclDevice(CachingDevice[OpenclBinary]):
    def __init__(self, name: str, device: cl.Device, limits: Limits) -> None:
        super().__init__(name, limits.target)
        self.limits, self._device = limits, device
        self._flags = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * limits.rounds_division]

    @property
    def properties(self) -> Properties:
        device, limits = self._device, self.limits
        kind = "GPU" if device.type & cl.device_type.GPU else "CPU" if device.type & cl.device_type.CPU else "other"
        driver = f"{device.platform.name} {device.driver_version}"
        return Properties(kind, device.name.strip(), driver, limits.cores, limits.memory_bytes, limits.has_float64)

    @cached_property
    def _connection(self) -> Connection:
        context = cl.Context([self._device])
        queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        return Connection(self.name, self.limits, context, queue, threading.Lock())

    def prepare(self, graph: UOp, options: Options) -> tuple[Executable, int]:
        if os.getpid() != _FIRST_PROCESS:
            self._refuse(["cannot be used in a forked process, where its driver would hang"])
        return super().prepare(graph, options)

    def compile(self, program: Program, options: Options) -> tuple[OpenclBinary, bool]:
        self._refuse(self.limits.objections_to(program, exact=not options.fastmath))
        source, device, context = render(program), self._device, self._connection.context
        key = disk.key_of(device.platform.version, device.name, device.driver_version, *self._flags, source.text)
        if (saved := disk.load(key)) is not None:
            with suppress(cl.Error):
                return OpenclBinary(program, source, self._built(cl.Program(context, [device], [saved]))), False
        built = self._built(cl.Program(context, source.text))
        disk.save(key, built.get_info(cl.program_info.BINARIES)[0])
        return OpenclBinary(program, source, built), True

    def _built(self, program: cl.Program) -> cl.Program:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):  # some drivers always log
            return program.build(self._flags, cache_dir=False)

    def link(self, plan: Plan, binaries: Sequence[OpenclBinary]) -> OpenclExecutable:
        self._refuse(self.limits.objections_to_holding(list(buffer_sizes(plan, binaries).values())))
        return OpenclExecutable(plan, binaries, self._connection)

    def _refuse(self, objections: Iterable[str]) -> None:
        for objection in objections:
            raise CannotRun(f"{self.name} {objection}")
