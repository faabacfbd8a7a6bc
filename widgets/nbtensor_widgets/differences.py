"""Marks where listings differ."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby

from nbtensor_widgets.highlighting import Line

CONTEXT = 2
MOST_LINES = 2000  # matching is quadratic at worst

# One more value renumbers all the later ones, which is no difference worth marking.
_SERIAL_NUMBER = re.compile(r"(%[a-z]*|\b(?:t|v|total|loop|then|after|rare|usual))\d+")


def marked(listings: Sequence[Sequence[str]]) -> list[list[Line]]:
    """Lines that the first listing lacks are "added". Those of the first that another lacks are "removed"."""
    base, *others = ([_SERIAL_NUMBER.sub(r"\1", line).strip() for line in lines[:MOST_LINES]] for lines in listings)
    changed: list[set[int]] = [set() for _ in listings]
    for number, other in enumerate(others, 1):
        for kind, start, end, other_start, other_end in SequenceMatcher(None, base, other).get_opcodes():
            if kind != "equal":
                changed[0].update(range(start, end))
                changed[number].update(range(other_start, other_end))
    return [
        [Line(text, mark=("added" if number else "removed") * (at in changed[number])) for at, text in enumerate(lines)]
        for number, lines in enumerate(listings)
    ]


def condensed(lines: Sequence[Line]) -> list[Line]:
    """Long stretches without a mark are left out."""
    kept: list[Line] = []
    for is_marked, group in groupby(lines, lambda line: bool(line.mark)):
        stretch = list(group)
        if not is_marked and len(stretch) > 2 * CONTEXT + 2:
            stretch[CONTEXT:-CONTEXT] = [Line(f"… {len(stretch) - 2 * CONTEXT} lines alike", mark="skipped")]
        kept += stretch
    return kept
