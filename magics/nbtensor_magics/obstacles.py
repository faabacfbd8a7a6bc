"""What keeps a whole cell from being compiled, and would otherwise pass in silence, as capture sees no array work."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType

from nbtensor.capture.cell import Cell
from nbtensor.capture.places import Place
from nbtensor.errors import FallbackError
from nbtensor.runs.run import Run

__tracebackhide__ = True

_CELL_MAGIC = re.compile(r"\s*(%%\w+)")
_NO_LIBRARIES = sys.stdlib_module_names | {"__main__", "numpy", "nbtensor"}


def in_text(cell: Cell, body: str | None) -> Iterator[tuple[Place, str]]:
    """`body` is the text under `%%uop`."""
    if not cell.is_rewritten:
        yield Place(cell.source, 1), "the cell is nested too deeply to capture"
    if magic := _CELL_MAGIC.match(body or ""):
        reason = f"`{magic[1]}` runs the rest by itself, so nothing is compiled. Put `{magic[1]}` above `%%uop`"
        yield Place(cell.source, 2 + magic[0].count("\n")), reason


def refuse_library_work(run: Run, cell: Cell, names: Mapping[str, object]) -> None:
    """For `--strict`. A library calls NumPy out of capture's sight, so the only sign is that nothing was compiled."""
    if not run._has_compiled_work:
        for name, value in cell.variables(names):
            if (package := _package_of(value)) not in _NO_LIBRARIES:
                raise FallbackError(f"nothing was compiled. `{name}` is of {package}, which does its own array work.")


def _package_of(value: object) -> str:
    owner = value if type(value) is FunctionType else type(value)
    return str(value.__name__ if type(value) is ModuleType else owner.__module__).partition(".")[0]
