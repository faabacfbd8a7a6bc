"""The IPython magics."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, cast

import IPython
from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    line_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from nbtensor.backends import DeviceError, find
from nbtensor.backends.cpu.pool import pool_library
from nbtensor.capture.cell import Cell
from nbtensor.capture.hooks import Hooks
from nbtensor.codegen.addressing import refuse_unknown
from nbtensor.codegen.program import ScheduleError
from nbtensor.errors import hide_our_frames
from nbtensor.loops import lulls
from nbtensor.runs.cell_run import CellRun
from nbtensor.runs.measuring import INPUTS, NOTHING, Inputs, Watch, progress
from nbtensor.runs.run import Run
from nbtensor.runs.session import Session
from nbtensor_magics import auto, flags, obstacles
from nbtensor_magics.awaiting import Awaiting
from nbtensor_magics.cells import cell_of
from nbtensor_magics.foresight import Foresight
from nbtensor_magics.journal import Journal
from nbtensor_widgets import outputs, picker, report, showing, templating

__tracebackhide__ = True

FOR_A_PAGE: dict[str, Any] = {"is_inspected": True, "is_timed": True}  # it has no button to compile or measure with


@magics_class
class UopMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        others = [each for each in shell.input_transformers_post if type(each) is not Awaiting]
        shell.input_transformers_post[:] = [*others, Awaiting(shell)]
        self.journal = Journal.of(shell)
        pool_library()
        lulls.is_lull()  # to learn the usual speed
        if outputs.shows_controls():
            templating.warm_up()

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def uop(self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        """Run NumPy code as fused, compiled kernels, with the results that it always had.

        Usage::

            %%uop [FLAGS]
            CELL

            %uop [FLAGS] STATEMENT

        The explorer under the cell shows what was done. What cannot be compiled runs in NumPy, with the reason given.
        `nbtensor.last_run()` gives the graph and the kernels.

        Flags::

            --device NAME       cpu, opencl or opencl:N. %uop_device lists them and sets the default.
            --quiet             Show nothing but the cell's own output.
            --strict            Raise nbtensor.FallbackError where NumPy would have to do the work.
            --compile           Compile even work that is too small to repay it, to see its kernels.
            --check             Compare each result with NumPy's.
            --bench             Time the cell against the plain one, and plot it.
            --schedule "TEXT"   Set the kernels' loop transforms by hand.
            --tune[=SECONDS]    Search for the fastest schedules, and remember them.
            --compare A B ...   Set variants side by side. Each is a device, or in quotes a device and a schedule.
            --fastmath[=FLAGS]  Trade exactness for speed: all of, or some of,
                                reassoc,nnan,ninf,nsz,arcp,contract,afn.
        """
        shell: Any = self.shell
        names = shell.user_ns if local_ns is None else local_ns
        lead, began = 0.0 if cell is None else self.journal.lead(), perf_counter()
        try:
            given = flags.expanded(flags.parse(line), shell.user_ns, names)
            code = self._compiled(given, line, cell)
            if code.awaits:
                return self._run_awaiting(given, code, names)
            cell_run = CellRun(code, given.settings, shell.user_global_ns, names)
            with self._reported(given, code, names, cell_run.hooks) as session, session:
                session.run._lead_seconds, session.run._magic_seconds = lead, perf_counter() - began
                for place, reason in obstacles.in_text(code, cell):
                    session.hooks.fall_back(place, reason)
                value = cell_run.run(session)
                if given.settings.strict:
                    obstacles.refuse_library_work(session.run, code, names)
                return value
        except BaseException as error:
            _make_presentable(error)
            raise

    @no_var_expand
    @line_magic
    def uop_device(self, line: str) -> None:
        """Set the device that %%uop and nbtensor.jit use by default, or with no name, show the picker.

        Usage::

            %uop_device [NAME]
        """
        if name := line.partition("#")[0].strip().strip("\"'"):
            try:
                picker.choose(name)
            except DeviceError as error:
                raise UsageError(str(error)) from None
            return
        picker.show()

    @no_var_expand
    @line_magic
    def uop_auto(self, line: str) -> None:
        """Run every later cell as `%%uop --quiet` does, compiling only work that is large enough to repay it.

        Usage::

            %uop_auto on
            %uop_auto off

        With neither, it says which is in force. %uop_report shows what each cell gained.
        """
        match line.partition("#")[0].strip().lower():
            case "on" | "off" as word:
                auto.switch(self.shell, on=word == "on")
            case "":
                print(f"%uop_auto is {'on' if auto.is_on(self.shell) else 'off'}.")
            case other:
                raise UsageError(f"%uop_auto takes `on` or `off`, not {other!r}.")

    @no_var_expand
    @line_magic
    def uop_report(self, line: str) -> None:
        """List the notebook's cells by time, with what each gained and what held it back.

        Usage::

            %uop_report
            %uop_report NUMBER

        With a number, it shows the explorer of the cell that has that number in its prompt.
        """
        entries = self.journal.entries.values()
        if not (number := line.partition("#")[0].strip(" []")):
            hint = "`%uop_report N` opens cell N with its controls."
            report.show(
                entries, hint if auto.is_on(self.shell) else f"`%uop_auto on` captures every later cell. {hint}"
            )
        elif (entry := next((each for each in entries if each.name == f"[{number}]"), None)) is None:
            raise UsageError(f"There is no cell [{number}] in the report. %uop_report alone lists them.")
        elif entry.run is None:
            raise UsageError(f"Cell [{number}] was not captured. Run it under %%uop, or after `%uop_auto on`.")
        else:
            showing.show(entry.run)

    async def _run_awaiting(self, given: flags.Flags, cell: Cell, names: dict[str, Any]) -> Any:
        try:
            with self._reported(given, cell, names) as session, session:
                return await cell.run_awaiting(cast(Any, self.shell).user_global_ns, names, session.suspended)
        except BaseException as error:
            _make_presentable(error)
            raise

    def _compiled(self, given: flags.Flags, line: str, body: str | None) -> Cell:
        shell: Any = self.shell
        if body is not None:
            flags.refuse_leftovers(given)
        elif not given.rest:
            raise UsageError("%uop needs a statement, as in `%uop y = x * 2`. For a whole cell, write %%uop.")
        for variant in given.request.compare or ():
            find(variant.device)
        return cell_of(shell, given.rest, None) if body is None else cell_of(shell, body, f"%%uop {line}".strip())

    @contextmanager
    def _reported(
        self, given: flags.Flags, cell: Cell, names: dict[str, Any], hooks: type[Hooks] = Hooks
    ) -> Iterator[Session]:
        settings = (
            replace(given.settings, **FOR_A_PAGE) if outputs.is_exporting() and not given.quiet else given.settings
        )
        if given.request.bench and _is_small(cell, names):  # otherwise the verdict is of the cell as it runs by default
            settings = replace(settings, is_inspected=True)
        patience = lulls.wait(lulls.PATIENCE * given.request.bench)
        session = Session(settings, cell.source, partial(cell.variables, names), names, hooks)
        session.run._origin, session.run._ledger.patience = "cell", patience
        with self._noting_inputs(session, cell, names, given):
            yield session
            self.journal.note(session.run)
            _report(session.run, given)

    @contextmanager
    def _noting_inputs(self, session: Session, cell: Cell, names: dict[str, Any], given: flags.Flags) -> Iterator[None]:
        """Afterwards only the notebook's own variables are looked at: a function's must be free to die."""
        takes = given.request != NOTHING or outputs.is_exporting()
        watch = Watch.SHOWN if not given.quiet else Watch.REPORTED if takes else Watch.QUIET
        INPUTS[session.run] = inputs = Inputs(session, partial(cell.variables, names), names, watch, take=takes)
        try:
            yield
        finally:
            inputs.let_go(keep_names=names is cast(Any, self.shell).user_ns)


def _is_small(cell: Cell, names: dict[str, Any]) -> bool:
    with warnings.catch_warnings(action="ignore"):
        return cell.is_rewritten and Foresight(ast.parse(cell.source).body, names).is_small


def _make_presentable(error: BaseException) -> None:
    if isinstance(error, DeviceError | ScheduleError):
        raise UsageError(str(error)) from None
    hide_our_frames(error)
    if IPython.version_info < (8, 12):  # such as Colab's, whose tracebacks leave notes out
        for note in getattr(error, "__notes__", ()):
            if note.startswith("nbtensor"):
                print(note, file=sys.stderr)


def _report(run: Run, given: flags.Flags) -> None:
    if (schedule := given.settings.options.schedule) is not None:
        refuse_unknown(schedule, [kernel.name for kernel in run.kernels])
    if not given.quiet:
        showing.show(run, given.request._replace(glance=outputs.is_exporting()), is_fresh=True)
    else:
        for problem in showing.measure(run, given.request, progress.silent):
            warnings.warn(problem, RuntimeWarning, stacklevel=1)
