"""The explorer of a cell that was too small to compile. Its one button runs the cell again with `--compile`."""

from __future__ import annotations

from collections.abc import Sequence

from ipywidgets import Button

from nbtensor.runs.run import Run
from nbtensor.runs.settings import State
from nbtensor.runs.verdict import Finding
from nbtensor_widgets import outputs
from nbtensor_widgets.controls import Explorer
from nbtensor_widgets.live import made

_HEADER = "# %%uop"  # starts a cell's source


def is_small_cell(run: Run) -> bool:
    return run._small_operations > 0 and not (run.kernels or run.routines) and run._source.startswith(_HEADER)


class SmallWork(Explorer):
    def open(self, tab: str, notes: Sequence[Finding]) -> None:
        if self.is_open:
            hint = (
                "Run this cell once more with --compile, to see its kernels. It changes your variables as any run does."
            )
            self.again = made(Button, description="Run compiled", tooltip=hint)
            self.again.on_click(lambda _: self.run_compiled())
            self.tab = tab
            self.fill_in(self._card(notes), [self.again])

    def run_compiled(self) -> None:
        header, _, body = self.run._source.partition("\n")
        notes = []
        try:
            outputs.shell().run_cell_magic("uop", f"--compile --quiet {header.removeprefix(_HEADER)}", body)
        except Exception as error:  # it would reach no cell
            notes.append(Finding(f"The cell raised {type(error).__name__}: {error}", "bad"))
        self.original = self.run = State.last_run or self.run
        self.empty()
        super().open("Kernels", notes)
