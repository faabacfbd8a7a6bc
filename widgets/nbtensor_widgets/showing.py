"""Puts a run before the user in the richest form that the front end can take, or in a file."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from time import perf_counter

from nbtensor.runs import verdict
from nbtensor.runs.measuring import INPUTS, NOTHING, CannotMeasure, Progress, Request, carry_out
from nbtensor.runs.run import Run
from nbtensor_widgets import idle, outputs, templating, view
from nbtensor_widgets.controls import Explorer
from nbtensor_widgets.detail import BRIEF, FULL
from nbtensor_widgets.small_work import SmallWork, is_small_cell

STOPPED = "Measuring was stopped. The cell itself had finished."


def show(run: Run, request: Request = NOTHING, *, is_fresh: bool = False) -> None:
    """Measures what is asked for first. If that is interrupted, what it has found so far is still shown.

    A fresh run is shown by its own cell, which pays for that.
    """
    tab = view.tab_for(request._replace(check=run.differences is not None)) or "Source" * outputs.is_exporting()
    kind = SmallWork if is_fresh and is_small_cell(run) else Explorer
    began, explorer, problems = perf_counter(), kind(run) if outputs.shows_controls() else None, [STOPPED]
    output = explorer.output if explorer else outputs.Output()
    if is_fresh:
        run._magic_seconds += perf_counter() - began
    try:
        with output.progress() as progress:
            problems = measure(run, request, progress)
    finally:
        notes = [verdict.Finding(problem, "warn") for problem in problems]
        if explorer and tab:
            explorer.open(tab, notes)
        elif explorer:
            idle.when_idle(partial(explorer.open, tab, notes))
        elif outputs.shows_html():
            card = view.whole(run, FULL if outputs.is_exporting() else BRIEF, tab=tab, notes=notes)
            output.show(card.text, card.html())
        else:
            output.show(view.line(run, notes).text)


def measure(run: Run, request: Request, progress: Progress) -> list[str]:
    """Gives the reasons why anything could not be measured."""
    if request == NOTHING or run not in INPUTS:
        return []
    try:
        return carry_out(request, INPUTS[run].workload(run), progress)
    except CannotMeasure as error:
        return [] if request == Request(glance=True) else [str(error)]
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["_render_traceback_"] = lambda: [f"KeyboardInterrupt: {STOPPED}"]  # IPython shows just this
        raise


def save(run: Run, path: str | os.PathLike[str]) -> None:
    templating.save_page(Path(path), run._line(), view.whole(run, FULL, tab="Source").html())
