"""A private JupyterLab on the loopback address, and a Chromium that drives it as a user would."""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
from nbformat.sign import NotebookNotary
from playwright.sync_api import Browser, Locator, Page, sync_playwright

PATIENCE_SECONDS = 180

_OPTIONS = (
    "--no-browser",
    "--allow-root",
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.port=0",
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
)
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},  # so that cells out of sight are in the page too
}
_SESSION = "window.jupyterapp?.shell.currentWidget?.sessionContext"
_APPEND = """(source) => {
  const notebook = jupyterapp.shell.currentWidget.content;
  notebook.model.sharedModel.addCell({ cell_type: "code", source, metadata: { trusted: true } });
  return (notebook.activeCellIndex = notebook.widgets.length - 1);
}"""


@contextmanager
def chromium(path: str) -> Iterator[Browser]:
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@contextmanager
def server(folder: Path) -> Iterator[str]:
    """Serves the folder, and keeps all its settings there. Gives the address, with `{}` for a page's path."""
    places = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR", "NBTENSOR_CACHE_DIR")
    environment = os.environ | {name: str(folder / f".{name.lower()}") for name in places}
    for name, values in _SETTINGS.items():
        file = Path(environment["JUPYTER_CONFIG_DIR"], f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    command = [sys.executable, "-m", "jupyterlab", *_OPTIONS, f"--IdentityProvider.token={token}"]
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        runtime, deadline = Path(environment["JUPYTER_RUNTIME_DIR"]), time.monotonic() + PATIENCE_SECONDS
        while not any(runtime.glob("jpserver-*.html")):  # it is written after the file that has the port
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"JupyterLab did not start:\n{(folder / 'server.log').read_text()}")
            time.sleep(0.1)
        port = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["port"]
        yield f"http://127.0.0.1:{port}/{{}}?token={token}"
    finally:
        process.terminate()
        process.wait()


def trust(path: Path) -> None:
    """For the server of its folder."""
    with NotebookNotary(data_dir=str(path.with_name(".jupyter_data_dir"))) as notary:
        notary.sign(nbformat.read(path, nbformat.NO_CONVERT))


def write_notebook(path: Path, cells: Sequence[str]) -> None:
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    code = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=code, metadata={"kernelspec": kernel}), path)


class Notebook:
    """One notebook, open in a page."""

    def __init__(self, page: Page, address: str, name: str) -> None:
        self.page, self.name = page, name
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.goto(address.format(f"lab/tree/{name}") + "&reset")
        self.wait_until_idle()

    def wait_until_idle(self) -> None:
        self.page.wait_for_function(f"{_SESSION}?.kernelDisplayStatus === 'idle'")

    def command(self, name: str, **arguments: Any) -> None:
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def run(self, number: int) -> Locator:
        self.page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {number}")
        self.command("notebook:run-cell")
        return self.cell(number)

    def enter(self, code: str, *, wait: bool = True) -> Locator:
        """Adds a cell at the end, and runs it."""
        number = self.page.evaluate(_APPEND, code)
        if wait:
            return self.run(number)
        self.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell') }")
        return self.cell(number)

    def cell(self, number: int) -> Locator:
        return self.page.locator(".jp-Notebook .jp-Cell").nth(number)

    def reopen(self, name: str | None = None) -> None:
        """Saves and closes the notebook, and opens it or another. The kernel runs on."""
        self.command("docmanager:save")
        self.command("application:close")
        self.name = name or self.name
        self.command("docmanager:open", path=self.name)
        self.wait_until_idle()

    def restart_kernel(self) -> None:
        self.page.evaluate(f"async () => {{ await {_SESSION}.restartKernel() }}")
        self.wait_until_idle()

    def set_theme(self, name: str) -> None:
        self.command("apputils:change-theme", theme=name)
        self.page.locator(f"body[data-jp-theme-name='{name}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
