"""Compiles a loop that is written with `writing.py`, and runs its tasks on the pool."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbtensor import system
from nbtensor.backends.cpu.library import Library
from nbtensor.backends.cpu.machine import Machine
from nbtensor.backends.cpu.pool import FIRST_ARRAY, FLAGS, ZERO, Wave, job_table, pool
from nbtensor.codegen.render.llvm_statements import render
from nbtensor.ir import UOp, dtypes
from nbtensor.ir import statements as tree
from nbtensor.routines.writing import WORD, Task, Vector, drafting, name, word

Array = NDArray[Any]

GRAIN = 1 << 15  # positions in a task, unless a loop asks for others

_Frame = ctypes.c_int64 * (FIRST_ARRAY + 3)  # with one array, and the times before and after one wave
_NO_SCRATCH = np.empty(0)
_INVALID, _, _OVERFLOW = system.FAULT_FLAGS


class Tasks(NamedTuple):
    """How the positions from 0 up to `size` are dealt out."""

    size: int
    grain: int = GRAIN
    cycles: float = 2  # for each position

    @property
    def number(self) -> int:
        return -(-self.size // self.grain)


class Native:
    """Decorates a function of a `Task` and some operands. Call it with `Tasks` in place of that.

    A C-contiguous array arrives as a `Vector`, an int or a float as a UOp, and a tuple as a tuple of those. None and
    the keywords arrive as they are, and so does what the operands' types are: each combination is compiled once.
    """

    compiling_seconds = running_seconds = 0.0  # of them all, so far

    def __init__(self, write: Callable[..., None]) -> None:
        self._write, self._library = write, cache(self._compiled)

    def __call__(self, tasks: Tasks, *operands: Any, **settings: Hashable) -> list[str]:
        """Gives the floating-point faults that the processor raised."""
        if not tasks.size:
            return []
        words = [tasks.size, tasks.grain]
        library = self._library(_form(operands, words), **settings)
        cost = min(tasks.grain, tasks.size) * tasks.cycles
        wave = Wave(library.addresses[0], tasks.number, cost, (), [(ZERO, each) for each in words])
        frame, workers = _Frame(), pool()
        frame[FIRST_ARRAY] = id(_NO_SCRATCH)
        threads = workers.staffed(wave.useful_threads) if tasks.number > 1 else 1
        began = perf_counter()
        workers.run(job_table([wave], 1, FIRST_ARRAY + 1, _INVALID | _OVERFLOW), frame, threads)
        Native.running_seconds += perf_counter() - began
        return [kind for kind, flag in (("overflow", _OVERFLOW), ("invalid value", _INVALID)) if frame[FLAGS] & flag]

    def _compiled(self, form: tuple[Any, ...], **settings: Hashable) -> Library:
        began = perf_counter()
        with drafting() as body:
            parameters = _, address, number = name(), name(), name()  # as the pool calls a kernel
            given = Vector.at(address, word(0), WORD)
            words = map(given.__getitem__, range(1 << 10))
            size, grain = next(words), next(words)
            task = Task(number, number * grain, ((number + 1) * grain).minimum(size))
            self._write(task, *_stand_in(form, words), **settings)
        work = tree.Function("work", parameters, (), [*body, tree.Return(())], "apart")
        entry = tree.Function("run", parameters, (), [tree.Call((), "work", parameters), tree.Return(())], "entry")
        library = Library(["\n".join(line for line, _ in render([work, entry]))], Machine.host(), ["run"])
        Native.compiling_seconds += perf_counter() - began
        return library


native = Native


def packed(array: Array) -> Array:
    """The elements as a loop takes them."""
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _form(operand: Any, words: list[int]) -> Any:
    """What the code depends on. The rest is added to the words."""
    if type(operand) is tuple:
        return tuple([_form(each, words) for each in operand])
    if type(operand) is np.ndarray:
        assert operand.flags.c_contiguous
        words += ctypes.c_int64.from_address(id(operand) + object.__basicsize__).value, operand.size
        return operand.dtype.str
    if type(operand) is float:
        words += struct.unpack("q", struct.pack("d", operand))
        return float
    if operand is None:
        return None
    words.append(ctypes.c_int64(operand).value)  # an unsigned one wraps
    return int


def _stand_in(form: Any, words: Iterator[UOp]) -> Any:
    if type(form) is tuple:
        return tuple([_stand_in(each, words) for each in form])
    if type(form) is str:
        return Vector.at(next(words), next(words), dtypes.of(form))
    return form and next(words).bitcast(dtypes.float64 if form is float else WORD)
