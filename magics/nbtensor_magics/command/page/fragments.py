"""Makes a piece of HTML stand alone: the files that it shows are put inside it, and what cannot be is marked."""

from __future__ import annotations

import base64
import mimetypes
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup, Tag
from bs4.element import PreformattedString
from markupsafe import Markup

LONGEST_ADDRESS = 100

_SOURCES = {"link": ["href"], "object": ["data"], "video": ["poster", "src"]}
_SOURCES |= {tag: ["src"] for tag in ("audio", "embed", "iframe", "img", "script", "source")}
_FETCHING = re.compile(rf"<({'|'.join(_SOURCES)})\b", re.IGNORECASE)
_MEDIA = ("image/", "audio/", "video/")
_FORMULA = re.compile(r"\$.*\$|\\\(.*\\\)|\\\[.*\\\]|\\(begin|ref|eqref)\s*\{", re.DOTALL)
_UNTYPESET_TAGS = frozenset(("annotation", "code", "noscript", "pre", "script", "style", "textarea"))
_UNTYPESET_CLASS = "mathjax_ignore"


class Losses(dict[str, None]):
    """What a page cannot show, in the order met."""

    def mark(self, what: str) -> Markup:
        self[what] = None
        return Markup('<span class="nbt-lost" role="note">Not in this page: {}.</span>').format(what)


def data_url(path: Path) -> str:
    return f"data:{_media_type(path)};base64,{base64.b64encode(path.read_bytes()).decode()}"


def may_be_formula(text: str) -> bool:
    return bool(_FORMULA.search(text))


def has_formula(html: str) -> bool:
    """Whether MathJax would find one."""
    if not may_be_formula(html):
        return False
    return any(
        may_be_formula(text) and not any(map(_is_untypeset, text.parents))
        for text in BeautifulSoup(re.sub(r"<(br|wbr)\s*/?>", " ", html), "html.parser").find_all(string=True)
        if not isinstance(text, PreformattedString)  # as a comment is
    )


def _is_untypeset(element: Tag) -> bool:
    return element.name in _UNTYPESET_TAGS or _UNTYPESET_CLASS in element.get_attribute_list("class")


def standing_alone(html: str, folder: Path, attachments: Mapping[str, Any], losses: Losses) -> str:
    """What comes from the network stays beside its mark, and shows to a reader who has one."""
    if not _FETCHING.search(html):
        return html
    soup = BeautifulSoup(html, "html.parser")
    for element in soup.find_all(list(_SOURCES)):
        for attribute in _SOURCES[element.name]:
            address = str(element.get(attribute, "")).strip()
            if not address or address.lower().startswith(("data:", "about:", "blob:", "#")):
                continue
            try:
                element[attribute] = embedded(address, folder, attachments)
            except LookupError as cause:
                shown = element.find_parent(["audio", "video"]) or element
                shown.insert_after(BeautifulSoup(losses.mark(cause.args[0]), "html.parser"))
                if element.name == "img" and not _is_remote(address):
                    element[attribute] = "data:,"  # which shows its description
    return str(soup)


def embedded(address: str, folder: Path, attachments: Mapping[str, Any]) -> str:
    """Raises a `LookupError` that says why not.

    A notebook may be a stranger's, so it gets only what a JupyterLab started here would serve it, and only media.
    """
    short = address if len(address) <= LONGEST_ADDRESS else f"{address[:LONGEST_ADDRESS]}..."
    if _is_remote(address):
        raise LookupError(f"{short}, which needs the network")
    if address.startswith("attachment:"):
        name = address.removeprefix("attachment:")
        for media_type, content in (attachments.get(name) or attachments.get(unquote(name), {})).items():
            return f"data:{media_type};base64,{content}"
        raise LookupError(f"{short}, which its cell does not have")
    name = unquote(urlsplit(address).path)
    places = (Path(os.path.normpath(folder.absolute() / each)) for each in (name, name.removeprefix("files/")))
    if (path := next(filter(os.path.isfile, places), None)) is None:
        raise LookupError(f"{short}, which is no file")
    if not any(path.is_relative_to(os.path.normpath(root.absolute())) for root in (folder, Path())):
        raise LookupError(f"{short}, which is outside both the notebook's folder and the current one")
    if not _media_type(path).startswith(_MEDIA):
        raise LookupError(f"{short}, which is no picture, sound or film")
    return data_url(path)


def _is_remote(address: str) -> bool:
    return bool(re.match(r"(\w+:)?//", address))


def _media_type(path: Path) -> str:
    return mimetypes.guess_type(path.name)[0] or ("image/webp" if path.suffix == ".webp" else "")
