"""Keeps the time of each of a notebook's cells, and what was captured of it."""

from __future__ import annotations

from time import perf_counter
from typing import Any

from nbtensor.runs.run import Run
from nbtensor_widgets.report import Entry

MOST_ENTRIES = 1000


class Journal:
    """A cell that runs again takes the place of its earlier entry."""

    is_magic = is_passed_over = False
    arrived = 0.0

    def __init__(self, shell: Any) -> None:
        self.entries: dict[str, Entry] = {}
        self.running: list[tuple[float, list[Run]]] = []  # a magic such as `%%capture` runs a cell inside its own
        shell.input_transformers_cleanup.insert(0, self.arrive)
        shell.events.register("pre_run_cell", self.begin)
        shell.events.register("post_run_cell", self.end)

    @staticmethod
    def of(shell: Any) -> Journal:
        """The shell's one, which outlasts `%reload_ext`."""
        if "nbtensor_journal" not in shell.meta:
            shell.meta.nbtensor_journal = Journal(shell)
        journal: Journal = shell.meta.nbtensor_journal
        return journal

    def arrive(self, lines: list[str]) -> list[str]:
        """IPython reads a cell's text before it says that the cell begins."""
        self.arrived = perf_counter()
        return lines

    def begin(self, info: Any) -> None:
        self.running.append((perf_counter(), self.running[0][1] if self.running else []))
        self.is_magic, self.is_passed_over = info.raw_cell.lstrip().startswith("%%uop"), False

    def lead(self) -> float:
        """The seconds that IPython took to reach a `%%uop` that heads the cell."""
        is_magic, self.is_magic = self.is_magic, False
        return perf_counter() - self.arrived if is_magic else 0.0

    def note(self, run: Run) -> None:
        """Of a cell's runs, the one that counts is the longest with compiled work."""
        if self.running:
            runs = self.running[0][1]
            runs[:] = [max([*runs, run], key=lambda each: (each._has_compiled_work, each._seconds))]

    def end(self, result: Any) -> None:
        if not self.running or result is None:
            self.running.clear()
            return
        (began, runs), text = self.running.pop(), result.info.raw_cell
        if self.running or text.lstrip().startswith("%uop_"):
            return
        self.entries.pop(key := getattr(result.info, "cell_id", None) or text, None)
        name = f"[{result.execution_count or ' '}]"
        passed_over = text if self.is_passed_over and not text.lstrip().startswith("%") else ""
        self.entries[key] = Entry(name, _title(text), perf_counter() - began, runs[0] if runs else None, passed_over)
        if len(self.entries) > MOST_ENTRIES:
            del self.entries[next(iter(self.entries))]


def _title(text: str) -> str:
    return next((line.strip() for line in text.split("\n", 9) if line.strip() and not line.startswith("%%")), "")[:80]
