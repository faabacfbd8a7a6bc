"""Puts a run before the user in the richest form that the front end can take, or in a file."""

from __future__ import annotations

import os
from pathlib import Path

from markupsafe import Markup

from nbtensor.runs import verdict
from nbtensor.runs.measuring import NOTHING, CannotMeasure, Progress, Request, carry_out
from nbtensor.runs.run import Run
from nbtensor_widgets import outputs, view
from nbtensor_widgets.controls import Explorer
from nbtensor_widgets.detail import BRIEF, FULL


def show(run: Run, request: Request = NOTHING) -> None:
    """Measures what is asked for first. If that is interrupted, what it has found so far is still shown."""
    tab = view.tab_for(request._replace(check=run.differences is not None)) or "Source" * outputs.is_exporting()
    output, problems = outputs.Output(), ["Measuring was stopped. The cell itself had finished."]
    try:
        with output.progress() as progress:
            problems = measure(run, request, progress)
    finally:
        notes = [verdict.Finding(problem, "warn") for problem in problems]
        text = "\n".join([str(run), *(f"  {problem}" for problem in problems)])
        if outputs.shows_controls():
            Explorer(run, output).open(tab, notes)
        elif outputs.shows_html():
            output.show(text, view.render(run, FULL if outputs.is_exporting() else BRIEF, tab=tab, notes=notes))
        else:
            output.show(text)


def measure(run: Run, request: Request, progress: Progress) -> list[str]:
    """Gives the reasons why anything could not be measured."""
    if request == NOTHING or run._inputs is None:
        return []
    try:
        return carry_out(request, run._inputs.workload(run), progress)
    except CannotMeasure as error:
        return [] if request == Request(glance=True) else [str(error)]


def save(run: Run, path: str | os.PathLike[str]) -> None:
    page = view.fill("page.html", title=verdict.line(run), view=Markup(view.render(run, FULL, tab="Source")))
    Path(path).expanduser().write_bytes(page.encode(errors="xmlcharrefreplace"))
