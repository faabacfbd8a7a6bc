"""All that depends on the operating system, in a form for Windows and a form for the others."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import sys
import time
from collections.abc import Callable, Iterable

SPARE_STACK_BYTES = 2_000_000 if sys.platform == "linux" else 400_000  # elsewhere a thread may have half a megabyte

if sys.platform == "win32":
    # LLVM's linker for Windows puts each section wherever there is room, so code must reach any address. This model
    # does, and has llvmlite write ELF objects: COFF's tables for unwinding need their sections in order.
    CODE_MODEL, RELOCATION, HAS_JITLINK = "jitdefault", "static", False
    FAULT_FLAGS = 0x10, 0x08, 0x04
    _C_LIBRARY = ctypes.CDLL("ucrtbase")
    ctypes.windll.kernel32.QueryPerformanceFrequency(ctypes.byref(_ticks_a_second := ctypes.c_int64()))
    CLOCK_AND_YIELD = f"""
        declare i32 @QueryPerformanceCounter(ptr)
        declare i32 @SwitchToThread()

        define internal i64 @nanoseconds() noinline {{
          %counter = alloca i64
          call i32 @QueryPerformanceCounter(ptr %counter)
          %ticks = load i64, ptr %counter
          %real = sitofp i64 %ticks to double
          %scaled = fmul double %real, {1e9 / _ticks_a_second.value:.17e}
          %whole = fptosi double %scaled to i64
          ret i64 %whole
        }}

        define internal void @give_way() {{
          call i32 @SwitchToThread()
          ret void
        }}
    """

    def c_functions(names: Iterable[str]) -> dict[str, int]:
        """The addresses that the linker must be told. Several libraries have a `sin`, and Python's is this one."""
        found = {name: getattr(_C_LIBRARY, name) for name in names if hasattr(_C_LIBRARY, name)}
        return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in found.items()}

    def around_fork(**_: Callable[[], object]) -> None:
        """Windows does not fork."""

    def usable_cores() -> int:
        return os.cpu_count() or 1

    def is_private(status: os.stat_result) -> bool:
        """Access lists guard a user's folders, and a file's status does not show them."""
        return True

    def reserve(size: int) -> mmap.mmap:
        """Windows lends no memory that it could not provide."""
        return mmap.mmap(-1, size)

else:
    # JITLink keeps a library's code and constants together, as the small model needs.
    CODE_MODEL, RELOCATION, HAS_JITLINK = "small", "pic", True
    # C's FE_INVALID, FE_DIVBYZERO and FE_OVERFLOW.
    FAULT_FLAGS = (1, 4, 8) if platform.machine() == "x86_64" else (1, 2, 4)
    _MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # `mmap` names it only from Python 3.13
    CLOCK_AND_YIELD = f"""
        declare i32 @clock_gettime(i32, ptr)
        declare i32 @sched_yield()

        define internal i64 @nanoseconds() noinline {{
          %time = alloca [2 x i64]
          call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %time)
          %seconds = load i64, ptr %time
          %second_word = getelementptr i64, ptr %time, i64 1
          %fraction = load i64, ptr %second_word
          %whole = mul i64 %seconds, 1000000000
          %sum = add i64 %whole, %fraction
          ret i64 %sum
        }}

        define internal void @give_way() {{
          call i32 @sched_yield()
          ret void
        }}
    """

    def c_functions(names: Iterable[str]) -> dict[str, int]:
        """The addresses that the linker must be told: none, as a name has one meaning in a process."""
        return {}

    def around_fork(**actions: Callable[[], object]) -> None:
        os.register_at_fork(**actions)

    def usable_cores() -> int:
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1

    def is_private(status: os.stat_result) -> bool:
        """Whether only this user can have written the file."""
        return status.st_uid == os.geteuid() and not status.st_mode & 0o022

    def reserve(size: int) -> mmap.mmap:
        """Addresses that get memory only when they are touched, even if there are more than it could hold."""
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
