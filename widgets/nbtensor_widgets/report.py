"""The cells of a notebook or a script by time, each with what it gained and what held it back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from nbtensor.runs import advice, verdict
from nbtensor.runs.measuring import INPUTS, CannotMeasure, Progress, Request, carry_out
from nbtensor.runs.measuring.progress import within
from nbtensor.runs.run import Run
from nbtensor.runs.shares import NOTABLE_SECONDS
from nbtensor_widgets import outputs, templating, view
from nbtensor_widgets.detail import BRIEF
from nbtensor_widgets.templating import Card, fill

MOST_ROWS = 100
MOST_OPENED = 12  # of the slowest cells: their gains are measured, and their explorers are in the list


class Entry(NamedTuple):
    name: str
    title: str
    seconds: float
    run: Run | None  # None if nothing was captured
    passed_over: str = ""  # its text, if `%uop_auto` saw no work in it that would repay compiling


class Row(NamedTuple):
    entry: Entry
    gain: verdict.Finding
    obstacle: str
    explorer: Markup


def show(entries: Iterable[Entry], hint: str) -> None:
    output, ranked = outputs.Output(), _ranked(entries)
    try:
        with output.progress() as progress:
            _measure(ranked, progress)
    finally:
        card = _card(ranked, hint)
        output.show(card.text, card.html() if outputs.shows_html() else None)


def save(entries: Iterable[Entry], title: str, path: Path) -> None:
    _measure(ranked := _ranked(entries), lambda *_: None)
    templating.save_page(path, title, _card(ranked, "").html())


def _ranked(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: -entry.seconds)


def _opened(ranked: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in ranked[:MOST_ROWS] if entry.run][:MOST_OPENED]


def _measure(ranked: Sequence[Entry], progress: Progress) -> None:
    opened = _opened(ranked)
    for number, (name, _, _, run, _) in enumerate(opened):
        if run and run in INPUTS and run._has_compiled_work and run.benchmark is None:
            share = within(progress, number / len(opened), (number + 1) / len(opened), name)
            with suppress(CannotMeasure):
                carry_out(Request(gain=True), INPUTS[run].workload(run, for_timing=True), share)


def _card(ranked: Sequence[Entry], hint: str) -> Card:
    opened = _opened(ranked)
    rows = [_row(entry, is_opened=any(entry is each for each in opened)) for entry in ranked[:MOST_ROWS]]
    total = sum(entry.seconds for entry in ranked)
    summary = f"{verdict.count(len(ranked), 'cell')} · {verdict.duration(total)}"
    texts = (
        " · ".join(filter(None, (entry.name, verdict.duration(entry.seconds), entry.title, gain.text, obstacle)))
        for entry, gain, obstacle, _ in rows
    )
    html = fill("report.html", summary=summary, rows=rows, total=total or 1.0, cells=len(ranked), hint=hint)
    return Card("\n".join([summary, *texts, hint]).rstrip(), [html], frame="nbt-report")


def _row(entry: Entry, *, is_opened: bool) -> Row:
    if (run := entry.run) is None:
        status = "too little array work to repay compiling" if entry.passed_over else "not captured"
        instead = advice.instead(entry.passed_over, "") if entry.seconds > NOTABLE_SECONDS else ""
        return Row(entry, verdict.Finding(status), instead, Markup())
    if run.benchmark:
        gain = verdict.cell_speed(run.benchmark)
    else:
        gain = verdict.Finding("not measured" if run._has_compiled_work else "nothing compiled")
    obstacle = str(advice.costliest_obstacle(run) or "")
    pieces = view.whole(run, BRIEF, tab="Source").pieces if is_opened else ()
    return Row(entry, gain, obstacle, Markup("".join(pieces)))
