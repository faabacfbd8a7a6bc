"""Runs a notebook from top to bottom in a kernel of its own, and stores the outputs in it."""

from __future__ import annotations

import logging
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import zmq
from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode
from tqdm import tqdm

from nbtensor_magics.command.failure import CommandError
from nbtensor_widgets.live import WIDGET
from nbtensor_widgets.outputs import EXPORT_SWITCH

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_UNHEARD = logging.Logger(__name__, logging.CRITICAL)  # nbclient would log the failures that it also raises


class _Client(NotebookClient):
    def process_message(self, msg: dict[str, Any], cell: NotebookNode, cell_index: int) -> NotebookNode | None:
        """Answering an `Output` widget can swallow the sign that the cell's reply has come, so the socket is asked."""
        try:
            return super().process_message(msg, cell, cell_index)
        finally:
            if self.kc:
                self.kc.shell_channel.socket.get(zmq.EVENTS)

    def handle_comm_msg(self, outs: list[NotebookNode], msg: dict[str, Any], cell_index: int) -> None:
        """A widget that is closed leaves the notebook, as a finished progress bar may."""
        super().handle_comm_msg(outs, msg, cell_index)
        if msg["msg_type"] == "comm_close":
            closed = msg["content"]["comm_id"]
            for outputs in (cell.get("outputs", []) for cell in self.nb.cells):
                outputs[:] = [
                    each for each in outputs if each.get("data", {}).get(WIDGET, {}).get("model_id") != closed
                ]


def run(notebook: NotebookNode, path: Path) -> None:
    """The kernel works in the notebook's folder, as it would in Jupyter."""
    os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")  # or looking for an older ipykernel prints a notice
    client = _Client(notebook, _kernel_for(notebook, path), record_timing=False, log=_UNHEARD)
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}  # plots go in the page
    launch = {"cwd": path.parent, "env": environment | {EXPORT_SWITCH: "1"}}
    cells = [(index, cell) for index, cell in enumerate(notebook.cells) if cell.cell_type == "code"]
    try:
        with client.setup_kernel(cleanup_kc=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **launch):
            with tqdm(cells, path.name, leave=False, file=sys.stdout, disable=None, unit="cell") as progress:
                for count, (index, cell) in enumerate(progress, 1):
                    _run_cell(client, cell, index, count, path)
            client.set_widgets_metadata()
    except KeyboardInterrupt:
        logging.getLogger("asyncio").disabled = True  # it would print the task of the cell that was stopped
        raise
    except RuntimeError as error:
        raise CommandError(f"{path}: its kernel did not start: {error}") from None


def _run_cell(client: NotebookClient, cell: NotebookNode, index: int, count: int, path: Path) -> None:
    try:
        client.execute_cell(cell, index, execution_count=client.code_cells_executed + 1)
    except (CellExecutionError, DeadKernelError) as error:
        cause = f"{error.ename}: {error.evalue}" if isinstance(error, CellExecutionError) else "the kernel died"
        start = cell.source.strip().partition("\n")[0][:40]
        raise CommandError(f"{path}: code cell {count} (`{start}`) failed: {_COLOURS.sub('', cause)}") from None


def _kernel_for(notebook: NotebookNode, path: Path) -> AsyncKernelManager:
    """The kernel that the notebook names, if that is installed and not just `python3`. Otherwise this very Python."""
    named, installed = notebook.metadata.get("kernelspec", {}), KernelSpecManager()
    name = named.get("name", "").lower()
    if name != NATIVE_KERNEL_NAME and name in installed.find_kernel_specs():
        return AsyncKernelManager(kernel_name=name, kernel_spec_manager=installed, log=_UNHEARD)
    language = str(named.get("language") or notebook.metadata.get("language_info", {}).get("name") or "python")
    if "python" not in language.lower():
        raise CommandError(f"{path} is in {language}, and its kernel is not installed. Try --no-execute.")
    return AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), log=_UNHEARD)
