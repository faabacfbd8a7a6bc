"""The Python side of the thread pool in pool.ll: its workers, and the tables that it reads."""

from __future__ import annotations

import ctypes
import math
from array import array
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import chain
from string import Template
from typing import NamedTuple

from nbtensor import system
from nbtensor.backends import arena
from nbtensor.backends.caching import compiling
from nbtensor.backends.cpu.library import Library
from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.backends.cpu.machine import Machine
from nbtensor.codegen.program import Target

MOST_THREADS = 256
SPIN_NANOSECONDS = 300_000  # long enough to span the Python between two flushes of a loop
EAGER_NANOSECONDS = 10_000  # and the native code between two tasks of a compiled loop
CYCLES_FOR_A_THREAD = 30_000  # less work than this is done before another thread could join in
CYCLES_IN_A_CHUNK = 10_000  # cheap tasks are claimed several at a time
MOST_CHUNKS = 1 << 30

# The first words of a frame.
CANCELLED, FLAGS, ZERO, FIRST_ARRAY = range(4)

Words = ctypes.Array[ctypes.c_int64]


class Wave(NamedTuple):
    """One phase of one launch. Each argument is a word of the frame, and a number to add to it."""

    function: int
    tasks: int
    task_cost: float
    buffers: Sequence[tuple[int, int]]
    scalars: Sequence[tuple[int, int]]

    @property
    def useful_threads(self) -> int:
        return max(1, int(min(self.tasks, self.tasks * self.task_cost / CYCLES_FOR_A_THREAD, MOST_THREADS)))

    def words(self) -> list[int]:
        grain = math.ceil(max(CYCLES_IN_A_CHUNK / max(self.task_cost, 1), self.tasks / MOST_CHUNKS))
        arguments = [*self.buffers, *self.scalars]
        head = [self.function, self.tasks, grain, self.useful_threads, len(self.buffers), len(arguments)]
        return [*head, *chain(*arguments)]


def job_table(waves: Sequence[Wave], arrays: int, first_time: int, watched_flags: int) -> Words:
    return table([arrays, first_time, len(waves), watched_flags, *chain(*map(Wave.words, waves))])


def table(words: Sequence[int]) -> Words:
    return (ctypes.c_int64 * len(words)).from_buffer_copy(array("q", words))


@cache
def pool_library() -> Library:
    """Asking early has it compiled on another thread, before any kernel waits for it."""
    text = Template(files("nbtensor.backends.cpu").joinpath("pool.ll").read_text()).substitute(
        MOST_THREADS=MOST_THREADS,
        SPIN_NANOSECONDS=SPIN_NANOSECONDS,
        EAGER_NANOSECONDS=EAGER_NANOSECONDS,
        CLOCK_AND_YIELD=system.CLOCK_AND_YIELD,
        DATA_OFFSET=object.__basicsize__,  # in NumPy's C interface, an array's first field is its address
    )
    return Library([text], Machine.host(), ["run", "hire", "spread", "run_tile"], aside=True)


class Pool:
    """The workers of this process. They are started when a job first has use for them."""

    def __init__(self) -> None:
        library = pool_library()
        library.keep_for_good()
        run, hire, self.spread, self.run_tile = library.addresses
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(run)
        self._hire = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)(hire)
        self._threads = 1

    def staffed(self, useful: int) -> int:
        """How many threads a job gets, the caller included."""
        wanted = min(useful, thread_limit())
        if wanted > self._threads:
            with compiling:
                while wanted > self._threads:
                    self._threads += 1  # first, so that an interrupt cannot make two workers share a seat
                    if not self._hire(self._threads - 1, _scratch_for_good()):
                        break  # the others take the share of an empty seat
        return wanted


def _scratch_for_good() -> int:
    """The address of a worker's own memory, which must outlive Python's objects as the worker does."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawMalloc", ctypes.pythonapi))
    if not (address := allocate(Target.local_bytes + arena.ALIGNMENT)):
        raise MemoryError("there is no memory for another thread")
    return arena.aligned(address)


@cache
def pool() -> Pool:
    return Pool()


# A child has none of its parent's threads.
system.around_fork(after_in_child=pool.cache_clear)
system.around_fork(after_in_child=pool_library.cache_clear)
