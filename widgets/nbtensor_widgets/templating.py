"""Fills the templates, and puts what they give in a card: HTML with no script, which outlives the kernel."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import humanize
import jinja2
from markupsafe import Markup, escape

from nbtensor.runs import verdict
from nbtensor_widgets.highlighting import lexer

LONGEST_PLAIN_TEXT = 4000

_SHEETS = "frame", "code", "tabs", "controls", "report"
_FOLDED = '<details class="nbt-saved '
_ID = re.compile(r'(?<=[ <])((?:id|for)="nbt)(?=[0-9a-f]{8}-)')


class Card(NamedTuple):
    text: str  # for a terminal. Its first line is all that shows where styles are dropped, as on GitHub.
    pieces: Sequence[str]  # HTML, from top to bottom
    unstyled: str = ""  # HTML that follows the text where styles are dropped
    frame: str = "nbt"  # the class of what holds the pieces

    def html(self, name: str = "") -> str:
        line, _, rest = self.text[:LONGEST_PLAIN_TEXT].partition("\n")
        pieces, unstyled = Markup("".join(self.pieces)), Markup(self.unstyled)
        return fill("card.html", line=line, rest=rest, pieces=pieces, unstyled=unstyled, name=name, frame=self.frame)

    def second_copy(self) -> list[str]:
        """The pieces with other ids, so that both copies can be in one page."""
        return [_ID.sub(r"\1-", piece) for piece in self.pieces]


def is_card(html: str) -> bool:
    return html.startswith("<style>") and "nbt-plain" in html


def unfolded(html: str) -> str:
    """Cards for a page that is sure to keep its styles. An older browser could not otherwise unfold them."""
    return html.replace(_FOLDED, _FOLDED.replace(" ", " open ", 1))


def fill(template: str, **values: Any) -> str:
    prefix, numbers = f"nbt{secrets.token_hex(4)}", count()
    html = _templates().get_template(template).render(unique=lambda: f"{prefix}-{next(numbers)}", **values)
    return _without_home(html)


def save_page(path: Path, title: str, html: str) -> None:
    page = fill("page.html", title=title, body=Markup(unfolded(html)))
    path.expanduser().write_bytes(page.encode(errors="xmlcharrefreplace"))


def warm_up() -> None:
    """Compiles the templates and the lexers, which would otherwise make the first view slow."""
    for name in _templates().list_templates(["html"]):
        _templates().get_template(name)
    for form in ("python", "llvm", "opencl"):
        lexer(form)


def _without_home(html: str) -> str:
    """Views get shared, and a path in the code or in a driver's message would tell the user's name."""
    home = os.path.expanduser("~")  # noqa: PTH111 (`Path.home` raises where there is none)
    if len(home) < 2 or home not in html:
        return html
    return re.sub(rf"(?<![\w)\].]){re.escape(home)}(?![\w.-])", "~", html)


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
    sheets = (files("nbtensor_widgets") / "styles" / f"{name}.css" for name in _SHEETS)
    style = re.sub(r"/\*.*?\*/", "", "".join(sheet.read_text("utf-8") for sheet in sheets), flags=re.DOTALL)
    environment.globals["style"] = Markup(re.sub(r"\s*([{};])\s*", r"\1", style))
    return environment


def _prose(text: str) -> Markup:
    """Text in which backticks mark code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
