"""`nbtensor run`: runs a script as Python would, with each of its cells captured. `# %%` begins a cell."""

from __future__ import annotations

import ast
import builtins
import linecache
import re
import sys
import warnings
from bisect import bisect
from collections.abc import Iterator, Sequence
from importlib.machinery import SourceFileLoader
from itertools import groupby
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

from nbtensor.capture.cell import compile_cell
from nbtensor.errors import hide_our_frames
from nbtensor.runs.run import Run
from nbtensor_magics import unattended
from nbtensor_magics.command.failure import INTERRUPTED, CommandError
from nbtensor_magics.foresight import Foresight

__tracebackhide__ = True

_MARK = re.compile(r"# ?%%(?!\w)(.*)")

Timed = tuple[str, str, float, Run | None]


def run_script(script: str, arguments: Sequence[str], report: Path | None) -> int:
    """Gives the exit status. The process is the script's from here on."""
    path, timed = Path(script).absolute(), list[Timed]()
    data = path.read_bytes()
    if report is not None:
        report = report.absolute()  # the script may change the folder
        if report.is_dir() or not report.parent.is_dir() or report.resolve() == path.resolve():
            raise CommandError(
                f"the report cannot be written to {report}. Name a file of its own in a folder that exists."
            )
    elif "--report" in arguments and b"--report" not in data:
        print(f"nbtensor: --report goes to {script}. For nbtensor's own, put it before that name.", file=sys.stderr)
    sys.argv, sys.path[0] = [script, *arguments], str(path.resolve().parent)
    try:
        _run(data, str(path), timed)
    except SystemExit:
        raise
    except BaseException as error:
        hide_our_frames(error)
        sys.excepthook(type(error), error, error.__traceback__)
        return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    finally:
        if report is not None and timed:
            from nbtensor_widgets.report import Entry, save  # late, as views are slow to import

            save([Entry(*each) for each in timed], path.name, report)
    return 0


def _run(data: bytes, filename: str, timed: list[Timed]) -> None:
    whole = compile(data, filename, "exec", dont_inherit=True)  # Python's own errors and warnings, before anything runs
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(data, filename)
    source, names = "".join(linecache.getlines(filename)), _new_main(filename, ast.get_docstring(tree, clean=False))
    for name, title, statements in _cells(tree.body[names["__doc__"] is not None :], source):
        with warnings.catch_warnings(action="ignore"):
            cell = compile_cell(ast.Module(statements, []), source, filename, whole.co_flags)
        foresight = Foresight(statements if cell.is_rewritten else [], names)
        session, began = unattended.session_for(cell, foresight, names), perf_counter()
        session.run._origin = "script"
        try:
            with session:
                cell.run(names, names)
        finally:
            timed.append((name, title, perf_counter() - began, session.run))


def _new_main(filename: str, docstring: str | None) -> dict[str, Any]:
    main = sys.modules["__main__"] = ModuleType("__main__", docstring)
    main.__file__, main.__loader__ = filename, SourceFileLoader("__main__", filename)
    vars(main).update(__builtins__=builtins, __cached__=None)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    return vars(main)


def _cells(statements: list[ast.stmt], source: str) -> Iterator[tuple[str, str, list[ast.stmt]]]:
    """Each with its lines and the title after its mark. No line of code names a cell, as any may hold a secret."""
    marks = {number: mark[1] for number, line in enumerate(source.split("\n"), 1) if (mark := _MARK.match(line))}
    starts, titles = list(marks), ["", *marks.values()]
    for position, group in groupby(statements, lambda each: bisect(starts, each.lineno)):
        cell = list(group)
        yield f"lines {cell[0].lineno}-{cell[-1].end_lineno}", titles[position].strip()[:80], cell
