"""The device itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import psutil

from nbtensor.backends.caching import MOST_BINARIES, CachingDevice, Recent
from nbtensor.backends.cpu.executable import CpuBinary, CpuExecutable, CpuResidence
from nbtensor.backends.cpu.library import Library
from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.backends.cpu.machine import Machine
from nbtensor.backends.device import Properties
from nbtensor.codegen.program import Options, Program, Source
from nbtensor.codegen.render.llvm import render
from nbtensor.ir import UOp
from nbtensor.schedule.plan import Plan


class CpuDevice(CachingDevice[CpuBinary]):
    """This machine's processor, or the same with some of its features switched off."""

    def __init__(self, name: str, machine: Machine) -> None:
        super().__init__(name, machine.target)
        self.machine = machine
        self._by_instructions: Recent[CpuBinary] = Recent(MOST_BINARIES)

    @property
    def properties(self) -> Properties:
        model = f"{self.machine.cpu}, {8 * self.target.vector_bytes}-bit vectors"
        memory = psutil.virtual_memory().total
        return Properties("CPU", model, "LLVM", thread_limit(), memory, has_float64=True)

    def residence(self) -> CpuResidence:
        return CpuResidence()

    def compile(self, program: Program, options: Options) -> tuple[CpuBinary, bool]:
        """Programs that differ only in their lengths share their machine code."""
        instructions = UOp.sink(*(phase.instructions for phase in program.phases))
        binary, is_new = self._by_instructions.built(instructions, lambda: self.load(program, render(program)))
        return replace(binary, program=program), is_new

    def load(self, program: Program, source: Source) -> tuple[CpuBinary, bool]:
        functions = [f"phase{number}" for number in range(len(program.phases))]
        library = Library([source.text], self.machine, functions, aside=thread_limit() > 1)
        return CpuBinary(program, source, self.machine, library), library.is_new

    def link(self, plan: Plan, binaries: Sequence[CpuBinary]) -> CpuExecutable:
        return CpuExecutable(plan, binaries)
