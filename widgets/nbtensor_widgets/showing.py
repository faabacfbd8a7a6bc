"""Puts a run before the user in the richest form that the front end can take, or in a file."""

from __future__ import annotations

import itertools
import math
import os
import timeit
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from time import perf_counter

from nbtensor.runs import verdict
from nbtensor.runs.measuring import INPUTS, NOTHING, CannotMeasure, Progress, Request, carry_out
from nbtensor.runs.measuring.progress import heeding_interrupts
from nbtensor.runs.run import Run
from nbtensor_widgets import idle, outputs, templating, view
from nbtensor_widgets.controls import Explorer
from nbtensor_widgets.detail import BRIEF, FULL
from nbtensor_widgets.small_work import SmallWork, is_small_cell

STOPPED = "Measuring was stopped. The cell itself had finished."
FIRST_VIEW_SECONDS = 0.002  # is all that the first counts for, as it loads what it is drawn with

_views = itertools.count()


def show(run: Run, request: Request = NOTHING, *, is_fresh: bool = False) -> None:
    """Measures what is asked for first. If that is interrupted, what it has found so far is still shown.

    A fresh run is shown by its own cell, which pays for that.
    """
    tab = view.tab_for(request._replace(check=run.differences is not None)) or "Source" * outputs.is_exporting()
    kind = SmallWork if is_fresh and is_small_cell(run) else Explorer
    began, explorer, problems = perf_counter(), kind(run) if outputs.shows_controls() else None, [STOPPED]
    output = explorer.output if explorer else outputs.Output()
    waits, is_charged = not (explorer and idle.will_come()), is_fresh and not outputs.is_exporting()
    if is_charged:
        run._view_seconds = min(perf_counter() - began, math.inf if (is_warm := next(_views)) else FIRST_VIEW_SECONDS)
    try:
        if is_charged and waits and request.bench:  # as the cell would with no flag
            run._view_seconds += min(timeit.repeat(partial(_card, run, "", []), number=1, repeat=2))
        with output.progress() as progress:
            problems = measure(run, request, progress)
    finally:
        notes, began = [verdict.Finding(problem, "warn") for problem in problems], perf_counter()
        if explorer and (tab or waits):
            explorer.open(tab, notes)
        elif explorer:
            idle.when_idle(partial(explorer.open, tab, notes))
        else:
            card = _card(run, tab, notes)
            output.show(card.text, card.html() if outputs.shows_html() else None)
        if is_charged and waits and is_warm and not tab:
            run._view_seconds += perf_counter() - began


def _card(run: Run, tab: str, notes: Sequence[verdict.Finding]) -> templating.Card:
    if not outputs.shows_html():
        return view.line(run, notes)
    return view.whole(run, FULL if outputs.is_exporting() else BRIEF, tab=tab, notes=notes)


def measure(run: Run, request: Request, progress: Progress) -> list[str]:
    """Gives the reasons why anything could not be measured."""
    if request == NOTHING or run not in INPUTS:
        return []
    try:
        with heeding_interrupts(progress) as listener:
            return carry_out(request, INPUTS[run].workload(run), listener)
    except CannotMeasure as error:
        return [] if request == Request(glance=True) else [str(error)]
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["_render_traceback_"] = lambda: [f"KeyboardInterrupt: {STOPPED}"]  # IPython shows just this
        raise


def save(run: Run, path: str | os.PathLike[str]) -> None:
    templating.save_page(Path(path), run._line(), view.whole(run, FULL, tab="Source").html())
