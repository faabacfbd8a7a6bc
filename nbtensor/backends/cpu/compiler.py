"""LLVM text to machine code in this process, or to an assembly listing."""

from __future__ import annotations

import itertools
import re
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from nbtensor import system
from nbtensor.backends import disk
from nbtensor.backends.cpu.machine import Machine
from nbtensor.codegen.render.llvm import SCHEDULED
from nbtensor.codegen.render.llvm_statements import PLAIN_LOOPS

# A text says in its first line what it wants of LLVM. Kernels arrive vectorised, unrolled and tiled, with common values
# shared and hoisted. They need only tidying, which takes a sixth of the time of the usual passes.
_TIDYING = ("always_inliner", "sroa", "instruction_combine", "simplify_cfg", "loop_rotate")
_LOOP_TRANSFORMS = ("loop_vectorization", "slp_vectorization", "loop_unrolling", "loop_interleaving")
_SPEED_LEVEL = 2
_SWITCH_SECONDS = 1e-4
_DECLARED = re.compile(r'^\s*declare [^@]*@"?(\w+)"?\(', re.MULTILINE)
_SPLAT = re.compile(r"\bsplat \(([^()]*)\)")
_serial_numbers = itertools.count()

# LLVM does one thing at a time. A fork waits for it, or the child would inherit a lock that nobody will release.
_using_llvm = threading.RLock()
system.around_fork(before=_using_llvm.acquire, after_in_parent=_using_llvm.release, after_in_child=_using_llvm.release)


class Library:
    """Machine code that is loaded for as long as this object lives."""

    def __init__(
        self,
        text: str,
        machine: Machine,
        functions: list[str],
        symbols: Mapping[str, int] | None = None,
        *,
        aside: bool = False,
        cold_text: str = "",
    ) -> None:
        """`symbols` has the addresses of what the text names, other than the C library's functions.

        With `aside` another thread compiles it, so that the caller can write the next kernel meanwhile.
        `cold_text` is a second module, for code that runs too seldom to be worth optimising.
        """
        self._text, self._machine, self._functions, self._symbols = text, machine, functions, symbols or {}
        self._cold_text = cold_text
        self._key = disk.key_of(repr((machine, _SPEED_LEVEL, llvmlite.__version__, llvm.llvm_version_info)), text)
        self._code, self._tracker = disk.load(self._key), None
        self.is_new = self._code is None
        if not aside:
            self._linked()
        elif self.is_new:
            with suppress(RuntimeError):  # there is no room for a thread
                threading.Thread(target=self._compile_aside, name="nbtensor-llvm").start()

    @property
    def code(self) -> bytes:
        with _using_llvm:
            if self._code is None:
                with _optimised(self._text, self._machine) as module:
                    self._code = bytes(_target_machine(self._machine).emit_object(module))
                disk.save(self._key, self._code)
            return self._code

    @property
    def is_compiled(self) -> bool:
        return self._code is not None

    @cached_property
    def _cold_code(self) -> bytes:
        key = disk.key_of(repr((self._machine, 0, llvmlite.__version__, llvm.llvm_version_info)), self._cold_text)
        if (code := disk.load(key)) is None:
            with _parsed(self._cold_text) as module:
                module.verify()
                disk.save(key, code := bytes(_target_machine(self._machine, 0).emit_object(module)))
        return code

    @cached_property
    def addresses(self) -> list[int]:
        return [self._linked()[name] for name in self._functions]

    def keep_for_good(self) -> None:
        """For code that threads may still be running when Python exits."""
        self._linked().detach()

    def _compile_aside(self) -> None:
        """Each of its many short calls into LLVM must win Python's lock back. Whoever needs the code gets any error."""
        with _using_llvm, suppress(Exception):
            usual = sys.getswitchinterval()
            sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
            try:
                _ = self._cold_text and self._cold_code, self.code
            finally:
                sys.setswitchinterval(usual)

    def _linked(self) -> Any:
        with _using_llvm:
            if self._tracker is None:
                builder = llvm.JITLibraryBuilder().add_object_img(self.code).add_current_process()
                if self._cold_text:
                    builder.add_object_img(self._cold_code)
                declared = _DECLARED.findall(self._text + self._cold_text)
                for name, address in {**system.c_functions(declared), **self._symbols}.items():
                    builder.import_symbol(name, address)
                for name in self._functions:
                    builder.export_symbol(name)
                self._tracker = builder.link(_linker(), f"library{next(_serial_numbers)}")
            return self._tracker


def assembly(text: str, machine: Machine) -> str:
    """The listing of what `Library` loads."""
    with _using_llvm, _optimised(text, machine) as module:
        return str(_target_machine(machine).emit_assembly(module))


def foreign_assembly(text: str, machine: Machine) -> str:
    """The listing for any processor. It is made in another process, because LLVM exits on what one cannot do."""
    command = [sys.executable, "-P", "-m", __name__, machine.triple, machine.cpu, *machine.features]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"LLVM could not compile for {machine.triple}: {done.stderr.strip()}")
    return done.stdout


def _optimised(text: str, machine: Machine) -> Any:
    target_machine = _target_machine(machine)
    module = _parsed(text)
    module.triple, module.data_layout = target_machine.triple, str(target_machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=_SPEED_LEVEL)
    for name in _LOOP_TRANSFORMS:
        setattr(tuning, name, text.startswith(PLAIN_LOOPS) and name != "slp_vectorization")
    builder = llvm.create_pass_builder(target_machine, tuning)
    if text.startswith(SCHEDULED) and llvm.llvm_version_info[0] > 15:
        passes = llvm.create_new_module_pass_manager()
        for name in _TIDYING:
            getattr(passes, f"add_{name}_pass")()
    else:
        passes = builder.getModulePassManager()
    passes.run(module, builder)
    # Closing a pass manager does not free it.
    llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)
    passes.detach()
    return module


def _parsed(text: str) -> Any:
    if llvm.llvm_version_info[0] > 15:
        return llvm.parse_assembly(text, llvm.create_context())
    # Colab has llvmlite 0.44, whose LLVM knows no `splat` or `memory`, and reads `ptr` only if asked to.
    context = llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))
    return llvm.parse_assembly(_SPLAT.sub(_lane_by_lane, text).replace(" memory(none)", " readnone"), context)


def _lane_by_lane(splat: re.Match[str]) -> str:
    """Its type is the last vector type before it."""
    end = splat.string.rindex(" x ", 0, splat.start())
    lanes = int(splat.string[splat.string.rindex("<", 0, end) + 1 : end])
    return f"<{', '.join([splat[1]] * lanes)}>"


@cache
def _target_machine(machine: Machine, speed_level: int = _SPEED_LEVEL) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, ",".join(machine.features), opt=speed_level, reloc=system.RELOCATION, codemodel=system.CODE_MODEL
    )


@cache
def _linker() -> Any:
    _target_machine(Machine.host())
    linker = llvm.create_lljit_compiler(use_jit_link=system.HAS_JITLINK, suppress_errors=True)
    linker._dispose = lambda: None  # the pool's threads outlive Python's objects
    return linker


if __name__ == "__main__":
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    print(assembly(sys.stdin.read(), Machine(sys.argv[1], sys.argv[2], tuple(sys.argv[3:]))))
