"""A notebook with its outputs as one HTML page, and an index of such pages. Neither loads anything from elsewhere."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter
from nbformat import NotebookNode, from_dict
from traitlets.config import Config

from nbtensor_magics.command import prose

_WIDGET = "application/vnd.jupyter.widget-view+json"
_WIDGET_STATES = "application/vnd.jupyter.widget-state+json"
_TEMPLATES = jinja2.PackageLoader(__package__)


class Summary(NamedTuple):
    title: str
    opening: str


def summary(notebook: NotebookNode, path: Path) -> Summary:
    """The first heading, and the paragraph after it."""
    texts = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    soup = BeautifulSoup(prose.to_html("\n\n".join(texts[:3]), path.parent, {}), "html.parser")
    if (heading := soup.select_one("h1, h2")) is None:
        return Summary(path.stem, "")
    paragraph = heading.find_next("p")
    return Summary(heading.get_text().removesuffix("¶"), paragraph.get_text() if paragraph else "")


def index(entries: Mapping[str, Summary]) -> str:
    return jinja2.Environment(loader=_TEMPLATES, autoescape=True).get_template("contents.html").render(entries=entries)


def page(notebook: NotebookNode, path: Path, pages: Mapping[Path, str]) -> str:
    """Takes the notebook's widgets out of it. `pages` names the page of each notebook in the export."""
    widgets = notebook.metadata.pop("widgets", {}).get(_WIDGET_STATES, {})
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [still for output in cell.outputs for still in _still(output, widgets.get("state", widgets))]

    @jinja2.pass_context
    def markdown(context: jinja2.runtime.Context, text: str) -> str:
        return prose.to_html(text, path.parent, pages, context["cell"].get("attachments"))

    # nbconvert parses its whole page again, which takes seconds for each explorer. So those go in afterwards.
    marker, held = secrets.token_hex(8), list[str]()

    def hold(html: str) -> str:
        held.append(html)
        return f"<!--{marker} {len(held) - 1}-->"

    exporter = HTMLExporter(
        Config({"HighlightMagicsPreprocessor": {"languages": {"%%uop": "python"}}}),
        extra_loaders=[_TEMPLATES],
        template_file="notebook.html.j2",
        filters={"markdown2html": markdown, "hold": hold},
    )
    exporter.log.disabled = True  # of pictures with no description
    html, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": summary(notebook, path).title}})
    return re.sub(rf"<!--{marker} (\d+)-->", lambda match: held[int(match[1])], html)


def _still(output: NotebookNode, states: Mapping[str, Any]) -> Iterator[NotebookNode]:
    """A widget is dead without a kernel. What it shows stays: a picture of itself, or the outputs inside it."""
    if _WIDGET not in output.get("data", {}):
        yield output
        return
    models = [output.data.pop(_WIDGET).get("model_id")]
    if output.data.keys() - {"text/plain"}:
        yield output
    for model in models:
        state = states.get(model, {}).get("state", {})
        models += (name for child in state.get("children", ()) if (name := child.split("_")[-1]) not in models)
        yield from (from_dict(inner) for inner in state.get("outputs", ()) if _WIDGET not in inner.get("data", {}))
