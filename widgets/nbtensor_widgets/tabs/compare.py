"""The code of several variants, kernel by kernel, with the differences marked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from nbtensor.runs.listings import compiled_form
from nbtensor.runs.parts import Kernel
from nbtensor.runs.run import Comparison
from nbtensor_widgets.differences import marked
from nbtensor_widgets.highlighting import Line, block

MOST_KERNELS = 6
MOST_BYTES = 60_000


class Column(NamedTuple):
    variant: int  # its position in the comparison
    schedule: str
    code: Markup


def columns(comparison: Comparison) -> dict[str, dict[str, list[Column]]]:
    """By kernel, then by form."""
    twins: dict[str, dict[int, Kernel]] = {}
    for number, outcome in enumerate(comparison.outcomes):
        for kernel in outcome.run.kernels[:MOST_KERNELS] if outcome.run else ():
            twins.setdefault(kernel.name, {})[number] = kernel
    return {
        name: {
            "Loops": _side_by_side(kernels, ["loops"] * len(kernels)),
            "As compiled": _side_by_side(kernels, [compiled_form(kernel._binary) for kernel in kernels.values()]),
        }
        for name, kernels in twins.items()
    }


def _side_by_side(kernels: dict[int, Kernel], forms: Sequence[str]) -> list[Column]:
    """Only texts in one language are marked: between two languages every line differs."""
    texts = [kernel.render(form).splitlines() for kernel, form in zip(kernels.values(), forms, strict=True)]
    lines: dict[int, list[Line]] = {}
    for language in set(forms):
        alike = [at for at, form in enumerate(forms) if form == language]
        lines |= zip(alike, marked([texts[at] for at in alike]), strict=True)
    return [
        Column(number, kernel._binary.program.schedule, block(lines[at], forms[at], MOST_BYTES))
        for at, (number, kernel) in enumerate(kernels.items())
    ]
