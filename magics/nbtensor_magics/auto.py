"""`%uop_auto`: stands in for the step at which IPython runs a cell's statements, so that all else is IPython's own."""

from __future__ import annotations

import ast
import linecache
import sys
from contextlib import suppress
from typing import Any

from nbtensor.capture.cell import compile_cell
from nbtensor.errors import hide_our_frames
from nbtensor.runs.settings import State
from nbtensor_magics import unattended
from nbtensor_magics.cells import flags_of
from nbtensor_magics.foresight import Foresight
from nbtensor_magics.journal import Journal

__tracebackhide__ = True

_RAISE_AGAIN = compile("raise", "<uop_auto>", "exec")  # it adds no frame to the traceback


def is_on(shell: Any) -> bool:
    return isinstance(getattr(shell.run_ast_nodes, "__self__", None), _Runner)


def switch(shell: Any, *, on: bool) -> None:
    if is_on(shell):
        shell.run_ast_nodes = shell.run_ast_nodes.__self__.plainly
    if on:
        shell.run_ast_nodes = _Runner(shell).run_ast_nodes


class _Runner:
    def __init__(self, shell: Any) -> None:
        self.shell, self.plainly = shell, shell.run_ast_nodes

    async def run_ast_nodes(
        self, nodelist: list[ast.stmt], cell_name: str, interactivity: str = "last_expr", **more: Any
    ) -> Any:
        """Gives whether the cell failed."""
        shell, own = self.shell, nodelist[: _capturable(nodelist, interactivity)]
        cell = None
        with suppress(SyntaxError, ValueError, RecursionError):  # IPython runs the statements before the one at fault
            if not (foresight := Foresight(own, shell.user_ns)).is_small:
                source = "".join(linecache.getlines(cell_name))
                cell = compile_cell(ast.Module(own, []), source, cell_name, flags_of(shell))
        if cell is None or not cell.is_rewritten:
            Journal.of(shell).is_passed_over = cell is None
            return await self.plainly(nodelist, cell_name, interactivity, **more)
        try:
            session, before = unattended.session_for(cell, foresight, shell.user_ns), State.last_run
            session.run._origin, session.launcher.is_last_run = "cell", False
            try:
                with session:
                    value = await cell.run_awaiting(shell.user_global_ns, shell.user_ns, session.suspended)
            finally:
                Journal.of(shell).note(run := session.run)
                if State.last_run is before and (run._has_compiled_work or run.fallbacks):
                    State.last_run = run
            if interactivity == "last_expr":
                sys.displayhook(value)
            del value
        except BaseException as error:
            hide_our_frames(error)
            return await shell.run_code(_RAISE_AGAIN, more.get("result"))
        return await self.plainly(nodelist[len(own) :], cell_name, interactivity, **more)


def _capturable(statements: list[ast.stmt], interactivity: str) -> int:
    """How many of the first statements. Under an unusual setting, IPython runs those whose values it may show."""
    if interactivity == "none" or any(getattr(each, "module", "") == "__future__" for each in statements):
        return 0
    if interactivity == "all":
        shows = (any(isinstance(node, ast.Expr) for node in ast.walk(each)) for each in statements)
        return next((count for count, does in enumerate(shows) if does), len(statements))
    return len(statements) - (interactivity != "last_expr")
