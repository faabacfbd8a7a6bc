"""Prepares each thing that a notebook shows, and notes what the page must carry in order to draw it.

In: Markdown, an output or a widget. Out: HTML or text, or data for one of JupyterLab's renderers to draw in the page.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pygments
from markupsafe import Markup
from nbformat import NotebookNode, from_dict
from pygments.formatters import HtmlFormatter
from pygments.lexers import JsonLexer

from nbtensor_magics.command.page import fragments, libraries, prose
from nbtensor_magics.command.page.libraries import Extension, Library
from nbtensor_widgets.live import WIDGET, is_live_copy
from nbtensor_widgets.templating import is_card, unfolded

WIDGET_STATES = "application/vnd.jupyter.widget-state+json"
WIDGET_MANAGER = "@jupyter-widgets/jupyterlab-manager"
DIAGRAM, HTML, TEXT = "text/vnd.mermaid", "text/html", "text/plain"
LONGEST_COLOURED_JSON = 100_000

# In JupyterLab's order of preference. A type that is not here needs a renderer of its own.
_TYPES = ("application/javascript", "application/json", HTML, "text/markdown", DIAGRAM, "text/latex", "image/svg+xml")
_TYPES_OF_PICTURE = ("image/bmp", "image/png", "image/jpeg", "image/gif", "image/webp")
_CHART = re.compile(r"application/vnd\.(vega\.v5|vegalite\.v[345])\+json")
_REFERENCE = re.compile(r'"IPY_MODEL_([^"\\]+)"')
_WIDGET_MODULES = ("@jupyter-widgets/base", "@jupyter-widgets/controls", "@jupyter-widgets/output")


class Contents:
    def __init__(self, notebook: NotebookNode, folder: Path, page_of: Callable[[str], str | None]) -> None:
        saved = notebook.metadata.get("widgets", {}).get(WIDGET_STATES, {})
        self.saved: Mapping[str, Any] = saved.get("state", saved)  # Colab leaves out a level
        self.folder, self.page_of = folder, page_of
        self.losses, self.models = fragments.Losses(), dict[str, Any]()
        self.libraries, self.extensions = set[Library](), set[Extension]()

    def markdown(self, text: str, attachments: Mapping[str, Any] | None = None) -> str:
        html = prose.to_html(text, self.page_of)
        if '<div class="jp-Mermaid">' in html:
            self.libraries |= {libraries.OUTPUTS, libraries.DIAGRAMS}
        return self.html(html, attachments)

    def html(self, html: str, attachments: Mapping[str, Any] | None = None) -> str:
        if is_card(html):  # it fetches nothing and has no formula, and would take seconds to read
            return unfolded(html)
        if fragments.has_formula(html):
            self.libraries.add(libraries.FORMULAS)
        return fragments.standing_alone(html, self.folder, attachments or {}, self.losses)

    def outputs(self, outputs: list[NotebookNode]) -> list[NotebookNode]:
        """Each is left with the one form that is to be shown. One that is to be drawn keeps its text too."""
        return [
            from_dict({**output, "data": self._form(output.data)}) if output.get("data") else output
            for output in outputs
            if not is_live_copy(output.get("data", {}))
        ]

    def _form(self, data: Mapping[str, Any]) -> dict[str, Any]:
        text, known = data.get(TEXT, ""), [*_TYPES, *_TYPES_OF_PICTURE]
        unknown = [kind for kind in data if kind not in (*known, TEXT)]
        causes = [self._prepare(kind, data[kind]) for kind in unknown]
        if None in causes:
            return {(kind := unknown[causes.index(None)]): data[kind], TEXT: text}
        match kind := next((kind for kind in known if kind in data), TEXT):
            case "text/html":
                return {HTML: self.html(data[kind])}
            case "text/markdown":
                return {HTML: f'<div class="jp-RenderedMarkdown">{self.markdown(data[kind])}</div>'}
            case "application/json":
                return {HTML: _json(data[kind])}
            case "image/bmp" | "image/gif" | "image/webp":
                return {HTML: str(Markup('<img src="data:{};base64,{}">').format(kind, data[kind]))}
            case "text/latex":
                self.libraries.add(libraries.FORMULAS)
            case "text/vnd.mermaid":
                self.libraries |= {libraries.OUTPUTS, libraries.DIAGRAMS}
                return {kind: data[kind], TEXT: data[kind]}
            case "text/plain" if causes and (WIDGET in data or text[:1] in "<"):  # it only stands in for the real thing
                mark = self.losses.mark(str(causes[0]))
                return {HTML: str(Markup('{}<pre class="mathjax_ignore">{}</pre>').format(mark, text))}
        return {kind: data.get(kind, "")}

    def _prepare(self, kind: str, value: Any) -> str | None:
        """Notes what draws it, or else says what is lost."""
        if kind == WIDGET:
            return self._prepare_widget(value.get("model_id"))
        if extension := libraries.renderer_of(kind):
            self.extensions.add(extension)
        elif _CHART.fullmatch(kind):
            self.libraries.add(libraries.CHARTS)
        else:
            return f"an output of the type {kind}, which no installed extension of JupyterLab draws"
        self.libraries.add(libraries.OUTPUTS)
        return None

    # Widgets

    def _prepare_widget(self, name: str) -> str | None:
        names = list(self._parts(name))
        if any("model_module" not in self.saved.get(each, {}) for each in names):
            return "a widget whose state was not saved with the notebook"
        modules = {self.saved[each]["model_module"] for each in names}.difference(_WIDGET_MODULES) | {WIDGET_MANAGER}
        if absent := sorted(modules - libraries.extensions().keys()):
            return f"a widget of {absent[0]}, whose extension of JupyterLab is not installed"
        self.extensions.update(libraries.extensions()[module] for module in modules)
        self.libraries |= {libraries.OUTPUTS, libraries.ICONS}
        for each in names:
            self._add_model(each)
        return None

    def _parts(self, name: str) -> Iterator[str]:
        """Only these go in the page. A widget that was never shown may hold anything."""
        names, seen = [name], {name}
        for each in names:
            yield each
            state = json.dumps(self.saved.get(each, {}).get("state"))
            names += (fresh := [part for part in dict.fromkeys(_REFERENCE.findall(state)) if part not in seen])
            seen.update(fresh)

    def _add_model(self, name: str) -> None:
        if name in self.models:
            return
        model = self.models[name] = {**self.saved[name], "state": (state := dict(self.saved[name].get("state", {})))}
        match model.get("model_name"):
            case "OutputModel":
                state["outputs"] = self.outputs([from_dict(output) for output in state.get("outputs", ())])
                return
            case "HTMLModel" | "HTMLMathModel":
                state["value"] = fragments.standing_alone(state.get("value", ""), self.folder, {}, self.losses)
            case "PasswordModel":  # these two hold more than they show
                state["value"] = "*" * len(state.get("value", ""))
            case "FileUploadModel":
                model["buffers"], state["value"] = [], [{} for _ in state.get("value", ())]
        if any(map(fragments.may_be_formula, _texts(state))):
            self.libraries.add(libraries.FORMULAS)

    def widget_state(self) -> dict[str, Any]:
        """With the links between the widgets that are shown, which work without Python."""
        for name, model in self.saved.items():
            is_link = model.get("model_name") in ("LinkModel", "DirectionalLinkModel")
            if is_link and self.models.keys() >= set(self._parts(name)) - {name}:
                self._add_model(name)
        return {"version_major": 2, "version_minor": 0, "state": self.models}


def _texts(state: Mapping[str, Any]) -> Iterator[str]:
    for value in state.values():
        yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str))


def _json(value: Any) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    if len(text) > LONGEST_COLOURED_JSON:
        return str(Markup("<pre>{}</pre>").format(text))
    return pygments.highlight(text, JsonLexer(), HtmlFormatter(wrapcode=True))
