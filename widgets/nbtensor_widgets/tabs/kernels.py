"""Each kernel's code, with its lines linked to the cell's."""

from __future__ import annotations

from typing import NamedTuple

from markupsafe import Markup

from nbtensor.runs.listings import FORMS, compiled_form
from nbtensor.runs.parts import Kernel
from nbtensor.runs.run import Run
from nbtensor_widgets.detail import Detail
from nbtensor_widgets.highlighting import Line, block

TITLES = {"loops": "Loops", "llvm": "LLVM IR", "asm": "Assembly", "opencl": "OpenCL C", "mlir": "MLIR"}
MOST_BYTES = 400_000
MOST_LINES_TO_LINK = 1000  # linking every line means rendering again; a brief view of more links the main ones

_CAPTIONS = {
    "loops": "The loops as scheduled, before maths is expanded.",
    "llvm": "What cpu would compile. This text did not run.",
    "asm": "What cpu would run. This code did not.",
    "opencl": "What an OpenCL device would compile. This text did not run.",
    "mlir": "The kernel before any schedule, for MLIR's tools. This text did not run.",
}


class Listing(NamedTuple):
    title: str
    caption: str
    code: Markup | None  # None until it is built


def listings(run: Run, detail: Detail) -> list[tuple[Kernel, list[Listing]]]:
    kernels = run.kernels[: detail.kernels]
    forms = len(FORMS) if detail.is_full else 2
    found, room, waiting = [], detail.code_bytes, forms * len(kernels)
    for kernel in kernels:
        codes: list[Listing] = []
        for form in FORMS:
            if detail.is_full or form in ("loops", compiled_form(kernel._binary)):
                codes.append(listing := _listing(kernel, form, min(room // waiting, MOST_BYTES), detail))
                room, waiting = room - len(listing.code or ""), waiting - 1
            else:
                codes.append(Listing(TITLES[form], "", None))
        found.append((kernel, codes))
    return found


def _listing(kernel: Kernel, form: str, most_bytes: int, detail: Detail) -> Listing:
    compiled = compiled_form(kernel._binary)
    captions = _CAPTIONS | {compiled: "The text that was compiled and run."}
    if compiled == "llvm":
        captions["asm"] = "The machine code that ran."
    else:
        captions["opencl"] = "The text that was compiled and run, with your names put in."
    ran = kernel._binary.source
    is_hurried = form == compiled == "llvm" and not detail.is_full and len(ran.origins) > MOST_LINES_TO_LINK
    try:
        lines = [Line(*pair) for pair in kernel._linked(ran if is_hurried else kernel._listing(form))]
    except Exception as error:  # a kernel that was written for one device may have no form for another
        return Listing(TITLES[form], f"This kernel has no such form: {error}", Markup())
    return Listing(TITLES[form], captions[form], block(lines, form, most_bytes))
