"""One OpenCL device: building its programs, and finding them again on disk."""

from __future__ import annotations

import shutil
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from nbtensor.backends import disk
from nbtensor.backends.caching import MOST_BINARIES, CachingDevice, Recent
from nbtensor.backends.device import CannotRun, Executable, Properties
from nbtensor.backends.opencl.binary import OpenclBinary, code_of, declare_numbers
from nbtensor.backends.opencl.connection import Connection, is_forked, refuse_a_fork
from nbtensor.backends.opencl.executable import OpenclExecutable, buffer_sizes
from nbtensor.backends.opencl.limits import Limits
from nbtensor.backends.opencl.residence import OpenclResidence
from nbtensor.codegen.program import Options, Program
from nbtensor.codegen.render.opencl import render
from nbtensor.ir import UOp
from nbtensor.schedule.plan import Plan

_SMALLEST_KERNEL = "__kernel void phase0(void) {}"

Item = TypeVar("Item")


def drivers_devices() -> list[cl.Device]:
    """The devices of every installed driver that has a compiler."""
    found = (device for platform in _listed(cl.get_platforms) for device in _listed(platform.get_devices))
    return [device for device in found if device.available and device.compiler_available]


def is_rusticl_idle() -> bool:
    return any(each.name == "rusticl" and not _listed(each.get_devices) for each in _listed(cl.get_platforms))


def _listed(ask: Callable[[], Sequence[Item]]) -> Sequence[Item]:
    try:
        return ask()
    except cl.Error:  # which is how OpenCL says that there is no driver, or that one has no device
        return []


class OpenclDevice(CachingDevice[OpenclBinary]):
    def __init__(self, name: str, device: cl.Device, limits: Limits) -> None:
        super().__init__(name, limits.target)
        self.limits, self._device = limits, device
        self._by_text: Recent[list[cl.Kernel]] = Recent(MOST_BINARIES)  # which is the same for most lengths
        self._flags = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * limits.rounds_division]
        self._identity = device.platform.version, device.name, device.driver_version, *self._flags
        kind = (
            "GPU" if device.type & cl.device_type.GPU else "CPU" if device.type & cl.device_type.CPU else "accelerator"
        )
        driver = f"{device.platform.name} {device.driver_version}"
        self._properties = Properties(
            kind, device.name.strip(), driver, limits.cores, limits.memory_bytes, limits.has_float64
        )

    @property
    def properties(self) -> Properties:
        return self._properties

    @cached_property
    def defect(self) -> str | None:
        """Why it cannot be used at all. Drivers list devices that they cannot build for, such as a newer processor."""
        if "PoCL 3.0" in self._device.platform.version and not shutil.which("ld"):
            return "its driver would end the process for want of a linker (install binutils)"
        try:
            if disk.load(disk.key_of(*self._identity, _SMALLEST_KERNEL)) is None:
                self._build(_SMALLEST_KERNEL, 1)
        except CannotRun as failure:
            return f"its driver {failure}"
        return None

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self._device)

    def residence(self) -> OpenclResidence | None:
        return None if is_forked() else OpenclResidence(lambda: self._connection, self.link)

    def prepare(self, graph: UOp, options: Options) -> tuple[Executable, int]:
        refuse_a_fork(self.name)
        return super().prepare(graph, options)

    def compile(self, program: Program, options: Options) -> tuple[OpenclBinary, bool]:
        self._refuse(self.limits.objections_to(program, exact=not options.fastmath))
        source = render(program)

        def build() -> tuple[list[cl.Kernel], bool]:
            kernels, is_new = self._build(source.text, len(program.phases))
            declare_numbers(kernels, program)
            return kernels, is_new

        try:
            kernels, is_new = self._by_text.built(source.text, build)
        except CannotRun as failure:
            raise CannotRun(f"{self.name} {failure}") from failure.__cause__
        for phase, kernel in zip(program.phases, kernels, strict=True):
            most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
            if most < phase.group_size:
                self._refuse([f"has registers for only {most} of this kernel's {phase.group_size} work-items"])
        return OpenclBinary(program, source, self.target, kernels), is_new

    def _build(self, text: str, phases: int) -> tuple[list[cl.Kernel], bool]:
        """The kernels, and whether they were built for the first time."""
        key = disk.key_of(*self._identity, text)
        try:
            context = self._connection.context
            if saved := disk.load(key):
                with suppress(cl.Error):
                    return self._kernels_of(cl.Program(context, [self._device], [saved]), phases), False
            kernels = self._kernels_of(built := cl.Program(context, text), phases)
        except cl.Error as error:
            lines = str(error).splitlines()
            complaint = next((line for line in lines if "error" in line), lines[0])
            raise CannotRun(f"cannot build a kernel ({complaint.strip()})") from error
        # A driver with a disk cache of its own would compile again to hand over a binary, so its entry is left empty.
        disk.save(key, b"" if has_src_build_cache(self._device) else code_of(built))
        return kernels, saved != b""

    def _kernels_of(self, program: cl.Program, phases: int) -> list[cl.Kernel]:
        """Apple's driver finishes compiling, and so may fail, only when it is asked for a kernel."""
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):  # some drivers always log
            program.build(self._flags, cache_dir=False)  # type: ignore[arg-type]
        return [cl.Kernel(program, f"phase{number}") for number in range(phases)]

    def link(self, plan: Plan, binaries: Sequence[OpenclBinary]) -> OpenclExecutable:
        self._refuse(self.limits.objections_to_holding(list(buffer_sizes(plan, binaries).values())))
        return OpenclExecutable(plan, binaries, self.name, self.limits, self._connection)

    def _refuse(self, objections: Iterable[str]) -> None:
        for objection in objections:
            raise CannotRun(f"{self.name} {objection}")
