"""Machine code in this process: taken from the disk or compiled, on all the cores, and linked."""

from __future__ import annotations

import itertools
import re
import sys
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from nbtensor import system
from nbtensor.backends import disk
from nbtensor.backends.cpu import compiler
from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.backends.cpu.machine import Machine

_MOST_HELPERS = 7
_SWITCH_SECONDS = 1e-4
_DECLARED = re.compile(r'^\s*declare [^@]*@"?(\w+)"?\(', re.MULTILINE)
_VERSIONS = llvmlite.__version__, llvm.llvm_version_info
_serial_numbers = itertools.count()
_teams: dict[int, ThreadPoolExecutor] = {}  # of helpers, by their number


class Library:
    """Machine code that is loaded for as long as this object lives."""

    def __init__(
        self,
        texts: Iterable[str],
        machine: Machine,
        functions: list[str],
        symbols: Mapping[str, int] | None = None,
        *,
        aside: bool = False,
    ) -> None:
        """Each text is a module, and is begun before the next is asked for. With `aside`, it does not wait for them.

        `symbols` has the addresses of what the texts name, other than the C library's functions.
        """
        helpers = min(thread_limit() - 1, _MOST_HELPERS) or int(aside)
        self.modules = [Module(text, machine, helpers) for text in texts]
        self._functions, self._symbols, self._tracker = functions, symbols or {}, None
        self.is_new = any(module.is_new for module in self.modules)
        if not aside:
            self._linked()

    @property
    def is_compiled(self) -> bool:
        return all(module.is_compiled for module in self.modules)

    @cached_property
    def addresses(self) -> list[int]:
        return [self._linked()[name] for name in self._functions]

    def keep_for_good(self) -> None:
        """For code that threads may still be running when Python exits."""
        self._linked().detach()

    def _linked(self) -> Any:
        with compiler.lock:
            if self._tracker is None:
                for module in self.modules:
                    module.compile_unless_begun()
                builder = llvm.JITLibraryBuilder().add_current_process()
                for module in self.modules:
                    builder.add_object_img(module.code)
                declared = (name for module in self.modules for name in _DECLARED.findall(module.text))
                for name, address in {**system.c_functions(declared), **self._symbols}.items():
                    builder.import_symbol(name, address)
                for name in self._functions:
                    builder.export_symbol(name)
                self._tracker = builder.link(_linker(), f"library{next(_serial_numbers)}")
            return self._tracker


class Module:
    """A helper compiles it, unless somebody needs it before one is free."""

    def __init__(self, text: str, machine: Machine, helpers: int) -> None:
        self.text, self._machine = text, machine
        self._key = disk.key_of(repr((machine, compiler.SPEED_LEVEL, *_VERSIONS)), text)
        self._code, self._job = disk.load(self._key), Future[None]()
        self.is_new = self._code is None
        if self.is_new and helpers:
            with compiler.lock, suppress(RuntimeError):  # there is no room for a thread
                team = _teams.setdefault(helpers, ThreadPoolExecutor(helpers, "nbtensor-llvm"))
                self._job = team.submit(self._compile_aside)

    @property
    def is_compiled(self) -> bool:
        return self._code is not None

    @property
    def code(self) -> bytes:
        self.compile_unless_begun()
        if self._code is None:
            self._job.result()
        assert self._code is not None
        return self._code

    def compile_unless_begun(self) -> None:
        with compiler.lock:
            if self._code is None and self._job.cancel():
                self._compile()

    def _compile(self) -> None:
        if self._code is None:
            disk.save(self._key, code := compiler.object_code(self.text, self._machine))
            self._code = code

    def _compile_aside(self) -> None:
        with _quick_switching:
            self._compile()


class _QuickSwitching:
    """Each of a helper's many short calls into LLVM must win Python's lock back."""

    def __init__(self) -> None:
        self.lock, self.earlier = threading.Lock(), list[float]()

    def __enter__(self) -> None:
        with self.lock:
            self.earlier.append(sys.getswitchinterval())
            sys.setswitchinterval(min(self.earlier[-1], _SWITCH_SECONDS))

    def __exit__(self, *_: object) -> None:
        with self.lock:
            sys.setswitchinterval(self.earlier.pop())


_quick_switching = _QuickSwitching()


def _before_fork() -> None:
    """It waits for LLVM, or the child would inherit locks that nobody will release."""
    compiler.lock.acquire()
    while _teams:
        _teams.popitem()[1].shutdown()


system.around_fork(before=_before_fork, after_in_parent=compiler.lock.release, after_in_child=compiler.lock.release)


@cache
def _linker() -> Any:
    compiler.initialise()
    linker = llvm.create_lljit_compiler(use_jit_link=system.HAS_JITLINK, suppress_errors=True)
    linker._dispose = lambda: None  # the pool's threads outlive Python's objects
    return linker
