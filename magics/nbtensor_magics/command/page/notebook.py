"""A notebook with its outputs as one HTML page."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import jinja2
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from traitlets.config import Config

from nbtensor_magics.command.page import index, prose, scripts
from nbtensor_magics.command.page.contents import Contents


class Page(NamedTuple):
    html: str
    losses: Iterable[str]


def page(notebook: NotebookNode, path: Path, page_of: Callable[[str], str | None]) -> Page:
    """Changes the notebook. `page_of` gives the page that a link to another notebook is to lead to."""
    contents = Contents(notebook, path.parent, page_of)
    notebook.metadata.pop("widgets", None)
    texts = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"][: index.CELLS_TO_READ]
    title = index.title(prose.to_html("\n\n".join(texts), page_of)) or path.stem
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = contents.outputs(cell.outputs)

    @jinja2.pass_context
    def markdown(context: jinja2.runtime.Context, text: str) -> str:
        return contents.markdown(text, context["cell"].get("attachments"))

    # nbconvert parses its whole page again, which takes seconds for each explorer. So those go in afterwards.
    marker, held = secrets.token_hex(8), list[str]()

    def hold(html: str) -> str:
        held.append(html)
        return f"<!--{marker} {len(held) - 1}-->"

    exporter = HTMLExporter(
        Config({"HighlightMagicsPreprocessor": {"languages": {"%%uop": "python"}}}),
        extra_loaders=[scripts.TEMPLATES.loader],
        template_file="notebook.html.j2",
        filters={"markdown2html": markdown, "hold": hold},
    )
    exporter.log.disabled = True  # of pictures with no description
    html, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": title}})
    head, body = html.split("</head>", 1)
    body, _, end = body.rpartition("</body>")
    body = re.sub(rf"<!--{marker} (\d+)-->", lambda match: held[int(match[1])], body)
    ending = scripts.ending(contents.libraries, contents.extensions, contents.widget_state(), bool(contents.losses))
    return Page(f"{_unindented(head)}</head>{body}{ending}</body>{end}", contents.losses)


def _unindented(text: str) -> str:
    return re.sub(r"\n\s+", "\n", text)
