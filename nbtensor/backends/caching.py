"""The route from a graph to an executable that every device takes, and the caches in memory along it."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Generic, TypeVar

from nbtensor.backends import tuned
from nbtensor.backends.device import Binary, Executable, Properties
from nbtensor.codegen.addressing import kernel_names, schedule_of
from nbtensor.codegen.lower import lower
from nbtensor.codegen.program import Options, Program, ScheduleError, Target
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

    def discard(self, key: tuple[UOp, Options]) -> None:
        with compiling:
            self._values.pop(key, None)

    def clear(self) -> None:
        with compiling:
            self._values.clear()


class CachingDevice(ABC, Generic[Compiled]):
    """A device that says how to compile one program, and how to join compiled programs into an executable."""

    def __init__(self, name: str, target: Target) -> None:
        self.name, self.target = name, target
        self._executables: Recent[Executable] = Recent(MOST_EXECUTABLES)
        self._binaries: Recent[Compiled] = Recent(MOST_BINARIES)

    @property
    @abstractmethod
    def properties(self) -> Properties: ...

    @abstractmethod
    def compile(self, program: Program, options: Options) -> tuple[Compiled, bool]:
        """The program's binary, and whether it had to be built because the disk did not have it."""

    @abstractmethod
    def link(self, plan: Plan, binaries: Sequence[Compiled]) -> Executable: ...

    def prepare(self, graph: UOp, options: Options) -> tuple[Executable, int]:
        built: list[bool] = []
        executable = self._executables.get((graph, options), lambda: self._executable(graph, options, built))
        return executable, sum(built)

    def remember(self, body: UOp, fastmath: frozenset[str], steps: str | None) -> None:
        """Makes these steps the kernel's default, in this process and in later ones."""
        tuned.remember(self, body, fastmath, steps)
        self._binaries.discard((body, Options(fastmath=fastmath)))
        self._executables.clear()

    def __repr__(self) -> str:
        return f"<Device {self.name}: {self.properties.model}>"

    def _executable(self, graph: UOp, options: Options, built: list[bool]) -> Executable:
        def compiled(body: UOp, own: Options) -> Compiled:
            try:
                binary, is_new = self.compile(self._lowered(body, own), own)
            except ScheduleError as error:
                raise ScheduleError(f"{names[body]}: {error}") from None
            built.append(is_new)
            return binary

        def cached(body: UOp) -> Compiled:
            own = replace(options, schedule=schedule_of(options.schedule, names[body]), earlier=(), rules=())
            return self._binaries.get((body, own), lambda: compiled(body, own))

        plan = schedule(graph, options.rules)
        names = kernel_names([*options.earlier, plan])
        return self.link(plan, [cached(launch.body) for launch in plan.launches])

    def _lowered(self, body: UOp, options: Options) -> Program:
        if options.schedule is None and (steps := tuned.recall(self, body, options.fastmath)):
            with suppress(ScheduleError):  # another version of nbtensor may have written it
                return replace(lower(body, self.target, replace(options, schedule=steps)), is_tuned=True)
        return lower(body, self.target, options)
