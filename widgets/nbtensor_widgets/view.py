"""A `Run` as HTML with no script, so that it outlives the kernel. Tabs are radio buttons, and links are CSS."""

from __future__ import annotations

import re
import secrets
from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from itertools import count
from typing import Any

import humanize
import jinja2
from markupsafe import Markup, escape

from nbtensor.runs import verdict
from nbtensor.runs.measuring import Request
from nbtensor.runs.run import Run
from nbtensor_widgets.detail import Detail
from nbtensor_widgets.highlighting import lexer
from nbtensor_widgets.tabs import compare, graph, kernels, rewrites, schedule, source

LONGEST_PLAIN_TEXT = 4000


def render(
    run: Run, detail: Detail, *, tab: str = "", notes: Sequence[verdict.Finding] = (), has_controls: bool = False
) -> str:
    """`tab` is the one that starts open. A full view without controls leaves out the tabs that would be empty."""
    plots = []
    if run.benchmark:
        from nbtensor_widgets.tabs import benchmark  # late, as matplotlib is slow to import

        plots = benchmark.plots(run)
    return fill(
        "view.html",
        run=run,
        detail=detail,
        open_tab=tab,
        notes=[*notes, *(verdict.Finding(remark, "warn") for remark in run._remarks)],
        has_controls=has_controls,
        findings=list(verdict.findings(run)),
        plain=str(run)[:LONGEST_PLAIN_TEXT],
        rows=source.rows(run, detail),
        drawings=graph.drawings(run, detail),
        timeline=schedule.timeline(run, detail.events),
        cards=schedule.cards(run, detail.kernels),
        manual=schedule.step_manual(),
        listings=kernels.listings(run, detail),
        steppers=rewrites.steppers(run) if detail.is_full else None,
        columns=compare.columns(run.comparison) if run.comparison else None,
        plots=plots,
    )


def is_view(html: str) -> bool:
    return html.startswith("<style>") and '<div class="nbt-plain ' in html


def tab_for(request: Request) -> str:
    """The tab that answers it."""
    if request.compare is not None or request.tune is not None:
        return "Compare"
    return "Benchmark" if request.bench else "Check" if request.check else ""


def fill(template: str, **values: Any) -> str:
    prefix, numbers = f"nbt{secrets.token_hex(4)}", count()
    return _templates().get_template(template).render(unique=lambda: f"{prefix}-{next(numbers)}", **values)


def warm_up() -> None:
    """Compiles the templates and the lexers, which would otherwise make the first view slow."""
    for name in _templates().list_templates(["html"]):
        _templates().get_template(name)
    for form in ("python", "llvm", "opencl"):
        lexer(form)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nbtensor_widgets"),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "duration": verdict.duration,
        "ratio": verdict.ratio,
        "counted": verdict.count,
        "agreement": verdict.agreement,
        "bytes": humanize.naturalsize,
        "metric": partial(humanize.metric, precision=3),
        "prose": _prose,
    }
    sheets = (files("nbtensor_widgets") / "styles" / f"{name}.css" for name in ("frame", "code", "tabs", "controls"))
    style = re.sub(r"/\*.*?\*/", "", "".join(sheet.read_text("utf-8") for sheet in sheets), flags=re.DOTALL)
    environment.globals["style"] = Markup(re.sub(r"\s*([{};])\s*", r"\1", style))
    return environment


def _prose(text: str) -> Markup:
    """Text in which backticks mark code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
