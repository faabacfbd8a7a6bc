"""Markdown as HTML that asks for nothing: pictures are embedded, and formulas are MathML, which browsers draw."""

from __future__ import annotations

import html
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from xml.etree.ElementTree import tostring

from bs4 import BeautifulSoup
from latex2mathml.converter import convert_to_element
from nbconvert.filters.markdown_mistune import InvalidNotebook, IPythonRenderer, MarkdownWithMath


def to_html(text: str, folder: Path, pages: Mapping[Path, str], attachments: dict[str, Any] | None = None) -> str:
    """`pages` names the page that each notebook of this export becomes, so that links between them still lead there."""
    renderer = _Renderer(escape=False, embed_images=True, path=str(folder), attachments=attachments)
    soup = BeautifulSoup(MarkdownWithMath(renderer=renderer).render(text), "html.parser")
    for link in soup.select("a[href*='.ipynb']:not([href*='//'])"):
        target = urlsplit(str(link["href"]))
        if page := pages.get((folder / unquote(target.path)).resolve()):
            link["href"] = target._replace(path=quote(page)).geturl()
        else:
            link.unwrap()
    return str(soup)


class _Renderer(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline") or super().inline_math(body)

    def block_math(self, body: str) -> str:
        return _mathml(body, "block") or super().block_math(body)

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(body if name.startswith("equation") else rf"\begin{{{name}}}{body}\end{{{name}}}")

    def _html_embed_images(self, html: str) -> str:
        """nbconvert would close every opening tag on the spot."""
        return super()._html_embed_images(html) if "<img" in html.lower() else html

    def _embed_image_or_attachment(self, src: str) -> str:
        """A picture that was lost when its cell was copied shows as its description, as it does in Jupyter."""
        try:
            return super()._embed_image_or_attachment(unquote(src) if "//" not in src else src)
        except InvalidNotebook:
            return "data:,"


def _mathml(latex: str, display: str) -> str | None:
    try:
        formula = convert_to_element(latex, display=display)
    except Exception:  # its errors have no common class
        return None
    for element in formula.iter():
        element.text = element.text and html.unescape(element.text)  # it leaves entities in the text
    return tostring(formula, encoding="unicode")
