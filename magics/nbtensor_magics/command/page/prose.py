"""Markdown as HTML. Formulas stay as they were written, for MathJax."""

from __future__ import annotations

from collections.abc import Callable
from urllib.parse import quote, unquote, urlsplit

from bs4 import BeautifulSoup
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

from nbtensor_magics.command.page.fragments import may_be_formula

_DOLLAR = "\ue024"  # a private character, which stands for a dollar sign that begins no formula


def to_html(text: str, page_of: Callable[[str], str | None]) -> str:
    """`page_of` names the page that a notebook has become, so that links to it still lead there."""
    html = MarkdownWithMath(renderer=_Renderer(escape=False)).render(text).replace(f"\\{_DOLLAR}", _DOLLAR)
    soup = BeautifulSoup(html, "html.parser")
    for link in soup.select("a[href*='.ipynb']:not([href*='//'])"):
        target = urlsplit(str(link["href"]))
        if page := page_of(unquote(target.path)):
            link["href"] = target._replace(path=quote(page)).geturl()
        else:
            link.unwrap()
    for piece in soup.find_all(string=lambda piece: _DOLLAR in (piece or "")):
        if may_be_formula(piece.replace(_DOLLAR, "$")):  # no formula reaches across an element
            apart = piece.output_ready().replace(_DOLLAR, "<span>$</span>")
            piece.replace_with(BeautifulSoup(apart, "html.parser"))
    return str(soup).replace(_DOLLAR, "$").replace(quote(_DOLLAR), "$")


class _Renderer(IPythonRenderer):
    def text(self, text: str) -> str:
        return super().text(text).replace("$", _DOLLAR)

    def _embed_image_or_attachment(self, src: str) -> str:
        """That is done afterwards, for pictures in Markdown and in HTML alike."""
        return src
