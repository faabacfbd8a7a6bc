"""A native loop for every tab: its lines with their types, checks and exits, its inner loops, and its code."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from nbtensor.loops import anatomy
from nbtensor.loops.reports import Loop
from nbtensor.loops.translation.unit import LINES_OF_A_SOURCE
from nbtensor.runs.run import Run
from nbtensor_widgets.detail import Detail
from nbtensor_widgets.highlighting import Line, block, python_lines
from nbtensor_widgets.tabs.kernels import MOST_BYTES, TITLES, Listing
from nbtensor_widgets.tabs.rewrites import REWRITE_BYTES, Entry

LONGEST_TO_ASSEMBLE = 2500  # lines of IR; a brief view of more would keep the kernel busy
_CAPTIONS = {"llvm": "The text that was compiled and run, less its rare paths.", "asm": "The machine code that ran."}


class Row(NamedTuple):
    line: anatomy.Line
    link: int  # its number, if it is a line of the run's own source
    code: Markup
    follows_gap: bool

    @property
    def types(self) -> str:
        return ", ".join(f"{name}: {kind}" for name, kind in self.line.kinds.items())


class Shown(NamedTuple):
    name: str
    hue: int
    loop: Loop
    rows: list[Row]
    nests: list[anatomy.Nest] | None  # None until the assembly is built
    listings: list[Listing]

    @property
    def looks_independent(self) -> bool:
        return bool(self.loop._version.changes)


def shown(run: Run, detail: Detail) -> list[Shown]:
    loops = run.loops[: detail.kernels]
    room = min(detail.code_bytes // (2 * len(loops) or 1), MOST_BYTES)
    return [_shown(run, loop, number, detail, room) for number, loop in enumerate(loops)]


def _shown(run: Run, loop: Loop, number: int, detail: Detail, room: int) -> Shown:
    rows: list[Row] = []
    for source, group in groupby(anatomy.lines_of(loop)[: detail.source_lines], lambda line: line.source):
        texts, lines = source.split("\n"), list(group)
        codes = python_lines(["".join(texts[line.number - 1 : line.number]) for line in lines], 200)
        for line, before, code in zip(lines, [None, *lines], codes, strict=False):
            link = line.number if source is run._source else line.key + LINES_OF_A_SOURCE * (1 + 64 * number)
            rows.append(Row(line, link, code, line.number > before.number + 1 if before else bool(rows)))
    links = {row.line.key: row.link for row in rows}
    has_assembly = detail.is_full or len(loop._linked("llvm")) <= LONGEST_TO_ASSEMBLE

    def listing(form: str) -> Listing:
        if form == "asm" and not has_assembly:
            return Listing(TITLES[form], "", None)
        lines = [Line(text, links.get(key or 0)) for text, key in loop._linked(form)]
        return Listing(TITLES[form], _CAPTIONS[form], block(lines, form, room))

    nests = list(anatomy.nests_of(loop)) if has_assembly else None
    return Shown(f"loop_{number + 1}", len(run.kernels) + number, loop, rows, nests, [*map(listing, _CAPTIONS)])


def steps(each: Shown) -> list[Entry]:
    python = Markup("".join(f"<span>{row.code}\n</span>" for row in each.rows))
    llvm, machine = (
        block([Line(text) for text, _ in each.loop._linked(form)], form, 4 * REWRITE_BYTES) for form in _CAPTIONS
    )
    translating = "Gives each variable a type, and writes each statement with its checks before its first effect."
    compiling = "LLVM keeps variables in registers, drops the checks that it can decide, and picks instructions."
    return [
        Entry(False, True, "translate", translating, "", python, llvm),
        Entry(False, True, "compile", compiling, "", llvm, machine),
    ]
