"""The index of a folder of pages. It is made from the pages themselves, so it lists those of earlier exports too."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bs4 import BeautifulSoup, Tag
from markupsafe import Markup

from nbtensor_magics.command.page import fragments, libraries, scripts

NAME = "index.html"
CELLS_TO_READ = 3

_INDEX = "<h1>Notebooks</h1>"
_ENTRY = re.compile(r'<h2><a href="([^"]+)"')
_PAGE = '<body class="jp-Notebook"'
_PROSE = re.compile(
    r'<div class="jp-RenderedHTMLCommon jp-RenderedMarkdown jp-Markdown.*?(?=class="jp-Cell |</main>)', re.S
)


class Summary(NamedTuple):
    title: str  # these two are `Markup` if they hold a formula
    opening: str


def exists(folder: Path) -> bool:
    """Whether the folder has an index of ours."""
    return _INDEX in _text(folder / NAME)


def index(folder: Path, exported: Iterable[str]) -> str:
    """Pages keep the order that they had. Those just exported follow, and then any others."""
    earlier = [unquote(html.unescape(name)) for name in _ENTRY.findall(_text(folder / NAME))]
    names = dict.fromkeys([*earlier, *exported, *sorted(path.name for path in folder.glob("*.html"))])
    entries = {name: summary for name in names if name != NAME and (summary := _summary(folder / name))}
    has_formula = any(isinstance(text, Markup) for summary in entries.values() for text in summary)
    ending = scripts.ending([libraries.FORMULAS] if has_formula else [])
    return scripts.TEMPLATES.get_template("contents.html").render(entries=entries, ending=Markup(ending))


def title(prose: str) -> str:
    heading = _heading(prose)
    return heading.get_text() if heading else ""


def _summary(page: Path) -> Summary | None:
    """The first heading, and the paragraph after it."""
    if _PAGE not in (text := _text(page)):
        return None
    cells = (match[0].removesuffix("<div ") for match in islice(_PROSE.finditer(text), CELLS_TO_READ))
    if (heading := _heading("".join(cells))) is None:
        named = re.search(r"<title>(.*?)</title>", text, re.S)
        return Summary(html.unescape(named[1]) if named else page.stem, "")
    paragraph = heading.find_next("p")
    return Summary(_words(heading), _words(paragraph) if paragraph else "")


def _heading(prose: str) -> Tag | None:
    soup = BeautifulSoup(prose, "html.parser")
    for each in soup.select(".anchor-link, .nbt-lost"):
        each.decompose()
    return soup.select_one("h1, h2")


def _words(element: Tag) -> str:
    """Beside a formula, each piece stays in an element of its own, so that MathJax sees what it saw in the page."""
    if not fragments.has_formula(str(element)):
        return element.get_text()
    pieces = (("code" if piece.find_parent("code") else "span", piece) for piece in element.find_all(string=True))
    return Markup().join(Markup("<{0}>{1}</{0}>").format(tag, str(piece)) for tag, piece in pieces)


def _text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""
