"""The cell's lines, each with its share of the time, its kernels, its fallbacks, and what `del` would save."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from nbtensor.runs import shares
from nbtensor.runs.parts import Part
from nbtensor.runs.run import Run
from nbtensor_widgets.detail import Detail
from nbtensor_widgets.excerpts import showable
from nbtensor_widgets.highlighting import python_lines
from nbtensor_widgets.tabs import loops

SHORT_SOURCE = 40  # lines; of a longer one, only those near the work are shown
NEAR = 2
MOST_NOTES = 3
MOST_GRAPHS = 16
LEAST_SAVING = 512  # bytes


class Saving(NamedTuple):
    name: str
    size: int
    last_use: int


class Row(NamedTuple):
    number: int
    code: Markup
    kernels: list[int]
    fallbacks: list[str]
    savings: list[Saving]
    follows_gap: bool
    time: shares.Share | None
    in_loops: list[tuple[loops.Shown, loops.Row]]
    routines: list[str]


def rows(run: Run, detail: Detail, native: Sequence[loops.Shown]) -> list[Row]:
    kernels, fallbacks, savings = defaultdict(list), defaultdict(list), defaultdict(list)
    for number, kernel in enumerate(run.kernels):
        for line in kernel.lines:
            kernels[line].append(number)
    for line, reason in run.fallbacks:
        fallbacks[line].append(reason)
    for part in list(run._parts.values())[:MOST_GRAPHS]:
        for line, saving in _savings(run, part) if part.runs == 1 else ():
            savings[line].append(saving)

    in_loops, routines = defaultdict(list), defaultdict(list)
    for each in native:
        for row in each.rows:
            in_loops[row.link if row.line.source is run._source else each.loop.line].append((each, row))
    for routine in run.routines:
        routines[routine.line].append(f"`{routine.function}`, by {routine.by}")
    times = {each.line: each for each in run.times}
    slowest = sorted(filter(shares.is_notable, times.values()), key=lambda each: -each.seconds)
    wanted = [*(each.line for each in slowest), *fallbacks, *kernels, *in_loops, *routines]  # by priority
    texts = showable(run, wanted)
    wanted += [line + step for line in wanted for step in range(-NEAR, NEAR + 1)]
    wanted += texts if len(texts) <= SHORT_SOURCE else ()
    numbers = sorted([line for line in dict.fromkeys(wanted) if line in texts][: detail.source_lines])
    shown = [texts[line] for line in numbers]
    fits = sum(map(len, shown)) <= detail.source_characters
    codes = python_lines(shown, detail.source_characters // (1 if fits else len(shown)))
    if numbers[:1] == [1] and shown[0].startswith("# %%uop"):  # the magic's own line, which capture made a comment
        codes[0] = codes[0].replace("# ", "", 1)
    return [
        Row(
            line,
            code,
            kernels[line],
            fallbacks[line][:MOST_NOTES],
            savings[line][:MOST_NOTES],
            line > before + 1,
            times.get(line),
            in_loops[line],
            routines[line][:MOST_NOTES],
        )
        for line, before, code in zip(numbers, [0, *numbers], codes, strict=False)
    ]


def _savings(run: Run, part: Part) -> Iterator[tuple[int, Saving]]:
    """Named arrays that only their own kernel uses: they reach memory for the sake of the name alone."""
    launches, texts = part.executable.plan.launches, run._source.split("\n")
    loaded = {slot for launch in launches for slot in launch.reads}
    users = [node for launch in launches for node in launch.nodes if node in part.sites]
    uses = {(source, part.sites[node].line) for node in users for source in node.src}
    for target, value in (store.src for store in part.graph.src):
        site, size = part.stored.get(target.slot), value.size * value.dtype.itemsize
        if not (site and (name := site.place.name)) or site.place.function or target.slot in loaded:
            continue
        mentions = [line for line, text in enumerate(texts, 1) if re.search(rf"\b{re.escape(name)}\b", text)]
        last = max(mentions, default=0)
        is_needed = (value, last) not in uses or any(fallback.line == last for fallback in run.fallbacks)
        if size >= LEAST_SAVING and last > site.line and not is_needed:
            yield site.line, Saving(name, size, last)
