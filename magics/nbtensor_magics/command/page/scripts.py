"""What a page ends with: the libraries that it needs, if any, and the script that draws with them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import Any

import jinja2

from nbtensor_magics.command.page.libraries import Extension, Library, packed

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)


def ending(
    libraries: Collection[Library],
    extensions: Collection[Extension] = (),
    widgets: Mapping[str, Any] | None = None,
    has_marks: bool = False,
) -> str:
    carried = packed(tuple(sorted(libraries)), tuple(sorted(extensions))) | {"widgets": widgets} if libraries else None
    return TEMPLATES.get_template("ending.html").render(
        carried=carried, has_marks=has_marks, version=version("jupyterlab")
    )
