"""The cell's lines, each with its kernels, its fallbacks, and what `del` would save."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup

from nbtensor.run import Run
from nbtensor_widgets.highlighting import python_lines

SHORT_SOURCE = 40  # lines; of a longer one, only those near the work are shown
NEAR = 2
MOST_NOTES = 3


class Saving(NamedTuple):
    name: str
    size: int


class Row(NamedTuple):
    number: int
    code: Markup
    kernels: list[int]
    fallbacks: list[str]
    savings: list[Saving]
    follows_gap: bool


def rows(run: Run, most: int) -> list[Row]:
    kernels, fallbacks, savings = defaultdict(list), defaultdict(list), defaultdict(list)
    for number, kernel in enumerate(run.kernels):
        for line in kernel.lines:
            kernels[line].append(number)
    for line, reason in run.fallbacks:
        fallbacks[line].append(reason)
    for line, saving in dict.fromkeys(_savings(run)):
        savings[line].append(saving)

    texts = run._source.rstrip().split("\n")
    texts[0] = texts[0].removeprefix("# ") if texts[0].startswith("# %%uop") else texts[0]
    wanted = [*fallbacks, *kernels]  # fallbacks first, in case there is no room for all
    wanted += [line + step for line in wanted for step in range(-NEAR, NEAR + 1)]
    wanted += range(1, len(texts) + 1) if len(texts) <= SHORT_SOURCE else ()
    numbers = sorted([line for line in dict.fromkeys(wanted) if 1 <= line <= len(texts)][:most])
    codes = python_lines([texts[line - 1] for line in numbers])
    return [
        Row(line, code, kernels[line], fallbacks[line][:MOST_NOTES], savings[line][:MOST_NOTES], line > before + 1)
        for line, before, code in zip(numbers, [0, *numbers], codes, strict=False)
    ]


def _savings(run: Run) -> Iterator[tuple[int, Saving]]:
    """Named arrays that only their own kernel uses: they reach memory for the sake of the name alone."""
    for part in run._parts.values():
        launches = part.executable.plan.launches
        loaded = {slot for launch in launches for slot in launch.reads}
        used = {source for launch in launches for node in launch.nodes for source in node.src}
        for target, value in (store.src for store in part.graph.src):
            site = part.stored.get(target.slot)
            if site and site.place.name and value in used and target.slot not in loaded:
                yield site.line, Saving(site.place.name, value.size * value.dtype.itemsize)
