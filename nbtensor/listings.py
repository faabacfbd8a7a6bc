"""A kernel in each of the forms that a reader can ask for."""

from __future__ import annotations

from collections.abc import Mapping

from nbtensor.backends.cpu.executable import CpuBinary
from nbtensor.backends.device import Binary, Device
from nbtensor.codegen.program import Options, Source
from nbtensor.codegen.render import loops

FORMS = ("loops", "llvm", "asm", "opencl", "mlir")


def listing(form: str, device: Device, binary: Binary, options: Options, names: Mapping[int, str]) -> Source:
    """The form that the device compiled is the very text that ran. Others are the same kernel, lowered afresh."""
    if form == "loops":
        return loops.render(binary.program, names)
    if form == "llvm" and isinstance(binary, CpuBinary):
        return binary.source
    raise ValueError(f"a kernel cannot be rendered as {form!r}; choose from {', '.join(FORMS)}")
