"""The route from a graph to an executable that every device takes, and the caches in memory along it."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from nbtensor.backends.device import Binary, Executable
from nbtensor.codegen.lower import lower
from nbtensor.codegen.program import Options, Program, Target
from nbtensor.ir import UOp
from nbtensor.schedule import schedule
from nbtensor.schedule.plan import Plan

MOST_EXECUTABLES = 256
MOST_BINARIES = 512

Value = TypeVar("Value")
Compiled = TypeVar("Compiled", bound=Binary)

# One thread compiles at a time. A fork waits for it, or the child would inherit locks that nobody will release.
compiling = threading.RLock()
os.register_at_fork(before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release)


class Recent(Generic[Value]):
    """Keeps what was most recently asked for. A hit takes no lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[tuple[UOp, Options], Value] = OrderedDict()

    def get(self, key: tuple[UOp, Options], make: Callable[[], Value]) -> Value:
        try:
            self._values.move_to_end(key)
            return self._values[key]
        except KeyError:
            pass
        with compiling:
            value = self._values[key] if key in self._values else self._values.setdefault(key, make())
            if len(self._values) > self._capacity:
                self._values.popitem(last=False)
            return value


class CachingDevice(ABC, Generic[Compiled]):
    """A device that says how to compile one program, and how to join compiled programs into an executable."""

    def __init__(self, name: str, target: Target) -> None:
        self.name, self.target = name, target
        self._executables: Recent[Executable] = Recent(MOST_EXECUTABLES)
        self._binaries: Recent[Compiled] = Recent(MOST_BINARIES)

    @abstractmethod
    def compile(self, program: Program, options: Options) -> tuple[Compiled, bool]:
        """The program's binary, and whether it had to be built because the disk did not have it."""

    @abstractmethod
    def link(self, plan: Plan, binaries: Sequence[Compiled]) -> Executable: ...

    def prepare(self, graph: UOp, options: Options) -> tuple[Executable, int]:
        built: list[bool] = []
        executable = self._executables.get((graph, options), lambda: self._executable(graph, options, built))
        return executable, sum(built)

    def _executable(self, graph: UOp, options: Options, built: list[bool]) -> Executable:
        def compiled(body: UOp) -> Compiled:
            binary, is_new = self.compile(lower(body, self.target, options), options)
            built.append(is_new)
            return binary

        def cached(body: UOp) -> Compiled:
            return self._binaries.get((body, options), lambda: compiled(body))

        plan = schedule(graph)
        return self.link(plan, [cached(launch.body) for launch in plan.launches])
