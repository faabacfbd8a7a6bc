"""A plan as one native job: where each kernel finds its arguments, and how the job is started and timed."""

from __future__ import annotations

import copy
import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbtensor.backends import arena
from nbtensor.backends.cpu.compiler import assembly
from nbtensor.backends.cpu.library import Library
from nbtensor.backends.cpu.machine import Machine
from nbtensor.backends.cpu.pool import CANCELLED, FIRST_ARRAY, FLAGS, ZERO, Wave, Words, job_table, pool
from nbtensor.backends.cpu.recycling import recycled_if_large
from nbtensor.backends.cpu.tiling import Memory, Tiling, is_worth_tiling, work_of
from nbtensor.backends.device import FAULT, Event, Executable, Remark
from nbtensor.backends.interrupts import run_interruptibly
from nbtensor.codegen.program import Program, Source, Target
from nbtensor.ir import Ops
from nbtensor.schedule.plan import Plan
from nbtensor.system import FAULT_FLAGS

# Python hears no interrupt while its own thread runs a job, so one that may take longer than this gets another.
MOST_CYCLES_UNINTERRUPTED = 400_000_000

_SCALAR_FORMATS = {
    "b1": "?7x",
    "i1": "b7x",
    "i2": "h6x",
    "i4": "i4x",
    "i8": "q",
    "u1": "B7x",
    "u2": "H6x",
    "u4": "I4x",
    "u8": "Q",
    "f2": "e6x",
    "f4": "f4x",
    "f8": "d",
}


@dataclass(frozen=True, eq=False)
class CpuBinary:
    program: Program
    source: Source
    machine: Machine
    library: Library

    @property
    def target(self) -> Target:
        return self.machine.target

    @property
    def code(self) -> bytes:
        return self.library.modules[0].code

    def assembly(self) -> str:
        return assembly(self.source.text, self.machine)


