"""A built program, and where each argument of its kernels comes from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyopencl as cl

from nbtensor.codegen.program import Phase, Program, Source, Target
from nbtensor.codegen.render.opencl import only_read, parameters
from nbtensor.ir import Ops
from nbtensor.ir.args import LENGTH
from nbtensor.schedule.plan import Launch


class OpenclBinary:
    def __init__(self, program: Program, source: Source, target: Target, kernels: Sequence[cl.Kernel]) -> None:
        self.program, self.source, self.target, self.kernels = program, source, target, kernels
        self.parameters = [parameters(phase) for phase in program.phases]
        self.only_read = only_read(program)

    @property
    def code(self) -> bytes:
        return code_of(cast(cl.Program, self.kernels[0].program))


def code_of(built: cl.Program) -> bytes:
    return bytes(cast(list[bytes], built.get_info(cl.program_info.BINARIES))[0])


def declare_numbers(kernels: Sequence[cl.Kernel], program: Program) -> None:
    """Says which arguments are plain bytes. PyOpenCL takes 20 µs to find that out, for each of them in each launch."""
    windows = only_read(program)
    for kernel, phase in zip(kernels, program.phases, strict=True):
        types: list[Any] = []
        for node in parameters(phase):
            types += [np.void] if node.op is Ops.DEFINE_VAR else [None, np.void] if node.arg in windows else [None]
        kernel.set_scalar_arg_dtypes(types)


class Call:
    """One phase of one launch. Its arguments are known, but for the gaps that each run fills."""

    def __init__(self, launch: Launch, binary: OpenclBinary, number: int, first_partial: int) -> None:
        self.phase: Phase = binary.program.phases[number]
        self.kernel = binary.kernels[number]
        self._known: list[Any] = []
        self._buffers: list[tuple[int, int]] = []  # the position of a gap, and the slot that fills it
        self._offsets: list[tuple[int, int]] = []
        self._scalars: list[tuple[int, int, Callable[[Any], Any]]] = []
        slots = [*launch.buffers, *range(first_partial, first_partial + len(binary.program.partials))]
        for node in binary.parameters[number]:
            position = len(self._known)
            if node.tag == LENGTH:
                self._known.append(np.int32(binary.program.lengths[node.slot]))
            elif node.op is Ops.DEFINE_GLOBAL:
                self._buffers.append((position, slots[node.arg]))
                self._known.append(None)
                if node.arg in binary.only_read:
                    self._offsets.append((position + 1, slots[node.arg]))
                    self._known.append(np.int64(0))
            elif node.slot < len(launch.scalars):
                self._scalars.append((position, launch.scalars[node.slot], node.dtype.numpy.type))
                self._known.append(None)
            else:
                self._known.append(node.dtype.numpy.type(launch.constants[node.slot - len(launch.scalars)]))

    def arguments(
        self, buffers: Mapping[int, cl.Buffer], offsets: Mapping[int, int], scalars: Sequence[Any]
    ) -> list[Any]:
        arguments = self._known.copy()
        for position, slot in self._buffers:
            arguments[position] = buffers[slot]
        for position, slot in self._offsets if offsets else ():
            arguments[position] = np.int64(offsets.get(slot, 0))
        for position, slot, convert in self._scalars:
            arguments[position] = convert(scalars[slot])
        return arguments
