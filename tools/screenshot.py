"""Takes the README's picture from a real JupyterLab: `python -m tools.screenshot [PATH]`."""

from __future__ import annotations

import shutil
import sys
import tempfile
from pathlib import Path

from tools import jupyterlab

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "explorer.png"
CELLS = [
    """%load_ext nbtensor
import numpy as np
lat, lon = np.random.default_rng(0).uniform(-1.5, 1.5, (2, 4_000_000))""",
    """%%uop --check --bench
north = np.sin((lat - 0.9) / 2) ** 2
east = 0.62 * np.cos(lat) * np.sin(lon / 2) ** 2
km = 12742 * np.arcsin(np.sqrt(north + east))
del north, east""",
]


def take(picture: Path, chromium: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        jupyterlab.write_notebook(Path(folder, "picture.ipynb"), CELLS)
        with jupyterlab.server(Path(folder)) as address, jupyterlab.chromium(chromium) as browser:
            page = browser.new_page(viewport={"width": 1320, "height": 1200}, device_scale_factor=2)
            notebook = jupyterlab.Notebook(page, address, "picture.ipynb")
            notebook.command("application:toggle-left-area")
            notebook.run(0)
            cell = notebook.run(1)
            cell.locator(".nbt-controls").wait_for()
            cell.get_by_role("radio", name="Graph", exact=True).check()
            cell.locator(".nbt-line:visible", has_text="east =").hover()
            cell.screenshot(path=picture, style=".jp-cell-toolbar, .jp-Collapser { visibility: hidden }")


if __name__ == "__main__":
    found = shutil.which("chromium") or sys.exit("Install chromium first, as with `sudo apt install chromium`.")
    take(Path(sys.argv[1]) if sys.argv[1:] else PICTURE, found)
