"""A `Run` as a card. Tabs are radio buttons, and links are CSS."""

from __future__ import annotations

from collections.abc import Sequence

from nbtensor.runs import advice, verdict
from nbtensor.runs.measuring import INPUTS, Request
from nbtensor.runs.run import Run
from nbtensor_widgets.detail import Detail
from nbtensor_widgets.tabs import compare, graph, kernels, loops, rewrites, schedule, source
from nbtensor_widgets.templating import Card, fill

ROW_OF_TABS = 1  # its place among the card's pieces


def line(run: Run, notes: Sequence[verdict.Finding] = ()) -> Card:
    """The verdict, with no tabs."""
    text = "\n".join([str(run), *(f"  {note.text}" for note in notes)])
    reasons = [] if run._has_compiled_work else [f"Line {each.line}: {each.reason}." for each in run.fallbacks[:1]]
    notes = [*notes, *(verdict.Finding(remark, "warn") for remark in (*reasons, *run._remarks))]
    return Card(text, [fill("verdict.html", findings=run._findings(), notes=notes)])


def whole(
    run: Run, detail: Detail, *, tab: str = "", notes: Sequence[verdict.Finding] = (), has_controls: bool = False
) -> Card:
    """`tab` is the one that starts open. A full view without controls leaves out the tabs that would be empty."""
    plots = []
    if run.benchmark:
        from nbtensor_widgets.tabs import benchmark  # late, as matplotlib is slow to import

        plots = benchmark.plots(run)
    titles = _titles(run, can_measure=run in INPUTS and (has_controls or not detail.is_full))
    listings, native = kernels.listings(run, detail), loops.shown(run, detail)
    steppers = {each.name: loops.steps(each) for each in native} | rewrites.steppers(run) if detail.is_full else None
    try:
        drawings, graphviz_failure = graph.drawings(run, detail), ""
    except ImportError as error:
        drawings, graphviz_failure = [], str(error)
    panels = fill(
        "panels.html",
        run=run,
        titles=titles,
        obstacle=advice.costliest_obstacle(run),
        rows=source.rows(run, detail, native),
        drawings=drawings,
        graphviz_failure=graphviz_failure,
        timeline=schedule.timeline(run, detail.events),
        cards=schedule.cards(run, detail.kernels),
        manual=schedule.step_manual(),
        listings=listings,
        steppers=steppers,
        native=native,
        columns=compare.columns(run.comparison) if run.comparison else None,
        plots=plots,
    )
    top, row = line(run, notes), fill("row.html", titles=titles, open_tab=tab if tab in titles else "")
    return Card(top.text, [*top.pieces, row, panels], unstyled=fill("unstyled.html", listings=listings))


def tab_for(request: Request) -> str:
    """The tab that answers it."""
    if request.compare is not None or request.tune is not None:
        return "Compare"
    return "Benchmark" if request.bench else "Check" if request.check else ""


def _titles(run: Run, *, can_measure: bool) -> list[str]:
    if not (run.kernels or run.loops):
        return ["Source", *(["Benchmark"] if run._ledger.native and (can_measure or run.benchmark) else [])]
    measured = {
        "Compare": run.comparison or run.tunings or run.loops or None,
        "Benchmark": run.benchmark,
        "Check": run.differences,
    }
    studies = (title for title, figures in measured.items() if can_measure or figures is not None)
    return ["Source", "Graph", "Schedule", "Kernels", "Rewrites", *studies]
