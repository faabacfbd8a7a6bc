"""The caches in memory along the route of `pipeline.py`: of executables by graph, and of binaries by kernel."""

from __future__ import annotations

import gc
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from nbtensor import system
from nbtensor.backends import tuned
from nbtensor.backends.device import Executable, Properties, Residence
from nbtensor.backends.pipeline import Compiled, executable_of
from nbtensor.codegen.program import Options, Program, Target
from nbtensor.ir import UOp
from nbtensor.schedule.plan import Plan

MOST_EXECUTABLES = 256
MOST_BINARIES = 512

Value = TypeVar("Value")

# One thread compiles at a time. A fork waits for it, or the child would inherit locks that nobody will release.
compiling = threading.RLock()
system.around_fork(before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release)


class Recent(Generic[Value]):
    """Keeps what was most recently asked for. A hit takes no lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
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

    def built(self, key: Hashable, build: Callable[[], tuple[Value, bool]]) -> tuple[Value, bool]:
        """The same, for a function that also says whether no other cache had the value."""
        is_new = False

        def make() -> Value:
            nonlocal is_new
            value, is_new = build()
            return value

        return self.get(key, make), is_new

    def discard(self, key: Hashable) -> None:
        with compiling:
            self._values.pop(key, None)

    def clear(self) -> None:
        with compiling:
            self._values.clear()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes very many objects and hardly any cycles. Searching a notebook's heap for those takes long."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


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
    def compile(self, program: Program, options: Options) -> tuple[Compiled, bool]: ...

    @abstractmethod
    def link(self, plan: Plan, binaries: Sequence[Compiled]) -> Executable: ...

    def residence(self) -> Residence | None:
        return None

    def prepare(self, graph: UOp, options: Options) -> tuple[Executable, int]:
        compiles = 0

        def make() -> Executable:
            nonlocal compiles
            with _collector_paused():
                executable, compiles = executable_of(graph, self, options)
            return executable

        return self._executables.get((graph, options), make), compiles

    def cached(self, body: UOp, options: Options, make: Callable[[], Compiled]) -> Compiled:
        return self._binaries.get((body, options), make)

    def remember(self, body: UOp, fastmath: frozenset[str], steps: str | None) -> None:
        """Makes these steps the kernel's default, in this process and in later ones."""
        tuned.remember(self, body, fastmath, steps)
        self._binaries.discard((body, Options(fastmath=fastmath)))
        self._executables.clear()

    def __repr__(self) -> str:
        return f"<Device {self.name}: {self.properties.model}>"