class CpuExecutable:
    """A run's frame holds the graph's arrays, the arena, the scalars, and the time at which each wave began.

    The arena holds the caller's scratch memory, then the temporaries, then the partials of the launch under way.
    """

    remarks: Sequence[Remark] = ()
    _wave_ends: Sequence[int] = ()  # in the job's words
    _tiling: Tiling | None = None

    def __init__(self, plan: Plan, binaries: Sequence[CpuBinary]) -> None:
        self.plan, self.binaries = plan, binaries
        nodes = plan.graph.toposort()
        variables = {node.slot: node.dtype for node in nodes if node.op is Ops.DEFINE_VAR}
        self._graph_bytes = sum(node.size * node.dtype.itemsize for node in nodes if node.op is Ops.BUFFER)
        self._variables = sorted(variables)
        formats = (_SCALAR_FORMATS[f"{variables[slot].kind}{variables[slot].itemsize}"] for slot in self._variables)
        self._packer = struct.Struct(f"={plan.slots + 1}Q{''.join(formats)}")
        self._by_tasks: dict[tuple[int, ...], CpuExecutable] = {}
        self._lay_out()

    def with_lengths(self, lengths: Mapping[int, int]) -> CpuExecutable:
        """For a plan of one kernel. Near lengths have the same tasks, so that only a few words of the job differ."""
        (binary,) = self.binaries
        assert binary.program.sizing is not None
        counts, sizes = binary.program.sizing.counts_at(lengths)
        if (near := self._by_tasks.get(key := (*[tasks for tasks, _ in counts], *sizes))) is None:
            phases, partials = binary.program.sizing.sizes_at(lengths)
            near = self._by_tasks[key] = copy.copy(self)
            near.binaries = [replace(binary, program=replace(binary.program, phases=phases, partials=partials))]
            words = [len(wave.words()) for wave in near._lay_out()]
            near._wave_ends = [*accumulate(words, initial=len(near._job) - sum(words))][1:]
        other = object.__new__(CpuExecutable)
        vars(other).update(vars(near), _job=(job := type(near._job).from_buffer_copy(near._job)))
        for end in near._wave_ends:  # the lengths are a wave's last arguments
            job[end - 2 * len(lengths) + 1 : end : 2] = [*lengths.values()]
        return other

    def _lay_out(self) -> list[Wave]:
        plan, phases = self.plan, [phase for binary in self.binaries for phase in binary.program.phases]
        waves, partials_start, self._arena_bytes = self._waves()
        self._first_time = first_time = FIRST_ARRAY + self._packer.size // 8
        self._spans = [*pairwise(accumulate((len(binary.program.phases) for binary in self.binaries), initial=0))]
        self._is_long = sum(wave.tasks * wave.task_cost for wave in waves) > MOST_CYCLES_UNINTERRUPTED
        size = self._graph_bytes + self._arena_bytes
        if len(self.binaries) > 1 and is_worth_tiling(size, cache := self.binaries[0].target.cache_bytes):
            memories = ([_memory(*place, partials_start) for place in wave.buffers] for wave in waves)
            self._tiling = Tiling(waves, [*map(work_of, waves, phases, memories)], size, cache, first_time)
            waves = self._tiling.waves
        self._frame_type = ctypes.c_int64 * (self._tiling.words if self._tiling else first_time + len(waves) + 1)
        self._job = job_table(waves, plan.slots + 1, first_time, sum(FAULT_FLAGS))
        self._useful_threads = max((wave.useful_threads for wave in waves), default=1)
        return waves

    def _waves(self) -> tuple[list[Wave], int, int]:
        """Also where in the arena the partials start, and its size."""
        plan, arena_word = self.plan, FIRST_ARRAY + self.plan.slots
        scratch = max((phase.scratch_bytes for binary in self.binaries for phase in binary.program.phases), default=0)
        *temporaries, partials_start = _offsets(plan.temporaries, arena.aligned(scratch))
        places = [(FIRST_ARRAY + slot, 0) for slot in range(plan.slots)] + [(arena_word, at) for at in temporaries]
        scalar_words = {slot: word for word, slot in enumerate(self._variables, arena_word + 1)}
        waves, arena_bytes = [], partials_start
        for launch, binary in zip(plan.launches, self.binaries, strict=True):
            *partials, end = _offsets(binary.program.partials, partials_start)
            arena_bytes = max(arena_bytes, end)
            buffers = [places[slot] for slot in launch.buffers] + [(arena_word, at) for at in partials]
            scalars = [(scalar_words[slot], 0) for slot in launch.scalars] + [(ZERO, n) for n in launch.constants]
            if lengths := binary.program.lengths:
                scalars[min(lengths) :] = ((ZERO, length) for length in lengths.values())
            for phase, function in zip(binary.program.phases, binary.library.addresses, strict=True):
                waves.append(Wave(function, phase.tasks, phase.task_cost, buffers, scalars))
        return waves, partials_start, arena_bytes

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> Sequence[Event]:
        return self._events(self._finished(arrays, scalars))

    def raises_a_flag(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> bool:
        """Runs it, for a caller that wants no times."""
        return bool(self._finished(arrays, scalars)[FLAGS])

    def _finished(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> Words:
        frame = self._frame_type()
        if self._is_long:
            held = tuple(arrays)
            run_interruptibly(lambda: self._execute(frame, held, scalars), lambda: frame.__setitem__(CANCELLED, 1))
        else:
            self._execute(frame, arrays, scalars)
        return frame

    def _events(self, frame: Words) -> Sequence[Event]:
        times = self._tiling.times(frame) if self._tiling else frame[self._first_time :]
        events = [
            Event("kernel", number, (times[first] - times[0]) * 1e-9, (times[last] - times[first]) * 1e-9)
            for number, (first, last) in enumerate(self._spans)
        ]
        if frame[FLAGS]:
            events.append(FAULT._replace(number=_flags(frame)))
        return events

    def _execute(self, frame: Words, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> None:
        workers = pool()
        threads = workers.staffed(self._useful_threads) if self._useful_threads > 1 else 1
        memory = arena.borrow(self._arena_bytes)
        objects, values = map(id, arrays[: self.plan.slots]), map(scalars.__getitem__, self._variables)
        self._packer.pack_into(frame, 8 * FIRST_ARRAY, *objects, id(memory), *values)
        workers.run(self._job, frame, threads)
        arena.give_back(memory)


class CpuRunner:
    """It keeps its frame and its threads. The job runs on the caller's thread, so it must be short."""

    def __init__(self, executable: CpuExecutable, residence: CpuResidence) -> None:
        self._executable, self._residence, self._frame = executable, residence, executable._frame_type()
        self._threads = pool().staffed(executable._useful_threads)
        self._run, self._pack, self._job = pool().run, executable._packer.pack_into, executable._job
        residence.reserve(executable._arena_bytes)

    def launch(self, held: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> int:
        frame = self._frame
        frame[FLAGS] = 0
        self._pack(frame, 8 * FIRST_ARRAY, *map(id, held), id(self._residence.arena), *scalars)
        self._run(self._job, frame, self._threads)
        return frame[FLAGS] and _flags(frame)

    def events(self) -> Sequence[Event]:
        return self._executable._events(self._frame)


class CpuResidence:
    """Kernels reach an array where it lies."""

    has_flags, launch_cost = True, 8_000
    arena: NDArray[np.uint8] = np.empty(0, np.uint8)  # its runners share one

    def __init__(self) -> None:
        self.link: Callable[[Plan, Any], Executable] = CpuExecutable

    def reserve(self, size: int) -> None:
        if size > self.arena.size:
            self.arena = self.empty(size, np.dtype(np.uint8))

    def empty(self, size: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        padded = size * dtype.itemsize + arena.ALIGNMENT
        memory: NDArray[Any] = recycled_if_large(padded, np.empty, padded, np.uint8)
        return memory[-memory.ctypes.data % arena.ALIGNMENT :][: size * dtype.itemsize].view(dtype)

    def hold(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    contents = hold

    def runner(self, executable: Executable) -> CpuRunner:
        assert isinstance(executable, CpuExecutable)
        return CpuRunner(executable, self)


def _flags(frame: Words) -> int:
    return sum(1 << bit for bit, flag in enumerate(FAULT_FLAGS) if frame[FLAGS] & flag)


def _memory(word: int, offset: int, partials_start: int) -> Memory:
    """Each launch lays its partials out in its own way, so they count as one memory."""
    return (word, min(offset, partials_start)), max(offset - partials_start, 0)


def _offsets(sizes: Sequence[int], start: int) -> list[int]:
    """Where each of some buffers begins when they are laid end to end, and where the last one ends."""
    return list(accumulate(map(arena.aligned, sizes), initial=start))
