"""Takes from the installed JupyterLab the scripts that a page needs, so that the page draws with the very same code.

In: libraries and extensions. Out: their scripts, with their fonts inside, as one compressed text for `draw.js`.
"""

from __future__ import annotations

import base64
import gzip
import json
import re
from collections.abc import Container, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from jupyter_core.paths import jupyter_path

from nbtensor_magics.command.page.bundle import ASSET, Bundle, chunks_in
from nbtensor_magics.command.page.fragments import data_url


class Library(NamedTuple):
    """Packages that are built into JupyterLab, and a pattern that tells the style sheets that go with them."""

    packages: tuple[str, ...]
    sheets: str = "(?!)"


class Extension(NamedTuple):
    """One that a Python package has installed for JupyterLab, as ipywidgets and plotly do."""

    name: str
    entry: Path
    plugins: str | None  # what the entry calls each of its two parts
    renderers: str | None

    def scripts(self) -> list[Path]:
        return [self.entry, *(path for path, _, _ in chunks_in(self.entry.parent))]


FORMULAS = Library(("@jupyterlab/mathjax-extension",), r"font-family: MJX|mjx-container\[jax")
OUTPUTS = Library(("@jupyterlab/rendermime", "@lumino/widgets"))
DIAGRAMS = Library(("@jupyterlab/mermaid",), r"\.jp-RenderedMermaid")
CHARTS = Library(("@jupyterlab/vega5-extension",))
ICONS = Library((), "Font Awesome Free")


@cache
def extensions() -> dict[str, Extension]:
    found = {}
    for folder in map(Path, reversed(jupyter_path("labextensions"))):
        for manifest in [*folder.glob("*/package.json"), *folder.glob("@*/*/package.json")]:
            package = json.loads(manifest.read_bytes())
            if built := package.get("jupyterlab", {}).get("_build"):
                name, entry = package["name"], manifest.parent / built["load"]
                found[name] = Extension(name, entry, built.get("extension"), built.get("mimeExtension"))
    return found


@cache
def renderer_of(media_type: str) -> Extension | None:
    """Only its code says which types an extension draws."""
    renderers, quoted = (each for each in extensions().values() if each.renderers), f'"{media_type}"'.encode()
    return next((each for each in renderers if any(quoted in path.read_bytes() for path in each.scripts())), None)


@lru_cache(maxsize=8)  # the pages of a site mostly need the same
def packed(libraries: Sequence[Library], used: Sequence[Extension]) -> dict[str, Any]:
    bundle = _bundle()
    packages = [name for library in libraries for name in library.packages]
    sheets = [number for library in libraries for number in bundle.sheets(library.sheets)]
    entries = "".join(each.entry.read_text("utf-8") for each in used)
    borrowed = [name for name in bundle.packages if f'"{name}"' in entries]
    files, assets = bundle.needed(packages + borrowed, sheets)
    scripts = [_with_assets(path, assets) for path in files]
    scripts += (_with_assets(path) for each in used for path in each.scripts())
    scripts.append(bundle.main)
    return {
        "packages": packages,
        "sheets": sheets,
        "extensions": [{"name": each.name, "plugins": each.plugins, "renderers": each.renderers} for each in used],
        "scripts": base64.b64encode(gzip.compress(json.dumps(scripts).encode(), compresslevel=6, mtime=0)).decode(),
    }


_bundle = cache(Bundle)


def _with_assets(script: Path, wanted: Container[str] | None = None) -> str:
    def inlined(match: re.Match[str]) -> str:
        asset = script.with_name(match[1])
        return f'"{data_url(asset)}"' if (wanted is None or asset.name in wanted) and asset.exists() else match[0]

    return ASSET.sub(inlined, script.read_text("utf-8"))
