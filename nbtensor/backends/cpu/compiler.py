"""LLVM text to an object file, or to an assembly listing. Several threads may compile at once."""

from __future__ import annotations

import ctypes
import re
import subprocess
import sys
import threading
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from nbtensor import system
from nbtensor.backends.cpu.machine import Machine
from nbtensor.codegen.render.llvm import SCHEDULED
from nbtensor.codegen.render.llvm_statements import COLD, GLUE, PLAIN_LOOPS

# A text says in its first line what it wants of LLVM. Kernels arrive vectorised, unrolled and tiled, with common values
# shared and hoisted. They need only tidying, which takes a sixth of the time of the usual passes.
_TIDYING = ("always_inliner", "sroa", "instruction_combine", "simplify_cfg", "loop_rotate")
_LOOP_TRANSFORMS = ("loop_vectorization", "slp_vectorization", "loop_unrolling", "loop_interleaving")
SPEED_LEVEL = 2
_ELEMENT_BY_ELEMENT = "+prefer-no-gather", "+prefer-no-scatter"  # LLVM thinks those instructions faster than they are
_SPLAT = re.compile(r"\bsplat \(([^()]*)\)")

lock = threading.RLock()  # for all work with LLVM, but that of the threads which `library.py` can wait for


def object_code(text: str, machine: Machine) -> bytes:
    target_machine, emit = _target_machine(machine, text), _unlocked(llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory)
    with _optimised(text, machine) as module, llvm.ffi.OutputString() as error:
        if not (buffer := emit(target_machine, module, True, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(llvm.ffi.lib.LLVMPY_GetBufferStart(buffer), llvm.ffi.lib.LLVMPY_GetBufferSize(buffer))
    llvm.ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def assembly(text: str, machine: Machine) -> str:
    """The listing of the object code."""
    with lock, _optimised(text, machine) as module:
        return str(_target_machine(machine, text).emit_assembly(module))


def foreign_assembly(text: str, machine: Machine) -> str:
    """The listing for any processor. It is made in another process, because LLVM exits on what one cannot do."""
    command = [sys.executable, "-P", "-m", __name__, machine.triple, machine.cpu, *machine.features]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"LLVM could not compile for {machine.triple}: {done.stderr.strip()}")
    return done.stdout


def _optimised(text: str, machine: Machine) -> Any:
    target_machine = _target_machine(machine, text)
    module = _parsed(text)
    module.triple, module.data_layout = target_machine.triple, str(target_machine.target_data)
    try:
        module.verify()
    except RuntimeError:
        module.close()  # or the collector might free it after its context, with the traceback
        raise
    if text.startswith(COLD):
        return module
    tuning = llvm.create_pipeline_tuning_options(speed_level=SPEED_LEVEL)
    for name in _LOOP_TRANSFORMS:
        setattr(tuning, name, text.startswith(PLAIN_LOOPS) and name != "slp_vectorization")
    builder = llvm.create_pass_builder(target_machine, tuning)
    if text.startswith((SCHEDULED, GLUE)) and llvm.llvm_version_info[0] > 15:
        passes = llvm.create_new_module_pass_manager()
        for name in _TIDYING:
            getattr(passes, f"add_{name}_pass")()
    else:
        passes = builder.getModulePassManager()
    _unlocked(llvm.ffi.lib.LLVMPY_RunNewModulePassManager)(passes, module, builder)
    # Closing a pass manager does not free it.
    llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)
    passes.detach()
    return module


def _unlocked(function: Any) -> Any:
    """llvmlite has one lock for all calls. LLVM needs none, as no context or target machine of ours is shared."""
    return function._cfn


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


def _target_machine(machine: Machine, text: str) -> Any:
    if text.startswith(PLAIN_LOOPS) and "+avx2" in machine.features and llvm.llvm_version_info[0] > 15:
        machine = replace(machine, features=machine.features + _ELEMENT_BY_ELEMENT)
    return _made_for(threading.get_ident(), machine, 0 if text.startswith(COLD) else SPEED_LEVEL)


@lru_cache(maxsize=32)
def _made_for(thread: int, machine: Machine, speed_level: int) -> Any:
    initialise()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, ",".join(machine.features), opt=speed_level, reloc=system.RELOCATION, codemodel=system.CODE_MODEL
    )


@cache
def initialise() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


if __name__ == "__main__":
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    print(assembly(sys.stdin.read(), Machine(sys.argv[1], sys.argv[2], tuple(sys.argv[3:]))))
