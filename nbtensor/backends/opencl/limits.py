"""What one OpenCL device can do: the target that schedules are chosen for, and the work that it must turn down."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyopencl as cl
from humanize import naturalsize

from nbtensor.codegen.program import Program, Target
from nbtensor.codegen.render.opencl import argument_count
from nbtensor.ir import Ops

LAUNCH_CYCLES = 100_000  # for a CPU driver to wake its threads, and for them to report back
_MOVES = (Ops.LOAD, Ops.CONST, Ops.DEFINE_VAR, Ops.WHERE, Ops.BITCAST, Ops.VECTORIZE, Ops.GEP)


@dataclass(frozen=True)
class Limits:
    is_cpu: bool
    shares_memory: bool
    cores: int
    vector_bytes: int
    group_size: int
    local_bytes: int
    buffer_bytes: int
    memory_bytes: int
    parameter_bytes: int
    has_float64: bool
    has_fma: bool
    keeps_subnormals: bool
    rounds_division: bool

    @staticmethod
    def of(device: cl.Device) -> Limits:
        is_cpu, floats = bool(device.type & cl.device_type.CPU), device.single_fp_config
        return Limits(
            is_cpu=is_cpu,
            shares_memory=is_cpu or bool(device.host_unified_memory),
            cores=device.max_compute_units,
            vector_bytes=max(4 * device.native_vector_width_float, 16),
            group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_bytes=device.local_mem_size,
            buffer_bytes=device.max_mem_alloc_size,
            memory_bytes=device.global_mem_size,
            parameter_bytes=device.max_parameter_size,
            has_float64="cl_khr_fp64" in device.extensions.split(),
            has_fma=bool(floats & cl.device_fp_config.FMA) or not is_cpu,  # `fma` is exact on all, if slow on a few
            keeps_subnormals=bool(floats & cl.device_fp_config.DENORM),
            rounds_division=bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        )

    @property
    def shared_unit(self) -> int | None:
        """Kernels reach the host's memory in multiples of so many bytes. A GPU's driver copies all but whole pages."""
        return None if not self.shares_memory else 1 if self.is_cpu else mmap.PAGESIZE

    @property
    def target(self) -> Target:
        has_avx512, divides_exactly = self.vector_bytes == 64, self.has_float64 and self.rounds_division
        return Target(
            self.vector_bytes if self.is_cpu else 0,
            registers=32 if has_avx512 else 16,
            any_width=False,
            has_fma=self.has_fma,
            has_c_library=False,
            keeps_flags=False,
            converted_bits=(64 if has_avx512 else 32) if self.is_cpu and divides_exactly else 0,
            group_size=self.group_size,
            local_bytes=self.local_bytes,
            launch_cycles=LAUNCH_CYCLES * self.is_cpu,
        )

    def objections_to(self, program: Program, *, exact: bool) -> Iterator[str]:
        """Each is the end of a sentence that starts with the device's name."""
        nodes = [node for phase in program.phases for node in phase.instructions.src]
        if not self.has_float64 and any(node.dtype.name == "float64" for node in nodes):
            yield "has no float64"
        if any(8 * argument_count(program, phase) > self.parameter_bytes for phase in program.phases):
            yield f"cannot pass so many arrays and numbers to one kernel (it has {self.parameter_bytes} bytes for them)"
        singles = {node.op for node in nodes if any(each.dtype.name == "float32" for each in (node, *node.src))}
        if exact and not self.keeps_subnormals and singles.difference(_MOVES, (Ops.STORE,)):
            yield "rounds tiny float32 values to zero, unlike NumPy (--fastmath accepts that)"
        if exact and not self.rounds_division and not singles.isdisjoint((Ops.FDIV, Ops.SQRT)):
            yield "does not round float32 division and square roots as NumPy does (--fastmath accepts that)"

    def objections_to_holding(self, sizes: Sequence[int]) -> Iterator[str]:
        if (largest := max(sizes, default=0)) > self.buffer_bytes:
            yield f"holds at most {naturalsize(self.buffer_bytes)} in one array ({naturalsize(largest)} are needed)"
        if sum(sizes) > self.memory_bytes:
            yield f"has only {naturalsize(self.memory_bytes)} of memory ({naturalsize(sum(sizes))} are needed)"
